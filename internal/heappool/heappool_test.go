package heappool

import (
	"runtime"
	"strconv"
	"testing"
)

func heapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestDroppedValuesLeaveNoRoomBehind(t *testing.T) {
	const n, kept = 50_000, 100
	p := New(1<<30, 0)
	defer p.Release()
	before := heapBytes()
	for i := range n {
		if !p.Hold(&Value{ID: strconv.Itoa(i)}) {
			t.Fatalf("value %d was declined", i)
		}
	}
	for i := kept; i < n; i++ {
		p.Drop(strconv.Itoa(i))
	}
	if grew := heapBytes() - before; grew > 256<<10 {
		t.Errorf("%d values keep %d bytes of heap", kept, grew)
	}
	var unsaved int
	for range p.UnsavedUnder("") {
		unsaved++
	}
	if unsaved != kept {
		t.Errorf("%d values are unsaved, want %d", unsaved, kept)
	}
}
