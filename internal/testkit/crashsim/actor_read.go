package crashsim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/blockd/blockd"
)

// A reading is a block that an actor has open, or is about to.
type reading struct {
	fate  *fate
	first *call
	size  int64

	block   *blockd.Block
	edition *edition // once it is known
}

func (a *actor) beginReading(f *fate, verb string) *reading {
	r := &reading{fate: f, size: f.size(false)}
	a.readings = append(a.readings, r)
	r.first = a.beginWaiting(f.id, verb+" "+f.id)
	r.first.tied = true
	return r
}

func (a *actor) endReading(r *reading) {
	if r.block != nil {
		r.block.Close()
	}
	r.first.cancel()
	a.measure()
	a.readings = slices.DeleteFunc(a.readings, func(other *reading) bool { return other == r })
}

func drawReadOptions() []blockd.ReadOption {
	return oneOf(nil, nil, []blockd.ReadOption{blockd.Verify()})
}

func (a *actor) view(f *fate) {
	r := a.beginReading(f, "view")
	defer a.endReading(r)
	r.first.wantsMemory = true
	err := a.store.View(r.first.ctx, f.id, func(data []byte) error {
		a.found(r, 0, data)
		return nil
	}, drawReadOptions()...)
	a.judgeRead(r, r.first, err)
}

// read reads a block. A slow reader keeps it open, to read it again some steps later.
func (a *actor) read(f *fate, slow bool) {
	r := a.beginReading(f, "get")
	a.get(r.first.ctx, r)
	if h := a.disks.hang; h != nil && h.frozen && time.Since(r.first.began) > grace && !a.disks.dead {
		a.fail(f.id, "a read of %s has waited %v for writes", f.id, time.Since(r.first.began))
	}
	if slow && r.edition != nil && len(a.readings) < 3 {
		a.counts["a reader stalls"]++
		return
	}
	a.endReading(r)
}

func (a *actor) get(ctx context.Context, r *reading) {
	var err error
	if r.block, err = a.store.Get(ctx, r.fate.id, drawReadOptions()...); err == nil {
		var data []byte
		if data, err = a.readAll(r.block); err == nil {
			a.found(r, r.block.Info().Version, data)
		}
	}
	a.judgeRead(r, r.first, err)
}

// readAll returns bytes that last until its next call.
func (a *actor) readAll(block *blockd.Block) ([]byte, error) {
	a.buffer = slices.Grow(a.buffer[:0], int(block.Size()))[:block.Size()]
	_, err := io.ReadFull(io.NewSectionReader(block, 0, block.Size()), a.buffer)
	return a.buffer, err
}

// finishReading checks that a slow reader still has its version, whatever has become of the id.
func (a *actor) finishReading(r *reading) {
	defer a.endReading(r)
	c := a.again(r.first, "read "+r.fate.id+" again")
	data, err := a.readAll(r.block)
	if err != nil && r.edition.lostItsFile() {
		a.end(c, err)
		return
	}
	if a.judge(c, err) && !bytes.Equal(data, r.edition.data) {
		a.fail(c.id, "a reader of %s no longer gets the bytes of %v", c.id, r.edition)
	}
}

func (a *actor) judgeRead(r *reading, c *call, err error) {
	switch {
	case errors.Is(err, blockd.ErrNotFound):
		a.end(c, err)
		a.foundNothing(r.fate)
	case errors.Is(err, blockd.ErrCorrupt) && slices.ContainsFunc(r.fate.now, (*edition).lostItsFile):
		a.end(c, err)
	default:
		a.judge(c, err)
	}
}

// found checks that an id holds one of the editions that it may, and notes which. The
// version is zero if the read does not say.
func (a *actor) found(r *reading, version uint64, data []byte) {
	f := r.fate
	var alike []*edition
	for _, e := range f.now {
		sameVersion := version == 0 || e.result.Version == 0 || e.result.Version == version
		if !e.absent && sameVersion && !e.expiredBy(r.first.began) && bytes.Equal(data, e.data) {
			alike, e.seen = append(alike, e), r.first.start
		}
	}
	if len(alike) == 0 {
		a.fail(f.id, "%s has %d bytes in version %d, and should be one of %v", f.id, len(data), version, f.now)
		return
	}
	if len(alike) == 1 && version != 0 {
		alike[0].result.Version = version
	}
	f.now, r.edition, a.latest = alike, alike[0], max(a.latest, version)
	a.note(f.id, "found "+f.id+" in version "+strconv.FormatUint(alike[0].result.Version, 10))
}

// foundNothing checks that an id may be missing, and notes that it is.
func (a *actor) foundNothing(f *fate) {
	if a.disks.dead {
		return
	}
	if !slices.ContainsFunc(f.now, a.mayBeMissing) {
		a.fail(f.id, "%s is missing, and should be one of %v", f.id, f.now)
	}
	if len(f.now) == 1 && f.now[0].absent {
		return
	}
	gone := f.absence()
	gone.acked, gone.unacked = a.now(), true
	gone.disowned = slices.ContainsFunc(f.now, func(e *edition) bool { return e.disowned })
	f.now = []*edition{gone}
	f.allow(gone)
	a.note(f.id, "found no "+f.id)
}

func (a *actor) mayBeMissing(e *edition) bool {
	switch {
	case e.absent, e.mayHaveExpired(), e.lostItsFile(), e.wasIn((*directory).isAbsent):
		return true
	case e.level == blockd.MemoryOnly:
		return a.memoryShort.toEvict > e.seen
	}
	return a.settings.options.EvictWhenFull && a.diskShort.toEvict > e.seen
}

// recover reads every id. What Open has found, it must find after any outage.
func (a *actor) recover() {
	veiled := slices.ContainsFunc(a.disks.dirs, (*directory).isAbsent)
	for _, f := range a.own {
		if a.over() {
			return
		}
		f.veiled = veiled
		if veiled || slices.ContainsFunc(f.now, (*edition).lostItsFile) {
			f.now = union(union(f.now, f.after[powerCut]...), f.buried...)
		}
		r := a.beginReading(f, "get")
		a.get(context.Background(), r)
		a.endReading(r)
		a.disks.locateOne(f)
		a.checkOwed(f)
		if r.edition == nil {
			f.secure(kill)
		} else if !a.disks.dead {
			if r.edition.unacked { // No Sync has to speak for it.
				r.edition.asked = 0
			}
			r.edition.disowned, r.edition.unacked = false, false
			f.secure(powerCut)
		}
	}
}
