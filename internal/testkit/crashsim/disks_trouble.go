package crashsim

import (
	"cmp"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
)

// A trouble is what befalls the disks, at most once in a life.
type trouble func(*disks)

// troubles lists each as often as it should be drawn. Nil is none.
var troubles = []trouble{nil, nil, nil, nil, failCalls, failCalls, refuseWrites, removeFile, removeDirectory, hangDirectory}

func (d *disks) announce(trouble, where string) {
	d.sim.counts[trouble]++
	d.sim.note("", trouble+": "+where)
}

// A spell is a while in which calls fail.
type spell struct {
	dir    *directory // or nil for all
	rate   float64
	calls  int // that it has yet to last
	struck bool
}

func (s *spell) strikes(dir *directory) bool {
	if s.calls == 0 || s.dir != nil && s.dir != dir {
		return false
	}
	s.calls--
	return rand.Float64() < s.rate
}

func failCalls(d *disks) {
	d.failing = spell{dir: oneOf(nil, oneOf(d.dirs...)), rate: oneOf(0.02, 0.1, 0.1, 1), calls: 1 + rand.N(8<<rand.N(6))}
	if d.sim.store == nil && d.leftOut != nil {
		d.failing.dir = d.leftOut
	}
	d.announce("calls fail", "for a while")
}

// drawSegment returns a segment's file, or nil. The newest are likeliest, being written to.
func (d *disks) drawSegment() *file {
	paths := slices.DeleteFunc(d.fs.Files(oneOf(d.dirs...).path), func(path string) bool { return filepath.Ext(path) != ".seg" })
	if len(paths) == 0 {
		return nil
	}
	return d.file(oneOf(paths[oneOf(0, max(0, len(paths)-4)):]...))
}

// refuseWrites makes a file immutable, as chattr +i does.
func refuseWrites(d *disks) {
	if f := d.drawSegment(); f != nil && d.refusing == nil {
		d.refusing = f
		d.announce("a file refuses writes", f.path)
	}
}

func removeFile(d *disks) {
	// With a directory away, the file might have the only record of deletes in that one.
	if f := d.drawSegment(); f != nil && f != d.refusing && d.removedDir == "" {
		d.fs.RemoveAll(f.path)
		d.markRemoved(f)
		d.announce("a file is removed", f.path)
	}
}

func removeDirectory(d *disks) {
	if len(d.dirs) == 1 || d.removedDir != "" || d.refusing != nil || d.leftOut != nil {
		return
	}
	dir := oneOf(d.dirs...)
	for _, path := range d.fs.RemoveAll(dir.path) {
		d.file(path)
	}
	d.file(dir.path)
	d.removedDir, dir.sick = dir.path, true
	for _, f := range d.files {
		if f.dir == dir {
			d.markRemoved(f)
		}
	}
	d.announce("a directory is removed", dir.path)
}

func (d *disks) markRemoved(f *file) {
	f.removed, f.fault = d.sim.now(), nil
	d.removed = true
	d.sim.verdicts.harm = d.sim.now()
}

// A hang holds up the calls in a directory.
type hang struct {
	dir    *directory
	frozen bool      // Only changes hang, as under fsfreeze.
	met    time.Time // when it caught its first call
	ended  time.Time
	thawed chan struct{}
}

// longestWait is how long a hung directory may hold up callers, if there is another.
const longestWait = 30 * time.Second

func hangDirectory(d *disks) {
	h := &hang{dir: oneOf(d.dirs...), frozen: oneIn(2), thawed: make(chan struct{})}
	d.hang, h.dir.sick = h, true
	time.AfterFunc(rand.N(2*longestWait), func() { d.thaw(h) })
	if h.frozen {
		d.announce("a directory is frozen", h.dir.path)
	} else {
		d.announce("a directory hangs", h.dir.path)
	}
}

// affects reports whether the hang has held up a file call since a time, or had just then.
func (h *hang) affects(since time.Time) bool {
	return h != nil && !h.met.IsZero() && (h.ended.IsZero() || since.Before(h.ended.Add(linger)))
}

// hungIsAside reports whether, by a time, the store should have set a hung directory aside.
func (d *disks) hungIsAside(by time.Time) bool {
	h := d.hang
	if !h.affects(by) || cmp.Or(h.ended, by).Sub(h.met) <= longestWait || by.Sub(h.met) <= longestWait {
		return false
	}
	return slices.ContainsFunc(d.dirs, func(dir *directory) bool { return !dir.mayBeAway() && dir.path != d.removedDir })
}

func (d *disks) awaitThaw(call faultfs.Call) {
	h := d.hang
	if h == nil || h.dir != d.dirOf(call.Path) || !h.ended.IsZero() || h.frozen && !changes(call.Op) {
		return
	}
	if h.met.IsZero() {
		h.met = time.Now()
	}
	d.sim.verdicts.harm = d.sim.now()
	<-h.thawed
}

func (d *disks) thaw(h *hang) {
	if h != nil && h.ended.IsZero() {
		h.ended = time.Now()
		close(h.thawed)
		d.sim.verdicts.harm = d.sim.now()
		d.sim.note("", h.dir.path+" answers again")
	}
}
