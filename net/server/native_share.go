package server

import (
	"context"
	"errors"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/net/internal/frame"
)

const (
	// shareFrom is the size from which mapping a file beats a copy.
	shareFrom = 1 << 20
	// verifyStep is how much of a file is verified between two signs of life to the client.
	verifyStep = 128 << 20
	// A block that is in memory is copied from there if its file is not ready within
	// diskPatience and the time that its bytes take at slowDisk a second.
	diskPatience = 2 * time.Second
	slowDisk     = 32 << 20
)

// wantsFile reports whether c's open block is to be answered with its file, if it has one.
func (c *call) wantsFile() bool {
	return c.request.Flags&frame.InPlace != 0 && c.session.features&frame.PassesFiles != 0 &&
		c.handle.lender != nil && c.handle.block.Size() >= shareFrom
}

// share answers with the block's file. If it returns false and no error, the block has to be
// copied. The server keeps nothing for the reader afterwards: a file's bytes never change.
func (c *call) share() (shared bool, err error) {
	c.expectWork(c.handle.block.Size())
	ctx := c.ctx
	_, inMemory := c.handle.resident()
	if inMemory {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, diskPatience+time.Duration(c.handle.block.Size()/slowDisk)*time.Second)
		defer cancel()
	}
	err = c.attachFile(ctx)
	if errors.Is(err, blockd.ErrCorrupt) && !inMemory && c.session.local { // there is no other copy to turn to
		return false, err
	}
	return err == nil, c.ctx.Err()
}

// takesCopy reports whether the client can do with c's open version even without its file.
func (c *call) takesCopy() bool {
	req := &c.request
	return req.Limit >= c.handle.block.Size() || req.Flags&frame.Partial != 0 || req.Version != 0
}

// overtaken reports whether c's open version is in memory, and has been replaced or deleted.
// Such a version is never given a file, but its successor can be.
func (c *call) overtaken() bool {
	if _, inMemory := c.handle.resident(); !inMemory {
		return false
	}
	now, err := c.session.store.Stat(c.ctx, c.request.ID)
	return errors.Is(err, blockd.ErrNotFound) || err == nil && now.Version != c.handle.block.Info().Version
}

func (c *call) attachFile(ctx context.Context) error {
	file, err := c.handle.lender.Share(ctx, c.request.Flags&frame.Verify != 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := c.verifyFile(ctx, file); err != nil {
		return err
	}
	if err := c.session.descriptor.Acquire(c.ctx, 1); err != nil {
		return err
	}
	reply := frame.Message{Type: frame.Info, Flags: frame.Attached, Info: c.handle.block.Info()}
	c.part.file, reply.Offset, err = file.Open(ctx)
	if err != nil {
		c.session.descriptor.Release(1)
		return err
	}
	if reply.File, err = frame.IDOf(c.part.file); err != nil {
		c.closeFile()
		return err
	}
	c.reply(&reply)
	return nil
}

// verifyFile tells the client of its progress, or a large, cold block would look like a stall.
func (c *call) verifyFile(ctx context.Context, file lend.File) error {
	size, told := c.handle.block.Size(), time.Now()
	for off := int64(0); off < size; off += verifyStep {
		if time.Since(told) > minHeartbeat {
			c.reply(&frame.Message{Type: frame.Want})
			if err := c.send(); err != nil {
				return err
			}
			told = time.Now()
		}
		if err := file.Verify(ctx, off, min(verifyStep, size-off)); err != nil {
			return err
		}
	}
	return nil
}

// closeFile closes the descriptor that c has sent or was to send, if any.
func (c *call) closeFile() {
	if c.part.file != nil {
		c.part.file.Close()
		c.part.file = nil
		c.session.descriptor.Release(1)
	}
}
