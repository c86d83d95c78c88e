package mmapdisk

import (
	"context"
	"slices"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	// maxGrouped is the size up to which a system call costs more than copying the block.
	maxGrouped = 32 << 10
	// groupBytes bounds a group, of which one fills while another is written.
	groupBytes = 512 << 10
)

// A grouper lets concurrent callers who each want one small record durable share a write
// as well as a sync, and wait only once.
type grouper struct {
	appender *appender
	syncer   *syncer
	flushes  flusher

	mu      lockorder.Mutex
	filling *group
	spent   []byte // the buffer of a group that is done, for the next
}

// A group has copies of its records, so that their callers are free to leave.
type group struct {
	buf    []byte
	writes []Write

	// Guarded by grouper.mu.
	left   []int         // the writes whose callers have gone
	undone chan struct{} // made for the first of those, and closed when all are deleted
	done   bool
}

// write tries to write and sync a record with a group. If w has no Loc afterwards, and
// the context has not ended, the caller writes it alone and so learns what is wrong.
func (g *grouper) write(ctx context.Context, w *Write) error {
	joined, i := g.join(w)
	if joined == nil {
		return nil
	}
	g.flushes.note()
	err := g.flushes.flush(ctx, func() error {
		g.writeFilling(ctx)
		return nil
	})

	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case joined.done:
		w.Loc, w.Space = joined.writes[i].Loc, joined.writes[i].Space
		return nil
	case joined == g.filling: // It is passed over, and its room stays the caller's.
		joined.writes[i].ID = nil
	default: // It is being written, and the leader undoes that.
		if joined.left == nil {
			joined.undone = make(chan struct{})
			g.appender.marker.abandoned.Store(joined)
		}
		joined.left = append(joined.left, i)
		w.Space = Space{}
	}
	return err
}

// join returns nil if there is no room in the group.
func (g *grouper) join(w *Write) (joined *group, i int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.filling == nil {
		g.filling, g.spent = &group{buf: g.spent[:0]}, nil
	}
	joined = g.filling
	start := len(joined.buf)
	if start+len(w.ID)+len(w.Data) > groupBytes {
		return nil, 0
	}
	joined.buf = append(append(joined.buf, w.ID...), w.Data...)
	own := *w
	own.ID, own.Data = joined.buf[start:][:len(w.ID)], joined.buf[start+len(w.ID):]
	joined.writes = append(joined.writes, own)
	return joined, len(joined.writes) - 1
}

// writeFilling writes and syncs the group that has gathered. Whatever fails, each caller
// meets again by itself.
func (g *grouper) writeFilling(ctx context.Context) {
	g.mu.Lock()
	full := g.filling
	g.filling = nil
	g.mu.Unlock()
	if full == nil {
		return
	}

	a := g.appender
	writes := slices.DeleteFunc(slices.Clone(full.writes), func(w Write) bool { return w.ID == nil })
	err := a.accept(ctx, writes)
	var last *segment
	for _, w := range writes {
		if s := a.ledger.segmentAt(w.Loc.slot()); s != nil && s != last {
			last = s
			_ = g.syncer.syncSegment(ctx, s)
		}
	}

	for i := range full.writes {
		if full.writes[i].ID != nil {
			full.writes[i], writes = writes[0], writes[1:]
		}
	}
	if anyLeft := g.finish(full, err == nil); anyLeft {
		g.undo(full)
	}
}

// undo deletes what has been written for the callers who left a group.
func (g *grouper) undo(full *group) {
	a := g.appender
	for _, i := range full.left {
		a.ledger.release(full.writes[i].Space)
		if at := full.writes[i].Loc; at != 0 {
			a.marker.delete(at)
		}
	}
	a.marker.abandoned.Store(nil)
	close(full.undone)
}

// finish hands out a group's results, and reports whether any caller has left. After a
// failure, a call that was left running may still read the buffer.
func (g *grouper) finish(full *group, bufferIsFree bool) (anyLeft bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	full.done = true
	if bufferIsFree {
		g.spent = full.buf
	}
	return full.left != nil
}

// suitsGroup reports whether a write is small, valid and about to be synced.
func (w *Write) suitsGroup() bool {
	return w.SyncNext && len(w.Data) <= maxGrouped && w.Space.bytes != 0 && w.check(0) == nil
}
