package spark

import (
	"errors"
	"fmt"

	"github.com/blockd/blockd/net/spark/internal/localdirs"
	"github.com/blockd/blockd/net/spark/internal/protocol"
	"github.com/blockd/blockd/net/spark/internal/runs"
)

// A stream is the blocks that one request named. It belongs to its connection,
// and ends with its last chunk.
type stream struct {
	fetch   *protocol.Fetch
	payload payload
	next    int32
}

// openStream touches no file and looks up no executor, so that a fault fails
// the chunks that it concerns, as it does with Spark's service.
func (c *conn) openStream(fetch *protocol.Fetch, p *payload) ([]byte, error) {
	c.service.counts.fetches[fetch.Style].Add(1)
	id := c.service.lastStream.Add(1)
	if fetch.Chunks > 0 {
		open := c.service.counts.streams.Add(1)
		if open > int64(c.service.limits.streams) || len(c.streams) >= c.service.limits.connStreams {
			c.service.counts.streams.Add(-1)
			return nil, fmt.Errorf("too many streams are open: %d of %d on this connection, %d of %d in all",
				len(c.streams), c.service.limits.connStreams, open-1, c.service.limits.streams)
		}
		c.streams[id] = &stream{fetch: fetch, payload: *p}
		*p = payload{} // the stream frees it
	}
	return protocol.StreamHandle(id, fetch.Chunks), nil
}

func (c *conn) closeStream(id int64) {
	c.free(&c.streams[id].payload)
	delete(c.streams, id)
	c.service.counts.streams.Add(-1)
}

func (c *conn) sendChunk(f *protocol.Frame) error {
	s := c.streams[f.ID]
	switch {
	case s == nil:
		return refusef("stream %d is not open on this connection", f.ID)
	case f.Chunk != s.next:
		return refusef("chunk %d of stream %d is out of order: the next is %d", f.Chunk, f.ID, s.next)
	}
	block := s.fetch.Next()
	span, err := c.openFor(s.fetch.Target, block) // the target lies in the stream's payload
	s.next++
	if s.next == s.fetch.Chunks {
		c.closeStream(f.ID)
	}
	if err != nil {
		return err
	}
	defer span.Close()
	if f.Type == protocol.ChunkRequest && span.Size() > protocol.MaxChunk {
		return refusef("a block of %d bytes is too large for a frame: "+
			"keep spark.network.maxRemoteBlockSizeFetchToMem under 2 GiB", span.Size())
	}

	if err := c.out.put(f.AppendBlockHeader(c.out.headerRoom(), span.Size())); err != nil {
		return err
	}
	direct, err := c.out.block(c.ctx, span)
	if lasting(err) { // but a reply has begun, and only closing can end it
		return errors.New(err.Error())
	}
	if err != nil {
		return err
	}
	c.service.counts.sent(f.Type, block, span.Size(), direct)
	return nil
}

// openFor tells the plugin from an executor's neighbour by the name that it gives for its application.
func (c *conn) openFor(t protocol.Target, b protocol.Block) (span, error) {
	if runs.IsName(t.App) {
		return c.service.openOutput(c.ctx, string(t.App), b)
	}
	e, err := c.service.registry.use(t, c.begun)
	if err != nil {
		return nil, err
	}
	return c.open(e, b)
}

func (c *conn) open(e *executor, b protocol.Block) (localdirs.Span, error) {
	if b.Cached != "" {
		return c.service.files.Whole(c.ctx, e.layout, b.Cached)
	}
	return c.service.files.Shuffle(c.ctx, e.layout, outputOf(b), b.From, b.To)
}

func outputOf(b protocol.Block) localdirs.MapOutput {
	return localdirs.MapOutput{Shuffle: b.Shuffle, Map: b.Map}
}
