package server

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/bazel"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/wire"
)

// A route is one thing that can be asked of the server.
type route struct {
	name   string // in metrics and logs
	action action
	method string
	// A path that ends in a slash, but for the root, also matches all that follows it.
	path string
	// params names the query's parameters. Others are refused, so that a
	// misspelt "durable" or an unescaped "?" in an id does not pass unnoticed.
	params []string
	// serve either replies or returns an error, with nothing written.
	serve func(*handler, request) error
}

// routes is searched in order, so the hottest come first. An http.ServeMux
// would clean paths and redirect, and "a//b" and "a/../b" are ids.
var routes = [...]route{
	{"get", reading, http.MethodGet, wire.BlockPath, []string{"verify", "stale"}, (*handler).get},
	{"put", writing, http.MethodPut, wire.BlockPath, []string{"level", "durable", "ttl", "size", "replicas"}, (*handler).put},
	{"stat", reading, http.MethodHead, wire.BlockPath, []string{"verify", "stale"}, (*handler).head},
	{"propfind", connecting, "PROPFIND", wire.BlockPath, nil, (*handler).propfind},
	{"delete", writing, http.MethodDelete, wire.BlockPath, nil, (*handler).delete},
	{"list", listing, http.MethodGet, wire.BlocksPath, []string{"prefix", "after", "limit"}, (*handler).list},
	{"delete prefix", writing, http.MethodDelete, wire.BlocksPath, []string{"prefix"}, (*handler).deletePrefix},
	{"sync", syncing, http.MethodPost, wire.SyncPath, nil, (*handler).sync},
	{"connect", connecting, http.MethodGet, wire.NativePath, nil, (*handler).upgrade},
	{"stats", observing, http.MethodGet, wire.StatusPath, nil, (*handler).status},
	{"health", probing, http.MethodGet, wire.HealthPath, nil, (*handler).health},
	{"health", probing, http.MethodHead, wire.HealthPath, nil, (*handler).health},
	{"metrics", observing, http.MethodGet, "/metrics", nil, (*handler).metrics},
	{"dashboard", observing, http.MethodGet, "/", nil, (*handler).dashboard},
	{"dashboard", observing, http.MethodGet, "/dashboard/", nil, (*handler).dashboard},
	{"profile", controlling, http.MethodGet, "/debug/pprof/", []string{"debug", "gc", "seconds"}, (*handler).profile},
	{"profile", controlling, http.MethodPost, "/debug/pprof/symbol", nil, (*handler).profile},
}

// match returns what follows the route's path in path.
func (rt *route) match(path string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path, rt.path)
	return rest, ok && (rest == "" || strings.HasSuffix(rt.path[1:], "/"))
}

// A request is an HTTP request that has found its route.
type request struct {
	*http.Request
	w     http.ResponseWriter
	id    string // what follows the route's path, unescaped
	query url.Values

	caller caller
	rights *auth.Rights // when it arrived
}

type handler struct {
	store Store
	local bool      // the store never waits to say where a block is
	host  peer.Host // nil outside a cluster
	rules func() *auth.Rules
	hosts []string

	routes     []route
	timers     []timer // by route
	extensions []Extension

	native *native
	conns  *listener
	meters *meters
	log    *slog.Logger
	noisy  *slog.Logger // for what a caller can cause at will
}

