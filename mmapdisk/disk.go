package mmapdisk

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/internal/vfs"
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
	// Logger is told of damage and of failures in the background. Nil discards.
	Logger *slog.Logger
	// Env is for blockd's own tests.
	Env vfs.Env
}

// A Disk keeps records in one or more directories. It is safe for concurrent use.
type Disk struct {
	// Fixed once Open returns.
	dirs         []*dir
	files        *files
	limit        int64
	evicts       bool
	codec        Codec
	keys         *keyring
	maxShared    int64 // the highest cost of a record in a shared segment
	growing      bool  // segmentSize follows the amount of data
	firstVersion uint64
	tick         time.Duration
	log          *slog.Logger
	report       func(Damage)
	readOnly     bool

	slots       atomic.Pointer[[]atomic.Pointer[segment]]
	closed      atomic.Bool
	closing     atomic.Bool
	absent      atomic.Bool
	segmentSize atomic.Int64
	warmReads   atomic.Int32 // in a row, up to warmRun
	_           [64]byte     // readers use the fields above, and writers change those below
	room        atomic.Int64 // total.room less what is reserved
	nextDir     atomic.Uint32

	taken, written, compactions, damaged atomic.Int64

	batches     chan *batch
	growTurn    turn
	reclaimTurn turn
	spared      int // segments that eviction has passed over in a row; guarded by reclaimTurn
	marking     flusher

	tidy, seal, compact bell
	stop                context.CancelFunc
	workers             sync.WaitGroup
	ctx                 context.Context // ends at Close

	mu         sync.Mutex
	owner      Owner
	members    membership
	unopened   []DirStats
	lastNumber uint64
	freeSlots  []uint32
	total      tally
	replaced   int       // entries in the segments' replaces
	byAge      list.List // of sealed segments, the next to evict first
	toSeal     []*segment
	sealedOne  chan struct{} // closed and replaced after each seal
	toRemove   map[*segment]struct{}
	unmarked   map[*segment]struct{}
	suspects   map[*segment]struct{}
	unsynced   map[*segment]change
	lost       error // for the next Sync to return

	supersededAt uint64 // marking's count when a replaced record last died
	deferred     []Loc  // deleted, and live until the marks up to then are written
}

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
	d.report = func(damage Damage) {
		d.log.Error("found damage while opening", "file", damage.File, "id", damage.ID, "problem", damage.Problem)
		if damage.ID != "" {
			d.damaged.Add(1)
		}
	}
	if err := d.open(d.ctx, dirs, opts.Key, found); err != nil {
		return nil, errors.Join(err, d.release())
	}
	d.tidyUp()
	d.workers.Go(d.keepTidy)
	for range 1 + len(d.dirs) {
		d.workers.Go(d.keepSealing)
	}
	return d, nil
}

func newDisk(opts Options) (*Disk, error) {
	switch {
	case opts.Limit != 0 && opts.Limit < MinLimit:
		return nil, fmt.Errorf("a disk limit of %d bytes is too small: the least is %s", opts.Limit, bytesText(MinLimit))
	case opts.Codec > Zstd:
		return nil, fmt.Errorf("unknown codec %d", opts.Codec)
	case opts.Key != nil && len(opts.Key) != KeySize:
		return nil, fmt.Errorf("the key has %d bytes, and must have %d", len(opts.Key), KeySize)
	}
	d := &Disk{
		files: newFiles(opts.Env), limit: opts.Limit, evicts: opts.Evict, codec: opts.Codec,
		tick: cmp.Or(opts.Env.Tick, time.Second), log: throttle.Logger(opts.Logger),
		batches:  make(chan *batch, min(runtime.GOMAXPROCS(0)+1, 4)),
		growTurn: make(turn, 1), reclaimTurn: make(turn, 1),
		tidy: make(bell, 1), seal: make(bell, 1), compact: make(bell, 1),
		sealedOne: make(chan struct{}),
		toRemove:  map[*segment]struct{}{}, unmarked: map[*segment]struct{}{},
		suspects: map[*segment]struct{}{}, unsynced: map[*segment]change{},
	}
	d.members.openDir, d.members.forget = opts.Env.OpenDir, opts.ForgetAbsent
	d.segmentSize.Store(opts.Env.SegmentSize)
	d.ctx, d.stop = context.WithCancel(context.Background())
	slots := make([]atomic.Pointer[segment], 1) // slot 0 stays empty, so that no Loc is zero
	d.slots.Store(&slots)
	for range cap(d.batches) {
		d.batches <- new(batch)
	}
	return d, nil
}

// Maintain starts compaction, eviction and the scrub, which need the help of
// whoever holds the Locs. It is called once. Without it, space comes back only
// when all records of a segment have been deleted.
func (d *Disk) Maintain(owner Owner) {
	d.mu.Lock()
	d.owner = owner
	d.mu.Unlock()
	d.workers.Go(d.keepCompact)
	d.workers.Go(d.keepScrubbing)
}

// FirstVersion returns a number above every version in use before Open, also
// those that were never written, provided that each user counts up from it.
func (d *Disk) FirstVersion() uint64 { return d.firstVersion }

// Stats are a disk's figures. Sizes are in bytes, and counts run from Open.
type Stats struct {
	// Used is what live records take, and Allocated what all files do.
	Used, Allocated int64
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
	d.mu.Lock()
	defer d.mu.Unlock()
	stats := Stats{
		Used: d.total.used, Allocated: d.total.allocated,
		Written: d.written.Load(), Compactions: d.compactions.Load(), Damaged: d.damaged.Load(),
	}
	for _, dir := range d.dirs {
		stats.Dirs = append(stats.Dirs, DirStats{dir.path, dir.allocated, dir.trouble})
	}
	stats.Dirs = append(stats.Dirs, d.unopened...)
	return stats
}

// Close syncs and seals everything, and unlocks the directories. No write may be
// in progress. Reads may, and their mappings stay until their records are closed.
func (d *Disk) Close() error {
	if d.closing.Swap(true) {
		return ErrClosed
	}
	d.stop()
	d.workers.Wait()
	ctx := context.Background()

	d.sealAll()
	_ = d.sync(ctx) // a failure is either mended by the rescue, or met again below
	for d.rescue(ctx, time.Time{}) {
	}
	d.closeSegments()
	d.sealAll()
	d.removeRetired()
	err := d.Sync(ctx)
	if err == nil && d.syncRound(ctx, changedTable) == nil {
		d.writeManifests()
	}
	return errors.Join(err, d.release())
}

// closeSegments ends all appends and gives up the room that was set aside. On a
// filesystem that is nearly full the spares stay, so that the next Open has room
// to compact in.
func (d *Disk) closeSegments() {
	for _, dir := range d.dirs {
		_, free, _ := dir.Space()
		d.mu.Lock()
		d.deactivate(dir)
		if free > 4*d.segmentSize.Load() {
			for _, s := range dir.spares {
				d.move(s, retired)
			}
		}
		d.mu.Unlock()
	}
	for _, s := range d.segments() {
		d.abandon(s)
	}
}

func (d *Disk) release() error {
	d.stop()
	d.mu.Lock()
	d.closed.Store(true)
	d.mu.Unlock()
	d.files.close(d.segments())
	var errs []error
	for _, dir := range d.dirs {
		errs = append(errs, dir.Close())
	}
	return errors.Join(errs...)
}
