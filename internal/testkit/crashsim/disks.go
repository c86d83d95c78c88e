package crashsim

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

// slowestCall is how long a healthy file call may take.
const slowestCall = 2 * time.Millisecond

// A directory is what the simulation knows of one of the store's, in this life.
type directory struct {
	path string
	// sick means that it has failed or hung, so the store may have set it aside.
	sick bool
	// absent means that Open had to do without it.
	absent bool
	// unsyncable means that its sync has failed, which only Open tries again.
	unsyncable bool
}

func (dir *directory) isAbsent() bool  { return dir.absent }
func (dir *directory) mayBeAway() bool { return dir.sick || dir.absent }

// A file is one that a record has been seen in, or that has been harmed.
type file struct {
	path    string
	dir     *directory
	removed moment // by another program
	fault   *fault // set when the store first runs into the harm, in each life
}

func (f *file) String() string { return f.path }

// disks stand between the store and its files.
type disks struct {
	sim   *simulation
	fs    *faultfs.FS
	dirs  []*directory
	files map[string]*file
	omit  faultfs.Op

	// These outlast a life.
	refusing   *file
	removedDir string
	syncFailed bool // since the last recovery
	// leftOut is a directory that the latest Open did without. The store promises the order
	// of versions only if the next Open shares a directory with that one.
	leftOut *directory

	dead      bool
	fuse      int     // calls left to live, if positive
	trouble   trouble // which starts when untilThen has run out
	untilThen int
	failing   spell
	hang      *hang
	removed   bool // a file or a directory, by another program
	lastFault time.Time
	overLimit bool // as a power cut can leave the files, by bringing back removed ones
}

func newDisks(sim *simulation, omit faultfs.Op) *disks {
	d := &disks{sim: sim, omit: omit, fs: faultfs.NewInMemory(rand.Uint64()), files: map[string]*file{}}
	for _, path := range sim.settings.dirs {
		d.dirs = append(d.dirs, &directory{path: path})
	}
	d.fs.SetHook(d.meddle)
	return d
}

func (d *disks) env() vfs.Env {
	s := d.sim.settings
	return vfs.Env{OpenDir: d.fs.OpenDir, SegmentSize: segmentSize, MaxFiles: s.maxFiles, MaxMappings: s.maxMappings}
}

// dirOf returns the directory of a file, or the one with that path.
func (d *disks) dirOf(path string) *directory { return d.dirs[path[1]-'a'] }

func (d *disks) file(path string) *file {
	if d.files[path] == nil {
		d.files[path] = &file{path: path, dir: d.dirOf(path)}
	}
	return d.files[path]
}

func (d *disks) anyAway() bool {
	return len(d.dirs) > 1 && slices.ContainsFunc(d.dirs, (*directory).mayBeAway)
}

// mayHaveFailed reports whether a directory may be set aside until the next Open.
func (d *disks) mayHaveFailed(dir *directory) bool {
	return len(d.dirs) > 1 && dir.mayBeAway() && (d.hang == nil || d.hang.dir != dir)
}

func (d *disks) startLife() {
	used := d.used(func(*directory) bool { return true })
	d.overLimit = used > d.sim.settings.options.Disk
	d.sim.note("", fmt.Sprintf("the files take %d bytes, and the settings are %v", used, d.sim.settings))
}

// arm decides when this life ends, and what trouble comes before that.
func (d *disks) arm(beforeOpen bool) {
	d.fuse = 1 + rand.N(oneOf(8, 16, 16, 32, 32, 64, 64, 256))
	d.trouble = oneOf(troubles...)
	if beforeOpen {
		d.trouble = oneOf(nil, failCalls)
		if d.sim.settings.options.ForgetAbsentDirs { // It would forget one that fails.
			d.trouble = nil
		}
	} else {
		d.syncFailed = d.syncFailed && slices.ContainsFunc(d.dirs, (*directory).isAbsent)
	}
	if d.trouble != nil {
		d.untilThen = rand.N(d.fuse)
		d.fuse += rand.N(oneOf(32, 128)) // time to get over it
	}
}

// opened notes the directories that Open had to do without.
func (d *disks) opened(c *call) {
	if d.sim.settings.options.ForgetAbsentDirs && !d.dead {
		d.removedDir = ""
	}
	if !d.dead {
		d.leftOut = nil
	}
	for _, stats := range d.sim.store.Stats().Dirs {
		dir := d.dirOf(stats.Path)
		dir.absent = stats.Error != "" && dir.path != d.removedDir
		if dir.absent && !d.dead {
			d.leftOut = dir
		}
		if stats.Error != "" {
			d.sim.verdicts.harm = d.sim.now()
		}
		if dir.absent && !d.dead && !d.faultDuring(c) {
			d.sim.fail("", "Open left out %s for no reason: %s", dir.path, stats.Error)
		}
	}
}

// endLife ends the process, if it still lives, and perhaps cuts the power.
func (d *disks) endLife() outage {
	d.die()
	d.fs.Halt()
	time.Sleep(2 * slowestCall)
	synctest.Wait()
	if open, _ := d.fs.OpenFiles(); open > 0 {
		d.sim.fail("", "%d files are still open", open)
	}
	d.fs.Restart()

	d.dead, d.fuse, d.trouble, d.failing, d.lastFault = false, 0, nil, spell{}, time.Time{}
	d.removed, d.hang = false, nil
	for _, dir := range d.dirs {
		*dir = directory{path: dir.path}
	}
	if d.refusing != nil {
		d.refusing.fault = nil
		d.refusing = oneOf(d.refusing, nil)
	}
	switch {
	case !oneIn(3):
		if err := d.fs.CutPower(); err != nil {
			d.sim.fail("", "cannot cut the power: %v", err)
		}
		return powerCut
	case d.syncFailed:
		return killAfterFailedSync
	}
	return kill
}

func (d *disks) die() {
	d.dead = true
	d.thaw(d.hang)
}

// locate notes the files that the records are in.
func (d *disks) locate() {
	for _, f := range d.sim.fates {
		if d.sim.store == nil {
			return
		}
		d.locateOne(f)
	}
}

func (d *disks) locateOne(f *fate) {
	version, stale, dir, name := d.sim.probe.Record(d.sim.store, f.id)
	if name == "" {
		return
	}
	for _, e := range f.after[powerCut] {
		known := slices.ContainsFunc(e.homes, func(home *file) bool { return strings.HasSuffix(home.path, name) })
		mayOwn := e.result.Version == version
		if stale {
			mayOwn = !e.absent && e.result.Version != 0 && e.result.Version < version
		}
		if mayOwn && !known {
			e.homes = append(e.homes, d.file(filepath.Join(dir, name)))
			e.strayed = e.strayed || d.anyAway()
		}
	}
}

// used returns the bytes of the files in some directories.
func (d *disks) used(counts func(*directory) bool) (bytes int64) {
	for _, dir := range d.dirs {
		if counts(dir) {
			bytes += d.fs.Used(dir.path)
		}
	}
	return bytes
}
