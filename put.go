package blockd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blockd/blockd/evict"
	"github.com/blockd/blockd/index"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
)

// Put stores a copy of data under id, replacing any block of that id at one
// instant. It waits while blocks are spilled to make room. A block for which no
// room can be made goes straight to disk or, if it is [MemoryOnly], fails with
// [ErrNoMemory].
//
// A put that fails changes nothing, unless what failed was the sync that
// [Durable] asks for, or recording that a MemoryOnly or expiring block has ended
// the earlier versions.
func (s *Store) Put(ctx context.Context, id string, data []byte, options ...PutOption) error {
	p := put{Store: s, id: id, PutOptions: backend.Apply(options), size: int64(len(data)), data: data}
	return backend.Failed("put", id, s.explain(p.run(ctx)))
}

// A put is a block on its way in. It owns what it has gathered until publish
// hands that over.
type put struct {
	*Store
	backend.PutOptions
	id   string
	size int64

	space mmapdisk.Space
	// The bytes are in file, or else in data, which may be those of mem.
	file *mmapdisk.Writer
	data []byte
	mem  *resident

	reader *pin // if set, it is given the block as that is published
}

func (p *put) level() Level { return Level(p.Level) }

func (p *put) run(ctx context.Context) error {
	if err := p.check(ctx); err != nil {
		return err
	}
	if p.HasSize && p.Size != p.size {
		return wrongSize(p.size, p.Size)
	}
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	defer p.discard()
	if err := p.reserve(ctx); err != nil {
		return err
	}
	if p.level() == MemoryOnly || p.level() == MemoryAndDisk && p.worthCaching(p.size) {
		if err := p.takeMemory(ctx); err != nil {
			return err
		}
	}
	if p.mem != nil {
		copy(p.mem.bytes(), p.data)
	}
	return p.commit(ctx)
}

// check refuses at once what is sure to fail.
func (p *put) check(ctx context.Context) error {
	if err := backend.CheckID(ctx, p.id); err != nil {
		return err
	}
	if problem := p.Problem(p.size); problem != "" {
		return fmt.Errorf("%w: %s", ErrInvalidOption, problem)
	} else if p.Replicas > 1 {
		return fmt.Errorf("%w: %d replicas take a cluster", ErrInvalidOption, p.Replicas)
	}
	if p.IfAbsent {
		if b, ok := p.index.Get(p.id); ok && !entry(b).expired() {
			return ErrExists
		}
	}
	return nil
}

func wrongSize(got, announced int64) error {
	return fmt.Errorf("%w: got %d bytes of a block announced as %d", ErrInvalidOption, got, announced)
}

// reserve sets aside room on disk, so that nothing is accepted that could not be saved.
func (p *put) reserve(ctx context.Context) (err error) {
	if p.level() == MemoryOnly {
		return nil
	}
	var ok bool
	if p.space, ok = p.disk.TryReserve(len(p.id), p.size); ok {
		return nil
	}
	ctx, cancel := p.untilClose(ctx)
	defer cancel()
	return p.needingRoom(ctx, func() (err error) {
		p.space, err = p.disk.Reserve(ctx, len(p.id), p.size)
		return err
	})
}

// needingRoom calls try, which may fail for want of disk space. Unsaved blocks
// hold more of it than they will need, keep the versions that they replace, and
// cannot be evicted from disk; so writing them may help.
func (s *Store) needingRoom(ctx context.Context, try func() error) error {
	if o := &s.options; o.EvictWhenFull && o.Disk > 0 && s.unsaved.bytes.Load() > o.Disk/16 {
		_ = s.saveAll(ctx) // a failure is logged, and the next Sync meets it again
	}
	for tries := 1; ; tries++ {
		unsaved := s.unsaved.bytes.Load()
		if err := try(); !errors.Is(err, ErrDiskFull) || unsaved == 0 || tries == 4 || s.saveAll(ctx) != nil {
			return err
		}
	}
}

// takeMemory sets p.mem, unless memory is short and the level allows disk.
func (p *put) takeMemory(ctx context.Context) (err error) {
	p.mem, err = p.newResident(ctx, p.size, p.level() == MemoryOnly)
	if errors.Is(err, ErrNoMemory) && p.level() != MemoryOnly {
		return nil
	}
	return err
}

