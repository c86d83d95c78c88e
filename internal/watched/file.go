package watched

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/blockd/blockd/internal/vfs"
)

// A File is a [vfs.File] whose calls take a context.
type File struct {
	raw  vfs.File
	hold holder
	dir  *Dir
	name string
}

// readBuffers hold what reads bring until it is certain that their callers are still there.
var readBuffers = sync.Pool{New: func() any { return new([]byte) }}

// ReadAt is [io.ReaderAt.ReadAt]. It never touches p after it has returned.
func (f *File) ReadAt(ctx context.Context, p []byte, off int64) (int, error) {
	reads := f.dir.reads
	if f.dir.mayLeave(ctx) {
		return f.readApart(ctx, p, off)
	}
	var n int
	err := reads.runHere(ctx, func() (err error) {
		n, err = f.raw.ReadAt(p, off)
		return err
	})
	return n, err
}

func (f *File) readApart(ctx context.Context, p []byte, off int64) (int, error) {
	pooled := readBuffers.Get().(*[]byte)
	buf := slices.Grow((*pooled)[:0], len(p))[:len(p)]
	var n int
	err := f.dir.reads.runApart(ctx, &f.hold, func() (err error) {
		n, err = f.raw.ReadAt(buf, off)
		return err
	}, nil)
	if Unanswered(err) {
		return 0, err
	}
	copy(p, buf[:n])
	*pooled = buf
	readBuffers.Put(pooled)
	return n, err
}

// Reader returns the file as the standard library's readers want it.
func (f *File) Reader(ctx context.Context) io.ReaderAt { return reader{ctx, f} }

type reader struct {
	ctx  context.Context
	file *File
}

func (r reader) ReadAt(p []byte, off int64) (int, error) { return r.file.ReadAt(r.ctx, p, off) }

// WriteAt is [vfs.File.WriteAt]. After [ErrLeftRunning], whatever the parts come to hold
// may end up in the file.
func (f *File) WriteAt(ctx context.Context, off int64, parts ...[]byte) error {
	writes := f.dir.writes
	if !f.dir.mayLeave(ctx) {
		return writes.runHere(ctx, func() error { return f.raw.WriteAt(off, parts...) })
	}
	own := slices.Clone(parts)
	return writes.runApart(ctx, &f.hold, func() error { return f.raw.WriteAt(off, own...) }, nil)
}

// Allocate is [vfs.File.Allocate].
func (f *File) Allocate(ctx context.Context, from, to int64) error {
	return f.dir.run(ctx, f.dir.writes, &f.hold, func() error { return f.raw.Allocate(from, to) }, nil)
}

// Truncate is [vfs.File.Truncate].
func (f *File) Truncate(ctx context.Context, size int64) error {
	return f.dir.run(ctx, f.dir.writes, &f.hold, func() error { return f.raw.Truncate(size) }, nil)
}

// Sync is [vfs.File.Sync]. If one that was left running fails, the next one says so.
func (f *File) Sync(ctx context.Context) error { return f.dir.sync(ctx, &f.hold, f.name, f.raw.Sync) }

// SendBack is [vfs.File.SendBack].
func (f *File) SendBack(ctx context.Context, from, to int64) error {
	return f.dir.run(ctx, f.dir.writes, &f.hold, func() error {
		f.raw.SendBack(from, to)
		return nil
	}, nil)
}

// Uncache is [vfs.File.Uncache].
func (f *File) Uncache() { f.raw.Uncache() }

// Preload is [vfs.File.Preload].
func (f *File) Preload(ctx context.Context, off int64) error {
	return f.dir.run(ctx, f.dir.reads, &f.hold, func() error {
		f.raw.Preload(off)
		return nil
	}, nil)
}

// Map is [vfs.File.Map].
func (f *File) Map(ctx context.Context, size int64) (vfs.Mapping, error) {
	return fetch(ctx, f.dir, f.dir.reads, &f.hold,
		func() (vfs.Mapping, error) { return f.raw.Map(size) },
		func(late vfs.Mapping) { _ = late.Unmap() })
}

// Send is [vfs.File.Send]. It is never left running, because the socket is the caller's.
func (f *File) Send(ctx context.Context, socket uintptr, off int64, n int) (sent int, err error) {
	err = f.dir.reads.runHere(ctx, func() (err error) {
		sent, err = f.raw.Send(socket, off, n)
		return err
	})
	return sent, err
}

// Close closes the file once no call is running on it.
func (f *File) Close() error { return f.hold.close() }

// Advise calls [vfs.PageIn] or [vfs.Request] for a mapping of one of the directory's files.
// If that is left running, it does no harm to whatever is mapped there later.
func (d *Dir) Advise(ctx context.Context, advice func(vfs.Mapping), m vfs.Mapping) error {
	return d.run(ctx, d.reads, &d.hold, func() error {
		advice(m)
		return nil
	}, nil)
}
