package spark

import (
	"errors"
	"hash"
	"hash/adler32"
	"hash/crc32"

	"github.com/blockd/blockd/net/spark/internal/protocol"
)

var checksums = map[string]func() hash.Hash32{
	"ADLER32": adler32.New,
	"CRC32":   crc32.NewIEEE,
	"CRC32C":  func() hash.Hash32 { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
}

// diagnose compares three checksums of a block: the map task's, that of the
// bytes now on disk, and that of the bytes that the reader got.
func (c *conn) diagnose(m *protocol.Diagnose) ([]byte, error) {
	c.service.counts.diagnoses.Add(1)
	e, err := c.service.registry.use(m.Target, c.begun)
	if err != nil {
		return nil, err
	}
	newHash := checksums[string(m.Algorithm)]
	if newHash == nil {
		return protocol.UnsupportedAlgorithm.Body(), nil
	}
	stored, storedErr := c.checksum(e, m.Block, newHash())
	written, writtenErr := c.service.files.Checksum(c.ctx, e.layout, outputOf(m.Block), m.Block.From, string(m.Algorithm))
	cause := protocol.ChecksumsAgree
	switch err := errors.Join(storedErr, writtenErr); {
	case err != nil:
		cause = protocol.UnknownIssue
		c.service.noisy.Warn("cannot diagnose a damaged shuffle block", "error", err)
	case written != stored:
		cause = protocol.DiskIssue
		c.service.noisy.Error("a shuffle block is damaged on disk",
			"app", string(m.App), "executor", e.ID, "shuffle", m.Block.Shuffle, "map", m.Block.Map, "reducer", m.Block.From)
	case written != m.Checksum:
		cause = protocol.NetworkIssue
	}
	return cause.Body(), nil
}

func (c *conn) checksum(e *executor, b protocol.Block, h hash.Hash32) (int64, error) {
	span, err := c.open(e, b)
	if err != nil {
		return 0, err
	}
	defer span.Close()
	buffer := make([]byte, min(span.Size(), 32<<10))
	for off := int64(0); off < span.Size(); off += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), span.Size()-off)]
		if err := span.Read(c.ctx, buffer, off); err != nil {
			return 0, err
		}
		h.Write(buffer)
	}
	return int64(h.Sum32()), nil
}
