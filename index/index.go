package index

import (
	"container/list"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/internal/kernelpage"
	"github.com/blockd/blockd/internal/lockorder"
)

// ErrClosed means that the index was closed before a lock could be had.
var ErrClosed = errors.New("index is closed")

const (
	numShards = 256

	// scanBatch bounds how long a scan holds up a removal from the tree.
	scanBatch = 256
)

// An Index maps ids to blocks. It must be closed to free its memory.
type Index struct {
	shards [numShards]shard
	seed   maphash.Seed
	pool   pool
	mem    memory
	_      [64]byte // Every Unlock loads from mem, and every batch changes the lock of the tree.
	tree   tree

	pace     pace
	backlogs shardSet // the shards that have one
	schedule schedule

	closing sync.Once
	// holders counts, from Close on, those who still need the memory: the
	// Writers of closed shards, and Close itself.
	holders atomic.Int64
}

// A shard is three cache lines, and a reader needs only the first.
type shard struct {
	mu     lockorder.Mutex
	closed bool
	number uint8
	table  table

	writers int
	queues  map[ref]*list.List // of the waiters for each locked entry that has any
	stayers []ref              // locked entries that are to move once they are unlocked
	backlog backlog
	_       [8]byte
}

// New returns an empty index.
func New() (*Index, error) {
	a, err := arena.New(arena.Options{HugePages: true})
	if err != nil {
		return nil, fmt.Errorf("index: %w", err)
	}
	ix := &Index{seed: maphash.MakeSeed(), pace: usualPace}
	ix.mem.Arena, ix.pool.mem, ix.tree.pool = a, &ix.mem, &ix.pool
	ix.pool.unit, ix.pool.leaving = kernelpage.Size, map[ref]kind{}
	ix.tree.mu.SetRank(lockorder.IndexTree)
	for i := range ix.tree.zones {
		ix.tree.zones[i].mu.SetRank(lockorder.IndexZone)
	}
	for i := range ix.shards {
		ix.shards[i].number = uint8(i)
		ix.shards[i].mu.SetRank(lockorder.IndexShard)
	}
	ix.pool.mu.SetRank(lockorder.IndexPool)
	ix.schedule.init()
	return ix, nil
}

func (ix *Index) hash(id string) hash { return hash(maphash.String(ix.seed, id)) }

func (ix *Index) shard(h hash) *shard { return &ix.shards[h%numShards] }

// Get returns id's block. It takes no pin, so the block's Copy may be freed at
// any moment and may only be compared with nil.
func (ix *Index) Get(id string) (b Block, ok bool) {
	h := ix.hash(id)
	s := ix.shard(h)
	s.mu.Lock()
	if e := ix.lookup(s, h, id); e != nil {
		e.read(&b)
		ok = true
	}
	s.mu.Unlock()
	return b, ok
}

// Pin returns id's block with its bytes secured. If the block has a Copy, that
// is pinned, and the caller must unpin it.
//
// Otherwise Pin calls onDisk, unless it is nil, and stores and returns the result
// as the block's History. No Writer can change the block during the call, so it
// is the place to secure the bytes on disk. It runs under a lock that other ids
// share: it must be quick, and must neither panic nor use the index.
func (ix *Index) Pin(id string, onDisk func(Block) (history uint64)) (b Block, ok bool) {
	h := ix.hash(id)
	s := ix.shard(h)
	s.mu.Lock()
	if e := ix.lookup(s, h, id); e != nil {
		e.read(&b)
		ok = true
		if b.Copy != nil {
			b.Copy.Pin()
		} else if onDisk != nil {
			b.History = onDisk(b)
			e.setWord(atCopy, b.History)
		}
	}
	s.mu.Unlock()
	return b, ok
}

// lookup returns id's entry if readers may see it. It needs s.mu.
func (ix *Index) lookup(s *shard, h hash, id string) entry {
	if s.closed {
		return nil
	}
	if _, e := s.table.find(&ix.pool, h, id); e != nil && e.is(present) {
		return e
	}
	return nil
}

// Scan appends to dst, in byte order, up to limit blocks whose ids start with
// prefix and are greater than after. It appends fewer only if there are no more.
//
// The result is no snapshot: an id that is present throughout is listed once,
// and one that comes or goes meanwhile may or may not be. As with [Index.Get],
// nothing is pinned.
func (ix *Index) Scan(dst []Item, prefix, after string, limit int) []Item {
	if limit <= 0 {
		return dst
	}
	ix.orderBacklogs()
	// Ids move from the backlogs to the tree, so in this order none is missed.
	start, waiting := len(dst), ix.scanBacklogs(prefix, after, limit)
	dst = ix.scanTree(dst, prefix, after, limit)
	if len(waiting) == 0 {
		return dst
	}
	return append(dst[:start], firstItems(append(waiting, dst[start:]...), limit)...)
}

// scanTree is [Index.Scan] for the ids that are in the tree.
func (ix *Index) scanTree(dst []Item, prefix, after string, limit int) []Item {
	for limit > 0 {
		start, want := len(dst), min(limit, scanBatch)
		ix.tree.ascend(max(prefix, after), func(r ref) bool {
			id := ix.pool.id(r)
			if !strings.HasPrefix(id, prefix) {
				return false
			}
			if id == after {
				return true
			}
			if b, ok := ix.read(ix.shard(ix.hash(id)), r); ok {
				dst = append(dst, Item{strings.Clone(id), b})
			}
			return len(dst)-start < want
		})
		if len(dst)-start < want {
			break
		}
		after, limit = dst[len(dst)-1].ID, limit-want
	}
	return dst
}

// read returns the block of an entry that the caller keeps from being freed.
func (ix *Index) read(s *shard, r ref) (b Block, ok bool) {
	e := ix.pool.entry(r)
	s.mu.Lock()
	ok = e.is(present)
	if ok {
		e.read(&b)
	}
	s.mu.Unlock()
	return b, ok
}

// Len returns the number of blocks.
func (ix *Index) Len() int {
	ix.tree.mu.Lock() // so that no id is on its way from a backlog
	defer ix.tree.mu.Unlock()
	if ix.tree.closed {
		return 0
	}
	count := int(ix.tree.count.Load())
	for s := range ix.backlogged {
		s.mu.Lock()
		count += s.backlog.count
		s.mu.Unlock()
	}
	return count
}

// Footprint returns the bytes of off-heap memory that the index keeps resident.
func (ix *Index) Footprint() int64 { return ix.mem.Stats().Resident }

// Close fails all waiters and later locks with [ErrClosed], and makes the index
// look empty to readers.
//
// It does not wait. A [Writer] that is held stays usable, and the memory is
// freed when the last is unlocked. Copies stay valid, and the index's pins on
// those still attached are then the caller's to drop. Closing twice is harmless.
func (ix *Index) Close() (err error) {
	ix.closing.Do(func() {
		ix.holders.Add(1)
		ix.tree.close()
		for i := range ix.shards {
			s := &ix.shards[i]
			s.mu.Lock()
			s.closed = true
			s.failWaiters()
			ix.holders.Add(int64(s.writers))
			s.mu.Unlock()
		}
		err = ix.letGo()
	})
	return err
}

// letGo frees the memory if the caller was its last holder.
func (ix *Index) letGo() error {
	if ix.holders.Add(-1) > 0 {
		return nil
	}
	ix.pool.release()
	for i := range ix.shards {
		ix.shards[i].table.free(&ix.mem)
		ix.mem.free(ix.shards[i].backlog.span)
	}
	return ix.mem.Close()
}
