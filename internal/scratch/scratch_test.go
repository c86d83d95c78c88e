package scratch_test

import (
	"testing"

	"github.com/blockd/blockd/internal/scratch"
)

func TestTheHeapServesWhileTheBudgetDoesNot(t *testing.T) {
	loans := 0
	full := func() ([]byte, func()) { return nil, nil }
	roomy := func() ([]byte, func()) {
		loans++
		return make([]byte, 100), func() { loans-- }
	}
	b := scratch.Buffer{HeapSize: 10}
	want := func(when string, size, wantLoans int) {
		t.Helper()
		if len(b.Bytes()) != size || loans != wantLoans {
			t.Fatalf("%s: %d bytes and %d loans, want %d and %d", when, len(b.Bytes()), loans, size, wantLoans)
		}
	}
	if b.Borrow(full) {
		t.Error("a full budget lent memory")
	}
	want("with a full budget", 10, 0)
	if first, second := b.Borrow(roomy), b.Borrow(roomy); !first || second {
		t.Errorf("two tries reported %v and %v", first, second)
	}
	want("with room", 100, 1)
	b.Free()
	b.Free()
	want("after Free", 10, 0)
}
