package blockd_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestPrefetchIsNoUseAndHoldsNothing(t *testing.T) {
	r := newRig(t, blockd.Options{})
	r.put("own file", 4<<20)
	r.reopen()
	r.put("in memory", 100)
	before := r.Stats()
	for range 20 {
		r.must(r.Prefetch(t.Context(), "own file", "missing", "in memory", "own file"))
	}
	r.must(r.Prefetch(t.Context()))
	after := r.Stats()
	if after.MemoryHits+after.DiskHits+after.Misses+after.Reloads > 0 || after.MemoryUsed != before.MemoryUsed {
		t.Errorf("the figures went from %+v to %+v", before, after)
	}
	r.wantAll()
	r.delete("own file")
	r.delete("in memory")
	blocktest.Eventually(t, "the blocks' room is free", func() bool {
		return r.Stats().MemoryUsed == 0 && r.Stats().DiskAllocated <= after.DiskAllocated-4<<20
	})
}

func TestPrefetchRefuses(t *testing.T) {
	r := newRig(t, blockd.Options{})
	for _, id := range []string{"", "a\nb", backend.Scratch + "hidden"} {
		r.wantError(r.Prefetch(t.Context(), "valid", id), blockd.ErrInvalidID)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	r.wantError(r.Prefetch(ended, "a"), context.Canceled)
	r.must(r.Close())
	r.wantError(r.Prefetch(t.Context(), "a"), blockd.ErrClosed)
}

func TestOnlyBlocksThatGainByItAreReloaded(t *testing.T) {
	for _, c := range []struct {
		name   string
		size   int
		key    []byte
		reload bool
	}{{"small", 64 << 10, nil, true}, {"large", 1 << 20, nil, false}, {"encrypted", 1 << 20, make([]byte, 32), true}} {
		r := newRig(t, blockd.Options{Memory: 32 << 20, Key: c.key})
		for i := range 4 {
			r.put(fmt.Sprint(i), c.size)
		}
		r.reopen()
		for i := range 100 {
			r.must(r.View(t.Context(), fmt.Sprint(i%4), func([]byte) error { return nil }))
		}
		if reloads := r.Stats().Reloads; reloads > 0 != c.reload {
			t.Errorf("%s blocks in the page cache were reloaded %d times", c.name, reloads)
		}
	}
}
