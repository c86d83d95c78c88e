package server_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/servertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must   = blocktest.Must
	onDisk = []blockd.PutOption{blockd.WithLevel(blockd.DiskOnly), blockd.Durable()}
)

// A peer is one connection on which a test speaks HTTP by hand, so that nothing
// escapes its paths, retries its requests or reconnects behind its back.
type peer struct {
	net.Conn
	t       *testing.T
	replies *bufio.Reader
}

func connect(t *testing.T, s *servertest.Server) *peer {
	t.Helper()
	return connectTo(t, "tcp", s.Addr)
}

func connectTo(t *testing.T, network, address string) *peer {
	t.Helper()
	c, err := net.Dial(network, address)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	must(t, c.SetDeadline(time.Now().Add(time.Minute)))
	return &peer{c, t, bufio.NewReader(c)}
}

// send writes a request's head, and as much of its body as is given.
func (p *peer) send(line string, body []byte, headers ...string) {
	p.t.Helper()
	head := strings.Join(append([]string{line + " HTTP/1.1", "Host: localhost"}, headers...), "\r\n")
	_, err := fmt.Fprintf(p, "%s\r\n\r\n%s", head, body)
	must(p.t, err)
}

type reply struct {
	status int
	header http.Header
	body   []byte
	err    error // what cut it short
}

func (p *peer) receive(method string) reply {
	r, err := http.ReadResponse(p.replies, &http.Request{Method: method})
	if err != nil {
		return reply{err: err}
	}
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	return reply{r.StatusCode, r.Header, body, err}
}

// do makes a whole request and checks the status of its reply.
func (p *peer) do(status int, line string, body []byte, headers ...string) reply {
	p.t.Helper()
	p.send(line, body, append(headers, fmt.Sprint("Content-Length: ", len(body)))...)
	r := p.receive(strings.Fields(line)[0])
	if r.err != nil || r.status != status {
		p.t.Fatalf("%.80s %q: status %d, want %d: %.200q, %v", line, headers, r.status, status, r.body, r.err)
	}
	return r
}

func (p *peer) wantBlock(id string, want []byte) {
	p.t.Helper()
	if got := p.do(200, "GET /v1/blocks/"+id, nil).body; !bytes.Equal(got, want) {
		p.t.Errorf("%s: the %d bytes served are not the %d stored", id, len(got), len(want))
	}
}

func (h suite) TestLifeOfABlock(t *testing.T) {
	p := connect(t, h.start(t, servertest.Config{}))
	page := []byte("<html><script>alert(1)</script>")
	first := p.do(201, "PUT /v1/blocks/a", nil).header.Get("ETag")
	p.wantBlock("a", nil)
	p.do(412, "PUT /v1/blocks/a", page, "If-None-Match: *")
	etag := p.do(204, "PUT /v1/blocks/a?level=Disk&durable=TRUE&ttl=7D", page, "Content-Type: text/html").header.Get("ETag")
	if etag == first {
		t.Errorf("two versions have the ETag %s", etag)
	}
	for _, method := range []string{"GET", "HEAD"} {
		header := p.do(200, method+" /v1/blocks/a", nil).header
		for name, want := range map[string]string{
			"ETag": etag, "Content-Length": fmt.Sprint(len(page)), "Content-Type": "application/octet-stream",
			"X-Content-Type-Options": "nosniff", "Accept-Ranges": "bytes", "Blockd-Tier": "disk", "Blockd-Level": "disk",
		} {
			if got := header.Get(name); got != want {
				t.Errorf("%s: %s is %q, want %q", method, name, got, want)
			}
		}
		for _, tags := range []string{etag, "*", "W/" + etag, first + ", " + etag} {
			if got := p.do(304, method+" /v1/blocks/a", nil, "If-None-Match: "+tags).header.Get("ETag"); got != etag {
				t.Errorf("a 304 has the ETag %s, want %s", got, etag)
			}
		}
		p.do(200, method+" /v1/blocks/a", nil, "If-None-Match: "+first, "If-Match: "+etag)
		p.do(412, method+" /v1/blocks/a", nil, "If-Match: "+first+", W/"+etag)
	}
	p.do(206, "GET /v1/blocks/a", nil, "Range: bytes=1-2", "If-Range: "+etag)
	p.do(200, "GET /v1/blocks/a", nil, "Range: bytes=1-2", "If-Range: "+first)
	p.wantBlock("a", page)
	p.do(204, "POST /v1/sync", nil)
	p.do(204, "DELETE /v1/blocks/a", nil)
	for _, method := range []string{"GET", "HEAD", "DELETE"} {
		p.do(404, method+" /v1/blocks/a", nil)
	}
}