// discard gives back whatever the put still owns.
func (p *put) discard() {
	if p.mem != nil {
		p.unpin(p.mem)
	}
	if p.file != nil {
		p.file.Close()
	}
	p.disk.Release(p.space)
	p.mem, p.file, p.space, p.data = nil, nil, mmapdisk.Space{}, nil
}

// commit publishes the block, and then waits for what its options promise.
func (p *put) commit(ctx context.Context) error {
	l, err := p.lock(ctx, p.id)
	if err != nil {
		return err
	}
	old, e, err := p.publish(ctx, l)
	var record mmapdisk.Record
	if err == nil && p.Durable {
		record = p.disk.Pin(e.loc())
		defer record.Close()
	}
	if err == nil && p.reader != nil {
		p.pinLocked(p.reader, e)
	}
	l.Unlock()

	switch {
	case err != nil:
		return err
	case p.Durable:
		return record.Sync(ctx)
	case p.level() == MemoryOnly && (old.Disk != 0 || p.disk.Absent()):
		p.absentees.note(deletedID, p.id, e.Version)
		return p.recordDeletes(ctx)
	case p.level() == MemoryOnly || p.HasTTL: // an earlier version's delete may be unrecorded
		return p.disk.Flush(ctx)
	}
	return nil
}

// publish makes the block the id's own. The disk is told last but for the list of
// unsaved blocks, which a Sync relies on.
func (p *put) publish(ctx context.Context, l lock) (old, e entry, err error) {
	old, exists := l.entry()
	value := p.heap.FindUnsaved(p.id)
	replaces := exists && !old.expired() || value != nil
	if replaces && p.IfAbsent || p.Value != nil && p.Value != value {
		return old, e, ErrExists
	}
	e = entry{Version: p.version.Add(1) - 1, Size: p.size, Flags: p.Level}
	if p.HasTTL {
		e.Expiry = time.Now().Add(p.TTL).Add(time.Millisecond - 1).UnixMilli()
	}
	if p.mem != nil && p.level() != DiskOnly {
		e.Copy = &p.mem.Copy
	}

	// A block that expires has to take its predecessor with it, even if the
	// process is killed first. Only a record can say so.
	unsaved := p.level() == MemoryAndDisk && e.Copy != nil && !p.Durable && (!p.HasTTL || old.Disk == 0 && !p.disk.Absent())
	var written mmapdisk.Loc
	switch {
	case unsaved && old.Disk != 0:
		e.Disk, e.Flags = old.Disk, e.Flags|flagStale
	case !unsaved && p.level() != MemoryOnly:
		if written, err = p.write(ctx, e); err != nil {
			return old, e, err
		}
		e = e.savedAt(written)
	}
	if err := l.Set(index.Block(e)); err != nil {
		p.disk.Delete(written)
		return old, e, err
	}

	if written != 0 {
		p.disk.Replace(old.loc(), written)
	} else if !unsaved {
		p.disk.Delete(old.loc())
	}
	if unsaved {
		p.mem.space, p.space = p.space, mmapdisk.Space{}
		p.unsaved.add(p.mem, old.copy())
	}
	p.swapCopies(p.id, old, e)
	p.heap.Published(p.id, p.Value, e.Version)
	p.expiresAt(e.Expiry)
	if p.counts.puts.Add(1); !exists {
		p.countHidden(p.id, 1)
	}
	if p.Result != nil {
		*p.Result = backend.PutResult{Version: e.Version, Replaced: replaces}
	}
	return old, e, nil
}

func (p *put) write(ctx context.Context, e entry) (mmapdisk.Loc, error) {
	meta := e.meta(borrowBytes(p.id))
	if p.file != nil {
		return p.file.Commit(meta)
	}
	writes := [1]mmapdisk.Write{{Meta: meta, Data: p.data, Space: p.space}}
	err := p.disk.Append(ctx, writes[:])
	p.space = writes[0].Space
	return writes[0].Loc, err
}

// swapCopies follows a change of an id's entry, under its lock.
func (s *Store) swapCopies(id string, old, e entry) {
	was, is := old.copy(), e.copy()
	switch {
	case was != nil && is != nil:
		s.policy.Replace(&was.node, &is.node, is.cost())
	case was != nil:
		s.policy.Remove(&was.node)
	case is != nil:
		s.policy.Add(&is.node, s.key(id), is.cost(), evict.History(old.History))
	}
	if is != nil {
		s.counts.attached.Add(1)
		s.counts.cached.Add(is.cost())
	}
	if was != nil {
		s.detach(was)
	}
}
