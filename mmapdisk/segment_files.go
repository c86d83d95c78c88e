package mmapdisk

import (
	"container/list"
	"context"
	"errors"
	"syscall"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/internal/watched"
)

const (
	// maxCalls caps the threads that are blocked in reading one directory's segments, and
	// likewise those that write. Each has its own, so a disk that hangs takes no other's.
	maxCalls = 32
	// maxMappings is a quarter of what Linux allows a process by default.
	maxMappings = 16 << 10
)

// files bounds the descriptors, mappings and system calls spent on segments.
// No more files are in use than may be open, so there is always one to close.
type files struct {
	maxOpen, maxMappings int
	allCalls             int // how many may be in progress; fixed once Open returns

	mu     lockorder.Mutex
	opened list.List // of *segment, least recently used first
	mapped list.List // of *segment, oldest first
	closed bool
}

func newFiles(env vfs.Env) *files {
	f := &files{maxOpen: env.MaxFiles, maxMappings: env.MaxMappings}
	if f.maxOpen == 0 {
		limit := syscall.Rlimit{Cur: 256}
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
		f.maxOpen = int(min(max(limit.Cur/4, 4), 1024))
	}
	if f.maxMappings == 0 {
		f.maxMappings = maxMappings
	}
	return f
}

// newSlots returns the slots for the reads, or the writes, of one of so many directories.
func (f *files) newSlots(dirs int) wake.Turn {
	n := min(max(f.maxOpen/4/dirs, 1), maxCalls)
	f.allCalls += n
	return wake.NewSharedTurn(lockorder.FileCall, n)
}

// forReading calls fn with the segment's file. Calls must not nest.
func (f *files) forReading(ctx context.Context, s *segment, fn func(*watched.File) error) error {
	return f.use(ctx, s, s.dir.readSlots, false, fn)
}

// forWriting is forReading for calls that change or sync the file.
func (f *files) forWriting(ctx context.Context, s *segment, fn func(*watched.File) error) error {
	return f.use(ctx, s, s.dir.writeSlots, false, fn)
}

// withNew creates the segment's file, and calls fn with it.
func (f *files) withNew(ctx context.Context, s *segment, fn func(*watched.File) error) error {
	return f.use(ctx, s, s.dir.writeSlots, true, fn)
}

func (f *files) use(ctx context.Context, s *segment, slots wake.Turn, create bool, fn func(*watched.File) error) error {
	if err := slots.Take(ctx); err != nil {
		return err
	}
	defer slots.Give()
	defer f.leave(s)
	file, err := f.enter(ctx, s, create)
	if err != nil {
		return err
	}
	return fn(file)
}

// enter returns the segment's file, which stays open until the caller calls leave.
// The caller does so even after an error.
func (f *files) enter(ctx context.Context, s *segment, create bool) (*watched.File, error) {
	f.mu.Lock()
	s.users++
	file, closed := s.file, f.closed
	if file != nil {
		f.opened.MoveToBack(s.opened)
	}
	f.mu.Unlock()
	if closed {
		return nil, ErrClosed
	}
	if file != nil {
		return file, nil
	}

	open := s.dir.fs.Open
	if create {
		open = s.dir.fs.Create
	}
	f.closeIdle(max(f.maxOpen-f.allCalls, 0)) // every call in progress may be opening one
	file, err := open(ctx, s.name)
	for outOfDescriptors(err) {
		if !f.closeIdle(0) {
			break
		}
		file, err = open(ctx, s.name)
	}
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	if s.file == nil {
		s.file, s.opened = file, f.opened.PushBack(s)
	} else {
		defer file.Close() // another call was quicker
	}
	file = s.file
	f.mu.Unlock()
	return file, nil
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (f *files) leave(s *segment) {
	f.mu.Lock()
	s.users--
	closed := f.closed
	f.mu.Unlock()
	if closed {
		f.closeFile(s)
	}
}

// closeIdle closes one file if more than keep are open. It prefers a synced
// one, because the kernel may forget a write error on a file that nobody has open.
func (f *files) closeIdle(keep int) bool {
	var victim *segment
	f.mu.Lock()
	for e := f.opened.Front(); e != nil && f.opened.Len() > keep; e = e.Next() {
		s := e.Value.(*segment)
		if s.users > 0 {
			continue
		}
		if s.syncs.clean() {
			victim = s
			break
		}
		if victim == nil {
			victim = s
		}
	}
	if victim == nil {
		f.mu.Unlock()
		return false
	}
	file := f.detach(victim)
	f.mu.Unlock()
	file.Close()
	return true
}

func (f *files) detach(s *segment) *watched.File {
	file := s.file
	f.opened.Remove(s.opened)
	s.file, s.opened = nil, nil
	return file
}

// closeFile closes the segment's file unless it is in use.
func (f *files) closeFile(s *segment) {
	f.mu.Lock()
	if s.file != nil && s.users == 0 {
		defer f.detach(s).Close()
	}
	f.mu.Unlock()
}

// close refuses further calls. What is in use is let go when its user leaves.
func (f *files) close(segments []*segment) {
	f.mu.Lock()
	f.closed = true
	for _, held := range []*list.List{&f.opened, &f.mapped} { // Some may have been removed while in use.
		for e := held.Front(); e != nil; e = e.Next() {
			segments = append(segments, e.Value.(*segment))
		}
	}
	f.mu.Unlock()
	for _, s := range segments {
		s.unwanted.Store(true)
		f.closeFile(s)
		f.unmapIdle(s)
	}
}
