package blockd_test

import (
	"fmt"
	"os"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

func TestOpenReadsTablesInBulk(t *testing.T) {
	const count = 100_000
	for _, crash := range []bool{false, true} {
		r := newRig(t, blockd.Options{}, segmentsOf(4<<20))
		for i := range count {
			r.must(r.Put(t.Context(), fmt.Sprint(i), []byte("sixteen bytes...")))
		}
		if r.sync(); crash {
			r.kill()
		} else {
			r.must(r.Close())
		}
		before := r.fs.Count(faultfs.Read)
		r.open()
		if reads, blocks := r.fs.Count(faultfs.Read)-before, r.Stats().Blocks; reads > count/100 || blocks != count {
			t.Errorf("crash %t: %d reads found %d blocks", crash, reads, blocks)
		}
	}
}

func TestASlowDiskQueuesWorkAndNotThreads(t *testing.T) {
	const requests = 12_000
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
	r.putMany("block", 1000, 3000)
	r.reopen()
	var blocked, most atomic.Int64
	recovers := time.Now().Add(2 * time.Second)
	r.fs.SetHook(func(_ faultfs.Call, do func() error) error {
		if time.Now().Before(recovers) {
			most.Store(max(most.Load(), blocked.Add(1)))
			second := unix.NsecToTimeval(int64(time.Second))
			blockThread(&second)
			blocked.Add(-1)
		}
		return do()
	})
	threads := pprof.Lookup("threadcreate").Count()
	blocktest.InParallel(t, requests, func(i int) error {
		switch id := fmt.Sprint("new", i); i % 4 {
		case 0:
			return r.Put(t.Context(), id, make([]byte, 100), blockd.Durable())
		case 1:
			return r.Put(t.Context(), id, make([]byte, 10_000), straightToDisk)
		}
		return r.read(fmt.Sprint("block", i%1000))
	})
	if more := pprof.Lookup("threadcreate").Count() - threads; most.Load() < 8 || more > 150 {
		t.Errorf("%d calls were blocked at once, on %d new threads", most.Load(), more)
	}
}

// blockThread waits as a slow system call does, on a thread of its own.
func blockThread(wait *unix.Timeval) { _, _ = unix.Select(0, nil, nil, nil, wait) }

func TestFewDescriptorsAndMappingsServeManySegments(t *testing.T) {
	const files, mappings = 8, 4
	for _, mapFails := range []bool{false, true} {
		// Without a mapping each view is a copy, and all 32 may be open at once.
		r := newRig(t, blockd.Options{Memory: 4 << 20}, segmentsOf(64<<10), func(r *rig) { r.env.MaxFiles, r.env.MaxMappings = files, mappings })
		r.putMany("small", 1000, 3000)
		r.putMany("large", 100, 100_000)
		if r.reopen(); mapFails {
			r.fs.SetHook(faultfs.Failing(syscall.ENOMEM, faultfs.Map))
		}
		blocktest.InParallel(t, 32, func(w int) (err error) {
			for i := w; i < 1000 && err == nil; i += 32 {
				if err = r.read(fmt.Sprint("small", i)); err == nil {
					err = r.View(t.Context(), fmt.Sprint("large", i%100), func([]byte) error { return nil })
				}
			}
			return err
		})
		maps, _ := os.ReadFile("/proc/self/maps")
		if _, most := r.fs.OpenFiles(); most > files+1 || strings.Count(string(maps), r.dir) > mappings {
			t.Errorf("%d files were open, and %d are mapped", most, strings.Count(string(maps), r.dir))
		}
		r.wantAll()
	}
}

func TestALackOfDescriptorsLosesNoBlock(t *testing.T) {
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10), func(r *rig) { r.env.MaxFiles = 4 })
	r.putMany("block", 200, 3000)
	r.reopen()
	r.fs.SetHook(faultfs.Failing(syscall.EMFILE, faultfs.Open))
	var refused int
	for id := range r.held {
		if err := r.read(id); err != nil {
			r.wantError(err, syscall.EMFILE)
			refused++
		}
	}
	if r.fs.SetHook(nil); refused == 0 {
		t.Error("no read needed a descriptor")
	}
	r.wantAll()
}
