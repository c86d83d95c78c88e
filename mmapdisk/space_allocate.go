package mmapdisk

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/internal/watched"
)

// filesystemSlack is left free for the filesystem's own needs.
const filesystemSlack = 128 << 10

// An allocator creates and extends segment files. When there is no room it fails
// with ErrFull, and leaves it to the reclaimer to make some.
type allocator struct {
	ledger  *ledger
	files   *files
	remover *remover

	limit    atomic.Int64 // zero for none
	growTurn wake.Turn
}

// A bound says how far an allocation may go.
type bound uint8

const (
	withinLimit bound = iota
	pastLimit         // to get a directory under a limit that has been lowered
)

// takeOrGrow reserves cost bytes in shared segments, and allocates spares until
// that leaves keep.
func (a *allocator) takeOrGrow(ctx context.Context, cost, keep int64, how bound) error {
	stillShort := func() bool { return a.ledger.room.Load()-cost < keep }
	for !a.ledger.takeRoom(cost, keep) {
		if err := a.grow(ctx, how, stillShort); err != nil {
			return err
		}
	}
	return nil
}

// ensureRoom allocates spares until there is that much unreserved room.
func (a *allocator) ensureRoom(ctx context.Context, room int64, how bound) error {
	return a.takeOrGrow(ctx, 0, room, how)
}

// grow allocates a spare segment, if it is still needed when its turn comes.
func (a *allocator) grow(ctx context.Context, how bound, needed func() bool) error {
	if err := a.growTurn.Take(ctx); err != nil {
		return err
	}
	defer a.growTurn.Give()
	if !needed() {
		return nil
	}
	l := a.ledger
	s, err := a.create(ctx, request{least: 2 * l.maxShared, most: l.segmentSize.Load(), shared: true, how: how})
	if err != nil {
		return err
	}
	s.trackChunks()
	l.mu.Lock()
	defer l.mu.Unlock()
	s.dir.spares = append(s.dir.spares, s)
	l.move(s, spare)
	return nil
}

// A request asks for least to most bytes.
type request struct {
	least, most int64
	eventual    int64 // if not zero, the size that the file is expected to grow to
	shared      bool  // the file is for many records
	how         bound
}

// privateSize returns the size of a segment that holds one record.
func privateSize(cost int64) int64 { return privateData + cost + footerSize }

// createPrivate allocates a segment for one record.
func (a *allocator) createPrivate(ctx context.Context, cost int64, how bound) (*segment, error) {
	size := privateSize(cost)
	return a.create(ctx, request{least: size, most: size, how: how})
}

// create allocates a file in the first directory that can.
func (a *allocator) create(ctx context.Context, want request) (*segment, error) {
	var errs []error
	for _, dir := range a.dirsFor(ctx, want) {
		s, err := a.createIn(ctx, dir, want)
		if err == nil || ctx.Err() != nil {
			return s, err
		}
		errs = append(errs, err)
	}
	if i := slices.IndexFunc(errs, isFull); i >= 0 {
		return nil, errs[i]
	}
	return nil, firstError(errs)
}

// dirsFor lists the directories to try. A file cannot move, so those that have room for all
// that it will grow to come first.
func (a *allocator) dirsFor(ctx context.Context, want request) []*dir {
	dirs := a.ledger.dirsForNewFiles()
	if len(dirs) == 1 || want.eventual <= want.most {
		return dirs
	}
	var roomy, tight []*dir
	for _, dir := range dirs {
		free, _ := a.freeIn(ctx, dir) // Creating the file meets a failure again.
		if free-filesystemSlack > want.eventual {
			roomy = append(roomy, dir)
		} else {
			tight = append(tight, dir)
		}
	}
	return append(roomy, tight...)
}

func (a *allocator) createIn(ctx context.Context, dir *dir, want request) (*segment, error) {
	free, err := a.freeIn(ctx, dir)
	if err != nil {
		return nil, err
	}
	if err := a.checkKeyFiles(ctx, dir); err != nil {
		return nil, err
	}
	l := a.ledger
	l.mu.Lock()
	size, err := a.grant(dir, free, 0, want)
	if err != nil {
		l.mu.Unlock()
		return nil, err
	}
	marks := 1
	if want.shared {
		marks = marksFor(size)
	}
	s := l.addSegment(dir, marks)
	s.size.Store(size)
	l.recount(s)
	l.mu.Unlock()

	err = a.files.withNew(ctx, s, func(f *watched.File) error {
		dir.syncs.note()
		if err := f.Allocate(ctx, 0, size); err != nil {
			return err
		}
		return f.WriteAt(ctx, 0, segmentHeader(marks, l.keys.id()))
	})
	if err != nil {
		l.abandon(s)
		a.remover.remove(ctx, s) // a failed allocation keeps the blocks that it got
		return nil, l.blame(dir, err)
	}
	return s, nil
}

