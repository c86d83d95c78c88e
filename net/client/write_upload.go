package client

import (
	"context"

	"github.com/blockd/blockd/net/internal/frame"
)

// uploadFrame is the most data in one frame of an upload.
const uploadFrame = maxQueued / 4

// An upload sends the data of a put, as fast as the server has room for it.
type upload struct {
	x    *exchange
	sent int64
}

// awaitCredit returns how many bytes the server has room for, or zero if the exchange has ended.
func (u *upload) awaitCredit(ctx context.Context) int64 {
	u.x.await(ctx, func() bool { return u.x.credit > 0 })
	defer u.x.link.mu.Unlock()
	if u.x.ended {
		return 0
	}
	return u.x.credit
}

// send reports false if the exchange has ended.
func (u *upload) send(ctx context.Context, data []byte) bool {
	for l := u.x.link; len(data) > 0; {
		n := int(min(u.awaitCredit(ctx), int64(len(data)), uploadFrame))
		if n == 0 {
			return false
		}
		m := frame.Message{Type: frame.Data, Tag: u.x.tag}
		m.Data.Describe(data[:n], u.sent)
		err := l.reserve(ctx, n)
		l.mu.Lock()
		if err != nil {
			l.abandon(u.x, err)
			l.mu.Unlock()
			return false
		}
		l.charge(n)
		l.enqueue(&m, data[:n])
		u.x.credit -= int64(n)
		u.x.idle = 0
		l.mu.Unlock()
		data, u.sent = data[n:], u.sent+int64(n)
	}
	return true
}

func (u *upload) commit() {
	u.x.link.post(&frame.Message{Type: frame.Commit, Tag: u.x.tag, Length: u.sent})
}
