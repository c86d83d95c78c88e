package server_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

var authority = certtest.New()

// secure has p speak TLS over socket.
func (p *peer) secure(socket net.Conn) {
	config := authority.Config("client")
	config.ServerName, config.DynamicRecordSizingDisabled = "127.0.0.1", true
	p.Conn = tls.Client(socket, config)
	p.replies = bufio.NewReader(p.Conn)
}

// withAndWithoutTLS runs test on two servers, to which dial connects.
func (h suite) withAndWithoutTLS(t *testing.T, config servertest.Config, test func(t *testing.T, s *servertest.Server, dial func(*testing.T) *peer)) {
	for name, secret := range map[string]*tls.Config{"plain": nil, "TLS": authority.Config("server")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := config
			config.Server.TLS = secret
			s := h.start(t, config)
			test(t, s, func(t *testing.T) *peer {
				p := connect(t, s)
				if secret != nil {
					p.secure(p.Conn)
				}
				return p
			})
		})
	}
}

func fields(n int) (lines []string) {
	for i := range n {
		lines = append(lines, fmt.Sprintf("%x:", i))
	}
	return lines
}

func (h suite) TestARefusalReachesAClientThatSendsItsWholeBodyFirst(t *testing.T) {
	const (
		gradle  = "User-Agent: Gradle/9.3.1 (Linux;6.1;amd64) (Eclipse Adoptium;21.0.5;21.0.5+11-LTS)"
		expect  = "Expect: 100-continue"
		chunked = "Transfer-Encoding: chunked"
	)
	body, sized := make([]byte, large), fmt.Sprint("Content-Length: ", large)
	config := servertest.Config{
		Store:  blockd.Options{Memory: 8 << 20, Disk: 4 << 20},
		Server: server.Options{Bazel: []string{"bazel/"}},
	}
	h.withAndWithoutTLS(t, config, func(t *testing.T, s *servertest.Server, dial func(*testing.T) *peer) {
		must(t, s.Store.Put(t.Context(), "taken", nil))
		var sent []func()
		for _, c := range []struct {
			status  int
			id      string
			headers []string
		}{
			{400, "a?level=tape", []string{sized}},
			{400, "chunked?size=5", []string{chunked}},
			{400, "a", []string{"no header", sized}},
			{403, "a", []string{"Origin: http://example.com", sized, "Connection: close"}},
			{412, "taken", []string{"If-None-Match: *", expect, sized}},
			{417, "a", []string{"Expect: miracles", sized}},
			{431, "a", append(fields(4500), sized)},
			{507, "a", []string{sized}},
			{507, "a", []string{expect, chunked}},
			{507, "a?level=memory", []string{chunked}},
			{507, "bazel/cas/00", []string{chunked}},
			{413, "a", []string{gradle, sized}},
			{413, "a?level=memory", []string{gradle, chunked}},
			{412, "taken", []string{gradle, "If-None-Match: *", sized}},
		} {
			p := dial(t)
			p.send("PUT /v1/blocks/"+c.id, nil, c.headers...)
			parts := net.Buffers{body}
			if c.headers[len(c.headers)-1] == chunked {
				parts = net.Buffers{fmt.Appendf(nil, "%x\r\n", large), body, []byte("\r\n0\r\n\r\n")}
			}
			done := make(chan error, 1)
			go func() {
				_, err := parts.WriteTo(p)
				done <- err
			}()
			sent = append(sent, func() {
				err, r := <-done, p.receive("PUT")
				if r.status == 100 {
					r = p.receive("PUT")
				}
				if err != nil || r.err != nil || r.status != c.status {
					t.Errorf("%s %.100s: sending: %v; status %d, want %d: %s, %v", c.id, fmt.Sprint(c.headers), err, r.status, c.status, r.body, r.err)
				}
			})
		}
		for _, check := range sent {
			check()
		}
	})
}

func (h suite) TestPlainHTTPIsToldOfTLSAfterItsWholeBody(t *testing.T) {
	s := h.start(t, servertest.Config{Server: server.Options{TLS: authority.Config("server")}})
	if r := connect(t, s).do(400, "PUT /v1/blocks/a", make([]byte, large)); !bytes.Contains(r.body, []byte("https://")) {
		t.Errorf("%s", r.body)
	}
}

func (h suite) TestARefusedPeerCannotKeepItsConnection(t *testing.T) {
	for name, header := range map[string]string{"short": "Content-Length: 100000", "long": "Content-Length: 100000000"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := connect(t, h.start(t, impatient))
			p.send("PUT /v1/blocks/a?level=tape", nil, header)
			start := time.Now()
			for err := error(nil); err == nil; time.Sleep(stall / 10) {
				_, err = p.Write([]byte("x"))
			}
			if took := time.Since(start); took > 30*stall {
				t.Errorf("it was cut off after %v", took)
			}
		})
	}
}

func (h suite) TestShutdownDoesNotWaitForARefusedPeer(t *testing.T) {
	s := h.start(t, servertest.Config{Server: server.Options{ShutdownTimeout: stall}})
	for _, length := range []int{10, large} {
		p := connect(t, s)
		p.send("PUT /v1/blocks/a?level=tape", nil, fmt.Sprint("Content-Length: ", length), "Expect: 100-continue")
		if r := p.receive("PUT"); r.status != 400 {
			t.Fatalf("status %d, %v", r.status, r.err)
		}
	}
	start := time.Now()
	must(t, s.Stop())
	if took := time.Since(start); took > 30*stall {
		t.Errorf("stopping took %v", took)
	}
}

func (h suite) TestLongHeadsThatStallOrBreakHoldUpNoOther(t *testing.T) {
	h.withAndWithoutTLS(t, servertest.Config{}, func(t *testing.T, _ *servertest.Server, dial func(*testing.T) *peer) {
		cookie := "Cookie: " + strings.Repeat("x", 10_000)
		for range 5 {
			fmt.Fprint(dial(t), "GET /healthz HTTP/1.1\r\n", cookie)
			dial(t).do(400, "GET /healthz", nil, cookie, "no header")
			dial(t).do(200, "GET /healthz", nil, cookie)
		}
	})
}

func (h suite) TestHeaderFieldsAreLimitedInNumber(t *testing.T) {
	h.withAndWithoutTLS(t, servertest.Config{}, func(t *testing.T, _ *servertest.Server, dial func(*testing.T) *peer) {
		p, lines := dial(t), bytes.Repeat([]byte("\n"), 10_000)
		for _, status := range []int{201, 204, 204} { // Host and Content-Length make it 200
			p.do(status, "PUT /v1/blocks/a", lines, fields(198)...)
		}
		p.do(200, "GET /v1/blocks/a", nil, "Cookie: "+strings.Repeat("x", 30_000))
		p.do(431, "GET /v1/blocks/a", nil, fields(199)...)

		fmt.Fprint(p, "GET /v1/blocks/a HTTP/1.1\r\n", strings.Join(fields(300), "\r\n"))
		if r := p.receive("GET"); r.status != 431 || !bytes.Contains(r.body, []byte("at most 200")) {
			t.Errorf("a head without an end: %d %s, %v", r.status, r.body, r.err)
		}
	})
}
