package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
)

func TestAPageCostsEtcdAboutAPage(t *testing.T) {
	t.Parallel()
	const blocks = 40_000
	ctx := t.Context()
	e, err := dialEtcd(ctx, &Options{Etcd: []string{etcdtest.Start(t).URL}}, nil)
	blocktest.Must(t, err)
	defer e.close()
	n := &Node{etcd: e}
	ids := make([]string, blocks)
	for i := range ids {
		ids[i] = fmt.Sprintf("a/long/common/prefix/%d/%05d", i%3, i)
	}
	slices.Sort(ids)
	for batch := range slices.Chunk(ids, maxBatch) {
		var ops []clientv3.Op
		for _, id := range batch {
			ops = append(ops, n.etcd.writes(id, entry{generation: 1, want: 1, holders: []int64{1}})...)
		}
		_, err := e.txn(ctx, nil, ops...)
		blocktest.Must(t, err)
	}
	_, err = e.txn(ctx, nil, n.etcd.put(landmarkKeys+"a/long/left over", nil))
	blocktest.Must(t, err)

	for _, c := range []struct{ prefix, from string }{{"", ""}, {"a/long/common/prefix/1/", ""}, {"a", ids[30_000]}, {"b", ""}} {
		var counted, most int64
		counting := func(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
			reply, err := e.txn(ctx, nil, ops...)
			if err == nil {
				count := reply.Responses[0].GetResponseRange().Count
				counted, most = counted+count, max(most, count)
			}
			return reply, err
		}
		var got []string
		for e, err := range n.entriesThrough(ctx, counting, c.prefix, c.from) {
			blocktest.Must(t, err)
			got = append(got, e.id)
		}
		want := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.HasPrefix(id, c.prefix) || id < c.from })
		if !slices.Equal(got, want) || most > 6*pageSize || counted > 4*int64(len(want))+10 {
			t.Errorf("%+v: %d ids of %d, for which etcd counted %d keys, and at once %d", c, len(got), len(want), counted, most)
		}
	}
}
