package tree

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
)

// smallFile is the size up to which a file is put in one call.
const smallFile = 64 << 10

// PutFile stores what is left to read of f, which may be a pipe or a terminal,
// and returns its size. It gives up when ctx ends, even if f is silent.
func PutFile(ctx context.Context, store blockapi.Store, id string, f *os.File, advance func(int64), options ...blockd.PutOption) (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, localError{err}
	}
	source := &fileReader{r: f, advance: advance, want: -1}
	var head []byte
	left := bytesLeft(f, info)
	switch {
	case !info.Mode().IsRegular():
		r, w := io.Pipe()
		defer r.Close()
		stop := context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
		defer stop()
		go func() { // a read of f cannot be interrupted, so this may be left behind
			_, err := io.Copy(w, f)
			w.CloseWithError(err)
		}()
		source.r = r
	case left > smallFile:
		source.want = left
		options = append(slices.Clip(options), blockd.WithSize(left))
	default:
		// A small size is not trusted: the files of /proc and /sys lie about theirs.
		if head, err = io.ReadAll(io.LimitReader(source, smallFile+1)); err != nil {
			return 0, err
		}
		if len(head) <= smallFile {
			return source.read, store.Put(ctx, id, head, options...)
		}
	}

	w, err := store.Create(ctx, id, options...)
	if err != nil {
		return 0, err
	}
	defer w.Close()
	if _, err := w.Write(head); err != nil {
		return 0, err
	}
	if _, err := w.ReadFrom(source); err != nil {
		return 0, err
	}
	// The interrupt that ended ctx may also have ended the program feeding f.
	if err := context.Cause(ctx); err != nil {
		return 0, err
	}
	return source.read, w.Commit()
}

// bytesLeft returns how much of a regular file is still to be read, or zero if that is unknown.
func bytesLeft(f *os.File, info fs.FileInfo) int64 {
	if !info.Mode().IsRegular() {
		return 0
	}
	offset, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0
	}
	return info.Size() - offset
}

// A fileReader reports progress, and marks its errors as the file's own.
type fileReader struct {
	r       io.Reader
	advance func(int64)
	read    int64
	want    int64 // the size announced, or -1
}

func (f *fileReader) Read(p []byte) (int, error) {
	n, err := f.r.Read(p)
	f.read += int64(n)
	f.advance(int64(n))
	ended := errors.Is(err, io.EOF)
	if f.want >= 0 && (f.read > f.want || ended && f.read < f.want) {
		return 0, localError{errors.New("the file changed size while it was being read")}
	}
	if err != nil && !ended {
		err = localError{err}
	}
	return n, err
}
