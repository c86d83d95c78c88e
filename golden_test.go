package blockd_test

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/verdict"
)

var goldenVersion = flag.Int("write-golden", 0, "add golden directories for this new format `version`")

var goldenKinds = map[string]blockd.Options{
	"plain":     {},
	"s2":        {Compression: blockd.CompressionS2},
	"zstd":      {Compression: blockd.CompressionZstd},
	"encrypted": {Compression: blockd.CompressionS2, Key: []byte("0123456789abcdef0123456789abcdef")},
}

var goldenBlocks = map[string][]byte{
	"empty":      {},
	"größe/a b":  []byte("small"),
	"replaced":   []byte("second"),
	"expiring":   []byte("in a century"),
	"two chunks": bytes.Repeat([]byte("0123456789"), 6600),
}

func writeGolden(t *testing.T, golden string, options blockd.Options) {
	blocktest.Must(t, os.Mkdir(golden, 0o700)) // what has been released is never written again
	dir := t.TempDir()                         // a store records its path
	options.Disk = 8 << 20
	s, err := blockd.Open(dir, options)
	blocktest.Must(t, err)
	for _, id := range []string{"replaced", "deleted"} {
		blocktest.Must(t, s.Put(t.Context(), id, []byte("first"), blockd.Durable()))
	}
	for id, data := range goldenBlocks {
		blocktest.Must(t, s.Put(t.Context(), id, data))
	}
	blocktest.Must(t, s.Put(t.Context(), "expiring", goldenBlocks["expiring"], blockd.WithTTL(100*365*24*time.Hour), blockd.WithLevel(blockd.DiskOnly)))
	blocktest.Must(t, s.Delete(t.Context(), "deleted"))
	blocktest.Must(t, s.Close())
	blocktest.Snapshot(t, golden, dir)
}

// A golden store that was written again would only show that the code reads what it writes.
func TestTheGoldenStoresAreRecorded(t *testing.T) {
	var paths, lines []string
	for _, pattern := range []string{"testdata/golden/*/*", "testdata/[0-9]*/*", "internal/backup/testdata/[0-9]*/*", "mmapdisk/testdata/[0-9]*/*"} {
		found, err := filepath.Glob(pattern)
		blocktest.Must(t, err)
		paths = append(paths, found...)
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		blocktest.Must(t, err)
		lines = append(lines, fmt.Sprintf("%x  %s", sha256.Sum256(content), path))
	}
	blocktest.WantRecorded(t, "testdata/golden.txt", lines)
}

func TestEveryFormatVersionOpens(t *testing.T) {
	for kind, options := range goldenKinds {
		if *goldenVersion != 0 {
			writeGolden(t, fmt.Sprintf("testdata/golden/%d-%s", *goldenVersion, kind), options)
		}
	}
	dirs, _ := filepath.Glob("testdata/golden/*")
	if len(dirs) < len(goldenKinds) {
		t.Fatalf("the golden directories are %q", dirs)
	}
	for _, golden := range dirs {
		t.Run(filepath.Base(golden), func(t *testing.T) {
			_, kind, _ := strings.Cut(filepath.Base(golden), "-")
			dir := t.TempDir()
			blocktest.Snapshot(t, dir, golden)
			if report, err := blockd.Check(t.Context(), dir, goldenKinds[kind]); err != nil || len(report.Damage) > 0 {
				t.Errorf("%+v, %v", report, err)
			}
			s := blocktest.Open(t, dir, goldenKinds[kind])
			if n := s.Stats().Blocks; n != int64(len(goldenBlocks)) {
				t.Errorf("%d blocks", n)
			}
			for id, want := range goldenBlocks {
				blocktest.Must(t, s.View(t.Context(), id, func(got []byte) error {
					if !bytes.Equal(got, want) {
						t.Errorf("%q has other bytes", id)
					}
					return nil
				}))
			}
			if info, err := s.Stat(t.Context(), "expiring"); err != nil || info.Level != blockd.DiskOnly || info.Expires.Year() < 2126 {
				t.Errorf("%+v, %v", info, err)
			}
			blocktest.Must(t, s.Put(t.Context(), "new", nil, blockd.Durable()))
		})
	}
}

// writeCrashedGolden leaves a store whose journal has the mark, and which has recorded a delete
// beside a segment that refused it.
func writeCrashedGolden(t *testing.T, golden string) {
	blocktest.Must(t, os.Mkdir(golden, 0o700))
	r := newRig(t, blockd.Options{}, segmentsOf(64<<10))
	for _, id := range []string{"kept", "deleted"} {
		r.must(r.Put(t.Context(), id, []byte(id), blockd.Durable()))
	}
	r.reopen()
	sealed := r.segmentFiles(r.dir)[0]
	r.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if call.Path == sealed && call.Op == faultfs.Write || call.Op == faultfs.Remove {
			return syscall.EPERM
		}
		return do()
	})
	r.must(r.Delete(t.Context(), "deleted"))
	r.sync()
	r.put("unsaved", 100, forPlain)
	r.kill()
	blocktest.Snapshot(t, golden, r.dir)
}

func TestEveryFormatVersionOpensAfterACrash(t *testing.T) {
	if *goldenVersion != 0 {
		writeCrashedGolden(t, fmt.Sprintf("testdata/%d-crashed", *goldenVersion))
	}
	lists, _ := filepath.Glob("testdata/*-crashed/*.dead")
	if len(lists) == 0 {
		t.Fatal("no golden store has a list of the dead")
	}
	for _, list := range lists {
		inFakeTime(t, func(t *testing.T) {
			var log logBuffer
			r := newRig(t, blockd.Options{Logger: log.logger()}, func(r *rig) { blocktest.Snapshot(t, r.dir, filepath.Dir(list)) })
			synctest.Wait() // The log is written in the background.
			if log.has("journal") {
				t.Errorf("the log has:\n%s", &log.text)
			}
			r.wantError(r.syncPlain(), verdict.ErrLost)
			r.must(r.syncPlain())
			r.wantError(r.read("deleted"), blockd.ErrNotFound)
			r.must(r.View(t.Context(), "kept", func(got []byte) error {
				if string(got) != "kept" {
					t.Errorf("got %q", got)
				}
				return nil
			}))
		})
	}
}
