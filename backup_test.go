package blockd_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func (r *rig) backUp(to string) blockd.BackupReport {
	r.t.Helper()
	report, err := r.Backup(r.t.Context(), to, blockd.BackupOptions{})
	r.must(err)
	return report
}

// wantCopy checks that a directory is a sound store with just these blocks.
func (r *rig) wantCopy(dir string, held map[string]recipe) {
	r.t.Helper()
	options := blockd.Options{Key: r.options.Key}
	if report, err := blockd.Check(r.t.Context(), dir, options); err != nil || len(report.Damage) > 0 {
		r.t.Fatalf("the copy has the damage %v, %v", report.Damage, err)
	}
	restored := newRig(r.t, options, realFiles, func(c *rig) { c.dir, c.held = dir, maps.Clone(held) })
	restored.wantAll()
	r.must(restored.Close())
}

// Between backups the store is changed, reopened or cut off from its power, and the copy is
// sometimes opened and changed too.
func TestEveryBackupIsTheStoreAsItWas(t *testing.T) {
	for seed, options := range []blockd.Options{{}, {Key: blocktest.Data(1, blockd.KeySize), Compression: blockd.CompressionS2}, {ExtraDirs: []string{t.TempDir()}}} {
		random, to := rand.New(rand.NewPCG(uint64(seed), 7)), t.TempDir()
		r := newRig(t, options, segmentsOf(256<<10), volatileFiles)
		for range 25 {
			for range random.IntN(30) {
				id := fmt.Sprint(random.IntN(60))
				if _, exists := r.held[id]; exists && random.IntN(3) == 0 {
					r.delete(id)
				} else {
					r.put(id, random.IntN(100)<<random.IntN(11))
				}
			}
			r.backUp(to)
			looked := t.TempDir()
			blocktest.Snapshot(t, looked, to)
			r.wantCopy(looked, r.held)
			switch random.IntN(6) {
			case 0:
				r.reopen()
			case 1:
				r.cutPower()
				r.open()
			case 2:
				used := blocktest.Open(t, to, blockd.Options{Key: options.Key})
				_, err := used.DeletePrefix(t.Context(), "1")
				r.must(err)
				r.must(used.Put(t.Context(), "2", nil))
				r.must(used.Close())
			}
		}
	}
}

func TestABackupHasTheBlocksOfItsStartWhateverBecomesOfThem(t *testing.T) {
	r, to := newRig(t, blockd.Options{}, segmentsOf(256<<10)), t.TempDir()
	r.putMany("a/", 200, 20<<10)
	r.put("unsaved", 100)
	atStart := maps.Clone(r.held)
	r.put("fleeting", 100, blockd.WithLevel(blockd.MemoryOnly))
	_, err := r.Backup(t.Context(), to, blockd.BackupOptions{Progress: func(sent, _ int64) {
		if sent > 0 {
			return
		}
		_, err := r.DeletePrefix(t.Context(), "a/")
		r.must(err)
		r.put("unsaved", 200)
		r.sync()
		if _, err := r.Backup(t.Context(), t.TempDir(), blockd.BackupOptions{}); err == nil || !strings.Contains(err.Error(), "another backup") {
			t.Errorf("a second backup: %v", err)
		}
	}})
	r.must(err)
	r.wantCopy(to, atStart)
	blocktest.Eventually(t, "the files that it held are gone", func() bool { return r.allocated() < 2<<20 })
}

// interruptBackup gives a backup up when half of it has been sent.
func (r *rig) interruptBackup(to string) {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	_, err := r.Backup(ctx, to, blockd.BackupOptions{Progress: func(sent, total int64) {
		if sent > total/2 {
			cancel()
		}
	}})
	r.wantError(err, context.Canceled)
}

