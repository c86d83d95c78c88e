package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/blockd/blockd/internal/vfs"
)

// Viewable reports whether the block is mapped as it is, which View and Slice need.
func (r *Record) Viewable() bool { return r.mem != nil && r.plain }

// View calls fn with the block's mapped bytes, which are read-only and valid during the
// call. On the calling goroutine, a write to them panics, and a failure to read them ends
// fn with an error.
func (r *Record) View(ctx context.Context, fn func([]byte) error) (err error) {
	if !r.Viewable() {
		return errors.ErrUnsupported
	}
	if err := r.verifyInPlace(ctx, 0, r.size); err != nil {
		return err
	}
	if r.piecemeal { // Nobody knows what fn will touch, nor whether the page cache holds it all.
		r.s.readAround(r.mem, 1)
		defer r.s.readAround(r.mem, -1)
	}
	defer r.judgeFault(ctx, &err, debug.SetPanicOnFault(true))
	return fn(r.mem[r.data:][:r.size:r.size])
}

// Slice verifies n bytes from offset off, and returns them where they are mapped. They are
// read-only and valid until Close. Nothing guards against a fault in them, which is fatal.
func (r *Record) Slice(ctx context.Context, off, n int64) (b []byte, err error) {
	if !r.Viewable() {
		return nil, errors.ErrUnsupported
	}
	if err := r.checkRange(off, n); err != nil {
		return nil, err
	}
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	if n <= window {
		err = r.fetchIfInDoubt(ctx, off, off+n, off+n)
	} else if atomic.CompareAndSwapUint32(&r.roaming, 0, 1) { // as in View, until Close
		r.s.readAround(r.mem, 1)
	}
	if err != nil {
		return nil, err
	}
	if err := r.fetchAndVerify(ctx, off, n); err != nil {
		return nil, err
	}
	return r.mem[r.data+off:][:n:n], nil
}

// verifyInPlace is Verify for a range that is known to lie within the block.
func (r *Record) verifyInPlace(ctx context.Context, off, n int64) (err error) {
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	return r.fetchAndVerify(ctx, off, n)
}

// judgeFault is catchFault for a caller's code, whose fault may be a write. Go does not
// say which it was. But a read cannot have faulted on a page that is cached and sound.
func (r *Record) judgeFault(ctx context.Context, err *error, wasOn bool) {
	debug.SetPanicOnFault(wasOn)
	p := recover()
	if p == nil {
		return
	}
	fault, ok := p.(interface{ Addr() uintptr })
	if !ok {
		panic(p)
	}
	at := int64(fault.Addr() - address(r.mem))
	if at < r.data || at >= r.data+r.size {
		panic(p)
	}
	cached := vfs.InMemory(stretch{at, at + 1}.pages(r.mem))
	if *err = r.verifyAgain(ctx, (at-r.data)/ChunkSize); *err != nil {
		return
	}
	if cached {
		panic(p)
	}
	*err = fmt.Errorf("byte %d of a sound block faulted: it was written to, or %s could not be read for a moment", at-r.data, r.s.path())
}

func (r *Record) verifyAgain(ctx context.Context, chunk int64) (err error) {
	defer r.catchFault(ctx, &err, debug.SetPanicOnFault(true))
	_, err = r.chunk(ctx, chunk, nil)
	return err
}

// faultIfMapped lets a read into the segment's own mapping fault as the bad write that it
// is, before a guard could take that for damage.
func (r *Record) faultIfMapped(p []byte) {
	if len(p) > 0 && address(p)-address(r.mem) < uintptr(len(r.mem)) {
		p[0] = 0
	}
}

// address is only ever compared.
func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
