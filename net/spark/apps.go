package spark

import (
	"context"
	"fmt"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/spark/internal/localdirs"
)

type noSuchApp struct{}

func (noSuchApp) Error() string { return "no such Spark application" }
func (noSuchApp) Unwrap() error { return blockd.ErrNotFound }

// An App is an application that has executors registered.
type App struct {
	ID        string `json:"id"`
	Executors int    `json:"executors"`
	// Files and Bytes count its shuffle files and cached blocks.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Active is the latest of its last request, its newest file and the start
	// of the service.
	Active time.Time `json:"active"`
	// Error, unless empty, says why some of its files could not be counted.
	Error string `json:"error,omitempty"`
}

// Apps lists the applications in id order. It reads their directories, and so
// takes time in proportion to the number of files.
func (s *Service) Apps(ctx context.Context) ([]App, error) {
	apps := []App{}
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
	return apps, nil
}

// RemoveApp deletes an application's shuffle files and cached blocks, forgets
// its executors, and returns what it removed. Other files and all directories
// stay. It fails with [blockd.ErrNotFound] if no executor of the application is
// registered. After any other error the application is still listed.
//
// An executor never registers twice, so an application that is still running
// will fail.
func (s *Service) RemoveApp(ctx context.Context, id string) (App, error) {
	a, executors, err := s.scan(ctx, id, s.files.Clear)
	s.counts.removed.Add(a.Files)
	if len(executors) == 0 {
		err = noSuchApp{}
	}
	for i := 0; err == nil && i < len(executors); i++ {
		err = s.registry.forget(ctx, executors[i])
	}
	if err != nil {
		return App{}, fmt.Errorf("remove %q: %w", id, err)
	}
	s.log.Info("removed a Spark application", "app", id, "files", a.Files, "bytes", a.Bytes)
	return a, nil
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
