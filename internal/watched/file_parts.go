package watched

import "context"

// A cachedReader is a file that can be read without the risk of waiting for its disk.
type cachedReader interface {
	ReadCached(off int64, parts ...[]byte) bool
}

// maxReadApart bounds the buffers of the reads that ReadParts has to wait for.
const maxReadApart = 256 << 10

// ReadParts fills parts from offset off. What the page cache has is read at once, without
// the goroutine and the copy that ReadAt needs in case the disk hangs.
func (f *File) ReadParts(ctx context.Context, off int64, parts ...[]byte) error {
	if raw, ok := f.raw.(cachedReader); ok && raw.ReadCached(off, parts...) {
		return nil
	}
	for _, part := range parts {
		for len(part) > 0 {
			n, err := f.ReadAt(ctx, part[:min(len(part), maxReadApart)], off)
			if err != nil {
				return err
			}
			part, off = part[n:], off+int64(n)
		}
	}
	return nil
}
