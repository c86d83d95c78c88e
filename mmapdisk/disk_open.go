package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// epochStride is how many versions one Open may use if the clock is set back.
// Otherwise the clock, in nanoseconds, stays ahead of any count.
const epochStride = 1 << 40

// An opening is the state of one Open or Check.
type opening struct {
	*Disk
	key   []byte
	found Found

	results    sync.Mutex
	loaded     []*loader
	superseded []Loc
	version    uint64 // the lowest that has surely not been used
}

func (d *Disk) open(ctx context.Context, paths []string, key []byte, found Found) error {
	candidates, err := d.openDirs(paths)
	if err == nil {
		err = d.unlock(candidates, key)
	}
	if err != nil {
		return err
	}
	o := &opening{Disk: d, key: key, found: found, version: uint64(max(time.Now().UnixNano(), 1))}
	var capacity int64
	for _, c := range candidates {
		if err := o.excuse(c.dir, o.loadDir(ctx, c)); err != nil {
			return err
		}
		total, _, _ := c.Space()
		capacity += total
	}
	d.chooseSizes(capacity)
	d.firstVersion = o.version
	if d.readOnly {
		o.enroll()
		return nil
	}
	for _, step := range []func(context.Context, *candidate) error{o.introduce, o.claimDir} {
		for _, c := range candidates {
			if c.gone.Load() {
				continue
			}
			if err := o.excuse(c.dir, step(ctx, c)); err != nil {
				return err
			}
		}
	}
	if o.enroll(); len(o.superseded) > 0 || slices.ContainsFunc(o.loaded, func(l *loader) bool { return !l.closedCleanly }) {
		// Until replaced records are durably dead, whoever marked them, they could return
		// once their successors are deleted.
		if err := d.syncRound(ctx, changedMarks); !isFull(err) {
			return err
		}
	}
	return nil
}

// excuse sets aside a directory that has failed, if it is known and there are others.
func (o *opening) excuse(dir *dir, err error) error {
	if err == nil || fatal(err) || o.readOnly || errors.As(err, new(foundError)) || !dir.present() {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.setAside(dir, err) {
		return nil
	}
	return err
}

// A foundError is an error of the caller's, and so no fault of a directory.
type foundError struct{ error }

func (e foundError) Unwrap() error { return e.error }

func (d *Disk) chooseSizes(capacity int64) {
	if d.limit > 0 {
		capacity = min(capacity, d.limit)
	}
	if d.segmentSize.Load() == 0 {
		d.segmentSize.Store(segmentSizeFor(capacity, minSegmentSize, usualSegmentSize))
		d.growing = d.segmentSize.Load() == usualSegmentSize
	}
	// The addition lets a block of a round size in, whatever its id.
	size := d.segmentSize.Load()
	d.maxShared = size/8 + min(size/64, 8<<10)
}

// loadDir reads a directory's segments, and changes nothing.
func (o *opening) loadDir(ctx context.Context, c *candidate) error {
	previous, err := readEpoch(c.dir)
	if err != nil {
		return err
	} else if previous > 0 {
		// The clock's part tells apart the Opens that found no room to write their epoch.
		o.version = max(o.version, previous+epochStride+uint64(time.Now().UnixNano())%(epochStride/2))
	}
	var sizes manifest
	if err := readDocument(c.dir, manifestFile, &sizes); err != nil && !errors.Is(err, errMissing) && !errors.Is(err, errBadDocument) {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(max(runtime.GOMAXPROCS(0), 2), 8))
	for _, name := range c.names {
		number, salt, ok := parseSegmentName(name)
		if !ok {
			continue
		}
		s := &segment{disk: o.Disk, dir: c.dir, name: name, number: number, salt: salt, state: private}
		l := &loader{opening: o, s: s, closedCleanly: sizes != nil, sizeAtClose: sizes[name]}
		delete(sizes, name)
		o.mu.Lock()
		o.lastNumber = max(o.lastNumber, number)
		o.assignSlot(s)
		o.mu.Unlock()
		o.loaded = append(o.loaded, l)
		group.Go(func() error {
			if err := cmp.Or(ctx.Err(), l.load(ctx)); err != nil {
				return fmt.Errorf("load %s: %w", s.path(), err)
			}
			return nil
		})
	}
	for name := range sizes {
		o.report(Damage{File: filepath.Join(c.path, name), Problem: "the file is missing"})
	}
	return group.Wait()
}

// introduce gives a new member its identity before any other lists it. After a
// crash, an empty directory that is listed would pass for an unmounted disk.
func (o *opening) introduce(ctx context.Context, c *candidate) error {
	if !c.isNew {
		return nil
	}
	if err := o.blameUnlocked(c.dir, writeDocument(c.dir, identityFile, &c.identity)); err != nil {
		if isFull(err) && c.hasSegments() {
			c.identity = identity{}
			return nil // claimDir decides
		}
		return err
	}
	c.syncs.note()
	return o.syncDir(ctx, c.dir)
}

// claimDir makes a directory's small files say that it is open.
func (o *opening) claimDir(ctx context.Context, c *candidate) error {
	if current := o.members.current; c.identity.Revision != current.Revision || !slices.Equal(c.identity.Members, current.Members) {
		// Repairing a damaged identity can wait until the disk has room.
		if err := o.writeIdentity(c.dir); err != nil && (!isFull(err) || !c.hasSegments() || len(current.Members) > 1) {
			return err
		}
	}
	if slices.Contains(c.names, manifestFile) {
		if err := c.Remove(manifestFile); err != nil {
			return err
		}
	}
	if err := o.blameUnlocked(c.dir, writeEpoch(c.dir, o.version)); err != nil && (!isFull(err) || !c.hasSegments()) {
		return err
	}
	if err := o.writeKeys(c.dir, o.key); err != nil && (!isFull(err) || !c.hasSegments()) {
		return err
	}
	c.syncs.note() // also for what the previous process left unsynced
	return o.syncDir(ctx, c.dir)
}

// enroll enters the loaded segments in the accounts, oldest first.
func (o *opening) enroll() {
	slices.SortFunc(o.loaded, func(a, b *loader) int { return cmp.Compare(a.s.number, b.s.number) })
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, dir := range o.dirs {
		dir.allocated += dirOverhead
		o.total.allocated += dirOverhead
	}
	for _, l := range o.loaded {
		s := l.s
		if s.durable = s.count; !l.closedCleanly {
			o.changed(s, changedMarks) // a killed process may have left some unsynced
		}
		switch {
		case l.blemished && s.live > 0:
			o.distrust(s, errors.New("its header or a mark is damaged"))
			o.move(s, sealed)
		case l.sealed || s.live == 0:
			o.move(s, sealed)
		case s.end+l.tableBytes+footerSize <= s.size.Load():
			o.move(s, full)
		default:
			o.distrust(s, errors.New("it is cut short"))
			o.move(s, sealed)
		}
	}
	for _, at := range o.superseded {
		o.supersede(at)
	}
}
