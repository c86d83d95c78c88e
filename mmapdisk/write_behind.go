package mmapdisk

import (
	"context"

	"github.com/blockd/blockd/internal/watched"
)

// sendBackBytes is how much is written to a file before the kernel is asked to start writing
// it out. The device then works all along, and not only when a sync comes, which finds
// little left to do.
const sendBackBytes = 1 << 20

// An unsent range has been written to the page cache, and will not change. The zero value is none.
type unsent struct {
	s        *segment
	from, to int64
}

// takeUnsent returns what has been written up to end, if that is worth sending back. The
// caller is the only one who writes records to s.
func (s *segment) takeUnsent(end int64) unsent {
	if end-s.sentBack < sendBackBytes {
		return unsent{}
	}
	from := s.sentBack
	s.sentBack = end &^ (privateData - 1) // The last page is still being filled.
	return unsent{s, from, s.sentBack}
}

// sendBack starts the writing out of a range. Whatever fails, the file's next sync meets again.
func (a *appender) sendBack(ctx context.Context, u unsent) {
	if u.s == nil {
		return
	}
	if linked, _ := u.s.holdFile(ctx); !linked {
		return
	}
	defer u.s.releaseFile()
	_ = a.files.forWriting(ctx, u.s, func(f *watched.File) error { return f.SendBack(ctx, u.from, u.to) })
}
