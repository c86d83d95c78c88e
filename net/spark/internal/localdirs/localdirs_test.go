package localdirs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/spark/internal/indexcache"
)

// The units of the index cache.
const shardSize, slotSize, pageOffsets = 64 << 10, 512, 62

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// A fixture is an executor with one directory, a root above it, and Files.
type fixture struct {
	*Files
	sparktest.Executor
	t      *testing.T
	root   string
	layout *Layout
	held   atomic.Int64 // bytes of index memory
}

type heapMemory struct {
	bytes []byte
	held  *atomic.Int64
}

func (m heapMemory) Bytes() []byte { return m.bytes }
func (m heapMemory) Free()         { m.held.Add(-int64(len(m.bytes))) }

func newFixture(t *testing.T) *fixture { return newFixtureWith(t, shardSize) }

func newFixtureWith(t *testing.T, indexBytes int64) *fixture {
	f := &fixture{t: t, root: t.TempDir()}
	f.Dirs = []string{filepath.Join(f.root, "app", "blockmgr")}
	roots, err := NewRoots([]string{f.root})
	must(t, err)
	f.layout, err = roots.Layout(f.Dirs, sparktest.Subdirs)
	must(t, err)
	f.Files = New(Options{Descriptors: 4, Indexes: indexcache.New(indexBytes, func(n int) (indexcache.Memory, error) {
		f.held.Add(int64(n))
		return heapMemory{[]byte(strings.Repeat("x", n)), &f.held}, nil
	})})
	t.Cleanup(func() {
		f.Trim()
		f.indexes.Close()
		if f.held.Load() != 0 {
			t.Errorf("%d bytes are still held", f.held.Load())
		}
	})
	return f
}

func (f *fixture) Stats() (hits, misses, open int64) {
	hits, misses = f.indexes.Stats()
	return hits, misses, f.Descriptors()
}

func (f *fixture) block(mapID, from, to int64) (string, error) {
	span, err := f.Shuffle(f.t.Context(), f.layout, MapOutput{0, mapID}, from, to)
	if err != nil {
		return "", err
	}
	defer span.Close()
	b := make([]byte, span.Size())
	if span.Size() > 0 {
		err = span.Read(f.t.Context(), b, 0)
	}
	return string(b), err
}

func (f *fixture) want(want string) {
	f.t.Helper()
	if got, err := f.block(0, 1, 2); got != want || (want == "") != Lasting(err) {
		f.t.Fatalf("got %q and the error %v, want %q", got, err, want)
	}
}

// warm writes map 0 and gets both of its files cached.
func (f *fixture) warm() {
	f.t.Helper()
	must(f.t, f.WriteMap(0, 0, []byte("a"), []byte("bcd")))
	time.Sleep(settleTime)
	f.want("bcd")
	f.want("bcd")
	if hits, misses, open := f.Stats(); hits != 1 || misses != 1 || open != 1 {
		f.t.Fatalf("%d hits, %d misses, %d descriptors", hits, misses, open)
	}
}

