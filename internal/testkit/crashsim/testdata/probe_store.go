package blockd

import "github.com/blockd/blockd/arena"

// The simulator's build adds this file to the root package.

var (
	ProbeOpen  = open
	ProbeCheck = check
)

func (s *Store) ProbeArena() arena.Stats { return s.memory.arena.Stats() }

func (s *Store) ProbeRecord(id string) (version uint64, stale bool, dir, name string) {
	b, _ := s.table.index.Get(id)
	if b.Disk != 0 {
		dir, name = s.disk.ProbeFile(entry(b).loc())
	}
	return b.Version, entry(b).stale(), dir, name
}
