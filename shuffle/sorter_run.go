package shuffle

import (
	"bytes"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A run is frames whose records are in order, in one temporary file or several.
type run struct {
	pieces []piece
	size   int64     // of all its pieces
	keys   *keyRange // nil unless another run may yet be joined to it
	widest int       // the memory that its longest frame needs
	shared int       // leading bytes that all its keys have in common

	// The first record that has not been merged yet.
	frameAt  int64
	recordAt int
}

// A piece is one file of a run.
type piece struct {
	file *blockd.Temp
	size int64 // without its padding
}

func closeRuns(runs []run) {
	for _, r := range runs {
		for _, p := range r.pieces {
			p.file.Close()
		}
	}
}

// A keyRange is a copy of the least and the greatest of some keys.
type keyRange struct{ first, last []byte }

// maxRangeKey bounds the keys of a keyRange, which are on the heap.
const maxRangeKey = 4 << 10

// rangeOf returns the range of some sorted batches, or nil if its keys are too long to keep.
func rangeOf(batches []batch) *keyRange {
	var first, last []byte
	for i, b := range batches {
		if key := parseRecord(b.data, 0).keyIn(b.data); i == 0 || bytes.Compare(key, first) < 0 {
			first = key
		}
		if bytes.Compare(b.last, last) > 0 {
			last = b.last
		}
	}
	if max(len(first), len(last)) > maxRangeKey {
		return nil
	}
	return &keyRange{bytes.Clone(first), bytes.Clone(last)}
}

// appendRun adds the newest run. If that does not overlap the one before it, the
// two become one, which needs no merging and one frame of memory to be read.
func appendRun(runs []run, newer run) []run {
	if len(runs) == 0 {
		return append(runs, newer)
	}
	older := &runs[len(runs)-1]
	switch {
	case older.keys == nil || newer.keys == nil:
	case bytes.Compare(older.keys.last, newer.keys.first) <= 0:
		*older = joinRuns(*older, newer)
		return runs
	case bytes.Compare(newer.keys.last, older.keys.first) < 0: // equal keys must not change places
		*older = joinRuns(newer, *older)
		return runs
	}
	older.keys = nil
	return append(runs, newer)
}

func joinRuns(front, back run) run {
	return run{
		pieces: append(front.pieces, back.pieces...), size: front.size + back.size,
		keys:   &keyRange{front.keys.first, back.keys.last},
		widest: max(front.widest, back.widest), shared: sharedLen(front.keys.first, back.keys.last),
	}
}

// padding ends a piece on a whole chunk, so that none of it stays on the heap.
var padding [backend.TempChunk]byte

// pieceSize is where a run goes on in another file. A merge gives back its disk space, and
// its pages in the kernel's cache, a piece at a time.
const pieceSize = 4 << 20

// writeRun drains m into new files, staging it in two buffers of one size. It takes no lock.
func (s *sorter) writeRun(m *merger, staged, packed []byte) (run, error) {
	r := run{shared: m.shared}
	defer func() { closeRuns([]run{r}) }() // also if the combiner panics
	for !m.head().done() {
		file, err := s.memory.task.CreateTemp(backend.Spilling(s.life))
		if err != nil {
			return run{}, err
		}
		r.pieces = append(r.pieces, piece{file: file})
		w := newFrameWriter(file, staged, packed)
		size, err := writePiece(w, m, max(pieceSize, r.size/8))
		if err != nil {
			return run{}, err
		}
		r.pieces[len(r.pieces)-1].size = size
		r.size, r.widest = r.size+size, max(r.widest, w.widest)
	}
	written := r
	r = run{}
	return written, nil
}

// writePiece writes frames until there are enough bytes or no more records, and returns their size.
func writePiece(w *frameWriter, m *merger, enough int64) (int64, error) {
	for !m.head().done() && w.size() < enough {
		if err := moveFrame(w, m); err != nil {
			return 0, err
		}
	}
	size := w.size()
	if err := w.putBytes(padding[:-size&(backend.TempChunk-1)]); err != nil {
		return 0, err
	}
	return size, w.flush()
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
