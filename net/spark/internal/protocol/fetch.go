package protocol

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A Block is what one chunk of a stream holds: a cached block, or what a map
// task wrote for the reducers From up to but not including To.
type Block struct {
	// Cached is the name of a cached block, which is also its file's.
	Cached   string
	Shuffle  int32
	Map      int64
	From, To int64
}

func oneBlock(shuffle int32, mapID int64, reducer int32) Block {
	return Block{Shuffle: shuffle, Map: mapID, From: int64(reducer), To: int64(reducer) + 1}
}

// A Style is the way in which a Fetch names its blocks.
type Style byte

// The styles.
const (
	ByName   Style = iota // OpenBlocks
	ByNumber              // FetchShuffleBlocks, a chunk for each reducer
	ByRange               // FetchShuffleBlocks in batch mode, a chunk for each map
)

// A Fetch opens a stream, and is the cursor of that stream too.
type Fetch struct {
	Target
	Style  Style
	Chunks int32

	shuffle int32
	left    int32  // reducers of the current map that are yet to come
	mapID   int64  // the current map
	maps    []byte // the ids of the maps after it
	items   []byte // the names, or the lists of reducers, that are yet to come
}

func (d *Decoder) openBlocks() *Fetch {
	f := &Fetch{Target: d.target(), Style: ByName}
	names := d.strings(math.MaxInt32, MaxName)
	for name := range names.All() {
		if _, ok := parseBlockName(string(name)); !ok {
			d.fail(fmt.Errorf("%q is the name of neither a shuffle block nor a cached one", name))
			break
		}
	}
	f.Chunks, f.items = int32(names.n), names.encoded
	return f
}

func (d *Decoder) fetchShuffleBlocks() *Fetch {
	f := &Fetch{Target: d.target(), Style: ByNumber, shuffle: d.int32()}
	maps := d.count(8)
	f.maps = d.take(8 * maps)
	if lists := d.count(4); lists != maps {
		d.fail(fmt.Errorf("%d maps come with %d lists of reducers", maps, lists))
	}
	f.items = d.rest
	pairs := true
	for range maps {
		n := d.count(4)
		d.take(4 * n)
		f.Chunks += int32(n)
		pairs = pairs && n == 2
	}
	if batch := d.Byte() != 0; batch {
		f.Style, f.Chunks = ByRange, int32(maps)
		if !pairs {
			d.fail(fmt.Errorf("a batch of shuffle %d does not name a start and an end for each map", f.shuffle))
		}
	}
	return f
}

// Next returns the block of the next chunk. It may be called Chunks times.
func (f *Fetch) Next() (b Block) {
	items := Decoder{rest: f.items}
	if f.Style == ByName {
		b, _ = parseBlockName(string(items.Bytes(MaxName)))
		f.items = items.rest
		return b
	}
	maps := Decoder{rest: f.maps}
	for f.left == 0 && maps.err == nil {
		f.mapID, f.left = maps.int64(), items.int32()
	}
	b = oneBlock(f.shuffle, f.mapID, items.int32())
	f.left--
	if f.Style == ByRange {
		b.To, f.left = int64(items.int32()), 0
	}
	f.maps, f.items = maps.rest, items.rest
	return b
}

// parseBlockName takes shuffle_SHUFFLE_MAP_REDUCER and rdd_RDD_PARTITION.
func parseBlockName(name string) (b Block, ok bool) {
	parts := strings.SplitN(name, "_", 5)
	ok = true
	number := func(i, bits int) int64 {
		n, err := strconv.ParseUint(parts[i], 10, bits-1)
		ok = ok && err == nil
		return int64(n)
	}
	switch {
	case parts[0] == "shuffle" && len(parts) == 4:
		b = oneBlock(int32(number(1, 32)), number(2, 64), int32(number(3, 32)))
	case parts[0] == "rdd" && len(parts) == 3:
		b.Cached = fmt.Sprintf("rdd_%d_%d", number(1, 32), number(2, 32))
	default:
		return b, false
	}
	return b, ok
}
