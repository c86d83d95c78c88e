package client

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"unsafe"

	"github.com/edsrzf/mmap-go"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/buffer"
	"github.com/blockd/blockd/net/internal/frame"
)

// errInFile ends a request that the daemon has answered with the block's file.
var errInFile = errors.New("the server sent a file, unasked")

// sumSize is the size of a chunk's checksum in a file.
const sumSize = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A mapping is the file that holds one block. It needs neither the descriptor nor the daemon.
type mapping struct {
	file   mmap.MMap
	block  []byte
	sums   []byte // the CRC-32C of each chunk
	verify bool
}

// mapBlock closes file, which may be nil. It returns nil if the block cannot be mapped.
func mapBlock(file *os.File, off, size int64, verify bool) *mapping {
	if file == nil {
		return nil
	}
	defer file.Close()
	stat, err := file.Stat()
	sums := (size/frame.ChunkSize + min(size%frame.ChunkSize, 1)) * sumSize
	if err != nil || off > stat.Size() || size > stat.Size()-off-sums {
		return nil
	}
	mapped, err := mmap.MapRegion(file, int(off+size+sums), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil
	}
	return &mapping{file: mapped, block: mapped[off : off+size : off+size], sums: mapped[off+size:], verify: verify}
}

func (m *mapping) close() { _ = m.file.Unmap() } // it fails only for a slice that is no mapping

// view shows fn n bytes from offset off, which it has verified if the caller asked for that.
// It reports damage apart from fn's error. A fault in the mapping ends fn.
func (m *mapping) view(off, n int64, fn func([]byte) error) (damage, err error) {
	defer m.catchFault(&damage, debug.SetPanicOnFault(true))
	for i := off / frame.ChunkSize; m.verify && i*frame.ChunkSize < off+n; i++ {
		chunk := m.block[i*frame.ChunkSize : min((i+1)*frame.ChunkSize, int64(len(m.block)))]
		if crc32.Checksum(chunk, castagnoli) != binary.LittleEndian.Uint32(m.sums[i*sumSize:]) {
			return fmt.Errorf("%w: chunk %d fails its checksum", blockd.ErrCorrupt, i), nil
		}
	}
	return nil, fn(m.block[off : off+n : off+n])
}

// catchFault, when deferred, turns a fault in the mapping into an error. Its last argument
// is the result of debug.SetPanicOnFault(true).
func (m *mapping) catchFault(damage *error, wasOn bool) {
	debug.SetPanicOnFault(wasOn)
	p := recover()
	if p == nil {
		return
	}
	start := uintptr(unsafe.Pointer(unsafe.SliceData(m.file))) // only compared
	if fault, ok := p.(interface{ Addr() uintptr }); !ok || fault.Addr()-start >= uintptr(len(m.file)) {
		panic(p)
	}
	*damage = fmt.Errorf("%w: its file is cut short or unreadable", blockd.ErrCorrupt)
}

// viewAll is the rest of a View. It closes the mapping.
func (m *mapping) viewAll(id string, fn func([]byte) error) error {
	defer m.close()
	damage, err := m.view(0, int64(len(m.block)), fn)
	if damage != nil {
		return backend.Failed("view", id, damage)
	}
	return err
}

// A mappedSource is the [backend.Source] behind a Block that is read in place.
type mappedSource struct {
	client *Client
	ctx    context.Context

	mu      sync.RWMutex // shared by the reads, which wait for nothing but the disk
	mapping *mapping     // nil once it is closed
}

// use calls fn with a range of the block.
func (s *mappedSource) use(off, n int64, fn func([]byte)) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.mapping == nil {
		return blockd.ErrClosed
	}
	if err := s.client.admit(s.ctx); err != nil {
		return err
	}
	damage, _ := s.mapping.view(off, n, func(b []byte) error {
		fn(b)
		return nil
	})
	return damage
}

func (s *mappedSource) ReadRange(p []byte, off int64) error {
	return s.use(off, int64(len(p)), func(b []byte) { copy(p, b) })
}

// WriteRange gives w copies, because w might hand its bytes to a goroutine in which a fault
// is fatal.
func (s *mappedSource) WriteRange(w io.Writer, off, n int64) (written int64, err error) {
	buf := buffer.Get(int(min(n, windowSize)))
	defer buf.Free()
	for written < n {
		part := buf.Bytes[:min(n-written, windowSize-(off+written)%frame.ChunkSize)]
		if err := s.ReadRange(part, off+written); err != nil {
			return written, err
		}
		k, err := w.Write(part)
		written += int64(k)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (s *mappedSource) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mapping != nil {
		s.mapping.close()
		s.mapping = nil
	}
	return nil
}
