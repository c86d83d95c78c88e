package spark

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/spark/internal/protocol"
)

// tap keeps what the service sent.
type tap struct {
	net.Conn
	seen bytes.Buffer
}

func (t *tap) Read(p []byte) (int, error) { return io.TeeReader(t.Conn, &t.seen).Read(p) }

func tlsConfigs() (server, client *tls.Config) {
	authority := certtest.New()
	client = authority.Config("")
	client.ServerName = "127.0.0.1"
	return authority.Config("service"), client
}

func TestEveryTransport(t *testing.T) {
	serverTLS, clientTLS := tlsConfigs()
	sasl := func(c *sparktest.Client) error { return c.SASL("app", secret, "auth") }
	aes := func(version int) func(*sparktest.Client) error {
		return func(c *sparktest.Client) error { return c.AES("app", secret, version) }
	}
	for name, mode := range map[string]struct {
		tls, encrypted bool
		login          func(*sparktest.Client) error
	}{
		"plain": {}, "SASL": {login: sasl}, "AES 1": {false, true, aes(1)}, "AES 2": {false, true, aes(2)},
		"TLS": {true, true, nil}, "SASL in TLS": {true, true, sasl}, "AES in TLS": {true, true, aes(1)},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, func(s *setup) {
				if mode.login != nil {
					withSecret(s)
				}
				if mode.tls {
					s.TLS = serverTLS
				}
			})
			wire := &tap{Conn: f.dial().Conn}
			e, c := f.unregistered("app", "1"), sparktest.NewClient(wire)
			if mode.tls {
				c = sparktest.NewClient(tls.Client(wire, clientTLS))
			}
			if mode.login != nil {
				must(t, mode.login(c))
			}
			wantReply(t, c, e.Register())
			const marker = "readable on the wire"
			large := strings.Repeat(marker, 10_000)
			must(t, e.WriteMap(1, 0, []byte(marker), []byte(large)))
			wantBlocks(t, c, e.Open("shuffle_1_0_0", "shuffle_1_0_1"), marker, large)
			if strings.Contains(wire.seen.String(), marker) == mode.encrypted || (f.Stats().SendfileBytes == 0) != mode.encrypted {
				t.Errorf("want encryption to be %t: %+v", mode.encrypted, f.Stats())
			}
			checkRandomFetches(t, e, c)
		})
	}
}

// Spark's client falls back to SASL, in the clear, if the connection survives.
func TestAFailedHandshakeEndsTheConnection(t *testing.T) {
	for name, c := range map[string]struct {
		secret, want string
		attempt      func(*sparktest.Client) error
	}{
		"SASL, wrong secret": {secret, "spark.authenticate.secret", func(c *sparktest.Client) error { return c.SASL("app", "x", "auth") }},
		"AES, wrong secret":  {secret, "spark.authenticate.secret", func(c *sparktest.Client) error { return c.AES("app", "x", 1) }},
		"SASL, no secret":    {"", "has no secret", func(c *sparktest.Client) error { return c.SASL("app", secret, "auth") }},
		"AES, no secret":     {"", "has no secret", func(c *sparktest.Client) error { return c.AES("app", secret, 1) }},
		"3DES":               {secret, "3DES", func(c *sparktest.Client) error { return c.SASL("app", secret, "auth-conf") }},
		"a second identity": {secret, "second handshake", func(c *sparktest.Client) error {
			return errors.Join(c.SASL("app", secret, "auth"), c.AES("other", secret, 1))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, func(s *setup) { s.Secret = []byte(c.secret) })
			client := f.dial()
			wantFailure(t, c.attempt(client), c.want)
			wantClosed(t, client.SASL("app", secret, "auth"))
			f.wantLog(c.want)
			f.await("it is counted", func(s Stats) bool { return s.Denied == 1 })
		})
	}
}

func TestMismatchesAreNamedInTheLog(t *testing.T) {
	serverTLS, clientTLS := tlsConfigs()
	f := start(t, withSecret)
	e, c := f.executor("app", "1"), f.dial()
	must(t, c.AES("app", secret, 0))
	wantClosed(t, errorOf(c.Call(e.GetDirs())))
	f.wantLog("GCM")

	c = f.dial()
	must(t, errors.Join(errorOf(c.Call(sparktest.Encode(byte(0xEA), "app", ""))), c.Close()))
	f.wantLog("3DES")

	wantClosed(t, tls.Client(f.dial().Conn, clientTLS).Handshake())
	f.wantLog("has no certificate")

	f = start(t, func(s *setup) { s.TLS = serverTLS })
	wantClosed(t, errorOf(f.dial().Call(e.GetDirs())))
	f.wantLog("spark.ssl.rpc.enabled")
}

