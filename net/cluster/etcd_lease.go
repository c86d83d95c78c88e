package cluster

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func (e *etcd) grant(ctx context.Context, ttl time.Duration) (lease clientv3.LeaseID, err error) {
	err = e.call(ctx, true, func(ctx context.Context, m *etcdMember) error { // a lease too many runs out
		reply, err := m.client().Grant(ctx, int64((ttl+time.Second-1)/time.Second))
		if err == nil {
			lease = reply.ID
		}
		return err
	})
	return lease, err
}

func (e *etcd) revoke(ctx context.Context, lease clientv3.LeaseID) error {
	return e.call(ctx, true, func(ctx context.Context, m *etcdMember) error {
		_, err := m.client().Revoke(ctx, lease)
		return err
	})
}

// A renewer renews leases, for one goroutine. It keeps its stream open, because etcd's
// client logs in again for each new one, which costs etcd the hashing of a password.
type renewer struct {
	member *etcdMember
	stream etcdserverpb.Lease_LeaseKeepAliveClient
	cancel context.CancelFunc
}

// renew fails with [rpctypes.ErrLeaseNotFound] if it is too late.
func (r *renewer) renew(ctx context.Context, e *etcd, lease clientv3.LeaseID) error {
	return e.call(ctx, true, func(ctx context.Context, m *etcdMember) error {
		if r.member != m {
			r.close()
		}
		var streaming context.Context
		if r.stream == nil {
			streaming, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
		}
		defer context.AfterFunc(ctx, r.cancel)()
		ttl, err := r.exchange(streaming, m, lease)
		switch {
		case err != nil:
			r.close()
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return err
		case ttl <= 0:
			return rpctypes.ErrLeaseNotFound
		}
		return nil
	})
}

func (r *renewer) exchange(streaming context.Context, m *etcdMember, lease clientv3.LeaseID) (ttl int64, err error) {
	if r.stream == nil {
		r.member = m
		if r.stream, err = etcdserverpb.NewLeaseClient(m.client().ActiveConnection()).LeaseKeepAlive(streaming); err != nil {
			return 0, unsent{err.Error()}
		}
	}
	_ = r.stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: int64(lease)}) // Recv has the cause of a failure
	reply, err := r.stream.Recv()
	return reply.GetTTL(), err
}

func (r *renewer) close() {
	if r.cancel != nil {
		r.cancel()
	}
	*r = renewer{}
}
