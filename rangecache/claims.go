package rangecache

import (
	"context"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
)

// A claim says that somebody is fetching a page. It lapses when that caller's context
// ends, even if the fetch goes on.
type claim struct {
	id       string
	released chan struct{}
	lapsed   <-chan struct{}
}

func (c *claim) stands() bool {
	select {
	case <-c.lapsed:
		return false
	default:
		return true
	}
}

// wait returns nil when the page is worth another look.
func (c *claim) wait(ctx context.Context, closed <-chan struct{}) error {
	select {
	case <-c.released:
	case <-c.lapsed:
	case <-closed:
		return blockd.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// claims is the table of a cache's claims.
type claims struct {
	mu   lockorder.Mutex
	byID map[string]*claim
}

// take claims a page, or returns the claim that stands.
func (t *claims) take(ctx context.Context, id string) (c *claim, mine bool) {
	lapsed := ctx.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.byID[id]; c != nil && c.stands() {
		return c, false
	}
	if t.byID == nil {
		t.byID = map[string]*claim{}
	}
	c = &claim{id: id, released: make(chan struct{}), lapsed: lapsed}
	t.byID[id] = c
	return c, true
}

func (t *claims) release(c *claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[c.id] == c {
		delete(t.byID, c.id)
	}
	close(c.released)
}
