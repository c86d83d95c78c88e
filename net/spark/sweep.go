package spark

import (
	"context"
	"errors"
	"time"
)

// sweep cleans up until ctx ends. No message says that an executor or an
// application is over, so it goes by what it can see.
func (s *Service) sweep(ctx context.Context) {
	tick := time.Tick(s.limits.sweep)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		s.files.Trim()
		s.memory.trim()
		for _, id := range s.registry.appIDs() {
			err := errors.Join(s.forgetGone(ctx, id), s.removeIfIdle(ctx, id))
			if ctx.Err() != nil {
				return
			}
			if err != nil {
				s.noisy.Warn("cannot clean up after a Spark application", "app", id, "error", err)
			}
		}
	}
}

func (s *Service) forgetGone(ctx context.Context, id string) error {
	executors, _ := s.registry.app(id)
	for _, e := range executors {
		if time.Since(e.since) < s.limits.sweep || !e.layout.Gone() {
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
