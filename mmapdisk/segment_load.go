package mmapdisk

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/blockd/blockd/internal/watched"
)

// A loader finds the live records of one segment.
type loader struct {
	s             *segment
	files         *files
	keys          *keyring
	readOnly      bool
	closedCleanly bool
	sizeAtClose   int64 // zero if unknown
	found         func(meta Meta, size int64, at Loc) error
	report        func(Damage)

	hasDeadList bool

	marks []byte // as the file and its list of the dead have them, while load runs

	// What load has learned.
	hasTable       bool
	needsRewrite   bool  // only moving its records out gets rid of the damage
	tableBytes     int64 // what a new table would take
	highestVersion uint64
	refusal        error // why the file cannot be relied on to take marks
}

// ReadAt reads the segment's file, for the standard library's readers.
func (l *loader) ReadAt(p []byte, off int64) (n int, err error) {
	ctx := context.Background()
	err = l.files.forReading(ctx, l.s, func(f *watched.File) (err error) {
		n, err = f.ReadAt(ctx, p, off)
		return err
	})
	return n, err
}

// readUpTo returns fewer bytes than p holds only at the end of the file.
func (l *loader) readUpTo(p []byte, off int64) ([]byte, error) {
	n, err := l.ReadAt(p, off)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return p[:n], err
}

// damage reports a fault in the file or, unless h is nil, in a record.
func (l *loader) damage(h *header, problem string) {
	l.report(Damage{File: l.s.path(), ID: l.keys.idOf(h), Problem: problem})
}

// load takes the records from the segment's table if it has one, and else scans for them.
func (l *loader) load(ctx context.Context) error {
	s := l.s
	size, err := s.dir.fs.Size(ctx, s.name)
	if err != nil {
		return err
	}
	s.size.Store(size)
	s.trackChunks()
	if size < l.sizeAtClose {
		l.damage(nil, fmt.Sprintf("the file is cut short, from %d bytes to %d", l.sizeAtClose, size))
	}

	foot, err := l.findTable()
	if err != nil {
		return err
	}
	front, err := l.readUpTo(make([]byte, marksOffset), 0)
	if err != nil {
		return err
	}
	s.marks, err = parseSegmentHeader(front, l.keys.id())
	if err != nil {
		return err
	}
	start := recordsStart(s.marks)
	if s.marks == 0 {
		l.doWithoutHeader(size)
	}

	count := s.marks
	if l.hasTable {
		count = int(foot.count)
	}
	defer func() { l.marks = nil }()
	l.marks, err = l.readUpTo(make([]byte, min(int64(count), size)), marksOffset)
	if err != nil {
		return err
	}
	if err := l.applyDeadList(ctx); err != nil {
		return err
	}
	if err := l.flushLeftovers(ctx, front); err != nil {
		return err
	}

	if l.hasTable {
		s.resizeWords(len(l.marks))
		return l.readTable(foot)
	}
	if size >= l.sizeAtClose && l.sizeAtClose > 0 {
		l.damage(nil, "the file's table is missing or damaged")
	}
	return l.scan(ctx, start)
}

// doWithoutHeader guesses the number of marks from the file's size. A missing header
// is damage only in a file that is known to have been finished.
func (l *loader) doWithoutHeader(size int64) {
	if l.hasTable || l.sizeAtClose > 0 {
		l.damage(nil, "the file's header is damaged")
		l.needsRewrite = true
	}
	if size > maxSegmentSize { // no shared segment is that large
		l.s.marks = 1
	} else {
		l.s.marks = marksFor(size)
	}
}

// flushLeftovers makes the device hold what is about to be loaded. The page cache may
// hold what a killed process left unsynced, and what a failed sync never wrote and
// no later one will. So marks are written again, and records read from the device.
func (l *loader) flushLeftovers(ctx context.Context, front []byte) error {
	settled := l.hasTable && (l.closedCleanly || !slices.Contains(l.marks, markDead))
	if l.readOnly || settled && !l.hasDeadList {
		return nil
	}
	var writeErr error
	err := l.files.forWriting(ctx, l.s, func(f *watched.File) error {
		writeErr = f.WriteAt(ctx, 0, front, l.marks)
		if l.hasTable && !l.hasDeadList { // Open syncs these together
			return nil
		}
		if err := f.Sync(ctx); err != nil {
			return err // The cache may have the only copy of some marks, for the next Open.
		}
		if !l.hasTable { // A table has been verified as the cache has it, and is read again.
			f.Uncache()
		}
		return nil
	})
	if err == nil && !l.hasTable { // Its records may supersede some in other directories, even if this one fails next.
		err = l.s.dir.sync(ctx, func(error) {}) // Open sets it aside, once no loader is filling its segments.
	}
	switch {
	case err != nil:
		return err
	case writeErr == nil && l.hasDeadList: // The file has recovered, and has its marks now.
		return l.s.dir.fs.Remove(ctx, deadListName(l.s.name))
	case isFault(writeErr), l.hasDeadList:
		l.refusal, l.s.deadList = writeErr, deadListOf(l.marks)
		return nil
	case outOfSpace(writeErr): // Only a copy-on-write filesystem needs room for this, and Open must do without.
		return nil
	}
	return writeErr
}

