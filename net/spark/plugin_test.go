package spark

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/spark/internal/runs"
)

func (f *fixture) put(id string, content []byte, options ...blockd.PutOption) {
	f.t.Helper()
	must(f.t, f.store.Put(f.t.Context(), id, content, options...))
}

// run returns a run with a lease of a minute and the maps 5 and 6, whose blocks are as an executor's.
func (f *fixture) run(app string) sparktest.Run {
	r := sparktest.NewRun()
	f.put(r.MarkID(), r.Mark(app, 60))
	f.put(r.OutputID(0, 5), sparktest.Output([]byte("aaa"), nil, []byte("cccc")))
	f.put(r.OutputID(0, 6), sparktest.Output([]byte("x"), []byte("yy"), []byte("zzz")))
	return r
}

func (f *fixture) ids() (ids []string) {
	for info, err := range f.store.List(f.t.Context(), "") {
		must(f.t, err)
		ids = append(ids, info.ID)
	}
	return ids
}

func withoutDirs(s *setup) { s.Dirs = []string{} }

func TestOutputsAreServedAsTheModelSays(t *testing.T) {
	for name, options := range map[string]blockd.Options{
		"plain":      {},
		"compressed": {Compression: blockd.CompressionS2},
		"encrypted":  {Key: bytes.Repeat([]byte{7}, blockd.KeySize)},
	} {
		t.Run(name, func(t *testing.T) {
			options.Memory = testLimit
			f := start(t, withoutDirs, withSecret, func(s *setup) { s.store = options })
			const maps, reducers = 6, 150 // an index has three pages
			r, random := f.run("app"), rand.New(rand.NewPCG(1, 2))
			model := make([][][]byte, maps)
			write := func(m int) {
				model[m] = make([][]byte, reducers)
				for i := range model[m] {
					model[m][i] = bytes.Repeat(blocktest.Data(random.Uint64(), 10), []int{0, 1, 30, 5000}[random.IntN(4)])
				}
				f.put(r.OutputID(1, int64(m)), sparktest.Output(model[m]...), blockd.WithLevel([]blockd.Level{blockd.DiskOnly, blockd.MemoryAndDisk}[m%2]))
			}
			for m := range model {
				write(m)
			}
			c := f.login(r.App)
			for i := range 200 {
				m, from := random.IntN(maps), random.IntN(reducers)
				to := from + random.IntN(min(reducers-from, 70)+1)
				if i%40 == 39 { // what is cached of the old version must not be used
					write(m)
				}
				wantBlocks(t, c, r.FetchReducer(1, int64(m), 1, from), string(model[m][from]))
				wantBlocks(t, c, r.Fetch(1, []int64{int64(m)}, [][]int{{from, to}}, true), string(bytes.Join(model[m][from:to], nil)))
			}
			if s := f.Stats(); s.IndexMisses > 50 || s.IndexHits < 750 || s.MemoryUsed == 0 || name != "compressed" && (s.SendfileBytes > 0) != (name == "plain") {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestOnlyMarkedRunsAreServedOrDeleted(t *testing.T) {
	f := start(t)
	output := sparktest.Output([]byte("private"))
	named := func(name string) sparktest.Run {
		return sparktest.Run{Executor: sparktest.Executor{App: name, ID: "1"}}
	}
	other := sparktest.NewRun()
	marks := []func(sparktest.Run) []byte{
		nil,
		func(sparktest.Run) []byte { return []byte("a user's own") },
		func(sparktest.Run) []byte { return other.Mark("app", 1) },
		func(r sparktest.Run) []byte { return r.Mark("app", 0) },
		func(r sparktest.Run) []byte { return r.Mark(strings.Repeat("a", 5000), 1) },
		func(r sparktest.Run) []byte { return bytes.Replace(r.Mark("app", 1), []byte(":1,"), []byte(":2,"), 1) },
	}
	var all []sparktest.Run
	for _, mark := range marks {
		r := sparktest.NewRun()
		if all = append(all, r); mark != nil {
			f.put(r.MarkID(), mark(r))
		}
	}
	for _, name := range []string{"x", "blockd-x", "blockd-" + strings.Repeat("A", 32), "blockd-" + strings.Repeat("a", 33)} {
		r := named(name)
		all = append(all, r)
		f.put(r.MarkID(), r.Mark("app", 1))
	}
	for _, r := range all {
		f.put(r.OutputID(0, 0), output)
	}
	before := f.ids()

	collector := runs.NewCollector(f.runs.Load(), slog.Default())
	for range 3 {
		must(t, collector.Collect(t.Context(), time.Hour))
	}
	for _, r := range all {
		wantFailure(t, errorOf(f.dial().Blocks(r.FetchReducer(0, 0, 1, 0), toMemory)), r.App)
		blocktest.WantError(t, errorOf(f.RemoveApp(t.Context(), r.App)), blockd.ErrNotFound)
	}
	blocktest.WantError(t, errorOf(f.RemoveApp(t.Context(), "app")), blockd.ErrNotFound)
	f.wantApps("")
	if after := f.ids(); !slices.Equal(after, before) {
		t.Errorf("of %q, these are left: %q", before, after)
	}
}

func TestAConnectionReadsOnlyTheRunThatItAuthenticatedAs(t *testing.T) {
	f := start(t, withSecret)
	mine, other := f.run("a"), f.run("b")
	wantFailure(t, errorOf(f.dial().Blocks(mine.FetchReducer(0, 5, 1, 0), toMemory)), "has a secret")
	wantFailure(t, errorOf(f.login(mine.App).Blocks(other.FetchReducer(0, 5, 1, 0), toMemory)), "belongs to")
}

func TestLostAndBadOutputsAreRefused(t *testing.T) {
	f := start(t)
	r, c, good := f.run("app"), f.dial(), sparktest.Output([]byte("abc"))
	wantFailure(t, errorOf(c.Blocks(r.FetchReducer(0, 5, 1, 3), toMemory)), "has 3 reducers")
	wantFailure(t, errorOf(c.Blocks(r.FetchReducer(0, 5, 1, -1), toMemory)), "has 3 reducers")
	wantFailure(t, errorOf(c.Blocks(r.Open("rdd_2_0"), toMemory)), "no cached blocks")
	for _, bad := range []struct {
		content []byte
		want    string
	}{
		{nil, "not an output"},
		{good[:7], "not an output"},
		{good[:23], "not an output"},
		{append([]byte("BSO\x02"), good[4:]...), "not an output"},
		{good[:len(good)-1], "its index names"},
		{sparktest.Encode(good[:8], int64(-1), int64(1), []byte("a")), "its index names"},
	} {
		f.put(r.OutputID(1, 0), bad.content)
		wantFailure(t, errorOf(c.Blocks(r.FetchReducer(1, 0, 1, 0), toDisk)), bad.want)
	}

	wantBlocks(t, c, r.FetchReducer(0, 5, 2, 2), "cccc", "zzz")
	must(t, f.store.Delete(t.Context(), r.OutputID(0, 5)))
	got, err := c.Blocks(r.FetchReducer(0, 5, 2, 2), toMemory)
	if wantFailure(t, err, "not found"); !slices.Equal(got, []string{"", "zzz"}) {
		t.Errorf("got %q", got)
	}
}

func TestADamagedOutputIsNeverDelivered(t *testing.T) {
	f := start(t)
	r, data := f.run("app"), blocktest.Data(1, 300<<10)
	f.put(r.OutputID(1, 0), sparktest.Output(data), blockd.WithLevel(blockd.DiskOnly), blockd.Durable())
	blocktest.Flip(t, f.dir+"/store", data, 200<<10)
	wantClosed(t, errorOf(f.dial().Blocks(r.FetchReducer(1, 0, 1, 0), toMemory)))
	wantFailure(t, errorOf(f.dial().Blocks(r.FetchReducer(1, 0, 1, 0), toMemory)), "not found")
}

func FuzzOutput(f *testing.F) {
	f.Add(sparktest.Output([]byte("a"), nil, []byte("bc")), int64(1), int64(3))
	f.Add([]byte("BSO\x01\xff\xff\xff\xff"), int64(0), int64(1<<32-1))
	store, r := blocktest.Open(f, f.TempDir(), blockd.Options{Memory: testLimit}), sparktest.NewRun()
	must(f, store.Put(f.Context(), r.MarkID(), r.Mark("app", 60)))
	service, err := New(f.Context(), store, Options{})
	must(f, err)
	f.Fuzz(func(t *testing.T, content []byte, from, to int64) {
		must(t, store.Put(t.Context(), r.OutputID(0, 0), content))
		span, err := service.runs.Load().Open(t.Context(), runs.Output{Run: r.App}, from, to)
		if err != nil {
			blocktest.WantError(t, err, runs.ErrLost)
			return
		}
		defer span.Close()
		must(t, span.Read(t.Context(), make([]byte, span.Size()), 0))
	})
}

// A troubledCluster is a store whose reads can be made to fail, and which can claim to be full.
type troubledCluster struct {
	*blockd.Store
	trouble atomic.Pointer[error]
	full    atomic.Bool
	asked   atomic.Int64 // whether it takes puts
}

func (c *troubledCluster) TakesPuts() bool {
	c.asked.Add(1)
	return !c.full.Load()
}

func (c *troubledCluster) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	if err := c.trouble.Load(); err != nil {
		return nil, *err
	}
	return c.Store.Get(ctx, id, options...)
}

func TestPassingTroubleWithOutputsClosesTheConnection(t *testing.T) {
	f := start(t, func(s *setup) { s.InCluster = true })
	r, cluster := f.run("app"), &troubledCluster{Store: f.store}
	fetch := r.FetchReducer(0, 5, 1, 0)
	wantClosed(t, errorOf(f.dial().Blocks(fetch, toMemory)))
	f.wantLog("yet to join")
	f.Attach(cluster)
	for range 2 { // first at the mark, and then at the output
		for _, err := range []error{
			blockd.ErrUnavailable, errors.Join(blockd.ErrNotFound, blockd.ErrUnavailable), blockd.ErrNoMemory,
			&fs.PathError{Op: "open", Path: "segment", Err: syscall.EACCES},
		} {
			cluster.trouble.Store(&err)
			wantClosed(t, errorOf(f.dial().Blocks(fetch, toMemory)))
		}
		cluster.trouble.Store(nil)
		wantBlocks(t, f.dial(), fetch, "aaa")
	}
}

func TestARunLastsAsLongAsItsLease(t *testing.T) {
	f := start(t)
	renewed, pulsed, killed, ended := f.run("renewed"), f.run("pulsed"), f.run("killed"), f.run("ended")
	collector := runs.NewCollector(f.runs.Load(), slog.New(slog.DiscardHandler))
	pass := func(time time.Duration) {
		f.put(renewed.MarkID(), renewed.Mark("renewed", 60))
		f.put(pulsed.MarkID()+"/pulse", nil, blockd.WithLevel(blockd.MemoryOnly))
		must(t, collector.Collect(t.Context(), time))
	}
	pass(time.Hour) // time before the first look does not count
	must(t, errorOf(f.RemoveApp(t.Context(), "ended")))
	f.put(ended.OutputID(0, 7), sparktest.Output([]byte("late")))
	pass(59 * time.Second)
	f.wantApps("killed:0:2:93 pulsed:0:2:93 renewed:0:2:93")
	wantBlocks(t, f.dial(), killed.FetchReducer(0, 5, 1, 0), "aaa")

	pass(time.Second)
	pass(time.Hour)
	f.wantApps("pulsed:0:2:93 renewed:0:2:93")
	wantFailure(t, errorOf(f.dial().Blocks(killed.FetchReducer(0, 5, 1, 0), toMemory)), "has ended")

	must(t, collector.Collect(t.Context(), time.Minute))
	if left := f.ids(); len(left) > 0 {
		t.Errorf("left: %q", left)
	}
}

func TestTheServiceCollectsByItself(t *testing.T) {
	f := start(t, sweepOften)
	r := sparktest.NewRun()
	f.put(r.OutputID(0, 0), sparktest.Output([]byte("a")))
	f.put(r.MarkID(), r.Mark("app", 1))
	f.wantLog("a Spark driver that has gone")
	blocktest.Eventually(t, "all is deleted", func() bool { return len(f.ids()) == 0 })
}

func TestNoLeaseRunsOutWhileTheClusterTakesNoPuts(t *testing.T) {
	f := start(t, sweepOften, func(s *setup) { s.InCluster = true })
	r, cluster := sparktest.NewRun(), &troubledCluster{Store: f.store}
	f.put(r.OutputID(0, 0), sparktest.Output([]byte("a")))
	f.put(r.MarkID(), r.Mark("app", 1))
	cluster.full.Store(true)
	f.Attach(cluster)
	const looksInALease = 200
	blocktest.Eventually(t, "more than a lease has passed", func() bool { return cluster.asked.Load() > looksInALease+20 })
	if ids := f.ids(); len(ids) != 2 {
		t.Fatalf("left: %q", ids)
	}
	cluster.full.Store(false)
	blocktest.Eventually(t, "all is deleted", func() bool { return len(f.ids()) == 0 })
}

func TestRunsAreListedAndRemoved(t *testing.T) {
	f := start(t)
	f.executor("b", "1")
	f.run("a")
	f.run("a") // another attempt of the driver
	named, nameless := f.run("c"), f.run("")
	f.wantApps(fmt.Sprintf("a:0:2:93 a:0:2:93 b:1:5:82 %s:0:2:93 c:0:2:93", nameless.App))
	for id, outputs := range map[string]int64{"a": 4, named.App: 2, nameless.App: 2} {
		if a, err := f.RemoveApp(t.Context(), id); err != nil || a.Files != outputs || a.Run == "" {
			t.Errorf("%s: removed %+v, error %v", id, a, err)
		}
	}
	if f.wantApps("b:1:5:82"); len(f.ids()) > 0 {
		t.Errorf("left: %q", f.ids())
	}
}
