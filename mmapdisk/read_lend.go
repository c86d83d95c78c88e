package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/blockd/blockd/internal/lend"
)

// Stored is [lend.Lender.Stored]. Chunks go with the checksums that were
// written with them, so whoever receives them also finds damage that came after
// their first read.
func (r *Record) Stored(ctx context.Context, run *lend.Run, off, n int64, verify bool) (err error) {
	if err := r.checkRange(off, n); err != nil {
		return err
	}
	if r.mem == nil || r.key.aead != nil {
		return errors.ErrUnsupported
	}
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	first := off / ChunkSize
	if err := r.fetchIfInDoubt(ctx, off, min(off+n, (first+lend.MaxChunks)*ChunkSize), off+n); err != nil {
		return err
	}
	*run = lend.Run{Offset: first * ChunkSize, Codec: uint8(r.codec)}
	if r.codec == None {
		run.Offset = off
	}
	var length int64
	for i := first; i*ChunkSize < off+n && run.Count < lend.MaxChunks; i++ {
		start, end := i*ChunkSize, min((i+1)*ChunkSize, r.size)
		from, to, sum, err := r.locate(ctx, i, nil)
		if err != nil {
			return err
		}
		// A part of a chunk needs a checksum of its own, which must not vouch for damage.
		partial := r.codec == None && (start < off || end > off+n)
		if verify || partial || !r.trusted(i) {
			if _, err := r.chunk(ctx, i, nil); err != nil {
				return err
			}
		}
		if partial {
			start, end = max(start, off), min(end, off+n)
			from, to, sum = start, end, checksum(0, r.mem[r.data+start:r.data+end])
		}
		if run.Count == 0 {
			run.At = from
		}
		run.Chunks[run.Count] = lend.Chunk{Length: uint32(to - from), Sum: sum}
		run.Count, run.Size, length = run.Count+1, run.Size+int(end-start), length+to-from
		if partial {
			break // only the last chunk of a run may be short
		}
	}
	run.Bytes, err = r.read(ctx, r.data+run.At, length, nil)
	return err
}

// Send is [lend.Lender.Send].
func (r *Record) Send(ctx context.Context, to lend.Socket, run *lend.Run, skip int64) (int64, error) {
	n := int64(len(run.Bytes)) - skip
	// The kernel would read far ahead of a page that it finds missing.
	at := r.data + run.At + skip
	if _, err := r.s.fetch(ctx, r.mem, stretch{at, at + n}); err != nil {
		return 0, err
	}
	sent, err := r.send(ctx, to, run.At+skip, n, n)
	if cannotSend(err) {
		err = fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return sent, err
}
