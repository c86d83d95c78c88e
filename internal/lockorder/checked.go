//go:build checked

package lockorder

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/petermattis/goid"
)

// A hold is a lock that a goroutine has, with the calls that took it.
type hold struct {
	rank    Rank
	callers [3]uintptr
}

func (h hold) String() string {
	var places []string
	for frames, more := runtime.CallersFrames(h.callers[:]), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		places = append(places, fmt.Sprintf("%s:%d", frame.File, frame.Line))
	}
	return fmt.Sprintf("one of rank %d, taken at %v", h.rank, places)
}

// holds lists each goroutine's locks. The race detector would take its mutex for
// an order among all goroutines, which is why "race" does not imply these checks.
var holds = struct {
	sync.Mutex
	of   map[int64][]hold
	idle [][]hold // reused, so that checked builds pass the tests that count allocations
}{of: map[int64][]hold{}}

func (r Rank) before(other Rank) bool { return r != Leaf && (other == Leaf || r < other) }

// MayWait asserts that the calling goroutine holds only locks that come before r.
func MayWait(r Rank) {
	holds.Lock()
	defer holds.Unlock()
	for _, h := range holds.of[goid.Get()] {
		if !h.rank.before(r) {
			panic(fmt.Sprintf("lockorder: waiting for a lock of rank %d while holding %v", r, h))
		}
	}
}

// Acquired notes that the calling goroutine has taken a lock.
func Acquired(r Rank) {
	h := hold{rank: r}
	runtime.Callers(2, h.callers[:])
	holds.Lock()
	defer holds.Unlock()
	held, ok := holds.of[goid.Get()]
	if last := len(holds.idle) - 1; !ok && last >= 0 {
		held, holds.idle = holds.idle[last], holds.idle[:last]
	}
	holds.of[goid.Get()] = append(held, h)
}

// Released undoes one call of [Acquired], on the same goroutine.
func Released(r Rank) {
	holds.Lock()
	defer holds.Unlock()
	held := holds.of[goid.Get()]
	i := len(held) - 1
	for i >= 0 && held[i].rank != r {
		i--
	}
	if i < 0 {
		panic(fmt.Sprintf("lockorder: releasing a lock of rank %d that this goroutine does not hold", r))
	}
	held = slices.Delete(held, i, i+1)
	if len(held) > 0 {
		holds.of[goid.Get()] = held
		return
	}
	delete(holds.of, goid.Get())
	holds.idle = append(holds.idle, held)
}

// A Mutex is a [sync.Mutex] with a rank.
type Mutex struct{ rw RWMutex }

// SetRank must precede the first use.
func (m *Mutex) SetRank(r Rank) { m.rw.SetRank(r) }

// Lock is [sync.Mutex.Lock].
func (m *Mutex) Lock() { m.rw.Lock() }

// TryLock is [sync.Mutex.TryLock].
func (m *Mutex) TryLock() bool { return m.rw.TryLock() }

// Unlock is [sync.Mutex.Unlock].
func (m *Mutex) Unlock() { m.rw.Unlock() }

// An RWMutex is a [sync.RWMutex] with a rank.
type RWMutex struct {
	mu   sync.RWMutex
	rank Rank
}

// SetRank must precede the first use.
func (m *RWMutex) SetRank(r Rank) { m.rank = r }

// Lock is [sync.RWMutex.Lock].
func (m *RWMutex) Lock() {
	MayWait(m.rank)
	m.mu.Lock()
	Acquired(m.rank)
}

// TryLock is [sync.RWMutex.TryLock].
func (m *RWMutex) TryLock() bool {
	ok := m.mu.TryLock()
	if ok {
		Acquired(m.rank)
	}
	return ok
}

// Unlock is [sync.RWMutex.Unlock].
func (m *RWMutex) Unlock() {
	Released(m.rank)
	m.mu.Unlock()
}

// RLock is [sync.RWMutex.RLock].
func (m *RWMutex) RLock() {
	MayWait(m.rank)
	m.mu.RLock()
	Acquired(m.rank)
}

// RUnlock is [sync.RWMutex.RUnlock].
func (m *RWMutex) RUnlock() {
	Released(m.rank)
	m.mu.RUnlock()
}
