package blockd

import "github.com/blockd/blockd/arena"

// The simulator's build adds this file to the root package.

var (
	ProbeOpen  = open
	ProbeCheck = check
)

func (s *Store) ProbeArena() arena.Stats { return s.memory.arena.Stats() }

func (s *Store) ProbeRecord(id string) (version uint64, dir, name string) {
	b, ok := s.table.index.Get(id)
	if e := entry(b); ok && e.saved() {
		dir, name = s.disk.ProbeFile(e.loc())
	}
	return b.Version, dir, name
}
