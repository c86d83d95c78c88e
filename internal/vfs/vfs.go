// Package vfs is the one door through which blockd reaches its files, so that
// tests can fail or delay any call and drop what was never synced.
package vfs

import (
	"errors"
	"io"
	"time"
)

// ErrLocked means that a directory is open elsewhere: in this process, in another,
// or on another host.
var ErrLocked = errors.New("directory is in use by another store")

// Stride is the most of a file that the kernel can cache as one piece, on most machines.
// Each such piece begins at a multiple of it.
const Stride = 2 << 20

// Env is what tests change about a store's surroundings. The zero value of
// each field stands for the real thing or the usual figure.
type Env struct {
	// OpenDir replaces [OpenDir].
	OpenDir func(path string, readOnly bool) (Dir, error)
	// SegmentSize fixes the size of shared segments.
	SegmentSize int64
	// MaxFiles and MaxMappings cap the open segment files and the mapped ones.
	MaxFiles, MaxMappings int
	// Tick replaces the second in the pace of background work.
	Tick time.Duration
}

// A Dir is a flat directory, held under an exclusive lock until Close.
type Dir interface {
	// List leaves out the file that bears the lock.
	List() ([]string, error)
	// Create makes an empty file, replacing any of that name.
	Create(name string) (File, error)
	// Open opens a file for reading alone if it may not be written. Every change to
	// that File then fails with the reason.
	Open(name string) (File, error)
	Size(name string) (int64, error)
	Remove(name string) error
	Rename(from, to string) error
	// Sync makes creations, removals and renames durable.
	Sync() error
	// Space returns the size of the filesystem and how much of it may be used.
	Space() (total, free int64, err error)
	// Footprint bounds what a file takes that was allocated and perhaps cut to a size,
	// with its extent tree and its name, in the directory and in one list of files.
	// It never falls as the size rises, and does no I/O.
	Footprint(size int64) int64
	io.Closer
}

// A File is safe for concurrent use.
type File interface {
	io.ReaderAt
	// WriteAt writes parts one after another, starting at off. It may alter the
	// list, but not the bytes.
	WriteAt(off int64, parts ...[]byte) error
	// Allocate extends the file from one size to another with blocks that later
	// writes cannot run out of.
	Allocate(from, to int64) error
	Truncate(size int64) error
	// Sync makes the contents and the size durable.
	Sync() error
	// SendBack starts writing a range out to the device, and promises nothing.
	SendBack(from, to int64)
	// Uncache asks that the next reads come from the device.
	Uncache()
	// Preload brings the [Stride] at off into the page cache, at a fraction of the CPU
	// that [PageIn] takes. It is only advice, and may do nothing.
	Preload(off int64)
	// Map maps the first size bytes for reading. The mapping outlives Close. A fault
	// in it reads one page, until [ReadAround] says otherwise.
	Map(size int64) (Mapping, error)
	// Send is one sendfile call. It may report progress along with an error.
	Send(socket uintptr, off int64, n int) (int, error)
	io.Closer
}
