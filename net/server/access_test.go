package server_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// guarded is a server on which each user's token is "token-" and the name.
type guarded struct {
	*servertest.Server
	rules atomic.Pointer[auth.Rules]
	log   bytes.Buffer // to be read once the server has stopped
}

var grants = map[string]string{"admin": "admin = true", "writer": `modify = ["a/"]`, "reader": `view = ["a/", "c/1"]`}

func (g *guarded) allow(t *testing.T, users ...string) {
	text := "[anonymous]\nview = ['public/']\n"
	for _, user := range users {
		text += fmt.Sprintf("[users.%s]\ntokens = ['sha256:%x']\n%s\n", user, sha256.Sum256([]byte("token-"+user)), grants[user])
	}
	rules, err := auth.Parse([]byte(text))
	must(t, err)
	g.rules.Store(rules)
}

func (h suite) startGuarded(t *testing.T, config *tls.Config) *guarded {
	g := new(guarded)
	g.allow(t, "admin", "writer", "reader")
	control := server.Route{Method: http.MethodPost, Serve: func(context.Context, string) (json.RawMessage, error) { return []byte("{}"), nil }}
	g.Server = h.start(t, servertest.Config{Server: server.Options{
		Rules: g.rules.Load, TLS: config, Logger: slog.New(slog.NewTextHandler(&g.log, nil)),
		Extensions: []server.Extension{{Name: "control", Routes: []server.Route{control}}},
	}})
	for _, id := range []string{"a/1", "b/1", "c/1", "c/2", "public/1"} {
		must(t, g.Store.Put(t.Context(), id, make([]byte, 1<<20)))
	}
	return g
}