func TestAnInterruptedBackupLeavesTheLastAndIsResumed(t *testing.T) {
	r, to := newRig(t, blockd.Options{}, segmentsOf(256<<10)), t.TempDir()
	r.putMany("a/", 200, 20<<10)
	r.interruptBackup(to)
	if _, err := blockd.Open(to, blockd.Options{}); err == nil || !strings.Contains(err.Error(), "not been finished") {
		t.Fatalf("half of a first backup opens: %v", err)
	}
	if report := r.backUp(to); report.Sent > report.Bytes*6/10 {
		t.Errorf("the second try sent %d of %d bytes", report.Sent, report.Bytes)
	}

	last := maps.Clone(r.held)
	r.putMany("a/", 190, 21<<10)
	r.interruptBackup(to)
	r.wantCopy(to, last)
	r.backUp(to)
	r.wantCopy(to, r.held)
}

// Or a destination that was once too small would stay so.
func TestWhatAnInterruptedBackupHasReceivedInVainMakesWay(t *testing.T) {
	r, to := newRig(t, blockd.Options{}, segmentsOf(256<<10)), t.TempDir()
	r.putMany("kept/", 20, 20<<10)
	r.reopen() // These files are complete now, and will not be sent again.
	r.backUp(to)
	r.putMany("passing/", 200, 20<<10)
	r.interruptBackup(to)
	waiting := func() int { return len(blocktest.Segments(t, filepath.Join(to, "incoming"))) }
	before := waiting()

	for i := range 200 {
		r.delete(fmt.Sprint("passing/", i))
	}
	r.put("new", 1<<20)
	least := before
	_, err := r.Backup(t.Context(), to, blockd.BackupOptions{Progress: func(int64, int64) { least = min(least, waiting()) }})
	if err != nil || before < 5 || least > 1 { // One may have the store's own notes.
		t.Errorf("%d of %d files have stayed while the new ones arrived, %v", least, before, err)
	}
	r.wantCopy(to, r.held)
}

func TestAFullCacheWaitsForABackupAndGivesUpOneThatStalls(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r, to := newRig(t, blockd.Options{Disk: 8 << 20, EvictWhenFull: true}), t.TempDir()
		r.putMany("old/", 1000, 10<<10)
		turnOver := func(prefix string) error {
			for i := range 1000 {
				if err := r.Put(t.Context(), fmt.Sprint(prefix, i), make([]byte, 10<<10), straightToDisk); err != nil {
					return err
				}
			}
			return nil
		}
		written := make(chan error, 1)
		_, err := r.Backup(t.Context(), to, blockd.BackupOptions{Progress: func(sent, _ int64) {
			if sent == 0 {
				go func() { written <- turnOver("new/") }()
			}
			time.Sleep(100 * time.Millisecond) // It is far slower than the puts.
		}})
		r.must(errors.Join(err, <-written))
		copied := blocktest.Open(t, to, blockd.Options{})
		if usage, err := copied.Usage(t.Context(), "old/"); err != nil || usage.Blocks < 650 {
			t.Errorf("the copy has %d old blocks, %v", usage.Blocks, err)
		}
		r.must(copied.Close())

		_, err = r.Backup(t.Context(), to, blockd.BackupOptions{Progress: func(sent, _ int64) {
			if sent == 0 {
				r.must(turnOver("newer/"))
			}
		}})
		if err == nil || !strings.Contains(err.Error(), "given up") || r.allocated() > r.options.Disk {
			t.Errorf("a backup that stalled ended with %v, and the store takes %d bytes", err, r.allocated())
		}
	})
}

func TestABackupFailsRatherThanLackBlocks(t *testing.T) {
	second, to := filepath.Join(t.TempDir(), "second"), t.TempDir()
	r := newRig(t, blockd.Options{ExtraDirs: []string{second}}, segmentsOf(256<<10))
	r.putMany("a/", 100, 20<<10)
	_, err := r.Backup(t.Context(), to, blockd.BackupOptions{Progress: func(sent, _ int64) {
		if sent == 0 {
			r.must(r.Close())
		}
	}})
	r.wantError(err, blockd.ErrClosed)
	r.open()
	r.backUp(to)
	r.must(r.Close())
	r.must(os.RemoveAll(second))
	r.open()
	if _, err := r.Backup(t.Context(), to, blockd.BackupOptions{}); err == nil || !strings.Contains(err.Error(), "absent") {
		t.Errorf("with a directory missing: %v", err)
	}
	r.wantCopy(to, r.held)
}
