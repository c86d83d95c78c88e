package tree_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/tree"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

var must = blocktest.Must

type watcher struct {
	planned, advanced int64
	skipped           []string
}

func (w *watcher) Planned(n int64)              { w.planned = n }
func (w *watcher) Advanced(n int64)             { w.advanced += n }
func (w *watcher) Skipped(name string, _ error) { w.skipped = append(w.skipped, name) }

func (w *watcher) want(t *testing.T, skipped ...string) {
	t.Helper()
	slices.Sort(w.skipped)
	if !slices.Equal(w.skipped, skipped) || w.advanced != w.planned {
		t.Errorf("advanced %d of %d and skipped %q, want %q", w.advanced, w.planned, w.skipped, skipped)
	}
}

func open(t *testing.T, dir string) *blockd.Store {
	return blocktest.Open(t, dir, blockd.Options{Memory: 16 << 20})
}

func write(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

// wantFiles checks that these are all the regular files below dir.
func wantFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var content []byte
			content, err = os.ReadFile(filepath.Join(dir, name))
			got[name] = string(content)
		}
		return err
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("files (-want +got):\n%.2000s", diff)
	}
}

func TestRoundTripSkipsWhatIsNoFile(t *testing.T) {
	files := map[string]string{"empty": "", "a b/%?#": "odd", "a/b/c/.hidden": "deep", strings.Repeat("n", 255): "long"}
	for _, size := range []int{64 << 10, 64<<10 + 1, 20 << 20} {
		files[fmt.Sprint(size)] = string(blocktest.Data(1, size))
	}
	from, store := write(t, files), open(t, t.TempDir())
	must(t, os.Symlink("empty", filepath.Join(from, "link")))
	must(t, os.Symlink("..", filepath.Join(from, "a/loop")))
	must(t, syscall.Mkfifo(filepath.Join(from, "pipe"), 0o600))

	var w watcher
	summary, err := tree.Put(t.Context(), store, "p/", from, nil, &w)
	if want := (tree.Summary{Files: len(files), Bytes: w.planned, Skipped: 3}); err != nil || summary != want {
		t.Errorf("put: %+v, %v; want %+v", summary, err, want)
	}
	w.want(t, "a/loop", "link", "pipe")
	for _, prefix := range []string{"p/", "p"} {
		to, w := filepath.Join(t.TempDir(), "new/dir"), new(watcher)
		_, err = tree.Get(t.Context(), store, prefix, to, w)
		must(t, err)
		w.want(t)
		wantFiles(t, to, files)
	}
}

func TestPutGoesOnPastFilesThatItCannotStore(t *testing.T) {
	store := open(t, t.TempDir())
	must(t, store.Put(t.Context(), "kept", []byte("old")))
	var w watcher
	from := write(t, map[string]string{"line\nbreak": "x", "kept": "new", "z": "new"})
	summary, err := tree.Put(t.Context(), store, "", from, nil, &w, blockd.IfAbsent())
	if want := (tree.Summary{Files: 1, Bytes: 3, Skipped: 1, Failed: 1}); err == nil || summary != want {
		t.Errorf("%+v, %v; want %+v and an error", summary, err, want)
	}
	w.want(t, "kept", "line\nbreak")

	must(t, store.Close())
	if _, err := tree.Put(t.Context(), store, "", from, nil, &w); !errors.Is(err, blockd.ErrClosed) {
		t.Errorf("with a closed store: %v", err)
	}
}

func TestGetStaysInsideItsDirectory(t *testing.T) {
	outer, store := write(t, map[string]string{"precious": "old", "target/mine": "old"}), open(t, t.TempDir())
	target := filepath.Join(outer, "target")
	must(t, os.Symlink("..", filepath.Join(target, "up")))
	must(t, os.Symlink("../precious", filepath.Join(target, "link")))
	bad := []string{"p/", "p/.", "p/../precious", "p/" + outer + "/precious", "p/a/../../precious", "p/a//b", "p/dir/", "p/file/below"}
	for _, id := range append(bad, "p/up/precious", "p/link", "p/file") {
		must(t, store.Put(t.Context(), id, []byte("new")))
	}
	var w watcher
	if summary, err := tree.Get(t.Context(), store, "p/", target, &w); err == nil || summary.Files != 2 {
		t.Errorf("%+v, %v", summary, err)
	}
	w.want(t, append(bad, "up/precious")...)
	wantFiles(t, outer, map[string]string{"precious": "old", "target/mine": "old", "target/link": "new", "target/file": "new"})
}

func TestADamagedBlockLeavesTheOldFile(t *testing.T) {
	dir, data := t.TempDir(), blocktest.Data(1, 6<<20)
	store := open(t, dir)
	must(t, store.Put(t.Context(), "damaged", data, blockd.WithLevel(blockd.DiskOnly), blockd.Durable()))
	must(t, store.Put(t.Context(), "sound", []byte("new")))
	blocktest.Flip(t, dir, data, 5<<20)

	to := write(t, map[string]string{"damaged": "old", "sound": "old"})
	var w watcher
	if _, err := tree.Get(t.Context(), store, "", to, &w); err == nil {
		t.Error("no error")
	}
	w.want(t, "damaged")
	wantFiles(t, to, map[string]string{"damaged": "old", "sound": "new"})
	if info, err := os.Stat(filepath.Join(to, "sound")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("a private file that was replaced: %v, %v", info, err)
	}
}

func TestPutFileGivesUpOnASilentPipe(t *testing.T) {
	r, w, err := os.Pipe()
	must(t, err)
	defer r.Close()
	defer w.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	store := open(t, t.TempDir())
	if _, err := tree.PutFile(ctx, store, "a", r, func(int64) {}); !errors.Is(err, context.DeadlineExceeded) || store.Stats().Blocks != 0 {
		t.Errorf("%v, with %d blocks", err, store.Stats().Blocks)
	}
}

// staleOnly is a store whose other reads fail.
type staleOnly struct{ *blockd.Store }

func (s staleOnly) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	if !backend.Apply(options).Stale {
		return nil, blockd.ErrUnavailable
	}
	return s.Store.Get(ctx, id)
}

func TestGetPassesOnItsOptions(t *testing.T) {
	store, to := open(t, t.TempDir()), t.TempDir()
	must(t, store.Put(t.Context(), "a", []byte("old")))
	_, err := tree.Get(t.Context(), staleOnly{store}, "", to, new(watcher), blockd.Stale())
	must(t, err)
	wantFiles(t, to, map[string]string{"a": "old"})
}
