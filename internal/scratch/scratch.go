// Package scratch gives a transfer a buffer that it never has to fail for: a large
// one from the memory budget if that has room, and otherwise a small one on the heap.
package scratch

import "io"

// A Budget lends memory until free is called. It returns nil if it has no room.
type Budget func() (bytes []byte, free func())

// A Buffer is memory for one goroutine to copy through.
type Buffer struct {
	// HeapSize is the size of the buffer while it has borrowed nothing.
	HeapSize int

	heap     []byte // made at the first need, and then kept
	borrowed []byte
	free     func()
}

// Borrow tries the budget, unless b has borrowed already. It reports whether Bytes
// has changed; the contents are not carried over.
func (b *Buffer) Borrow(budget Budget) bool {
	if b.borrowed != nil {
		return false
	}
	b.borrowed, b.free = budget()
	return b.borrowed != nil
}

// Bytes returns the borrowed memory, which is valid until Free, or else the heap's.
func (b *Buffer) Bytes() []byte {
	if b.borrowed != nil {
		return b.borrowed
	}
	if b.heap == nil {
		b.heap = make([]byte, b.HeapSize)
	}
	return b.heap
}

// Free gives back what b has borrowed, if anything. The buffer can be used again.
func (b *Buffer) Free() {
	if b.borrowed != nil {
		b.free()
		b.borrowed, b.free = nil, nil
	}
}

// Copy is [io.Copy] through the buffer, except that every write but the last is of the
// whole buffer, however little each read brings.
func (b *Buffer) Copy(w io.Writer, r io.Reader) (written int64, err error) {
	buf := b.Bytes()
	for err == nil {
		var filled int
		for filled < len(buf) && err == nil {
			var n int
			n, err = r.Read(buf[filled:])
			filled += n
		}
		if _, err := w.Write(buf[:filled]); err != nil {
			return written, err
		}
		written += int64(filled)
	}
	if err == io.EOF {
		err = nil
	}
	return written, err
}
