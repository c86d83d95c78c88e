package server

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// An Extension puts another service of the process on the port.
type Extension struct {
	// Name is the service's key in /v1/status, and its routes lie under /v1/Name.
	Name string
	// Status, if set, returns the value for that key.
	Status func() (json.RawMessage, error)
	// Problems, if set, adds to those in /v1/status. It must not wait.
	Problems func() []Problem
	// Metrics, if set, adds to /metrics.
	Metrics prometheus.Collector
	Routes  []Route
}

// A Route is one thing that can be asked of an [Extension].
type Route struct {
	Method string
	// Path follows /v1/Name. If it ends in a slash, it matches all that follows
	// too, and Serve gets that as rest.
	Path string
	// AnyUser lets every user call it, and not only admins.
	AnyUser bool
	// Serve returns the reply's body. An error that wraps one of package
	// blockd's gets the same status as it would for a block.
	Serve func(ctx context.Context, rest string) (json.RawMessage, error)
}

func (e *Extension) route(rt Route) route {
	r := route{action: controlling, method: rt.Method, path: "/v1/" + e.Name + rt.Path}
	r.name = r.method + " " + r.path
	if rt.AnyUser {
		r.action = observing
	}
	r.serve = func(_ *handler, r request) error { return r.reply(rt.Serve(r.Context(), r.id)) }
	return r
}

// routesWith returns the server's routes, followed by those of the extensions. Whatever
// only reports also answers HEAD.
func routesWith(extensions []Extension) []route {
	all := slices.Clone(routes[:])
	for _, e := range extensions {
		for _, rt := range e.Routes {
			all = append(all, e.route(rt))
		}
	}
	for _, rt := range all {
		if rt.method == http.MethodGet && (rt.action == observing || rt.action == listing) {
			rt.method = http.MethodHead
			all = append(all, rt)
		}
	}
	return all
}

// callExtension is how the native protocol reaches the routes of extensions, and some of the server's.
func (c *call) callExtension() (json.RawMessage, error) {
	for _, e := range c.session.handler.extensions {
		for _, rt := range e.Routes {
			r := e.route(rt)
			rest, ok := r.match(c.request.ID)
			if !ok || rt.Method != c.request.Text {
				continue
			}
			if _, err := c.permit(r.action, r.name, rest); err != nil {
				return nil, err
			}
			return rt.Serve(c.ctx, rest)
		}
	}
	return c.askRoute()
}
