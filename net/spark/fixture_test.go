package spark

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	secret    = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	toMemory  = sparktest.ChunkRequest
	toDisk    = sparktest.StreamRequest
	rootName  = "local"
	mebibyte  = 1 << 20
	testLimit = 32 * mebibyte
)

var must = blocktest.Must

// A fixture is a service that runs on loopback over a real store.
type fixture struct {
	*Service
	t     *testing.T
	dir   string // holds the store and the root
	root  string
	store *blockd.Store
	addr  string
	stop  func() // ends the service and closes the store

	logMu  sync.Mutex
	logged bytes.Buffer
}

// A setup is what a test may change before the service starts.
type setup struct {
	Options
	limits
	dir   string
	store blockd.Options
}

func withSecret(s *setup) { s.Secret = []byte(secret) }

func start(t *testing.T, changes ...func(*setup)) *fixture {
	t.Helper()
	s := setup{limits: defaultLimits(), store: blockd.Options{Memory: testLimit}}
	for _, change := range changes {
		change(&s)
	}
	f := &fixture{t: t, dir: cmp.Or(s.dir, t.TempDir())}
	f.root = filepath.Join(f.dir, rootName)
	must(t, os.MkdirAll(f.root, 0o700))
	if s.Dirs == nil {
		s.Dirs = []string{f.root}
	}
	s.Logger = slog.New(slog.NewTextHandler(f, nil))
	f.store = blocktest.Open(t, filepath.Join(f.dir, "store"), s.store)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f.addr = l.Addr().String()
	f.Service, err = newService(t.Context(), f.store, s.Options, s.limits)
	must(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- f.Serve(ctx, l) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		err := <-served
		f.store.Close()
		if s := f.Stats(); err != nil || s.Connections+s.Streams+s.OpenFiles+s.MemoryUsed != 0 {
			t.Errorf("at the end: %+v, error %v", s, err)
		}
	})
	t.Cleanup(f.stop)
	return f
}

func (f *fixture) restart(changes ...func(*setup)) *fixture {
	f.stop()
	return start(f.t, append(changes, func(s *setup) { s.dir = f.dir })...)
}

func (f *fixture) Write(p []byte) (int, error) {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	return f.logged.Write(p)
}

func (f *fixture) wantLog(text string) {
	f.t.Helper()
	blocktest.Eventually(f.t, "the log has "+text, func() bool {
		f.logMu.Lock()
		defer f.logMu.Unlock()
		return strings.Contains(f.logged.String(), text)
	})
}

func (f *fixture) await(what string, holds func(Stats) bool) {
	f.t.Helper()
	blocktest.Eventually(f.t, what, func() bool { return holds(f.Stats()) })
}

func (f *fixture) dial() *sparktest.Client {
	f.t.Helper()
	c, err := sparktest.Dial(f.addr)
	must(f.t, err)
	f.t.Cleanup(func() { c.Close() })
	return c
}

// login returns a connection that may speak for app.
func (f *fixture) login(app string) *sparktest.Client {
	f.t.Helper()
	c := f.dial()
	if len(f.options.Secret) > 0 {
		must(f.t, c.SASL(app, secret, "auth"))
	}
	return c
}

// unregistered returns an executor with two directories, two maps and a cached block.
func (f *fixture) unregistered(app, id string) sparktest.Executor {
	f.t.Helper()
	top, err := os.MkdirTemp(f.root, "executor-")
	must(f.t, err)
	e := sparktest.Executor{App: app, ID: id, Dirs: []string{top + "/a0", top + "/a1"}}
	must(f.t, errors.Join(
		e.WriteMap(0, 5, []byte("aaa"), nil, []byte("cccc")),
		e.WriteMap(0, 6, []byte("x"), []byte("yy"), []byte("zzz")),
		e.Write("rdd_2_0", []byte("hello"))))
	return e
}

func (f *fixture) executor(app, id string) sparktest.Executor {
	f.t.Helper()
	e, c := f.unregistered(app, id), f.login(app)
	defer c.Close()
	wantReply(f.t, c, e.Register())
	return e
}

func wantReply(t *testing.T, c *sparktest.Client, message []byte, fields ...any) {
	t.Helper()
	if got, err := c.Call(message); err != nil || !bytes.Equal(got, sparktest.Encode(fields...)) {
		t.Fatalf("got %x and the error %v, want %x", got, err, sparktest.Encode(fields...))
	}
}

func wantBlocks(t *testing.T, c *sparktest.Client, message []byte, want ...string) {
	t.Helper()
	for _, kind := range []byte{toMemory, toDisk} {
		if got, err := c.Blocks(message, kind); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %.40q and the error %v, want %.40q", got, err, want)
		}
	}
}

// errorOf drops a call's result.
func errorOf[T any](_ T, err error) error { return err }

func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if failure, ok := errors.AsType[sparktest.Failure](err); !ok || !strings.Contains(string(failure), text) {
		t.Fatalf("got %v, want an error reply with %q", err, text)
	}
}

// wantClosed checks that err is the end of a connection, which Spark would reopen.
func wantClosed(t *testing.T, err error) {
	t.Helper()
	if _, replied := errors.AsType[sparktest.Failure](err); err == nil || replied || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want the connection closed", err)
	}
}

func exists(path string) bool { return errorOf(os.Lstat(path)) == nil }
