package shuffle

import (
	"context"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// mergeLead is how much of the page cache the runs of a merge share for reading ahead.
const mergeLead = 64 << 20

// readMemory returns how much memory openRuns needs.
func readMemory(runs []run) int {
	if len(runs) == 0 {
		return 0
	}
	n := maxFrame
	for _, r := range runs {
		n += r.widest
	}
	return n
}

// openRuns returns a cursor for each run, and the readers that the caller must
// close, even after an error.
func openRuns(ctx context.Context, store *blockd.Store, runs []run, mem []byte) ([]cursor, []runReader, error) {
	cursors, readers := make([]cursor, len(runs)), make([]runReader, len(runs))
	used := maxFrame
	for i, r := range runs {
		readers[i] = runReader{ctx: backend.Inside(ctx), store: store, pieces: r.pieces, lead: mergeLead / int64(len(runs))}
		frame := mem[used:][:r.widest]
		used += r.widest
		cursors[i] = cursor{shared: r.shared, frames: &frameReader{
			from: &readers[i], at: r.frameAt, end: r.size, packed: mem[:maxFrame],
			room: func(n int) ([]byte, error) {
				if n > len(frame) {
					return nil, malformed("a frame is longer than any that was written")
				}
				return frame[:n:n], nil
			},
		}}
		if err := cursors[i].load(r.recordAt); err != nil {
			return nil, readers, err
		}
	}
	return cursors, readers, nil
}

func closeRuns(readers []runReader) {
	for i := range readers {
		readers[i].close()
	}
}

// A runReader reads a run from front to back. It has one piece open at a time,
// and deletes those that it has passed.
type runReader struct {
	ctx    context.Context
	store  *blockd.Store
	pieces []piece        // from the current one on
	start  int64          // of the current piece in the run
	lead   int64          // how far the disk is kept ahead
	block  *leadingReader // the current piece, if it is open
}

// ReadAt is where all bytes of runs are read. They lie in one piece, as every frame does.
func (r *runReader) ReadAt(p []byte, off int64) (n int, err error) {
	for off >= r.start+r.pieces[0].size {
		if err := r.dropPiece(); err != nil {
			return 0, err
		}
	}
	if r.block == nil {
		block, err := r.store.Get(r.ctx, r.pieces[0].id)
		if err != nil {
			return 0, err
		}
		r.block = readAhead(block, block.Size(), r.lead)
	}
	return r.block.ReadAt(p, off-r.start)
}

// dropPiece deletes the current piece.
func (r *runReader) dropPiece() error {
	r.close()
	passed := r.pieces[0]
	r.pieces, r.start = r.pieces[1:], r.start+passed.size
	return r.store.Delete(r.ctx, passed.id)
}

func (r *runReader) close() {
	if r.block != nil {
		r.block.Close()
		r.block = nil
	}
}
