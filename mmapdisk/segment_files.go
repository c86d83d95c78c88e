package mmapdisk

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"syscall"

	"github.com/blockd/blockd/internal/vfs"
)

const (
	// maxCalls caps the threads that are blocked on segment files.
	maxCalls = 64
	// maxMappings is a quarter of what Linux allows a process by default.
	maxMappings = 16 << 10
)

// files bounds the descriptors, mappings and system calls spent on segments.
// No more files are in use than may be open, so there is always one to close.
type files struct {
	calls                turn
	maxOpen, maxMappings int

	mu     sync.Mutex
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
	f.calls = make(turn, min(maxCalls, max(f.maxOpen/2, 1)))
	return f
}

// with calls fn with the segment's file. Calls must not nest.
func (f *files) with(ctx context.Context, s *segment, fn func(vfs.File) error) error {
	return f.use(ctx, s, false, fn)
}

func (f *files) use(ctx context.Context, s *segment, create bool, fn func(vfs.File) error) error {
	if err := f.calls.take(ctx); err != nil {
		return err
	}
	defer f.calls.give()
	defer f.leave(s)
	file, err := f.enter(s, create)
	if err != nil {
		return err
	}
	return fn(file)
}

func (f *files) enter(s *segment, create bool) (vfs.File, error) {
	f.mu.Lock()
	s.users++
	file, closed := s.file, f.closed
	if file != nil {
		f.opened.MoveToBack(s.opened)
	}
	f.mu.Unlock()
	if closed {
		return nil, ErrClosed
	} else if file != nil {
		return file, nil
	}

	open := s.dir.Open
	if create {
		open = s.dir.Create
	}
	f.closeIdle(f.maxOpen - cap(f.calls)) // every call in progress may be opening one
	file, err := open(s.name)
	for outOfDescriptors(err) && f.closeIdle(0) {
		file, err = open(s.name)
	}
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	if s.file == nil {
		s.file, s.opened = file, f.opened.PushBack(s)
	} else {
		defer file.Close()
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
		if clean := s.syncs.clean(); s.users == 0 && (victim == nil || clean) {
			if victim = s; clean {
				break
			}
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

func (f *files) detach(s *segment) vfs.File {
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

// bytes returns the mapping of a pinned segment, or nil if none can be had. Its
// reader then makes do with pread.
func (f *files) bytes(ctx context.Context, s *segment) []byte {
	if m := s.mapping.Load(); m != nil {
		return *m
	}
	var bytes []byte
	_ = f.with(ctx, s, func(file vfs.File) error {
		if !f.roomToMap() {
			return nil
		}
		m, err := file.Map(s.size.Load())
		if err != nil {
			return err
		}
		f.mu.Lock()
		if s.mapped == nil && f.mapped.Len() < f.maxMappings { // another call may have taken the room
			s.mapping.Store(&m)
			s.mapped = f.mapped.PushBack(s)
		} else {
			defer unmap(&m)
		}
		if current := s.mapping.Load(); current != nil {
			bytes = *current
		}
		f.mu.Unlock()
		return nil
	})
	return bytes
}

// bytesIfMany is bytes for a pass over the headers of count records. A few are
// quicker to read than to map.
func (f *files) bytesIfMany(ctx context.Context, s *segment, count int) []byte {
	if count <= 64 {
		return nil
	}
	return f.bytes(ctx, s)
}

func (f *files) roomToMap() bool {
	f.mu.Lock()
	var spent *vfs.Mapping
	for tries := 0; tries < 64 && spent == nil && f.mapped.Len() >= f.maxMappings; tries++ {
		oldest := f.mapped.Front()
		f.mapped.MoveToBack(oldest)
		spent = f.takeMapping(oldest.Value.(*segment))
	}
	room := f.mapped.Len() < f.maxMappings
	f.mu.Unlock()
	unmap(spent)
	return room
}

// takeMapping detaches the mapping of a segment that has no reader. A reader
// pins and then loads the mapping, and this clears the mapping and then looks
// for pins, so one of the two sees the other. f.mu is held.
func (f *files) takeMapping(s *segment) *vfs.Mapping {
	m := s.mapping.Swap(nil)
	if m == nil || s.pins.Load() > 0 {
		s.mapping.Store(m)
		return nil
	}
	f.mapped.Remove(s.mapped)
	s.mapped = nil
	return m
}

// unmapIdle unmaps the segment unless it has readers.
func (f *files) unmapIdle(s *segment) {
	f.mu.Lock()
	m := f.takeMapping(s)
	f.mu.Unlock()
	unmap(m)
}

func unmap(m *vfs.Mapping) {
	if m != nil {
		// Unmap clears its receiver, which a reader may still be looking at. It
		// fails only for a slice that is no mapping.
		own := *m
		_ = own.Unmap()
	}
}

// close refuses further calls. What is in use is let go when its user leaves.
func (f *files) close(segments []*segment) {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	for _, s := range segments {
		s.doomed.Store(true)
		f.closeFile(s)
		f.unmapIdle(s)
	}
}
