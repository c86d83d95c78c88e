package mmapdisk

import (
	"context"

	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/watched"
)

// bytes returns the mapping of a pinned segment, or nil if none can be had. Its
// reader then makes do with pread.
func (f *files) bytes(ctx context.Context, s *segment) []byte {
	if m := s.mapping.Load(); m != nil {
		return *m
	}
	var bytes []byte
	_ = f.forReading(ctx, s, func(file *watched.File) error {
		if !f.roomToMap() {
			return nil
		}
		m, err := file.Map(ctx, s.size.Load())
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

// bytesIfMany is bytes for a pass over the headers of count records, after which the
// caller calls done. A few are quicker to read than to map.
func (f *files) bytesIfMany(ctx context.Context, s *segment, count int) (mem []byte, done func()) {
	if count > 64 {
		mem = f.bytes(ctx, s)
	}
	s.readAround(mem, 1)
	done = func() { s.readAround(mem, -1) }
	// A page fault on a disk that hangs would hold up the work on all the others.
	if mem != nil && len(s.ledger.dirs) > 1 && s.dir.fs.Advise(ctx, vfs.PageIn, mem) != nil {
		done()
		return nil, func() {}
	}
	return mem, done
}

// readAround counts those who go through a pinned mapping, which may be nil, without
// fetching what they touch. While there are any, a fault reads its neighbours too.
func (s *segment) readAround(mem []byte, change int) {
	if mem == nil {
		return
	}
	p := &s.paging
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roamers += change
	vfs.ReadAround(mem, p.roamers > 0)
}

// roomToMap reports whether one more segment may be mapped. At the cap, it unmaps
// an old one that has no reader.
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
