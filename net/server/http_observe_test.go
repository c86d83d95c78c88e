package server_test

import (
	"encoding/xml"
	"mime"
	"net/url"
	"strings"
	"testing"

	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

func (h suite) TestWhatOnlyReportsAnswersHEAD(t *testing.T) {
	p := connect(t, h.start(t, servertest.Config{}))
	for _, path := range []string{"/", "/dashboard/dashboard.js", "/metrics", "/v1/status", "/v1/blocks"} {
		head, get := p.do(200, "HEAD "+path, nil), p.do(200, "GET "+path, nil) // a body after the first would break the second
		if got, want := head.header.Get("Content-Type"), get.header.Get("Content-Type"); got != want {
			t.Errorf("HEAD %s has the type %q, and GET %q", path, got, want)
		}
	}
	p.do(405, "HEAD /debug/pprof/profile", nil)
}

func TestADownloadIsNamedAfterItsBlock(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	p := connect(t, s)
	for id, want := range map[string]string{
		"a/report.txt": "report.txt", "..": "block", "a/.profile": "profile", `a/"é"; b=c`: `"é"; b=c`, strings.Repeat("x", 300): "block",
	} {
		must(t, s.Store.Put(t.Context(), id, []byte("content")))
		for _, method := range []string{"HEAD", "GET"} {
			header := p.do(200, method+" /v1/download?id="+url.QueryEscape(id), nil).header
			kind, params, err := mime.ParseMediaType(header.Get("Content-Disposition"))
			if err != nil || kind != "attachment" || params["filename"] != want || header.Get("Content-Length") != "7" {
				t.Errorf("%s of %.20q: %v, %v; want 7 bytes named %q", method, id, header, err, want)
			}
		}
	}
	if header := p.do(404, "GET /v1/download?id=absent", nil).header; header["Content-Disposition"] != nil {
		t.Errorf("an error would be saved as a file: %v", header)
	}
}

func TestTheDashboardsRoutesKeepToTheCallersRights(t *testing.T) {
	p := connect(t, suite{server.ByNetHTTP}.startGuarded(t, nil).Server)
	const reader, stranger = "Authorization: Bearer token-reader", "Authorization: Bearer nobody's"
	if got := string(p.do(200, "GET /v1/caller", nil, reader).body); got != `{"user":"reader","admin":false,"view":["a/","c/1","public/"]}`+"\n" {
		t.Errorf("the caller is %s", got)
	}
	p.do(401, "GET /v1/caller", nil)
	for _, method := range []string{"HEAD", "GET"} {
		p.do(200, method+" /v1/download?id=a/1", nil, reader)
		p.do(403, method+" /v1/download?id=b/1", nil, reader)
	}
	// A challenge makes the browser ask for a password, which is for loading the page alone.
	if p.do(401, "GET /", nil, stranger).header["Www-Authenticate"] == nil ||
		p.do(401, "GET /v1/status", nil, stranger, "Blockd-Dashboard: 1").header["Www-Authenticate"] != nil {
		t.Error("the page must be challenged, and its own requests must not")
	}
}

func TestWebDAVDescribesABlockToThoseWhoMayViewIt(t *testing.T) {
	g := new(guarded)
	g.allow(t, "reader")
	s := servertest.Start(t, servertest.Config{Server: server.Options{Rules: g.rules.Load}})
	must(t, s.Store.Put(t.Context(), "a/1", make([]byte, 1<<20)))
	p := connect(t, s)
	var answer struct {
		Size       int       `xml:"DAV: response>propstat>prop>getcontentlength"`
		ETag       string    `xml:"DAV: response>propstat>prop>getetag"`
		Collection *struct{} `xml:"DAV: response>propstat>prop>resourcetype>collection"`
	}
	const reader = "Authorization: Bearer token-reader"
	must(t, xml.Unmarshal(p.do(207, "PROPFIND /v1/blocks/a/1", nil, reader).body, &answer))
	if etag := p.do(200, "HEAD /v1/blocks/a/1", nil, reader).header.Get("ETag"); answer.Size != 1<<20 || answer.ETag != etag || answer.Collection != nil {
		t.Errorf("got %+v, want 1 MiB and %s", answer, etag)
	}
	p.do(404, "PROPFIND /v1/blocks/a/2", nil, reader)
	p.do(403, "PROPFIND /v1/blocks/b/1", nil, reader)
}
