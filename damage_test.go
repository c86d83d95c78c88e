package blockd_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/verdict"
)

// locate returns the file and the offset of one byte of a block.
func (r *rig) locate(id string, off int) (string, int64) {
	r.t.Helper()
	return blocktest.Locate(r.t, r.dir, r.held[id].bytes(), off)
}

func (r *rig) flip(id string, off int) {
	r.t.Helper()
	blocktest.Flip(r.t, r.dir, r.held[id].bytes(), off)
}

// within returns the blocks of which the first bytes lie in a file.
func (r *rig) within(path string) (ids []string) {
	content, err := os.ReadFile(path)
	r.must(err)
	for id, held := range r.held {
		if bytes.Contains(content, held.bytes()[:32]) {
			ids = append(ids, id)
		}
	}
	return ids
}

// wantLost checks that exactly these blocks are gone.
func (r *rig) wantLost(ids ...string) {
	r.t.Helper()
	if lost := r.survey(); !slices.Equal(slices.Sorted(slices.Values(lost)), slices.Sorted(slices.Values(ids))) {
		r.t.Fatalf("lost %q, want to lose %q", lost, ids)
	}
}

func TestAFlippedByteCostsItsBlockUntilANewPut(t *testing.T) {
	for _, size := range []int{100, 200 << 10, 3 << 20} {
		r := newRig(t, blockd.Options{})
		r.putMany("block", 3, size)
		r.reopen()
		r.flip("block1", size-40)
		r.wantError(r.read("block1"), blockd.ErrCorrupt)
		r.wantError(r.read("block1"), blockd.ErrNotFound)
		if damaged := r.Stats().Damaged; damaged != 1 {
			t.Errorf("%d blocks count as damaged", damaged)
		}
		r.wantLost("block1")
		r.put("block1", size, blockd.IfAbsent())
		r.reopen()
		r.wantAll()
	}
}

func TestLateDamageIsFoundByVerify(t *testing.T) {
	for _, always := range []bool{false, true} {
		r := newRig(t, blockd.Options{VerifyAlways: always})
		r.put("a", 1000, straightToDisk)
		r.wantAll()
		r.flip("a", 0)
		if always {
			r.wantError(r.read("a"), blockd.ErrCorrupt)
		} else {
			r.wantError(r.read("a", blockd.Verify()), blockd.ErrCorrupt)
		}
	}
}

func TestTheScrubFindsDamageThatNobodyReads(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{}, segmentsOf(256<<10))
		r.putMany("cold", 100, 10_000)
		r.put("cached", 10_000, blockd.Durable())
		r.wantAll()
		r.flip("cold17", 5000)
		r.flip("cached", 5000)
		time.Sleep(time.Minute)
		_, err := r.Stat(t.Context(), "cold17")
		r.wantError(err, blockd.ErrNotFound)
		r.wantError(r.Close(), verdict.ErrLost)
		r.open() // the copy in memory has been written again
		r.wantLost("cold17")
	})
}

func TestAnOlderVersionNeverStandsIn(t *testing.T) {
	for name, harm := range map[string]func(r *rig, path string, offset int64){
		"flipped":   func(r *rig, _ string, _ int64) { r.flip("a", 0) },
		"truncated": func(r *rig, path string, offset int64) { r.must(os.Truncate(path, offset)) },
		"missing":   func(r *rig, path string, _ int64) { r.must(os.Remove(path)) },
	} {
		for _, crash := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/crash=%t", name, crash), func(t *testing.T) {
				r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
				r.put("a", 1000, straightToDisk)
				r.put("deleted", 1000, straightToDisk)
				r.putMany("filler", 30, 5000)
				r.sync()
				r.delete("deleted")
				r.put("a", 1000, blockd.Durable())
				if crash {
					r.kill()
				} else {
					r.must(r.Close())
				}
				path, offset := r.locate("a", 0)
				harm(r, path, offset)
				r.open()
				if lost := r.survey(); !slices.Contains(lost, "a") { // which fails on the old bytes
					t.Errorf("lost only %q", lost)
				}
			})
		}
	}
}

func TestALostOrShortenedSegmentCostsOnlyItsBlocks(t *testing.T) {
	for _, id := range []string{"block0", "block50", "block99"} { // in the oldest, a middle and the newest
		for _, open := range []bool{false, true} {
			for _, harm := range []string{"remove", "empty", "halve", "table"} {
				t.Run(fmt.Sprintf("%s/open=%t/%s", id, open, harm), func(t *testing.T) {
					r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
					r.putMany("block", 100, 3000)
					if r.reopen(); !open {
						r.must(r.Close())
					}
					path, offset := r.locate(id, 0)
					atRisk := r.within(path)
					info, err := os.Stat(path)
					r.must(err)
					switch harm {
					case "remove":
						r.must(os.Remove(path))
					case "empty":
						r.must(os.Truncate(path, 0))
					case "halve":
						r.must(os.Truncate(path, offset+100))
						atRisk = append(slices.DeleteFunc(atRisk, func(id string) bool { return slices.Contains(r.within(path), id) }), id)
					case "table":
						r.must(os.Truncate(path, info.Size()-30))
						atRisk = nil
					}
					if !open {
						r.open()
					} else if harm == "remove" { // its descriptor may still be open
						r.reopen()
					}
					r.wantLost(atRisk...)
					r.putMany("block", 100, 3000)
					r.reopen()
					r.wantAll()
				})
			}
		}
	}
}

