package localdirs

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/spark/internal/indexcache"
)

// diskThreads is how many reads may be at the disks at once.
const diskThreads = 128

// Options configure Files.
type Options struct {
	// Descriptors is the most files that stay open while nobody reads them.
	Descriptors int
	Indexes     *indexcache.Cache
	// BeforeRead, if set, runs inside the gate. Tests slow the disk down with it.
	BeforeRead func()
}

// Files reads and deletes files. It is safe for concurrent use.
type Files struct {
	gate        wake.Turn
	beforeRead  func()
	indexes     *indexcache.Cache
	descriptors descriptors
}

// New returns Files that have no file open.
func New(options Options) *Files {
	return &Files{
		gate:        wake.NewSharedTurn(lockorder.SparkFiles, diskThreads),
		beforeRead:  options.BeforeRead,
		indexes:     options.Indexes,
		descriptors: descriptors{limit: options.Descriptors, files: map[string]*file{}},
	}
}

// Trim closes the cached descriptors, which may be all that keeps deleted files on disk.
func (f *Files) Trim() { f.descriptors.dropAll() }

// Descriptors counts those that are cached.
func (f *Files) Descriptors() int64 { return int64(f.descriptors.len()) }

func (f *Files) enter(ctx context.Context) error {
	if err := f.gate.Take(ctx); err != nil {
		return err
	}
	if f.beforeRead != nil {
		f.beforeRead()
	}
	return nil
}

func (f *Files) leave() { f.gate.Give() }

// A Span is a block's part of an open file. It must be closed.
type Span struct {
	files       *Files
	file        *file // nil for an empty shuffle block
	start, size int64
}

// Size returns the block's length.
func (s Span) Size() int64 { return s.size }

// Shuffle returns what m holds for the reducers from up to but not including to.
func (f *Files) Shuffle(ctx context.Context, l *Layout, m MapOutput, from, to int64) (Span, error) {
	if err := f.enter(ctx); err != nil {
		return Span{}, err
	}
	defer f.leave()
	start, end, err := f.bounds(m.locate(l, ".index"), from, to)
	if err != nil || start == end { // a map that wrote nothing may have no data file
		return Span{files: f}, err
	}
	data, err := f.descriptors.get(m.locate(l, ".data"))
	if err != nil {
		return Span{}, err
	}
	if start < 0 || end < start || end > data.version.size {
		f.descriptors.release(data)
		return Span{}, refusef("%s has %d bytes, and its index names %d up to %d", data.path, data.version.size, start, end)
	}
	return Span{f, data, start, end - start}, nil
}

// Whole returns all of the named file.
func (f *Files) Whole(ctx context.Context, l *Layout, name string) (Span, error) {
	if err := CheckName(name); err != nil {
		return Span{}, err
	}
	return f.whole(ctx, l.locate(name))
}

func (f *Files) whole(ctx context.Context, p place) (Span, error) {
	if err := f.enter(ctx); err != nil {
		return Span{}, err
	}
	defer f.leave()
	data, err := f.descriptors.get(p)
	if err != nil {
		return Span{}, err
	}
	return Span{f, data, 0, data.version.size}, nil
}

// Checksum returns the checksum that the map task recorded for a reducer's block.
func (f *Files) Checksum(ctx context.Context, l *Layout, m MapOutput, reducer int64, algorithm string) (int64, error) {
	if err := CheckName("shuffle_0_0_0.checksum." + algorithm); err != nil {
		return 0, err
	}
	span, err := f.whole(ctx, m.locate(l, ".checksum."+algorithm))
	if err != nil {
		return 0, err
	}
	defer span.Close()
	var sum [8]byte
	err = span.Read(ctx, sum[:], reducer*8)
	return int64(binary.BigEndian.Uint64(sum[:])), err
}

// Read fills p from offset off of the span.
func (s Span) Read(ctx context.Context, p []byte, off int64) error {
	if err := s.files.enter(ctx); err != nil {
		return err
	}
	defer s.files.leave()
	return s.file.readAt(p, s.start+off)
}

// Send passes the span from offset off on to a socket, by sendfile, and returns how
// many bytes that took before any error.
func (s Span) Send(ctx context.Context, to lend.Socket, off int64) (sent int64, err error) {
	raw, err := to.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(socket uintptr) (done bool) {
		for off+sent < s.size {
			n, sendErr := s.sendSome(ctx, socket, off+sent)
			sent += n
			if errors.Is(sendErr, unix.EAGAIN) {
				return false
			}
			if sendErr != nil && !errors.Is(sendErr, unix.EINTR) {
				err = sendErr
				return true
			}
		}
		return true
	})
	return sent, errors.Join(waitErr, err)
}

// sendSome is one call of sendfile. A full socket is EAGAIN.
func (s Span) sendSome(ctx context.Context, socket uintptr, off int64) (int64, error) {
	if err := s.files.enter(ctx); err != nil {
		return 0, err
	}
	defer s.files.leave()
	at := s.start + off
	n, err := unix.Sendfile(int(socket), s.file.fd, &at, int(min(s.size-off, 1<<30)))
	if n == 0 && err == nil {
		err = io.ErrUnexpectedEOF
	}
	return int64(max(n, 0)), os.NewSyscallError("sendfile", err)
}

// Close lets go of the file.
func (s Span) Close() { s.files.descriptors.release(s.file) }
