package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

var errBrokenPromise = errors.New("broken promise")

// An edition is what one put stored. The nil edition is an id's absence.
type edition struct {
	data    []byte
	level   blockd.Level
	ttl     time.Duration
	expires [2]time.Time // the earliest and the latest
	version uint64       // once it has been seen
}

func (e *edition) String() string {
	if e == nil {
		return "nothing"
	}
	return fmt.Sprintf("{%d bytes, %v, ttl %v, version %d}", len(e.data), e.level, e.ttl, e.version)
}

func (e *edition) mayBeAbsent() bool {
	return e == nil || e.level == blockd.MemoryOnly || e.ttl > 0 && !time.Now().Before(e.expires[0])
}

// An outage is how a store's life ends. Each may lose more than the one before.
type outage int

const (
	kill outage = iota
	killAfterFailedSync
	powerCut
	outages
)

// A fate lists what an id may hold: now, and after each kind of outage.
type fate struct {
	now   []*edition
	after [outages][]*edition
}

func (f *fate) allow(e *edition) {
	if e != nil && e.level == blockd.MemoryOnly {
		e = nil
	}
	for o := range f.after {
		f.after[o] = append(f.after[o], e)
	}
}

// secure says that what the id holds now survives outages up to the worst.
func (f *fate) secure(worst outage) {
	for o := range worst + 1 {
		f.after[o] = slices.Clone(f.now)
		for i, e := range f.after[o] {
			if e != nil && e.level == blockd.MemoryOnly {
				f.after[o][i] = nil
			}
		}
	}
}

// An actor makes random calls on ids that only it uses, and knows their fates.
// What a call may do enters the model before it is made, and what it promises
// only once it has returned to a living process.
type actor struct {
	*rand.Rand
	*simulation
	ids    []string
	fates  map[string]*fate
	latest uint64 // the highest version seen
	diary  []string
}

func newActor(sim *simulation, n int) *actor {
	a := &actor{Rand: rand.New(rand.NewPCG(sim.seed, uint64(n)+1)), simulation: sim, fates: map[string]*fate{}}
	for i := range 10 {
		id := fmt.Sprintf("%d/%d/%d", n, i%4, i)
		a.ids, a.fates[id] = append(a.ids, id), &fate{now: []*edition{nil}}
		a.fates[id].allow(nil)
	}
	return a
}

func (a *actor) note(format string, args ...any) {
	a.diary = append(a.diary, time.Now().Format("05.000 ")+fmt.Sprintf(format, args...))
}

func (a *actor) broken(id, format string, args ...any) error {
	var calls []string
	for _, line := range a.diary {
		if strings.Contains(line, id) || !strings.Contains(line, "/") {
			calls = append(calls, line)
		}
	}
	return fmt.Errorf("%w: %s %s, after\n%s", errBrokenPromise, id, fmt.Sprintf(format, args...),
		strings.Join(calls[max(0, len(calls)-25):], "\n"))
}

// heard reports whether a call succeeded before the process died.
func (a *actor) heard(err error) bool { return err == nil && !a.fs.Halted() }

// excuse drops the errors that the simulation has provoked.
func (a *actor) excuse(err error) error {
	if a.fs.Halted() || a.faults.Load() > 0 && !errors.Is(err, blockd.ErrCorrupt) && !errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, blockd.ErrNoMemory) || errors.Is(err, blockd.ErrDiskFull) && a.options.Disk > 0 {
		return nil
	}
	return err
}

func (a *actor) step(ctx context.Context, store *blockd.Store) error {
	id := a.ids[a.IntN(len(a.ids))]
	switch op := a.IntN(100); {
	case op < 60:
		return a.put(ctx, store, id)
	case op < 70:
		return a.remove(id, func() error { return store.Delete(ctx, id) })
	case op < 72:
		return a.remove(id[:4], func() error {
			_, err := store.DeletePrefix(ctx, id[:4])
			return err
		})
	case op < 79:
		return a.save("sync", func() error { return store.Sync(ctx) })
	case op < 83: // lets blocks expire, and compaction and the scrub run
		time.Sleep(time.Duration(a.IntN(3000)) * time.Millisecond)
		return nil
	}
	return a.read(ctx, store, id)
}

func (a *actor) newEdition() *edition {
	e := &edition{data: blocktest.Data(a.Uint64(), 8+a.IntN(64<<a.IntN(9)))}
	if a.IntN(40) == 0 {
		e.data = blocktest.Data(a.Uint64(), 8+a.IntN(200<<10))
	}
	if a.IntN(2) == 0 { // compressible
		clear(e.data[max(8, len(e.data)/3):])
	}
	e.level = []blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly, blockd.MemoryOnly}[a.IntN(11)/5]
	if a.IntN(8) == 0 {
		e.ttl = time.Duration(1+a.IntN(4000)) * time.Millisecond
		e.expires = [2]time.Time{time.Now().Add(e.ttl), time.Now().Add(time.Hour)}
	}
	return e
}

