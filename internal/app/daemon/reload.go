package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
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
	last   atomic.Pointer[outcome]
}

// follow reloads each time the bell rings, until ctx ends.
func (r *reloader) follow(ctx context.Context, bell wake.Bell) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-bell:
			r.reload(ctx, r.config.Store.Logger)
		}
	}
}

func (r *reloader) reload(ctx context.Context, log *slog.Logger) {
	s, err := r.config.Reread()
	if err == nil {
		err = s.Store.Validate()
	}
	if err != nil {
		log.Error("cannot reload; keeping what was there", "what", "settings", "error", err)
		r.last.Store(&outcome{unreadable: true})
		if err := r.config.Logs.apply(r.config.LogSettings); err != nil { // The access log may have been rotated even so.
			log.Error("cannot apply a setting", "setting", "access-log", "error", err)
		}
		return
	}
	var o outcome
	results := r.apply(ctx, s)
	for _, name := range slices.Sorted(maps.Keys(results)) {
		if err := results[name]; err != nil {
			log.Error("cannot apply a setting", "setting", name, "error", err)
			o.failed = append(o.failed, name)
		}
	}
	for _, name := range s.Changed {
		if _, live := results[name]; !live {
			log.Warn("a changed setting needs a restart", "setting", name)
			o.deferred = append(o.deferred, name)
		}
	}
	for _, name := range s.Overridden {
		log.Warn("a flag or the environment overrides the config file", "setting", name)
	}
	r.last.Store(&o)
	log.Info("reloaded", "what", "settings")
}

// apply returns a result for each setting that can change while the daemon runs.
func (r *reloader) apply(ctx context.Context, s Settings) map[string]error {
	r.config.LogSettings = s.Logs
	return map[string]error{
		"access-log": r.config.Logs.apply(s.Logs), "log-level": nil, "slow-request": nil,
		"memory":         r.setMemory(ctx, s.Store.Memory),
		"disk":           r.store.SetDisk(s.Store.Disk),
		"max-block-size": r.store.SetMaxBlockSize(s.Store.MaxBlockSize),
		"quota":          r.store.SetQuotas(ctx, s.Store.Quotas),
	}
}

// setMemory leaves the processors as many as they were at the start.
func (r *reloader) setMemory(ctx context.Context, memory int64) error {
	budget := cmp.Or(memory, cgroup.Available()/4) - r.paid
	err := r.store.SetMemory(ctx, budget)
	r.memory.Store(r.store.Stats().MemoryLimit) // It is in force even if pinned blocks keep it from being met.
	return err
}
