package server

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/auth"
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
	{"put", writing, http.MethodPut, wire.BlockPath, []string{"level", "durable", "ttl", "size", "replicas", "min-replicas"}, (*handler).put},
	{"stat", reading, http.MethodHead, wire.BlockPath, []string{"verify", "stale"}, (*handler).head},
	{"propfind", connecting, "PROPFIND", wire.BlockPath, nil, (*handler).propfind},
	{"delete", writing, http.MethodDelete, wire.BlockPath, nil, (*handler).delete},
	{"list", listing, http.MethodGet, wire.BlocksPath, []string{"prefix", "after", "limit"}, (*handler).list},
	{"delete prefix", writing, http.MethodDelete, wire.BlocksPath, []string{"prefix"}, (*handler).deletePrefix},
	{"usage", listing, http.MethodGet, "/v1/usage", []string{"prefix"}, overHTTP((*handler).usage)},
	{"sync", syncing, http.MethodPost, wire.SyncPath, nil, (*handler).sync},
	{"connect", connecting, http.MethodGet, wire.NativePath, nil, (*handler).upgrade},
	{"stats", observing, http.MethodGet, wire.StatusPath, nil, overHTTP((*handler).status)},
	{"backup", controlling, http.MethodPost, wire.BackupPath, nil, (*handler).backup},
	{"vacate", controlling, http.MethodPost, "/v1/vacate", []string{"dir"}, overHTTP((*handler).vacate)},
	{"caller", observing, http.MethodGet, "/v1/caller", nil, (*handler).whoIsCalling},
	{"download", reading, http.MethodGet, "/v1/download", []string{"id"}, (*handler).download},
	{"download", reading, http.MethodHead, "/v1/download", []string{"id"}, (*handler).download},
	{"health", probing, http.MethodGet, wire.HealthPath, nil, (*handler).health},
	{"health", probing, http.MethodHead, wire.HealthPath, nil, (*handler).health},
	{"ready", probing, http.MethodGet, "/readyz", nil, (*handler).ready},
	{"ready", probing, http.MethodHead, "/readyz", nil, (*handler).ready},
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

// field is r.Header.Get for a name in canonical form, which it takes no time to check.
func field(r *http.Request, name string) string {
	if values := r.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header()["X-Content-Type-Options"] = noSniff
	if h.conns.crowded.Load() {
		w.Header()["Connection"] = closing
	}
	if r.ContentLength == 0 {
		connOf(r).requestEnded()
	} else {
		connOf(r).ackDue.Store(true)
	}
	err := h.dispatch(w, r)
	if err == nil {
		return
	}
	refusal := wire.ErrorOf(err)
	h.report(r.Context(), refusal, r.Method, strings.TrimPrefix(r.URL.Path, wire.BlockPath))
	if refusal.Kind != "" {
		w.Header().Set(wire.ErrorHeader, refusal.Kind)
	}
	// The dashboard says itself that it is signed out. A challenge would bring a dialog for each of its requests.
	if refusal.Status == http.StatusUnauthorized && field(r, "Blockd-Dashboard") == "" {
		w.Header().Set("WWW-Authenticate", `Basic realm="blockd"`)
	}
	writeJSON(w, statusFor(r, refusal), refusal)
}

// admit reads a request's query, and checks that its caller may make it.
func (h *handler) admit(rt *route, r *request) (err error) {
	r.query, err = rt.parseQuery(r.URL.RawQuery)
	if err != nil {
		return err
	}
	if rt.action == probing {
		return nil
	}
	if rt.path == wire.NativePath && h.isPeer(r.Request) { // it is about to be challenged
		return nil
	}
	if err := h.checkBrowser(r.Request, &r.caller); err != nil {
		return err
	}
	r.rights, err = h.permit(&r.caller, rt.action, rt.name, r.subject())
	return err
}

// subject is what a request is about.
func (r *request) subject() string {
	if r.id != "" || r.query == nil {
		return r.id
	}
	return subjectIn(r.query)
}

// dispatch serves a request by the first route that matches it.
func (h *handler) dispatch(w http.ResponseWriter, r *http.Request) error {
	if err := checkHead(r); err != nil {
		return err
	}
	for i := range h.routes {
		rt := &h.routes[i]
		id, ok := rt.match(r.URL.Path)
		if !ok || rt.method != r.Method {
			continue
		}
		return h.serveRoute(rt, h.timers[i], request{Request: r, w: w, id: id, caller: callerOf(r)})
	}
	began := clock()
	err := h.refuseUnrouted(w, r)
	h.logExchange(exchange{"http", "unknown", r.URL.Path, 0, callerOf(r), err, clock() - began})
	return err
}

func (h *handler) serveRoute(rt *route, timer timer, r request) (err error) {
	err = errCutOff                 // unless this returns
	if rt.path != wire.NativePath { // a session times each of its calls instead
		began := clock()
		defer func() {
			h.logExchange(exchange{"http", rt.name, r.subject(), rt.action, r.caller, err, timer.since(began)})
		}()
	}
	if err := h.admit(rt, &r); err != nil {
		return err
	}
	return rt.serve(h, r)
}

// refuseUnrouted tells a wrong path from a wrong method.
func (h *handler) refuseUnrouted(w http.ResponseWriter, r *http.Request) error {
	var methods []string
	for i := range h.routes {
		if _, ok := h.routes[i].match(r.URL.Path); ok {
			methods = append(methods, h.routes[i].method)
		}
	}
	if methods == nil {
		return refuse(http.StatusNotFound, "no route for %.200q: blocks are under %s", r.URL.Path, wire.BlockPath)
	}
	allow := strings.Join(methods, ", ")
	w.Header().Set("Allow", allow)
	return refuse(http.StatusMethodNotAllowed, "%.40s is not allowed here: use %s", r.Method, allow)
}

// maxParams is far more than any route takes. Thousands would cost a megabyte to parse.
const maxParams = 100

func (rt *route) takes() string { return cmp.Or(strings.Join(rt.params, ", "), "none") }

func (rt *route) parseQuery(raw string) (url.Values, error) {
	if raw == "" {
		return nil, nil
	}
	if strings.Count(raw, "&") >= maxParams {
		return nil, fmt.Errorf("%w: too many parameters: this route takes %s", blockd.ErrInvalidOption, rt.takes())
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, fmt.Errorf("%w: query: %w", blockd.ErrInvalidOption, err)
	}
	for name, values := range query {
		if !slices.Contains(rt.params, name) {
			return nil, fmt.Errorf("%w: unknown parameter %.200q: this route takes %s", blockd.ErrInvalidOption, name, rt.takes())
		}
		if len(values) > 1 {
			return nil, fmt.Errorf("%w: parameter %q is given %d times", blockd.ErrInvalidOption, name, len(values))
		}
	}
	return query, nil
}