// The paths are those at which Spark 4.1.2 looked.
func TestLocate(t *testing.T) {
	l, err := Roots{"/"}.Layout([]string{"/a0", "//a1/"}, 64)
	must(t, err)
	for _, want := range []string{
		"/a1/13/shuffle_0_5_0.data", "/a1/3a/shuffle_0_5_0.index", "/a1/13/shuffle_0_5_0.checksum.ADLER32",
		"/a0/3d/shuffle_0_6_0.data", "/a0/05/shuffle_0_6_0.index", "/a0/0b/rdd_2_0",
		"/a0/26/shuffle_12_3456789012_0.data", "/a0/0d/rdd_1234_567",
		"/a0/00/polygenelubricants", // its hash is the least int32
	} {
		if got := l.locate(filepath.Base(want)).path; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDirectoriesMustLieUnderARoot(t *testing.T) {
	top := t.TempDir()
	root, alias := top+"/root", top+"/alias"
	must(t, os.MkdirAll(root+"/a", 0o700), os.Mkdir(top+"/root2", 0o700), os.Symlink(root, alias),
		os.Symlink(top+"/root2", root+"/out"), os.Symlink("a", root+"/in"), os.WriteFile(root+"/file", nil, 0o600))
	roots, err := NewRoots([]string{alias})
	must(t, err)
	resolved, err := filepath.EvalSymlinks(root)
	must(t, err)
	for dir, ok := range map[string]bool{
		alias: true, alias + "/a/": true, resolved + "/a": true, resolved + "/not/yet": true,
		top: false, resolved + "2": false, alias + "/../root2": false, alias + "/a/../a": false, "root/a": false, "": false,
		alias + "/out": false, alias + "/out/deeper": false, alias + "/in": false, alias + "/file": false, alias + "/a\x00": false,
	} {
		l, err := roots.Layout([]string{alias, dir}, 64)
		if err == nil {
			err = l.Check()
		}
		if ok != (err == nil) || !ok && !Lasting(err) {
			t.Errorf("%q: %v", dir, err)
		}
	}
}

func TestNoLinkIsFollowed(t *testing.T) {
	for name, plant := range map[string]func(f *fixture, path, elsewhere string) error{
		"link":      func(_ *fixture, path, elsewhere string) error { return os.Symlink(elsewhere, path) },
		"hard link": func(_ *fixture, path, elsewhere string) error { return os.Link(elsewhere, path) },
		"pipe":      func(_ *fixture, path, _ string) error { return unix.Mkfifo(path, 0o600) },
		"directory": func(_ *fixture, path, _ string) error { return os.Mkdir(path, 0o700) },
		"link within the root": func(f *fixture, path, _ string) error {
			return errors.Join(os.WriteFile(f.root+"/keytab", make([]byte, 64), 0o600), os.Symlink("../../../keytab", path))
		},
		"linked subdirectory": func(_ *fixture, path, elsewhere string) error {
			return errors.Join(os.RemoveAll(filepath.Dir(path)), os.Symlink(filepath.Dir(elsewhere), filepath.Dir(path)))
		},
	} {
		for _, file := range []string{"shuffle_0_0_0.data", "shuffle_0_0_0.index"} {
			t.Run(name+" for "+file, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				f.warm()
				elsewhere := filepath.Join(t.TempDir(), file)
				must(t, os.Rename(f.Path(file), elsewhere), plant(f, f.Path(file), elsewhere))
				f.want("")
				if _, err := f.Files.Remove(t.Context(), f.layout, file); err != nil && !Lasting(err) {
					t.Error(err)
				}
				_, err := f.Clear(t.Context(), []*Layout{f.layout})
				must(t, err, unix.Access(elsewhere, unix.R_OK))
			})
		}
	}
}

func TestCachesNoticeChanges(t *testing.T) {
	const data, index = "shuffle_0_0_0.data", "shuffle_0_0_0.index"
	replace := func(f *fixture, name string, content []byte) error {
		return errors.Join(os.WriteFile(f.root+"/new", content, 0o600), os.Rename(f.root+"/new", f.Path(name)))
	}
	offsets := func(a, b int64) []byte { return sparktest.Encode(int64(0), a, b) }
	for name, c := range map[string]struct {
		change func(*fixture) error
		want   string
	}{
		"data replaced":   {func(f *fixture) error { return replace(f, data, []byte("wxyz")) }, "xyz"},
		"index replaced":  {func(f *fixture) error { return replace(f, index, offsets(2, 4)) }, "cd"},
		"both rewritten":  {func(f *fixture) error { return f.WriteMap(0, 0, []byte("wxy"), []byte("z")) }, "z"},
		"data deleted":    {func(f *fixture) error { return os.Remove(f.Path(data)) }, ""},
		"index deleted":   {func(f *fixture) error { return os.Remove(f.Path(index)) }, ""},
		"directory moved": {func(f *fixture) error { return os.Rename(f.Dirs[0], f.root+"/moved") }, ""},
		"data cut short":  {func(f *fixture) error { return os.Truncate(f.Path(data), 3) }, ""},
		"index cut short": {func(f *fixture) error { return os.Truncate(f.Path(index), 23) }, ""},
		"negative offset": {func(f *fixture) error { return f.Write(index, offsets(-1, 2)) }, ""},
		"falling offsets": {func(f *fixture) error { return f.Write(index, offsets(3, 2)) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.warm()
			must(t, c.change(f))
			f.want(c.want)
		})
	}
}

// There are more pages and more files than the caches hold.
func TestRandomRangesMatchAModel(t *testing.T) {
	const maps, reducers = 40, 5*pageOffsets + 3
	f := newFixture(t)
	var model [maps][]string
	for m := range model {
		var blocks [][]byte
		for r := range reducers {
			model[m] = append(model[m], strings.Repeat(fmt.Sprint(m, r, ";"), (m+r)%3))
			blocks = append(blocks, []byte(model[m][r]))
		}
		must(t, f.WriteMap(0, int64(m), blocks...))
	}
	time.Sleep(settleTime)
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for i := range 3000 {
				m, from := random.Int64N(maps), random.Int64N(reducers+2)-1
				to := from + random.Int64N(3)*random.Int64N(pageOffsets)
				got, err := f.block(m, from, to)
				if valid := from >= 0 && to <= reducers; valid == Lasting(err) || valid && got != strings.Join(model[m][from:to], "") {
					t.Errorf("seed %d: map %d from %d to %d: %q, error %v", seed, m, from, to, got, err)
					return
				}
				if i == 1000 {
					f.Trim()
					f.indexes.Trim()
				}
			}
		})
	}
	readers.Wait()
	if hits, misses, open := f.Stats(); hits == 0 || misses == 0 || open > 4 || f.held.Load() != shardSize {
		t.Errorf("%d hits, %d misses, %d descriptors, %d bytes", hits, misses, open, f.held.Load())
	}
}

