package mmapdisk

import (
	"context"
	"math/rand/v2"
	"os"

	"github.com/blockd/blockd/internal/vfs"
)

const (
	// After warmRun reads in a row have found their pages in memory, only one
	// in warmSample asks.
	warmRun    = 64
	warmSample = 128

	// maxPageIn is the most that is fetched of a record.
	maxPageIn = 4 << 20
	// exactBelow is the size from which the kernel's read-ahead wastes less on
	// neighbours than it saves by reading in large pieces.
	exactBelow = 512 << 10
)

// pageIn fetches a mapped record that is not in the page cache. A page fault would
// always read its neighbours too, and hold one of Go's processors all the while.
// A system call need do neither, but is too costly for every read.
func (r *Record) pageIn(ctx context.Context) error {
	l := r.s.ledger
	warm := l.warmReads.Load()
	if r.mem == nil || warm >= warmRun && rand.Uint32()%warmSample != 0 {
		return nil
	}
	from, to := r.bounds()
	if from >= to {
		return nil
	}
	step := from - r.s.lastRead.Swap(from)
	from &^= int64(os.Getpagesize() - 1)
	if vfs.InMemory(r.mem[from:to]) {
		if warm < warmRun {
			l.warmReads.Add(1)
		}
		return nil
	}
	l.warmReads.Store(0)

	dir := r.s.dir
	if err := dir.readSlots.Take(ctx); err != nil {
		return err
	}
	defer dir.readSlots.Give()
	scan := step > 0 && step <= 2*(to-from)
	return dir.fs.PageIn(ctx, r.mem[from:to], scan || to-from >= exactBelow)
}

// bounds guesses where a mapped record lies, without touching it.
func (r *Record) bounds() (from, to int64) {
	words := *r.s.words.Load()
	from, to = word(words[r.ordinal].Load()).offset(), int64(len(r.mem))
	if int(r.ordinal)+1 < len(words) {
		if next := word(words[r.ordinal+1].Load()).offset(); next > from {
			to = min(to, next)
		}
	}
	return from, min(to, from+maxPageIn)
}
