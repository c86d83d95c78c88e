package daemon

import "testing"

func TestMemoryPaysForTheProcessorsOfABigHost(t *testing.T) {
	for _, c := range []struct {
		available  int
		memory     int64
		processors int
		cost       int64
	}{
		{2, 16 << 30, 2, 0},
		{4, 16 << 30, 4, 0},
		{64, 16 << 20, 4, 0},
		{64, 256 << 20, 8, 4 << 20},
		{64, 3840 << 20, 64, 60 << 20},
		{64, 1 << 40, 64, 60 << 20},
		{64, -1 << 30, 4, 0}, // for the store to refuse
	} {
		if processors, cost := affordable(c.available, c.memory); processors != c.processors || cost != c.cost {
			t.Errorf("%+v: got %d processors for %d bytes", c, processors, cost)
		}
	}
}
