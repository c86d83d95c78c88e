package server

import (
	"context"
	"encoding/base64"
	"fmt"
	"iter"
	"net/http"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/wire"
)

// An action is what a route or a message does, as far as rights go.
type action uint8

const (
	_ action = iota // a route or message that names none is refused
	probing
	connecting
	reading
	listing
	writing
	syncing
	observing
	controlling
)

// access is the one table that decides for both protocols. The subject is the id or
// prefix that a request names; whether such a block exists has no part in it.
var access = map[action]struct {
	verb   string
	allows func(r *auth.Rights, subject string) bool
}{
	probing: {"ask for the daemon's health", func(*auth.Rights, string) bool { return true }},
	connecting: {"connect", func(r *auth.Rights, _ string) bool {
		return r.User() != "" || len(r.Visible("")) > 0
	}},
	reading: {"view", (*auth.Rights).MayView},
	listing: {"list", func(r *auth.Rights, prefix string) bool { // what is listed is narrowed too
		return r.User() != "" || len(r.Visible(prefix)) > 0
	}},
	writing:     {"modify", (*auth.Rights).MayModify},
	syncing:     {"sync", func(r *auth.Rights, _ string) bool { return r.MayModifyAny() }},
	observing:   {"see the daemon's figures", func(r *auth.Rights, _ string) bool { return r.User() != "" }},
	controlling: {"control the daemon", func(r *auth.Rights, _ string) bool { return r.Admin() }},
}

// A caller is the other end of a request.
type caller struct {
	credential auth.Credential
	address    string
	node       bool // it has proved to be a node of the cluster
}

var (
	anyone   = auth.Unlimited("anyone")
	peerNode = auth.Unlimited("a node")
)

func callerOf(r *http.Request) caller {
	c := caller{address: r.RemoteAddr}
	if connOf(r).unix() != nil { // its callers have no address
		c.address = "the Unix socket"
	}
	if header := field(r, "Authorization"); header != "" {
		c.credential = auth.Token(tokenIn(header))
		return c
	}
	if state := connOf(r).tls(); state != nil && len(state.VerifiedChains) > 0 {
		c.credential = auth.Certificate(state.VerifiedChains[0][0].Subject.CommonName)
	}
	return c
}

// tokenIn takes a Bearer token, or the password of Basic with any user's name.
func tokenIn(header string) string {
	scheme, value, _ := strings.Cut(header, " ")
	value = strings.TrimSpace(value)
	switch strings.ToLower(scheme) {
	case "bearer":
		return value
	case "basic": // some releases of Bazel use the alphabet for URLs
		pair, _ := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(value))
		return string(pair[strings.LastIndexByte(string(pair), ':')+1:])
	}
	return ""
}

// rightsOf returns nil if the credential is nobody's.
func (h *handler) rightsOf(c *caller) *auth.Rights {
	switch {
	case c.node:
		return peerNode
	case h.rules == nil:
		return anyone
	}
	rights, _ := h.rules().Rights(c.credential)
	return rights
}

// permit returns the caller's rights if they allow an action, and logs a refusal or
// an admin's act, which goes by the given name.
func (h *handler) permit(c *caller, a action, name, subject string) (*auth.Rights, error) {
	rights := h.rightsOf(c)
	unrestricted := rights == anyone && a != 0 && a != controlling // an admin's act is logged even then
	if unrestricted || a == probing {
		return rights, nil
	}
	rule, known := access[a]
	if rights != nil && known && rule.allows(rights, subject) {
		if a == controlling && !c.node {
			h.log.Info("admin", "user", rights.User(), "from", c.address, "request", name, "subject", subject)
		}
		return rights, nil
	}
	return nil, h.deny(c, rights, a, name, subject)
}

// deny logs a refusal, and returns the error that explains it to the caller.
func (h *handler) deny(c *caller, rights *auth.Rights, a action, name, subject string) error {
	verb := access[a].verb
	refusal := &wire.Error{Status: http.StatusUnauthorized, Kind: wire.Denied}
	var user string
	switch {
	case rights == nil:
		refusal.Message = "the token or certificate is no user's"
	case rights.User() == "":
		refusal.Message = "it takes a token or a certificate to " + verb
	default:
		user = rights.User()
		refusal.Status, refusal.Message = http.StatusForbidden, fmt.Sprintf("user %q may not %s", user, verb)
	}
	subject = subject[:min(len(subject), blockd.MaxIDLength)]
	if rights != nil && (a == reading || a == writing) {
		refusal.Message += fmt.Sprintf(" %q", subject)
	}
	h.noisy.Warn("refused", "user", user, "from", c.address, "request", name, "subject", subject, "why", refusal.Message)
	refusal.Message = blockd.ErrDenied.Error() + ": " + refusal.Message
	return refusal
}

// listVisible is a store's List, as far as rights let the caller see.
func listVisible(ctx context.Context, store Store, rights *auth.Rights, prefix, after string) iter.Seq2[blockd.Info, error] {
	return func(yield func(blockd.Info, error) bool) {
		for _, prefix := range rights.Visible(prefix) {
			for info, err := range store.List(ctx, prefix, blockd.After(after)) {
				if !yield(info, err) || err != nil {
					return
				}
			}
		}
	}
}