func (g *guarded) dial(t *testing.T, options client.Options) *client.Client {
	c, err := client.Dial(t.Context(), g.URL, options)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func tokenOf(user string) string {
	if user == "anonymous" {
		return ""
	}
	return "token-" + user
}

func (h suite) TestBothProtocolsDecideAlike(t *testing.T) {
	g, ctx := h.startGuarded(t, nil), t.Context()
	second := func(_ any, err error) error { return err }
	view := func(id string) func(*client.Client) error {
		return func(c *client.Client) error { return c.View(ctx, id, func([]byte) error { return nil }) }
	}
	for _, c := range []struct {
		line    string
		native  func(*client.Client) error
		allowed string
	}{
		{"GET /healthz", nil, "anonymous reader writer admin"},
		{"GET /v1/blocks/public/1", view("public/1"), "anonymous reader writer admin"},
		{"GET /v1/blocks/a/1", view("a/1"), "reader writer admin"},
		{"GET /v1/blocks/a/missing", view("a/missing"), "reader writer admin"},
		{"GET /v1/blocks/b/1", view("b/1"), "admin"},
		{"GET /v1/blocks/b/missing", view("b/missing"), "admin"},
		{"GET /v1/blocks/a/../b/1", view("a/../b/1"), "reader writer admin"}, // another id, which is missing
		{"HEAD /v1/blocks/c/1", func(c *client.Client) error { return second(c.Stat(ctx, "c/1")) }, "reader admin"},
		{"PUT /v1/blocks/a/2", func(c *client.Client) error { return c.Put(ctx, "a/2", nil) }, "writer admin"},
		{"PUT /v1/blocks/public/2", func(c *client.Client) error { return c.Put(ctx, "public/2", make([]byte, 1<<20)) }, "admin"},
		{"DELETE /v1/blocks/a/2", func(c *client.Client) error { return c.Delete(ctx, "a/2") }, "writer admin"},
		{"DELETE /v1/blocks?prefix=a/3", func(c *client.Client) error { return second(c.DeletePrefix(ctx, "a/3")) }, "writer admin"},
		{"DELETE /v1/blocks?prefix=a", func(c *client.Client) error { return second(c.DeletePrefix(ctx, "a")) }, "admin"},
		{"POST /v1/sync", func(c *client.Client) error { return c.Sync(ctx) }, "writer admin"},
		{"GET /v1/status", func(c *client.Client) error { return second(c.Stats(ctx)) }, "reader writer admin"},
		{"GET /metrics", nil, "reader writer admin"},
		{"GET /", nil, "reader writer admin"},
		{"GET /dashboard/dashboard.js", nil, "reader writer admin"},
		{"GET /debug/pprof/cmdline", nil, "admin"},
		{"POST /v1/control", func(c *client.Client) error { return second(c.Call(ctx, http.MethodPost, "/v1/control")) }, "admin"},
	} {
		for user, refusal := range map[string]int{"anonymous": 401, "reader": 403, "writer": 403, "admin": 403} {
			allowed, p := strings.Contains(c.allowed, user), connect(t, g.Server)
			p.send(c.line, nil, "Authorization: "+strings.TrimSuffix("Bearer "+tokenOf(user), "Bearer "))
			if r := p.receive(strings.Fields(c.line)[0]); (r.status == refusal) == allowed || r.err != nil {
				t.Errorf("%s by %s: %d %s", c.line, user, r.status, r.body)
			}
			if c.native != nil {
				if err := c.native(g.dial(t, client.Options{Token: tokenOf(user)})); errors.Is(err, blockd.ErrDenied) == allowed {
					t.Errorf("%s by %s, natively: %v", c.line, user, err)
				}
			}
		}
	}
	must(t, g.Stop())
	if log := g.log.String(); strings.Contains(log, "token-") || !strings.Contains(log, "msg=refused") || !strings.Contains(log, "msg=admin user=admin") {
		t.Errorf("the log:\n%s", log)
	}
}

func (h suite) TestAListingShowsOnlyWhatMayBeViewed(t *testing.T) {
	g := h.startGuarded(t, nil)
	for user, want := range map[string][]string{"anonymous": {"public/1"}, "reader": {"a/1", "c/1", "public/1"}} {
		var native, paged []string
		for info, err := range g.dial(t, client.Options{Token: tokenOf(user)}).List(t.Context(), "") {
			must(t, err)
			native = append(native, info.ID)
		}
		for after, more := "", true; more; more = after != "" {
			var page struct {
				Blocks []blockd.Info
				Next   string
			}
			header := "Authorization: " + strings.TrimSuffix("Bearer "+tokenOf(user), "Bearer ")
			must(t, json.Unmarshal(connect(t, g.Server).do(200, "GET /v1/blocks?limit=1&after="+after, nil, header).body, &page))
			paged, after = append(paged, page.Blocks[0].ID), page.Next
		}
		if !slices.Equal(native, want) || !slices.Equal(paged, want) {
			t.Errorf("%s sees %q and %q", user, native, paged)
		}
	}
}

func (h suite) TestWaysToShowACredential(t *testing.T) {
	g := h.startGuarded(t, nil)
	for header, status := range map[string]int{
		"bearer  token-reader": 200, "Bearer token-other": 401, "Digest token-reader": 401, "Basic !": 401,
		"Basic " + base64.StdEncoding.EncodeToString([]byte("???>>>:token-reader")):    200,
		"Basic " + base64.RawURLEncoding.EncodeToString([]byte("???>>>:token-reader")): 200,
		"Basic " + base64.StdEncoding.EncodeToString([]byte("token-reader:")):          401,
	} {
		// A wrong credential is refused even where none would do.
		if r := connect(t, g.Server).do(status, "HEAD /v1/blocks/public/1", nil, "Authorization: "+header); (r.header["Www-Authenticate"] != nil) != (status == 401) {
			t.Errorf("%s: %v", header, r.header)
		}
	}
	_, err := client.Dial(t.Context(), g.URL, client.Options{Token: "token-other"})
	blocktest.WantError(t, err, blockd.ErrDenied)

	authority := certtest.New()
	g = h.startGuarded(t, authority.Config("server"))
	must(t, g.dial(t, client.Options{TLS: authority.Config("writer")}).Put(t.Context(), "a/2", nil))
	blocktest.WantError(t, g.dial(t, client.Options{TLS: authority.Config("")}).Put(t.Context(), "a/2", nil), blockd.ErrDenied)
	forged := certtest.New().Config("admin")
	forged.RootCAs = authority.Pool
	forged.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &forged.Certificates[0], nil }
	for cause, dial := range map[string]struct {
		url    string
		config *tls.Config
	}{
		"no user's": {g.URL, authority.Config("stranger")}, "tls: ": {g.URL, forged},
		"unknown authority": {g.URL, nil}, "use https": {"http://" + g.Addr, nil},
	} {
		if _, err := client.Dial(t.Context(), dial.url, client.Options{TLS: dial.config}); err == nil || !strings.Contains(err.Error(), cause) && dial.config != forged {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func (h suite) TestARemovedUserLosesOpenConnectionsBlocksAndWriters(t *testing.T) {
	g := h.startGuarded(t, nil)
	c, p := g.dial(t, client.Options{Token: "token-writer"}), connect(t, g.Server)
	block, err := c.Get(t.Context(), "a/1")
	must(t, err)
	defer block.Close()
	w, err := c.Create(t.Context(), "a/2", blockd.WithSize(1<<20))
	must(t, err)
	p.send("PUT /v1/blocks/a/3", nil, "Authorization: Bearer token-writer", "Content-Length: 1", "Expect: 100-continue")
	p.receive(http.MethodPut)

	g.allow(t, "admin")
	_, err = io.ReadAll(block)
	blocktest.WantError(t, err, blockd.ErrDenied)
	_, err = w.Write(make([]byte, 1<<20))
	blocktest.WantError(t, errors.Join(err, w.Commit()), blockd.ErrDenied)
	blocktest.WantError(t, c.Delete(t.Context(), "a/1"), blockd.ErrDenied)
	fmt.Fprint(p, "x")
	if r := p.receive(http.MethodPut); r.status != 401 || g.Store.Stats().Blocks != 5 {
		t.Errorf("the upload got %d, and there are %d blocks", r.status, g.Store.Stats().Blocks)
	}
}

func (h suite) TestAWebPageCannotUseALoopbackDaemon(t *testing.T) {
	s := h.start(t, servertest.Config{Server: server.Options{AllowHosts: []string{"Cache.Test"}}})
	for headers, status := range map[string]int{
		"Host: 127.0.0.1:7070": 204, "Host: [::1]:1": 204, "Host: LOCALHOST.": 204, "Host: cache.test:80": 204,
		"Host: localhost:1\r\nOrigin: http://localhost:1\r\nSec-Fetch-Site: same-origin": 204,
		"Host: rebound.test\r\nOrigin: http://rebound.test":                              403,
		"Host: localhost.rebound.test":                                                   403,
		"Host: localhost:1\r\nOrigin: http://localhost:2":                                403,
		"Host: localhost\r\nOrigin: null":                                                403,
		"Host: localhost\r\nSec-Fetch-Site: cross-site":                                  403,
	} {
		p := connect(t, s)
		fmt.Fprintf(p, "POST /v1/sync HTTP/1.1\r\n%s\r\n\r\n", headers)
		if r := p.receive(http.MethodPost); r.status != status {
			t.Errorf("%q: %d %s", headers, r.status, r.body)
		}
	}
	link := []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}
	connect(t, s).do(200, "GET /", nil, link...)
	connect(t, s).do(403, "GET /v1/blocks/a", nil, link...)
}
