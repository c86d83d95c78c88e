package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// The keys, below "blockd/CLUSTER/". docs/format.md describes their values.
const (
	clusterKey   = "cluster"
	sessionsKey  = "sessions" // its version counts the sessions that have begun
	changesKey   = "changes"  // its revision is that of the catalogue's latest change
	beatKeys     = "beat/"
	departedKeys = "departed/"
	removedKeys  = "removed/"
	fenceKeys    = "fence/"
	blockKeys    = "b/"
	landmarkKeys = "m/"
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
	awayKeys    = watchedKeys + "away/"
	repairKey   = watchedKeys + "repair"
	healthKey   = watchedKeys + "health"
	epochKey    = watchedKeys + "epoch"
	recoveryKey = watchedKeys + "recovery"
)

const formatVersion = 1

// txn does ops if the conditions hold. One that only reads is tried again if a member fails.
func (e *etcd) txn(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (reply *clientv3.TxnResponse, err error) {
	err = e.call(ctx, onlyReads(ops), func(ctx context.Context, m *etcdMember) (err error) {
		reply, err = m.client().Txn(ctx).If(conditions...).Then(ops...).Commit()
		return err
	})
	return reply, err
}

func onlyReads(ops []clientv3.Op) bool {
	return !slices.ContainsFunc(ops, func(op clientv3.Op) bool {
		if op.IsTxn() {
			_, then, otherwise := op.Txn()
			return !onlyReads(then) || !onlyReads(otherwise)
		}
		return !op.IsGet()
	})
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

// since is the condition that a key was last changed at a revision or later.
func (e *etcd) since(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(e.prefix+key), ">", revision-1)
}

// provided returns the operation that does ops if a condition holds.
func provided(condition clientv3.Cmp, ops ...clientv3.Op) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{condition}, ops, nil)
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
	clusterRecord | nodeRecord | liveRecord | identity | outputRecord | manifest | censusRecord | toldRecord |
		presenceRecord | progressRecord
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

// A transactor makes transactions that fail unless etcd is in the state that its maker expects.
type transactor func(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error)

// mayAskEtcd says why a call that needs the catalogue is sure to fail, if it is.
func (n *Node) mayAskEtcd(ctx context.Context) error {
	if err := n.admit(ctx); err != nil {
		return err
	}
	return cmp.Or(n.etcd.down(), n.recovering())
}

// guarded is a transaction that an etcd which was wiped or rolled back refuses, so
// that nobody takes a block's absence there for its deletion.
func (n *Node) guarded(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	if err := n.mayAskEtcd(ctx); err != nil {
		return nil, err
	}
	reply, err := n.etcd.txn(ctx, n.remembered(), ops...)
	if err == nil && !reply.Succeeded {
		n.sessionBell.Ring()
		return nil, errForgetful
	}
	return reply, err
}

// commitIf does ops in a guarded transaction if all conditions hold, and reports whether they did.
func (n *Node) commitIf(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (done bool, err error) {
	reply, err := n.guarded(ctx, clientv3.OpTxn(conditions, ops, nil))
	return err == nil && reply.Responses[0].GetResponseTxn().Succeeded, err
}
