package cluster

import (
	"cmp"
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
	p, err := n.beginPut(ctx, id, n.putOptions(id, options), anywhere)
	if err != nil {
		return nil, backend.Failed("put", id, err)
	}
	return p.stream()
}

// stream opens a writer on each of the nodes that are to hold a replica. If too few
// can be opened, it ends the put.
func (p *put) stream() (*blockd.Writer, error) {
	s := &sink{put: p, hash: xxh3.New(), streams: make([]stream, p.copies)}
	inParallel(p.copies, func(i int) {
		to := &s.streams[i]
		to.attempt, _ = p.place(func(ctx context.Context, store blockapi.Store) (err error) {
			to.writer, err = store.Create(ctx, p.replica, p.replicaOptions)
			return err
		})
	})
	s.dropFailed()
	if err := p.enough(len(s.streams)); err != nil {
		return nil, s.fail(err)
	}
	return (*blockd.Writer)(backend.NewWriter(s)), nil
}

// A sink is the [backend.Sink] behind a node's Writer.
type sink struct {
	put     *put
	streams []stream
	hash    *xxh3.Hasher
	written int64
	err     error
}

// A stream is one replica that is being written.
type stream struct {
	writer *blockd.Writer // nil once it has failed
	attempt
}

func (s *stream) close() {
	s.writer.Close()
	s.cancel(nil)
	s.writer = nil
}

// fail ends the sink with err unless it has ended, and returns the error that ended it.
func (s *sink) fail(err error) error {
	if s.err == nil {
		s.err = backend.Failed("put", s.put.entry.id, err)
		for _, to := range s.streams {
			to.close()
		}
		s.put.end()
	}
	return s.err
}

// each does the same to every stream, and fails only if none is left.
func (s *sink) each(parallel bool, do func(stream) error) error {
	if s.err != nil {
		return s.err
	}
	if err := s.put.node.admit(s.put.ctx); err != nil {
		return s.fail(err)
	}
	step := func(i int) {
		to := &s.streams[i]
		var err error
		if len(s.streams) > 1 { // the others can make up for it
			err = s.put.run(to.attempt, func() error { return do(*to) })
		} else {
			err = do(*to)
		}
		if err != nil {
			s.put.noteFailure(to.member, err)
			to.close()
		}
	}
	if parallel {
		inParallel(len(s.streams), step)
	} else {
		for i := range s.streams {
			step(i)
		}
	}
	s.dropFailed()
	if len(s.streams) == 0 {
		return s.fail(s.put.enough(0))
	}
	return nil
}

func (s *sink) dropFailed() {
	s.streams = slices.DeleteFunc(s.streams, func(to stream) bool { return to.writer == nil })
}

func (s *sink) Write(p []byte) (int, error) {
	const worthGoroutines = 64 << 10
	err := s.each(len(p) >= worthGoroutines, func(to stream) error {
		_, err := to.writer.Write(p)
		return err
	})
	if err != nil {
		return 0, err
	}
	s.written += int64(len(p))
	return s.hash.Write(p)
}

func (s *sink) ReadFrom(r io.Reader) (int64, error) {
	size := int64(pieceSize)
	if s.put.options.HasSize {
		size = min(size, s.put.options.Size+1) // so that the end is seen at once
	}
	buf := s.put.node.buffer(s.put.ctx, size)
	defer buf.Free()
	n, err := buf.Copy(s, r)
	if err != nil {
		return n, s.fail(err)
	}
	return n, nil
}

func (s *sink) Commit() error {
	p := s.put
	p.startClock()
	err := s.each(true, func(to stream) error {
		if err := to.writer.Commit(); err != nil {
			return err
		}
		p.addHolder(to.member)
		return nil
	})
	if err != nil {
		return err
	}
	p.entry.size, p.entry.checksum = s.written, s.hash.Sum64()
	p.options.HasSize, p.options.Size = true, s.written

	// Replicas whose streams failed are made up for by copying from the others.
	written, holders := p.entry, slices.Clone(p.holders)
	err = p.spread(func(ctx context.Context, to blockapi.Store) error {
		return p.node.copyReplica(ctx, written, holders, to, p.replica, p.replicaOptions)
	})
	if err != nil {
		return s.fail(err)
	}
	if err := p.commit(); err != nil {
		return s.fail(err)
	}
	return s.Close()
}

func (s *sink) Close() error {
	_ = s.fail(blockd.ErrClosed)
	return nil
}

// copyReplica copies e from any of the holders to a hidden id in a store, and checks it end to end.
func (n *Node) copyReplica(ctx context.Context, e entry, holders []Member, to blockapi.Store, as string, options ...blockd.PutOption) error {
	from, err := n.openOn(ctx, e, holders, nil)
	if err != nil {
		return err
	}
	defer from.Close()
	verify := func(checksum uint64) error {
		if checksum != e.checksum {
			return fmt.Errorf("%w: the replica on %s does not have the checksum that it was put with", blockd.ErrCorrupt, from.first.member.Name)
		}
		return nil
	}
	if e.size > 0 && e.size <= smallPiece {
		data := make([]byte, e.size)
		if err := cmp.Or(from.ReadRange(data, 0), verify(xxh3.Hash(data))); err != nil {
			return err
		}
		return to.Put(ctx, as, data, options...)
	}
	w, err := to.Create(ctx, as, options...)
	if err != nil {
		return err
	}
	defer w.Close()
	hash := xxh3.New()
	if _, err := from.WriteRange(io.MultiWriter(w, hash), 0, e.size); err != nil {
		return err
	}
	if err := verify(hash.Sum64()); err != nil {
		return err
	}
	return w.Commit()
}

// copyFrom streams r into a put that has begun, and commits it.
func (p *put) copyFrom(r io.Reader) error {
	w, err := p.stream()
	if err != nil {
		return err
	}
	defer w.Close()
	if _, err := w.ReadFrom(r); err != nil {
		return err
	}
	return w.Commit()
}
