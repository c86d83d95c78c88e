package index

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

const benchIDLen = 16

// A series holds ids back to back, so that the collector has nothing to trace.
type series string

func newSeries(n int, scattered bool) series {
	var all strings.Builder
	for i := range n {
		all.WriteString(numbered(i, benchIDLen, scattered))
	}
	return series(all.String())
}

func (s series) len() int        { return len(s) / benchIDLen }
func (s series) id(i int) string { return string(s[i*benchIDLen:][:benchIDLen]) }

func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{1e6, 1e7} {
		for _, scattered := range []bool{false, true} {
			b.Run(fmt.Sprintf("n=%d/scattered=%t", n, scattered), func(b *testing.B) {
				ids := newSeries(n, scattered)
				for b.Loop() {
					ix := open(b)
					for i := range n {
						put(b, ix, ids.id(i), Block{})
					}
					b.ReportMetric(float64(ix.Footprint())/float64(n)-benchIDLen, "B/block")
					ix.Close()
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/block")
			})
		}
	}
}

// BenchmarkFirstScan has the longest backlogs to search.
func BenchmarkFirstScan(b *testing.B) {
	ids := newSeries(1e6, true)
	for b.Loop() {
		b.StopTimer()
		ix := open(b)
		for i := range ids.len() {
			put(b, ix, ids.id(i), Block{})
		}
		b.StartTimer()
		ix.Scan(nil, "", "", 100)
	}
}

func BenchmarkRead(b *testing.B) {
	for _, n := range []int{1e4, 1e6, 1e7} {
		b.Run(fmt.Sprint("n=", n), func(b *testing.B) {
			ix, ids := open(b), newSeries(n, true)
			for i, c := range newCopies(b, n) {
				put(b, ix, ids.id(i), Block{Copy: c})
			}
			orderAll(ix)
			b.Run("op=pin", func(b *testing.B) {
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						block, _ := ix.Pin(ids.id(rand.IntN(ids.len())), nil)
						block.Copy.Unpin()
					}
				})
			})
			b.Run("op=scan100", func(b *testing.B) {
				items := make([]Item, 0, 100)
				for b.Loop() {
					ix.Scan(items, "", ids.id(rand.IntN(n)), cap(items))
				}
			})
		})
	}
}

// BenchmarkListGroup lists a hundred ids that were added together, in two pages.
func BenchmarkListGroup(b *testing.B) {
	const groups, size, page = 20_000, 100, 64
	ix, prefixes := open(b), newSeries(groups, true)
	if err := ix.Load(func() error {
		for i := range groups * size {
			put(b, ix, fmt.Sprintf("%s/%02d", prefixes.id(i/size), i%size), Block{})
		}
		return nil
	}); err != nil {
		b.Fatal(err)
	}
	items := make([]Item, 0, page)
	for b.Loop() {
		prefix := prefixes.id(rand.IntN(groups))
		first := ix.Scan(items, prefix, "", page)
		ix.Scan(items, prefix, first[page-1].ID, page)
	}
}
