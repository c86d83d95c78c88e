package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/blockd/blockd"
)

// The keys, below "blockd/CLUSTER/". docs/format.md describes their values.
const (
	clusterKey   = "cluster"
	sessionsKey  = "sessions" // its version counts the sessions that have begun
	beatKeys     = "beat/"
	departedKeys = "departed/"
	fenceKeys    = "fence/"
	blockKeys    = "b/"
	shuffleKeys  = "s/"

	// The revisions of these are those of the latest loss of any block, and of one that
	// was put over plain HTTP.
	lostKey      = "lost"
	lostPlainKey = "lost-plain"
	toldKey      = "told"

	// Every node watches these.
	watchedKeys = "w/"
	nodeKeys    = watchedKeys + "node/"
	liveKeys    = watchedKeys + "live/"
	repairKey   = watchedKeys + "repair"
	healthKey   = watchedKeys + "health"
	epochKey    = watchedKeys + "epoch"
)

const (
	formatVersion = 1
	// etcdTimeout outlasts an election among etcd's members.
	etcdTimeout = 3 * time.Second
	joinTimeout = 15 * time.Second
	pageSize    = 1000
	// Scans share scanBytes for their pages, as far as each can have minPageSize keys.
	scanBytes   = 2 << 20
	minPageSize = 16
	// pagesAtOnce is how many pages a node asks for at a time. More would only queue in etcd,
	// against their timeouts and ahead of the membership's renewal, and gRPC takes a buffer
	// of a mebibyte for each reply over 32 KiB.
	pagesAtOnce = 4
)

// An etcd is a client that keeps to one cluster's keys.
type etcd struct {
	client *clientv3.Client
	prefix string

	pageTurns   *semaphore.Weighted
	pageFailure atomic.Pointer[error] // the latest
}

func dialEtcd(ctx context.Context, o *Options) (*etcd, error) {
	retry := backoff.DefaultConfig
	retry.BaseDelay, retry.MaxDelay = 100*time.Millisecond, time.Second
	client, err := clientv3.New(clientv3.Config{
		Endpoints: o.Etcd, TLS: o.EtcdTLS, Username: o.EtcdUser, Password: o.EtcdPassword, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: etcdTimeout, DialTimeout: joinTimeout,
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: etcdTimeout})},
	})
	if err != nil {
		return nil, err
	}
	e := &etcd{client: client, prefix: "blockd/" + o.Cluster + "/", pageTurns: semaphore.NewWeighted(pagesAtOnce)}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if _, err := client.Get(ctx, e.prefix+clusterKey); err != nil {
		client.Close()
		return nil, err
	}
	return e, nil
}

// unavailable does not wrap err, or etcd's timeout would pass for the caller's.
func unavailable(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: etcd does not answer", blockd.ErrUnavailable)
	}
	return fmt.Errorf("%w: etcd: %s", blockd.ErrUnavailable, err.Error())
}

func (e *etcd) txn(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	bounded, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	reply, err := e.client.Txn(bounded).If(conditions...).Then(ops...).Commit()
	if err != nil {
		return nil, errors.Join(unavailable(err), ctx.Err())
	}
	return reply, nil
}

func (e *etcd) get(key string, options ...clientv3.OpOption) clientv3.Op {
	return clientv3.OpGet(e.prefix+key, options...)
}

func (e *etcd) put(key string, value []byte, options ...clientv3.OpOption) clientv3.Op {
	return clientv3.OpPut(e.prefix+key, string(value), options...)
}

func (e *etcd) delete(key string, options ...clientv3.OpOption) clientv3.Op {
	return clientv3.OpDelete(e.prefix+key, options...)
}

// at is the condition that a key was last changed at a revision, or with zero that it is absent.
func (e *etcd) at(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(e.prefix+key), "=", revision)
}

func (e *etcd) keyOf(kv *mvccpb.KeyValue) string { return string(kv.Key[len(e.prefix):]) }

// found returns the key that a transaction's operation got, or an empty one.
func found(reply *clientv3.TxnResponse, op int) *mvccpb.KeyValue {
	if kvs := reply.Responses[op].GetResponseRange().Kvs; len(kvs) > 0 {
		return kvs[0]
	}
	return new(mvccpb.KeyValue)
}

type record interface {
	clusterRecord | nodeRecord | liveRecord | identity | outputRecord | manifest | Health | toldRecord
}

func encode[T record](value T) []byte {
	b, _ := json.Marshal(value) // they have only strings, numbers and bytes
	return b
}

// decode leaves a record that is missing or unreadable empty.
func decode[T record](b []byte) (value T) {
	_ = json.Unmarshal(b, &value)
	return value
}

var errForgetful = fmt.Errorf("%w: etcd no longer knows what it has told this node", blockd.ErrUnavailable)

// guarded is a transaction that an etcd which was wiped or rolled back refuses, so
// that nobody takes a block's absence there for its deletion.
func (n *Node) guarded(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	if err := n.admit(ctx); err != nil {
		return nil, err
	}
	reply, err := n.etcd.txn(ctx, []clientv3.Cmp{n.remembered()}, ops...)
	if err == nil && !reply.Succeeded {
		return nil, errForgetful
	}
	return reply, err
}

// commitIf does ops in a guarded transaction if all conditions hold, and reports whether they did.
func (n *Node) commitIf(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (done bool, err error) {
	reply, err := n.guarded(ctx, clientv3.OpTxn(conditions, ops, nil))
	return err == nil && reply.Responses[0].GetResponseTxn().Succeeded, err
}

// scan yields the keys that have a prefix and are not below from, a page at a time.
func (n *Node) scan(ctx context.Context, prefix, from string) iter.Seq2[*mvccpb.KeyValue, error] {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		end := clientv3.GetPrefixRangeEnd(n.etcd.prefix + prefix)
		n.scans.Add(1)
		defer n.scans.Add(-1)
		keySize := int64(blockd.MaxIDLength) // until a page has shown better
		for next, limit := n.etcd.prefix+max(prefix, from), int64(pageSize/8); next < end; limit = min(2*limit, pageSize) {
			limit = min(limit, max(scanBytes/n.scans.Load()/keySize, minPageSize))
			page, err := n.page(ctx, next, end, limit)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, kv := range page.Kvs {
				next, keySize = string(kv.Key)+"\x00", int64(len(kv.Key)+len(kv.Value))
				if !yield(kv, nil) {
					return
				}
			}
			if !page.More {
				return
			}
		}
	}
}

// page gets up to limit keys of a range when its turn comes. If a page fails meanwhile,
// so does this one, or a line of scans would wait out etcd's timeout one after another.
func (n *Node) page(ctx context.Context, from, end string, limit int64) (*etcdserverpb.RangeResponse, error) {
	earlier := n.etcd.pageFailure.Load()
	if err := n.etcd.pageTurns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer n.etcd.pageTurns.Release(1)
	if latest := n.etcd.pageFailure.Load(); latest != earlier {
		return nil, *latest
	}
	reply, err := n.guarded(ctx, clientv3.OpGet(from, clientv3.WithRange(end), clientv3.WithLimit(limit)))
	if err != nil {
		if ctx.Err() == nil {
			n.etcd.pageFailure.Store(&err)
		}
		return nil, err
	}
	return reply.Responses[0].GetResponseRange(), nil
}
