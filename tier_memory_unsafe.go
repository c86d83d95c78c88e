package blockd

import (
	"unsafe"

	"github.com/blockd/blockd/arena"
	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/index"
)

const residentSize = int(unsafe.Sizeof(resident{}))

// residentIn makes a span into a resident, so that the collector has nothing to
// do for a block in memory.
func residentIn(span arena.Span) *resident {
	clear(span.Bytes())
	r := (*resident)(unsafe.Pointer(unsafe.SliceData(span.Bytes())))
	r.self = span
	return r
}

// residentOf and residentAt lead from the fields that the index and the policy
// know back to the resident that holds them.
func residentOf(c *index.Copy) *resident { return (*resident)(unsafe.Pointer(c)) } // its first field

func residentAt(n *evict.Node) *resident {
	return (*resident)(unsafe.Add(unsafe.Pointer(n), -int(unsafe.Offsetof(resident{}.node))))
}

// borrowString and borrowBytes pass an id between the index, which takes strings,
// and the disk, which takes bytes. Neither changes it or keeps it past the call.
func borrowString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
func borrowBytes(s string) []byte  { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// goroutineHint returns a number that tends to differ between goroutines and to
// stay the same within one: it comes from the address of the stack.
func goroutineHint() uint32 {
	var local byte
	return uint32(uintptr(unsafe.Pointer(&local))>>11) * 0x9e3779b1
}
