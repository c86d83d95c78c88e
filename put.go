package blockd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/mmapdisk"
)

// Put stores a copy of data under id, replacing any block of that id at one
// instant. It waits while blocks are spilled to make room. A block for which no
// room can be made goes straight to disk or, if it is [MemoryOnly], fails with
// [ErrNoMemory].
//
// A put that fails changes nothing, unless what failed was the sync that
// [Durable] asks for, or recording that a MemoryOnly or expiring block has ended
// the earlier versions. But what has been evicted for it stays so.
func (s *Store) Put(ctx context.Context, id string, data []byte, options ...PutOption) error {
	p := put{store: s, id: id, options: backend.Apply(options), size: int64(len(data)), data: data}
	return backend.Failed("put", id, s.gate.explain(p.run(ctx)))
}

// A put is a block on its way in. It owns what it has gathered until publish
// hands that over.
type put struct {
	store   *Store
	options backend.PutOptions
	id      string
	size    int64

	share quotaShare
	space mmapdisk.Space
	// The bytes are in file, or else in data, which may be those of mem.
	file *mmapdisk.Writer
	data []byte
	mem  *resident

	pinInto *pin // If set, it is given the block as that is published.
}

func (p *put) level() Level { return Level(p.options.Level) }

// run is the whole of a Put. It has its room and its memory before it locks the id.
func (p *put) run(ctx context.Context) error {
	if err := p.check(ctx); err != nil {
		return err
	}
	if p.options.HasSize && p.options.Size != p.size {
		return wrongSize(p.size, p.options.Size)
	}
	if err := p.store.gate.enter(ctx); err != nil {
		return err
	}
	defer p.store.gate.leave()
	defer p.discard()

	if err := p.reserveQuota(ctx, p.size); err != nil {
		return err
	}
	if err := p.reserveDisk(ctx); err != nil {
		return err
	}
	if p.level() == MemoryOnly || p.level() == MemoryAndDisk && p.store.memory.worthCaching(p.size) {
		if err := p.takeMemory(ctx); err != nil {
			return err
		}
	}
	if p.mem != nil {
		copy(p.mem.bytes(), p.data)
	}
	return p.commit(ctx)
}

// check finds the put's quota, and refuses at once what is sure to fail.
func (p *put) check(ctx context.Context) error {
	if err := backend.CheckID(ctx, p.id); err != nil {
		return err
	}
	p.findQuota()
	if problem := p.options.Problem(p.size); problem != "" {
		return fmt.Errorf("%w: %s", ErrInvalidOption, problem)
	}
	if p.options.Replicas > 1 && p.options.MinReplicas != 1 {
		return fmt.Errorf("%w: %d replicas take a cluster", ErrInvalidOption, p.options.Replicas)
	}
	if err := p.checkSize(max(p.size, p.options.Size)); err != nil {
		return err
	}
	if !p.options.IfAbsent {
		return nil
	}
	if _, exists := p.store.table.get(p.id); exists {
		return ErrExists
	}
	return nil
}

// checkSize holds users' blocks to Options.MaxBlockSize, and to their quotas.
func (p *put) checkSize(size int64) error {
	if limit := p.store.maxBlockSize.Load(); limit > 0 && size > limit && backend.IsData(p.id) {
		return fmt.Errorf("%w: the block has %d bytes or more, and this store takes none above %d", ErrDiskFull, size, limit)
	}
	return p.checkQuota(size)
}

func wrongSize(got, announced int64) error {
	return fmt.Errorf("%w: got %d bytes of a block announced as %d", ErrInvalidOption, got, announced)
}

// reserveDisk sets aside room on disk, so that nothing is accepted that could not be saved.
func (p *put) reserveDisk(ctx context.Context) error {
	s, size := p.store, p.size
	if p.level() == MemoryOnly {
		if !s.table.deletes.blind.Load() {
			return nil
		}
		size = 0 // It needs a tombstone, which must not use up the room that is kept for deletes.
	}
	if space, ok := s.disk.TryReserve(len(p.id), size); ok {
		p.space = space
		return nil
	}
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()
	return s.withDiskRoom(ctx, func() (err error) {
		p.space, err = s.disk.Reserve(ctx, len(p.id), size)
		return err
	})
}