func TestAFaultInAMappingIsAnError(t *testing.T) {
	const size = 300 << 10
	for name, read := range map[string]func(r *rig, cut func()) error{
		"view": func(r *rig, cut func()) error {
			return r.View(t.Context(), "a", func(b []byte) error {
				cut()
				return fmt.Errorf("counted %d zeros past the end of the file", bytes.Count(b, []byte{0}))
			})
		},
		"read at": func(r *rig, cut func()) error {
			block, err := r.Get(t.Context(), "a")
			r.must(err)
			defer block.Close()
			cut()
			_, err = block.ReadAt(make([]byte, 100), size-100)
			return err
		},
		"write to": func(r *rig, cut func()) error {
			block, err := r.Get(t.Context(), "a")
			r.must(err)
			defer block.Close()
			cut()
			_, err = block.WriteTo(io.Discard)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, blockd.Options{}, realFiles)
			r.put("before", 1000, straightToDisk)
			r.put("a", size, straightToDisk)
			r.sync()    // or Close may report, rightly, that it could not save "a"
			r.wantAll() // all is verified and mapped
			path, offset := r.locate("a", 10_000)
			r.wantError(read(r, func() { r.must(os.Truncate(path, offset)) }), blockd.ErrCorrupt)
			r.put("after", 1000, straightToDisk) // it must not go where the hole is
			r.wantLost("a")
			r.reopen()
			r.wantAll()
		})
	}
}

func TestCompactionSurvivesASegmentThatIsCutShort(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{}, segmentsOf(256<<10))
		r.putMany("block", 2000, 1000)
		r.wantAll()
		path, offset := r.locate("block100", 0)
		for i := range 2000 {
			if i%10 != 0 {
				r.delete(fmt.Sprint("block", i))
			}
		}
		atRisk := r.within(path)
		r.must(os.Truncate(path, offset&^4095))
		time.Sleep(time.Minute)
		if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the shortened segment is still there: %v", err)
		}
		for _, id := range r.survey() {
			if !slices.Contains(atRisk, id) || id == "block0" {
				t.Errorf("%s is lost, and was not touched", id)
			}
		}
	})
}

func TestATornTailAtEveryOffset(t *testing.T) {
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
	r.put("first", 500, blockd.Durable())
	r.put("second", 500, blockd.Durable())
	r.put("torn", 100, straightToDisk)
	r.kill()
	path, start := r.locate("torn", 0)
	whole, err := os.ReadFile(path)
	r.must(err)
	delete(r.held, "torn")

	const header, tail = 56, 8 // around the block's bytes
	for end := start - header; end < start+100+tail; end++ {
		for _, zeros := range []int{0, len(whole) - int(end)} { // a short file, or unwritten sectors
			r.dir = t.TempDir()
			r.must(os.WriteFile(filepath.Join(r.dir, filepath.Base(path)), append(whole[:end:end], make([]byte, zeros)...), 0o600))
			r.open()
			r.wantAll()
			r.must(r.Close())
		}
	}
}

func TestAFailedSyncIsNotRetriedIntoSuccess(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{}, volatileFiles, segmentsOf(1<<20))
		r.putMany("block", 50, 4000)
		r.fs.SetHook(faultfs.Failing(syscall.EIO, faultfs.Sync)) // and forgets half of the sectors
		r.wantError(r.Sync(t.Context()), syscall.EIO)
		r.fs.SetHook(nil)
		for tries := 0; r.Sync(t.Context()) != nil; tries++ {
			if time.Sleep(time.Second); tries == 30 {
				t.Fatal("syncs go on failing")
			}
		}
		r.cutPower()
		r.open()
		r.wantAll()
	})
}

// The block is still in memory when its record turns out to be lost, and nothing writes it again.
func TestCloseTellsOfABlockThatItsOwnSyncHasLost(t *testing.T) {
	r := newRig(t, blockd.Options{})
	r.put("block", 1000)
	var failed atomic.Bool
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if call.Op == faultfs.Sync && !failed.Swap(true) {
			r.flip("block", 500)
			return syscall.EIO
		}
		return do()
	})
	r.wantError(r.Close(), verdict.ErrLost)
	r.open()
	r.wantLost("block")
}

func TestDurablePutsShareTheirSyncs(t *testing.T) {
	r := newRig(t, blockd.Options{})
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if call.Op == faultfs.Sync {
			time.Sleep(5 * time.Millisecond)
		}
		return do()
	})
	const writers, each = 32, 10
	before := r.fs.Count(faultfs.Sync)
	blocktest.InParallel(t, writers, func(w int) (err error) {
		for i := 0; i < each && err == nil; i++ {
			err = r.Put(t.Context(), fmt.Sprint(w, "/", i), make([]byte, 1000), blockd.Durable())
		}
		return err
	})
	if syncs := r.fs.Count(faultfs.Sync) - before; syncs < each || syncs > writers*each/4 {
		t.Errorf("%d durable puts took %d syncs", writers*each, syncs)
	}
}

func TestCheckListsDamageAndChangesNothing(t *testing.T) {
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
	r.putMany("block", 60, 3000)
	r.must(r.Close())
	r.flip("block3", 100)
	missing, _ := r.locate("block59", 0)
	sound := int64(59 - len(r.within(missing)))
	r.must(os.Remove(missing))
	for range 2 {
		report, err := blockd.Check(t.Context(), r.dir, blockd.Options{})
		r.must(err)
		if d := report.Damage; len(d) != 2 || d[0].File != missing || d[1].ID != "block3" || report.Blocks != sound {
			t.Errorf("got %+v, want %d sound blocks, a missing file and block3", report, sound)
		}
	}
}
