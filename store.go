package blockd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/heappool"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/mmapdisk"
)

type handle = backend.Handle //nolint:unused // other packages reach it through the Store

// A Store keeps blocks in memory and on disk. It is safe for concurrent use.
type Store struct {
	handle //nolint:unused // see the type

	options      Options // as they were at Open
	maxBlockSize atomic.Int64
	refused      atomic.Int64 // puts that have found the disk full
	log          *slog.Logger
	workers      sync.WaitGroup
	resizing     wake.Turn
	streaming    allowance      // bytes of memory that open Writers hold
	window       verdict.Window // the writes that Sync has yet to give a verdict on

	// Each part owns its state, and calls only those listed after it.
	budgets   *taskBudgets
	reader    *reader
	allocator *allocator
	spiller   *spiller
	journal   *journal
	absentees *absentees
	table     *table
	memory    *memoryTier
	heap      *heappool.Pool
	disk      *mmapdisk.Disk
	gate      *gate
}

// Open opens the store in dir, which it creates if need be. It recovers from a
// crash by itself, and fails with [ErrLocked] while another store has dir open.
func Open(dir string, options Options) (*Store, error) { return open(dir, options, vfs.Env{}) }

func open(dir string, options Options, env vfs.Env) (*Store, error) {
	s, err := newStore(dir, options, env)
	if err != nil {
		return nil, fmt.Errorf("open store: %w", err)
	}
	if err := s.catchUp(); err != nil {
		return nil, fmt.Errorf("open store: %w", errors.Join(err, s.release()))
	}
	throttle.Flush(s.log)
	s.disk.Maintain(diskOwner{s.table, s.absentees})
	for range s.spiller.streams {
		s.start("spill", s.spiller.keepSpilling)
	}
	s.start("reload", s.reader.keepReloading)
	s.start("housekeeping", func() { s.keepHouse(cmp.Or(env.Tick, time.Second)) })
	if options.SyncEvery > 0 {
		s.start("sync", s.keepSyncing)
	}
	return s, nil
}

// newStore loads the directories and connects the parts, from the lowest up.
func newStore(dir string, options Options, env vfs.Env) (*Store, error) {
	if err := options.check(dir); err != nil {
		return nil, err
	}
	options.setDefaults()
	s := &Store{options: options, log: throttle.Deferred(options.Logger), resizing: wake.NewTurn(lockorder.Resize)}
	s.maxBlockSize.Store(options.MaxBlockSize)
	shared := backend.Of(s)

	// The account calls upward, to a spiller that does not exist yet.
	makeRoom := func(ctx context.Context, need int64) (int64, error) { return s.spiller.makeRoom(ctx, need) }
	var err error
	s.memory, err = newMemoryTier(options.Memory, options.StorageFraction, makeRoom)
	if err != nil {
		return nil, err
	}
	found, err := load(options.dirs(dir), options.forDisk(s.log, env), newQuotas(options.Quotas), &shared.Replicas)
	if err != nil {
		return nil, errors.Join(err, s.memory.close())
	}
	s.disk, s.memory.disk = found.disk, found.disk
	s.gate = newGate()
	s.heap = heappool.New(options.HeapMemory, s.memory.storageRegion(options.HeapMemory))
	deletes := newDeleteLog()
	s.table = newTable(found, s.memory, s.heap, deletes, s.log, &shared.Lost)
	s.absentees = newAbsentees(s.table, s.disk, deletes, s.log)
	s.journal = newJournal(s.table, s.disk, s.log)
	s.spiller = newSpiller(s.gate, s.table, s.memory, s.disk, s.log, 1+len(options.ExtraDirs))
	s.allocator = &allocator{gate: s.gate, memory: s.memory, spiller: s.spiller}
	s.reader = &reader{
		gate: s.gate, table: s.table, memory: s.memory, allocator: s.allocator, heap: s.heap, disk: s.disk,
		log: s.log, verifyAlways: options.VerifyAlways, toReload: make(chan string, maxQueuedReloads),
		maxPrefetch: prefetchLimit(),
	}
	s.budgets = &taskBudgets{gate: s.gate, memory: s.memory, allocator: s.allocator, heap: s.heap}

	shared.Heap, shared.Values, shared.Losses = s.heap, values{s}, &s.table.losses
	shared.Pages, shared.SendBackup, shared.QuotaTTL = pages{s}, s.sendBackup, s.table.quotas.ttlOf
	shared.Flights.Closed, shared.Forgotten, shared.Memory = s.gate.ctx.Done(), s.reader.reporter(), s.reader.borrow
	return s, nil
}

// catchUp reads the journal, and removes the blocks that were deleted, or have expired,
// behind the disk's back. Then it trims the quotas that have been made smaller.
func (s *Store) catchUp() error {
	s.journal.load(s.gate.ctx)
	if err := s.absentees.replay(s.gate.ctx, len(s.options.ExtraDirs) > 0); err != nil {
		return err
	}
	if _, err := s.table.removeExpired(s.gate.ctx); err != nil {
		return err
	}
	s.table.loadQuotaHeat()
	for _, q := range s.table.quotas.all() {
		if !q.Evict {
			continue
		}
		// The blocks are recorded as gone by the housekeeping, once the disk can make room for that.
		if _, _, err := s.table.evictFrom(s.gate.ctx, q, ""); err != nil {
			return err
		}
	}
	return nil
}

// Close fails waiting calls with [ErrClosed], saves every block that is not
// [MemoryOnly] and unlocks the directories. Open blocks and writers fail from
// then on. The slices of running Views and tasks' buffers stay valid until they
// are released. A second Close returns ErrClosed.
//
// Like Sync, it fails if a write that returned since the last Sync has been lost,
// unless a read has told of that.
func (s *Store) Close() error {
	valuesErr := s.heap.Close() // It saves values by putting them, so the gate is still open.
	if !s.gate.shut() {
		return fmt.Errorf("close store: %w", ErrClosed)
	}
	s.heap.Release()
	s.memory.account.Close()
	s.gate.drain()
	s.workers.Wait()

	// Whatever fails, the rest is still worth doing.
	ctx := context.Background()
	_, scratchErr := s.table.removePrefix(ctx, backend.Scratch)
	writes := s.window.Span()
	inspectErr := s.inspect(ctx, writes)
	unsavedAgain := s.table.unsavedAgain.Load()
	saveErr := s.spiller.saveAll(ctx)
	s.table.saveQuotaHeat()
	deletesErr := s.absentees.recordOrReclaim(ctx)
	if saveErr == nil && deletesErr == nil {
		s.journal.close(ctx)
	}
	err := errors.Join(valuesErr, scratchErr, inspectErr, saveErr, deletesErr, s.release())
	if err == nil && s.table.unsavedAgain.Load() != unsavedAgain {
		loss := verdict.Loss{Span: verdict.From(0), Cause: "a block's record was found damaged too late to write it again"}
		s.table.losses.Add(loss)
		err = loss.Err()
	}
	if err := cmp.Or(err, s.table.unseen.Judge(writes)); err != nil {
		return fmt.Errorf("close store: %w", err)
	}
	return nil
}

// release closes the store's parts. The disk may still move records as it closes,
// so the index outlasts it.
func (s *Store) release() error {
	s.gate.shut()
	return errors.Join(s.disk.Close(), s.table.index.Close(), s.memory.close())
}
