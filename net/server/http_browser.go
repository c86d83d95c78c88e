package server

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/internal/wire"
)

// checkBrowser keeps out web pages, which act with the network position of whoever
// has opened them and with any credential that the browser remembers.
func (h *handler) checkBrowser(r *http.Request, c *caller) error {
	origin, site := field(r, "Origin"), field(r, "Sec-Fetch-Site")
	_, originHost, _ := strings.Cut(origin, "://")
	followsLink := r.URL.Path == "/" && r.Method == http.MethodGet && field(r, "Sec-Fetch-Dest") == "document"
	var problem string
	switch {
	case origin != "" && !strings.EqualFold(originHost, r.Host),
		site != "" && site != "same-origin" && site != "none" && !followsLink:
		problem = "the request comes from a page of another site"
	case (h.rules == nil || c.credential == auth.Credential{}) && connOf(r).loopback && !h.knownHost(r.Host):
		// A page can have its own name resolve to this address, and is then no other site.
		problem = fmt.Sprintf("the daemon does not go by the name %.100q: use localhost, or see --allow-host", r.Host)
	default:
		return nil
	}
	h.noisy.Warn("refused", "from", c.address, "why", problem)
	return &wire.Error{Status: http.StatusForbidden, Kind: wire.Denied, Message: blockd.ErrDenied.Error() + ": " + problem}
}

func (h *handler) knownHost(host string) bool {
	if port := strings.LastIndexByte(host, ':'); port > strings.LastIndexByte(host, ']') {
		host = host[:port]
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return true
	}
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil || slices.ContainsFunc(h.hosts, func(known string) bool { return strings.EqualFold(known, host) })
}
