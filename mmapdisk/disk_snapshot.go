package mmapdisk

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/backup"
	"github.com/blockd/blockd/internal/watched"
)

// snapshotPatience is how long a writer waits for the room that a snapshot holds.
const snapshotPatience = 2 * time.Second

var (
	errSnapshotInTheWay = errors.New("it was given up, because the disk is full and puts needed the room of files that it had yet to copy; run it again, and it goes on from there")
	errSnapshotPartial  = errors.New("one of the store's directories is absent or set aside, so the copy would lack its blocks")
)

// A snapshot is the live records of one instant. Their bytes never change, so it needs only
// to remember each segment's end and marks, and to keep the file. It does not keep the
// segment from being compacted or evicted: that is then retired, and waits for its release.
type snapshot struct {
	ledger   *ledger
	store    string
	epoch    uint64
	segments []backup.Segment
	images   []image // one for each of segments

	// Guarded by ledger.mu.
	held  map[*segment]int // those not yet released, with their places
	ended error
}

type image struct {
	s     *segment
	count int
	dead  []byte // a bit for each ordinal
}

// snapshots is how [backup.Take] reaches takeSnapshot.
type snapshots = backup.Source

func (d *Disk) takeSnapshot() (backup.Snapshot, error) {
	d.members.mu.Lock()
	store := d.members.current.Store
	d.members.mu.Unlock()

	l := &d.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed.Load():
		return nil, ErrClosed
	case l.copying != nil:
		return nil, backup.ErrBusy
	case l.absent.Load():
		return nil, errSnapshotPartial
	}
	snap := &snapshot{ledger: l, store: store, epoch: d.firstVersion, held: map[*segment]int{}}
	for e := l.byAge.Front(); e != nil; e = e.Next() {
		snap.add(e.Value.(*segment))
	}
	for _, s := range l.segments() {
		if s.state == active || s.state == full {
			snap.add(s)
		}
	}
	l.copying = snap
	return snap, nil
}

// add takes the image of a segment. ledger.mu is held.
func (snap *snapshot) add(s *segment) {
	if s.live == 0 || s.temporary {
		return
	}
	file := backup.Segment{Name: s.name, Start: recordsStart(s.marks), Size: s.size.Load()}
	if !s.hasTable {
		file.Size, file.Room = s.end, s.tableBytes+footerSize
	}
	im := image{s, s.count, make([]byte, (s.count+7)/8)}
	for ordinal := range s.count {
		if w := s.word(uint32(ordinal)); w.has(flagDead) {
			im.dead[ordinal/8] |= 1 << (ordinal % 8)
		} else {
			file.Start = min(file.Start, w.offset()) // Without a sound header, the number of marks is a guess.
		}
	}
	snap.held[s] = len(snap.images)
	snap.segments, snap.images = append(snap.segments, file), append(snap.images, im)
}

func (snap *snapshot) Store() string              { return snap.store }
func (snap *snapshot) Segments() []backup.Segment { return snap.segments }

func (snap *snapshot) Head(i int) []byte {
	im := snap.images[i]
	marks := bytes.Repeat([]byte{markLive}, im.count)
	for ordinal := range marks {
		if im.dead[ordinal/8]&(1<<(ordinal%8)) != 0 {
			marks[ordinal] = markDead
		}
	}
	return append(segmentHeader(im.s.marks, snap.ledger.keys.id()), marks...)
}

func (snap *snapshot) ReadAt(ctx context.Context, i int, p []byte, off int64) error {
	l, s := snap.ledger, snap.images[i].s
	err := l.files.forReading(ctx, s, func(f *watched.File) error {
		_, err := f.ReadAt(ctx, p, off)
		return err
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case snap.ended != nil:
		return snap.ended
	case err != nil:
		return fmt.Errorf("read %s: %w", s.path(), err)
	}
	return ctx.Err()
}

func (snap *snapshot) Release(i int) {
	l, s := snap.ledger, snap.images[i].s
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(snap.held, s)
	if s.state == retired {
		l.tidyBell.Ring()
	}
}

func (snap *snapshot) Wanted() (i int, ok bool) {
	snap.ledger.mu.Lock()
	defer snap.ledger.mu.Unlock()
	return snap.wanted()
}

// wanted is Wanted for a caller that holds ledger.mu.
func (snap *snapshot) wanted() (i int, ok bool) {
	for s := range snap.ledger.toRemove {
		if i, ok := snap.held[s]; ok {
			return i, true
		}
	}
	return 0, false
}

// Documents gives the copy an identity of its own, or it could pass for one of the store's directories.
func (snap *snapshot) Documents(ctx context.Context, path string) (documents []backup.Document, _ error) {
	if snap.ledger.keys != nil {
		key, err := snap.ledger.wrappedKey(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range keyFiles {
			documents = append(documents, backup.Document{Name: name, Content: encodeDocument(&key)})
		}
	}
	self, sizes := rand.Text(), manifest{}
	for _, file := range snap.segments {
		if file.Room == 0 {
			sizes[file.Name] = file.Size
		}
	}
	return append(documents,
		backup.Document{Name: epochFile, Content: encodeDocument(new(epochAt(snap.epoch)))},
		backup.Document{Name: identityFile, Content: encodeDocument(&identity{Store: rand.Text(), Self: self, Revision: 1, Members: []member{{self, path}}})},
		backup.Document{Name: manifestFile, Content: encodeDocument(&sizes)}), nil
}

// wrappedKey reads any sound copy of the data key, as the user's key has encrypted it.
func (l *ledger) wrappedKey(ctx context.Context) (key wrappedKey, err error) {
	for _, dir := range slices.DeleteFunc(slices.Clone(l.dirs), (*dir).isAside) {
		for _, name := range keyFiles {
			if err = readDocument(ctx, dir, name, &key); err == nil {
				return key, nil
			}
		}
	}
	return nil, fmt.Errorf("no copy of the store's key can be read: %w", err)
}

func (snap *snapshot) Close() {
	snap.ledger.mu.Lock()
	defer snap.ledger.mu.Unlock()
	snap.end(ErrClosed)
}

// end releases all segments. ledger.mu is held.
func (snap *snapshot) end(cause error) {
	if snap.ended == nil {
		snap.ended, snap.held, snap.ledger.copying = cause, nil, nil
		snap.ledger.tidyBell.Ring()
	}
}

// keeps reports whether a snapshot, which may be nil, still needs a file. ledger.mu is held.
func (snap *snapshot) keeps(s *segment) bool {
	if snap == nil {
		return false
	}
	_, held := snap.held[s]
	return held
}

// outwaitSnapshot is told, by a writer that finds the disk full, since when it has waited. It
// ends a snapshot that is too slow to release the room.
func (l *ledger) outwaitSnapshot(since time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.copying == nil || time.Since(since) < snapshotPatience {
		return
	}
	if _, inTheWay := l.copying.wanted(); inTheWay {
		l.copying.end(errSnapshotInTheWay)
	}
}
