//go:build system

package systest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/zeebo/xxh3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
)

var (
	faultRounds = flag.Int("fault-rounds", 1, "how often to go through all kinds of fault in a cluster")
	seed        = flag.Uint64("seed", rand.Uint64(), "seed of the calls and the faults")
)

// A step is a call on one id, which holds a number, or zero for no block.
type step struct {
	id      string
	write   bool
	value   uint64
	unknown bool // it may or may not have happened, and its result says nothing
	existed bool // said a delete
}

var register = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byID := map[string][]porcupine.Operation{}
		for _, op := range history {
			byID[op.Input.(step).id] = append(byID[op.Input.(step).id], op)
		}
		return slices.Collect(maps.Values(byID))
	},
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		switch s := input.(step); {
		case !s.write:
			return state == s.value, state
		case s.value == 0 && !s.unknown:
			return s.existed == (state != uint64(0)), s.value
		default:
			return true, s.value
		}
	},
}

// act makes one random call, and reports whether it belongs in the history.
func act(ctx context.Context, c *client.Client, random *rand.Rand, id string) (s step, counts bool, err error) {
	s = step{id: id, write: random.IntN(2) == 0}
	switch {
	case !s.write:
		err = c.View(ctx, id, func(b []byte) error {
			_, err := fmt.Sscan(string(b[:20]), &s.value)
			return err
		})
	case random.IntN(4) == 0:
		err = c.Delete(ctx, id)
		s.existed = err == nil
	default:
		s.value = random.Uint64() | 1
		err = c.Put(ctx, id, append(fmt.Appendf(nil, "%20d", s.value), make([]byte, random.IntN(100_000))...), blockd.Durable())
	}
	if s.unknown = errors.Is(err, blockd.ErrUnavailable) || errors.Is(err, blockd.ErrClosed) || ctx.Err() != nil && err != nil; s.unknown {
		return s, s.write, nil
	} else if errors.Is(err, blockd.ErrNotFound) {
		err = nil
	}
	return s, true, err
}

