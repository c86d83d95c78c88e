// Package keylock orders the work on one key, and lets that on others go on.
package keylock

import (
	"sync"

	"github.com/blockd/blockd/internal/lockorder"
)

// A Set is a mutex for each string. The zero value is ready, and a key costs memory
// only while it is locked.
type Set struct {
	held sync.Map
	rank lockorder.Rank
}

// SetRank must precede the first use.
func (s *Set) SetRank(r lockorder.Rank) { s.rank = r }

// Lock waits for a key's turn. The goroutine that locks a key unlocks it.
func (s *Set) Lock(key string) (unlock func()) {
	lockorder.MayWait(s.rank)
	released := make(chan struct{})
	for {
		other, taken := s.held.LoadOrStore(key, released)
		if !taken {
			lockorder.Acquired(s.rank)
			return func() {
				lockorder.Released(s.rank)
				s.held.Delete(key)
				close(released)
			}
		}
		<-other.(chan struct{})
	}
}