func (h suite) TestPathsAreNeitherCleanedNorRedirected(t *testing.T) {
	s := h.start(t, servertest.Config{})
	p := connect(t, s)
	for path, id := range map[string]string{
		"a//b": "a//b", "a/b/": "a/b/", "/": "/", ".": ".", "..": "..", "../../healthz": "../../healthz", "a/./b": "a/./b",
		"a%2Fb": "a/b", "%252F": "%2F", "a%3Fb%23c": "a?b#c", "a%20b+c": "a b+c", "亀": "亀",
	} {
		p.do(201, "PUT /v1/blocks/"+path, []byte(id))
		p.wantBlock(path, []byte(id))
		if _, err := s.Store.Stat(t.Context(), id); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func (h suite) TestRefusalsNameTheirCause(t *testing.T) {
	s := h.start(t, servertest.Config{Store: blockd.Options{Disk: 8 << 20}})
	old := []byte("old")
	must(t, s.Store.Put(t.Context(), "a", old))
	for _, c := range []struct {
		status       int
		line, header string
		cause        string
	}{
		{400, "PUT /v1/blocks/", "", "empty"},
		{400, "GET /v1/blocks/a%0Ab", "", "control character"},
		{400, "GET /v1/blocks/%FF", "", "UTF-8"},
		{400, "PUT /v1/blocks/" + strings.Repeat("a", 1025), "", "1024"},
		{400, "PUT /v1/blocks/a?level=tape", "", "tape"},
		{400, "PUT /v1/blocks/a?level=disk&level=memory", "", "2 times"},
		{400, "PUT /v1/blocks/a?durable=maybe", "", "maybe"},
		{400, "PUT /v1/blocks/a?durabel=true", "", `"durabel": this route takes level, durable,`},
		{400, "PUT /v1/blocks/a?durable=true&level=memory", "", "invalid option"},
		{400, "PUT /v1/blocks/a?ttl=5", "", "duration"},
		{400, "PUT /v1/blocks/a?ttl=%zz", "", "escape"},
		{400, "PUT /v1/blocks/a", `If-None-Match: "1"`, "If-None-Match"},
		{400, "PUT /v1/blocks/a", `If-Match: "1"`, "If-Match"},
		{400, "PUT /v1/blocks/a", "Content-Range: bytes 0-0/9", "Content-Range"},
		{400, "PUT /v1/blocks/a", "Content-Length: 2000000000000\r\nExpect: 100-continue", "invalid option"},
		{507, "PUT /v1/blocks/a", "Content-Length: 1000000000\r\nExpect: 100-continue", "disk full"},
		{400, "DELETE /v1/blocks/a?b", "", `"b": this route takes none`},
		{400, "DELETE /v1/blocks/a", `If-Match: "1"`, "If-Match"},
		{400, "DELETE /v1/blocks?prefix=a", `If-Match: "1"`, "If-Match"},
		{400, "DELETE /v1/blocks", "", "empty"},
		{400, "DELETE /v1/blocks?prefix=", "", "empty"},
		{400, "GET /v1/blocks?limit=0", "", "limit"},
		{400, "GET /v1/blocks?limit=ten", "", "ten"},
		{404, "GET /v1/blocks/b", "", "not found"},
		{404, "GET /v1/blocksa", "", "no route"},
		{404, "GET /debug/vars", "", "no route"},
		{405, "POST /v1/blocks/a", "", "GET, PUT, HEAD, PROPFIND, DELETE"},
		{416, "GET /v1/blocks/a", "Range: bytes=3-", "3 bytes"},
	} {
		p := connect(t, s)
		p.send(c.line, nil, strings.FieldsFunc(c.header, func(r rune) bool { return r == '\r' || r == '\n' })...)
		r := p.receive("")
		var body struct{ Error string }
		if json.Unmarshal(r.body, &body) != nil || r.status != c.status || !strings.Contains(body.Error, c.cause) ||
			r.header.Get("Content-Type") != "application/json" {
			t.Errorf("%.60s %s: %d %s, want %d and %q", c.line, c.header, r.status, r.body, c.status, c.cause)
		}
		p.Close()
	}
	connect(t, s).wantBlock("a", old)
}

func (h suite) TestRangesFromEveryTier(t *testing.T) {
	for name, config := range map[string]servertest.Config{
		"plain":      {},
		"compressed": {Store: blockd.Options{Compression: blockd.CompressionS2}},
		"no socket":  {NoSocket: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := h.start(t, config)
			p := connect(t, s)
			for _, size := range []int{100, 5 << 20} {
				data := bytes.Repeat(blocktest.Data(1, 997), size/997+1)[:size]
				must(t, s.Store.Put(t.Context(), "memory", data))
				must(t, s.Store.Put(t.Context(), "disk", data, onDisk...))
				for _, id := range []string{"memory", "disk"} {
					for _, span := range [][2]int{{size / 3, size - 2}, {0, 0}, {size - 1, size - 1}, {0, size - 1}} {
						r := p.do(206, "GET /v1/blocks/"+id, nil, fmt.Sprintf("Range: bytes=%d-%d", span[0], span[1]))
						if want := fmt.Sprintf("bytes %d-%d/%d", span[0], span[1], size); r.header.Get("Content-Range") != want ||
							!bytes.Equal(r.body, data[span[0]:span[1]+1]) {
							t.Errorf("%s, %s: got %d bytes as %s", id, want, len(r.body), r.header.Get("Content-Range"))
						}
					}
					p.wantBlock(id, data)
				}
			}
		})
	}
}

func (h suite) TestListingIsPaged(t *testing.T) {
	s := h.start(t, servertest.Config{})
	p := connect(t, s)
	if got := string(p.do(200, "GET /v1/blocks?prefix=&after=&limit=", nil).body); got != `{"blocks":[],"next":""}`+"\n" {
		t.Errorf("an empty listing is %s", got)
	}
	for i := range 10002 {
		must(t, s.Store.Put(t.Context(), fmt.Sprintf("a/%05d", i), []byte("x")))
	}
	for query, want := range map[string]string{
		"":                              "1000 from a/00000, next a/00999",
		"limit=99999":                   "10000 from a/00000, next a/09999",
		"after=a/09999":                 "2 from a/10000, next ",
		"prefix=a/0001&limit=10":        "10 from a/00010, next ",
		"prefix=a/0001&limit=9":         "9 from a/00010, next a/00018",
		"prefix=a%2F0001&after=a/00018": "1 from a/00019, next ",
	} {
		var page struct {
			Blocks []blockd.Info
			Next   string
		}
		must(t, json.Unmarshal(p.do(200, "GET /v1/blocks?"+query, nil).body, &page))
		first := page.Blocks[0]
		if got := fmt.Sprintf("%d from %s, next %s", len(page.Blocks), first.ID, page.Next); got != want || first.Size != 1 || first.Tier != "memory" {
			t.Errorf("%s: got %s, want %s; first %+v", query, got, want, first)
		}
	}
	if got := string(p.do(200, "DELETE /v1/blocks?prefix=a/1", nil).body); got != `{"deleted":2}`+"\n" {
		t.Errorf("deleting a prefix gave %s", got)
	}
}

func (h suite) TestStatusHealthAndProfiles(t *testing.T) {
	p := connect(t, h.start(t, servertest.Config{}))
	p.do(201, "PUT /v1/blocks/a", nil)
	for path, want := range map[string]string{
		"/v1/status":                     `"blocks":1,`,
		"/healthz":                       "ok",
		"/debug/pprof/":                  "goroutine",
		"/debug/pprof/goroutine?debug=1": "server.Serve",
		"/debug/pprof/cmdline":           "server.test",
	} {
		if body := p.do(200, "GET "+path, nil).body; !bytes.Contains(body, []byte(want)) {
			t.Errorf("%s lacks %q: %.200s", path, want, body)
		}
	}
}

func (h suite) TestDamageIsNeverACompleteReply(t *testing.T) {
	const size = 4 << 20
	for name, c := range map[string]struct {
		flip    int
		headers []string
		status  int
	}{
		"at the start":            {flip: 10, status: 404},
		"later":                   {flip: size - 100, status: 200},
		"at the start of a range": {size / 2, []string{fmt.Sprint("Range: bytes=", size/2, "-")}, 404},
		"later in a range":        {size - 100, []string{"Range: bytes=100-"}, 206},
	} {
		t.Run(name, func(t *testing.T) {
			s := h.start(t, servertest.Config{})
			data := blocktest.Data(1, size)
			must(t, s.Store.Put(t.Context(), "a", data, onDisk...))
			blocktest.Flip(t, s.Dir, data, c.flip)
			p := connect(t, s)
			p.send("GET /v1/blocks/a", nil, c.headers...)
			// A reply that is cut off may not even get its header out.
			if r := p.receive("GET"); (c.status == 404) != (r.err == nil) || r.status != c.status && r.status != 0 {
				t.Errorf("status %d with %d bytes, %v", r.status, len(r.body), r.err)
			}
			p = connect(t, s)
			p.do(404, "GET /v1/blocks/a", nil)
			p.do(201, "PUT /v1/blocks/a", data)
			p.wantBlock("a", data)
		})
	}
}
