package shuffle

// A cursor walks the records of a sorted batch or run.
type cursor struct {
	data []byte // the batch, or the run's current frame; empty once all is read
	at   int    // where the current record starts
	bounds
	shared int // leading bytes that all its keys have in common
	// Up to clear, data is in the core's cache and has at least maxShort more bytes.
	clear int

	last    []byte       // a batch's greatest key
	frames  *frameReader // nil for a batch
	frameAt int64        // where in the run data came from
}

func (c *cursor) done() bool         { return len(c.data) == 0 }
func (c *cursor) currentKey() []byte { return c.keyIn(c.data) }

// seek makes the record at an offset in data the current one.
func (c *cursor) seek(at int) error {
	c.at, c.bounds = at, parseRecord(c.data, at)
	if c.end > len(c.data) {
		return errCutRecord
	}
	return nil
}

// warmUp loads the bytes of a batch that follow the current record. A merge reads more batches
// than the processor can follow, and would otherwise wait for each line of them in turn.
func (c *cursor) warmUp() {
	const ahead = 2 << 10
	if c.end >= c.clear && c.clear != len(c.data)-maxShort {
		c.clear = min(c.end+ahead, len(c.data)-maxShort)
		touchLines(c.data[c.end:max(c.end, c.clear+maxShort)])
	}
}

const cacheLine = 64

// touchLines is not inlined, so that its loads stay.
//
//go:noinline
func touchLines(data []byte) (sum byte) {
	for at := 0; at < len(data); at += cacheLine {
		sum += data[at]
	}
	return sum
}

// appendStretch appends the records from the current one on that end within the
// first n bytes of data, and makes the last of them the current one. It looks for
// that in the copy, which is in the core's cache.
func (c *cursor) appendStretch(dst []byte, n int) []byte {
	start := len(dst)
	dst = append(dst, c.data[c.at:n]...)
	copied := dst[start:]
	last, end := 0, c.end-c.at
	for end < len(copied) {
		next := parseRecord(copied, end).end
		if next > len(copied) {
			break
		}
		last, end = end, next
	}
	c.at += last
	c.bounds = parseRecord(c.data, c.at)
	return dst[:start+end]
}

// load moves on to the record at an offset in the next frame.
func (c *cursor) load(at int) (err error) {
	c.data = nil
	if c.frames == nil {
		return nil
	}
	c.frameAt = c.frames.at
	c.data, err = c.frames.next()
	if err != nil || c.done() {
		return err
	}
	c.clear = len(c.data) - maxShort
	return c.seek(at)
}
