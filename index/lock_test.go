package index

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func TestWriterExcludesWritersButNotReaders(t *testing.T) {
	ix := open(t)
	w := lock(t, ix, "id")
	if _, ok, err := ix.TryLock("id"); ok || err != nil {
		t.Errorf("TryLock of a locked id: %t, %v", ok, err)
	}
	if _, ok := ix.Get("id"); ok || ix.Len() != 0 || ix.Scan(nil, "", "", 1) != nil {
		t.Error("readers see an id that is only locked")
	}
	set(t, w, Block{Version: 1})
	if b, _ := ix.Get("id"); b.Version != 1 {
		t.Errorf("while locked, Get = %+v", b)
	}
	w.Unlock()

	w, ok, err := ix.TryLock("id")
	if !ok || err != nil {
		t.Fatalf("TryLock of a free id: %t, %v", ok, err)
	}
	if got := string(w.AppendID([]byte("an "))); got != "an id" {
		t.Errorf("AppendID gave %q", got)
	}
	w.Unlock()
}

func TestWaitersGoInOrderAndMayLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ix := open(t)
		first := lock(t, ix, "id")
		impatient, cancel := context.WithCancel(t.Context())
		var order []int
		for i := range 7 {
			ctx, want := t.Context(), error(nil)
			if i%3 == 0 {
				ctx, want = impatient, context.Canceled
			}
			go func() {
				w, err := ix.Lock(ctx, "id")
				if !errors.Is(err, want) {
					t.Errorf("waiter %d: %v, want %v", i, err, want)
				}
				if err == nil {
					order = append(order, i)
					w.Unlock()
				}
			}()
			synctest.Wait()
		}
		cancel()
		synctest.Wait()
		first.Unlock()
		lock(t, ix, "id").Unlock() // a latecomer does not overtake
		if want := []int{1, 2, 4, 5}; !slices.Equal(order, want) {
			t.Errorf("order %v, want %v", order, want)
		}
	})
}

func TestCancelRacingUnlockLosesNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ix := open(t)
		for range 2000 {
			held := lock(t, ix, "id")
			ctx, cancel := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			wg.Go(func() {
				if w, err := ix.Lock(ctx, "id"); err == nil {
					w.Unlock()
				}
			})
			synctest.Wait()
			wg.Go(cancel)
			held.Unlock()
			wg.Wait()
		}
	})
}

func TestLockOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ix, c := open(t), newCopies(t, 1)[0]
		if _, ok := ix.TryLockOwner(c); ok {
			t.Error("locked the owner of a copy that has none")
		}
		put(t, ix, "id", Block{Copy: c})
		c.Pin()
		for _, staysAttached := range []bool{true, false} {
			held, ok := ix.TryLockOwner(c)
			if !ok || held.ID() != "id" {
				t.Fatal("TryLockOwner missed a free owner")
			}
			if _, ok := ix.TryLockOwner(c); ok {
				t.Error("locked an owner twice")
			}
			go func() {
				w, ok, err := ix.LockOwner(t.Context(), c)
				if ok != staysAttached || err != nil {
					t.Errorf("LockOwner: %t, %v; want %t", ok, err, staysAttached)
				}
				if ok {
					w.Unlock()
				}
			}()
			synctest.Wait()
			if !staysAttached {
				held.Delete()
			}
			held.Unlock()
			synctest.Wait()
		}
	})
}

func TestCloseFailsWaitersAndSparesWriters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ix, c := open(t), newCopies(t, 1)[0]
		put(t, ix, "old", Block{Copy: c})
		w := lock(t, ix, "new")
		for range 3 {
			go func() {
				if _, err := ix.Lock(t.Context(), "new"); !errors.Is(err, ErrClosed) {
					t.Errorf("waiter: %v", err)
				}
			}()
		}
		synctest.Wait()
		if err := ix.Close(); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()

		wantClosed := func() {
			_, got := ix.Get("old")
			_, pinned := ix.Pin("old", nil)
			_, owned := ix.TryLockOwner(c)
			if got || pinned || owned || ix.Len() != 0 || ix.Scan(nil, "", "", 1) != nil {
				t.Error("a closed index still shows a block")
			}
			_, _, errTry := ix.TryLock("old")
			_, _, errOwner := ix.LockOwner(t.Context(), c)
			if !errors.Is(errTry, ErrClosed) || !errors.Is(errOwner, ErrClosed) {
				t.Errorf("TryLock: %v; LockOwner: %v", errTry, errOwner)
			}
		}
		wantClosed()
		set(t, w, Block{Version: 2})
		if b, _ := w.Block(); b.Version != 2 || w.ID() != "new" {
			t.Errorf("the held Writer has %q, %+v", w.ID(), b)
		}
		w.Unlock()
		wantClosed()
		if !c.Unpin() {
			t.Error("the index's pin was not the last")
		}
	})
}

func TestMisusePanics(t *testing.T) {
	ix, copies := open(t), newCopies(t, 2)
	put(t, ix, "owner", Block{Copy: copies[0]})
	stale, w := lock(t, ix, "owner"), lock(t, ix, "id")
	stale.Unlock()
	defer w.Unlock()
	for want, misuse := range map[string]func(){
		"index: Unlock of an id that is not locked":                   stale.Unlock,
		"index: Unpin of a copy that is not pinned":                   func() { copies[1].Unpin() },
		"index: Set of a copy that is attached to another id":         func() { set(t, w, Block{Copy: copies[0]}) },
		"index: size 0, expiry -1 or disk place 0 is outside 48 bits": func() { set(t, w, Block{Expiry: -1}) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); got != want {
					t.Errorf("panic %q, want %q", got, want)
				}
			}()
			misuse()
		}()
	}
}
