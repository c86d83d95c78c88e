package mmapdisk

import (
	"context"
	"errors"
	"slices"
	"strings"
)

// A deadList has a bit for each ordinal of a segment, set if that record is dead. It is
// kept in a file beside a segment that has refused a write or failed a sync, so that the
// segment's records can still be deleted or moved out, even if it can never be unlinked.
type deadList []byte

const deadListSuffix = ".dead"

func deadListName(segment string) string { return segment + deadListSuffix }

func isDeadList(name string) bool {
	segment, ok := strings.CutSuffix(name, deadListSuffix)
	_, _, isSegment := parseSegmentName(segment)
	return ok && isSegment
}

func (d deadList) has(ordinal int) bool {
	return ordinal/8 < len(d) && d[ordinal/8]&(1<<(ordinal%8)) != 0
}

func (d deadList) with(ordinal int) deadList {
	d = append(d, make([]byte, max(ordinal/8+1-len(d), 0))...)
	d[ordinal/8] |= 1 << (ordinal % 8)
	return d
}

// fileSize bounds the size of the list's file, which has it in base64.
func (d deadList) fileSize() int64 { return int64(len(d))*4/3 + 64 }

func deadListOf(marks []byte) deadList {
	list := deadList{}
	for ordinal, mark := range marks {
		if mark == markDead {
			list = list.with(ordinal)
		}
	}
	return list
}

// keepBeside stops relying on a segment's file for its marks. ledger.mu is held.
func (m *marker) keepBeside(s *segment, cause error) {
	if s.deadList == nil {
		s.deadList = deadList{}
	}
	m.ledger.distrust(s, cause)
	if s.live < s.count || len(s.deadList) > 0 {
		m.queueMarks(s, span{0, uint32(s.count)})
	} else {
		m.ledger.unsynced[s] &^= changedMarks // There are none to lose.
	}
}

// writeDeadList records all of a segment's deaths so far. They are durable from the
// directory's next sync on, whatever becomes of the marks in the segment itself.
func (m *marker) writeDeadList(ctx context.Context, s *segment) error {
	l := m.ledger
	l.mu.Lock()
	for ordinal := range s.count {
		if s.word(uint32(ordinal)).has(flagDead) {
			s.deadList = s.deadList.with(ordinal)
		}
	}
	list := slices.Clone(s.deadList)
	l.recount(s)
	l.mu.Unlock()

	if err := writeDocument(ctx, s.dir, deadListName(s.name), &list); err != nil {
		return err
	}
	s.dir.noteDeletes()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsynced[s] &^= changedMarks
	return nil
}

// applyDeadList adds to the marks what the segment's list says, if it has one. A list
// that is damaged may have named any record.
func (l *loader) applyDeadList(ctx context.Context) error {
	if !l.hasDeadList {
		return nil
	}
	var list deadList
	err := readDocument(ctx, l.s.dir, deadListName(l.s.name), &list)
	unreadable := errors.Is(err, errBadDocument)
	if err != nil && !unreadable {
		return err
	}
	if unreadable {
		l.damage(nil, "its list of dead records is damaged")
	}
	for ordinal, mark := range l.marks {
		if list.has(ordinal) || unreadable && mark == markLive {
			l.marks[ordinal] = markDead
		}
	}
	return nil
}
