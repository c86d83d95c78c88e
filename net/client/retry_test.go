package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// relayed starts a server, a relay to it, and a client of the relay.
func relayed(t *testing.T, options client.Options) (*servertest.Server, *relay.Relay, *client.Client) {
	s := servertest.Start(t, servertest.Config{Server: server.Options{ShutdownTimeout: 10 * time.Millisecond}})
	between := relay.Start(t, s.Addr)
	return s, between, dial(t, between.Addr, options)
}

// mischief cuts, delays or damages about once in every so many bytes.
func mischief(seed uint64, every int) func(relay.Way, []byte) relay.Fate {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return func(_ relay.Way, p []byte) (fate relay.Fate) {
		mu.Lock()
		defer mu.Unlock()
		if random.IntN(every) >= max(len(p), 4096) {
			return fate
		}
		switch at := random.IntN(len(p)); random.IntN(3) {
		case 0:
			fate.Cut, fate.Keep = true, at
		case 1:
			fate.Delay = time.Duration(random.IntN(10)) * time.Millisecond
		default:
			p[at] ^= 1 << random.IntN(8)
		}
		return fate
	}
}

func TestTenThousandFetchesThroughABadNetwork(t *testing.T) {
	s, between, c := relayed(t, client.Options{Retries: 12, RetryTime: 100 * time.Millisecond, KeepAlive: time.Second})
	random := rand.New(rand.NewPCG(1, 1))
	blocks := make([][]byte, 200)
	for i := range blocks {
		blocks[i] = blocktest.Data(uint64(i), random.IntN(4<<random.IntN(19)))
		must(t, s.Store.Put(t.Context(), fmt.Sprint(i), blocks[i], blockd.WithLevel([]blockd.Level{blockd.MemoryOnly, blockd.DiskOnly}[i%2])))
	}
	ranges, want := make([]client.Range, 10_000), make([][]byte, 10_000)
	for i := range ranges {
		n := random.IntN(len(blocks))
		if ranges[i].ID, want[i] = fmt.Sprint(n), blocks[n]; i%2 == 0 {
			ranges[i].Offset, ranges[i].Length = random.Int64N(int64(len(want[i])+1)), 1+random.Int64N(200_000)
			want[i] = want[i][ranges[i].Offset:min(ranges[i].Offset+ranges[i].Length, int64(len(want[i])))]
		}
	}

	between.Meddle(mischief(1, 2<<20))
	var stats client.FetchStats
	delivered, failures := make([]int, len(ranges)), 0
	for result, err := range c.Fetch(t.Context(), ranges, client.FetchOptions{Threshold: 300_000, Stats: &stats}) {
		var got []byte
		if delivered[result.Index]++; err == nil {
			got, err = io.ReadAll(result.Data)
		}
		if err != nil {
			failures++
		} else if !bytes.Equal(got, want[result.Index]) {
			t.Fatalf("%+v has the wrong bytes", ranges[result.Index])
		}
	}
	for i, n := range delivered {
		if n != 1 {
			t.Fatalf("range %d was delivered %d times", i, n)
		}
	}
	if t.Logf("%d failed, over %d connections: %+v", failures, s.Accepted.Load(), stats); stats.Retries < 100 || failures > 500 {
		t.Fail()
	}
}

func TestWritesThroughABadNetworkHappenOnce(t *testing.T) {
	s, between, c := relayed(t, client.Options{Retries: 30, RetryTime: 200 * time.Millisecond, KeepAlive: time.Second})
	between.Meddle(mischief(2, 1<<20))
	const writers, each = 4, 150
	blocktest.InParallel(t, writers, func(w int) error {
		for i := range each {
			id, data := fmt.Sprint(w, "/", i), blocktest.Data(uint64(i), i*i*5)
			if err := c.Put(t.Context(), id, data, blockd.IfAbsent()); err != nil {
				return err
			} else if err := s.Store.View(t.Context(), id, func(b []byte) error {
				if !bytes.Equal(b, data) {
					return fmt.Errorf("%s has the wrong bytes", id)
				}
				return c.Delete(t.Context(), id)
			}); err != nil {
				return err
			}
		}
		return nil
	})
	if stats := s.Store.Stats(); stats.Puts != writers*each || s.Accepted.Load() < 5 {
		t.Errorf("%d puts were done, over %d connections", stats.Puts, s.Accepted.Load())
	}
}

// loseAnswer cuts the connection in place of the first reply after done is true.
func loseAnswer(between *relay.Relay, done func() bool, then func()) {
	var lost atomic.Bool
	between.Meddle(func(way relay.Way, _ []byte) relay.Fate {
		if way == relay.Up || !done() || lost.Swap(true) {
			return relay.Fate{}
		}
		then()
		return relay.Fate{Cut: true}
	})
}

