package rangecache

import (
	"context"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/blockd/blockd/internal/lockorder"
)

// maxScans is how many scans of one file are followed at once. A reader of Parquet makes
// one for each column.
const maxScans = 64

// A scan is reads that follow each other. It begins with a miss, so reads that all hit
// fetch nothing.
//
// Its window grows as TCP's does: fast at first, and slowly once a page that was read ahead
// has had to be fetched again, which also halves it. So a scan adapts to a small quota,
// to a lack of memory, and to a source that refuses large requests.
type scan struct {
	next    int64 // the page that its reads have yet to enter
	ordered span  // what has been read ahead
	window  int64 // how many bytes to stay ahead
	wary    bool
}

// scans are those of one file.
type scans struct {
	any    atomic.Bool // spares the readers of a warm file the lock
	mu     lockorder.Mutex
	recent []scan // the latest last
}

// missed notes that a read has to fetch the first of the pages that it still lacks.
func (t *scans) missed(lacking span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.recent, func(s scan) bool { return s.next == lacking.end })
	if i < 0 {
		if len(t.recent) == maxScans {
			t.recent = slices.Delete(t.recent, 0, 1)
		}
		t.recent = append(t.recent, scan{next: lacking.end})
		t.any.Store(true)
		return
	}
	if s := &t.recent[i]; s.ordered.first <= lacking.first && lacking.first < s.ordered.end {
		s.ordered, s.window, s.wary = span{}, s.window/2, true
	}
}

// advance notes a read. If that continues a scan, it returns the pages to read ahead now,
// which are between a half and all of the window.
func (t *scans) advance(read span, maxWindow int64) span {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.recent, func(s scan) bool { return s.next-1 <= read.first && read.first <= s.next && s.next < read.end })
	if i < 0 {
		return span{}
	}
	s := t.recent[i]
	growth := 2 * (read.end - s.next) * pageSize
	if s.wary {
		growth /= 64
	}
	s.next, s.window = read.end, min(s.window+growth, maxWindow)
	if s.ordered.end < s.next {
		s.ordered = span{s.next, s.next}
	}
	var order span
	if pages := s.window / pageSize; s.ordered.end-s.next <= pages/2 {
		order = span{s.ordered.end, s.next + pages}
		s.ordered.end = order.end
	}
	t.recent = append(slices.Delete(t.recent, i, i+1), s)
	return order
}

// readAhead starts the fetches that a read calls for. It claims their pages before it
// returns, so that the scan waits for them and does not fetch them too.
func (f *File) readAhead(read span) {
	if !f.scans.any.Load() {
		return
	}
	order := f.scans.advance(read, f.cache.fetchLimit())
	order.end = min(order.end, covering(0, f.size).end)
	for order.len() > 0 && !f.cache.refused.Load() && f.ctx.Err() == nil {
		r, _ := f.claim(order, false)
		order.first = r.end + 1 // The page that ended the run needs no fetch.
		if r.len() > 0 {
			go r.loadAhead()
		}
	}
}

// loadAhead loads the run as far as it can. Whatever stops it, a panic too, is left for the
// read that needs those pages to meet on its own goroutine.
func (r *run) loadAhead() {
	defer r.release()
	defer func() {
		if cause := recover(); cause != nil {
			r.file.cache.pages.Log().Error("a fetch panicked while reading ahead", "file", r.file.name, "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	ctx, cancel := context.WithCancel(r.file.ctx)
	defer cancel()
	go func() {
		select {
		case <-r.file.cache.closed:
			cancel()
		case <-ctx.Done():
		}
	}()
	for ok := true; ok && r.len() > 0; {
		ok = r.loadSome(ctx)
	}
}

// loadSome loads what one buffer holds, and reports whether it is worth going on.
func (r *run) loadSome(ctx context.Context) (ok bool) {
	c := r.file.cache
	buf, free := c.borrow(ctx, r.file.length(r.span), ahead)
	if buf == nil {
		return false
	}
	defer free()
	return r.load(ctx, buf) == nil && ctx.Err() == nil && !c.refused.Load()
}
