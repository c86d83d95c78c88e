package server_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

func message(line, body string, fields ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: localhost"}, fields...), "\r\n") + "\r\n\r\n" + body
}

// smuggled shows, by the block that it deletes, whether bytes were taken for a request.
var smuggled = message("DELETE /v1/blocks/a", "")

// utterances are what conversations are made of: sound requests, odd ones and broken ones.
var utterances = []string{
	message("GET /v1/blocks/a", ""),
	message("GET /v1/blocks/large", "", "User-Agent: ccache/4.7", "accept: */*"),
	message("HEAD /v1/blocks/a", "", "Connection: Keep-Alive"),
	message("GET /v1/blocks/b?verify=true", ""),
	message("HEAD /v1/blocks/missing", ""),
	message("GET /v1/blocks/large", "", "Range: bytes=5-9000"),
	message("GET /v1/blocks/a", "", "Range: bytes=99-"),
	message("GET /v1/blocks/a", "", "If-None-Match: *"),
	message("GET /v1/blocks/a", "", `If-Match: "0"`, "If-Match: *"),
	message("GET /v1/blocks/%61#?", "", "Content-Length: 0", "Expect: 100-continue"),
	message("GET /v1/blocks/"+strings.Repeat("%22", 1000), ""),
	message("GET /v1/blocks/a", "", "Origin: http://elsewhere.test"),
	message("GET /v1/blocks/a", "", "Cookie: "+strings.Repeat("x", 5000)),
	message("GET /v1/blocks/a", "", "Folded: a", " b", "Empty:", "Tab:\ta"),
	message("GET http://localhost/v1/blocks/a", ""),
	"GET /v1/blocks/a HTTP/1.1\nHost: localhost\n\n",
	"GET /v1/blocks/a HTTP/1.1\r\nHost: rebound.test\r\n\r\n",
	"GET /v1/blocks/a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
	message("PUT /v1/blocks/b", "hello", "Content-Length: 5"),
	message("PUT /v1/blocks/b", ""),
	message("PUT /v1/blocks/b", "hello", "content-length:005", "Expect: 100-Continue"),
	message("PUT /v1/blocks/b", strings.Repeat("y", 9000), "Content-Length: 9000"),
	message("PUT /v1/blocks/b", "hello", "Content-Length: 5", "Content-Length: 5"),
	message("PUT /v1/blocks/b", smuggled, fmt.Sprint("Content-Length: ", len(smuggled))),
	message("PUT /v1/blocks/b?level=tape", smuggled, fmt.Sprint("Content-Length: ", len(smuggled))),
	message("PUT /v1/blocks/large", "hello", "Content-Length: 5", "If-None-Match: *"),
	message("GET /v1/blocks/a", smuggled, fmt.Sprint("Content-Length: ", len(smuggled))),
	message("PUT /v1/blocks/b", "2\r\nhi\r\n0\r\nTrailing: a\r\n\r\n", "Transfer-Encoding: chunked"),
	message("POST /v1/sync", "\r\n"),
	message("PROPFIND /v1/blocks/a/", "<x/>", "Content-Length: 4"),
	message("DELETE /v1/blocks/b", ""),
	message("OPTIONS *", ""),
}

// lastWords end a conversation, or leave in doubt what follows.
var lastWords = []string{
	"", "\r\n", "GET", "GET /v1/blocks/a HTTP/1.1\r\nHo",
	message("GET /v1/blocks/a", "", "Connection: close"),
	message("GET /v1/blocks/a", "", "Connection: TE, close"),
	message("GET /v1/blocks/a", "", "Host: localhost"),
	message("GET /v1/blocks/a", "", "Expect: miracles"),
	message("GET /v1/blocks/%zz", ""),
	message("GET  /v1/blocks/a", ""),
	message("GET /v1/blocks/a", "", "Nul: \x00"),
	"GET /v1/blocks/a HTTP/1.1\r\n\r\n",
	"GET /v1/blocks/a HTTP/1.1\r\nHost: a b\r\n\r\n",
	"GET /v1/blocks/a HTTP/1.0\r\n\r\n",
	message("PUT /v1/blocks/b", "short", "Content-Length: 9999"),
	message("PUT /v1/blocks/b?level=tape", "short", "Content-Length: 9999"),
	message("PUT /v1/blocks/b?level=tape", "", "Content-Length: 262144"),
	message("PUT /v1/blocks/b?level=tape", "", "Content-Length: 5", "Expect: 100-continue"),
	message("PUT /v1/blocks/b", "0\r\n\r\n", "Content-Length: 50", "Transfer-Encoding: chunked"),
	message("PUT /v1/blocks/b", "0\r\n\r\n", "Transfer-Encoding : chunked", "Content-Length: 2"),
	message("PUT /v1/blocks/b", "0\r\n\r\n", "Other: a\nTransfer-Encoding: chunked", "Content-Length: 2"),
	message("PUT /v1/blocks/b", "0\r\n\r\n", "Other: a\rTransfer-Encoding: chunked", "Content-Length: 2"),
	message("PUT /v1/blocks/b", "hello", "Transfer-Encoding: identity", "Content-Length: 5"),
	message("PUT /v1/blocks/b", "hello", "Content-Length: 5", "Content-Length: 0"),
	message("PUT /v1/blocks/b", "hello", "Content-Length: +5"),
	message("PUT /v1/blocks/b", "hello", "Content-Length: 5, 5"),
	message("PUT /v1/blocks/b", "hello", "Content-Length: 5", " 0"),
	message("PUT /v1/blocks/b", "hello", "Content-Length: 18446744073709551621"),
	message("PUT /v1/blocks/b", "hello", "Content_Length: 5"),
}

