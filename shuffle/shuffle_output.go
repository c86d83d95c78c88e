package shuffle

import (
	"fmt"
	"io"

	"github.com/blockd/blockd"
)

// A map's output is one block. Numbers are little-endian.
//
//	frames      those of partition 0, then those of 1, and so on
//	offsets     a uint64 for the start of each partition, and one for the end of the last
//	partitions  uint32
//	version     uint32
const (
	outputVersion = 1
	trailerSize   = 8
	offsetSize    = 8
)

// An outputWriter writes records that arrive in the order of their partitions.
type outputWriter struct {
	frames    *frameWriter
	payload   []byte  // of the unfinished frame
	sizes     []int64 // by partition
	partition int     // the one being written
	start     int64   // its offset
}

// newOutputWriter takes a slot for the size of each partition, which the writer fills in.
func newOutputWriter(frames *frameWriter, sizes []int64) *outputWriter {
	clear(sizes)
	return &outputWriter{frames: frames, payload: frames.blank(), sizes: sizes}
}

func (w *outputWriter) add(partition int, rec Record) error {
	size := recordSize(len(rec.Key), len(rec.Value))
	if partition != w.partition || len(w.payload)+size > w.frames.target {
		if err := w.endFrame(partition); err != nil {
			return err
		}
	}
	if size <= w.frames.target {
		w.payload = appendRecord(w.payload, rec.Key, rec.Value)
		return nil
	}
	err := w.frames.putLarge(rec)
	w.payload = w.frames.blank()
	return err
}

// endFrame finishes the frame, and starts one for a partition.
func (w *outputWriter) endFrame(next int) error {
	err := w.frames.put(w.payload)
	w.payload = w.frames.blank()
	w.sizes[w.partition] = w.frames.size() - w.start
	if next != w.partition {
		w.partition, w.start = next, w.frames.size()
	}
	return err
}

func (w *outputWriter) finish() error {
	if err := w.endFrame(w.partition); err != nil {
		return err
	}
	var offset int64
	field := make([]byte, 0, offsetSize+trailerSize)
	for _, size := range w.sizes {
		if err := w.frames.putBytes(le.AppendUint64(field, uint64(offset))); err != nil {
			return err
		}
		offset += size
	}
	field = le.AppendUint32(le.AppendUint64(field, uint64(offset)), uint32(len(w.sizes)))
	if err := w.frames.putBytes(le.AppendUint32(field, outputVersion)); err != nil {
		return err
	}
	return w.frames.flush()
}

// findPartitions returns where the frames of partitions from to to-1 lie in an
// output of the given size.
func findPartitions(output io.ReaderAt, size int64, partitions, from, to int) (start, end int64, err error) {
	if size < trailerSize {
		return 0, 0, malformed("the output has no trailer")
	}
	field := make([]byte, 8)
	if _, err := output.ReadAt(field, size-trailerSize); err != nil {
		return 0, 0, err
	}
	if version := le.Uint32(field[4:]); version != outputVersion {
		return 0, 0, fmt.Errorf("the output has format version %d, and this program reads %d", version, outputVersion)
	}
	if written := le.Uint32(field); int64(written) != int64(partitions) {
		return 0, 0, fmt.Errorf("%w: the output has %d partitions and the shuffle %d", blockd.ErrInvalidOption, written, partitions)
	}
	table := size - trailerSize - int64(partitions+1)*offsetSize
	if table < 0 {
		return 0, 0, malformed("the output's offsets are cut short")
	}
	var offsets [2]int64
	for i, partition := range [...]int{from, to} {
		if _, err := output.ReadAt(field, table+int64(partition)*offsetSize); err != nil {
			return 0, 0, err
		}
		offsets[i] = int64(le.Uint64(field))
	}
	start, end = offsets[0], offsets[1]
	if start < 0 || start > end || end > table {
		return 0, 0, malformed("the output's offsets are impossible")
	}
	return start, end, nil
}
