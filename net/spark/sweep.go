package spark

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blockd/blockd/net/spark/internal/localdirs"
)

// every calls do once in each period until ctx ends. It does not make up for calls that
// a slow one, or a frozen process, has missed.
func every(ctx context.Context, period time.Duration, do func(context.Context)) {
	for tick := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			do(ctx)
		}
	}
}

// sweep is one round of clean-up. No message says that an executor or an
// application is over, so it goes by what it can see.
func (s *Service) sweep(ctx context.Context) {
	s.files.Trim()
	s.indexes.Trim()
	s.memory.trim()
	s.checkDirs()
	for _, id := range s.registry.appIDs() {
		err := errors.Join(s.forgetGone(ctx, id), s.removeIfIdle(ctx, id), s.saveUnsaved(ctx, id))
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			s.noisy.Warn("cannot look after a Spark application", "app", id, "error", err)
		}
	}
}

// MissingDirs returns those of Options.Dirs that were not there at the last look, which
// was some seconds ago.
func (s *Service) MissingDirs() []string { return slices.Clone(*s.missing.Load()) }

// checkDirs notes which of the directories are missing, and logs each change. Only one
// goroutine at a time may call it.
func (s *Service) checkDirs() {
	var missing []string
	for _, dir := range s.options.Dirs {
		err := localdirs.CheckRoot(dir)
		switch known := slices.Contains(*s.missing.Load(), dir); {
		case err != nil && !known:
			s.log.Error("cannot serve Spark's files from a directory until it is there", "dir", dir, "error", err)
		case err == nil && known:
			s.log.Info("a directory of Spark's files is there now", "dir", dir)
		}
		if err != nil {
			missing = append(missing, dir)
		}
	}
	s.missing.Store(&missing)
}

func (s *Service) saveUnsaved(ctx context.Context, id string) error {
	executors, _ := s.registry.app(id)
	for _, e := range executors {
		if err := s.registry.saveAgain(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) forgetGone(ctx context.Context, id string) error {
	executors, _ := s.registry.app(id)
	for _, e := range executors {
		if time.Since(e.since) < s.limits.sweep || !e.footprint.Gone() {
			continue
		}
		if err := s.registry.forget(ctx, e); err != nil {
			return err
		}
		s.noisy.Info("forgot a Spark executor whose directories are gone", "app", id, "executor", e.ID)
	}
	return nil
}

func (s *Service) removeIfIdle(ctx context.Context, id string) error {
	idle := func() bool {
		executors, used := s.registry.app(id)
		return len(executors) > 0 && time.Since(used) >= s.options.RemoveIdle
	}
	if s.options.RemoveIdle == 0 || !idle() {
		return nil
	}
	// A long map stage sends no request, but it does write files.
	a, _, err := s.scan(ctx, id, s.files.Measure)
	if err != nil {
		return err
	}
	s.registry.touch(id, a.Active)
	if !idle() {
		return nil
	}
	_, err = s.RemoveApp(ctx, id)
	return err
}