// checkKeyFiles refuses a directory that has been emptied of its keys, if it is the only
// one that had them. Nothing written there could be read after the next Open.
func (a *allocator) checkKeyFiles(ctx context.Context, dir *dir) error {
	if a.ledger.keys == nil || len(a.ledger.dirs) > 1 || !dir.lacks(ctx, keyFiles[0]) || !dir.lacks(ctx, keyFiles[1]) {
		return nil
	}
	return a.ledger.blame(dir, fmt.Errorf("the KEY files of %s have been removed; reopen the store", dir.path))
}

// extend lengthens a private segment whose file has from bytes.
func (a *allocator) extend(ctx context.Context, s *segment, from int64, want request) error {
	free, err := a.freeIn(ctx, s.dir)
	if err != nil {
		return err
	}
	l := a.ledger
	l.mu.Lock()
	more, err := a.grant(s.dir, free, from, want)
	s.size.Store(from + more)
	l.recount(s)
	l.mu.Unlock()
	if err != nil {
		return err
	}
	err = a.files.forWriting(ctx, s, func(f *watched.File) error {
		err := f.Allocate(ctx, from, from+more)
		if err != nil {
			_ = f.Truncate(ctx, from) // A failed allocation keeps the blocks that it got.
		}
		return err
	})
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.size.Store(from)
	l.recount(s)
	return l.blameLocked(s.dir, err)
}

// freeIn returns the free bytes of a directory's filesystem.
func (a *allocator) freeIn(ctx context.Context, dir *dir) (int64, error) {
	if err := dir.readSlots.Take(ctx); err != nil {
		return 0, err
	}
	defer dir.readSlots.Give()
	_, free, err := dir.fs.Space(ctx)
	if err == nil {
		dir.free.Store(free)
	}
	return free, a.ledger.blame(dir, err)
}

// grant says how much of a request may be added to a file of from bytes. ledger.mu is held.
func (a *allocator) grant(dir *dir, free, from int64, want request) (int64, error) {
	if a.ledger.closed.Load() {
		return 0, ErrClosed
	}
	if dir.standing == vacated {
		return 0, fmt.Errorf("%w: %s has just been vacated", ErrFull, dir.path)
	}
	limit, allocated, allowed := a.limit.Load(), a.ledger.total.allocated, int64(math.MaxInt64)
	if limit > 0 && want.how != pastLimit {
		allowed = limit - allocated
	}
	footprint := dir.fs.Footprint
	counted := footprint(from) - footprint(0) // nothing, for a new file
	ceiling := counted + min(allowed, free-filesystemSlack) - 4096
	size := int64(sort.Search(int(want.most), func(n int) bool { return footprint(from+int64(n)+1) > ceiling }))
	switch {
	case size >= want.least:
		return size, nil
	case allowed < free:
		return 0, fmt.Errorf("%w: need %s, and %s of the limit of %s is allocated", ErrFull,
			bytesText(want.least), bytesText(allocated), bytesText(limit))
	}
	return 0, fmt.Errorf("%w: need %s, and the filesystem of %s has %s free", ErrFull, bytesText(want.least), dir.path, bytesText(free))
}

// capped returns how much of a filesystem's capacity the limit lets the disk use.
func (a *allocator) capped(capacity int64) int64 {
	if limit := a.limit.Load(); limit > 0 {
		return min(capacity, limit)
	}
	return capacity
}

func (a *allocator) overLimit() bool {
	allocated := a.ledger.totals().allocated
	return allocated > a.capped(allocated)
}

// retireSpares gives up the spare segments that the wanted room can do without.
func (a *allocator) retireSpares() {
	l := a.ledger
	keep := l.wantedRoom()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dir := range l.dirs {
		dir.spares = slices.DeleteFunc(dir.spares, func(s *segment) bool {
			// Holding its room meanwhile keeps that from being promised to a writer.
			room := s.counted.room
			if !l.takeRoom(room, keep) {
				return false
			}
			l.move(s, retired)
			l.returnRoom(room)
			return true
		})
	}
}
