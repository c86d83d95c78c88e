package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/scratch"
)

const (
	// pieceSize is how much a transfer moves at a time, if the budget has room.
	pieceSize = 512 << 10
	// smallPiece is what it makes do with otherwise, on the heap.
	smallPiece = 16 << 10
	// relayDepth is how many pieces a read through this node holds.
	relayDepth = 4
)

// buffer returns memory for up to size bytes, which the caller frees.
func (n *Node) buffer(ctx context.Context, size int64) *scratch.Buffer {
	buf := &scratch.Buffer{HeapSize: int(min(size, smallPiece))}
	buf.Borrow(func() ([]byte, func()) { return n.lend(ctx, size) })
	return buf
}

// lend takes up to size bytes from the budget. Transfers can stall, so together they
// take no more than an eighth of it, and each half of what is left of that.
func (n *Node) lend(ctx context.Context, size int64) (bytes []byte, free func()) {
	share := n.roster.Load().memoryOf(n.number.Load()) / 8
	for size > smallPiece && size > (share-n.buffered.Load())/2 {
		size /= 2
	}
	if size <= smallPiece {
		return nil, nil
	}
	total := n.buffered.Add(size)
	if total > share {
		n.buffered.Add(-size)
		return nil, nil
	}
	soon, cancel := context.WithTimeout(ctx, hedgeAfter)
	defer cancel()
	buf, err := n.task.Alloc(soon, int(size))
	if err != nil {
		n.buffered.Add(-size)
		return nil, nil
	}
	return buf.Bytes(), func() {
		buf.Free()
		n.buffered.Add(-size)
	}
}

func (r *roster) memoryOf(number int64) int64 {
	if m := r.byNumber[number]; m != nil {
		return m.MemoryLimit
	}
	return 0
}

// A source is the [backend.Source] behind a node's Block. It reads one generation,
// from one holder after another.
type source struct {
	node    *Node
	ctx     context.Context // made by backend.Inside
	entry   entry
	options []blockd.ReadOption
	first   answer[*blockd.Block]
	copies  backend.Copies

	mu     lockorder.Mutex
	opened []answer[*blockd.Block] // the last is in use; all stay open, as reads may be under way
	closed bool
}

// openOn opens a replica on the first of the holders that answers.
func (n *Node) openOn(ctx context.Context, e entry, holders []Member, options []blockd.ReadOption) (*source, error) {
	s := &source{node: n, ctx: ctx, entry: e, options: options}
	s.mu.SetRank(lockorder.Holders)
	if err := s.open(holders); err != nil {
		return nil, err
	}
	s.first = s.opened[0]
	return s, nil
}

func (s *source) open(holders []Member) error {
	won, err := race(s.ctx, s.node, holders, func(ctx context.Context, store blockapi.Store) (*blockd.Block, error) {
		return store.Get(ctx, s.entry.replicaID(), s.options...)
	}, func(b *blockd.Block) { b.Close() })
	if err != nil {
		return err
	}
	s.opened = append(s.opened, won)
	return nil
}

func (s *source) block() *blockd.Block {
	var src backend.Source = remoteSource{source: s, address: s.first.member.address}
	if lender, ok := (*backend.Block[blockd.Info])(s.first.value).State().Source.(lend.Lender); ok {
		src = localSource{source: s, lender: lender}
	}
	return (*blockd.Block)(backend.NewBlock(src, s.node.info(s.entry, s.first.value.Info().Tier)))
}

// current returns the replica to read. If broken, which failed with cause, is the one
// in use, it first opens another.
func (s *source) current(broken *blockd.Block, cause error) (*blockd.Block, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.node.admit(s.ctx); err != nil || s.closed {
		return nil, cmp.Or(err, blockd.ErrClosed)
	}
	if last := s.opened[len(s.opened)-1]; last.value == broken {
		e, err := s.node.look(s.ctx, s.entry.id)
		if err != nil || e.generation != s.entry.generation { // its old holders may have it yet
			e = s.entry
		}
		others := slices.DeleteFunc(s.node.roster.Load().live(e.holders), func(m Member) bool {
			return slices.ContainsFunc(s.opened, func(a answer[*blockd.Block]) bool { return a.member.number == m.number })
		})
		if err := s.open(s.node.nearestFirst(others)); err != nil {
			return nil, fmt.Errorf("%w, and no other holder has this version", atNode(last.member, cause))
		}
	}
	return s.opened[len(s.opened)-1].value, nil
}

