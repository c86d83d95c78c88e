package blockd

import (
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

const (
	// A batch, whose ids stay locked while it is written, ends at either of these.
	maxBatch      = 1024
	maxBatchBytes = 4 << 20

	maxSpillPause = time.Second
)

// A spiller is the state of the work that moves blocks out of memory.
type spiller struct {
	bell  chan struct{}
	freed atomic.Int64 // by all evictions so far

	// turn guards the rest. It is shared with Sync, so that an eviction never
	// finds its victims locked by a batch of ours.
	turn    *semaphore.Weighted
	batch   []locked
	victims []evict.Victim
	writes  []mmapdisk.Write
	ids     []byte
	failure error // of the last write
	pause   time.Duration
	retryAt time.Time
}

// locked is a resident with its id's lock.
type locked struct {
	lock
	*resident
}

func (sp *spiller) init() {
	sp.bell, sp.turn = make(chan struct{}, 1), semaphore.NewWeighted(1)
	sp.victims = make([]evict.Victim, 0, maxBatch)
}

// headroom is how much memory is kept free while a put might have to wait for a write.
func (s *Store) headroom() int64 { return min(s.limit.Load()/64, 8<<20) }

func (s *Store) shouldSpill() bool {
	return s.account.Available() < s.headroom()/2 && s.unsaved.bytes.Load() > 0
}

// spillAhead wakes the background when half of the headroom is gone.
func (s *Store) spillAhead() {
	if s.shouldSpill() {
		select {
		case s.spiller.bell <- struct{}{}:
		default:
		}
	}
}

func (s *Store) keepSpilling() {
	label("spill")
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.spiller.bell:
		}
		for s.shouldSpill() {
			if freed, _ := s.evictSome(s.ctx, s.headroom()/2); freed == 0 {
				break
			}
		}
	}
}

// makeRoom is the account's [unified.Options.Evict].
func (s *Store) makeRoom(ctx context.Context, need int64) (int64, error) {
	want := need
	if s.unsaved.bytes.Load() > 0 { // make the write worth its while
		want = max(need, s.headroom()/2)
	}
	return s.evict(ctx, need, want)
}

func (s *Store) evictSome(ctx context.Context, want int64) (int64, error) {
	return s.evict(ctx, 1, max(want, 1))
}

// evict frees up to about want bytes, or none if it sees that it cannot reach
// need. It returns early if others have made progress while it waited its turn.
func (s *Store) evict(ctx context.Context, need, want int64) (freed int64, err error) {
	sp := &s.spiller
	if err := s.enter(ctx); err != nil {
		return 0, err
	}
	defer s.leave()
	before := sp.freed.Load()
	if err := sp.turn.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer sp.turn.Release(1)

	// A victim that a reader pins at the last moment is freed by that reader.
	for more := true; more && err == nil && sp.freed.Load() == before; {
		if more = s.chooseVictims(need, want); more {
			err = s.evictBatch(ctx)
		} else {
			err = sp.failure
		}
	}
	return sp.freed.Load() - before, err
}

// chooseVictims fills the batch. While writes are failing, it leaves out the
// blocks that need one.
func (s *Store) chooseVictims(need, want int64) bool {
	sp := &s.spiller
	resting := sp.failure != nil && time.Now().Before(sp.retryAt)
	var found int64
	sp.batch = sp.batch[:0]
	sp.victims = s.policy.Victims(sp.victims[:0], want, func(n *evict.Node) bool {
		r := residentAt(n)
		if r.Pinned() {
			return false
		}
		w, ok := s.index.TryLockOwner(&r.Copy)
		if ok && resting && r.ticket != 0 {
			w.Unlock()
			return false
		}
		if ok {
			sp.batch, found = append(sp.batch, locked{lock{w}, r}), found+r.cost()
		}
		return ok
	})
	if found >= need || len(sp.victims) == cap(sp.victims) {
		return true
	}
	for i, v := range sp.batch {
		s.spare(v, sp.victims[i].History)
	}
	return false
}

// spare gives a victim back to the policy, and unlocks it.
func (s *Store) spare(v locked, history evict.History) {
	s.policy.Add(&v.node, s.keyOf(v.lock), v.cost(), history)
	v.Unlock()
}

// keyOf needs the spiller's turn.
func (s *Store) keyOf(l lock) uint64 {
	s.spiller.ids = l.AppendID(s.spiller.ids[:0])
	return maphash.Bytes(s.seed, s.spiller.ids)
}

// evictBatch saves the victims that need it, and takes all out of memory.
func (s *Store) evictBatch(ctx context.Context) error {
	sp := &s.spiller
	err := s.saveBatch(ctx)
	var freed, left, spilled, dropped int64
	for i, v := range sp.batch {
		history := sp.victims[i].History
		switch e, _ := v.entry(); {
		case v.ticket != 0:
			s.spare(v, history)
			continue
		case e.level() == MemoryOnly:
			s.policy.Remember(s.keyOf(v.lock), history)
			s.countHidden(borrowString(sp.ids), -1)
			v.Delete()
			s.lost(borrowString(sp.ids), backend.Evicted)
			s.heap.Drop(borrowString(sp.ids))
			dropped++
		default:
			e.Copy, e.History = nil, uint64(history)
			v.update(e)
			spilled++
		}
		v.Unlock()
		if left += v.cost(); v.Unpin() {
			freed += s.destroy(v.resident)
		}
	}
	s.counts.attached.Add(-spilled - dropped)
	s.counts.cached.Add(-left)
	s.counts.spills.Add(spilled)
	s.counts.evicted.Add(dropped)
	s.account.ReleaseStorage(freed)
	sp.freed.Add(freed)
	return err
}

// saveBatch writes the unsaved blocks in the batch. They stay locked.
func (s *Store) saveBatch(ctx context.Context) error {
	sp := &s.spiller
	sp.writes, sp.ids = sp.writes[:0], sp.ids[:0]
	for _, v := range sp.batch {
		if v.ticket != 0 {
			e, _ := v.entry()
			start := len(sp.ids)
			sp.ids = v.AppendID(sp.ids)
			sp.writes = append(sp.writes, mmapdisk.Write{Meta: e.meta(sp.ids[start:]), Data: v.bytes(), Space: v.space})
		}
	}
	if len(sp.writes) == 0 {
		return nil
	}
	err := s.disk.Append(ctx, sp.writes)
	writes := sp.writes
	for _, v := range sp.batch {
		if v.ticket == 0 {
			continue
		}
		if v.space = writes[0].Space; writes[0].Loc != 0 {
			e, _ := v.entry()
			v.update(e.savedAt(writes[0].Loc))
			s.disk.Replace(e.loc(), writes[0].Loc)
			s.unsaved.remove(v.resident)
		}
		writes = writes[1:]
	}

	if err == nil {
		sp.failure, sp.pause = nil, 0
	} else if ctx.Err() == nil {
		s.log.Error("cannot write blocks to disk", "error", err)
		sp.pause = min(2*sp.pause+10*time.Millisecond, maxSpillPause)
		sp.failure, sp.retryAt = err, time.Now().Add(sp.pause)
	}
	return err
}
