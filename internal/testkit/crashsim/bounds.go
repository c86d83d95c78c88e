package crashsim

import (
	"errors"

	"github.com/blockd/blockd"
)

const (
	// overhead is more than a block needs besides its bytes, in memory or on disk.
	overhead = 256
	// arenaSlack is what an arena of these sizes may keep in free pages and partly empty slabs.
	arenaSlack = 512 << 10
)

// A memoryBound follows Options.Memory and its changes.
type memoryBound struct {
	limit int64 // the lowest that may be in force
	// allowed is the most that may be in use. It is above limit while that is being
	// changed, or if pinned blocks kept use from falling.
	allowed  int64
	resizing bool
}

func (a *actor) setMemory() {
	m, limit := &a.memory, drawMemory()
	if m.resizing {
		return
	}
	m.resizing = true
	m.limit, m.allowed = min(m.limit, limit), max(m.allowed, limit)
	c := a.beginWaiting("", "set Memory")
	defer c.cancel()
	c.wantsMemory = true
	err := a.store.SetMemory(c.ctx, limit)
	if a.judge(c, err) {
		m.allowed = limit
	}
	if err == nil || errors.Is(err, blockd.ErrNoMemory) {
		m.limit = limit
	}
	m.resizing = false
}

func (s *simulation) checkMemory() {
	before := s.memory.allowed // Another actor may change it meanwhile.
	used := s.store.Stats().MemoryUsed
	if used > max(before, s.memory.allowed) {
		s.fail("", "MemoryUsed is %d, above the limit of %d", used, s.memory.allowed)
	}
}

// checkArena returns the bytes of the arena's pages that are in use.
func (s *simulation) checkArena() (inUse int64) {
	store, before := s.store, s.memory.allowed
	if store == nil {
		return 0
	}
	stats := s.probe.Arena(store)
	if allowed := max(before, s.memory.allowed); stats.Allocated > allowed || stats.Resident > allowed+arenaSlack {
		s.fail("", "the arena has %+v, above the limit of %d", stats, allowed)
	}
	return stats.InUse
}

// checkDisk compares the sizes of the files with Options.Disk, which does not cover a
// directory that has failed.
func (s *simulation) checkDisk() {
	limit := s.settings.options.Disk
	if limit == 0 {
		return
	}
	used := s.disks.used(func(dir *directory) bool { return !s.disks.mayHaveFailed(dir) })
	if used > limit && !s.disks.overLimit && !s.disks.dead {
		s.fail("", "the files take %d bytes, above the limit of %d", used, limit)
	}
}

// measure notes whether room is short. It counts blocks that have not expired, bytes that
// have arrived and what readers hold, and allows as much again for the store's needs.
func (s *simulation) measure() {
	var announced int64
	for _, a := range s.actors {
		announced += a.announced()
	}
	// Small budgets can be filled by slabs that are nearly empty.
	inSlabs := s.checkArena()
	s.memoryShort.note(s.now(), max(s.demand(false), inSlabs/2), announced, s.memory.limit/2)
	// A fault may say that the filesystem is full, or hold up the compaction that a limit needs.
	if limit := s.settings.options.Disk; s.disks.faultLingers() && (limit > 0 || s.disks.failing.struck) {
		s.diskShort = shortage{s.now(), s.now()}
	} else if limit > 0 {
		s.diskShort.note(s.now(), s.demand(true)+s.disks.beyondReach(), announced, limit/2)
	}
}

// A shortage says when the store last had reason to evict a block, and to refuse one.
// Bytes that are only announced are a reason for the second alone.
type shortage struct{ toEvict, toRefuse moment }

func (s *shortage) note(now moment, demand, announced, room int64) {
	if demand > room {
		s.toEvict = now
	}
	if demand+announced > room {
		s.toRefuse = now
	}
}

func (s *simulation) demand(onDisk bool) (bytes int64) {
	for _, f := range s.fates {
		bytes += f.size(onDisk)
	}
	for _, a := range s.actors {
		bytes += a.inFlight(onDisk)
	}
	return bytes
}

// beyondReach returns the bytes in files that the store may be unable to reclaim.
func (d *disks) beyondReach() (bytes int64) {
	if d.refusing != nil {
		bytes += d.fs.Used(d.refusing.path)
	}
	return bytes + d.used((*directory).mayBeAway)
}