func (s *source) ReadRange(p []byte, off int64) error {
	block, err := s.current(nil, nil)
	for err == nil {
		_, err = block.ReadAt(p, off)
		if err == nil {
			break
		}
		block, err = s.current(block, err)
	}
	return err
}

// Slice shows this node's replica in place, and copies any other.
func (s *source) Slice(off, n int64) ([]byte, error) {
	block, err := s.current(nil, nil)
	if err != nil {
		return nil, err
	}
	if block == s.first.value && s.node.isSelf(s.first.member) {
		if b, err := block.Slice(off, n); !errors.Is(err, blockd.ErrCorrupt) {
			return b, err
		}
	}
	return s.copies.Slice(s.ctx, backend.Of(s.node.store).Memory, s, s.entry.size, off, n)
}

func (s *source) WriteRange(w io.Writer, off, n int64) (written int64, err error) {
	block, err := s.current(nil, nil)
	if err == nil && block == s.first.value && s.node.isSelf(s.first.member) {
		written, err = block.WriteRangeTo(w, off, n)
		if !errors.Is(err, blockd.ErrCorrupt) {
			return written, err
		}
		_, err = s.current(block, err)
	}
	if err != nil || written == n {
		return written, err
	}
	more, err := s.relay(w, off+written, n-written)
	return written + more, err
}

// relay keeps several pieces under way while it writes the one before.
func (s *source) relay(w io.Writer, off, n int64) (written int64, err error) {
	room := s.node.buffer(s.ctx, min(n, relayDepth*pieceSize))
	defer room.Free()
	buf := room.Bytes()
	size := int64(len(buf))
	if n > size || n > pieceSize {
		size /= relayDepth
	}
	piece := func(at int64) []byte { return buf[at/size%relayDepth*size:][:min(size, n-at)] }
	var reads []chan error // in order
	defer func() {
		for _, read := range reads {
			<-read
		}
	}()
	for asked := int64(0); written < n; {
		for ; asked < n && len(reads) < relayDepth; asked += size {
			read, at := make(chan error, 1), asked
			reads = append(reads, read)
			go func() { read <- s.ReadRange(piece(at), off+at) }()
		}
		err := <-reads[0]
		reads = reads[1:]
		if err != nil {
			return written, err
		}
		k, err := w.Write(piece(written))
		written += int64(k)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *source) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.opened {
		a.value.Close()
		a.cancel()
	}
	s.closed = true
	s.copies.Free()
	return nil
}

// A remoteSource can say which node has the block, so that a client may go there.
type remoteSource struct {
	*source
	address string
}

func (s remoteSource) Address() string { return s.address }

// A localSource lends the replica's bytes for as long as they are sound.
type localSource struct {
	*source
	lender lend.Lender
}

func (s localSource) Resident() ([]byte, bool) { return s.lender.Resident() }

func (s localSource) Share(ctx context.Context, verify bool) (lend.File, error) {
	return s.lender.Share(ctx, verify)
}

func (s localSource) Send(ctx context.Context, to lend.Socket, run *lend.Run, skip int64) (int64, error) {
	return s.lender.Send(ctx, to, run, skip)
}

func (s localSource) Stored(ctx context.Context, run *lend.Run, off, n int64, verify bool) error {
	err := s.lender.Stored(ctx, run, off, n, verify)
	if !errors.Is(err, blockd.ErrCorrupt) {
		return err
	}
	if _, err := s.current(s.first.value, err); err != nil {
		return err
	}
	return errors.ErrUnsupported // so the rest is copied, from the other holder
}
