package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/wire"
)

// otherKind stands for an error that is none of the Go API's.
const otherKind = "other"

// report counts a refusal. It logs one that is the server's own fault, or for want of room.
func (h *handler) report(ctx context.Context, refusal *wire.Error, request, subject string) {
	h.meters.failures.WithLabelValues(cmp.Or(refusal.Kind, otherKind)).Inc()
	switch {
	case refusal.Status == http.StatusInternalServerError && ctx.Err() == nil:
		h.noisy.Error("request failed", "request", request, "subject", shown(subject), "error", refusal.Message)
	case refusal.Status == http.StatusInsufficientStorage:
		h.noisy.Warn("refused for want of room", "request", request, "subject", shown(subject), "why", refusal.Message)
	}
}

// shown returns a subject as users know it, and no longer than an id.
func shown(subject string) string {
	subject = backend.Shown(subject)
	return subject[:min(len(subject), blockd.MaxIDLength)]
}

// An exchange is a request, in either protocol, whose reply has ended.
type exchange struct {
	protocol, request, subject string
	action                     action
	caller                     caller // a pointer would move every request to the heap
	err                        error
	took                       time.Duration
}

// errCutOff is the result of a request whose reply was not completed.
var errCutOff = errors.New("cut-off")

// logExchange writes the access log, and the log of slow requests. Admins ask for things
// that are meant to take long.
func (h *handler) logExchange(e exchange) {
	if h.accessLog != nil && h.accessLog.Enabled(context.Background(), slog.LevelInfo) {
		h.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "request", e.facts(h.rightsOf(&e.caller))...)
	}
	if h.slowRequest == nil || e.action == controlling {
		return
	}
	if limit := h.slowRequest(); limit > 0 && e.took >= limit {
		h.deferred.LogAttrs(context.Background(), slog.LevelWarn, "slow request", e.facts(h.rightsOf(&e.caller))...)
	}
}

func (e exchange) facts(rights *auth.Rights) []slog.Attr {
	user, result := "", "ok"
	if rights != nil && rights != anyone {
		user = rights.User()
	}
	if errors.Is(e.err, errCutOff) {
		result = errCutOff.Error()
	} else if e.err != nil {
		result = cmp.Or(wire.ErrorOf(e.err).Kind, otherKind)
	}
	return []slog.Attr{
		slog.String("protocol", e.protocol), slog.String("request", e.request), slog.String("subject", shown(e.subject)),
		slog.String("user", user), slog.String("from", e.caller.address), slog.String("result", result),
		slog.Float64("seconds", float64(e.took.Microseconds())/1e6),
	}
}
