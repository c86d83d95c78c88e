// Package keylock orders the work on one key, and lets that on others go on.
package keylock

import "sync"

// A Set is a mutex for each string. The zero value is ready, and a key costs memory
// only while it is locked.
type Set struct{ held sync.Map }

// Lock waits for a key's turn.
func (s *Set) Lock(key string) (unlock func()) {
	released := make(chan struct{})
	for {
		other, taken := s.held.LoadOrStore(key, released)
		if !taken {
			return func() {
				s.held.Delete(key)
				close(released)
			}
		}
		<-other.(chan struct{})
	}
}
