package mmapdisk

import (
	"context"
	"math/rand/v2"
	"os"
	"sync/atomic"

	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/watched"
)

// A read fetches what it is about to touch, by a system call. A page fault would hold one
// of Go's processors while the disk works, and bring a single page.
//
// Asking the kernel whether that is needed costs as much as reading 4 KiB. So bytes that
// have been read before are taken to be in the page cache still, and only a sample of
// their reads ask. A wrong guess costs time, but no byte is read for nothing.
const (
	// Reads of such bytes ask about once for every askEvery bytes, and count for at least a page.
	askEvery = 512 << 10
	// After an answer that was not expected, all reads ask until this many have found their pages.
	waryReads = 256

	// tinyRecord is the length up to which a read's time goes to waiting for single cache lines.
	tinyRecord = 8<<10 + sectorSize
	// smallRecord is the length up to which a record is fetched whole, whatever is read of it.
	smallRecord = 2*ChunkSize + 4<<10
	// window is the most that a read fetches at once. It covers the records that share a segment.
	window = 2<<20 + ChunkSize
)

// A pager is what a disk's readers have learnt about the page cache.
type pager struct {
	wary      atomic.Int32  // how many more reads have to ask
	coldReads atomic.Uint32 // reads that waited for the disk, and runs of reading ahead
	seeks     atomic.Uint32 // those of the reads that continued no scan
	longScan  atomic.Int64  // when one was last read ahead of, in Unix nanoseconds
}

// doubts reports whether a read of n bytes that have been read before should ask.
func (p *pager) doubts(n int64) bool {
	return int64(rand.Uint32()%askEvery) < max(n, 4<<10) || p.wary.Load() > 0
}

// learn takes in what a read found of bytes that had been read before.
func (p *pager) learn(cold bool) {
	if cold {
		p.wary.Store(waryReads)
	} else if p.wary.Load() > 0 {
		p.wary.Add(-1)
	}
}

// A stretch is a half-open range of offsets in a segment's file.
type stretch struct{ from, to int64 }

func (st stretch) length() int64 { return st.to - st.from }

// pages returns the pages of a mapping that the stretch touches.
func (st stretch) pages(mem []byte) []byte {
	to := min(st.to, int64(len(mem)))
	if st.from >= to {
		return nil
	}
	return mem[st.from&^int64(os.Getpagesize()-1) : to]
}

// windowEnd returns where the first window of the bytes from off to until ends: with
// them, or with a chunk.
func windowEnd(off, until int64) int64 { return min(until, (off+window)/ChunkSize*ChunkSize) }

// bounds returns where a record lies, without touching it. Some padding may be included.
func (r *Record) bounds() stretch {
	end := r.s.filled.Load() // before the words, which are written first
	words := *r.s.words.Load()
	from := word(words[r.ordinal].Load()).offset()
	if int(r.ordinal)+1 < len(words) {
		if next := word(words[r.ordinal+1].Load()).offset(); next > from {
			end = next
		}
	}
	return stretch{from, end}
}

// fetchToOpen fetches a record, or if it is longer than wholeUpTo, its header, its first
// chunk and its end.
func (r *Record) fetchToOpen(ctx context.Context, wholeUpTo int64) (err error) {
	if r.mem == nil {
		return nil
	}
	record, flags := r.bounds(), r.s.word(r.ordinal)
	want := demand{stretch: record, record: record, seen: flags.has(flagSeen)}
	r.piecemeal = record.length() > wholeUpTo
	stake := record.length()
	if r.piecemeal {
		want.to, want.seen, stake = record.from+maxHeader+ChunkSize, flags.has(flagSeen|flagVerified), 0
	}
	if want.seen && !r.s.ledger.pager.doubts(stake) {
		if !r.piecemeal {
			touchLines(r.mem, record)
		}
		return nil
	}
	if r.cold, err = r.s.serve(ctx, r.mem, want); err != nil {
		return err
	}
	if r.piecemeal {
		_, err = r.s.fetch(ctx, r.mem, stretch{record.to - sectorSize, record.to})
	} else if !want.seen {
		r.s.flag(r.ordinal, flagSeen)
	}
	return err
}

// touchLines loads a record's start and its end, but not the padding that may follow, and
// bytes from all over one that is tiny. The processor waits for these together, and would for
// the header, the end and the block one after another. It is not inlined, so that the loads stay.
//
//go:noinline
func touchLines(mem []byte, record stretch) (sum byte) {
	const line = 64
	step := record.length()
	if step <= tinyRecord {
		step = 4 * line
	}
	for at := min(record.to-line, int64(len(mem))) - 1; at > record.from; at -= step {
		sum += mem[at] + mem[record.from]
	}
	return sum
}

// fetchIfInDoubt is fetchChunks, unless the bytes are taken to be in memory.
func (r *Record) fetchIfInDoubt(ctx context.Context, off, end, until int64) error {
	if !r.piecemeal || off == end {
		return nil
	}
	if r.seen(off, end) && !r.s.ledger.pager.doubts(end-off) || off/ChunkSize == (end-1)/ChunkSize && r.keeps(off/ChunkSize) {
		return nil
	}
	return r.fetchChunks(ctx, off, end, until)
}

// seen guesses whether the block's bytes from off to end have been read before.
func (r *Record) seen(off, end int64) bool {
	return r.trusted(off/ChunkSize) && r.trusted((end-1)/ChunkSize)
}

// fetchChunks fetches the chunks with the block's bytes from off to end, for a caller that
// will go on up to until. The caller defers catchFault.
func (r *Record) fetchChunks(ctx context.Context, off, end, until int64) error {
	_, err := r.s.serve(ctx, r.mem, demand{
		stretch: r.chunksOf(ctx, off, end), until: r.chunksOf(ctx, off, until).to,
		record: r.bounds(), seen: r.seen(off, end), steered: atomic.LoadUint32(&r.steered) != 0,
	})
	return err
}

// chunksOf returns where the chunks lie that hold the block's bytes from off to end, which
// are not none. It is empty if they cannot be found, which is for a read to report.
func (r *Record) chunksOf(ctx context.Context, off, end int64) stretch {
	first, last := off/ChunkSize, (end-1)/ChunkSize
	if r.plain {
		return stretch{r.data + first*ChunkSize, r.data + min((last+1)*ChunkSize, r.size)}
	}
	from, _, _, firstErr := r.locate(ctx, first, nil)
	_, to, _, lastErr := r.locate(ctx, last, nil)
	if firstErr != nil || lastErr != nil {
		return stretch{}
	}
	return stretch{r.data + from, r.data + to}
}

// fetch brings a stretch of a pinned segment into memory, and reports whether that took the disk.
func (s *segment) fetch(ctx context.Context, mem []byte, st stretch) (cold bool, err error) {
	if vfs.InMemory(st.pages(mem)) {
		return false, nil
	}
	return true, s.advise(ctx, vfs.PageIn, st.pages(mem))
}

func (s *segment) advise(ctx context.Context, advice func(vfs.Mapping), pages []byte) error {
	s.ledger.pager.coldReads.Add(1)
	if err := s.dir.readSlots.Take(ctx); err != nil {
		return err
	}
	defer s.dir.readSlots.Give()
	return s.dir.fs.Advise(ctx, advice, pages)
}

// preload is [vfs.File.Preload] for the stride at off. What it fails to bring comes by
// the page, and then the failure shows.
func (s *segment) preload(ctx context.Context, off int64) {
	s.ledger.pager.coldReads.Add(1)
	_ = s.ledger.files.forReading(ctx, s, func(f *watched.File) error { return f.Preload(ctx, off) })
}
