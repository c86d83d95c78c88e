package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
	"github.com/blockd/blockd/shuffle"
)

const maps, partitions, recordsPerMap = 4, 3, 3000

func (n *node) shuffle(handOver int) (*shuffle.Shuffle, *cluster.Tracker) {
	t := n.rig.t
	tracker, err := n.NewTracker(t.Context(), cluster.TrackerOptions{Name: "job", Maps: maps, HandOver: handOver})
	must(t, err)
	s, err := shuffle.Register(n.store, shuffle.Options{Maps: maps, Partitioner: shuffle.Hash(partitions), Tracker: tracker})
	must(t, err)
	return s, tracker
}

func runMap(t *testing.T, s *shuffle.Shuffle, id int) error {
	w, err := s.NewWriter(id, shuffle.WriteOptions{})
	must(t, err)
	for i := range recordsPerMap {
		must(t, w.Add(t.Context(), fmt.Append(nil, id, "/", i), blocktest.Data(uint64(i), 100)))
	}
	return w.Commit(t.Context())
}

// reduce reads everything, and returns the maps that have to run first.
func reduce(t *testing.T, s *shuffle.Shuffle) []int {
	t.Helper()
	keys := map[string]bool{}
	for p := range partitions {
		for rec, err := range s.Read(t.Context(), p, p+1, shuffle.ReadOptions{Sorted: true}) {
			if missing, ok := errors.AsType[*shuffle.MissingError](err); ok {
				return missing.Maps
			}
			must(t, err)
			keys[string(rec.Key)] = true
		}
	}
	if len(keys) != maps*recordsPerMap {
		t.Errorf("read %d keys", len(keys))
	}
	return nil
}

func TestALostOutputNamesItsMaps(t *testing.T) {
	r := newRig(t, 3)
	first, _ := r.nodes[0].shuffle(0)
	second, _ := r.nodes[1].shuffle(0)
	reader, tracker := r.nodes[2].shuffle(0)
	must(t, errors.Join(runMap(t, first, 0), runMap(t, second, 1), runMap(t, second, 3)))
	wantError(t, runMap(t, first, 1), blockd.ErrExists)
	if missing := reduce(t, reader); !slices.Equal(missing, []int{2}) {
		t.Fatalf("missing %v", missing)
	}
	must(t, runMap(t, reader, 2))
	reduce(t, reader)
	asked := r.nodes[2].toEtcd.Bytes(relay.Up)
	for range 200 {
		_, err := tracker.Locate(t.Context(), 0, 1)
		must(t, err)
	}
	sizes, err := tracker.Sizes(t.Context())
	const even = maps * recordsPerMap * 108 / partitions
	if err != nil || len(sizes) != partitions || sizes[0] < even*9/10 || sizes[0] > even*13/10 || r.nodes[2].toEtcd.Bytes(relay.Up)-asked > 5000 {
		t.Errorf("sizes %v, %v; or locations are not cached", sizes, err)
	}

	r.nodes[1].kill()
	var rerun []int
	for missing := reduce(t, reader); missing != nil; missing = reduce(t, reader) {
		for _, id := range missing {
			must(t, runMap(t, first, id))
		}
		rerun = append(rerun, missing...)
	}
	if reduce(t, first); !slices.Equal(rerun, []int{1, 3}) {
		t.Errorf("ran %v again", rerun)
	}
	must(t, reader.Unregister(t.Context()))
	wantError(t, runMap(t, first, 0), blockd.ErrClosed)
	if must(t, r.nodes[0].store.Sync(t.Context())); r.nodes[0].store.Stats().DiskUsed > 1000 {
		t.Error("outputs are left")
	}
}

func TestOutputsThatAreHandedOverOutliveTheirWriterAndADaemon(t *testing.T) {
	r := newRig(t, 2)
	for range 2 {
		must(t, r.add().join(func(o *cluster.Options) { o.Lasting = true }))
	}
	r.awaitMembers(4)
	writer, _ := r.nodes[0].shuffle(2)
	for id := range maps {
		must(t, runMap(t, writer, id))
	}
	if r.nodes[2].held() != maps || r.held() != 2*maps {
		t.Errorf("%d replicas", r.held())
	}
	r.nodes[0].kill()
	r.nodes[2].kill()
	reader, _ := r.nodes[1].shuffle(0)
	if missing := reduce(t, reader); missing != nil {
		t.Errorf("missing %v", missing)
	}
	must(t, errors.Join(reader.Unregister(t.Context()), r.nodes[1].AwaitDeletes(t.Context())))
	if r.nodes[3].held() != 0 {
		t.Error("outputs are left")
	}
}

func TestABroadcastToEightCostsItsOriginLittle(t *testing.T) {
	r := newRig(t, 9, func(r *rig) { r.options.Lease = 0 })
	origin, value, ctx := r.nodes[0], blocktest.Data(1, 8<<20+1), t.Context()
	must(t, origin.Broadcast(ctx, "model", bytes.NewReader(value), int64(len(value))))
	wantError(t, origin.Broadcast(ctx, "model", bytes.NewReader(value), 10), blockd.ErrExists)
	wantError(t, origin.Broadcast(ctx, "short", bytes.NewReader(value[:5]), 10), blockd.ErrInvalidOption)
	blocktest.InParallel(t, 8, func(i int) error {
		var got bytes.Buffer
		if err := r.nodes[i+1].ReadBroadcast(ctx, "model", &got); err != nil || bytes.Equal(got.Bytes(), value) {
			return err
		}
		return errors.New("the wrong bytes")
	})
	cost := float64(origin.front.Bytes(relay.Down)) / float64(len(value))
	if t.Logf("the origin sent the value %.2f times", cost); cost < 1 || cost >= 3 {
		t.Fail()
	}
	must(t, errors.Join(r.nodes[1].DeleteBroadcast(ctx, "model"), r.nodes[1].AwaitDeletes(ctx), origin.AwaitDeletes(ctx)))
	if wantError(t, origin.ReadBroadcast(ctx, "model", nil), blockd.ErrNotFound); r.held() != 0 {
		t.Errorf("%d pieces are left", r.held())
	}
}
