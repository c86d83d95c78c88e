package server

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"testing"
)

// These are as the tools send them.
var usualHeads = map[string]string{
	"wrk":     "GET /v1/blocks/7 HTTP/1.1\r\nHost: 127.0.0.1:7070\r\n\r\n",
	"curl":    "PUT /v1/blocks/a%20b?durable=true HTTP/1.1\r\nHost: [::1]:7070\r\nUser-Agent: curl/7.88.1\r\nAccept: */*\r\nContent-Length: 5\r\nExpect: 100-continue\r\n\r\n",
	"sccache": "PUT /v1/blocks/sccache/a/b HTTP/1.1\r\ncontent-length: 300\r\nauthorization: Bearer a-b_c\r\naccept: */*\r\nhost: cache.test\r\n\r\n",
	"Python":  "HEAD /v1/blocks/a HTTP/1.1\r\nAccept-Encoding: identity\r\nHost: localhost\r\nUser-Agent: Python-urllib/3.11\r\nConnection: close\r\n\r\n",
}

func TestUsualHeadsArePlain(t *testing.T) {
	var p headParser
	p.init(t.Context(), "")
	for name, head := range usualHeads {
		if r, length := p.parse([]byte(head + "body")); r == nil || !isPlain(r) || length != len(head) {
			t.Errorf("%s: got %+v, of %d bytes", name, r, length)
		}
	}
}

// A head that is served directly means to net/http what it means to us, whatever came before.
func FuzzHeadParser(f *testing.F) {
	for _, head := range usualHeads {
		f.Add([]byte(head))
	}
	f.Add([]byte("PUT /v1/blocks/a? HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nPragma: no-cache\r\n\r\n"))
	meaning := func(r *http.Request) string {
		r.Header.Del("Cache-Control") // net/http makes one up from Pragma, and nobody asks for it
		return fmt.Sprintf("%q %v %v %q", []string{r.Method, r.Proto, r.Host, r.RequestURI, r.URL.Path, r.URL.RawQuery}, r.ContentLength, r.Close, r.Header)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var p headParser
		p.init(t.Context(), "")
		p.parse([]byte(usualHeads["curl"]))
		ours, length := p.parse(data)
		if ours == nil || !isPlain(ours) {
			return
		}
		rest := bufio.NewReader(bytes.NewReader(data[:length]))
		theirs, err := http.ReadRequest(rest)
		if err != nil || rest.Buffered() > 0 {
			t.Fatalf("net/http leaves %d bytes of the head: %v", rest.Buffered(), err)
		}
		if meaning(ours) != meaning(theirs) {
			t.Errorf("we read %s, and net/http %s", meaning(ours), meaning(theirs))
		}
	})
}
