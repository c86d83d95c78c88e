package mmapdisk

import (
	"context"
	"slices"
)

// A tidier does the quick jobs in the background, so that writers never wait for
// them behind a compaction.
type tidier struct {
	ledger    *ledger
	marker    *marker
	remover   *remover
	syncer    *syncer
	allocator *allocator
}

func (t *tidier) run(ctx context.Context) {
	l := t.ledger
	var failing bool // a disk that fails is tried only once a tick
	serve(ctx, l.tidyBell, l.tick, func(ticked bool) {
		if ticked {
			l.probeDirs(ctx)
			t.endAbsence(ctx)
			t.removeSpentLists(ctx)
			t.allocator.retireSpares()
			t.downsize(ctx)
			err := t.marker.flush(ctx)
			if err != nil && ctx.Err() == nil {
				l.log.Warn("cannot record deletes", "error", err)
			}
		}
		if ticked || !failing {
			failing = !t.tidyUp(ctx)
		}
	})
}

// tidyUp removes retired segments and allocates spares ahead of need. It
// returns false if the disk fails, as opposed to being full.
func (t *tidier) tidyUp(ctx context.Context) bool {
	t.remover.removeRetired(ctx)
	err := t.allocator.ensureRoom(ctx, t.ledger.wantedRoom(), withinLimit)
	switch {
	case isFull(err):
		t.ledger.reclaimBell.Ring()
	case err != nil && ctx.Err() == nil:
		t.ledger.log.Warn("cannot allocate a segment", "error", err)
		return false
	}
	return true
}

// endAbsence ends [Disk.Absent] once the directories that hung are back, and have
// durably taken the marks that they missed.
func (t *tidier) endAbsence(ctx context.Context) {
	l := t.ledger
	l.mu.Lock()
	due, withdrawals := l.absent.Load() && !l.anyAway(), l.withdrawals
	l.mu.Unlock()
	if !due {
		return
	}
	if err := t.syncer.syncChanged(ctx, changedMarks); err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.withdrawals == withdrawals {
		l.absent.Store(false)
	}
}

// removeSpentLists removes lists of the dead, once their segments are durably gone.
func (t *tidier) removeSpentLists(ctx context.Context) {
	l := t.ledger
	for _, dir := range l.dirs {
		l.mu.Lock()
		spent := dir.spentLists
		l.mu.Unlock()
		if len(spent) == 0 || dir.isAside() {
			continue
		}
		if err := t.syncer.syncDir(ctx, dir); err != nil {
			continue
		}
		for _, name := range spent {
			_ = dir.fs.Remove(ctx, name) // One that stays does no harm, and the next Open finds it.
		}
		l.mu.Lock()
		dir.spentLists = dir.spentLists[len(spent):]
		l.mu.Unlock()
	}
}

// downsize gives up open segments that were sized for much more data than is left.
func (t *tidier) downsize(ctx context.Context) {
	l := t.ledger
	for _, dir := range l.dirs {
		l.mu.Lock()
		open := append([]*segment{dir.active}, dir.spares...)
		l.mu.Unlock()
		for _, s := range open {
			if s != nil && !dir.isAside() && s.size.Load() > l.segmentSize.Load() {
				t.giveUp(ctx, s)
			}
		}
	}
}

// giveUp takes a spare or active segment out of use, if other segments can make up
// for its room.
func (t *tidier) giveUp(ctx context.Context, s *segment) {
	l, dir := t.ledger, s.dir
	if err := dir.appendTurn.Take(ctx); err != nil {
		return
	}
	defer dir.appendTurn.Give()
	l.mu.Lock()
	room := s.counted.room
	l.mu.Unlock()
	if err := t.allocator.takeOrGrow(ctx, room, l.wantedRoom(), withinLimit); err != nil {
		return
	}
	defer l.returnRoom(room)

	l.endAppendsTo(s)
}

// endAppendsTo takes a spare or active segment out of use. The caller has its directory's turn
// to append, and holds as much room as it has.
func (l *ledger) endAppendsTo(s *segment) {
	dir := s.dir
	l.mu.Lock()
	defer l.mu.Unlock()
	if dir.active == s {
		l.deactivate(dir)
	}
	if i := slices.Index(dir.spares, s); i >= 0 {
		dir.spares = slices.Delete(dir.spares, i, i+1)
		l.move(s, retired)
	}
}
