package mmapdisk

import (
	"cmp"
	"context"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/vfs"
)

// maxReadersAhead bounds the goroutines that read ahead in one directory.
const maxReadersAhead = 8

// An order is a stretch to be read ahead. It holds a pin on its segment.
type order struct {
	s *segment
	stretch
}

// Prefetch starts reading records into the page cache, and closes them. They come from
// Pin, and are not open. It takes them in the order given up to limit bytes, and returns how
// many that came to. It waits only while a directory is busy with earlier calls.
func (d *Disk) Prefetch(ctx context.Context, records []Record, limit int64) (taken int64, err error) {
	byDir := map[*dir][]order{}
	for i := range records {
		r := &records[i]
		st := r.bounds()
		st.to = min(st.to, st.from+max(limit-taken, 0))
		taken += st.length()
		byDir[r.s.dir] = append(byDir[r.s.dir], order{r.s, st})
	}
	for dir, orders := range byDir {
		select {
		case dir.aheadSlots <- struct{}{}:
			go dir.carryOut(joinNeighbours(orders))
		case <-ctx.Done():
			err = ctx.Err()
			for _, o := range orders {
				o.s.unpin()
			}
		}
	}
	return taken, err
}

// joinNeighbours sorts orders by their place on the disk, and makes one of those that touch.
func joinNeighbours(orders []order) []order {
	slices.SortFunc(orders, func(a, b order) int {
		return cmp.Or(cmp.Compare(a.s.number, b.s.number), cmp.Compare(a.from, b.from))
	})
	joined := orders[:1]
	for _, o := range orders[1:] {
		if last := &joined[len(joined)-1]; last.s == o.s && o.from <= last.to {
			last.to = max(last.to, o.to)
			o.s.unpin()
		} else {
			joined = append(joined, o)
		}
	}
	return joined
}

// Prefetch starts reading n bytes from offset off into the page cache. It does not wait, and
// does nothing if the directory is busy with such work, or the range is not within the block.
// From then on, the record is read no further ahead than its reader says.
func (r *Record) Prefetch(ctx context.Context, off, n int64) {
	if !r.piecemeal || n == 0 || r.checkRange(off, n) != nil {
		return
	}
	atomic.StoreUint32(&r.steered, 1)
	var damage error // is left for a read to report
	defer r.catchFault(ctx, &damage, debug.SetPanicOnFault(true))
	st := r.chunksOf(ctx, off, off+n)
	if st.length() >= vfs.Stride { // The next call is likely to want the rest of the stride.
		st.to = min(alignUp(st.to, vfs.Stride), r.data+r.stored)
	}
	if !vfs.InMemory(st.pages(r.mem)) {
		r.s.readAhead(st)
	}
}

// readAhead starts reading a stretch of a pinned segment, which may run on into the next
// ones. It reports false if the directory is too busy.
func (s *segment) readAhead(st stretch) bool {
	select {
	case s.dir.aheadSlots <- struct{}{}:
		s.pins.Add(1)
		go s.dir.carryOut([]order{{s, st}})
		return true
	default:
		return false
	}
}

// carryOut reads ahead, and then gives back the orders' pins and one of aheadSlots.
func (dir *dir) carryOut(orders []order) {
	defer func() { <-dir.aheadSlots }()
	for _, o := range orders {
		for o.s != nil {
			s, span := o.s, o.s.strides()
			s.request(context.Background(), stretch{o.from, min(o.to, span)})
			o.s = nil
			if o.to > span {
				o = order{s.pinNext(), stretch{max(o.from-span, 0), o.to - span}}
			}
			s.unpin()
		}
	}
}

// request asks the disk for what is missing of a stretch of a pinned segment. It waits for
// whole strides, and so keeps pace with the disk.
func (s *segment) request(ctx context.Context, st stretch) {
	l := s.ledger
	if st.length() <= 0 || l.closed.Load() {
		return
	}
	mem := l.files.bytes(ctx, s)
	for from := st.from; from < st.to && !l.closed.Load() && !s.unwanted.Load(); {
		part := stretch{from, min(alignUp(from+1, vfs.Stride), st.to)}
		from = part.to
		if vfs.InMemory(part.pages(mem)) {
			continue
		}
		l.pager.learn(true) // Its reader should wait in a system call, and keep its scan going.
		if part.length() == vfs.Stride {
			s.preload(ctx, part.from)
			// One page tells that it has worked, and asking for all would look each of them up.
			if middle := (stretch{part.from + vfs.Stride/2, part.from + vfs.Stride/2 + 1}).pages(mem); middle != nil && vfs.InMemory(middle) {
				continue
			}
		}
		if s.advise(ctx, vfs.Request, part.pages(mem)) != nil {
			return
		}
	}
}
