package server

import (
	"context"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
)

// A handle is an open block, shared by the calls that read it and, if it is kept,
// by the session.
type handle struct {
	block  *blockd.Block
	lender lend.Lender    // nil if the block can only be copied
	remote backend.Remote // nil if it is here
	users  atomic.Int32
	// cancel, if set, ends the context that the block was opened with. A cluster's
	// block needs that for as long as it is read.
	cancel context.CancelFunc
}

func newHandle(block *blockd.Block) *handle {
	h := &handle{block: block}
	source := (*backend.Block[blockd.Info])(block).State().Source
	h.lender, _ = source.(lend.Lender)
	h.remote, _ = source.(backend.Remote)
	h.users.Store(1)
	return h
}

// resident returns the block if it is in this process's memory.
func (h *handle) resident() ([]byte, bool) {
	if h.lender == nil {
		return nil, false
	}
	return h.lender.Resident()
}

// release closes the block with its last user. The handle may be nil.
func (h *handle) release() {
	if h == nil {
		return
	}
	if left := h.users.Add(-1); left != 0 {
		return
	}
	h.block.Close()
	if h.cancel != nil {
		h.cancel()
	}
}

// keep shares c's block with the session, if that may hold another.
func (c *call) keep() bool {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.cancelled.Load() {
		return false
	}
	if !s.handles.take() {
		return false
	}
	c.handle.users.Add(1)
	s.kept[c.request.Tag] = c.handle
	c.handle.cancel, c.keptOpen = c.cancel, true
	return true
}

// findHandle gives a Read its block, and so its id.
func (c *call) findHandle() {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	c.handle = s.kept[c.request.Handle]
	if c.handle != nil {
		c.handle.users.Add(1)
		c.request.ID = c.handle.block.Info().ID
	}
}
