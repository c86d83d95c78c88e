//go:build race

package arena

import "os"

// Under the race detector, regions are Go heap. Reserving that is not free, so
// they start small. Pages are counted as in any other build.

func firstRegionBytes(int64) int64 { return hugePageSize }

// reserve returns n bytes aligned to a page of the kernel, and the slice that holds them.
func reserve(n int) (mem, mapping []byte, err error) {
	mapping = make([]byte, n+os.Getpagesize())
	skip := -addressOf(mapping) % uintptr(os.Getpagesize())
	return mapping[skip:][:n], mapping, nil
}

func unreserve([]byte) error { return nil }

// adviseHuge gives no advice, which would outlive the region in the Go heap.
func adviseHuge([]byte, bool) bool { return true }
