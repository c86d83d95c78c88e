package server

import (
	"context"
	"net/http"
)

// A Way is how a request is served.
type Way string

const (
	Directly  Way = "directly"
	ByNetHTTP Way = "by net-http"
	Natively  Way = "natively"
)

// Apply has a server serve its plain requests in this way.
func (w Way) Apply(options *Options) { options.netHTTPOnly = w == ByNetHTTP }

// WayOf tells the way from a request's context, in which net/http leaves its mark.
func WayOf(ctx context.Context) Way {
	switch {
	case ctx.Value(http.ServerContextKey) != nil:
		return ByNetHTTP
	case ctx.Value(connKey{}) != nil:
		return Directly
	}
	return Natively
}

// LimitConns has a server take no more than n connections at once.
func LimitConns(options *Options, n uint64) { options.maxConns = n }
