//go:build checked

package lockorder

import (
	"fmt"
	"strings"
	"testing"
)

// complaint returns what fn panics with, if it does.
func complaint(fn func()) (text string) {
	defer func() {
		if p := recover(); p != nil {
			text = fmt.Sprint(p)
		}
	}()
	fn()
	return ""
}

func TestOnlyLaterRanksMayBeWaitedFor(t *testing.T) {
	for _, c := range []struct {
		held, wanted Rank
		allowed      bool
	}{
		{Spill, ID, true},
		{IndexPool, Leaf, true},
		{ID, Memory, false},
		{ID, ID, false},
		{Leaf, Resize, false},
		{Leaf, Leaf, false},
	} {
		var held, wanted Mutex
		held.SetRank(c.held)
		wanted.SetRank(c.wanted)
		held.Lock()
		text := complaint(func() {
			wanted.Lock()
			defer wanted.Unlock()
		})
		if c.allowed != (text == "") || !c.allowed && !strings.Contains(text, "checked_test.go") {
			t.Errorf("rank %d under rank %d: %q", c.wanted, c.held, text)
		}
		if !wanted.TryLock() {
			t.Fatal("the lock was not given back")
		}
		held.Unlock()
		wanted.Unlock()
	}
}

func TestALockIsReleasedByItsHolder(t *testing.T) {
	Acquired(ID)
	defer Released(ID)
	texts := make(chan string)
	go func() {
		texts <- complaint(func() { MayWait(Memory) })
		texts <- complaint(func() { Released(ID) })
	}()
	if text := <-texts; text != "" {
		t.Errorf("one goroutine's lock was held against another: %s", text)
	}
	if text := <-texts; !strings.Contains(text, "does not hold") {
		t.Errorf("another goroutine released the lock: %q", text)
	}
}
