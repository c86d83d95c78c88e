package blockd

import (
	"context"

	"github.com/blockd/blockd/arena"
)

// OpenWithEnv is Open with the files, sizes and pace that a test chooses.
var OpenWithEnv = open

// RekeyWithEnv is the same for Rekey.
var RekeyWithEnv = rekey

func (s *Store) ArenaStats() arena.Stats { return s.memory.arena.Stats() }

func (s *Store) RemoveExpired(ctx context.Context) (int, error) { return s.table.removeExpired(ctx) }

// LimitPrefetch sets how many bytes a call of Prefetch may read.
func (s *Store) LimitPrefetch(bytes int64) { s.reader.maxPrefetch = bytes }

// QuotaReserved returns what puts hold of all quotas.
func (s *Store) QuotaReserved() (bytes int64) {
	for _, q := range s.table.quotas.all() {
		q.mu.Lock()
		bytes += q.reserved
		q.mu.Unlock()
	}
	return bytes
}

// SweptEntries returns how many the first quota has spared in its present lap.
func (s *Store) SweptEntries() int { return s.table.quotas.all()[0].sweep.passed }
