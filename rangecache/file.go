package rangecache

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/blockd/blockd"
)

// A File reads one version of a remote file through a cache. It is safe for concurrent
// use. It pins nothing between reads, and needs no Close.
type File struct {
	cache  *Cache
	ctx    context.Context
	name   string
	stem   string
	size   int64
	source func(ctx context.Context, p []byte, off int64) error
	scans  scans
}

// Open returns a reader of a file that has size bytes. It fetches nothing yet. The name
// and the version may be any strings. The version, such as an ETag, must change whenever the
// contents do.
//
// fetch fills all of p from offset off of that version, or returns an error. The range lies
// within the file, and p is valid only inside the call. It is called on several goroutines
// at once and, when a scan reads ahead, also between reads. If it fails or panics, nothing is
// cached, and only the read that called it hears of that. After a failure in reading
// ahead, which is logged if it is a panic, a read that needs those bytes calls fetch itself.
// A fetch that returns nil but has left the last eight bytes of p untouched has failed too.
// Any other gap cannot be noticed, so fill p with [io.ReadFull].
//
// The context governs every read and fetch. Cancel it to stop reading ahead.
func (c *Cache) Open(ctx context.Context, name, version string, size int64, fetch func(ctx context.Context, p []byte, off int64) error) *File {
	return &File{cache: c, ctx: ctx, name: name, stem: stem(c.prefix, name, version, size), size: size, source: fetch}
}

// Size returns the file's length in bytes.
func (f *File) Size() int64 { return f.size }

// ReadAt implements [io.ReaderAt]. A store that is full, or a page that is damaged, costs a
// fetch and causes no error. A store that is closed gives [blockd.ErrClosed].
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	switch {
	case f.size < 0:
		return 0, f.failed(fmt.Errorf("%w: the size is negative: %d", blockd.ErrInvalidOption, f.size))
	case off < 0:
		return 0, f.failed(fmt.Errorf("negative offset %d", off))
	}
	n, err := f.read(p[:max(0, min(int64(len(p)), f.size-off))], off)
	switch {
	case err != nil:
		return n, f.failed(err)
	case n < len(p):
		return n, io.EOF
	}
	return n, nil
}

func (f *File) failed(err error) error { return fmt.Errorf("read %.256q: %w", f.name, err) }

// read fills p, which lies within the file.
func (f *File) read(p []byte, off int64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	all := covering(off, int64(len(p)))
	if off%pageSize == 0 || all.len() > 1 { // It enters a page, which is all that scans count.
		f.readAhead(all)
	}
	for n < len(p) && err == nil {
		var got int
		got, err = f.readSome(p[n:], off+int64(n))
		n += got
	}
	return n, err
}

// readSome fills the start of p. It may fill none, after waiting for another reader's fetch.
func (f *File) readSome(p []byte, off int64) (int, error) {
	page, skip := off/pageSize, off%pageSize
	part := p[:min(int64(len(p)), pageSize-skip)]
	err := f.cache.pages.ReadAt(f.ctx, f.id(page), f.pageLength(page), part, skip)
	switch {
	case err == nil:
		return len(part), nil
	case errors.Is(err, blockd.ErrClosed):
		return 0, err
	case f.ctx.Err() != nil:
		return 0, f.ctx.Err()
	}
	return f.miss(p, off, !errors.Is(err, blockd.ErrNotFound))
}

// miss is readSome for a first page that is missing, or is stored but unreadable.
func (f *File) miss(p []byte, off int64, unreadable bool) (int, error) {
	c, wanted := f.cache, covering(off, int64(len(p)))
	r, other := f.claim(wanted.limit(c.fetchLimit()), unreadable)
	defer r.release()
	if other != nil {
		return 0, other.wait(f.ctx, c.closed)
	}
	if r.len() == 0 { // It has been stored meanwhile.
		return 0, nil
	}
	f.scans.missed(wanted)

	start := r.first * pageSize
	p = p[:min(int64(len(p)), start+f.length(r.span)-off)]
	var buf []byte
	var free func()
	if c.hasRoom(f.ctx) {
		buf, free = c.borrow(f.ctx, f.length(r.span), awaited)
	}
	if buf == nil {
		r.release() // Others would wait for pages that may not come.
		return f.bypass(p, off)
	}
	defer free()
	if err := r.load(f.ctx, buf); err != nil {
		return 0, err
	}
	return copy(p, buf[off-start:]), nil
}

// bypass fetches p without a buffer, and offers the store the pages that it covers whole.
func (f *File) bypass(p []byte, off int64) (int, error) {
	if err := f.fetch(f.ctx, p, off); err != nil {
		return 0, err
	}
	pages := covering(off, int64(len(p)))
	for page := pages.first; page < pages.end; page++ {
		from, n := page*pageSize-off, f.pageLength(page)
		if from >= 0 && from+n <= int64(len(p)) && !f.cache.put(f.ctx, f.id(page), p[from:from+n]) {
			break
		}
	}
	return len(p), nil
}

// fetch fills p from the source. To catch a source that stops short and says nothing,
// it first writes a random mark at the end of p.
func (f *File) fetch(ctx context.Context, p []byte, off int64) error {
	const markSize = 8
	mark, marked := rand.Uint64(), len(p) >= markSize
	if marked {
		binary.LittleEndian.PutUint64(p[len(p)-markSize:], mark)
	}
	err := f.source(ctx, p[:len(p):len(p)], off)
	switch {
	case errors.Is(err, io.EOF): // The reader would take that for the end of the file.
		err = fmt.Errorf("%w: the source said %q", io.ErrUnexpectedEOF, err.Error())
	case err == nil && marked && binary.LittleEndian.Uint64(p[len(p)-markSize:]) == mark:
		err = fmt.Errorf("%w: the last bytes were not filled in", io.ErrUnexpectedEOF)
	case err == nil:
		return nil
	}
	return fmt.Errorf("fetch %d bytes at offset %d: %w", len(p), off, err)
}
