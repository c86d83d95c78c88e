package blockd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/mmapdisk"
)

const (
	journalID = backend.Kept + "journal"
	// journalVersion is that of its page.
	journalVersion = 1
	// maxDoubts is how many restarts are told apart.
	maxDoubts = 8
)

// The journal keeps what the Syncs of a server's callers must know after a restart, as
// those callers outlive the process. It is one hidden block, which a store that is never
// served does not write.
//
// A page that is out of date only widens the doubt after a crash, so it is written
// lazily, and synced with whatever comes next. There are two exceptions. The mark that plain
// callers have unsaved writes is durable before the first of those is acknowledged, and
// some page is durable before any write of theirs is.
type journal struct {
	table *table
	disk  *mmapdisk.Disk
	log   *slog.Logger

	plain   verdict.Window
	crashes verdict.Log    // the doubts that came upon unsaved writes of plain callers
	doubts  []verdict.Span // fixed by load, and in order

	turn    wake.Turn // guards written
	written []byte

	mu     lockorder.Mutex
	inUse  bool
	begun  bool   // a crash would find a page
	marked bool   // a crash would find the mark
	saved  uint64 // the writes whose receipts end below it have been saved
	// Where the latest receipts of writes that were not durable end.
	lastWrite, lastPlainWrite uint64
}

// A journalPage is the journal's block.
type journalPage struct {
	Version int `json:"version"`
	// Saved is where the doubt begins if the next Open finds this page.
	Saved  uint64         `json:"saved,string"`
	Doubts []verdict.Span `json:"doubts,omitempty"`
	Losses []verdict.Loss `json:"losses,omitempty"`
	// Absent says that Losses accounts for a directory that is absent.
	Absent bool `json:"absent,omitempty"`

	// Plain is where the window of plain callers begins, unless it is empty.
	Plain   uint64         `json:"plain,string,omitempty"`
	Crashes []verdict.Loss `json:"crashes,omitempty"`
	// Unsaved is the mark.
	Unsaved bool `json:"unsaved,omitempty"`
}

func newJournal(table *table, disk *mmapdisk.Disk, log *slog.Logger) *journal {
	first := disk.FirstVersion()
	return &journal{table: table, disk: disk, log: log, turn: wake.NewTurn(lockorder.Journal), saved: first, lastWrite: first - 1}
}

// load takes over from the store's previous run, while it opens.
func (j *journal) load(ctx context.Context) {
	page, err := j.read(ctx)
	j.inUse, j.begun = !errors.Is(err, ErrNotFound), err == nil
	if err != nil && j.inUse {
		j.log.Warn("cannot read the journal of losses", "error", err)
	}
	if err != nil && (j.inUse || j.disk.Absent()) { // Plain callers may have had a window, and the mark.
		page = journalPage{Plain: 1, Unsaved: true}
	}
	// A page with the mark may lie in the absent directory, and this be one that it had replaced.
	page.Unsaved = page.Unsaved || j.disk.Absent() && j.disk.Crashed()
	end := j.disk.FirstVersion() - 1

	doubt := verdict.Span{First: page.Saved, Last: end}
	j.doubts = slices.Concat(page.Doubts, []verdict.Span{doubt})
	if len(j.doubts) > maxDoubts {
		j.doubts = slices.Replace(j.doubts, 0, 2, j.doubts[0].Join(j.doubts[1]))
	}
	for _, loss := range page.Losses {
		j.table.losses.Add(loss)
	}
	if j.disk.Absent() && !page.Absent {
		j.table.lose(0, end, errors.New("a directory was absent when the store was opened"))
	}

	for _, crash := range page.Crashes {
		j.crashes.Add(crash)
	}
	if page.Plain != 0 {
		j.plain.Note(verdict.Span{First: page.Plain, Last: end})
	}
	if page.Unsaved {
		j.crashes.Add(verdict.Loss{Span: doubt, Cause: "the server went down before it had saved all that it had acknowledged"})
		j.plain.Note(doubt)
	}
	if err == nil && page.Absent == j.disk.Absent() { // The old page leads to the same, until something changes.
		j.written = j.page().encode()
	}
	// A durable write does not wait for the page, so the plain callers may have made some since.
	if written, _ := j.table.get(journalID); err == nil && j.disk.Crashed() && written.Version < end {
		j.plain.Note(verdict.Span{First: written.Version + 1, Last: end})
	}
}

