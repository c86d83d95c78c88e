// Package journal is a node's own record of the catalogue: the latest note on each id
// that it holds, and on those that it has lately stopped holding. From the journals of
// all nodes a lost catalogue is rebuilt, and in its own a node finds what it has to repair.
//
// Notes lie in the node's store, as sorted runs of hidden blocks. A block for each note
// would double the store's index. Runs are never changed, only merged, and of two notes
// on an id the one with the higher stamp counts. So a note may be written twice, late or
// out of order, and a merge that is cut short leaves only duplicates.
package journal

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

const (
	// A sheet is the block prefix + its run's number + "/" + the id of its last note.
	prefix    = backend.Kept + "cluster/journal/"
	sheetSize = 32 << 10
	// flushAt is how many bytes of notes wait in memory, and maxPending how many may while
	// the disk refuses them.
	flushAt, maxPending = 256 << 10, 2 << 20
)

// A Journal is safe for concurrent use. Its calls need a context from [backend.Inside].
type Journal struct {
	store *blockd.Store
	seen  atomic.Uint64

	merging  wake.Turn
	flushing wake.Turn
	// sheets is held to read a page, and to delete sheets that a page could be made of.
	sheets wake.Turn

	mu           lockorder.Mutex
	pending      map[string]Note // not yet in a run
	pendingBytes int
	runs         map[run]int64 // with their sizes
	growing      map[run]bool  // those that are being written
	latest       run
}

type run uint64

func (r run) prefix() string { return fmt.Sprintf("%s%016x/", prefix, uint64(r)) }

// Open finds the journal that a store has, which may be empty.
func Open(ctx context.Context, store *blockd.Store) (*Journal, error) {
	j := &Journal{
		store: store, pending: map[string]Note{}, runs: map[run]int64{}, growing: map[run]bool{},
		merging: wake.NewTurn(lockorder.NotesMerge), flushing: wake.NewTurn(lockorder.NotesFlush), sheets: wake.NewTurn(lockorder.NotesSheets),
	}
	for info, err := range store.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		digits, _, _ := strings.Cut(info.ID[len(prefix):], "/")
		number, _ := strconv.ParseUint(digits, 16, 64)
		if j.latest = run(number); j.runs[j.latest] == 0 {
			seen, _, err := j.readSheet(ctx, info.ID, nil, "", "")
			if err != nil {
				return nil, err
			}
			j.Witness(seen)
		}
		j.runs[j.latest] += info.Size
	}
	return j, nil
}

// Seen returns the highest stamp that Witness has been given. Each run saves it.
func (j *Journal) Seen() Stamp { return Stamp(j.seen.Load()) }

// Witness notes that the catalogue was changed at a stamp.
func (j *Journal) Witness(s Stamp) {
	for seen := j.seen.Load(); seen < uint64(s) && !j.seen.CompareAndSwap(seen, uint64(s)); {
		seen = j.seen.Load()
	}
}

// Record adds notes, which reach the store with the next Flush at the latest. If the store
// refuses them, they are kept for another try as far as there is room.
func (j *Journal) Record(ctx context.Context, notes ...Note) error {
	j.mu.Lock()
	for _, n := range notes {
		if old := j.pending[n.ID]; n.Stamp > old.Stamp && j.pendingBytes < maxPending {
			n.ID, n.Entry = strings.Clone(n.ID), slices.Clone(n.Entry) // they may be parts of a whole request
			j.pending[n.ID] = n
			j.pendingBytes += n.Size()
		}
	}
	due := j.pendingBytes >= flushAt
	j.mu.Unlock()
	if due {
		return j.Flush(ctx)
	}
	return nil
}

// RecordDurably is Record, and returns when the notes would survive a power cut.
func (j *Journal) RecordDurably(ctx context.Context, notes ...Note) error {
	err := j.writeRun(ctx, latestOf(slices.Clone(notes)), blockd.Durable())
	if err != nil {
		_ = j.Record(ctx, notes...) // it would fail in the same way
	}
	return err
}

// Flush puts the recorded notes into the store, whose next sync makes them durable.
func (j *Journal) Flush(ctx context.Context) error {
	if err := j.flushing.Take(ctx); err != nil {
		return err
	}
	defer j.flushing.Give()
	j.mu.Lock()
	notes := slices.Collect(maps.Values(j.pending))
	j.mu.Unlock()
	if err := j.writeRun(ctx, latestOf(notes)); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, n := range notes {
		if j.pending[n.ID].Stamp == n.Stamp {
			delete(j.pending, n.ID)
		}
	}
	j.pendingBytes = 0
	for _, n := range j.pending {
		j.pendingBytes += n.Size()
	}
	return nil
}

func (j *Journal) writeRun(ctx context.Context, sorted []Note, options ...blockd.PutOption) error {
	if len(sorted) == 0 {
		return nil
	}
	to, finish := j.beginRun()
	defer finish()
	return j.writeSheets(ctx, to, sorted, options...)
}

func (j *Journal) beginRun() (_ run, finish func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.latest++
	r := j.latest
	j.growing[r] = true
	return r, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.growing, r)
	}
}

// writeSheets adds notes to a run, all of whose other notes sort before them.
func (j *Journal) writeSheets(ctx context.Context, to run, sorted []Note, options ...blockd.PutOption) error {
	options = append(options, blockd.WithLevel(blockd.DiskOnly))
	sheet := Header(j.Seen())
	header := len(sheet)
	for i, n := range sorted {
		if sheet = n.Append(sheet); len(sheet) < sheetSize && i < len(sorted)-1 {
			continue
		}
		if err := j.store.Put(ctx, to.prefix()+n.ID, sheet, options...); err != nil {
			return fmt.Errorf("journal: %w", backend.Cause(err))
		}
		j.resize(to, int64(len(sheet)))
		sheet = sheet[:header]
	}
	return nil
}

func (j *Journal) resize(r run, by int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.runs[r] += by
}
