package shuffle_test

import (
	"fmt"
	"iter"
	"os"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/shuffle"
)

// residentIn returns how much of the files in dir counts towards the process's resident size.
func residentIn(t *testing.T, dir string) (bytes int64) {
	maps, err := os.ReadFile("/proc/self/smaps")
	must(t, err)
	var inDir bool
	for line := range strings.Lines(string(maps)) {
		var kib int64
		if first, _, _ := strings.Cut(line, " "); !strings.HasSuffix(first, ":") {
			inDir = strings.Contains(line, dir)
		} else if _, err := fmt.Sscanf(line, "Rss: %d", &kib); err == nil && inDir {
			bytes += kib << 10
		}
	}
	return bytes
}

func TestWhatHasBeenReadDoesNotStayResident(t *testing.T) {
	const count, size, limit = 4000, 10_000, 8 << 20
	dir, ctx := t.TempDir(), t.Context()
	store := blocktest.Open(t, dir, blockd.Options{Memory: 4 << 20})
	sorter, s := filled(t, store, shuffle.SortOptions{}, nil), register(t, store, 1, shuffle.Hash(1))
	w, err := s.NewWriter(0, shuffle.WriteOptions{})
	must(t, err)
	for i := range uint64(count) {
		value := blocktest.Data(i, size)
		must(t, sorter.Add(ctx, value[:8], value))
		must(t, w.Add(ctx, nil, value))
	}
	must(t, w.Commit(ctx))

	for what, all := range map[string]iter.Seq2[shuffle.Record, error]{"runs": sorter.Sorted(ctx), "outputs": s.Read(ctx, 0, 1, shuffle.ReadOptions{})} {
		var most, looks int64
		must(t, firstError(atRecords(all, count/10, func() { most, looks = max(most, residentIn(t, dir)), looks+1 })))
		if most > limit || looks != 10 {
			t.Errorf("%d looks found up to %d bytes of %s resident", looks, most, what)
		}
	}
}