// maxRoomTries is how often a put asks for room on disk, while saving blocks may make some.
const maxRoomTries = 4

// withDiskRoom calls try, which may fail for want of disk space. Unsaved blocks
// hold more of it than they will need, keep the versions that they replace, and
// cannot be evicted from disk; so writing them may help. If those writes fail, the
// spiller logs it and the next Sync meets it again.
func (s *Store) withDiskRoom(ctx context.Context, try func() error) (err error) {
	defer func() {
		if errors.Is(err, ErrDiskFull) {
			s.refused.Add(1)
		}
	}()
	unsaved := &s.memory.unsaved.bytes
	if limit := s.disk.Limit(); s.options.EvictWhenFull && limit > 0 && unsaved.Load() > limit/16 {
		_ = s.spiller.saveAll(ctx)
	}
	for tries := 1; ; tries++ {
		savingMayHelp := unsaved.Load() > 0
		err := try()
		if !errors.Is(err, ErrDiskFull) || !savingMayHelp || tries == maxRoomTries {
			return err
		}
		if saveErr := s.spiller.saveAll(ctx); saveErr != nil {
			return err
		}
	}
}

// memoryNeed says whether the block has anywhere else to go.
func (p *put) memoryNeed() necessity {
	if p.level() == MemoryOnly {
		return required
	}
	return optional
}

// takeMemory sets p.mem, unless memory is short and the level allows disk. It may wait.
func (p *put) takeMemory(ctx context.Context) (err error) {
	p.mem, err = p.store.allocator.newResident(ctx, p.size, p.memoryNeed())
	if errors.Is(err, ErrNoMemory) && p.memoryNeed() == optional {
		return nil
	}
	return err
}

// discard gives back whatever the put still owns.
func (p *put) discard() {
	if p.mem != nil {
		p.store.memory.unpin(p.mem)
	}
	if p.file != nil {
		p.file.Close()
	}
	p.store.disk.Release(p.space)
	p.share.settle(0, 0)
	p.mem, p.file, p.space, p.data = nil, nil, mmapdisk.Space{}, nil
}

// commit publishes the block, and then waits for what its options promise.
func (p *put) commit(ctx context.Context) error {
	s := p.store
	l, old, e, err := p.lockAndPublish(ctx)
	if err != nil {
		return err
	}
	var record mmapdisk.Record
	if p.options.Durable {
		record = s.disk.Pin(e.loc())
		defer record.Close()
	}
	if p.pinInto != nil {
		s.reader.pinLocked(p.pinInto, e)
	}
	l.unlock()

	switch {
	case p.options.Durable:
		err = record.Sync(ctx)
		if err == nil && s.disk.Absent() {
			err = p.hideEarlierVersions(ctx, e.Version)
		}
		if errors.Is(err, fs.ErrNotExist) { // Its file has been removed, and a whole sync writes it elsewhere.
			err = s.sync(ctx, verdict.Span{First: e.Version, Last: e.Version})
		}
	case (p.level() == MemoryOnly || p.options.HasTTL) && s.table.deletes.mayBeUnrecorded(p.id):
		err = s.absentees.recordOrReclaim(ctx) // No earlier version may outlast this one.
	}
	if err != nil {
		return err
	}
	if p.level() == MemoryOnly {
		if old.Disk != 0 { // It has deleted a saved version, and a failed disk can lose that.
			s.noteInWindows(p.options.Caller, e.Version)
		}
		return nil
	}
	receipt, err := s.acknowledge(ctx, p.options.Caller, e.Version, p.options.Durable)
	if p.options.Result != nil {
		p.options.Result.Receipt = receipt
	}
	return err
}