func TestHistoriesUnderFaultsAreLinearizable(t *testing.T) {
	t.Logf("-seed %d", *seed)
	f := startFleet(t, "--memory", "32m", "--lease", "2s")
	var (
		mu      sync.Mutex
		history []porcupine.Operation
		era     atomic.Int64 // each fault has ids of its own, or the unknown outcomes would pile up
		callers sync.WaitGroup
		start   = time.Now()
	)
	record := func(ctx context.Context, c *client.Client, random *rand.Rand, id string) (known bool) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		called := time.Since(start)
		s, counts, err := act(ctx, c, random, id)
		op := porcupine.Operation{Input: s, Call: int64(called), Return: int64(time.Since(start))}
		if s.unknown {
			op.Return = math.MaxInt64
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			t.Error(err)
		} else if counts {
			history = append(history, op)
		}
		return !s.unknown
	}
	running, stop := context.WithCancel(t.Context())
	defer callers.Wait()
	defer stop()
	for i := range 6 {
		c, err := client.Dial(t.Context(), f.nodes[i%3].front.Addr, client.Options{Retries: -1})
		must(t, err)
		defer c.Close()
		callers.Go(func() {
			for random := rand.New(rand.NewPCG(*seed, uint64(i))); running.Err() == nil; time.Sleep(2 * time.Millisecond) {
				if !record(running, c, random, fmt.Sprint(max(era.Load()-int64(random.IntN(2)), 0), "/", random.IntN(12))) {
					time.Sleep(500 * time.Millisecond)
				}
			}
		})
	}

	random := rand.New(rand.NewPCG(*seed, 99))
	hold := func(r ...*relay.Relay) func() {
		for _, r := range r {
			r.Hold(true)
		}
		return func() {
			for _, r := range r {
				r.Hold(false)
			}
		}
	}
	isolate := func(members []*etcdtest.Etcd) func() {
		for _, e := range members {
			e.Isolate(true)
		}
		return func() {
			for _, e := range members {
				e.Isolate(false)
			}
		}
	}
	faults := []func(m *member) (heal func()){
		func(m *member) func() { m.Kill(); return func() { f.start(m) } },
		func(m *member) func() { m.Signal(syscall.SIGSTOP); return func() { m.Signal(syscall.SIGCONT) } },
		func(m *member) func() { return hold(m.toEtcd...) },
		func(m *member) func() { return hold(m.front) },
		func(m *member) func() { return hold(append(slices.Clone(m.toEtcd), m.front)...) },
		func(*member) func() { f.killEtcd(); return func() { etcdtest.ResumeAll(f.etcd) } },
		func(*member) func() { return isolate(f.etcd[:1]) },
		func(*member) func() { return isolate(f.etcd[random.IntN(2)+1:][:1]) },
		func(*member) func() { return isolate(f.etcd[:2]) }, // no two can agree
		func(*member) func() { // a rolling restart
			for _, m := range f.nodes {
				m.Stop()
				time.Sleep(300 * time.Millisecond)
				f.start(m)
			}
			return func() {}
		},
		func(*member) func() { // a new node, to which blocks move
			c := f.nodes[1].Client()
			for i := range 40 { // so that there is enough to share out
				blocktest.Eventually(t, "a put works", func() bool { return c.Put(t.Context(), fmt.Sprint("ballast/", i), make([]byte, 50_000)) == nil })
			}
			before := f.moves()
			f.start(f.add())
			return func() {
				blocktest.Eventually(t, "it has been given blocks", func() bool { return f.moves() > before })
			}
		},
	}
	for range *faultRounds {
		for _, i := range random.Perm(len(faults)) {
			time.Sleep(time.Second)
			heal := faults[i](f.nodes[random.IntN(3)])
			time.Sleep(time.Duration(500+random.IntN(4000)) * time.Millisecond)
			heal()
			time.Sleep(2 * time.Second)
			era.Add(1)
		}
	}
	stop()
	callers.Wait()

	// With one node gone for good, every id must still answer, and as the history allows.
	f.nodes[0].Kill()
	c := f.nodes[1].Client()
	for i := range 12 * era.Load() {
		id, s := fmt.Sprint(i/12, "/", i%12), step{}
		called := time.Since(start)
		if err := c.View(t.Context(), id, func(b []byte) error {
			_, err := fmt.Sscan(string(b[:20]), &s.value)
			return err
		}); err != nil && (!errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrUnavailable)) {
			t.Fatal(err)
		}
		s.id = id
		history = append(history, porcupine.Operation{Input: s, Call: int64(called), Return: int64(time.Since(start))})
	}
	unknown := len(slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool { return !op.Input.(step).unknown }))
	result := porcupine.CheckOperationsTimeout(register, history, time.Minute)
	if t.Logf("%d calls, %d with an unknown outcome: %s", len(history), unknown, result); result != porcupine.Ok || len(history) < 500 || unknown == 0 {
		t.Fail()
	}
	read := history[len(history)-1]
	read.Input = step{id: read.Input.(step).id, value: 2} // which nobody wrote
	if porcupine.CheckOperationsTimeout(register, append(history, read), 10*time.Second) == porcupine.Ok {
		t.Error("the check cannot fail")
	}
}