// read goes around the reader, so that it counts as no hit and no miss.
func (j *journal) read(ctx context.Context) (page journalPage, err error) {
	e, ok := j.table.get(journalID)
	if !ok {
		return page, ErrNotFound
	}
	p := pin{entry: e, record: j.disk.Pin(e.loc())}
	defer p.record.Close()
	if err := p.open(ctx, true); err != nil {
		return page, err
	}
	data := make([]byte, e.Size)
	if err := p.record.ReadAt(ctx, data, 0); err != nil {
		return page, err
	}
	if err := json.Unmarshal(data, &page); err != nil {
		return page, err
	}
	if page.Version != journalVersion {
		return page, fmt.Errorf("its version is %d, and this release knows %d", page.Version, journalVersion)
	}
	return page, nil
}

// doubt covers the spans in which a crash may have taken some of these writes.
func (j *journal) doubt(writes verdict.Span) (doubt verdict.Span) {
	for _, d := range j.doubts {
		if d.Overlaps(writes) {
			doubt = doubt.Join(d)
		}
	}
	return doubt
}

// note enters a write of a server's caller. Unless it returns true, markUnsaved must follow.
func (j *journal) note(caller verdict.Caller, write verdict.Receipt) (covered bool) {
	if caller == verdict.Plain {
		j.plain.Note(write.Span)
	}
	_, intact := j.table.get(journalID)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inUse = true
	if write.Durable {
		return caller != verdict.Plain || j.begun && intact
	}
	j.lastWrite = max(j.lastWrite, write.Span.Last)
	if caller != verdict.Plain {
		return true
	}
	j.lastPlainWrite = max(j.lastPlainWrite, write.Span.Last)
	return j.marked && intact
}

// noteSaved is told that all writes whose receipts end below a version are durable.
func (j *journal) noteSaved(below uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.saved = max(j.saved, below)
}

// markUnsaved returns once a crash would find a page, with the mark unless the writes are saved.
func (j *journal) markUnsaved(ctx context.Context) error {
	if err := j.write(ctx, true); err != nil {
		return fmt.Errorf("it was done, but its loss could not be reported: %w", err)
	}
	return nil
}

// update writes the page if it has changed. If that fails, the next update tries again.
func (j *journal) update(ctx context.Context) {
	err := writeOrReclaim(ctx, j.disk, func(ctx context.Context) error { return j.write(ctx, false) })
	if err != nil && ctx.Err() == nil {
		j.log.Warn("cannot write the journal of losses", "error", err)
	}
}

// close is called when no write is unsaved or can follow. The page may not say so before
// they are durable.
func (j *journal) close(ctx context.Context) {
	if !j.used() {
		return
	}
	// A block that loses its record meanwhile is unsaved again. Close reports that, and a failure.
	if err := j.disk.Sync(ctx); err == nil && j.table.memory.unsaved.empty() {
		j.noteSaved(j.table.newVersion())
	}
	j.update(ctx)
}

func (j *journal) use() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.inUse = true
}

func (j *journal) used() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.inUse
}

func (j *journal) write(ctx context.Context, toMark bool) error {
	if !j.used() {
		return nil
	}
	if err := j.turn.Take(ctx); err != nil {
		return err
	}
	defer j.turn.Give()
	l, err := j.table.lock(ctx, journalID)
	if err != nil {
		return err
	}
	defer l.unlock()

	page := j.page()
	data := page.encode()
	_, exists := l.entry()
	if !exists { // It may have been lost with its file, and the mark with it.
		j.notePageLost()
	}
	if !exists || !bytes.Equal(data, j.written) {
		if err := j.table.writeOwn(ctx, l, journalID, j.table.newVersion(), data); err != nil {
			return err
		}
		j.written = data
	}
	if !toMark || !page.Unsaved && j.hasBegun() {
		return nil
	}
	e, _ := l.entry()
	record := j.disk.Pin(e.loc())
	defer record.Close()
	if err := record.Sync(ctx); err != nil {
		j.written = nil // A failed fsync says nothing more about this record.
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.begun, j.marked = true, page.Unsaved
	return nil
}

func (j *journal) hasBegun() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.begun
}

func (j *journal) notePageLost() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.begun, j.marked = false, false
}

// page returns what is to be written now, and so gives up the mark if that lacks it.
// It stays the same while the store is idle, and while writes only add to unsaved ones.
func (j *journal) page() journalPage {
	page := journalPage{Version: journalVersion, Doubts: j.doubts, Absent: j.disk.Absent()}
	j.mu.Lock()
	page.Saved, page.Unsaved = min(j.saved, j.lastWrite+1), j.lastPlainWrite >= j.saved
	j.marked = j.marked && page.Unsaved
	j.mu.Unlock()

	page.Losses = j.table.losses.Within(verdict.From(0))
	if window := j.plain.Span(); !window.Empty() {
		page.Plain, page.Crashes = max(window.First, 1), j.crashes.Within(window)
	}
	return page
}

func (p journalPage) encode() []byte {
	data, _ := json.Marshal(p) // It has only strings, numbers and flags.
	return data
}
