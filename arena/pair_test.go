package arena_test

import (
	"errors"
	"testing"

	"github.com/blockd/blockd/arena"
)

func TestAllocPairTakesBothOrNeither(t *testing.T) {
	const limit = 1 << 20
	a, err := arena.New(arena.Options{Limit: limit})
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	for _, first := range []int{0, 100, limit / 2} {
		if _, _, err := a.AllocPair(first, limit+1); !errors.Is(err, arena.ErrFull) || a.Stats().Allocated != 0 {
			t.Errorf("a pair of %d bytes and too many: %v, and %+v", first, err, a.Stats())
		}
		x, y, err := a.AllocPair(first, 128)
		if err != nil || x.Len() != first || y.Len() != 128 || a.Stats().Allocated != arena.Footprint(first)+128 {
			t.Errorf("a pair of %d and 128 bytes: %d and %d, %v, and %+v", first, x.Len(), y.Len(), err, a.Stats())
		}
		a.FreeAll([]arena.Span{x, y})
	}
}
