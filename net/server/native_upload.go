package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/internal/frame"
)

// A nativeUpload is the data of a put, as the store reads it. Each Read asks the client
// for as many bytes as the store has room for, and the session's goroutine puts
// them there. So that goroutine never waits for the store, and nothing is buffered.
type nativeUpload struct {
	call    *call     // for Read only
	changed wake.Bell // room is full, or err is set

	mu       lockorder.Mutex // held while bytes land in room
	room     []byte
	received int64
	err      error // io.EOF after Commit
}

func newNativeUpload(c *call) *nativeUpload {
	u := &nativeUpload{call: c, changed: wake.NewBell()}
	u.mu.SetRank(lockorder.Upload)
	return u
}

func (u *nativeUpload) Read(p []byte) (n int, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err != nil || len(p) == 0 {
		return 0, u.err
	}
	u.room = p
	u.call.reply(&frame.Message{Type: frame.Want, Length: int64(len(p))})
	u.mu.Unlock()
	err = u.call.send()
	u.mu.Lock()
	for err == nil && u.err == nil && len(u.room) > 0 {
		u.mu.Unlock()
		select {
		case <-u.changed:
		case <-u.call.ctx.Done():
			err = u.call.ctx.Err()
		}
		u.mu.Lock()
	}
	n = len(p) - len(u.room)
	u.room = nil
	u.err = cmp.Or(err, u.err)
	return n, u.err
}

// receiveUpload passes Data or Commit to its upload. Without one, the put has been
// refused or cancelled, and the message was already on its way.
func (s *session) receiveUpload(m *frame.Message) error {
	var u *nativeUpload
	s.mu.Lock()
	if c := s.running[m.Tag]; c != nil {
		u = c.upload
	}
	s.mu.Unlock()
	if u == nil {
		return nil
	}
	s.arriving.Store(m.Tag)
	defer s.arriving.Store(0)
	s.crawling.Store(false)
	return u.receive(m, s.in)
}

// reportCrawl sends a Want for nothing if one frame of an upload has been arriving since
// the last heartbeat. The client cannot see its bytes move once its kernel has them.
func (s *session) reportCrawl() {
	if tag := s.arriving.Load(); tag != 0 && s.crawling.Swap(true) {
		s.out.addFrames(frame.Append(nil, &frame.Message{Type: frame.Want, Tag: tag}))
	}
}

// receive takes Data or Commit. A fault in it fails the upload; only a fault of the
// connection is returned.
func (u *nativeUpload) receive(m *frame.Message, in *frame.Reader) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	size := m.Data.Size
	switch {
	case u.err != nil:
	case m.Type == frame.Commit && m.Length == u.received:
		u.err = io.EOF
	case m.Type == frame.Commit:
		u.err = fmt.Errorf("%w: %d bytes came, and the commit is for %d", blockd.ErrInvalidOption, u.received, m.Length)
	case size > len(u.room) || m.Data.Offset != u.received:
		u.err = fmt.Errorf("%w: %d bytes came for offset %d, and %d were wanted at %d",
			blockd.ErrInvalidOption, size, m.Data.Offset, len(u.room), u.received)
	default:
		err := in.Payload(u.room[:size], u.received)
		u.err = damagedInTransit(err)
		if err != nil && !errors.Is(err, frame.ErrChecksum) {
			return err
		}
		if err == nil {
			u.room = u.room[size:]
			u.received += int64(size)
		}
	}
	if u.err != nil || len(u.room) == 0 {
		u.changed.Ring()
	}
	return nil
}