func (a *actor) put(ctx context.Context, store *blockd.Store, id string) error {
	e, f := a.newEdition(), a.fates[id]
	options := []blockd.PutOption{blockd.WithLevel(e.level)}
	durable := e.level != blockd.MemoryOnly && a.IntN(4) == 0
	if durable {
		options = append(options, blockd.Durable())
	}
	if e.ttl > 0 {
		options = append(options, blockd.WithTTL(e.ttl))
	}
	commit := func() error { return store.Put(ctx, id, e.data, options...) }
	if how := a.IntN(12); how < 3 {
		if how == 0 {
			options = append(options, blockd.WithSize(int64(len(e.data))))
		}
		w, err := store.Create(ctx, id, options...)
		if err != nil {
			return a.excuse(err)
		}
		defer w.Close()
		if _, err := w.ReadFrom(bytes.NewReader(e.data)); err != nil || a.IntN(4) == 0 {
			return a.excuse(err) // an unfinished write leaves nothing
		}
		commit = w.Commit
	}

	err := commit()
	e.expires[1] = time.Now().Add(e.ttl + time.Millisecond)
	a.note("put %s %v, durable %t: %v", id, e, durable, err)
	if errors.Is(err, blockd.ErrNoMemory) || errors.Is(err, blockd.ErrDiskFull) && a.faults.Load() == 0 {
		return a.excuse(err)
	}
	if f.allow(e); !a.heard(err) {
		if durable || e.level == blockd.MemoryOnly || e.ttl > 0 { // it may have failed after it was published
			f.now = append(f.now, e)
		}
		return a.excuse(err)
	}
	switch f.now = []*edition{e}; {
	case durable:
		f.secure(powerCut)
	case e.level == blockd.MemoryOnly:
		f.secure(killAfterFailedSync)
	case e.level == blockd.DiskOnly:
		f.secure(kill)
	case e.ttl > 0: // earlier versions must not outlive it
		f.after[kill] = []*edition{e, nil}
	}
	if info, err := store.Stat(ctx, id); err == nil {
		if e.version = info.Version; e.version <= a.latest {
			return a.broken(id, "has version %d, and %d has been used", e.version, a.latest)
		}
		a.latest = e.version
	}
	return nil
}

func (a *actor) remove(prefix string, call func() error) error {
	err := call()
	if a.note("delete %s: %v", prefix, err); errors.Is(err, blockd.ErrNotFound) {
		err = nil
	}
	for id, f := range a.fates {
		if !strings.HasPrefix(id, prefix) {
			continue
		}
		f.allow(nil)
		if f.now = append(f.now, nil); a.heard(err) {
			f.now = []*edition{nil}
			f.secure(killAfterFailedSync)
		}
	}
	return a.excuse(err)
}

// save makes a call that promises what Sync does.
func (a *actor) save(name string, call func() error) error {
	err := call()
	if a.note("%s: %t", name, a.heard(err)); a.heard(err) {
		for _, f := range a.fates {
			f.secure(powerCut)
		}
	}
	return a.excuse(err)
}

// read checks that the id holds one of the editions it may, and notes which.
func (a *actor) read(ctx context.Context, store *blockd.Store, id string) error {
	f, asked := a.fates[id], time.Now()
	var data []byte
	block, err := store.Get(ctx, id)
	if err == nil {
		defer block.Close()
		data, err = io.ReadAll(block)
	}
	switch {
	case errors.Is(err, blockd.ErrNotFound):
		if !a.options.EvictWhenFull && !slices.ContainsFunc(f.now, (*edition).mayBeAbsent) {
			return a.broken(id, "is missing, and should be one of %v", f.now)
		}
		f.now = []*edition{nil}
		return nil
	case err != nil && a.excuse(err) == nil:
		return nil
	case err != nil:
		return a.broken(id, "cannot be read: %v", err)
	}
	version := block.Info().Version
	for _, e := range f.now {
		if e != nil && bytes.Equal(data, e.data) && (e.version == 0 || e.version == version) && (e.ttl == 0 || asked.Before(e.expires[1])) {
			e.version, a.latest, f.now = version, max(a.latest, version), []*edition{e}
			return nil
		}
	}
	return a.broken(id, "has %d bytes in version %d, and should be one of %v", len(data), version, f.now)
}

// suffer applies an outage to the model.
func (a *actor) suffer(o outage) {
	a.note("%s", [...]string{"kill", "kill after a failed sync", "power cut"}[o])
	for _, f := range a.fates {
		f.now = slices.Clone(f.after[o])
		f.secure(o)
	}
}

// recover reads every id. What Open has found, it must find after any outage.
func (a *actor) recover(ctx context.Context, store *blockd.Store) error {
	for _, id := range a.ids {
		if err := a.read(ctx, store, id); err != nil {
			return err
		}
		f := a.fates[id]
		if a.note("found %s %v", id, f.now); slices.Contains(f.now, nil) {
			f.secure(kill)
		} else {
			f.secure(powerCut)
		}
	}
	return nil
}
