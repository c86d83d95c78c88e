package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/internal/vfs"
)

// epochStride is how many versions one Open may use if the clock is set back.
// Otherwise the clock, in nanoseconds, stays ahead of any count.
const epochStride = 1 << 40

// Found is told of each live record while a disk opens, by several goroutines at
// once. The id is valid during the call. If it has now seen two records for one
// id, it returns the one with the lower version, which is then deleted.
type Found func(meta Meta, size int64, at Loc) (superseded Loc, err error)

// Open locks the directories, creating any that do not exist, and reports their
// records. It needs no free space for a directory that has been used before.
func Open(dirs []string, opts Options, found Found) (*Disk, error) {
	d, err := newDisk(opts)
	if err != nil {
		return nil, err
	}
	o := d.newOpening(opts)
	o.found = found
	o.report = func(damage Damage) {
		d.ledger.log.Error("found damage while opening", "file", damage.File, "id", damage.ID, "problem", damage.Problem)
		if damage.ID != "" {
			d.damaged.Add(1)
		}
	}
	if err := o.open(d.ctx, dirs); err != nil {
		return nil, errors.Join(err, d.release())
	}
	d.firstVersion = o.version
	d.crashed = o.crashed()
	d.appender.batches = newBatchPool(len(d.ledger.dirs))
	d.ledger.mu.Lock()
	d.ledger.opening = false
	d.ledger.mu.Unlock()
	d.tidier.tidyUp(d.ctx)
	throttle.Flush(d.ledger.log)
	d.workers.Go(func() { d.tidier.run(d.ctx) })
	for range 1 + len(d.ledger.dirs) {
		d.workers.Go(func() { d.sealer.run(d.ctx) })
	}
	return d, nil
}

// An opening is the state of one Open, Check or Rekey.
type opening struct {
	ledger    *ledger
	marker    *marker
	syncer    *syncer
	members   *membership
	allocator *allocator

	openDir      func(path string, readOnly bool) (vfs.Dir, error)
	key          []byte
	forgetAbsent bool
	readOnly     bool
	found        Found
	report       func(Damage)

	loaders []*loader

	mu         lockorder.Mutex // guards what follows while loaders run
	superseded []Loc
	version    uint64 // the lowest that has surely not been used
}

// newOpening returns an opening that keeps quiet about damage.
func (d *Disk) newOpening(opts Options) *opening {
	o := &opening{
		ledger: &d.ledger, marker: &d.marker, syncer: &d.syncer, members: &d.members, allocator: &d.allocator,
		openDir: opts.Env.OpenDir, key: opts.Key, forgetAbsent: opts.ForgetAbsent, report: func(Damage) {},
	}
	if o.openDir == nil {
		o.openDir = vfs.OpenDir
	}
	return o
}

func (o *opening) open(ctx context.Context, paths []string) error {
	candidates, err := o.openDirs(ctx, paths)
	if err != nil {
		return err
	}
	if err := o.findDataKey(ctx, candidates, o.key); err != nil {
		return err
	}
	o.version = uint64(max(time.Now().UnixNano(), 1))
	if err := o.forEach(ctx, candidates, o.loadDir); err != nil {
		return err
	}
	var capacity int64
	for _, c := range candidates {
		total, free, _ := c.dir.fs.Space(ctx)
		c.dir.free.Store(free)
		capacity += total
	}
	o.ledger.chooseSizes(o.allocator.capped(capacity))
	if o.readOnly {
		o.enterSegments()
		return nil
	}

	if err := o.forEach(ctx, candidates, o.introduce); err != nil {
		return err
	}
	if err := o.forEach(ctx, candidates, o.markOpen); err != nil {
		return err
	}
	o.enterSegments()
	return o.syncMarks(ctx)
}

// forEach takes one step in every directory that is in use. One that fails is set
// aside, if it is known and there are others.
func (o *opening) forEach(ctx context.Context, candidates []*candidate, step func(context.Context, *candidate) error) error {
	for _, c := range candidates {
		if c.dir.isAside() {
			continue
		}
		err := step(ctx, c)
		if err == nil {
			continue
		}
		if isFatal(err) || o.readOnly || errors.As(err, new(foundError)) || c.isNew || c.dir.lacks(ctx, identityFile) {
			return err
		}
		o.ledger.setAside(c.dir, err)
		if !c.dir.isAside() { // it is the last
			return err
		}
	}
	return nil
}

// A foundError is an error of the caller's, and so no fault of a directory.
type foundError struct{ error }

