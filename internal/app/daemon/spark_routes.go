package daemon

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/internal/figures"
	"github.com/blockd/blockd/net/server"
	"github.com/blockd/blockd/net/spark"
)

// sparkExtension has routes even for a nil service, to say that there is none.
func sparkExtension(service *sparkService) server.Extension {
	e := server.Extension{Name: "spark", Routes: []server.Route{
		{Method: http.MethodGet, Path: "/apps", Serve: func(ctx context.Context, _ string) (json.RawMessage, error) {
			apps, err := service.Apps(ctx)
			if err != nil {
				return nil, err
			}
			return json.Marshal(map[string][]spark.App{"apps": apps})
		}},
		{Method: http.MethodDelete, Path: "/apps/", Serve: func(ctx context.Context, id string) (json.RawMessage, error) {
			app, err := service.RemoveApp(ctx, id)
			if err != nil {
				return nil, err
			}
			return json.Marshal(app)
		}},
		{Method: http.MethodGet, Path: "/plugin", AnyUser: true, Serve: func(context.Context, string) (json.RawMessage, error) {
			guide, err := service.guide()
			if err != nil {
				return nil, err
			}
			return json.Marshal(guide)
		}},
	}}
	if service != nil {
		e.Status = func() (json.RawMessage, error) { return json.Marshal(service.Stats()) }
		e.Problems = func() []server.Problem { return ofMissingDirs(service.MissingDirs()) }
		e.Metrics = figures.Collector(func(f figures.Sheet) { measureSpark(f, service.Stats()) })
		return e
	}
	for i := range e.Routes {
		e.Routes[i].Serve = func(context.Context, string) (json.RawMessage, error) {
			return nil, noService{}
		}
	}
	return e
}

func ofMissingDirs(dirs []string) (problems []server.Problem) {
	for _, dir := range dirs {
		problems = append(problems, server.Problem{
			Severity: diagnosis.Warning,
			What:     "There is no directory " + dir + ", so Spark's files cannot be served from it.",
			Remedy:   "Create or mount it, which the daemon notices by itself, or correct --spark-dirs.",
		})
	}
	return problems
}

func measureSpark(f figures.Sheet, s spark.Stats) {
	f.Gauge("spark_apps", "Applications with a registered executor.", s.Apps)
	f.Gauge("spark_executors", "Registered executors.", s.Executors)
	f.Gauge("spark_connections", "Open connections from Spark.", s.Connections)
	f.Gauge("spark_missing_dirs", "Directories of --spark-dirs that are not there.", s.MissingDirs)
	f.Counter("spark_fetches_total", "Requests for blocks.", s.Fetches)
	f.Counter("spark_sent_blocks_total", "Blocks sent.", s.BlocksSent)
	f.Counter("spark_sent_bytes_total", "Size of the blocks sent.", s.BytesSent)
	for kind, n := range map[string]int64{"refused": s.Refused, "dropped": s.Dropped, "denied": s.Denied} {
		f.Counter("spark_failures_total", "Requests refused, connections dropped on a fault, and handshakes denied.", n, "kind", kind)
	}
}

// noService is an error with the status 404.
type noService struct{}

func (noService) Unwrap() error { return blockd.ErrNotFound }
func (noService) Error() string {
	return "the daemon runs no shuffle service: start it with --spark-listen"
}
