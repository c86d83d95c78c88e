package crashsim

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
)

// changes reports whether a call is one that a frozen filesystem holds up.
func changes(op faultfs.Op) bool {
	switch op {
	case faultfs.Create, faultfs.Remove, faultfs.Rename, faultfs.Write, faultfs.Allocate, faultfs.Truncate, faultfs.Sync, faultfs.SyncDir:
		return true
	}
	return false
}

// meddle is the [faultfs.Hook].
func (d *disks) meddle(call faultfs.Call, do func() error) error {
	if d.dead {
		return faultfs.ErrHalted
	}
	d.sim.trace(string(call.Op), call.Path)
	dawdle()
	if d.removed || d.anyAway() || d.sim.closing { // Only then does it matter where records go.
		d.locate()
	}
	// Calls that only read seldom count, because dying in one is like dying in the next write.
	if changes(call.Op) || oneIn(16) {
		d.countDown()
	}
	d.awaitThaw(call)
	if d.dead {
		return faultfs.ErrHalted
	}
	if err := d.inject(call); err != nil {
		return err
	}
	if call.Op == d.omit && filepath.Ext(call.Path) != ".new" { // Without its small files, no store would open.
		return nil
	}

	err := do()
	if errors.Is(err, fs.ErrNotExist) {
		err = d.explainMissing(call, err)
	}
	if call.Op == faultfs.Allocate || call.Op == faultfs.Write || call.Op == faultfs.Truncate {
		d.sim.checkDisk()
	}
	dawdle()
	return err
}

// dawdle now and then lets other goroutines overtake a call.
func dawdle() {
	if oneIn(8) {
		time.Sleep(rand.N(slowestCall / 2))
	}
}

func (d *disks) countDown() {
	if trouble := d.trouble; trouble != nil {
		if d.untilThen--; d.untilThen < 0 {
			d.trouble = nil
			d.locate()
			trouble(d)
		}
	}
	if d.fuse--; d.fuse == 0 {
		d.sim.note("", "the process dies")
		d.die()
	}
}

// inject returns the error, if any, with which a call is to fail.
func (d *disks) inject(call faultfs.Call) error {
	if f := d.refusing; f != nil && f.path == call.Path && changes(call.Op) && call.Op != faultfs.Sync {
		if call.Op == faultfs.Remove { // The store may keep trying, and no caller should notice.
			return syscall.EPERM
		}
		return d.meet(f, call, syscall.EPERM)
	}
	if !d.failing.strikes(d.dirOf(call.Path)) {
		return nil
	}
	d.failing.struck = true
	d.syncFailed = d.syncFailed || call.Op == faultfs.Sync
	if call.Op == faultfs.SyncDir {
		d.dirOf(call.Path).unsyncable = true
	}
	if d.sim.store == nil { // Open gets by without room, on lesser promises.
		return d.newFault(call, syscall.EIO)
	}
	return d.newFault(call, oneOf(syscall.EIO, syscall.ENOSPC))
}

// explainMissing makes a fault of a file's absence, if that is the simulation's doing.
func (d *disks) explainMissing(call faultfs.Call, err error) error {
	for _, path := range []string{call.Path, filepath.Dir(call.Path)} {
		if f := d.files[path]; f != nil && f.removed != 0 && (path == call.Path || path == d.removedDir) {
			return d.meet(f, call, err)
		}
	}
	return err
}
