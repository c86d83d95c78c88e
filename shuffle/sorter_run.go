package shuffle

import (
	"context"
	"errors"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A run is a hidden block of frames whose records are in order.
type run struct {
	id     string
	size   int64
	widest int // the memory that its longest frame needs
	shared int // leading bytes that all its keys have in common

	// The first record that has not been merged yet.
	frameAt  int64
	recordAt int
}

// writeRun drains m into a new block, staging it in two buffers of one size.
func writeRun(ctx context.Context, store *blockd.Store, id string, m *merger, staged, packed []byte) (run, error) {
	block, err := store.Create(backend.Inside(ctx), id, blockd.WithLevel(blockd.DiskOnly))
	if err != nil {
		return run{}, err
	}
	defer block.Close()
	w := newFrameWriter(block, staged, packed)
	for !m.head().done() {
		ended := ctx.Err()
		moveErr := moveFrame(w, m)
		if err := errors.Join(ended, moveErr); err != nil {
			return run{}, err
		}
	}
	if err := w.flush(); err != nil {
		return run{}, err
	}
	return run{id: id, size: w.size(), widest: w.widest, shared: m.shared}, block.Commit()
}

// moveFrame writes the next frame of m's records, or one record that is too large for a frame.
func moveFrame(w *frameWriter, m *merger) error {
	payload, err := m.fill(w.blank(), w.target)
	if err != nil {
		return err
	}
	if len(payload) > 0 {
		return w.put(payload)
	}
	c := m.head()
	if err := w.putLarge(c.recordIn(c.data)); err != nil {
		return err
	}
	return m.advance()
}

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

// openRuns returns a cursor for each run, and the blocks that the caller must
// close, even after an error.
func openRuns(ctx context.Context, store *blockd.Store, runs []run, mem []byte) ([]cursor, []*blockd.Block, error) {
	cursors := make([]cursor, len(runs))
	blocks := make([]*blockd.Block, 0, len(runs))
	used := maxFrame
	for i, r := range runs {
		block, err := store.Get(backend.Inside(ctx), r.id)
		if err != nil {
			return nil, blocks, err
		}
		blocks = append(blocks, block)
		frame := mem[used:][:r.widest]
		used += r.widest
		cursors[i] = cursor{shared: r.shared, frames: &frameReader{
			from: block, at: r.frameAt, end: r.size, packed: mem[:maxFrame],
			room: func(n int) ([]byte, error) {
				if n > len(frame) {
					return nil, malformed("a frame is longer than any that was written")
				}
				return frame[:n:n], nil
			},
		}}
		if err := cursors[i].load(r.recordAt); err != nil {
			return nil, blocks, err
		}
	}
	return cursors, blocks, nil
}

func closeBlocks(blocks []*blockd.Block) {
	for _, b := range blocks {
		b.Close()
	}
}

// cheapestMerge picks the neighbouring runs to merge next, given that they
// cannot all be read at once in budget bytes. Only neighbours will do, or equal
// keys would change their order. It takes as many as the budget allows, but no
// more than it takes to make the rest fit, and never fewer than two.
func cheapestMerge(runs []run, budget int) (from, to int) {
	excess := readMemory(runs) - budget
	bestCost := -1.0
	var size int64 // of runs[i:j]
	memory := 0    // for their frames
	for i, j := 0, 0; i+1 < len(runs); i++ {
		for ; j < len(runs); j++ {
			if j-i >= 2 && (maxFrame+memory+runs[j].widest > budget || memory-runs[i].widest >= excess) {
				break
			}
			size, memory = size+runs[j].size, memory+runs[j].widest
		}
		// The bytes to copy for each run that is got rid of.
		if cost := float64(size) / float64(j-i-1); bestCost < 0 || cost < bestCost {
			bestCost, from, to = cost, i, j
		}
		size, memory = size-runs[i].size, memory-runs[i].widest
	}
	return from, to
}
