package spark

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/spark/internal/localdirs"
)

type noSuchApp struct{}

func (noSuchApp) Error() string { return "no such Spark application" }
func (noSuchApp) Unwrap() error { return blockd.ErrNotFound }

// An App is an application that has executors registered, or a run of the plugin.
type App struct {
	ID        string `json:"id"`
	Executors int    `json:"executors"`
	// Run is empty, or the name under which the plugin keeps its outputs.
	Run string `json:"run,omitempty"`
	// Files and Bytes count its shuffle files and cached blocks, or one replica of each output.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Active is the latest of its last request, its newest file and the start
	// of the service. For a run, it is when the driver last renewed its lease.
	Active time.Time `json:"active"`
	// Error, unless empty, says why some of its files could not be counted.
	Error string `json:"error,omitempty"`
}

// Apps lists the applications in id order. It reads their directories, and so
// takes time in proportion to the number of files.
func (s *Service) Apps(ctx context.Context) ([]App, error) {
	ofPlugin, err := s.runApps(ctx)
	if err != nil && len(s.options.Dirs) == 0 {
		return nil, err
	}
	if err != nil { // executors' files need no cluster, so they are listed while it is down
		s.noisy.Warn("cannot list the runs of Spark's plugin", "error", err)
	}
	apps := append([]App{}, ofPlugin...)
	for _, id := range s.registry.appIDs() {
		a, executors, err := s.scan(ctx, id, s.files.Measure)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			a.Error = err.Error()
		}
		if len(executors) > 0 {
			apps = append(apps, a)
		}
	}
	slices.SortStableFunc(apps, func(a, b App) int { return strings.Compare(a.ID, b.ID) })
	return apps, nil
}

// RemoveApp deletes an application's shuffle files and cached blocks, forgets
// its executors, and returns what it removed. Other files and all directories
// stay. It deletes the plugin's outputs too, for which id may also be a run's name.
// It fails with [blockd.ErrNotFound] if [Service.Apps] would not list the
// application. After any other error the application is still listed.
//
// An executor never registers twice, so an application that is still running
// will fail or, with the plugin, run its maps again.
func (s *Service) RemoveApp(ctx context.Context, id string) (App, error) {
	a, err := s.removeExecutors(ctx, id)
	if err == nil && a.Executors == 0 {
		err = s.removeRuns(ctx, id, &a)
	}
	if err == nil && a.Executors == 0 && a.Run == "" {
		err = noSuchApp{}
	}
	if err != nil {
		return App{}, fmt.Errorf("remove %q: %w", id, err)
	}
	s.log.Info("removed a Spark application", "app", id, "files", a.Files, "bytes", a.Bytes)
	return a, nil
}

func (s *Service) removeExecutors(ctx context.Context, id string) (App, error) {
	a, executors, err := s.scan(ctx, id, s.files.Clear)
	s.counts.removed.Add(a.Files)
	for i := 0; err == nil && i < len(executors); i++ {
		err = s.registry.forget(ctx, executors[i])
	}
	return a, err
}

type scanner func(context.Context, []*localdirs.Layout) (localdirs.Usage, error)

func (s *Service) scan(ctx context.Context, id string, scan scanner) (App, []*executor, error) {
	executors, active := s.registry.app(id)
	layouts := make([]*localdirs.Layout, len(executors))
	for i, e := range executors {
		layouts[i] = e.footprint
	}
	usage, err := scan(ctx, layouts)
	if usage.Written.After(active) {
		active = usage.Written
	}
	return App{ID: id, Executors: len(executors), Files: usage.Files, Bytes: usage.Bytes, Active: active}, executors, err
}
