package cluster

import (
	"fmt"
	"slices"
	"testing"
)

func members(n, zones int) []Member {
	all := make([]Member, n)
	for i := range all {
		all[i] = Member{Zone: fmt.Sprint(i % zones), Usage: Usage{DiskFree: 1 << 30}, number: int64(i)}
	}
	return all
}

func TestZonesComeFirstAndFullNodesLast(t *testing.T) {
	all := members(9, 3)
	all[4].DiskFree, all[8].DiskFree = 10, 3<<30
	var roomiest int
	for range 2000 {
		ranked := SpreadZones().Rank(slices.Clone(all[1:]), all[:1], 100)
		if zones := ranked[0].Zone + ranked[1].Zone; zones != "12" && zones != "21" || len(ranked) != 8 || ranked[7].number != 4 {
			t.Fatalf("%+v", ranked)
		}
		if Random().Rank(slices.Clone(all), nil, 100)[0].number == 8 {
			roomiest++
		}
	}
	if roomiest < 500 || roomiest > 700 {
		t.Errorf("a node with 3 tenths of the room came first %d times in 2000", roomiest)
	}
}
