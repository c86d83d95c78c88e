package localdirs

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

// diskThreads is how many reads may be at the disks at once.
const diskThreads = 128

// Memory is a piece of a memory budget.
type Memory interface {
	Bytes() []byte
	Free()
}

// Options configure Files.
type Options struct {
	// Descriptors is the most files that stay open while nobody reads them.
	Descriptors int
	// IndexBytes is the size of the index cache, which Alloc supplies in pieces.
	// While Alloc fails, indexes are read from their files.
	IndexBytes int64
	Alloc      func(n int) (Memory, error)
	// BeforeRead, if set, runs inside the gate. Tests slow the disk down with it.
	BeforeRead func()
}

// Files reads and deletes files. It is safe for concurrent use.
type Files struct {
	gate        wake.Turn
	beforeRead  func()
	indexes     indexes
	descriptors descriptors
}

// New returns Files with empty caches.
func New(options Options) *Files {
	shards := make([]shard, max(1, options.IndexBytes/shardSize))
	for i := range shards {
		shards[i].mu.SetRank(lockorder.SparkIndex)
	}
	return &Files{
		gate:       wake.NewSharedTurn(lockorder.SparkFiles, diskThreads),
		beforeRead: options.BeforeRead,
		indexes: indexes{
			alloc:  options.Alloc,
			seeds:  [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
			shards: shards,
		},
		descriptors: descriptors{limit: options.Descriptors, files: map[string]*file{}},
	}
}

// Trim closes the cached descriptors, which may be all that keeps deleted files
// on disk, and frees the index memory that was idle since the last call.
func (f *Files) Trim() {
	f.descriptors.dropAll()
	f.indexes.trim()
}

// Close empties both caches.
func (f *Files) Close() {
	f.Trim()
	f.indexes.trim()
}

// Stats returns the figures of the caches.
func (f *Files) Stats() (indexHits, indexMisses, descriptors int64) {
	return f.indexes.hits.Load(), f.indexes.misses.Load(), int64(f.descriptors.len())
}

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
	Size int64

	files *Files
	file  *file // nil for an empty shuffle block
	start int64
}

// Shuffle returns what m holds for the reducers from up to but not including to.
func (f *Files) Shuffle(ctx context.Context, l *Layout, m MapOutput, from, to int64) (Span, error) {
	if err := f.enter(ctx); err != nil {
		return Span{}, err
	}
	defer f.leave()
	start, end, err := f.indexes.bounds(m.locate(l, ".index"), from, to)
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
	return Span{end - start, f, data, start}, nil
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
	return Span{data.version.size, f, data, 0}, nil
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
func (s Span) Send(ctx context.Context, to syscall.Conn, off int64) (sent int64, err error) {
	raw, err := to.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Write(func(socket uintptr) (done bool) {
		for off+sent < s.Size {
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
	n, err := unix.Sendfile(int(socket), s.file.fd, &at, int(min(s.Size-off, 1<<30)))
	if n == 0 && err == nil {
		err = io.ErrUnexpectedEOF
	}
	return int64(max(n, 0)), os.NewSyscallError("sendfile", err)
}

// Close lets go of the file.
func (s Span) Close() { s.files.descriptors.release(s.file) }
