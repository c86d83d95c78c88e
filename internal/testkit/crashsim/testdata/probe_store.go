package blockd

// The simulator's build adds this file to the root package.

var (
	ProbeOpen  = open
	ProbeCheck = check
)

func (s *Store) ProbeArena() (allocated, resident int64) {
	stats := s.memory.arena.Stats()
	return stats.Allocated, stats.Resident
}

func (s *Store) ProbeRecord(id string) (version uint64, dir, name string) {
	b, ok := s.table.index.Get(id)
	if e := entry(b); ok && e.saved() {
		dir, name = s.disk.ProbeFile(e.loc())
	}
	return b.Version, dir, name
}
