package cluster

import (
	"context"
	"iter"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
)

const (
	pageSize = 1000
	// Scans share scanBytes for their pages, as far as each can have minPageSize keys.
	scanBytes   = 2 << 20
	minPageSize = 16
	// pagesAtOnce is how many pages a node asks for at a time. More would only queue in etcd,
	// against their timeouts and ahead of the membership's renewal, and gRPC takes a buffer
	// of a mebibyte for each reply over 32 KiB.
	pagesAtOnce = 4
)

// A scan reads a range of keys, a page at a time.
type scan struct {
	etcd      *etcd
	through   transactor
	next, end string // with the cluster's prefix
	// bound, if set, returns a key that lies about so many past another, or "" if there are no more.
	bound func(from string, keys int64) (string, error)
}

// scan reads the keys that have a prefix and are not below from.
func (e *etcd) scan(through transactor, prefix, from string) *scan {
	return &scan{etcd: e, through: through, next: e.prefix + max(prefix, from), end: clientv3.GetPrefixRangeEnd(e.prefix + prefix)}
}

func (s *scan) keys(ctx context.Context) iter.Seq2[*mvccpb.KeyValue, error] {
	return func(yield func(*mvccpb.KeyValue, error) bool) {
		s.etcd.scans.Add(1)
		defer s.etcd.scans.Add(-1)
		keySize := int64(blockd.MaxIDLength) // until a page has shown better
		for limit := int64(pageSize / 8); s.next < s.end; limit = min(2*limit, pageSize) {
			limit = min(limit, max(scanBytes/s.etcd.scans.Load()/keySize, minPageSize))
			kvs, err := s.advance(ctx, limit)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, kv := range kvs {
				keySize = int64(len(kv.Key) + len(kv.Value))
				if !yield(kv, nil) {
					return
				}
			}
		}
	}
}

// advance returns up to limit keys, and moves past them.
func (s *scan) advance(ctx context.Context, limit int64) ([]*mvccpb.KeyValue, error) {
	end := s.end
	if s.bound != nil {
		near, err := s.bound(s.next, limit)
		if err != nil {
			return nil, err
		}
		if near != "" {
			end = near
		}
	}
	page, err := s.page(ctx, end, limit)
	if err != nil {
		return nil, err
	}
	if s.next = end; page.More {
		s.next = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
	}
	return page.Kvs, nil
}

// page gets up to limit keys of a range when its turn comes. If a page fails meanwhile,
// so does this one, or a line of scans would wait out etcd's timeout one after another.
func (s *scan) page(ctx context.Context, end string, limit int64) (*etcdserverpb.RangeResponse, error) {
	e := s.etcd
	earlier := e.pageFailure.Load()
	if err := e.pageTurns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer e.pageTurns.Release(1)
	if latest := e.pageFailure.Load(); latest != earlier {
		return nil, *latest
	}
	reply, err := s.through(ctx, clientv3.OpGet(s.next, clientv3.WithRange(end), clientv3.WithLimit(limit)))
	if err != nil {
		if ctx.Err() == nil {
			e.pageFailure.Store(&err)
		}
		return nil, err
	}
	return reply.Responses[0].GetResponseRange(), nil
}
