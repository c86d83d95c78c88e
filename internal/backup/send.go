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
	// Head returns the bytes that a segment began with. It works after Release too.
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

// ErrBadRequest means that a request is none that Receive makes.
var ErrBadRequest = errors.New("this is no request for a backup that this release knows")

// Send answers a request. If it fails before it has begun to answer, it returns the error. After
// that it tells the receiver, and returns an error that matches [ErrTold].
func Send(ctx context.Context, snapshot Snapshot, request io.Reader, to io.Writer) error {
	s := &sender{snapshot: snapshot, segments: snapshot.Segments(), to: bufio.NewWriter(to)}
	s.kept, s.sent = make([]int64, len(s.segments)), make([]bool, len(s.segments))
	path, err := s.readRequest(ctx, request)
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
	kept     []int64 // by segment, what the receiver has
	sent     []bool
	to       *bufio.Writer
}

// readRequest releases the segments of which the receiver has all bytes.
func (s *sender) readRequest(ctx context.Context, request io.Reader) (path string, _ error) {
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
		i, ok := places[held.Name]
		if !ok || held.Size < s.segments[i].Start+edgeSize || held.Size > s.segments[i].Size {
			continue
		}
		delete(places, held.Name)
		edge := make([]byte, edgeSize)
		if err := s.snapshot.ReadAt(ctx, i, edge, held.Size-edgeSize); err != nil {
			return "", err
		}
		if checksum(edge) == held.Edge {
			s.kept[i] = held.Size
		}
		if s.kept[i] == s.segments[i].Size {
			s.snapshot.Release(i)
		}
	}
	if err := lines.Err(); err != nil {
		return "", fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	return hello.Path, nil
}

func (s *sender) sendAll(ctx context.Context, documents []Document) error {
	p := plan{Version: version, Store: s.snapshot.Store()}
	for i, segment := range s.segments {
		p.Bytes += segment.Size - max(segment.Start, s.kept[i])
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

func (s *sender) sendSegment(ctx context.Context, i int, buffer []byte) error {
	if s.sent[i] {
		return nil
	}
	s.sent[i] = true
	defer s.snapshot.Release(i)
	segment := s.segments[i]
	if err := writeMessage(s.to, segmentFrame, change{segment, s2.Encode(nil, s.snapshot.Head(i)), s.kept[i]}); err != nil {
		return err
	}
	for off := max(segment.Start, s.kept[i]); off < segment.Size; off += dataSize {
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
