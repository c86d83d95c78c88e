package runs

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// A Collector deletes the runs whose drivers have gone. It is for one goroutine.
type Collector struct {
	runs   *Runs
	log    *slog.Logger
	leases map[string]*lease
}

type lease struct {
	mark  Mark
	sign  sign
	quiet time.Duration // for which the sign has stayed the same
}

// NewCollector returns a collector to which every lease is fresh.
func NewCollector(runs *Runs, log *slog.Logger) *Collector {
	return &Collector{runs: runs, log: log, leases: map[string]*lease{}}
}

// Collect looks at all runs, given the time that counts as passed since the last look.
//
// A run whose mark has vanished is still seen to the end of its lease: a task may finish
// its upload after the driver has cleaned up.
func (c *Collector) Collect(ctx context.Context, passed time.Duration) (err error) {
	signs, err := c.runs.signs(ctx)
	if err != nil {
		return err
	}
	for run, l := range c.leases {
		if now, listed := signs[run]; listed && now != l.sign {
			l.sign, l.quiet = now, 0
			continue
		}
		if l.quiet += passed; l.quiet >= time.Duration(l.mark.LeaseSeconds)*time.Second {
			err = errors.Join(err, c.end(ctx, l.mark))
			delete(signs, run)
		}
	}
	for run, now := range signs {
		if c.leases[run] != nil {
			continue
		}
		switch m, readErr := c.runs.readMark(ctx, run); {
		case readErr == nil:
			c.leases[run] = &lease{mark: m, sign: now}
		case !errors.Is(readErr, ErrLost):
			err = errors.Join(err, readErr)
		}
	}
	return err
}

func (c *Collector) end(ctx context.Context, m Mark) error {
	outputs, err := c.runs.Remove(ctx, m)
	if outputs > 0 {
		c.log.Info("deleted the outputs of a Spark driver that has gone", "run", m.Run, "outputs", outputs)
	}
	if err == nil {
		delete(c.leases, m.Run)
	}
	return err
}
