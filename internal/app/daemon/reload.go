package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/cgroup"
	"github.com/blockd/blockd/internal/wake"
)

// Settings are what the flags say when they are read again.
type Settings struct {
	Store blockd.Options
	Logs  LogSettings
	// Changed names the flags that differ from those at the start, and Overridden the keys of
	// the config file that a flag or the environment beats.
	Changed, Overridden []string
}

// A reloader applies new settings to a running daemon.
type reloader struct {
	config *Config
	store  *blockd.Store
	memory *atomic.Int64 // the store's budget
	paid   int64         // what the processors take out of --memory
}

// follow reloads each time the bell rings, until ctx ends.
func (r reloader) follow(ctx context.Context, bell wake.Bell) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-bell:
			r.reload(ctx, r.config.Store.Logger)
		}
	}
}

func (r reloader) reload(ctx context.Context, log *slog.Logger) {
	s, err := r.config.Reread()
	if err == nil {
		err = s.Store.Validate()
	}
	if err != nil {
		log.Error("cannot reload; keeping what was there", "what", "settings", "error", err)
		s = Settings{Logs: r.config.LogSettings} // The access log may have been rotated even so.
	}
	r.config.LogSettings = s.Logs
	results := map[string]error{"access-log": r.config.Logs.apply(s.Logs), "log-level": nil, "slow-request": nil}
	if err == nil {
		results["memory"] = r.setMemory(ctx, s.Store.Memory)
		results["disk"] = r.store.SetDisk(s.Store.Disk)
		results["max-block-size"] = r.store.SetMaxBlockSize(s.Store.MaxBlockSize)
		results["quota"] = r.store.SetQuotas(ctx, s.Store.Quotas)
	}
	for name, err := range results {
		if err != nil {
			log.Error("cannot apply a setting", "setting", name, "error", err)
		}
	}
	for _, name := range s.Changed {
		if _, live := results[name]; !live {
			log.Warn("a changed setting needs a restart", "setting", name)
		}
	}
	for _, name := range s.Overridden {
		log.Warn("a flag or the environment overrides the config file", "setting", name)
	}
	if err == nil {
		log.Info("reloaded", "what", "settings")
	}
}

// setMemory leaves the processors as many as they were at the start.
func (r reloader) setMemory(ctx context.Context, memory int64) error {
	budget := cmp.Or(memory, cgroup.Available()/4) - r.paid
	err := r.store.SetMemory(ctx, budget)
	r.memory.Store(r.store.Stats().MemoryLimit) // It is in force even if pinned blocks keep it from being met.
	return err
}
