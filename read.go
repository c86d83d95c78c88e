package blockd

import (
	"context"
	"errors"
	"fmt"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

// View calls fn with the block's bytes and returns its error. The slice is
// read-only and valid only inside the call; to keep the data, use [bytes.Clone].
//
// A block in memory or plain on disk is not copied. A compressed or encrypted one
// is decoded into budgeted memory, or fails with [ErrNoMemory]; Get streams it.
//
// If the file behind the slice is cut short while fn reads it, fn is abandoned as
// by a panic and View returns [ErrCorrupt]. A goroutine that fn hands the slice to
// is not protected in this way.
func (s *Store) View(ctx context.Context, id string, fn func([]byte) error, options ...ReadOption) error {
	var p pin
	if err := s.pin(ctx, id, &p, options); err != nil {
		return backend.Failed("view", id, err)
	}
	if p.mem == nil {
		return s.viewRecord(ctx, id, &p, fn)
	}
	defer s.unpin(p.mem)
	return fn(p.mem.bytes())
}

func (s *Store) viewRecord(ctx context.Context, id string, p *pin, fn func([]byte) error) (err error) {
	if !p.record.Viewable() {
		r, err := s.copyToMemory(ctx, p, essential)
		p.record.Close()
		if err != nil {
			return backend.Failed("view", id, s.readFailed(id, p.entry, err))
		}
		defer s.unpin(r)
		return fn(r.bytes())
	}
	defer p.record.Close()
	var returned bool
	err = p.record.View(ctx, func(b []byte) error {
		err := fn(b)
		returned = true
		return err
	})
	if returned { // the error is fn's own, and says nothing about this block
		return err
	}
	return backend.Failed("view", id, s.readFailed(id, p.entry, err))
}

// Get opens a block for reading. It keeps its memory or its file until Close.
func (s *Store) Get(ctx context.Context, id string, options ...ReadOption) (*Block, error) {
	src, err := s.openSource(ctx, id, options)
	if err != nil {
		return nil, err
	}
	return src.block(), nil
}

// Stat describes a block, without counting as a use of it.
func (s *Store) Stat(ctx context.Context, id string, _ ...ReadOption) (Info, error) {
	if err := backend.CheckID(ctx, id); err != nil {
		return Info{}, err
	} else if err := s.admit(ctx); err != nil {
		return Info{}, backend.Failed("stat", id, err)
	} else if err := s.heap.Save(ctx, id); err != nil {
		return Info{}, backend.Failed("stat", id, err)
	}
	b, ok := s.index.Get(id)
	if !ok || entry(b).expired() {
		return Info{}, backend.Failed("stat", id, s.missing())
	}
	return entry(b).info(id), nil
}

// missing explains why the index has no block: a closed one looks empty.
func (s *Store) missing() error {
	if s.closed.Load() {
		return ErrClosed
	}
	return ErrNotFound
}

// A pin keeps one version of a block: in mem, or if that is nil in an open record.
type pin struct {
	entry  entry
	mem    *resident
	record mmapdisk.Record
}

// open prepares the pin's record for reading.
func (p *pin) open(ctx context.Context, verify bool) error {
	err := p.record.Open(ctx, verify)
	if err == nil && p.record.Version() != p.entry.Version {
		return fmt.Errorf("%w: another record lies in its place", ErrCorrupt)
	}
	return err
}

func (s *Store) releasePin(p *pin) {
	if p.mem != nil {
		s.unpin(p.mem)
	} else {
		p.record.Close()
	}
}

// pin fills in p for a user's read, and counts it.
func (s *Store) pin(ctx context.Context, id string, p *pin, options []ReadOption) error {
	if err := s.admit(ctx); err != nil {
		return err
	}
	if backend.IsHidden(id) && !backend.IsInside(ctx) {
		return CheckID(id)
	}
	if err := s.heap.Save(ctx, id); err != nil {
		return err
	}
	var reload bool
	b, ok := s.index.Pin(id, func(b index.Block) uint64 {
		p.record = s.disk.Pin(entry(b).loc())
		if entry(b).level() == DiskOnly {
			return 0
		}
		var history evict.History
		history, reload = s.policy.Miss(residentCost(b.Size), evict.History(b.History))
		return uint64(history)
	})
	p.entry, p.mem = entry(b), residentOf(b.Copy)
	if ok && p.entry.expired() {
		s.releasePin(p)
		ok = false
	}
	if !ok {
		if err := backend.CheckID(ctx, id); err != nil { // an id that was found is valid
			return err
		}
		s.hits.mine().misses.Add(1)
		return s.missing()
	}

	s.disk.Touch(p.entry.loc())
	if p.mem != nil {
		s.policy.Touch(&p.mem.node)
		s.hits.mine().memory.Add(1)
		return nil
	}
	s.hits.mine().disk.Add(1)
	err := p.open(ctx, s.options.VerifyAlways || backend.Apply(options).Verify)
	if err == nil && reload {
		err = s.reload(ctx, id, p)
	}
	if err != nil {
		p.record.Close()
	}
	return s.readFailed(id, p.entry, err)
}

// readFailed drops a block whose record has turned out to be damaged.
func (s *Store) readFailed(id string, e entry, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrCorrupt) && s.enter(s.ctx) == nil {
		defer s.leave()
		s.log.Error("a read found damage", "id", backend.Shown(id), "error", err)
		_ = s.loseRecord(s.ctx, id, func(now entry) bool { return now.Disk == e.Disk }) // it fails only at Close
	}
	return s.explain(err)
}
