package blockd_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestAVacatedDirectoryCanGoEvenAtAPowerCut(t *testing.T) {
	for _, key := range [][]byte{nil, blocktest.Data(1, blockd.KeySize)} {
		leaving := t.TempDir()
		r := newRig(t, blockd.Options{ExtraDirs: []string{leaving, t.TempDir()}, Key: key, Memory: 4 << 20}, segmentsOf(256<<10), volatileFiles)
		r.putMany("small/", 200, 5<<10)
		r.putMany("large/", 6, 300<<10)
		r.sync()
		for _, id := range []string{"large/0", "large/1", "large/2", "small/0"} { // They have room reserved, and are not written.
			r.put(id, 200<<10)
		}
		r.must(r.Vacate(t.Context(), leaving))
		if left := blocktest.Segments(t, leaving); len(left) > 0 || len(r.Stats().Dirs) != 2 {
			t.Fatalf("it still has %q, and the store %v", left, r.Stats().Dirs)
		}
		r.wantAll()

		r.cutPower()
		r.must(os.RemoveAll(leaving))
		r.options.ExtraDirs = r.options.ExtraDirs[1:]
		r.open()
		if r.wantAll(); len(r.Stats().Dirs) != 2 {
			t.Errorf("the store has %v", r.Stats().Dirs)
		}
	}
}

func TestVacatingWaitsForAReaderAndCanBeGivenUp(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{}, segmentsOf(256<<10))
		r.putMany("a/", 50, 5<<10)
		r.options.ExtraDirs = []string{t.TempDir()}
		r.reopen()
		block, err := r.Get(t.Context(), "a/0")
		r.must(err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		r.wantError(r.Vacate(ctx, r.dir), context.DeadlineExceeded)
		r.putMany("b/", 200, 5<<10)
		_, err = block.ReadAt(make([]byte, 100), 0)
		r.must(errors.Join(err, block.Close(), r.Vacate(t.Context(), r.dir)))
		r.wantAll()
	})
}
