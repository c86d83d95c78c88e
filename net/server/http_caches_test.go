package server_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

func field(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func digest(number protowire.Number, blob []byte) []byte {
	size := protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.VarintType), uint64(len(blob)))
	return field(number, field(1, fmt.Appendf(nil, "%x", sha256.Sum256(blob))), size)
}

func blobPath(blob []byte) string {
	return fmt.Sprintf(" /v1/blocks/bazel/cas/%x", sha256.Sum256(blob))
}

func (h suite) startBazel(t *testing.T, options blockd.Options) *servertest.Server {
	return h.start(t, servertest.Config{Store: options, Server: server.Options{Bazel: []string{"bazel"}}})
}

func (h suite) TestABazelResultIsFoundOnlyWithItsBlobs(t *testing.T) {
	s := h.startBazel(t, blockd.Options{})
	p := connect(t, s)
	file, nested, stdout := []byte("file"), []byte("nested"), []byte("stdout")
	tree := slices.Concat(field(1, field(2, field(1, []byte("dir")))), field(2, field(1, field(1, []byte("name")), digest(2, nested))))
	result := slices.Concat(field(2, field(1, []byte("out")), digest(2, file), field(5, make([]byte, 100_000))),
		field(3, digest(3, tree)), []byte{4 << 3, 1}, digest(6, stdout), digest(8, nil))
	blobs := [][]byte{file, nested, stdout, tree}
	for _, blob := range blobs {
		p.do(201, "PUT"+blobPath(blob), blob)
	}
	p.do(201, "PUT /v1/blocks/bazel/ac/1", result)
	for _, blob := range blobs {
		p.do(204, "DELETE"+blobPath(blob), nil)
		p.do(404, "GET /v1/blocks/bazel/ac/1", nil)
		p.do(404, "HEAD /v1/blocks/bazel/ac/1", nil)
		p.do(201, "PUT"+blobPath(blob), blob)
		before := s.Store.Stats().MemoryHits
		if r := p.do(200, "GET /v1/blocks/bazel/ac/1", nil); !bytes.Equal(r.body, result) || s.Store.Stats().MemoryHits-before != 5 {
			t.Errorf("the result is wrong, or its blobs do not count as used")
		}
	}
}

func (h suite) TestBazelBlobsHaveTheirDigests(t *testing.T) {
	s := h.startBazel(t, blockd.Options{})
	if r := connect(t, s).do(200, "GET"+blobPath(nil), nil); r.header.Get("Content-Length") != "0" {
		t.Errorf("the empty blob: %v", r.header)
	}
	connect(t, s).do(200, "HEAD"+blobPath(nil), nil)
	connect(t, s).do(400, "PUT"+blobPath([]byte("a")), []byte("b"))
	connect(t, s).do(201, "PUT /v1/blocks/bazelx/cas/0", []byte("b"))
	c, err := client.Dial(t.Context(), s.URL, client.Options{})
	must(t, err)
	defer c.Close()
	for _, blob := range [][]byte{{1}, make([]byte, 1<<20)} {
		id := fmt.Sprintf("bazel/cas/%x", sha256.Sum256(blob))
		blocktest.WantError(t, c.Put(t.Context(), id, blob[1:]), blockd.ErrInvalidID)
		must(t, c.Put(t.Context(), id, blob))
	}

	s = h.start(t, servertest.Config{Server: server.Options{Bazel: []string{""}, BazelDigest: server.BLAKE3}})
	connect(t, s).do(200, "GET /v1/blocks/cas/af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262", nil)
}

// Whatever lies under ac/ is served whole or counts as missing, and what ccache puts there is served.
func FuzzActionResult(f *testing.F) {
	f.Add([]byte("\xcc\xac\x01\x00first"))
	f.Add([]byte("\xcc\xac\x01\x01second"))
	f.Add(field(3, digest(3, []byte("tree"))))
	s := servertest.Start(f, servertest.Config{Server: server.Options{Bazel: []string{"bazel/"}}})
	f.Fuzz(func(t *testing.T, value []byte) {
		p := connect(t, s)
		p.send("PUT /v1/blocks/bazel/ac/1", value, fmt.Sprint("Content-Length: ", len(value)))
		p.send("GET /v1/blocks/bazel/ac/1", nil)
		put, got := p.receive(http.MethodPut), p.receive(http.MethodGet)
		if mayMiss := len(value) > 64; put.status/100 != 2 || !bytes.Equal(got.body, value) && (got.status != 404 || !mayMiss) {
			t.Errorf("the put got %d, and the get %d %q", put.status, got.status, got.body)
		}
	})
}

func (h suite) TestEveryFolderExistsForWebDAV(t *testing.T) {
	r := connect(t, h.start(t, servertest.Config{})).do(207, "PROPFIND /v1/blocks/a&b/%3Cc/", []byte("<propfind/>"))
	var answer struct {
		Href       string    `xml:"DAV: response>href"`
		Modified   string    `xml:"DAV: response>propstat>prop>getlastmodified"`
		Collection *struct{} `xml:"DAV: response>propstat>prop>resourcetype>collection"`
	}
	must(t, xml.Unmarshal(r.body, &answer))
	if _, err := http.ParseTime(answer.Modified); err != nil || answer.Href != "/v1/blocks/a&b/%3Cc/" || answer.Collection == nil {
		t.Errorf("%s", r.body)
	}
}

func (h suite) TestMetricsCountAndHaveNoCallersText(t *testing.T) {
	p := connect(t, h.start(t, servertest.Config{}))
	p.do(201, "PUT /v1/blocks/private", []byte("x"))
	p.do(200, "GET /v1/blocks/private", nil)
	p.do(404, "GET /v1/blocks/private2", nil)
	p.do(404, "PRIVATE /private", nil)
	text := string(p.do(200, "GET /metrics", nil).body)
	for _, line := range []string{
		"blockd_blocks 1", `blockd_reads_total{result="memory"} 1`, `blockd_request_errors_total{kind="not-found"} 1`,
		`blockd_request_duration_seconds_count{protocol="http",request="get"} 2`, "blockd_connections 1",
	} {
		if !strings.Contains(text, "\n"+line+"\n") || strings.Contains(strings.ToLower(text), "private") {
			t.Fatalf("want %s, and no id, in:\n%s", line, text)
		}
	}
}
