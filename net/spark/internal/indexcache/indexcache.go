// Package indexcache keeps pages of shuffle indexes. An index is an int64 offset for
// each reducer, and one for the end. With pages, an index of a million reducers costs
// no more than the part that is being read.
//
// The cache is a set-associative table that lies wholly in budgeted memory, keys
// included: no number of tiny indexes can grow the heap. A key is a 128-bit hash
// of the index's name, its version and the page's number. So nothing is ever
// invalidated; the pages of an old version are just not asked for again.
//
// The table starts as one shard, and doubles while it is too small for what is
// being read. That strands half of the entries, which costs each one more miss.
package indexcache

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

const (
	keySize     = 16
	slotSize    = 512
	pageOffsets = (slotSize - keySize) / 8
	ways        = 4
	shardSize   = 64 << 10
	shardSets   = shardSize / (ways * slotSize)
	// enoughHits is the number of hits for each eviction at which the table stops growing.
	enoughHits = 32
)

// Memory is a piece of a memory budget.
type Memory interface {
	Bytes() []byte
	Free()
}

// A Cache is safe for concurrent use.
type Cache struct {
	alloc        func(n int) (Memory, error)
	seeds        [2]maphash.Seed
	shards       []shard
	hits, misses atomic.Int64
	last         atomic.Int64 // the number of the last shard in use

	growth     lockorder.Mutex
	evictions  int64 // since the size was last judged
	hitsBefore int64 // hits at that time
}

// A shard gets its memory with its first page, and gives it back when idle.
type shard struct {
	mu     lockorder.Mutex
	memory Memory
	used   bool // since the last Trim
}

// New returns a cache of up to size bytes, which alloc supplies in pieces. While that
// fails, nothing more is cached.
func New(size int64, alloc func(n int) (Memory, error)) *Cache {
	x := &Cache{alloc: alloc, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, shards: make([]shard, max(1, size/shardSize))}
	for i := range x.shards {
		x.shards[i].mu.SetRank(lockorder.SparkIndex)
	}
	return x
}

// An Index is one version of an index, of Size bytes.
type Index struct {
	Name    string
	Version [3]int64
	Size    int64
}

// Has reports whether the index has the offsets number from and to, in that order.
func (i Index) Has(from, to int64) bool { return 0 <= from && from <= to && to < i.Size/8 }

type pageID struct {
	index  Index
	number int64
}

type key [keySize]byte

func (x *Cache) find(id pageID) (s *shard, set int, k key) {
	a, b := maphash.Comparable(x.seeds[0], id), maphash.Comparable(x.seeds[1], id)
	binary.NativeEndian.PutUint64(k[:], a)
	binary.NativeEndian.PutUint64(k[8:], b)
	return &x.shards[a%uint64(x.last.Load()+1)], int(b % shardSets), k
}

// slot returns the slot of the set that has the key, or nil. It needs s.mu.
func (s *shard) slot(set int, k key) []byte {
	for way := 0; way < ways && s.memory != nil; way++ {
		if slot := s.way(set, way); key(slot) == k {
			return slot
		}
	}
	return nil
}

func (s *shard) way(set, way int) []byte {
	return s.memory.Bytes()[(set*ways+way)*slotSize:][:slotSize]
}

// Bounds returns the offsets number from and to, if both are cached.
func (x *Cache) Bounds(index Index, from, to int64) (start, end int64, cached bool) {
	if index.Has(from, to) {
		start, cached = x.offset(index, from)
	}
	if cached {
		end, cached = x.offset(index, to)
	}
	if cached {
		x.hits.Add(1)
	} else {
		x.misses.Add(1)
	}
	return start, end, cached
}

func (x *Cache) offset(index Index, i int64) (offset int64, cached bool) {
	var word [8]byte
	cached = x.lookup(pageID{index, i / pageOffsets}, i%pageOffsets*8, word[:])
	return offsetIn(word[:], 0), cached
}

