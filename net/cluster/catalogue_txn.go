package cluster

import (
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// maxOps is etcd's default limit on the operations of a transaction.
const maxOps = 128

// transact makes a batch of changes, and the extra operations, if the guards hold. It gives
// each change its outcome.
//
// A change with a condition of its own needs a nested transaction, which costs etcd more than
// a plain operation does. So while no changes fail, the batch first tries to have all its
// conditions hold at once.
func (n *Node) transact(batch []*change, guards []clientv3.Cmp, extra []clientv3.Op) (*clientv3.TxnResponse, error) {
	conditions, ops := make([][]clientv3.Cmp, len(batch)), make([][]clientv3.Op, len(batch))
	for i, c := range batch {
		if ops[i] = []clientv3.Op{n.etcd.get(blockKeys + c.id)}; c.writes() {
			ops[i] = n.etcd.writes(c.id, c.to, clientv3.WithPrevKV())
		}
		if c.writes() && !c.blind {
			conditions[i] = []clientv3.Cmp{n.etcd.at(blockKeys+c.id, c.revision)}
		}
	}
	if flat := append(slices.Concat(ops...), extra...); !n.contended && len(flat) <= maxOps {
		reply, err := n.etcd.txn(n.life, append(slices.Concat(conditions...), guards...), flat...)
		if err != nil {
			return nil, err
		}
		if reply.Succeeded {
			responses := reply.Responses
			for i, c := range batch {
				n.answer(c, responses[0], reply.Header.Revision)
				responses = responses[len(ops[i]):]
			}
			return reply, nil
		}
	}

	nested := make([]clientv3.Op, len(batch))
	for i, c := range batch {
		nested[i] = clientv3.OpTxn(conditions[i], ops[i], []clientv3.Op{n.etcd.get(blockKeys + c.id)})
	}
	reply, err := n.etcd.txn(n.life, guards, append(nested, extra...)...)
	if err != nil || !reply.Succeeded {
		return reply, err
	}
	for i, c := range batch {
		n.answer(c, reply.Responses[i].GetResponseTxn().Responses[0], reply.Header.Revision)
	}
	// An overwrite fails once, and its second try comes in the next batch.
	n.contended = slices.ContainsFunc(batch, func(c *change) bool { return c.writes() && (!c.made || c.fresh && c.revision != 0) })
	return reply, nil
}

// answer gives a change the outcome of the operation on its entry.
func (n *Node) answer(c *change, response *etcdserverpb.ResponseOp, revision int64) {
	var before *mvccpb.KeyValue
	for _, kv := range slices.Concat(response.GetResponseRange().GetKvs(), response.GetResponseDeleteRange().GetPrevKvs()) {
		before = kv
	}
	if put := response.GetResponsePut(); put != nil {
		before = put.PrevKv
	}
	c.made, c.answeredAt = response.GetResponseRange() == nil, revision
	var err error
	if c.entry, err = n.entryOf(before); !c.blind { // a blind change can replace what cannot be read
		c.err = err
	}
}