// The codec is asked which messages and frames it knows, so a new one without a
// case here fails the test.
func TestEveryRequestIsAuthorised(t *testing.T) {
	f := start(t, withSecret)
	f.executor("A", "1")
	b, own := f.executor("B", "1"), f.login("B")
	moved := sparktest.Executor{App: "B", ID: "1", Dirs: []string{f.root}}
	stream, err := own.Open(b.Open("rdd_2_0"))
	must(t, err)
	messages := map[byte][]byte{
		0: b.Open("rdd_2_0"), 2: moved.Register(), 7: b.Remove("rdd_2_0"), 9: b.FetchReducer(0, 5, 2, 0),
		10: b.GetDirs(), 16: b.Diagnose(0, 5, 0, 0, "CRC32"),
	}
	remove := string(b.Remove("rdd_2_0"))
	frames := map[byte][]byte{
		toMemory:                    stream.Request(toMemory, 0),
		toDisk:                      stream.Request(toDisk, 0),
		sparktest.RPCRequest:        sparktest.Frame(sparktest.RPCRequest, int64(1), remove),
		sparktest.Upload:            sparktest.Frame(sparktest.Upload, int64(1), remove, int64(0)),
		sparktest.MergedMetaRequest: sparktest.Frame(sparktest.MergedMetaRequest, int64(1), "B", 0, 0, 0),
		// It has no reply, so one that has follows it.
		sparktest.OneWay: append(sparktest.Frame(sparktest.OneWay, remove), stream.Request(toMemory, 0)...),
	}
	before, err := f.Apps(t.Context())
	must(t, err)

	encrypted := f.dial()
	must(t, encrypted.AES("A", secret, 2))
	halfway := f.dial()
	must(t, errorOf(halfway.Call(sparktest.Encode(byte(0xEA), "B", ""))))
	for c, reason := range map[*sparktest.Client]string{
		f.login("A"): `belongs to application "A"`, encrypted: `belongs to application "A"`,
		f.dial(): "needs spark.authenticate", halfway: "needs spark.authenticate",
	} {
		for id := range 0xEA {
			zeros := append([]byte{byte(id)}, make([]byte, 64)...)
			if _, err := protocol.ParseMessage(zeros); messages[byte(id)] != nil {
				wantFailure(t, errorOf(c.Call(messages[byte(id)])), reason)
			} else if err == nil || !errors.Is(err, protocol.ErrPushMerge) && !strings.Contains(err.Error(), "not a request") {
				t.Errorf("message %d has no case", id)
			} else {
				wantFailure(t, errorOf(c.Call(sparktest.Encode(byte(id), "B", "1", zeros))), "")
			}
			if _, err := protocol.ParseFrame(zeros); frames[byte(id)] != nil {
				must(t, c.Send(frames[byte(id)]))
				wantFailure(t, errorOf(c.Receive()), "")
			} else if err == nil || !strings.Contains(err.Error(), "not a request") {
				t.Errorf("frame type %d has no case", id)
			}
		}
	}

	if after, err := f.Apps(t.Context()); err != nil || !reflect.DeepEqual(before, after) {
		t.Errorf("before: %+v, after: %+v, error %v", before, after, err)
	}
	must(t, own.Send(stream.Request(toMemory, 0)))
	if r, err := own.Receive(); string(r.Data) != "hello" {
		t.Errorf("B's stream gave %q and the error %v", r.Data, err)
	}
	wantReply(t, own, b.GetDirs(), byte(11), []string{"1"}, []int{2}, b.Dirs)
}

func TestAStrangerGetsLittleTimeAndRoom(t *testing.T) {
	c := start(t, withSecret).dial()
	must(t, c.Send(sparktest.Encode(int64(5000))))
	wantClosed(t, errorOf(c.Receive()))

	c = start(t, withSecret, func(s *setup) { s.handshake = 50 * time.Millisecond }).dial()
	for { // requests do not extend the time
		if _, refused := errors.AsType[sparktest.Failure](errorOf(c.Call([]byte{0}))); !refused {
			break
		}
	}
	wantClosed(t, errorOf(c.Receive()))
}