func TestAKilledNodesGiBIsRestoredWithinThirtySeconds(t *testing.T) {
	const blocks, size = 1024, 1 << 20
	f := startFleet(t, "--memory", "64m")
	victim, c := f.nodes[0], f.nodes[1].Client()
	writer := victim.Client()
	blocktest.InParallel(t, 4, func(w int) (err error) {
		for i := w; i < blocks && err == nil; i += 4 {
			err = writer.Put(t.Context(), fmt.Sprint(i), blocktest.Data(uint64(i), size))
		}
		return err
	})
	must(t, c.Sync(t.Context()))
	victim.Kill()
	start := time.Now()
	must(t, errors.Join(c.Delete(t.Context(), "0"), c.Put(t.Context(), "1", []byte("new"))))
	for i, short := 2, true; short; i++ {
		must(t, readsAs(t, c, fmt.Sprint(i%blocks|2), blocktest.Stream(uint64(i%blocks|2), size)))
		short = false
		for info, err := range c.List(t.Context(), "") {
			must(t, err)
			short = short || fmt.Sprint(info.Nodes) != "[n1 n2]"
		}
		if time.Sleep(100 * time.Millisecond); time.Since(start) > 30*time.Second {
			t.Fatal("it takes too long")
		}
	}
	t.Logf("restored after %v", time.Since(start))

	f.start(victim)
	c = victim.Client()
	_, err := c.Stat(t.Context(), "0")
	blocktest.WantError(t, err, blockd.ErrNotFound)
	must(t, readsAs(t, c, "1", strings.NewReader("new")))
	blocktest.Eventually(t, "it has dropped what it had", func() bool { return strings.Contains(victim.Log(), "no longer wanted") })
}

func readsAs(t *testing.T, c *client.Client, id string, want io.Reader) error {
	block, err := c.Get(t.Context(), id)
	if err != nil {
		return err
	}
	defer block.Close()
	got, wanted := xxh3.New(), xxh3.New()
	_, gotErr := block.WriteTo(got)
	_, wantErr := io.Copy(wanted, want)
	if err := errors.Join(gotErr, wantErr); err != nil || got.Sum64() == wanted.Sum64() {
		return err
	}
	return fmt.Errorf("%s has the wrong bytes", id)
}

// counting is an endless block in which every eight bytes are their own offset.
type counting struct{}

func (counting) ReadAt(p []byte, off int64) (int, error) {
	i := 0
	for ; i < len(p) && ((off+int64(i))%8 != 0 || len(p)-i < 8); i++ {
		at := off + int64(i)
		p[i] = byte(at &^ 7 >> (at % 8 * 8))
	}
	for ; len(p)-i >= 8; i += 8 {
		binary.LittleEndian.PutUint64(p[i:], uint64(off+int64(i)))
	}
	if i < len(p) {
		_, _ = counting{}.ReadAt(p[i:], off+int64(i))
	}
	return len(p), nil
}

func TestBlocksBeyondTwoAndFourGiBAreReplicatedWithinTheLimit(t *testing.T) {
	f := startFleet(t, "--memory", "256m")
	for _, m := range f.nodes {
		m.LimitMemory((256 + 64) << 20)
	}
	for _, size := range []int64{2<<30 + 1, 4<<30 + 1} {
		put := daemontest.Command(t, "put", "huge", "--server", f.nodes[0].URL)
		put.Stdin = io.NewSectionReader(counting{}, 0, size)
		get, sum := daemontest.Command(t, "get", "huge", "--server", f.nodes[1].URL), xxh3.New()
		get.Stdout = sum
		for _, cmd := range []*exec.Cmd{put, get} {
			must(t, cmd.Start())
			blocktest.LimitMemory(t, cmd.Process.Pid, 64<<20)
			must(t, cmd.Wait())
		}
		want := xxh3.New()
		if _, err := io.Copy(want, io.NewSectionReader(counting{}, 0, size)); err != nil || want.Sum64() != sum.Sum64() {
			t.Errorf("the %d bytes have changed", size)
		}
		for _, m := range f.nodes {
			block, err := m.Client().Get(t.Context(), "huge")
			must(t, err)
			for _, off := range []int64{2<<30 - 99_999, size - 100_000} {
				got, want := make([]byte, 100_000), make([]byte, 100_000)
				_, err := block.ReadAt(got, off)
				if _, _ = (counting{}).ReadAt(want, off); err != nil || !bytes.Equal(got, want) {
					t.Errorf("%s, at %d: the wrong bytes, or %v", m.name, off, err)
				}
			}
			must(t, block.Close())
		}
	}
}