func newHandler(store Store, options Options, log *slog.Logger, conns *listener) (h *handler, err error) {
	h = &handler{
		store: store, rules: options.Rules, hosts: options.AllowHosts, conns: conns, log: log, noisy: throttle.Logger(log),
		routes: routesWith(options.Extensions), extensions: options.Extensions,
	}
	if h.host, _ = store.(peer.Host); len(options.Bazel) > 0 {
		h.store = withBazel{bazel.New(store, options.Bazel, digests[options.BazelDigest]), deeper{store}}
	}
	_, h.local = h.store.(*blockd.Store)
	if h.meters, err = h.newMeters(); err != nil {
		return nil, err
	}
	for _, rt := range h.routes {
		h.timers = append(h.timers, h.meters.timer("http", rt.name))
	}
	return h, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header()["X-Content-Type-Options"] = noSniff
	if h.conns.crowded.Load() {
		w.Header().Set("Connection", "close")
	}
	err := h.dispatch(w, r)
	if err == nil {
		return
	}
	refusal := wire.ErrorOf(err)
	h.report(r.Context(), refusal, r.Method, r.URL.Path)
	if refusal.Kind != "" {
		w.Header().Set(wire.ErrorHeader, refusal.Kind)
	}
	if refusal.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="blockd"`)
	}
	writeJSON(w, refusal.Status, refusal)
}

// admit reads a request's query, and checks that its caller may make it.
func (h *handler) admit(rt *route, r *request) (err error) {
	if r.query, err = rt.parseQuery(r.URL.RawQuery); err != nil {
		return err
	}
	if r.caller = callerOf(r.Request); rt.action == probing {
		return nil
	} else if rt.path == wire.NativePath && h.isPeer(r.Request) { // it is about to be challenged
		return nil
	} else if err := h.checkBrowser(r.Request, &r.caller); err != nil {
		return err
	}
	subject := r.id
	if rt.path == wire.BlocksPath {
		subject = r.query.Get("prefix")
	}
	r.rights, err = h.permit(&r.caller, rt.action, rt.name, subject)
	return err
}

func (h *handler) dispatch(w http.ResponseWriter, r *http.Request) error {
	for i := range h.routes {
		rt := &h.routes[i]
		if id, ok := rt.match(r.URL.Path); ok && rt.method == r.Method {
			if rt.path != wire.NativePath {
				defer h.timers[i].since(clock())
			}
			found := request{Request: r, w: w, id: id}
			if err := h.admit(rt, &found); err != nil {
				return err
			}
			return rt.serve(h, found)
		}
	}
	var methods []string
	for i := range h.routes {
		if _, ok := h.routes[i].match(r.URL.Path); ok {
			methods = append(methods, h.routes[i].method)
		}
	}
	if methods == nil {
		return refuse(http.StatusNotFound, "no route for %q: blocks are under %s", r.URL.Path, wire.BlockPath)
	}
	allow := strings.Join(methods, ", ")
	w.Header().Set("Allow", allow)
	return refuse(http.StatusMethodNotAllowed, "%s is not allowed here: use %s", r.Method, allow)
}

func (rt *route) parseQuery(raw string) (url.Values, error) {
	if raw == "" {
		return nil, nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, fmt.Errorf("%w: query: %w", blockd.ErrInvalidOption, err)
	}
	for name, values := range query {
		if !slices.Contains(rt.params, name) {
			return nil, fmt.Errorf("%w: unknown parameter %q: this route takes %q", blockd.ErrInvalidOption, name, rt.params)
		}
		if len(values) > 1 {
			return nil, fmt.Errorf("%w: parameter %q is given %d times", blockd.ErrInvalidOption, name, len(values))
		}
	}
	return query, nil
}

// Header values that all replies share. net/http only reads them.
var (
	noSniff     = []string{"nosniff"}
	octetStream = []string{"application/octet-stream"}
	jsonType    = []string{"application/json"}
	byteRanges  = []string{"bytes"}
)

func refuse(status int, format string, args ...any) error {
	return &wire.Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// cutOff ends a reply that has begun, so that nobody takes it for complete.
func cutOff() { panic(http.ErrAbortHandler) }

func writeJSON[T *wire.Error | wire.Deleted | json.RawMessage](w http.ResponseWriter, status int, value T) {
	w.Header()["Content-Type"] = jsonType
	w.WriteHeader(status)
	if json.NewEncoder(w).Encode(value) != nil {
		cutOff()
	}
}

func (h *handler) sync(r request) error {
	return r.done(h.store.Sync(r.Context()))
}

// done replies 204 unless there is an error to pass on.
func (r request) done(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}
