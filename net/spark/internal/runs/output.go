package runs

import (
	"context"
	"encoding/binary"
	"strconv"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/net/spark/internal/indexcache"
)

const (
	magic      = "BSO"
	headerSize = 8
)

// An Output is what one attempt of a map task wrote.
type Output struct {
	Run     string
	Shuffle int32
	Map     int64
}

func (o Output) id() string {
	return outputPrefix(o.Run) + strconv.Itoa(int(o.Shuffle)) + "/" + strconv.FormatInt(o.Map, 10)
}

// A Span is some partitions of an open output. It must be closed.
type Span struct {
	block       *blockd.Block
	start, size int64
}

// Size returns the partitions' length.
func (s Span) Size() int64 { return s.size }

// Open returns what o holds for the reducers from up to but not including to.
func (r *Runs) Open(ctx context.Context, o Output, from, to int64) (Span, error) {
	if err := r.checkMarked(ctx, o.Run); err != nil {
		return Span{}, err
	}
	id := o.id()
	known := r.indexes.Recall(id)
	block, version, err := r.get(ctx, id, known.Version)
	if gone(err) {
		return Span{}, lostf("%v", err)
	}
	if err != nil {
		return Span{}, err
	}
	if version != known.Version {
		known = indexcache.Summary{Version: version}
		if known.Partitions, err = readHeader(id, block); err == nil {
			r.indexes.Remember(id, known)
		}
	}
	var span Span
	if err == nil {
		span, err = r.locate(id, block, known, from, to)
	}
	if err != nil {
		block.Close()
	}
	return span, err
}

// get opens an output, whose version is zero unless it has been opened before. Outputs never
// change, so this node's replica of that version will do, and the catalogue need not be asked.
func (r *Runs) get(ctx context.Context, id string, version uint64) (*blockd.Block, uint64, error) {
	if r.replicas != nil && version != 0 {
		if block, err := r.replicas.Get(backend.Inside(ctx), backend.ReplicaID(id, version)); err == nil {
			return block, version, nil
		}
	}
	block, err := r.blocks.Get(ctx, id, blockd.Stale())
	if err != nil {
		return nil, 0, err
	}
	return block, block.Info().Version, nil
}

func readHeader(id string, block *blockd.Block) (partitions int64, err error) {
	var header [headerSize]byte
	if _, err := block.ReadAt(header[:min(headerSize, block.Size())], 0); err != nil {
		return 0, err
	}
	partitions = int64(binary.BigEndian.Uint32(header[4:]))
	if string(header[:3]) != magic || header[3] != Version || headerSize+indexSize(partitions) > block.Size() {
		return 0, lostf("%s is not an output of version %d", id, Version)
	}
	return partitions, nil
}

func indexSize(partitions int64) int64 { return 8 * (partitions + 1) }

func (r *Runs) locate(id string, block *blockd.Block, s indexcache.Summary, from, to int64) (_ Span, err error) {
	index := indexcache.Index{Name: id, Version: [3]int64{int64(s.Version)}, Size: indexSize(s.Partitions)}
	if !index.Has(from, to) {
		return Span{}, lostf("%s has %d reducers, and not %d up to %d", id, s.Partitions, from, to)
	}
	start, end, cached := r.indexes.Bounds(index, from, to)
	if !cached {
		start, end, err = r.indexes.Load(index, from, to, true, func(p []byte, off int64) error {
			_, err := block.ReadAt(p, headerSize+off)
			return err
		})
		if err != nil {
			return Span{}, err
		}
	}
	data := headerSize + index.Size
	if start < 0 || end < start || end > block.Size()-data {
		return Span{}, lostf("%s has %d bytes of data, and its index names %d up to %d", id, block.Size()-data, start, end)
	}
	return Span{block: block, start: data + start, size: end - start}, nil
}

// Read fills p from offset off of the span.
func (s Span) Read(_ context.Context, p []byte, off int64) error {
	_, err := s.block.ReadAt(p, s.start+off)
	return err
}

// Send passes the span from offset off on to a socket, and returns how many bytes that took
// before any error. They go by sendfile if they lie on this node's disk as they are.
func (s Span) Send(_ context.Context, to lend.Socket, off int64) (sent int64, err error) {
	return s.block.WriteRangeTo(to, s.start+off, s.size-off)
}

// Close lets go of the block.
func (s Span) Close() { s.block.Close() }
