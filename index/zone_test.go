package index

import (
	"math"
	"slices"
	"sync"
	"testing"
)

// Each writer has ids of another order. Those that were there before must be listed throughout.
func TestWritersOrderIDsSideBySide(t *testing.T) {
	const old, each = 500, 8000
	ix := open(t)
	ix.pace = pace{backlog: 16, scan: 1}
	orders := []func(i int) string{
		func(i int) string { return numbered(i, 12, true) },
		func(i int) string { return numbered(i, 13, false) },
		func(i int) string { return "a" + numbered(each-i, 12, false) },
		func(i int) string { return numbered(each+i, 12, true) },
	}
	for i := range old {
		put(t, ix, numbered(2*each+i, 12, true), Block{Version: 1})
	}
	var writers, scanner sync.WaitGroup
	for _, id := range orders {
		writers.Go(func() {
			for i := range each {
				put(t, ix, id(i), Block{})
				if i%100 == 99 {
					remove(t, ix, id(i-50))
				}
			}
		})
	}
	done := make(chan struct{})
	scanner.Go(func() {
		for {
			items := ix.Scan(nil, "", "", math.MaxInt)
			if n := len(slices.DeleteFunc(items, func(item Item) bool { return item.Block.Version == 0 })); n != old {
				t.Errorf("%d of the old ids listed, want %d", n, old)
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	writers.Wait()
	close(done)
	scanner.Wait()

	ix.pace = usualPace
	orderAll(ix)
	checkTree(t, &ix.tree, ix.tree.root, ix.tree.level)
	want := old + len(orders)*each*99/100
	if got := len(ix.Scan(nil, "", "", math.MaxInt)); got != want || ix.Len() != want {
		t.Errorf("%d ids listed and %d counted, want %d", got, ix.Len(), want)
	}
}

func TestFewIDsNeedTheTreeToThemselves(t *testing.T) {
	const n = 50_000
	for _, scattered := range []bool{false, true} {
		ix := open(t)
		for i := range 2 * n {
			put(t, ix, numbered(i, 12, scattered), Block{})
			if i == n {
				orderAll(ix)
			}
		}
		var refused int
		for s := range ix.backlogged {
			for s.backlog.count > 0 {
				_, left := ix.orderLast(s, orderBatch, ix.tree.insertShared)
				ix.orderLast(s, left, ix.tree.insertAll)
				refused += left
			}
		}
		if refused == 0 || refused > n/50 {
			t.Errorf("scattered=%t: %d of %d ids could not go in under the shared lock", scattered, refused, n)
		}
	}
}
