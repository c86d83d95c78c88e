package server

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/internal/figures"
	"github.com/blockd/blockd/internal/release"
	"github.com/blockd/blockd/metrics"
	"github.com/blockd/blockd/net/internal/wire"
)

// traffic counts the bytes of all connections.
type traffic struct{ sent, received atomic.Int64 }

// meters are the server's own metrics. Labels are names of ours, never a caller's.
type meters struct {
	exposer   http.Handler
	durations *prometheus.HistogramVec
	failures  *prometheus.CounterVec
	direct    prometheus.Counter
}

func (h *handler) newMeters() (*meters, error) {
	m := &meters{
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "blockd_request_duration_seconds", Help: "Time from a request's arrival to the end of its reply.",
			Buckets: prometheus.ExponentialBuckets(25e-6, 4, 11),
		}, []string{"protocol", "request"}),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "blockd_request_errors_total", Help: "Requests that were answered with an error, by its kind.",
		}, []string{"kind"}),
		direct: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "blockd_http_direct_requests_total", Help: "HTTP requests that were plain enough to be served the fast way.",
		}),
	}
	for _, kind := range append(wire.Kinds(), otherKind) { // an alert on a rise misses a series that has just appeared
		m.failures.WithLabelValues(kind)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.durations, m.failures, m.direct, metrics.NewCollector(h.store),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		figures.Collector(func(f figures.Sheet) {
			build := release.Current()
			f.Gauge("build_info", "Always 1. The labels say which blockd this is.", 1, "version", build.Version, "commit", build.Commit, "go", build.Go)
			problems := map[diagnosis.Severity]int64{diagnosis.Critical: 0, diagnosis.Warning: 0, diagnosis.Notice: 0}
			for _, p := range h.problems(h.store.Stats()) {
				problems[p.Severity]++
			}
			for severity, n := range problems {
				f.Gauge("problems", "What the status says is wrong, by severity.", n, "severity", string(severity))
			}
			f.Gauge("connections", "Open connections.", int64(len(h.conns.slots)))
			f.Counter("network_sent_bytes_total", "Bytes sent.", h.conns.traffic.sent.Load())
			f.Counter("network_received_bytes_total", "Bytes received.", h.conns.traffic.received.Load())
		}))
	for _, e := range h.extensions {
		if e.Metrics == nil {
			continue
		}
		if err := registry.Register(e.Metrics); err != nil {
			return nil, err
		}
	}
	m.exposer = promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
	return m, nil
}

// A timer times one kind of request. Its series appears with the first such request.
type timer func() prometheus.Observer

func (m *meters) timer(protocol, request string) timer {
	return sync.OnceValue(func() prometheus.Observer { return m.durations.WithLabelValues(protocol, request) })
}

var started = time.Now()

// clock reads only the monotonic clock, and so is cheaper than time.Now.
func clock() time.Duration { return time.Since(started) }

// since returns the time that it has counted.
func (t timer) since(start time.Duration) time.Duration {
	took := clock() - start
	t().Observe(took.Seconds())
	return took
}
