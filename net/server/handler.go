package server

import (
	"log/slog"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/bazel"
	"github.com/blockd/blockd/net/internal/peer"
)

// A handler is what all the requests of a server share, in either protocol.
type handler struct {
	store   Store
	own     *blockd.Store // the one on this host, or nil if that is not known
	local   bool          // the store never waits to say where a block is
	host    peer.Host     // nil outside a cluster
	readier readier       // likewise
	rules   func() *auth.Rules
	hosts   []string

	routes      []route
	timers      []timer // by route
	extensions  []Extension
	netHTTPOnly bool

	native   *nativeShared
	conns    *listener
	sums     sumLanes
	meters   *meters
	log      *slog.Logger
	noisy    *slog.Logger // for what a caller can cause at will
	deferred *slog.Logger // noisy, for a goroutine that may hold locks
	watch    diagnosis.Watch

	accessLog   *slog.Logger
	slowRequest func() time.Duration
}

func newHandler(store Store, options Options, log *slog.Logger, conns *listener) (h *handler, err error) {
	h = &handler{
		store: store, rules: options.Rules, hosts: options.AllowHosts, conns: conns, log: log, noisy: throttle.Logger(log), deferred: throttle.Deferred(log),
		routes: routesWith(options.Extensions), extensions: options.Extensions, netHTTPOnly: options.netHTTPOnly,
		sums: newSumLanes(), accessLog: options.AccessLog, slowRequest: options.SlowRequest,
	}
	h.host, _ = store.(peer.Host)
	h.readier, _ = store.(readier)
	if h.own, _ = store.(*blockd.Store); h.host != nil {
		_, h.own = h.host.Peering()
	}
	if len(options.Bazel) > 0 {
		h.store = withBazel{store, bazel.New(store, options.Bazel, digests[options.BazelDigest])}
	}
	_, h.local = h.store.(*blockd.Store)
	h.meters, err = h.newMeters()
	if err != nil {
		return nil, err
	}
	for _, rt := range h.routes {
		h.timers = append(h.timers, h.meters.timer("http", rt.name))
	}
	return h, nil
}