func (e foundError) Unwrap() error { return e.error }

// loadDir reads a directory's segments, and changes nothing.
func (o *opening) loadDir(ctx context.Context, c *candidate) error {
	previous, err := readEpoch(ctx, c.dir)
	if err != nil {
		return err
	}
	if previous > 0 {
		// The clock's part tells apart the Opens that found no room to write their epoch.
		o.version = max(o.version, previous+epochStride+uint64(time.Now().UnixNano())%(epochStride/2))
	}
	var sizes manifest
	err = readDocument(ctx, c.dir, manifestFile, &sizes)
	if err != nil && !missingOrDamaged(err) {
		return err
	}

	c.dir.syncs.note() // for the files that the previous process may have left unsynced
	names := map[string]bool{}
	for _, name := range c.names {
		names[name] = true
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(max(runtime.GOMAXPROCS(0), 2), 8))
	for _, name := range c.names {
		number, salt, ok := parseSegmentName(name)
		if !ok {
			continue
		}
		s := o.ledger.addFound(c.dir, number, salt)
		l := o.newLoader(s)
		l.sizeAtClose, l.closedCleanly = sizes[name]
		l.hasDeadList = names[deadListName(name)]
		delete(names, deadListName(name))
		delete(sizes, name)
		o.loaders = append(o.loaders, l)
		group.Go(func() error {
			// A segment is loaded even after another has failed, because its records may be
			// read from a directory that is set aside.
			cancelled := ctx.Err()
			err := l.load(ctx)
			o.noteVersion(l.highestVersion)
			if err := cmp.Or(cancelled, err); err != nil {
				return fmt.Errorf("load %s: %w", s.path(), err)
			}
			return nil
		})
	}
	for _, name := range c.names {
		if names[name] && isDeadList(name) {
			c.dir.spentLists = append(c.dir.spentLists, name)
		}
	}
	for name := range sizes {
		o.report(Damage{File: filepath.Join(c.dir.path, name), Problem: "the file is missing"})
	}
	return group.Wait()
}

func (o *opening) newLoader(s *segment) *loader {
	return &loader{s: s, files: o.ledger.files, keys: o.ledger.keys, readOnly: o.readOnly, found: o.noteRecord, report: o.report}
}

// noteRecord tells the caller of a live record, and remembers the one that it supersedes.
func (o *opening) noteRecord(meta Meta, size int64, at Loc) error {
	superseded, err := o.found(meta, size, at)
	if err != nil {
		return foundError{err}
	}
	if superseded != 0 {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.superseded = append(o.superseded, superseded)
	}
	return nil
}

func (o *opening) noteVersion(used uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.version = max(o.version, used+1)
}

// enterSegments enters the loaded segments in the accounts, oldest first.
func (o *opening) enterSegments() {
	slices.SortFunc(o.loaders, func(a, b *loader) int { return cmp.Compare(a.s.number, b.s.number) })
	l := o.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dir := range l.dirs {
		dir.allocated += dirOverhead
		l.total.allocated += dirOverhead
	}
	for _, loaded := range o.loaders {
		s := loaded.s
		s.durable, s.atRisk, s.hasTable = s.count, versionRange{}, loaded.hasTable
		if !loaded.closedCleanly {
			l.changed(s, changedMarks) // a killed process may have left some unsynced
		}
		switch {
		case loaded.refusal != nil:
			o.marker.keepBeside(s, loaded.refusal)
			l.move(s, sealed)
		case loaded.needsRewrite && s.live > 0:
			l.distrust(s, errors.New("its header or a mark is damaged"))
			l.move(s, sealed)
		case loaded.hasTable || s.live == 0:
			l.move(s, sealed)
		case s.end+loaded.tableBytes+footerSize <= s.size.Load():
			l.move(s, full)
		default:
			l.distrust(s, errors.New("it is cut short"))
			l.move(s, sealed)
		}
	}
	for _, at := range o.superseded {
		o.marker.supersede(at)
	}
}

func (o *opening) crashed() bool {
	return slices.ContainsFunc(o.loaders, func(l *loader) bool { return !l.closedCleanly })
}

// syncMarks makes replaced records durably dead, whoever marked them. Until then they
// could return once their successors are deleted.
func (o *opening) syncMarks(ctx context.Context) error {
	if !o.crashed() && len(o.superseded) == 0 {
		return nil
	}
	err := o.syncer.syncChanged(ctx, changedMarks)
	if isFull(err) {
		return nil // Open must do without free space
	}
	return err
}
