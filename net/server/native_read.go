package server

import (
	"errors"
	"fmt"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/net/internal/frame"
)

// roomPoll is how often a transfer that found no memory for its buffer looks again.
const roomPoll = 10 * time.Millisecond

// directFrom is the size from which a client does better to ask a holder itself.
const directFrom = 1 << 20

// beginGet answers at once unless the block has to come from disk or from afar. A call that
// is alone may wait, and so need not look first.
func (c *call) beginGet() (finished bool, err error) {
	if c.alone || !c.session.local {
		return false, nil
	}
	info, err := c.session.store.Stat(c.ctx, c.request.ID)
	if err == nil && info.Tier != blockd.TierMemory {
		return false, nil
	}
	if err := c.open(); err != nil {
		return true, err
	}
	if _, resident := c.handle.resident(); !resident || c.wantsFile() {
		return false, nil
	}
	c.describe()
	return c.lendMemory(), nil
}

func (c *call) get() error {
	if c.handle == nil {
		if err := c.open(); err != nil {
			return err
		}
	}
	for c.wantsFile() {
		if shared, err := c.share(); shared || err != nil {
			return err
		}
		if c.takesCopy() || !c.overtaken() {
			break
		}
		c.handle.release()
		c.handle = nil
		if err := c.open(); err != nil {
			return err
		}
	}
	c.describe()
	return c.transfer()
}

func (c *call) readOptions() []blockd.ReadOption {
	return readOptions(c.request.Flags&frame.Verify != 0, c.request.Flags&frame.Stale != 0)
}

// open gets the block, in the version that was asked for.
func (c *call) open() error {
	req := &c.request
	block, err := c.session.store.Get(c.ctx, req.ID, c.readOptions()...)
	if req.Version != 0 && errors.Is(err, blockd.ErrNotFound) {
		return fmt.Errorf("get %q: %w: version %d was being read, and is gone", req.ID, blockd.ErrChanged, req.Version)
	}
	if err != nil {
		return err
	}
	c.handle = newHandle(block)
	if now := block.Info().Version; req.Version != 0 && req.Version != now {
		return fmt.Errorf("get %q: %w: version %d was being read, and it is now %d", req.ID, blockd.ErrChanged, req.Version, now)
	}
	return nil
}

// describe begins the reply. It leaves in Offset and Limit the range that is to be sent.
func (c *call) describe() {
	req := &c.request
	reply := frame.Message{Type: frame.Info, Info: c.handle.block.Info()}
	req.Offset = min(req.Offset, reply.Info.Size)
	length := min(req.Length, reply.Info.Size-req.Offset)
	switch {
	case c.handle.remote != nil && req.Flags&frame.Direct != 0 && length >= directFrom:
		reply.Flags, reply.Text = frame.Elsewhere, c.handle.remote.Address()
		req.Limit = 0
		c.reply(&reply)
		return
	case length <= req.Limit:
		req.Limit = length
	case req.Flags&frame.Partial == 0:
		req.Limit = 0
	}
	if req.Limit < length && req.Flags&frame.Keep != 0 {
		kept := c.keep()
		reply.Flags = frame.Kept.If(kept)
	}
	reply.Length = req.Limit
	c.reply(&reply)
}

func (c *call) beginRead() (finished bool, err error) {
	req := &c.request
	if c.handle == nil {
		return true, fmt.Errorf("read: %w: no block is open under tag %d", blockd.ErrClosed, req.Handle)
	}
	info := c.handle.block.Info()
	if req.Limit == 0 || req.Limit > info.Size-req.Offset {
		return true, fmt.Errorf("read %q: %w: %d bytes at offset %d are no range of its %d",
			req.ID, blockd.ErrInvalidOption, req.Limit, req.Offset, info.Size)
	}
	if c.alone {
		return false, nil
	}
	return c.lendMemory(), nil
}

// lendMemory gives the whole range to the sender if the block is in memory. It
// reports whether that leaves nothing to transfer.
func (c *call) lendMemory() (done bool) {
	if data, ok := c.handle.resident(); ok && c.request.Limit > 0 {
		c.part.data, c.request.Limit = data[c.request.Offset:][:c.request.Limit], 0
	}
	return c.request.Limit == 0
}

// transfer sends Limit bytes from Offset, a frame at a time.
func (c *call) transfer() error {
	c.expectWork(c.request.Limit)
	if done := c.lendMemory(); done {
		return nil
	}
	if c.handle.lender == nil {
		return c.transferCopies()
	}
	req := &c.request
	run := new(lend.Run)
	end := req.Offset + req.Limit
	for {
		err := c.handle.lender.Stored(c.ctx, run, req.Offset, req.Limit, req.Flags&frame.Verify != 0)
		if errors.Is(err, errors.ErrUnsupported) {
			return c.transferCopies()
		}
		if err != nil {
			return err
		}
		req.Offset = min(end, run.Offset+int64(run.Size))
		req.Limit = end - req.Offset
		c.part.run, c.part.beyond = run, req.Limit
		data := frame.Message{Type: frame.Data}
		data.Data.DescribeRun(run)
		c.reply(&data)
		if req.Limit == 0 { // finish sends the last part
			return nil
		}
		if err := c.send(); err != nil {
			return err
		}
	}
}

// transferCopies is transfer for a block that has to be read into a buffer.
func (c *call) transferCopies() error {
	for c.request.Limit > 0 {
		if err := c.sendCopy(min(c.request.Limit, copySize-c.request.Offset%frame.ChunkSize)); err != nil {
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
	if _, err := c.handle.block.ReadAt(buf.Bytes(), c.request.Offset); err != nil {
		return err
	}
	c.request.Limit -= n
	c.part.data, c.part.beyond = buf.Bytes(), c.request.Limit
	return c.send()
}

// allocate takes n bytes of the store's budget. The server's other buffers are
// free again within a stall timeout, so it waits that long for room.
func (c *call) allocate(n int) (*blockd.Buffer, error) {
	start := time.Now()
	for {
		buf, err := c.session.native.task.Alloc(c.ctx, n)
		if !errors.Is(err, blockd.ErrNoMemory) || time.Since(start) > 2*c.session.conn.stall {
			return buf, err
		}
		select {
		case <-time.After(roomPoll):
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		}
	}
}
