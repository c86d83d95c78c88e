package spark

import (
	"sync/atomic"

	"github.com/blockd/blockd/net/spark/internal/protocol"
)

// Stats are a service's figures. Sizes are in bytes, and counts run from [New].
type Stats struct {
	// These seven are the present state.
	Apps        int64 `json:"apps"`
	Executors   int64 `json:"executors"`
	Connections int64 `json:"connections"`
	Streams     int64 `json:"streams"`
	OpenFiles   int64 `json:"open_files"`
	// MissingDirs counts those of Options.Dirs that are not there.
	MissingDirs int64 `json:"missing_dirs"`
	// MemoryUsed is the service's part of the store's MemoryUsed.
	MemoryUsed int64 `json:"memory_used"`

	// Registrations, DirLookups and Diagnoses count requests of those kinds.
	Registrations int64 `json:"registrations"`
	DirLookups    int64 `json:"dir_lookups"`
	Diagnoses     int64 `json:"diagnoses"`
	// Fetches counts requests for blocks. Of these, BatchFetches asked for
	// ranges of reducers, and NamedFetches used the old protocol, which is also
	// that of cached blocks.
	Fetches      int64 `json:"fetches"`
	BatchFetches int64 `json:"batch_fetches"`
	NamedFetches int64 `json:"named_fetches"`

	// BlocksSent counts a batch as one. Of these, CachedBlocksSent were cached
	// RDD blocks, and BlocksStreamed were fetched to the reader's disk.
	BlocksSent       int64 `json:"blocks_sent"`
	CachedBlocksSent int64 `json:"cached_blocks_sent"`
	BlocksStreamed   int64 `json:"blocks_streamed"`
	// BytesSent is the size of those blocks, and SendfileBytes the part that
	// went without a copy.
	BytesSent     int64 `json:"bytes_sent"`
	SendfileBytes int64 `json:"sendfile_bytes"`

	IndexHits    int64 `json:"index_hits"`
	IndexMisses  int64 `json:"index_misses"`
	FilesRemoved int64 `json:"files_removed"`

	// Refused counts requests that failed for good, Dropped connections that
	// were closed on a fault, and Denied handshakes that failed.
	Refused int64 `json:"refused"`
	Dropped int64 `json:"dropped"`
	Denied  int64 `json:"denied"`
}

type counts struct {
	streams                              atomic.Int64
	registrations, dirLookups, diagnoses atomic.Int64
	fetches                              [protocol.ByRange + 1]atomic.Int64
	blocks, cached, streamed             atomic.Int64
	bytes, sendfileBytes                 atomic.Int64
	removed                              atomic.Int64
	refused, dropped, denied             atomic.Int64
}

func (c *counts) sent(request protocol.Type, block protocol.Block, size int64, bySendfile bool) {
	c.blocks.Add(1)
	c.bytes.Add(size)
	if bySendfile {
		c.sendfileBytes.Add(size)
	}
	if block.Cached != "" {
		c.cached.Add(1)
	}
	if request == protocol.StreamRequest {
		c.streamed.Add(1)
	}
}

// Stats returns the service's figures.
func (s *Service) Stats() Stats {
	c := &s.counts
	stats := Stats{
		Streams:          c.streams.Load(),
		OpenFiles:        s.files.Descriptors(),
		MissingDirs:      int64(len(*s.missing.Load())),
		MemoryUsed:       s.memory.used(),
		Registrations:    c.registrations.Load(),
		DirLookups:       c.dirLookups.Load(),
		Diagnoses:        c.diagnoses.Load(),
		BatchFetches:     c.fetches[protocol.ByRange].Load(),
		NamedFetches:     c.fetches[protocol.ByName].Load(),
		BlocksSent:       c.blocks.Load(),
		CachedBlocksSent: c.cached.Load(),
		BlocksStreamed:   c.streamed.Load(),
		BytesSent:        c.bytes.Load(),
		SendfileBytes:    c.sendfileBytes.Load(),
		FilesRemoved:     c.removed.Load(),
		Refused:          c.refused.Load(),
		Dropped:          c.dropped.Load(),
		Denied:           c.denied.Load(),
	}
	stats.Fetches = c.fetches[protocol.ByNumber].Load() + stats.BatchFetches + stats.NamedFetches
	stats.Apps, stats.Executors = s.registry.size()
	stats.IndexHits, stats.IndexMisses = s.indexes.Stats()
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Connections = int64(len(s.conns))
	return stats
}