// lockAndPublish leaves the id locked if it succeeds. The put's room on disk is gone if it lay
// in a file or a directory that has been given up since. Then it is reserved once more.
func (p *put) lockAndPublish(ctx context.Context) (l lock, old, e entry, err error) {
	for mayRetry := p.file == nil; ; mayRetry = false {
		if l, err = p.lockWithinQuota(ctx); err != nil {
			return l, old, e, err
		}
		if old, e, err = p.publish(ctx, l); err == nil {
			return l, old, e, nil
		}
		l.unlock()
		if !mayRetry || !errors.Is(err, ErrDiskFull) {
			return l, old, e, err
		}
		p.store.disk.Release(p.space)
		p.space = mmapdisk.Space{}
		if err := p.reserveDisk(ctx); err != nil {
			return l, old, e, err
		}
	}
}

// hideEarlierVersions writes a durable tombstone if the block has gone again already. That
// may have been before a directory was set aside, in which an earlier version's delete is
// not durable, and then nothing else hides that version.
func (p *put) hideEarlierVersions(ctx context.Context, version uint64) error {
	s := p.store
	if _, exists := s.table.get(p.id); exists {
		return nil
	}
	s.table.deleteVersions(p.id, version, entry{})
	return s.save(ctx)
}

// publish makes the block the locked id's own, after writing it if that cannot wait.
func (p *put) publish(ctx context.Context, l lock) (old, e entry, err error) {
	s := p.store
	old, exists := l.entry()
	value := s.heap.FindUnsaved(p.id)
	replaces := exists && !old.expired() || value != nil
	overtaken := p.options.Value != nil && p.options.Value != value
	if replaces && p.options.IfAbsent || overtaken {
		return old, e, ErrExists
	}

	e = p.newEntry()
	switch {
	case p.level() == MemoryOnly:
	case !p.mayStayUnsaved(old):
		at, err := p.write(ctx, e)
		if err != nil {
			p.disown(e.Version, exists && old.level() != MemoryOnly)
			return old, e, err
		}
		e = e.savedAt(at)
	default:
		p.mem.space = p.space
		if old.Disk != 0 {
			e.Disk, e.Flags = old.Disk, e.Flags|flagStale
		}
	}
	if err := s.table.publish(l, p.id, e); err != nil {
		return old, e, err
	}
	if p.mem != nil && p.mem.unsaved() {
		p.space = mmapdisk.Space{} // The resident has it now.
	}
	p.countInQuota(l, old)

	s.heap.Published(p.id, p.options.Value, e.Version)
	if !backend.IsKept(p.id) {
		s.table.puts.Add(1)
	}
	if p.options.Result != nil {
		*p.options.Result = backend.PutResult{Version: e.Version, Replaced: replaces}
	}
	return old, e, nil
}

// disown follows a failed write, which may have left a whole record that is not marked dead
// yet. If the id has a block on disk, the delete of that will cover the record too.
func (p *put) disown(version uint64, covered bool) {
	if t := p.store.table; covered {
		t.deletes.note(p.id)
	} else {
		t.deleteVersions(p.id, version+1, entry{})
	}
}

func (p *put) newEntry() entry {
	e := entry{Version: p.store.table.newVersion(), Size: p.size, Flags: p.options.Level}.countedIf(p.share.quota != nil)
	if p.options.HasTTL {
		e.Expiry = time.Now().Add(p.options.TTL).Add(time.Millisecond - 1).UnixMilli()
	}
	if p.mem != nil && p.level() != DiskOnly {
		e.Copy = &p.mem.Copy
	}
	return e
}

// mayStayUnsaved reports whether the write can be left to a spill or a Sync.
func (p *put) mayStayUnsaved(old entry) bool {
	if p.level() != MemoryAndDisk || p.mem == nil || p.options.Durable {
		return false
	}
	// A block that expires has to take its predecessor with it, even if the
	// process is killed first. Only a record can say so.
	mayHavePredecessor := old.Disk != 0 || p.store.disk.Absent()
	return !p.options.HasTTL || !mayHavePredecessor
}

func (p *put) write(ctx context.Context, e entry) (mmapdisk.Loc, error) {
	meta := e.meta(borrowBytes(p.id))
	if p.file != nil {
		return p.file.Commit(meta)
	}
	writes := [1]mmapdisk.Write{{Meta: meta, Data: p.data, Space: p.space, SyncNext: p.options.Durable}}
	err := p.store.disk.Append(ctx, writes[:])
	p.space = writes[0].Space
	return writes[0].Loc, err
}