func offsetIn(page []byte, i int64) int64 {
	return int64(binary.BigEndian.Uint64(page[i%pageOffsets*8:]))
}

// Load reads the offsets number from and to, which the index must have. With keep, it
// caches their pages if there is memory.
func (x *Cache) Load(index Index, from, to int64, keep bool, read func(p []byte, off int64) error) (start, end int64, err error) {
	var page [pageOffsets * 8]byte
	load := func(number int64) error {
		off := number * int64(len(page))
		err := read(page[:min(int64(len(page)), index.Size-off)], off)
		if err == nil && keep {
			x.insert(pageID{index, number}, page[:])
		}
		return err
	}
	if err := load(from / pageOffsets); err != nil {
		return 0, 0, err
	}
	start = offsetIn(page[:], from)
	if to/pageOffsets != from/pageOffsets {
		err = load(to / pageOffsets)
	}
	return start, offsetIn(page[:], to), err
}

// A Summary is what was last seen under a name, for an owner to whom looking is dear.
type Summary struct {
	Version    uint64
	Partitions int64
}

func summaryID(name string) pageID { return pageID{Index{Name: name}, -1} }

// Remember replaces the summary of a name, if there is memory.
func (x *Cache) Remember(name string, s Summary) {
	var page [16]byte
	binary.BigEndian.PutUint64(page[:], s.Version)
	binary.BigEndian.PutUint64(page[8:], uint64(s.Partitions))
	x.insert(summaryID(name), page[:])
}

// Recall returns the summary of a name, or the zero value.
func (x *Cache) Recall(name string) Summary {
	var page [16]byte
	x.lookup(summaryID(name), 0, page[:])
	return Summary{binary.BigEndian.Uint64(page[:]), offsetIn(page[:], 1)}
}

// lookup fills p from offset off of a page, if that is cached.
func (x *Cache) lookup(id pageID, off int64, p []byte) (cached bool) {
	s, set, k := x.find(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := s.slot(set, k)
	if slot == nil {
		return false
	}
	s.used = true
	copy(p, slot[keySize+off:])
	return true
}

func (x *Cache) insert(id pageID, page []byte) {
	s, set, k := x.find(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory == nil {
		memory, err := x.alloc(shardSize)
		if err != nil {
			return
		}
		clear(memory.Bytes())
		s.memory = memory
	}
	slot := s.slot(set, k)
	if slot == nil {
		slot = s.slot(set, key{})
	}
	if slot == nil {
		slot = s.way(set, rand.IntN(ways))
		x.evicted()
	}
	copy(slot, k[:])
	copy(slot[keySize:], page)
	s.used = true
}

// evicted judges the table's size each time that its slots have turned over once.
func (x *Cache) evicted() {
	x.growth.Lock()
	defer x.growth.Unlock()
	shards := x.last.Load() + 1
	x.evictions++
	if x.evictions < shards*shardSets*ways {
		return
	}
	hits := x.hits.Load()
	if hits-x.hitsBefore < enoughHits*x.evictions {
		x.last.Store(min(2*shards, int64(len(x.shards))) - 1)
	}
	x.evictions, x.hitsBefore = 0, hits
}

// Trim frees the shards that have not been used since it was last called. If
// that is all of them, the table starts again from one.
func (x *Cache) Trim() {
	idle := true
	for i := range x.shards {
		s := &x.shards[i]
		s.mu.Lock()
		if !s.used && s.memory != nil {
			s.memory.Free()
			s.memory = nil
		}
		idle = idle && !s.used
		s.used = false
		s.mu.Unlock()
	}
	if idle {
		x.last.Store(0)
	}
}

// Close gives all memory back.
func (x *Cache) Close() {
	x.Trim()
	x.Trim()
}

// Stats counts the calls of Bounds, by their result.
func (x *Cache) Stats() (hits, misses int64) { return x.hits.Load(), x.misses.Load() }
