package mmapdisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/internal/backup"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/wake"
)

// Errors for [errors.Is].
var (
	// ErrCorrupt means that a record is damaged or its file is lost.
	ErrCorrupt = errors.New("block is damaged")
	// ErrFull means that the limit or the filesystem leaves no room.
	ErrFull = errors.New("disk full")
	// ErrLocked means that a directory is open already, in any process.
	ErrLocked = vfs.ErrLocked
	// ErrClosed means that the disk or the writer is closed.
	ErrClosed = errors.New("already closed")

	errMissing = fs.ErrNotExist
)

// MinLimit is the smallest limit that a disk can work within.
const MinLimit = 1 << 20

// Options configure a [Disk]. The zero value works.
type Options struct {
	// Limit bounds the bytes allocated in all directories. Zero means no bound.
	Limit int64
	// Evict makes a full disk drop the records that are oldest and least read.
	Evict bool
	// ForgetAbsent has Open do as [Disk.ForgetAbsent] does.
	ForgetAbsent bool
	// Codec compresses new records.
	Codec Codec
	// Key, unless nil, has KeySize bytes, and encrypts ids and blocks.
	Key []byte
	// Logger is told of damage and of failures in the background, on a goroutine
	// of its own. Nil discards.
	Logger *slog.Logger
	// Env is for blockd's own tests.
	Env vfs.Env
}

// A Disk keeps records in one or more directories. It is safe for concurrent use.
type Disk struct {
	snapshots

	evicts       bool
	firstVersion uint64
	crashed      bool
	damaged      atomic.Int64

	// The parts, from the bottom up.
	ledger    ledger
	marker    marker
	remover   remover
	syncer    syncer
	sealer    sealer
	members   membership
	allocator allocator
	appender  appender
	grouper   grouper
	reclaimer reclaimer
	tidier    tidier
	watchman  watchman

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	workers sync.WaitGroup
	closing atomic.Bool
}

func (opts *Options) check() error {
	switch {
	case opts.Limit != 0 && opts.Limit < MinLimit:
		return fmt.Errorf("a disk limit of %d bytes is too small: the least is %s", opts.Limit, bytesText(MinLimit))
	case opts.Codec > Zstd:
		return fmt.Errorf("unknown codec %d", opts.Codec)
	case opts.Key != nil && len(opts.Key) != KeySize:
		return fmt.Errorf("the key has %d bytes, and must have %d", len(opts.Key), KeySize)
	}
	return nil
}

// newDisk puts the parts together. The disk has no directory yet.
func newDisk(opts Options) (*Disk, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	d := &Disk{evicts: opts.Evict}
	d.snapshots = backup.NewSource(d.takeSnapshot)
	d.ctx, d.stop = context.WithCancel(context.Background())
	l := &d.ledger
	l.init(opts)
	d.marker = marker{ledger: l, files: l.files}
	d.remover = remover{ledger: l, files: l.files, closing: &d.closing}
	d.syncer = syncer{ledger: l, files: l.files, marker: &d.marker, remover: &d.remover}
	d.sealer = sealer{ledger: l, files: l.files, marker: &d.marker, syncer: &d.syncer}
	d.members = membership{ledger: l, syncer: &d.syncer}
	d.members.mu.SetRank(lockorder.Members)
	d.allocator = allocator{
		ledger: l, files: l.files, remover: &d.remover,
		growTurn: wake.NewTurn(lockorder.Grow),
	}
	d.allocator.limit.Store(opts.Limit)
	d.appender = appender{
		ledger: l, files: l.files, marker: &d.marker, sealer: &d.sealer, allocator: &d.allocator,
		codec: opts.Codec,
	}
	d.grouper = grouper{appender: &d.appender, syncer: &d.syncer, flushes: flusher{rank: lockorder.Group}}
	d.reclaimer = reclaimer{
		ledger: l, marker: &d.marker, remover: &d.remover, syncer: &d.syncer, sealer: &d.sealer,
		allocator: &d.allocator, appender: &d.appender,
		evicts: opts.Evict, turn: wake.NewTurn(lockorder.Reclaim),
	}
	d.tidier = tidier{ledger: l, marker: &d.marker, remover: &d.remover, syncer: &d.syncer, allocator: &d.allocator}
	d.watchman = watchman{ledger: l, marker: &d.marker}
	d.watchman.start()
	return d, nil
}

// Maintain starts compaction, eviction and the scrub, which need the help of
// whoever holds the Locs. It is called once. Without it, space comes back only
// when all records of a segment have been deleted.
func (d *Disk) Maintain(owner Owner) {
	d.reclaimer.setOwner(owner)
	scrubber := &scrubber{ledger: &d.ledger, owner: owner}
	d.workers.Go(func() { d.reclaimer.run(d.ctx) })
	d.workers.Go(func() { scrubber.run(d.ctx) })
}

// SetLimit changes Options.Limit. A disk that is over the new limit gets under it in the
// background, as far as it may. Segments were sized by Open, so a limit must hold sixteen of them.
func (d *Disk) SetLimit(limit int64) error {
	if least := max(d.ledger.leastLimit, MinLimit); limit != 0 && limit < least {
		return fmt.Errorf("a limit below %s needs smaller files, and so a restart", bytesText(least))
	}
	d.allocator.limit.Store(limit)
	d.ledger.reclaimBell.Ring()
	d.ledger.tidyBell.Ring()
	return nil
}

// Limit returns the limit that is in force, or zero.
func (d *Disk) Limit() int64 { return d.allocator.limit.Load() }

// FirstVersion returns a number above every version in use before Open, also
// those that were never written, provided that each user counts up from it.
func (d *Disk) FirstVersion() uint64 { return d.firstVersion }

// Crashed reports whether Open has found a segment that was not closed cleanly. If so,
// records that were deleted and not synced may have returned.
func (d *Disk) Crashed() bool { return d.crashed }

// Stats are a disk's figures. Sizes are in bytes, and counts run from Open.
type Stats struct {
	// Used is what live records take, and Allocated what all files do.
	Used, Allocated int64
	// Free is about what the limit and the filesystems have left, with what compaction would
	// gain. The filesystems are asked whenever a file is allocated.
	Free int64
	// Written counts the bytes written, by compaction too.
	Written int64
	// Compactions counts the segments whose records were moved out.
	Compactions int64
	// Damaged counts the records that Open knew by id and had to leave out.
	Damaged int64
	Dirs    []DirStats
}

// DirStats describe one directory.
type DirStats struct {
	Path      string
	Allocated int64
	// Err says why the directory is being avoided or has been set aside.
	Err error
}

// Stats returns the disk's figures.
func (d *Disk) Stats() Stats {
	l := &d.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := Stats{
		Used: l.total.used, Allocated: l.total.allocated,
		Written: l.written.Load(), Compactions: d.reclaimer.compactions.Load(), Damaged: d.damaged.Load(),
	}
	for _, dir := range l.dirs {
		if !dir.isAside() {
			stats.Free += dir.free.Load()
		}
		if dir.standing != vacated {
			stats.Dirs = append(stats.Dirs, DirStats{dir.path, dir.allocated, dir.health.trouble})
		}
	}
	stats.Free = max(d.allocator.capped(stats.Allocated+stats.Free)-stats.Allocated+l.total.garbage, 0)
	stats.Dirs = append(stats.Dirs, d.members.unopened...)
	return stats
}

// firstError returns the first error. When a disk fails, the others say the same.
func firstError(errs []error) error { return cmp.Or(errs...) }
