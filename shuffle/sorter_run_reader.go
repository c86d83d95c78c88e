package shuffle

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

// openRuns returns a cursor for each run, and the reader behind it.
func openRuns(runs []run, mem []byte) ([]cursor, []runReader, error) {
	cursors, readers := make([]cursor, len(runs)), make([]runReader, len(runs))
	used := maxFrame
	for i, r := range runs {
		readers[i] = runReader{pieces: r.pieces}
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
			return nil, nil, err
		}
	}
	return cursors, readers, nil
}

// A runReader reads a run from front to back, and discards the pieces that it has passed.
type runReader struct {
	pieces []piece // from the current one on
	start  int64   // of the current piece in the run
}

// ReadAt is where all bytes of runs are read. They lie in one piece, as every frame does.
func (r *runReader) ReadAt(p []byte, off int64) (n int, err error) {
	for off >= r.start+r.pieces[0].size {
		r.pieces[0].file.Close()
		r.pieces, r.start = r.pieces[1:], r.start+r.pieces[0].size
	}
	return r.pieces[0].file.ReadAt(p, off-r.start)
}
