package mmapdisk

import (
	"context"
	"errors"

	"github.com/blockd/blockd/internal/throttle"
)

// Close syncs and seals everything, and unlocks the directories. No write may be
// in progress. Reads may, and their mappings stay until their records are closed.
func (d *Disk) Close() error {
	if d.closing.Swap(true) {
		return ErrClosed
	}
	d.stop()
	d.workers.Wait()
	err := d.save(context.Background())
	return errors.Join(err, d.release())
}

// save does what is left of the workers' jobs, and makes everything durable.
func (d *Disk) save(ctx context.Context) error {
	d.sealer.sealAll()
	_ = d.syncer.syncAll(ctx) // a failure is either mended by the rescue, or met again below
	d.reclaimer.rescueAll(ctx)
	d.ledger.endAppends(ctx)
	d.sealer.sealAll()
	d.remover.removeRetired(ctx)
	if err := d.syncer.syncAll(ctx); err != nil {
		return err
	}
	if err := d.ledger.takeLost(); err != nil {
		return err
	}
	// No block depends on the tables, but a manifest vouches for them.
	if err := d.syncer.syncChanged(ctx, changedTable); err == nil {
		d.ledger.writeManifests(ctx)
	}
	return nil
}

// endAppends closes the active segments and gives up the room that was allocated
// ahead. On a filesystem that is nearly full the spares stay, so that the next Open
// has room to compact in.
func (l *ledger) endAppends(ctx context.Context) {
	for _, dir := range l.dirs {
		var free int64
		if !dir.isAside() {
			_, free, _ = dir.fs.Space(ctx)
		}
		l.mu.Lock()
		l.deactivate(dir)
		if free > 4*l.segmentSize.Load() {
			for _, s := range dir.spares {
				l.move(s, retired)
			}
			dir.spares = nil
		}
		l.mu.Unlock()
	}
	for _, s := range l.segments() {
		l.abandon(s)
	}
}

// writeManifests records a clean close. Without them the next Open is only less
// well informed, so a full disk is no reason to fail.
func (l *ledger) writeManifests(ctx context.Context) {
	for _, dir := range l.dirs {
		if dir.isAside() {
			continue
		}
		l.writeHeat(ctx, dir)
		sizes := manifest{}
		for _, s := range l.segments() {
			if s.dir == dir && s.state == sealed && s.hasTable {
				sizes[s.name] = s.size.Load()
			}
		}
		if err := writeDocument(ctx, dir, manifestFile, &sizes); err != nil {
			l.log.Warn("cannot record a clean close", "error", err)
		}
	}
}

// release lets go of files and directories, and writes nothing.
func (d *Disk) release() error {
	d.stop()
	d.watchman.close()
	l := &d.ledger
	l.mu.Lock()
	l.closed.Store(true)
	l.mu.Unlock()
	l.files.close(l.segments())
	var errs []error
	for _, dir := range l.dirs {
		errs = append(errs, dir.close())
	}
	throttle.Flush(l.log)
	return errors.Join(errs...)
}
