package index

import "unsafe"

// This file gives types to off-heap memory. None of that memory ever moves, and
// the index holds its addresses as numbers, which the collector ignores.

func addressOf[T any](p *T) uintptr { return uintptr(unsafe.Pointer(p)) }

// pointerTo undoes addressOf. It reinterprets the number, where a conversion
// would claim that it came from pointer arithmetic.
func pointerTo[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }

func bytesAt(addr uintptr, n int) []byte { return unsafe.Slice(pointerTo[byte](addr), n) }

// stringOf views b without copying it. The result must not reach a caller.
func stringOf(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func sliceIn[T group | pair | ref | int64](b []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(element)))
}

const (
	groupBytes  = int(unsafe.Sizeof(group{}))
	refBytes    = int(unsafe.Sizeof(noRef))
	pairBytes   = int(unsafe.Sizeof(pair(0)))
	timeBytes   = int(unsafe.Sizeof(int64(0)))
	leafBytes   = int(unsafe.Sizeof(node{}))
	branchBytes = int(unsafe.Sizeof(branch{}))
	shelfBytes  = int(unsafe.Sizeof(shelf{}))
)