func TestARetryKnowsItsOwnFirstAttempt(t *testing.T) {
	for name, write := range map[string]func(*client.Client) error{
		"small put": func(c *client.Client) error { return c.Put(t.Context(), "new", nil, blockd.IfAbsent()) },
		"large put": func(c *client.Client) error { return c.Put(t.Context(), "new", make([]byte, 1<<20), blockd.IfAbsent()) },
		"delete":    func(c *client.Client) error { return c.Delete(t.Context(), "old") },
		"stream": func(c *client.Client) error {
			w, err := c.Create(t.Context(), "new", blockd.IfAbsent())
			must(t, err)
			_, err = w.Write(make([]byte, 1<<20))
			return errors.Join(err, w.Commit())
		},
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/restart=", restart), func(t *testing.T) {
				s, between, c := relayed(t, impatient)
				must(t, s.Store.Put(t.Context(), "old", nil))
				next, want := s, error(nil)
				if restart { // the server forgets, so it can only say that it does not know
					next, want = servertest.Start(t, servertest.Config{Open: s.Store}), blockd.ErrUnavailable
				}
				loseAnswer(between, func() bool { return s.Store.Stats().Blocks != 1 }, func() { between.Aim(next.Addr) })
				err := write(c)
				if wantErr(t, err, want); errors.Is(err, blockd.ErrExists) || errors.Is(err, blockd.ErrNotFound) {
					t.Error(err)
				}
				if n := s.Accepted.Load() + next.Accepted.Load(); n < 2 {
					t.Error("the answer was not lost")
				}
			})
		}
	}
}

func TestAHalfReadBlockResumesOnlyItsOwnVersion(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		s, between, c := relayed(t, impatient)
		data := blocktest.Data(1, 8<<20)
		must(t, s.Store.Put(t.Context(), "a", data))
		block, err := c.Get(t.Context(), "a")
		must(t, err)
		defer block.Close()
		got := make([]byte, len(data))
		_, err = io.ReadFull(block, got[:len(data)/2])
		must(t, err)

		must(t, errors.Join(s.Stop(), s.Store.Close()))
		s = servertest.Start(t, servertest.Config{Open: blocktest.Open(t, s.Dir, blockd.Options{})})
		between.Aim(s.Addr)
		var want error
		if replaced {
			must(t, s.Store.Put(t.Context(), "a", make([]byte, len(data))))
			want = blockd.ErrChanged
		}
		_, err = io.ReadFull(block, got[len(data)/2:])
		if wantErr(t, err, want); !replaced && (!bytes.Equal(got, data) || between.Bytes(relay.Down) > 9<<20) {
			t.Errorf("%d bytes travelled, or the wrong ones", between.Bytes(relay.Down))
		}
	}
}

func TestOnlyTransportFailuresAreRetried(t *testing.T) {
	s, between, c := relayed(t, client.Options{RetryTime: 300 * time.Millisecond})
	wantErr(t, c.View(t.Context(), "a", ignore), blockd.ErrNotFound)
	between.Meddle(func(_ relay.Way, p []byte) relay.Fate { return relay.Fate{Cut: bytes.Contains(p, []byte("doomed"))} })
	start := time.Now()
	wantErr(t, c.View(t.Context(), "doomed", ignore), blockd.ErrUnavailable)
	if took := time.Since(start); s.Store.Stats().Misses != 1 || s.Accepted.Load() != 4 || took < 240*time.Millisecond {
		t.Errorf("%d misses and %d connections in %v", s.Store.Stats().Misses, s.Accepted.Load(), took)
	}
	must(t, c.Put(t.Context(), "a", nil))
}

func TestASilentPeerIsNoticedAndAnIdleOneIsNot(t *testing.T) {
	s, between, c := relayed(t, client.Options{Retries: -1, KeepAlive: 500 * time.Millisecond})
	time.Sleep(1200 * time.Millisecond)
	if must(t, c.Sync(t.Context())); s.Accepted.Load() != 1 {
		t.Errorf("an idle connection was given up")
	}
	between.Hold(true)
	err := c.Sync(t.Context())
	if wantErr(t, err, blockd.ErrUnavailable); !strings.Contains(err.Error(), "silent") {
		t.Error(err)
	}
}

// stuck is a store whose syncs wait for their context.
type stuck struct {
	*blockd.Store
	waiting *atomic.Int64
}

func (s stuck) Sync(ctx context.Context) error {
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	<-ctx.Done()
	return ctx.Err()
}

func TestACallWithoutADeadlineEndsWithoutProgress(t *testing.T) {
	var waiting atomic.Int64
	s := servertest.Start(t, servertest.Config{Wrap: func(s *blockd.Store) server.Store { return stuck{s, &waiting} }})
	c := dial(t, s.URL, client.Options{StallTimeout: 100 * time.Millisecond})
	wantErr(t, c.Sync(t.Context()), blockd.ErrUnavailable)
	ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond)
	defer cancel()
	wantErr(t, c.Sync(ctx), context.DeadlineExceeded)
	blocktest.Eventually(t, "the server's side is free", func() bool { return waiting.Load() == 0 })
}

func TestCancellingFreesACallerWhoseDataIsHalfThere(t *testing.T) {
	s, between, c := relayed(t, client.Options{})
	must(t, s.Store.Put(t.Context(), "a", make([]byte, 1<<20)))
	between.Meddle(func(way relay.Way, p []byte) relay.Fate {
		between.Hold(way == relay.Down && len(p) > 1000)
		return relay.Fate{}
	})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	wantErr(t, c.View(ctx, "a", ignore), context.DeadlineExceeded)
	between.Meddle(nil)
	between.Hold(false)
	if must(t, c.View(t.Context(), "a", ignore)); s.Accepted.Load() != 1 {
		t.Error("the connection did not live")
	}
}
