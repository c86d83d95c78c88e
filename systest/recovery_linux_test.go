//go:build system

package systest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

func (f *fleet) wipeEtcd() {
	f.killEtcd()
	for _, e := range f.etcd {
		e.Replace("")
	}
}

func (f *fleet) awaitReady(nodes ...*member) {
	blocktest.Eventually(f.t, "they are ready", func() bool {
		return !slices.ContainsFunc(nodes, func(m *member) bool {
			status, _ := m.get(f.t, "/readyz")
			return status != http.StatusOK
		})
	})
}

// valueOf returns what an id holds, or "" for no block.
func valueOf(t *testing.T, c *client.Client, id string) (value string) {
	err := c.View(t.Context(), id, func(b []byte) error {
		value = string(b)
		return nil
	})
	if err != nil && (!errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrUnavailable)) {
		t.Fatal(err)
	}
	return value
}

// A writer has ids of its own, and knows what each may hold.
type writer struct {
	name    string
	allowed map[string][]string
}

// write goes on until a call fails, which may then have happened or not.
func (w *writer) write(ctx context.Context, c *client.Client, random *rand.Rand, done *atomic.Int64) {
	for err := error(nil); err == nil; done.Add(1) {
		id, value := fmt.Sprint(w.name, "/", random.IntN(50)), ""
		if random.IntN(4) == 0 {
			if err = c.Delete(ctx, id); errors.Is(err, blockd.ErrNotFound) {
				err = nil
			}
			if err == nil { // it has reached its holders once a sync has returned
				w.allowed[id] = append(w.allowed[id], "")
				err = c.Sync(ctx)
			}
		} else {
			value = fmt.Sprint(random.Uint64(), strings.Repeat(".", random.IntN(20_000)))
			err = c.Put(ctx, id, []byte(value), blockd.Durable(), blockd.WithTTL(time.Hour))
		}
		switch {
		case err == nil:
			w.allowed[id] = []string{value}
		case w.allowed[id] == nil:
			w.allowed[id] = []string{"", value}
		default:
			w.allowed[id] = append(w.allowed[id], value)
		}
	}
}

func TestEveryDurableBlockOutlivesEtcd(t *testing.T) {
	t.Logf("-seed %d", *seed)
	f := startFleet(t, "--memory", "32m", "--lease", "2s")
	var writers [12]writer
	var running sync.WaitGroup
	var done atomic.Int64
	for i := range writers {
		c, err := client.Dial(t.Context(), f.nodes[i%3].URL, client.Options{Retries: -1})
		must(t, err)
		defer c.Close()
		writers[i] = writer{fmt.Sprint(i), map[string][]string{}}
		running.Go(func() { writers[i].write(t.Context(), c, rand.New(rand.NewPCG(*seed, uint64(i))), &done) })
	}
	blocktest.Eventually(t, "much has been written", func() bool { return done.Load() > 1500 })
	f.wipeEtcd()
	for _, m := range f.nodes {
		m.Kill()
	}
	running.Wait()
	etcdtest.ResumeAll(f.etcd)

	if r := daemontest.Run(t, f.command(f.nodes[0])); r.Code != 1 || !strings.Contains(r.Stderr, "--recover") {
		t.Errorf("without the flag: %+v", r)
	}
	lost, left := f.nodes[0], f.nodes[1:]
	for _, m := range left {
		f.start(m, "--recover")
	}
	blocktest.Eventually(t, "it names the node that it awaits", func() bool {
		_, reason := left[0].get(t, "/readyz")
		return strings.Contains(reason, "awaits n0:")
	})
	if r := daemontest.Run(t, daemontest.Command(t, "drain", lost.name, "--force", "--server", left[0].URL)); r.Code != 0 {
		t.Fatalf("%+v", r)
	}
	f.awaitReady(left...)
	if r := daemontest.Run(t, daemontest.Command(t, "status", "--server", left[0].URL)); !strings.Contains(r.Stdout, "recovery found ") {
		t.Errorf("%+v", r)
	}

	c, present := left[1].Client(), 0
	for _, w := range writers {
		for id, allowed := range w.allowed {
			value := valueOf(t, c, id)
			if !slices.Contains(allowed, value) {
				t.Errorf("%s holds %.30q, and not one of %.30q", id, value, allowed)
			}
			if value == "" {
				continue
			}
			present++
			if info, err := c.Stat(t.Context(), id); err != nil || time.Until(info.Expires) < 50*time.Minute {
				t.Errorf("%s: %+v, %v", id, info, err)
			}
		}
	}
	if t.Logf("%d calls, %d blocks: %+v", done.Load(), present, left[0].status(t).Recovery); present < 200 {
		t.Error("that is too few")
	}
}

