package server

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/net/internal/frame"
)

// roomPoll is how often a transfer that found no memory for its buffer looks again.
const roomPoll = 10 * time.Millisecond

// directFrom is the size from which a client does better to ask a holder itself.
const directFrom = 1 << 20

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

func (h *handle) release() {
	if h != nil && h.users.Add(-1) == 0 {
		if h.block.Close(); h.cancel != nil {
			h.cancel()
		}
	}
}

// beginGet answers at once unless the block has to come from disk or from afar.
func (c *call) beginGet() (finished bool, err error) {
	if !c.local {
		return false, nil
	}
	if info, err := c.store.Stat(c.ctx, c.ID); err == nil && info.Tier != blockd.TierMemory {
		return false, nil
	}
	if err := c.open(); err != nil {
		return true, err
	}
	return c.lendMemory(), nil
}

func (c *call) get() error {
	if c.handle == nil {
		if err := c.open(); err != nil {
			return err
		}
	}
	return c.transfer()
}

func (c *call) readOptions() []blockd.ReadOption {
	return readOptions(c.Flags&frame.Verify != 0, c.Flags&frame.Stale != 0)
}

// open gets the block and describes it. It leaves in Offset and Limit the range
// that is to be sent.
func (c *call) open() error {
	block, err := c.store.Get(c.ctx, c.ID, c.readOptions()...)
	if c.Version != 0 && errors.Is(err, blockd.ErrNotFound) {
		return fmt.Errorf("get %q: %w: version %d was being read, and is gone", c.ID, blockd.ErrChanged, c.Version)
	} else if err != nil {
		return err
	}
	c.handle = newHandle(block)
	reply := frame.Message{Type: frame.Info, Info: block.Info()}
	if now := reply.Info.Version; c.Version != 0 && c.Version != now {
		return fmt.Errorf("get %q: %w: version %d was being read, and it is now %d", c.ID, blockd.ErrChanged, c.Version, now)
	}
	c.Offset = min(c.Offset, reply.Info.Size)
	length := min(c.Length, reply.Info.Size-c.Offset)
	switch {
	case c.handle.remote != nil && c.Flags&frame.Direct != 0 && length >= directFrom:
		reply.Flags, reply.Text, c.Limit = frame.Elsewhere, c.handle.remote.Address(), 0
		c.reply(&reply)
		return nil
	case length <= c.Limit:
		c.Limit = length
	case c.Flags&frame.Partial == 0:
		c.Limit = 0
	}
	if c.Limit < length && c.Flags&frame.Keep != 0 && c.keep() {
		reply.Flags = frame.Kept
	}
	reply.Length = c.Limit
	c.reply(&reply)
	return nil
}

// keep shares c's block with the session, if that may hold another.
func (c *call) keep() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancelled.Load() || !c.handles.take() {
		return false
	}
	c.handle.users.Add(1)
	c.kept[c.Tag], c.handle.cancel, c.outlived = c.handle, c.cancel, true
	return true
}

// findHandle gives a Read its block, and so its id.
func (c *call) findHandle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handle = c.kept[c.Handle]; c.handle != nil {
		c.handle.users.Add(1)
		c.ID = c.handle.block.Info().ID
	}
}

func (c *call) beginRead() (finished bool, err error) {
	if c.handle == nil {
		return true, fmt.Errorf("read: %w: no block is open under tag %d", blockd.ErrClosed, c.Handle)
	}
	info := c.handle.block.Info()
	if c.Limit == 0 || c.Limit > info.Size-c.Offset {
		return true, fmt.Errorf("read %q: %w: %d bytes at offset %d are no range of its %d",
			c.ID, blockd.ErrInvalidOption, c.Limit, c.Offset, info.Size)
	}
	return c.lendMemory(), nil
}

// lendMemory reports whether the whole range could be given to the sender.
func (c *call) lendMemory() bool {
	if c.Limit > 0 && c.handle.lender != nil {
		if data, ok := c.handle.lender.Resident(); ok {
			c.data, c.Limit = data[c.Offset:][:c.Limit], 0
		}
	}
	return c.Limit == 0
}

// transfer sends Limit bytes from Offset, a frame at a time.
func (c *call) transfer() error {
	if c.lendMemory() {
		return nil
	} else if c.handle.lender == nil {
		return c.transferCopies()
	}
	run := new(lend.Run)
	for end := c.Offset + c.Limit; ; {
		err := c.handle.lender.Stored(c.ctx, run, c.Offset, c.Limit, c.Flags&frame.Verify != 0)
		if errors.Is(err, errors.ErrUnsupported) {
			return c.transferCopies()
		} else if err != nil {
			return err
		}
		c.Offset = min(end, run.Offset+int64(run.Size))
		c.Limit = end - c.Offset
		c.run, c.beyond = run, c.Limit
		data := frame.Message{Type: frame.Data}
		data.Data.DescribeRun(run)
		if c.reply(&data); c.Limit == 0 {
			return nil
		} else if err := c.send(); err != nil {
			return err
		}
	}
}

// transferCopies is transfer for a block that has to be read into a buffer.
func (c *call) transferCopies() error {
	for c.Limit > 0 {
		if err := c.sendCopy(min(c.Limit, copySize-c.Offset%frame.ChunkSize)); err != nil {
			return err
		}
	}
	return nil
}

func (c *call) sendCopy(n int64) error {
	if err := c.reserveCopy(n); err != nil {
		return err
	}
	defer c.releaseCopy()
	buf, err := c.allocate(int(n))
	if err != nil {
		return err
	}
	defer buf.Free()
	if _, err := c.handle.block.ReadAt(buf.Bytes(), c.Offset); err != nil {
		return err
	}
	c.Limit -= n
	c.data, c.beyond = buf.Bytes(), c.Limit
	return c.send()
}

// allocate takes n bytes of the store's budget. The server's other buffers are
// free again within a stall timeout, so it waits that long for room.
func (c *call) allocate(n int) (*blockd.Buffer, error) {
	for start := time.Now(); ; {
		buf, err := c.native.task.Alloc(c.ctx, n)
		if !errors.Is(err, blockd.ErrNoMemory) || time.Since(start) > 2*c.conn.stall {
			return buf, err
		}
		select {
		case <-time.After(roomPoll):
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		}
	}
}