// findTable sets l.hasTable if the file ends in a table that is whole.
func (l *loader) findTable() (footer, error) {
	end := l.s.size.Load() - footerSize
	if end < 0 {
		return footer{}, nil
	}
	b, err := l.readUpTo(make([]byte, footerSize), end)
	if err != nil || len(b) < footerSize {
		return footer{}, err
	}
	f, ok := parseFooter(b, l.s.salt)
	if !ok || f.table > end {
		return f, nil
	}
	buf := getChunkBuffer()
	defer buf.release()
	sum := crc32.New(castagnoli)
	_, err = io.CopyBuffer(sum, io.NewSectionReader(l, f.table, end-f.table), buf[:])
	l.hasTable = sum.Sum32() == f.sum
	return f, err
}

func (l *loader) readTable(f footer) error {
	length := l.s.size.Load() - footerSize - f.table
	table := bufio.NewReaderSize(io.NewSectionReader(l, f.table, length), int(min(length, 256<<10)))
	for length > 0 {
		entry, err := table.Peek(int(min(length, maxHeader)))
		if err != nil {
			return err
		}
		var h header
		sound := h.parse(entry, l.s.salt)
		if !sound || !l.follows(&h) || h.end() > f.table {
			l.damage(nil, "the file's table has an impossible entry")
			return nil
		}
		if l.isLive(&h) {
			if err := l.accept(&h); err != nil {
				return err
			}
		}
		length -= h.length()
		_, _ = table.Discard(int(h.length())) // it has been peeked at
	}
	return nil
}

// follows reports whether a record can come after those accepted so far.
func (l *loader) follows(h *header) bool {
	return int(h.ordinal) >= l.s.count && int(h.ordinal) < len(l.marks) && h.offset >= l.s.end
}

// isLive consults a record's mark. A damaged mark counts as dead, since it may have said so.
func (l *loader) isLive(h *header) bool {
	l.highestVersion = max(l.highestVersion, h.Version)
	mark := l.marks[h.ordinal]
	neverWritten := mark == 0 && !l.hasTable && !l.closedCleanly
	if mark != markLive && mark != markDead && !neverWritten {
		l.damage(h, "its mark is damaged")
		l.needsRewrite = true
	}
	return mark == markLive
}

func (l *loader) accept(h *header) error {
	meta, _, ok := l.keys.reveal(h)
	if !ok {
		l.damage(nil, fmt.Sprintf("the header of record %d fails authentication", h.ordinal))
		return nil
	}
	l.s.add(h, 0)
	l.tableBytes += h.length()
	return l.found(meta, h.size, l.s.loc(h.ordinal))
}

// scan loads a segment that has no table. Any part of it may be missing, so it
// looks for a header at every aligned offset, and verifies what it finds.
func (l *loader) scan(ctx context.Context, offset int64) error {
	if !slices.Contains(l.marks, markLive) {
		return nil
	}
	s := l.s
	s.pins.Add(1)
	defer s.unpin()
	mem := l.files.bytes(ctx, s)
	s.readAround(mem, 1)
	defer s.readAround(mem, -1)
	buf := getChunkBuffer()
	defer buf.release()

	var window []byte // the file from offset on
	var next uint32   // the ordinal expected
	size := min(s.size.Load(), maxSegmentSize)
	for offset+headerSize < size && int(next) < len(l.marks) {
		if int64(len(window)) < min(maxHeader, size-offset) {
			var err error
			window, err = l.readUpTo(buf[:], offset)
			if err != nil || len(window) < headerSize {
				return err
			}
		}
		step := int64(alignment)
		var h header
		isHeader := int64(le.Uint32(window[4:])) == offset && h.parse(window, s.salt)
		if isHeader && l.follows(&h) && h.ordinal >= next {
			if slices.Contains(l.marks[next:h.ordinal], markLive) {
				l.damage(nil, fmt.Sprintf("the header of a record before offset %d is damaged or torn", offset))
			}
			if err := l.salvage(ctx, &h, mem); err != nil {
				return err
			}
			step, next = h.end()-offset, h.ordinal+1
		}
		offset, window = offset+step, window[min(step, int64(len(window))):]
	}
	return nil
}

// salvage accepts a record if it is live and all there.
func (l *loader) salvage(ctx context.Context, h *header, mem []byte) error {
	if !l.isLive(h) {
		return nil
	}
	r := Record{s: l.s, ordinal: h.ordinal, mem: mem, always: true}
	err := r.attach(ctx, h)
	ended := err == nil
	if ended {
		err = r.Verify(ctx, 0, r.size)
	}
	switch {
	case err == nil:
		return l.accept(h)
	case !errors.Is(err, ErrCorrupt):
		return err
	case ended || l.closedCleanly: // otherwise it is a write that a crash cut off
		l.damage(h, "its bytes are damaged or torn")
	}
	return nil
}
