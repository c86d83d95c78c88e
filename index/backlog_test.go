package index

import (
	"math"
	"sync"
	"testing"
)

func TestOrderingWaitsForAScanAndComesInParts(t *testing.T) {
	ix := open(t)
	n := 3 * ix.pace.scan
	for i := range n {
		put(t, ix, numbered(i, 12, true), Block{})
	}
	if int(ix.tree.count.Load()) != 0 {
		t.Errorf("%d ids were ordered before any scan", int(ix.tree.count.Load()))
	}
	if got := len(ix.Scan(nil, "", "", math.MaxInt)); got != n || ix.Len() != n {
		t.Errorf("%d ids listed and %d counted, want %d", got, ix.Len(), n)
	}
	if got := int(ix.tree.count.Load()); got < ix.pace.scan || got > ix.pace.scan+orderBatch {
		t.Errorf("a scan ordered %d ids, want about %d", got, ix.pace.scan)
	}
}

func TestBacklogsStayShortWithoutScans(t *testing.T) {
	ix := open(t)
	ix.pace.backlog = 20
	for i := range 100 * numShards {
		put(t, ix, numbered(i, 12, true), Block{})
	}
	for s := range ix.backlogged {
		if s.backlog.count >= ix.pace.backlog {
			t.Fatalf("a backlog of %d ids", s.backlog.count)
		}
	}
}

func TestAnIDOnItsWayToTheTreeIsListedOnce(t *testing.T) {
	const n = 2000
	ix := open(t)
	ix.pace.scan = 1
	for i := range n {
		put(t, ix, numbered(i, 12, false), Block{})
	}
	var scanners sync.WaitGroup
	for range 4 {
		scanners.Go(func() {
			for range numShards / 4 {
				if items := ix.Scan(nil, "", "", 2*n); len(items) != n {
					t.Errorf("%d ids listed, want %d", len(items), n)
					return
				}
			}
		})
	}
	scanners.Wait()
}
