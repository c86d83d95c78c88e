//go:build !checked

package lockorder

import "sync"

// A Mutex is a [sync.Mutex] with a rank.
type Mutex struct{ sync.Mutex }

// SetRank must precede the first use.
func (*Mutex) SetRank(Rank) {}

// An RWMutex is a [sync.RWMutex] with a rank.
type RWMutex struct{ sync.RWMutex }

// SetRank must precede the first use.
func (*RWMutex) SetRank(Rank) {}

// MayWait asserts that the calling goroutine holds only locks that come before r.
func MayWait(Rank) {}

// Acquired notes that the calling goroutine has taken a lock.
func Acquired(Rank) {}

// Released undoes one call of [Acquired], on the same goroutine.
func Released(Rank) {}