func TestAClusterIsUpgradedFromTheFirstReleaseNodeByNode(t *testing.T) {
	_, first := daemontest.FirstRelease(t)
	f := newFleet(t, "--memory", "32m", "--lease", "2s")
	for range 3 {
		m := f.add()
		m.program = first
		f.start(m)
	}
	want := map[string]string{}
	check := func(nodes ...*member) {
		t.Helper()
		for _, m := range nodes {
			c := m.Client()
			for id, value := range want {
				if got := valueOf(t, c, id); got != value {
					t.Fatalf("%s has %q for %s, and not %q", m.name, got, id, value)
				}
			}
		}
	}
	held := func(nodes ...*member) (replicas, blocks int64) {
		for _, m := range nodes {
			stats, err := m.Client().Stats(t.Context())
			must(t, err)
			replicas += stats.Blocks
		}
		for _, value := range want {
			blocks += int64(min(len(value), 1))
		}
		return replicas, blocks
	}
	awaitCount := func(nodes ...*member) {
		t.Helper()
		blocktest.Eventually(t, "each block has two replicas", func() bool {
			time.Sleep(100 * time.Millisecond)
			replicas, blocks := held(nodes...)
			return replicas == 2*blocks
		})
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	work := func() {
		t.Helper()
		for _, m := range f.nodes {
			c := m.Client()
			for range 30 {
				id, value := fmt.Sprint(random.IntN(60)), fmt.Sprint(random.Uint64())
				if want[id] != "" && random.IntN(3) == 0 {
					value = ""
					must(t, c.Delete(t.Context(), id))
				} else {
					must(t, c.Put(t.Context(), id, []byte(value), blockd.WithTTL(time.Hour)))
				}
				want[id] = value
			}
			must(t, c.Sync(t.Context()))
		}
		check(f.nodes...)
		awaitCount(f.nodes...)
	}
	awaitMembers := func() {
		blocktest.Eventually(t, "all are members", func() bool {
			return !slices.ContainsFunc(f.nodes[0].status(t).Nodes, func(m cluster.Member) bool { return !m.Live })
		})
	}
	work()
	for i, m := range f.nodes {
		m.Stop()
		m.program = ""
		f.start(m)
		awaitMembers()
		work()
		// The next node dies once, under a leader of either release.
		victim, others := f.nodes[(i+1)%3], []*member{m, f.nodes[(i+2)%3]}
		victim.Kill()
		awaitCount(others...)
		check(others...)
		f.start(victim)
		awaitMembers()
		awaitCount(f.nodes...)
	}

	must(t, f.nodes[0].Client().Sync(t.Context()))
	f.wipeEtcd()
	etcdtest.ResumeAll(f.etcd)
	for _, m := range f.nodes {
		m.Wait() // or it might join the recovery that another has begun
	}
	for _, m := range f.nodes {
		f.start(m, "--recover")
	}
	f.awaitReady(f.nodes...)
	check(f.nodes...)
	for info, err := range f.nodes[0].Client().List(t.Context(), "") {
		if err != nil || info.Expires.IsZero() || want[info.ID] == "" {
			t.Errorf("%+v, %v", info, err)
		}
	}
}

func TestDirectoriesOfTheFirstReleaseAreRecovered(t *testing.T) {
	_, first := daemontest.FirstRelease(t)
	f := newFleet(t, "--memory", "32m", "--lease", "2s")
	for range 3 {
		m := f.add()
		m.program = first
		f.start(m)
	}
	c := f.nodes[0].Client()
	for i := range 50 {
		must(t, c.Put(t.Context(), fmt.Sprint(i), blocktest.Data(uint64(i), 10_000)))
	}
	must(t, errors.Join(c.Put(t.Context(), "twice", []byte("old"), blockd.WithReplicas(3)), c.Sync(t.Context())))
	f.nodes[2].Kill()
	blocktest.Eventually(t, "it is replaced", func() bool { return c.Put(t.Context(), "twice", []byte("new"), blockd.Durable()) == nil })
	f.wipeEtcd()
	f.nodes[0].Kill()
	f.nodes[1].Kill()
	etcdtest.ResumeAll(f.etcd)
	for _, m := range f.nodes {
		m.program = ""
		f.start(m, "--recover")
	}
	blocktest.Eventually(t, "all have been heard", func() bool {
		s := f.nodes[0].status(t)
		return len(s.Nodes) == 3 && s.Etcd.State == "up" && s.Recovery.Ambiguous == 1
	})
	f.awaitReady(f.nodes...)
	c = f.nodes[1].Client()
	for i := range 50 {
		must(t, readsAs(t, c, fmt.Sprint(i), blocktest.Stream(uint64(i), 10_000)))
	}
	var versions []string
	for info, err := range c.List(t.Context(), "twice") {
		must(t, err)
		versions = append(versions, valueOf(t, c, info.ID))
	}
	if slices.Sort(versions); !slices.Equal(versions, []string{"new", "old"}) {
		t.Errorf("it has kept %q", versions)
	}
}
