package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/blockd/blockd/net/auth"
)

// A question is a request that has been allowed, and whose answer is JSON. It needs nothing of
// HTTP, so the native protocol can bring it too.
type question struct {
	caller  *caller
	rights  *auth.Rights
	subject string
}

type answerer func(*handler, context.Context, question) (json.RawMessage, error)

// answerers are the routes that take questions, by their names.
var answerers = map[string]answerer{"stats": (*handler).status, "usage": (*handler).usage, "vacate": (*handler).vacate}

func overHTTP(answer answerer) func(*handler, request) error {
	return func(h *handler, r request) error {
		return r.reply(answer(h, r.Context(), question{&r.caller, r.rights, r.subject()}))
	}
}

// subjectIn returns the id, prefix or directory that a query names. No route takes two of those.
func subjectIn(query url.Values) string {
	return query.Get("id") + query.Get("prefix") + query.Get("dir")
}

// askRoute answers a native call for one of those routes.
func (c *call) askRoute() (json.RawMessage, error) {
	h := c.session.handler
	path, rawQuery, _ := strings.Cut(c.request.ID, "?")
	for _, rt := range h.routes {
		answer := answerers[rt.name]
		if answer == nil || rt.path != path || rt.method != c.request.Text {
			continue
		}
		query, err := rt.parseQuery(rawQuery)
		if err != nil {
			return nil, err
		}
		rights, err := c.permit(rt.action, rt.name, subjectIn(query))
		if err != nil {
			return nil, err
		}
		return answer(h, c.ctx, question{&c.session.caller, rights, subjectIn(query)})
	}
	return nil, fmt.Errorf("%w: no service has the route %q", errors.ErrUnsupported, c.request.Text+" "+c.request.ID)
}
