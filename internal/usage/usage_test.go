package usage

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd"
)

func TestSumsAgreeWithAModel(t *testing.T) {
	for seed, folders := range []int{1, 30, 5 * MaxPrefixes} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		sizes := map[string]int64{}
		for range 4 * folders {
			sizes[fmt.Sprint("p", random.IntN(folders), []string{"", "/", "/x", "/x/y", ".z"}[random.IntN(5)])] = random.Int64N(1 << 30)
		}
		var total blockd.Usage
		parts := map[string]blockd.Usage{}
		for id, size := range sizes {
			total = blockd.Usage{Blocks: total.Blocks + 1, Bytes: total.Bytes + size}
			if folder, _, ok := strings.Cut(id, "/"); ok {
				was := parts[folder+"/"]
				parts[folder+"/"] = blockd.Usage{Blocks: was.Blocks + 1, Bytes: was.Bytes + size}
			}
		}
		var want []Part
		for prefix, u := range parts {
			want = append(want, Part{prefix, u})
		}
		slices.SortFunc(want, func(a, b Part) int { return int(b.Bytes - a.Bytes) })
		want = want[:min(len(want), MaxPrefixes)]

		got, err := Sum("p", func(yield func(blockd.Info, error) bool) {
			for _, id := range slices.Sorted(maps.Keys(sizes)) {
				yield(blockd.Info{ID: id, Size: sizes[id]}, nil)
			}
		})
		if err != nil || got.Usage != total || !slices.Equal(got.Prefixes, want) || int(got.Omitted) != len(parts)-len(want) {
			t.Errorf("%d folders: %+v in %d and %d omitted, %v; want %+v in %d", folders, got.Usage, len(got.Prefixes), got.Omitted, err, total, len(parts))
		}
	}
}
