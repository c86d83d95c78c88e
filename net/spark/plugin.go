package spark

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/spark/internal/protocol"
	"github.com/blockd/blockd/net/spark/internal/runs"
)

// PluginVersion is the version of the blocks that the plugin must write.
const PluginVersion = runs.Version

// A Cluster has the plugin's outputs, where the store is one node of many.
type Cluster interface {
	Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error)
	List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error]
	DeletePrefix(ctx context.Context, prefix string) (int, error)
	// TakesPuts is false while no driver could renew its lease. That time does not count.
	TakesPuts() bool
}

// Attach names the cluster that the store has joined, for a service with Options.InCluster.
func (s *Service) Attach(cluster Cluster) {
	s.cluster.Store(&cluster)
	s.runs.Store(runs.New(cluster, s.store, s.indexes))
}

var errJoining = fmt.Errorf("%w: the node has yet to join its cluster", blockd.ErrUnavailable)

func (s *Service) currentRuns() (*runs.Runs, error) {
	if r := s.runs.Load(); r != nil {
		return r, nil
	}
	return nil, errJoining
}

// openOutput returns a block of one of the plugin's runs.
func (s *Service) openOutput(ctx context.Context, run string, b protocol.Block) (span, error) {
	if b.Cached != "" {
		return nil, refusef("the plugin keeps no cached blocks")
	}
	r, err := s.currentRuns()
	if err != nil {
		return nil, err
	}
	opened, err := r.Open(ctx, runs.Output{Run: run, Shuffle: b.Shuffle, Map: b.Map}, b.From, b.To)
	switch {
	case errors.Is(err, runs.ErrLost):
		return nil, refusal{err}
	case err != nil:
		return nil, errors.New(err.Error()) // whatever errno is in it, another node may do better
	}
	return opened, nil
}

// collect is one look at the leases of the plugin's runs. Every node of a cluster does this,
// since its leader need not serve Spark. A look counts as one period, however late it comes.
func (s *Service) collect(ctx context.Context) {
	r := s.runs.Load()
	if r == nil {
		return
	}
	if cluster := s.cluster.Load(); cluster != nil && !(*cluster).TakesPuts() {
		return
	}
	if s.leases == nil {
		s.leases = runs.NewCollector(r, s.log)
	}
	if err := s.leases.Collect(ctx, s.limits.sweep); err != nil && ctx.Err() == nil {
		s.noisy.Warn("cannot clean up after Spark's plugin", "error", err)
	}
}

// runApps lists the plugin's runs, in the order of their names.
func (s *Service) runApps(ctx context.Context) (apps []App, err error) {
	r, err := s.currentRuns()
	if err != nil {
		return nil, err
	}
	marks, err := r.Marks(ctx)
	for _, m := range marks {
		a := appOf(m)
		usage, err := r.Measure(ctx, m)
		if err != nil {
			a.Error = err.Error()
		}
		a.Files, a.Bytes = usage.Outputs, usage.Bytes
		apps = append(apps, a)
	}
	return apps, err
}

// removeRuns deletes the runs that have id for their name or their application's, and adds them to a.
func (s *Service) removeRuns(ctx context.Context, id string, a *App) error {
	r, err := s.currentRuns()
	if err != nil {
		return err
	}
	marks, err := r.Marks(ctx)
	for _, m := range marks {
		if id != m.Run && id != appOf(m).ID {
			continue
		}
		usage, err := r.Measure(ctx, m)
		if err == nil {
			_, err = r.Remove(ctx, m)
		}
		if err != nil {
			return err
		}
		a.Run, a.Active, a.Files, a.Bytes = m.Run, m.Renewed, a.Files+usage.Outputs, a.Bytes+usage.Bytes
	}
	return err
}

func appOf(m runs.Mark) App {
	return App{ID: cmp.Or(m.App, m.Run), Run: m.Run, Active: m.Renewed}
}
