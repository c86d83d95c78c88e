package blockd

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/mmapdisk"
)

// A deletion is the end of an id's, or a prefix's, versions below one. One that the disk has
// handed back is only a record, which goes once those before it have their tombstones.
type deletion struct {
	tombstone string // the id under which it is written down, if that is needed
	below     uint64
	// since is the version at which the id's records begin, or zero if that is unknown.
	since uint64
	// record, unless zero, is the deleted block's. It stays live until the tombstone is durable,
	// or a crash could leave an earlier version in the absent directory as the only one.
	record mmapdisk.Loc
	// mustSync stays set if the record had to go early, to make room.
	mustSync bool
}

func (d *deletion) handedBack() bool { return d.tombstone == "" }

// deletionSize is about what a deletion takes, without its id.
const deletionSize = 64

// A deleteLog knows the deletes that would not survive the process yet.
type deleteLog struct {
	seed maphash.Seed
	// Each delete has a number. latest has the highest among the ids that hash to each place,
	// so a caller need not wait for the disk to record the deletes of other ids.
	noted, recorded atomic.Uint64
	latest          [1024]atomic.Uint64

	// With several directories, deletes are held until it is known whether they need
	// tombstones: a directory can fail between a delete and its mark.
	severalDirs bool // set by Open
	// blind says that a directory was absent at Open, so the index may not know its blocks.
	blind atomic.Bool
	// lastAside is a version that was taken when a directory was last set aside, or zero.
	lastAside atomic.Uint64
	takenBack atomic.Uint64 // counts the records

	making  lockorder.Mutex
	mu      lockorder.Mutex
	pending []deletion
}

func newDeleteLog() *deleteLog {
	d := &deleteLog{seed: maphash.MakeSeed()}
	d.making.SetRank(lockorder.Deletion)
	return d
}

func (d *deleteLog) placeOf(id string) *atomic.Uint64 {
	return &d.latest[maphash.String(d.seed, id)%uint64(len(d.latest))]
}

// note follows a delete of some of an id's records.
func (d *deleteLog) note(id string) { raise(d.placeOf(id), d.noted.Add(1)) }

// mayBeUnrecorded reports whether a kill might bring back a deleted record of an id.
func (d *deleteLog) mayBeUnrecorded(id string) bool { return d.placeOf(id).Load() > d.recorded.Load() }

func raise(n *atomic.Uint64, to uint64) {
	for was := n.Load(); was < to; was = n.Load() {
		n.CompareAndSwap(was, to)
	}
}

// wants reports whether the delete of an id or a prefix has to be held.
func (d *deleteLog) wants(name string) bool {
	return d.severalDirs && (backend.IsData(name) || strings.HasPrefix(name, backend.Kept))
}

// couldBeAway reports whether records from a version on may lie in a directory that is
// absent, if one is. None that is newer than the latest absence can.
func (d *deleteLog) couldBeAway(since uint64) bool {
	return d.blind.Load() || since <= d.lastAside.Load()
}

func (d *deleteLog) holdsRecords() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.pending, func(one deletion) bool { return one.record != 0 })
}

func (d *deleteLog) hold(deletions ...deletion) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending = append(d.pending, deletions...)
}

// holdAndMake holds a deletion, and then calls tellDisk, which may hand the record back.
// Nobody takes the deletion in between: a sync would vouch for a mark that is yet to be made.
func (d *deleteLog) holdAndMake(one deletion, tellDisk func()) {
	d.making.Lock()
	defer d.making.Unlock()
	d.hold(one)
	tellDisk()
}

func (d *deleteLog) takeBack(record mmapdisk.Loc) {
	d.hold(deletion{record: record})
	d.takenBack.Add(1)
}

func (d *deleteLog) takeAll() []deletion {
	d.making.Lock()
	defer d.making.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	pending := d.pending
	d.pending = nil
	return pending
}
