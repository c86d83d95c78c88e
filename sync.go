package blockd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/blockd/blockd/internal/verdict"
)

// Sync returns once every put and delete that returned before it would survive a
// power cut. It skips [MemoryOnly] blocks, and evicts only to make room for the
// values of package typed that it has to encode, or to make up for room on a disk that has failed.
//
// If a write that returned since the last Sync has been lost, to a failed disk or to
// damage, Sync saves the rest and fails, once. The syncs of Options.SyncEvery and of a
// server's callers do not take that news away.
func (s *Store) Sync(ctx context.Context) (err error) {
	switch call := verdict.CallOf(ctx); {
	case call == nil:
		err = s.window.Sync(func(writes verdict.Span) error { return s.sync(ctx, writes) })
	case call.Caller == verdict.Plain:
		err = s.syncPlain(ctx)
	default:
		call.Latest = s.table.latestVersion()
		err = s.sync(ctx, call.Writes)
		call.Doubt = s.journal.doubt(call.Writes)
	}
	if err != nil {
		return fmt.Errorf("sync: %w", s.gate.explain(err))
	}
	return nil
}

// syncPlain is Sync for the callers over plain HTTP. They cannot look into a doubt, so
// a crash that came upon their unsaved writes counts as a loss.
func (s *Store) syncPlain(ctx context.Context) error {
	err := s.journal.plain.Sync(func(writes verdict.Span) error {
		err := s.sync(ctx, writes)
		if err == nil {
			err = s.journal.crashes.Judge(writes)
		}
		return cmp.Or(ctx.Err(), err) // A caller that has left is told nothing.
	})
	if errors.Is(err, verdict.ErrLost) { // The next run must not tell them again.
		s.journal.use()
	}
	s.updateJournal(ctx)
	return err
}

func (s *Store) updateJournal(ctx context.Context) {
	if err := s.gate.enter(ctx); err != nil {
		return // Close does it, or else the housekeeping.
	}
	defer s.gate.leave()
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()
	s.journal.update(ctx)
}

// acknowledge enters a write, which has a version, in the windows that it belongs to.
func (s *Store) acknowledge(ctx context.Context, to verdict.Caller, version uint64, durable bool) (verdict.Receipt, error) {
	s.window.NoteFrom(version)
	if to == verdict.Program {
		return verdict.Receipt{}, nil
	}
	receipt := verdict.Receipt{Span: verdict.Span{First: version, Last: s.table.latestVersion()}, Durable: durable}
	if covered := s.journal.note(to, receipt); covered {
		return receipt, nil
	}
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()
	return receipt, writeOrReclaim(ctx, s.disk, s.journal.markUnsaved)
}

// noteInWindows is acknowledge for a write that needs neither a receipt nor the journal's mark.
func (s *Store) noteInWindows(to verdict.Caller, version uint64) {
	s.window.NoteFrom(version)
	if to == verdict.Plain {
		s.journal.plain.Note(verdict.Span{First: version, Last: s.table.latestVersion()})
	}
}

// sync saves everything, and then says whether any of some writes were lost.
func (s *Store) sync(ctx context.Context, writes verdict.Span) error {
	if err := s.gate.enter(ctx); err != nil {
		return err
	}
	defer s.gate.leave()
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()

	// A block that loses its record, and is still in memory, becomes unsaved again.
	for again := true; again; {
		before := s.table.unsavedAgain.Load()
		err := s.save(ctx)
		if errors.Is(err, fs.ErrNotExist) { // Someone has removed files, whose blocks may still be read.
			err = errors.Join(s.disk.Inspect(ctx, 0), s.save(ctx))
		}
		if err != nil {
			return err
		}
		if err := s.inspect(ctx, writes); err != nil {
			return err
		}
		again = s.table.unsavedAgain.Load() != before
	}
	return s.table.losses.Judge(writes)
}

// inspect looks whether the files that hold some writes are still there.
func (s *Store) inspect(ctx context.Context, writes verdict.Span) error {
	if writes.Empty() {
		return nil
	}
	return s.disk.Inspect(ctx, writes.First)
}

func (s *Store) save(ctx context.Context) error {
	began := s.table.newVersion() // It is above the receipts of all the writes that have returned.
	unsavedAgain := s.table.unsavedAgain.Load()

	// Whatever fails, the rest is still worth syncing.
	valuesErr := s.heap.Sync(ctx)
	saveErr := s.spiller.saveAll(ctx)
	deletesErr := s.absentees.recordOrReclaim(ctx)
	syncErr := s.disk.Sync(ctx)
	if err := errors.Join(valuesErr, saveErr, deletesErr); err != nil {
		return err
	}
	if syncErr == nil && s.table.unsavedAgain.Load() == unsavedAgain {
		s.journal.noteSaved(began)
	}
	return syncErr
}

func (s *Store) keepSyncing() {
	s.every(s.options.SyncEvery, func() {
		err := s.sync(s.gate.ctx, verdict.Span{})
		if err != nil && !s.gate.closed.Load() {
			s.log.Error("cannot sync", "error", err)
		}
		s.updateJournal(s.gate.ctx)
	})
}
