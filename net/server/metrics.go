package server

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/blockd/blockd/internal/figures"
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
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.durations, m.failures, metrics.NewCollector(h.store),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		figures.Collector(func(f figures.Sheet) {
			f.Gauge("connections", "Open connections.", int64(len(h.conns.slots)))
			f.Counter("network_sent_bytes_total", "Bytes sent.", h.conns.sent.Load())
			f.Counter("network_received_bytes_total", "Bytes received.", h.conns.received.Load())
		}))
	for _, e := range h.extensions {
		if e.Metrics != nil {
			if err := registry.Register(e.Metrics); err != nil {
				return nil, err
			}
		}
	}
	m.exposer = promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
	return m, nil
}

// A timer times one kind of request. Its series appears with the first.
type timer func() prometheus.Observer

func (m *meters) timer(protocol, request string) timer {
	return sync.OnceValue(func() prometheus.Observer { return m.durations.WithLabelValues(protocol, request) })
}

var epoch = time.Now()

// clock is cheaper than time.Now, which reads two.
func clock() time.Duration { return time.Since(epoch) }

func (t timer) since(start time.Duration) { t().Observe((clock() - start).Seconds()) }

// report counts a refusal, and logs one that is the server's own fault.
func (h *handler) report(ctx context.Context, refusal *wire.Error, request, subject string) {
	h.meters.failures.WithLabelValues(cmp.Or(refusal.Kind, "other")).Inc()
	if refusal.Status == http.StatusInternalServerError && ctx.Err() == nil {
		h.noisy.Error("request failed", "request", request, "subject", subject, "error", refusal.Message)
	}
}

// figures returns the store's figures, with a key added for the server and for
// each extension.
func (h *handler) figures() (json.RawMessage, error) {
	object, err := json.Marshal(h.store.Stats())
	if err != nil {
		return nil, err
	}
	object = fmt.Appendf(object[:len(object)-1], `,"server":{"connections":%d,"sent":%d,"received":%d}}`,
		len(h.conns.slots), h.conns.sent.Load(), h.conns.received.Load())
	for _, e := range h.extensions {
		if e.Status != nil && err == nil {
			var value json.RawMessage
			value, err = e.Status()
			object = fmt.Appendf(object[:len(object)-1], ",%q:%s}", e.Name, value)
		}
	}
	return object, err
}

func (h *handler) status(r request) error { return r.reply(h.figures()) }

func (h *handler) metrics(r request) error {
	h.meters.exposer.ServeHTTP(r.w, r.Request)
	return nil
}

func (*handler) health(r request) error {
	fmt.Fprintln(r.w, "ok")
	return nil
}

//go:embed dashboard
var dashboard embed.FS

func (*handler) dashboard(r request) error {
	name := "dashboard/" + cmp.Or(r.id, "index.html")
	content, err := dashboard.ReadFile(name)
	if err != nil {
		return refuse(http.StatusNotFound, "the dashboard has no file %q", r.id)
	}
	r.w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'")
	http.ServeContent(r.w, r.Request, name, time.Time{}, bytes.NewReader(content))
	return nil
}

// profile picks pprof's handlers by hand: the mux on which they register
// themselves also serves whatever else the program has linked.
func (*handler) profile(r request) error {
	serve := pprof.Index
	switch strings.TrimPrefix(r.URL.Path, "/debug/pprof/") {
	case "cmdline":
		serve = pprof.Cmdline
	case "profile":
		serve = pprof.Profile
	case "symbol":
		serve = pprof.Symbol
	case "trace":
		serve = pprof.Trace
	}
	serve(r.w, r.Request)
	return nil
}
