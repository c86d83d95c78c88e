package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"unsafe"

	"github.com/blockd/blockd/internal/watched"
)

// read returns n bytes of the file: mapped ones, which only a caller that defers
// catchFault may touch, or else a copy in buf if that is large enough.
func (r *Record) read(ctx context.Context, off, n int64, buf []byte) ([]byte, error) {
	if r.mem != nil {
		if off+n > int64(len(r.mem)) {
			return nil, r.corrupt(ctx, "it runs past the end of the file")
		}
		return r.mem[off : off+n : off+n], nil
	}
	if int64(cap(buf)) < n {
		buf = make([]byte, n)
	}
	return buf[:n], r.pread(ctx, buf[:n], off)
}

func (r *Record) pread(ctx context.Context, p []byte, off int64) error {
	return r.explain(ctx, r.s.ledger.files.forReading(ctx, r.s, func(f *watched.File) error {
		_, err := f.ReadAt(ctx, p, off)
		return err
	}))
}

// explain tells damage from failures that say nothing about the record, such as
// a lack of descriptors.
func (r *Record) explain(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return r.corrupt(ctx, "it runs past the end of the file")
	case errors.Is(err, errMissing):
		return r.corrupt(ctx, "the file is missing")
	}
	return err
}

// corrupt returns the error for damage, and looks whether the whole file is affected.
func (r *Record) corrupt(ctx context.Context, problem string) error {
	r.s.ledger.checkFile(ctx, r.s)
	return fmt.Errorf("%w: record %d of %s: %s", ErrCorrupt, r.ordinal, r.s.path(), problem)
}

// catchFault, when deferred, turns a fault in the segment's mapping into an error.
// Its last argument is the result of debug.SetPanicOnFault(true).
func (r *Record) catchFault(ctx context.Context, err *error, wasOn bool) {
	debug.SetPanicOnFault(wasOn)
	p := recover()
	if p == nil {
		return
	}
	start := uintptr(unsafe.Pointer(unsafe.SliceData(r.mem))) // only compared
	if fault, ok := p.(interface{ Addr() uintptr }); !ok || fault.Addr()-start >= uintptr(len(r.mem)) {
		panic(p)
	}
	*err = r.corrupt(ctx, "the file is cut short or unreadable")
}
