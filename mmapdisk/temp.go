package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/watched"
)

// tempChunk is the unit in which a Temp is written and verified.
const tempChunk = 16 << 10

var tempChunks = sync.Pool{New: func() any { return new([tempChunk]byte) }}

// A Temp is a file that can be read while it grows, and that Close or a crash ends. It counts
// against the limit, and is encrypted if records are.
//
// It is a segment that stays private and never gets a record, so nothing moves, evicts or
// syncs it, and Open removes it unread. Its checksums are in memory, as are the bytes that
// do not fill a chunk. It is never mapped, so what has been read does not stay resident.
//
// ReadAt and Size may be called at any time, and the other methods one at a time.
type Temp struct {
	ledger    *ledger
	reclaimer *reclaimer
	key       recordKey
	err       error // of a failed write, whose nonces must not be used again

	// The writer changes these under mu, which it does not hold while it writes.
	mu     lockorder.Mutex
	s      *segment // nil until there is a whole chunk
	chunks int64
	sums   []uint32 // of the chunks, unless they are encrypted
	tail   []byte   // what follows them; from tempChunks, or nil if there is nothing
	kept   keptChunk
	closed bool
}

// NewTemp returns an empty Temp, which has no file yet.
func (d *Disk) NewTemp() *Temp {
	return &Temp{ledger: &d.ledger, reclaimer: &d.reclaimer, key: d.ledger.keys.next()}
}

// Size returns the number of bytes appended.
func (t *Temp) Size() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.chunks*tempChunk + int64(len(t.tail))
}

// stride is the length of a chunk as it is stored.
func (t *Temp) stride() int64 {
	if t.key.aead != nil {
		return tempChunk + tagSize
	}
	return tempChunk
}

func (t *Temp) offset(chunk int64) int64 { return privateData + chunk*t.stride() }

// Append adds all of p or, with an error, none. It makes room as [Disk.Reserve] does.
// If it finds none it may be tried again; any other failure to write is for good.
func (t *Temp) Append(ctx context.Context, p []byte) error {
	if t.err != nil {
		return t.err
	}
	count := int64(len(t.tail)+len(p)) / tempChunk
	if count == 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.addToTail(p)
		return nil
	}
	if err := t.makeRoom(ctx, t.chunks+count); err != nil {
		return err
	}

	var first []byte
	if len(t.tail) > 0 { // Readers do not look past its length.
		first = t.tail[:tempChunk]
		p = p[copy(first[len(t.tail):], p):]
	}
	whole := len(p) &^ (tempChunk - 1)
	sums, err := t.writeChunks(ctx, first, p[:whole])
	if err != nil {
		t.err = t.ledger.blame(t.s.dir, err)
		return t.err
	}
	t.account(count)

	t.mu.Lock()
	defer t.mu.Unlock()
	recycle(t.tail)
	t.chunks, t.sums, t.tail = t.chunks+count, sums, nil
	t.addToTail(p[whole:])
	return nil
}

// addToTail needs t.mu.
func (t *Temp) addToTail(p []byte) {
	if t.tail == nil && len(p) > 0 {
		t.tail = newTempChunk()[:0]
	}
	t.tail = append(t.tail, p...)
}

func newTempChunk() []byte { return tempChunks.Get().(*[tempChunk]byte)[:] }

// recycle takes back what newTempChunk has returned, or nil.
func recycle(chunk []byte) {
	if chunk != nil {
		tempChunks.Put((*[tempChunk]byte)(chunk[:tempChunk]))
	}
}

// makeRoom creates or extends the file so that it holds so many chunks. No more than an
// eighth is allocated ahead, since nothing trims the file.
func (t *Temp) makeRoom(ctx context.Context, chunks int64) error {
	lockorder.MayWait(lockorder.Reclaim)
	if chunks > MaxSize/tempChunk {
		return fmt.Errorf("a temporary file cannot be larger than %s", bytesText(MaxSize))
	}
	if t.s == nil {
		s, err := t.reclaimer.createPrivate(ctx, chunks*t.stride(), chunks*t.stride())
		t.mu.Lock()
		defer t.mu.Unlock()
		t.s = s
		return err
	}
	have := t.s.size.Load()
	lack := t.offset(chunks) - have
	if lack <= 0 {
		return nil
	}
	return t.reclaimer.extend(ctx, t.s, have, request{least: lack, most: lack + min(have/8, t.ledger.segmentSize.Load())})
}

// writeChunks writes one chunk or none, and then any number. It returns t.sums with theirs.
func (t *Temp) writeChunks(ctx context.Context, first, rest []byte) ([]uint32, error) {
	if t.key.aead != nil {
		return nil, t.writeSealed(ctx, first, rest)
	}
	sums := t.sums
	for len(first)+len(rest) > 0 {
		slab, at := rest[:min(len(rest), slabSize)], t.offset(int64(len(sums)))
		if first != nil {
			sums = append(sums, checksum(0, first))
		}
		for chunk := range slices.Chunk(slab, tempChunk) {
			sums = append(sums, checksum(0, chunk))
		}
		if err := t.writeAt(ctx, at, first, slab); err != nil {
			return nil, err
		}
		first, rest = nil, rest[len(slab):]
	}
	return sums, nil
}

func (t *Temp) writeSealed(ctx context.Context, first, rest []byte) (err error) {
	buf := getChunkBuffer()
	defer func() {
		if !errors.Is(err, watched.ErrLeftRunning) { // or it might write another's decrypted bytes
			buf.release()
		}
	}()
	for next := t.chunks; len(first)+len(rest) > 0; {
		at, filled := t.offset(next), 0
		for ; len(first)+len(rest) > 0 && filled+tempChunk+tagSize <= len(buf); next++ {
			if first == nil {
				first, rest = rest[:tempChunk], rest[tempChunk:]
			}
			filled += len(t.key.seal(buf[filled:], first, int(next)))
			first = nil
		}
		if err := t.writeAt(ctx, at, buf[:filled], nil); err != nil {
			return err
		}
	}
	return nil
}

func (t *Temp) writeAt(ctx context.Context, off int64, a, b []byte) error {
	t.ledger.written.Add(int64(len(a) + len(b)))
	return t.ledger.files.forWriting(ctx, t.s, func(f *watched.File) error { return f.WriteAt(ctx, off, a, b) })
}

// account counts so many more chunks as used, which for other segments follows from their records.
func (t *Temp) account(chunks int64) {
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	t.ledger.total.used += chunks * t.stride()
}

// Close gives up the file, which goes once the reads under way have ended. It must be
// called once, and Append not after it.
func (t *Temp) Close() {
	t.mu.Lock()
	t.closed, t.sums = true, nil // First, so that no read pins a segment that is being removed.
	t.keep(keptChunk{})
	if t.err == nil { // or a write that was left running may still read it
		recycle(t.tail)
	}
	t.mu.Unlock()
	t.account(-t.chunks)
	t.ledger.abandon(t.s)
}
