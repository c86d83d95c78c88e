package server_test

import (
	"encoding/xml"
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
