package cluster

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
)

// Create starts a block of any size, whose replicas stream to their nodes as it is
// written. One that fails on the way is copied from another at Commit.
func (n *Node) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	p, err := n.beginPut(ctx, id, backend.Apply(options), anywhere)
	if err != nil {
		return nil, backend.Failed("put", id, err)
	}
	return p.stream()
}

// stream ends the put if it fails.
func (p *put) stream() (*blockd.Writer, error) {
	s := &sink{put: p, hash: xxh3.New(), streams: make([]stream, p.copies)}
	inParallel(p.copies, func(i int) {
		to := &s.streams[i]
		to.member, _ = p.place(func(store blockapi.Store) (err error) {
			to.Writer, err = store.Create(p.ctx, p.replica, p.local)
			return err
		})
	})
	s.streams = slices.DeleteFunc(s.streams, func(to stream) bool { return to.Writer == nil })
	if s.fail(p.enough(len(s.streams))) != nil {
		return nil, s.err
	}
	return (*blockd.Writer)(backend.NewWriter(s)), nil
}

// A sink is the [backend.Sink] behind a node's Writer.
type sink struct {
	*put
	streams []stream
	hash    *xxh3.Hasher
	written int64
	err     error
}

type stream struct {
	*blockd.Writer // nil once it has failed
	member         Member
}

// fail ends the sink if err is not nil.
func (s *sink) fail(err error) error {
	if err != nil && s.err == nil {
		s.err = backend.Failed("put", s.entry.id, err)
		for _, to := range s.streams {
			to.Close()
		}
		s.end()
	}
	return s.err
}

// each does the same to every stream, and fails only if none is left.
func (s *sink) each(parallel bool, do func(stream) error) error {
	if s.fail(s.admit(s.ctx)) != nil {
		return s.err
	}
	step := func(i int) {
		to := &s.streams[i]
		if err := do(*to); err != nil {
			s.note(to.member, err)
			to.Close()
			to.Writer = nil
		}
	}
	if parallel {
		inParallel(len(s.streams), step)
	} else {
		for i := range s.streams {
			step(i)
		}
	}
	if s.streams = slices.DeleteFunc(s.streams, func(to stream) bool { return to.Writer == nil }); len(s.streams) == 0 {
		return s.fail(s.enough(0))
	}
	return nil
}

func (s *sink) Write(p []byte) (int, error) {
	const worthGoroutines = 64 << 10
	if err := s.each(len(p) >= worthGoroutines, func(to stream) error {
		_, err := to.Write(p)
		return err
	}); err != nil {
		return 0, err
	}
	s.written += int64(len(p))
	return s.hash.Write(p)
}

func (s *sink) ReadFrom(r io.Reader) (total int64, err error) {
	size := int64(pieceSize)
	if s.options.HasSize {
		size = min(size, s.options.Size+1) // so that the end is seen at once
	}
	buf, free := s.buffer(s.ctx, size)
	defer free()
	for err == nil {
		var n int
		for k := 0; n < len(buf) && err == nil; n += k {
			k, err = r.Read(buf[n:])
		}
		if _, writeErr := s.Write(buf[:n]); writeErr != nil {
			return total, writeErr
		}
		total += int64(n)
	}
	if err == io.EOF {
		return total, nil
	}
	return total, s.fail(err)
}

func (s *sink) Commit() error {
	if err := s.each(true, func(to stream) error {
		err := to.Commit()
		if err == nil {
			s.hold(to.member)
		}
		return err
	}); err != nil {
		return err
	}
	s.entry.size, s.entry.checksum = s.written, s.hash.Sum64()
	s.options.HasSize, s.options.Size = true, s.written
	written, holders := s.entry, slices.Clone(s.holders)
	err := s.spread(func(to blockapi.Store) error { return s.copyReplica(s.ctx, written, holders, to, s.local) })
	if s.fail(err) != nil || s.fail(s.commit()) != nil {
		return s.err
	}
	return s.Close()
}

func (s *sink) Close() error {
	_ = s.fail(blockd.ErrClosed)
	return nil
}

// copyReplica copies e to a store from any of the holders, and checks it end to end.
func (n *Node) copyReplica(ctx context.Context, e entry, holders []Member, to blockapi.Store, options ...blockd.PutOption) error {
	from, err := n.openOn(ctx, e, holders, nil)
	if err != nil {
		return err
	}
	defer from.Close()
	w, err := to.Create(ctx, e.replicaID(), options...)
	if err != nil {
		return err
	}
	defer w.Close()
	hash := xxh3.New()
	if _, err := from.WriteRange(io.MultiWriter(w, hash), 0, e.size); err != nil {
		return err
	} else if hash.Sum64() != e.checksum {
		return fmt.Errorf("%w: the replica on %s does not have the checksum that it was put with", blockd.ErrCorrupt, from.first.member.Name)
	}
	return w.Commit()
}
