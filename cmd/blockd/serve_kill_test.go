//go:build system

package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/net/client"
)

var (
	kills    = flag.Int("kills", 10, "how often to kill the daemon")
	killSeed = flag.Uint64("seed", rand.Uint64(), "seed of the calls made between kills")
)

// A content is one version of a block, or if zero its absence.
type content struct {
	seed uint64
	size int
}

// bytes compress for every other seed, so that each codec takes both its paths.
func (c content) bytes() []byte {
	data := blocktest.Data(c.seed, c.size)
	if c.seed%2 == 0 {
		for i := range data {
			data[i] &= 0x41
		}
	}
	return data
}

// A history is what an id may hold after a kill: first its last durable content,
// then all that may have followed. Between calls, the last is the current one.
type history []content

// A writer is one client, and the model of the ids that only it uses.
type writer struct {
	random *rand.Rand
	ids    []string
	model  map[string]history
	calls  int
}

func newWriter(n int) *writer {
	w := &writer{random: rand.New(rand.NewPCG(*killSeed, uint64(n))), model: map[string]history{}}
	for i := range 48 {
		w.ids = append(w.ids, fmt.Sprintf("%d/%d/%d", n, i%12, i))
		w.model[w.ids[i]] = history{{}}
	}
	return w
}

// settle records that the current content of id can no longer be lost.
func (w *writer) settle(id string) { w.model[id] = w.model[id][len(w.model[id])-1:] }

// step makes one random call. What it may change enters the model before the
// call, and what it promises only after the answer.
func (w *writer) step(ctx context.Context, c *client.Client) error {
	id := w.ids[w.random.IntN(len(w.ids))]
	switch op := w.random.IntN(100); {
	case op < 65:
		return w.put(ctx, c, id)
	case op < 75:
		return w.remove([]string{id}, func() error { return c.Delete(ctx, id) })
	case op < 77:
		prefix := id[:strings.LastIndex(id, "/")+1]
		ids := slices.DeleteFunc(slices.Clone(w.ids), func(id string) bool { return !strings.HasPrefix(id, prefix) })
		return w.remove(ids, func() error {
			_, err := c.DeletePrefix(ctx, prefix)
			return err
		})
	case op < 80:
		if err := c.Sync(ctx); err != nil {
			return err
		}
		for _, id := range w.ids {
			w.settle(id)
		}
		return nil
	}
	_, err := observe(ctx, c, id, w.model[id][len(w.model[id])-1:])
	return err
}

func (w *writer) put(ctx context.Context, c *client.Client, id string) error {
	next := content{w.random.Uint64() | 1<<63, w.random.IntN(2 << w.random.IntN(21))}
	if w.random.IntN(200) == 0 {
		next.size += 20 << 20 // more than the daemon's memory
	}
	options := []blockd.PutOption{blockd.WithLevel([]blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly}[w.random.IntN(4)/3])}
	durable := w.random.IntN(5) == 0
	if durable {
		options = append(options, blockd.Durable())
	}
	w.model[id] = append(w.model[id], next)
	err := c.Put(ctx, id, next.bytes(), options...)
	if err == nil && durable {
		w.settle(id)
	}
	return err
}

func (w *writer) remove(ids []string, call func() error) error {
	for _, id := range ids {
		w.model[id] = append(w.model[id], content{})
	}
	if err := call(); err != nil && !errors.Is(err, blockd.ErrNotFound) {
		return err
	}
	for _, id := range ids {
		w.settle(id)
	}
	return nil
}

var errBrokenPromise = errors.New("broken promise")

// observe reads id and returns which of the allowed contents it has.
func observe(ctx context.Context, c *client.Client, id string, allowed history) (found content, err error) {
	err = c.View(ctx, id, func(data []byte) error {
		for _, found = range allowed {
			if found != (content{}) && found.size == len(data) && bytes.Equal(data, found.bytes()) {
				return nil
			}
		}
		return fmt.Errorf("%w: %s has %d bytes that are none of %v", errBrokenPromise, id, len(data), allowed)
	})
	switch {
	case errors.Is(err, blockd.ErrNotFound) && slices.Contains(allowed, content{}):
		return content{}, nil
	case errors.Is(err, blockd.ErrNotFound), errors.Is(err, blockd.ErrCorrupt):
		err = fmt.Errorf("%w: %w, but should be one of %v", errBrokenPromise, err, allowed)
	}
	return found, err
}

// recover checks every id after a restart. What the daemon has found on disk,
// it must find after the next kill too.
func (w *writer) recover(ctx context.Context, c *client.Client) error {
	for _, id := range w.ids {
		found, err := observe(ctx, c, id, w.model[id])
		if err != nil {
			return err
		}
		w.model[id] = history{found}
	}
	return nil
}

func TestKillsLoseNothingThatWasPromised(t *testing.T) {
	t.Logf("-seed %d", *killSeed)
	random, dir := rand.New(rand.NewPCG(*killSeed, 1<<32)), t.TempDir()
	writers := make([]*writer, 8)
	for i := range writers {
		writers[i] = newWriter(i)
	}
	for round := 0; round <= *kills && !t.Failed(); round++ {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			d := daemontest.Start(t, daemontest.Serve(t, dir, "--memory", "16m",
				"--compress", []string{"none", "s2", "zstd"}[random.IntN(3)],
				"--sync-every", []string{"0", "20ms", "1s"}[random.IntN(3)]))
			d.Options.Retries = -1
			c := d.Client()
			for _, w := range writers {
				must(t, w.recover(t.Context(), c))
			}
			if round == *kills {
				d.Stop()
				as(t, "--dir", dir).ok("", "check")
				return
			}
			loadAndKill(t, d, c, writers, time.Duration(random.Int64N(int64(time.Second))))
		})
	}
	calls := 0
	for _, w := range writers {
		calls += w.calls
	}
	if t.Logf("%d calls were answered", calls); calls < *kills {
		t.Error("the daemon was not under load")
	}
}

func loadAndKill(t *testing.T, d *daemontest.Daemon, c *client.Client, writers []*writer, after time.Duration) {
	var killed atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	for _, w := range writers {
		running.Go(func() {
			err := w.step(t.Context(), c)
			for ; err == nil; err = w.step(t.Context(), c) {
				w.calls++
			}
			if !killed.Load() || errors.Is(err, errBrokenPromise) {
				t.Error(err)
			}
		})
	}
	time.Sleep(after)
	killed.Store(true)
	d.Kill()
}