func TestTheIndexCacheGrowsAsFarAsItMust(t *testing.T) {
	const pages = 1000
	f := newFixtureWith(t, 1024*shardSize)
	must(t, f.WriteMap(0, 0, make([][]byte, pages*pageOffsets)...))
	time.Sleep(settleTime)
	rounds := make([]int64, 40)
	for i := range rounds {
		_, before, _ := f.Stats()
		for page := range int64(pages) {
			_, err := f.block(0, page*pageOffsets, page*pageOffsets+1)
			must(t, err)
		}
		_, after, _ := f.Stats()
		rounds[i] = after - before
	}
	// The table may double in any round, which then misses half of its pages.
	if misses := slices.Sorted(slices.Values(rounds[31:]))[4]; misses > pages/10 || f.held.Load() > 8*pages*slotSize {
		t.Errorf("the median of the last 9 rounds had %d misses, with %d bytes", misses, f.held.Load())
	}
}

func TestGone(t *testing.T) {
	f := newFixture(t)
	for _, step := range []struct {
		err  func() error
		gone bool
	}{
		{func() error { return os.MkdirAll(f.Dirs[0], 0o700) }, false},
		{func() error { return os.RemoveAll(f.root + "/app") }, true},
		{func() error { return os.Remove(f.root) }, false},
	} {
		must(t, step.err())
		if f.layout.Gone() != step.gone {
			t.Fatalf("want gone to be %t", step.gone)
		}
	}
}

// FuzzName checks that a name that passes stays in its subdirectory.
func FuzzName(f *testing.F) {
	for _, name := range []string{"rdd_1_2", "rdd_1_2\n", "shuffle_0_1_0.checksum.CRC32C", "shuffle_0_1_0.checksum./../x", "../rdd_1_2"} {
		f.Add(name)
	}
	e := sparktest.Executor{Dirs: []string{"/a", "/b", "/c"}}
	l, _ := Roots{"/"}.Layout(e.Dirs, sparktest.Subdirs)
	f.Fuzz(func(t *testing.T, name string) {
		if path := l.locate(name).path; CheckName(name) == nil && (path != e.Path(name) || strings.Count(path, "/") != 3 || strings.ContainsAny(name, "\n\x00")) {
			t.Fatalf("%q lies at %q", name, path)
		}
	})
}