var (
	// unsteady finds requests whose answers depend on more than what has been said.
	unsteady      = regexp.MustCompile(`metrics|status|debug|native|ttl`)
	timeOrVersion = regexp.MustCompile(`\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d GMT|\d{19}`)
	replyHead     = regexp.MustCompile(`HTTP/1\.[01] \d{3} [^\r]*\r\n([^\r]+\r\n)*`)
)

// Two servers that differ only in their way must say the same to any stream of bytes, and
// be left with the same blocks. If piece is not 0, the bytes come by TLS in records of that
// size, each of which makes one read.
//
// Fuzz it with -fuzzminimizetime 0. What a server covers differs from run to run, so the
// fuzzer would otherwise spend its time on shrinking its first finds.
func FuzzBothWaysSayTheSame(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 5 * len(lastWords) {
		said := utterances[i%len(utterances)]
		for range random.IntN(5) {
			said += utterances[random.IntN(len(utterances))]
		}
		said += lastWords[i%len(lastWords)] + []string{"", smuggled, utterances[0]}[i%3]
		f.Add([]byte(said), []uint16{0, 0, 1, 60, 10_000}[i/len(lastWords)])
	}
	f.Add(bytes.Repeat([]byte(utterances[0]), 400), uint16(0))

	var servers []*servertest.Server
	for _, way := range []server.Way{server.Directly, server.ByNetHTTP} {
		config := servertest.Config{Uncounted: true, Unix: true, Wrap: func(s *blockd.Store) server.Store { return heedless{s} }}
		config.Server.TLS = authority.Config("server")
		way.Apply(&config.Server)
		servers = append(servers, servertest.Start(f, config))
	}
	f.Fuzz(func(t *testing.T, said []byte, piece uint16) {
		// Where exactly a head counts as too long depends on how its bytes arrive.
		longest := slices.MaxFunc(bytes.Split(said, []byte("\r\n\r\n")), func(a, b []byte) int {
			return bytes.Count(a, []byte("\n")) - bytes.Count(b, []byte("\n"))
		})
		if len(said) > 30_000 || bytes.Count(longest, []byte("\n")) > 190 || unsteady.Match(said) {
			t.Skip()
		}
		if direct, general := converse(t, servers[0], said, int(piece)), converse(t, servers[1], said, int(piece)); direct != general {
			t.Errorf("to\n%.3000q\nthe direct way says\n%.3000s\nand net/http\n%.3000s", said, direct, general)
		}
	})
}

// converse returns all that a server answers, and the blocks that it has in the end.
func converse(t *testing.T, s *servertest.Server, said []byte, piece int) string {
	ctx := t.Context()
	must(t, s.Store.Put(ctx, "a", []byte("small")))
	must(t, s.Store.Put(ctx, "large", bytes.Repeat([]byte("x"), 9000)))
	network, address := "tcp", s.Addr
	if piece == 0 {
		network, address, piece = "unix", s.Socket, len(said)+1
	}
	conn, err := net.Dial(network, address)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	if network == "tcp" {
		conn = tls.Client(conn, &tls.Config{RootCAs: authority.Pool, ServerName: "127.0.0.1", DynamicRecordSizingDisabled: true})
		must(t, conn.(*tls.Conn).HandshakeContext(ctx))
	}
	go func() {
		for part := range slices.Chunk(said, piece) {
			if _, err := conn.Write(part); err != nil { // the server need not listen to the end
				return
			}
		}
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	}()
	heard, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("no end after %.3000q", heard)
	}

	heard = replyHead.ReplaceAllFunc(timeOrVersion.ReplaceAll(heard, nil), func(head []byte) []byte {
		lines := bytes.SplitAfter(head, []byte("\n"))
		slices.SortFunc(lines[1:], bytes.Compare)
		return slices.Concat(lines...)
	})
	for info, err := range s.Store.List(ctx, "") {
		must(t, err)
		must(t, s.Store.View(ctx, info.ID, func(b []byte) error {
			heard = fmt.Appendf(heard, "\n%q: %q", info.ID, b)
			return nil
		}))
		must(t, s.Store.Delete(ctx, info.ID))
	}
	return strings.ReplaceAll(string(heard), strings.Repeat("x", 1000), "…")
}

// A heedless store goes on when its caller has stopped sending, which is a race otherwise.
type heedless struct{ *blockd.Store }

func (s heedless) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	return s.Store.Get(context.WithoutCancel(ctx), id, options...)
}

func (s heedless) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error) {
	return s.Store.Stat(context.WithoutCancel(ctx), id, options...)
}

func (s heedless) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	return s.Store.Create(context.WithoutCancel(ctx), id, options...)
}

func (s heedless) List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error] {
	return s.Store.List(context.WithoutCancel(ctx), prefix, options...)
}

func (s heedless) Delete(ctx context.Context, id string) error {
	return s.Store.Delete(context.WithoutCancel(ctx), id)
}

func (s heedless) DeletePrefix(ctx context.Context, prefix string) (int, error) {
	return s.Store.DeletePrefix(context.WithoutCancel(ctx), prefix)
}

func (s heedless) Sync(ctx context.Context) error { return s.Store.Sync(context.WithoutCancel(ctx)) }
