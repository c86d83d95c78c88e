package backup

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"
)

// A Snapshot is a store's files as they were at one instant. It keeps each segment from being
// removed until that is released. Segments go by their places in the list.
type Snapshot interface {
	// Store returns the store's id.
	Store() string
	// Segments lists first those that are likely to go first.
	Segments() []Segment
	// Head returns the bytes that a segment began with.
	Head(segment int) []byte
	ReadAt(ctx context.Context, segment int, p []byte, off int64) error
	Release(segment int)
	// Wanted names a segment that would be gone by now if it had been released.
	Wanted() (segment int, ok bool)
	// Documents returns the small files for a copy at path, in the order in which to write them.
	Documents(ctx context.Context, path string) ([]Document, error)
	// Close releases all segments.
	Close()
}

// A Source is embedded in mmapdisk.Disk. It has no exported method, so it adds nothing to that API.
type Source struct{ take func() (Snapshot, error) }

// NewSource returns a source whose snapshots come from take.
func NewSource(take func() (Snapshot, error)) Source { return Source{take} }

func (s Source) source() Source { return s }

// Take returns a snapshot of a *mmapdisk.Disk. That has one at a time, which has to be closed.
func Take(disk interface{ source() Source }) (Snapshot, error) { return disk.source().take() }

var (
	// ErrBusy means that the last snapshot has not been closed.
	ErrBusy = errors.New("another backup is running")
	// ErrBadRequest means that a request is none that Receive makes.
	ErrBadRequest = errors.New("this is no request for a backup that this release knows")
)

// Send answers a request. If it fails before it has begun to answer, it returns the error. After
// that it tells the receiver, and returns an error that matches [ErrTold].
func Send(ctx context.Context, snapshot Snapshot, request io.Reader, to io.Writer) error {
	s := &sender{snapshot: snapshot, segments: snapshot.Segments(), to: bufio.NewWriter(to)}
	s.kept, s.sent = make([]prefix, len(s.segments)), make([]bool, len(s.segments))
	path, err := s.readRequest(request)
	if err != nil {
		return err
	}
	documents, err := snapshot.Documents(ctx, path)
	if err != nil {
		return err
	}
	if err := s.sendAll(ctx, documents); err != nil {
		_ = writeFrame(s.to, failureFrame, []byte(err.Error())) // the receiver may be what has failed
		_ = s.to.Flush()
		return toldError{err}
	}
	return nil
}

// ErrTold marks a failure that has gone into the stream.
var ErrTold = errors.New("the receiver has been told")

type toldError struct{ error }

func (e toldError) Unwrap() []error { return []error{e.error, ErrTold} }

type sender struct {
	snapshot Snapshot
	segments []Segment
	kept     []prefix // by segment, what the receiver has
	sent     []bool
	to       *bufio.Writer
}

// A prefix is a holding without its name. The zero value is none.
type prefix struct {
	size int64
	edge uint32
}

func (s *sender) readRequest(request io.Reader) (path string, _ error) {
	places := make(map[string]int, len(s.segments))
	for i, segment := range s.segments {
		places[segment.Name] = i
	}
	lines := bufio.NewScanner(request)
	var hello greeting
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &hello) != nil || hello.Version != version {
		return "", errors.Join(ErrBadRequest, lines.Err())
	}
	for lines.Scan() {
		var held holding
		if json.Unmarshal(lines.Bytes(), &held) != nil {
			return "", ErrBadRequest
		}
		if i, ok := places[held.Name]; ok && held.Size >= s.segments[i].Start+edgeSize && held.Size <= s.segments[i].Size {
			s.kept[i] = prefix{held.Size, held.Edge}
		}
	}
	if err := lines.Err(); err != nil {
		return "", fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	return hello.Path, nil
}

func (s *sender) sendAll(ctx context.Context, documents []Document) error {
	if err := writeMessage(s.to, originFrame, origin{version, s.snapshot.Store()}); err != nil {
		return err
	}
	p, err := s.sendUnchanged(ctx)
	if err != nil {
		return err
	}
	if err := writeMessage(s.to, planFrame, p); err != nil {
		return err
	}
	buffer := make([]byte, dataSize)
	for next := 0; next < len(s.segments); {
		i, urgent := s.snapshot.Wanted()
		if !urgent {
			i, next = next, next+1
		}
		if err := s.sendSegment(ctx, i, buffer); err != nil {
			return err
		}
	}
	for _, document := range documents {
		if err := writeMessage(s.to, documentFrame, document); err != nil {
			return err
		}
	}
	return errors.Join(writeFrame(s.to, endFrame, nil), s.to.Flush())
}

// sendUnchanged sends the segments of which the receiver has all bytes, and returns the plan for
// the others. It forgets each holding that the segment does not begin with.
func (s *sender) sendUnchanged(ctx context.Context) (p plan, _ error) {
	edge := make([]byte, edgeSize)
	for i, segment := range s.segments {
		kept := &s.kept[i]
		if kept.size > 0 {
			if err := s.snapshot.ReadAt(ctx, i, edge, kept.size-edgeSize); err != nil {
				return p, err
			}
			if checksum(edge) != kept.edge {
				*kept = prefix{}
			}
		}
		p.Bytes += segment.Size - max(segment.Start, kept.size)
		if kept.size == segment.Size {
			if err := s.sendSegment(ctx, i, nil); err != nil {
				return p, err
			}
		} else if kept.size > 0 {
			p.Grown = append(p.Grown, segment.Name)
		}
	}
	return p, nil
}

func (s *sender) sendSegment(ctx context.Context, i int, buffer []byte) error {
	if s.sent[i] {
		return nil
	}
	s.sent[i] = true
	defer s.snapshot.Release(i)
	segment := s.segments[i]
	if err := writeMessage(s.to, segmentFrame, change{segment, s2.Encode(nil, s.snapshot.Head(i)), s.kept[i].size}); err != nil {
		return err
	}
	for off := max(segment.Start, s.kept[i].size); off < segment.Size; off += dataSize {
		data := buffer[:min(segment.Size-off, dataSize)]
		if err := s.snapshot.ReadAt(ctx, i, data, off); err != nil {
			return err
		}
		if err := writeFrame(s.to, dataFrame, data); err != nil {
			return err
		}
	}
	return nil
}
