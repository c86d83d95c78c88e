package mmapdisk

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
)

// A caller makes random calls on ids of its own, and knows what they hold.
type caller struct {
	*rand.Rand
	name  int
	model map[string][]byte
}

func (c *caller) size() int {
	if c.IntN(10) == 0 { // around the end of a chunk
		return max(0, c.IntN(4)*ChunkSize+c.IntN(3)-1)
	}
	return c.IntN(2 << c.IntN(18))
}

func (c *caller) step(k *keeper) error {
	id := fmt.Sprint(c.name, "/", c.IntN(30))
	switch op := c.IntN(100); {
	case op < 50:
		data, err := mixed(c.Uint64(), c.size()), error(nil)
		if op < 40 {
			err = k.put(id, data)
		} else {
			err = k.stream(id, data, 1000+c.IntN(3*ChunkSize))
		}
		if err == nil {
			c.model[id] = data
		} else if !isFull(err) {
			return err
		}
	case op < 60:
		k.delete(id)
		delete(c.model, id)
	case op < 62:
		return k.Sync(k.t.Context())
	case op < 63:
		time.Sleep(3 * time.Second)
	default:
		return c.compare(k, id)
	}
	return nil
}

// compare reads a random range of a block in each of the ways there are.
func (c *caller) compare(k *keeper, id string) error {
	whole, exists := c.model[id]
	err := k.read(id, func(r *Record) error {
		if !exists || r.Size() != int64(len(whole)) {
			return fmt.Errorf("it has %d bytes, want %d or none", r.Size(), len(whole))
		}
		off := c.IntN(len(whole) + 1)
		want, ctx := whole[off:off+c.IntN(len(whole)-off+1)], k.t.Context()
		var written bytes.Buffer
		read, viewed := make([]byte, len(want)), want
		_, err := r.WriteTo(ctx, &written, int64(off), int64(len(want)))
		err = errors.Join(err, r.ReadAt(ctx, read, int64(off)))
		if err == nil && r.Viewable() {
			err = r.View(ctx, func(b []byte) error {
				viewed = bytes.Clone(b[off:][:len(want)])
				return nil
			})
		}
		if err == nil && (!bytes.Equal(read, want) || !bytes.Equal(written.Bytes(), want) || !bytes.Equal(viewed, want)) {
			err = fmt.Errorf("%d bytes at %d are wrong", len(want), off)
		}
		return err
	})
	if err == nil || errors.Is(err, errAbsent) && !exists {
		return nil
	}
	return fmt.Errorf("read %s: %w", id, err)
}

// Each round reopens the same directories with another codec and other caps.
func TestRandomCallsAgreeWithAMap(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dirs := []string{t.TempDir(), t.TempDir()}[:1+seed%2]
				callers := make([]*caller, 3)
				for i := range callers {
					callers[i] = &caller{rand.New(rand.NewPCG(seed, uint64(i))), i, map[string][]byte{}}
				}
				for round := range 6 {
					opts := Options{Codec: Codec(round % 3), Limit: []int64{0, 2 << 20, 6 << 20}[seed%3]}
					opts.Env.OpenDir = faultfs.New().OpenDir
					if opts.Limit == 0 {
						opts = small(opts)
					}
					if round%2 == 1 {
						opts.Env.MaxFiles, opts.Env.MaxMappings = 4, 1
					}
					runRound(t, openKeeper(t, opts, dirs...), callers)
					check(t, Check(t.Context(), dirs, Options{}, func(Meta, int64) {}, func(d Damage) { t.Errorf("%+v", d) }))
				}
			})
		})
	}
}

func runRound(t *testing.T, k *keeper, callers []*caller) {
	var running sync.WaitGroup
	for _, c := range callers {
		running.Go(func() {
			var err error
			for i := 0; i < 30 && err == nil; i++ {
				err = c.compare(k, fmt.Sprint(c.name, "/", i))
			}
			for i := 0; i < 300 && err == nil; i++ {
				err = c.step(k)
				if k.allocator.overLimit() {
					err = fmt.Errorf("over the limit: %+v", k.Stats())
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	synctest.Wait()
	if room := k.ledger.room.Load(); room != k.ledger.total.room {
		t.Errorf("%d bytes are still reserved", k.ledger.total.room-room)
	}
	check(t, k.Close())
}
