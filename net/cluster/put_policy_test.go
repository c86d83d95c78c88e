package cluster

import (
	"fmt"
	"reflect"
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

func FuzzEntry(f *testing.F) {
	// What docs/format.md shows.
	golden := []byte("\x01\x02\x00\x02\x08\x07\x06\x05\x04\x03\x02\x01\x85\x80\x80\x80\x80\x02\x80\x20\x00\x02\x03\x07")
	want := entry{id: "a", generation: 1<<countBits | 5, checksum: 0x0102030405060708, size: 4096, level: 2, want: 2, holders: []int64{3, 7}}
	if got, err := decodeEntry("a", golden); err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(want.encode(), golden) {
		f.Errorf("%+v, %v; encoded as %x", got, err, want.encode())
	}
	f.Add(golden)
	f.Fuzz(func(t *testing.T, b []byte) {
		if e, err := decodeEntry("a", b); err == nil {
			if again, err := decodeEntry("a", e.encode()); err != nil || !reflect.DeepEqual(again, e) {
				t.Errorf("%+v came back as %+v, %v", e, again, err)
			}
		}
	})
}
