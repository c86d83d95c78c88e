package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/invariants"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/conformance"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must, wantErr = blocktest.Must, blocktest.WantError

func dial(t *testing.T, address string, options client.Options) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), address, options)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// impatient retries at once.
var impatient = client.Options{RetryTime: 50 * time.Millisecond}

func ignore([]byte) error { return nil }

func TestConformance(t *testing.T) {
	authority := certtest.New()
	for name, config := range map[string]servertest.Config{
		"plain": {}, "raw socket": {Uncounted: true}, "unix": {Unix: true}, "no socket": {NoSocket: true}, "tls": {Server: server.Options{TLS: authority.Config("server")}}, "zstd": {Store: blockd.Options{Compression: blockd.CompressionZstd}},
		"encrypted": {Store: blockd.Options{Key: blocktest.Data(1, blockd.KeySize)}},
	} {
		t.Run(name, func(t *testing.T) {
			conformance.Run(t, func(t *testing.T, options blockd.Options) blockapi.Store {
				options.Compression, options.Key = config.Store.Compression, config.Store.Key
				config := config
				config.Store = options
				var trust client.Options
				if config.Server.TLS != nil {
					trust.TLS = authority.Config("")
				}
				s := servertest.Start(t, config)
				if config.Unix {
					return dial(t, "unix://"+s.Socket, trust)
				}
				return dial(t, s.URL, trust)
			})
		})
	}
}

func TestDialTakesAddressesAsTyped(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	must(t, s.Store.Put(t.Context(), "a", nil))
	for _, address := range []string{s.URL + "/", " " + s.URL + "\r\n", strings.ToUpper(s.URL), s.Addr} {
		if stats, err := dial(t, address, client.Options{}).Stats(t.Context()); err != nil || stats.Blocks != 1 {
			t.Errorf("%q: %d blocks, %v", address, stats.Blocks, err)
		}
	}
	for _, address := range []string{"", "http://", "ftp://" + s.Addr, s.URL + "?a", "http://me@" + s.Addr, s.URL + "x"} {
		_, err := client.Dial(t.Context(), address, client.Options{})
		wantErr(t, err, blockd.ErrInvalidOption)
	}
}

func TestDialFailsWithoutADaemon(t *testing.T) {
	other := httptest.NewServer(http.NotFoundHandler())
	_, err := client.Dial(t.Context(), other.URL, client.Options{})
	if err == nil || errors.Is(err, blockd.ErrNotFound) || !strings.Contains(err.Error(), "404") {
		t.Errorf("with another server: %v", err)
	}
	other.Close()

	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = client.Dial(ctx, silent.Addr().String(), client.Options{})
	wantErr(t, err, context.DeadlineExceeded)
}

func TestViewIsBounded(t *testing.T) {
	c := dial(t, servertest.Start(t, servertest.Config{}).URL, client.Options{MaxView: 100})
	for size, want := range map[int]error{100: nil, 101: blockd.ErrNoMemory} {
		must(t, c.Put(t.Context(), "a", make([]byte, size)))
		wantErr(t, c.View(t.Context(), "a", func([]byte) error { return nil }), want)
	}
}

func TestHandlesEndWithTheirContext(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	c := dial(t, s.URL, client.Options{})
	must(t, c.Put(t.Context(), "large", make([]byte, 1<<20)))
	ctx, cancel := context.WithCancel(t.Context())
	block, err := c.Get(ctx, "large")
	must(t, err)
	defer block.Close()
	w, err := c.Create(ctx, "unfinished")
	must(t, err)
	defer w.Close()
	_, err = w.Write(make([]byte, 1<<20))
	must(t, err)

	cancel()
	_, err = io.ReadAll(block)
	wantErr(t, err, context.Canceled)
	wantErr(t, w.Commit(), context.Canceled)
	must(t, s.Store.Delete(t.Context(), "large"))
	blocktest.Eventually(t, "the server holds nothing", func() bool { return s.Store.Stats().MemoryUsed == 0 })
	_, err = s.Store.Stat(t.Context(), "unfinished")
	wantErr(t, err, blockd.ErrNotFound)
}

func TestDamageThatComesLateIsFoundByTheReceiver(t *testing.T) {
	for _, size := range []int{1000, 1 << 20} {
		s := servertest.Start(t, servertest.Config{})
		c := dial(t, s.URL, impatient)
		data := blocktest.Data(1, size)
		must(t, c.Put(t.Context(), "a", data, blockd.WithLevel(blockd.DiskOnly), blockd.Durable()))
		must(t, c.View(t.Context(), "a", ignore))
		blocktest.Flip(t, s.Dir, data, size/2)
		wantErr(t, c.View(t.Context(), "a", ignore), blockd.ErrCorrupt)
		wantErr(t, c.View(t.Context(), "a", ignore), blockd.ErrNotFound)
	}
}

func TestCompressedChunksTravelAsStored(t *testing.T) {
	data := blocktest.Data(1, 3<<20+5)
	for i := range data[1<<20:] { // the first chunks do not shrink
		data[1<<20+i] = byte(i / 1000)
	}
	for _, codec := range []blockd.Compression{blockd.CompressionS2, blockd.CompressionZstd} {
		s := servertest.Start(t, servertest.Config{Store: blockd.Options{Compression: codec}})
		must(t, s.Store.Put(t.Context(), "a", data, blockd.WithLevel(blockd.DiskOnly)))
		between := relay.Start(t, s.Addr)
		block, err := dial(t, between.Addr, client.Options{}).Get(t.Context(), "a")
		must(t, err)
		var got bytes.Buffer
		_, err = block.WriteTo(&got)
		if must(t, err); !bytes.Equal(got.Bytes(), data) || between.Bytes(relay.Down) > int64(len(data))/2 {
			t.Errorf("%s: %d bytes travelled, or the wrong ones", codec, between.Bytes(relay.Down))
		}
		for _, n := range []int{1, 70_000, 1 << 20} {
			p := make([]byte, n)
			_, err := block.ReadAt(p, 2e6-int64(n))
			if must(t, err); !bytes.Equal(p, data[2e6-n:2e6]) {
				t.Errorf("%s: a range of %d bytes is wrong", codec, n)
			}
		}
	}
}

func TestALargeBlockOrAStalledReaderHoldsUpNobody(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	must(t, errors.Join(s.Store.Put(t.Context(), "large", make([]byte, 60<<20)), s.Store.Put(t.Context(), "small", nil)))
	between := relay.Start(t, s.Addr)
	c := dial(t, between.Addr, client.Options{})
	block, err := c.Get(t.Context(), "large")
	must(t, err)
	defer block.Close()
	stalled, sink := io.Pipe()
	defer stalled.Close()
	go block.WriteTo(sink) //nolint:errcheck // it ends with the pipe
	_, err = stalled.Read(make([]byte, 1))
	must(t, err)

	between.Meddle(func(relay.Way, []byte) relay.Fate { return relay.Fate{Delay: time.Millisecond} })
	ctx, cancel := context.WithCancel(t.Context())
	viewed := make(chan error)
	go func() { viewed <- c.View(ctx, "large", ignore) }()
	blocktest.Eventually(t, "the large block is under way", func() bool { return between.Bytes(relay.Down) > 5<<20 })
	must(t, c.View(t.Context(), "small", ignore))
	cancel()
	wantErr(t, <-viewed, context.Canceled)
	must(t, c.View(t.Context(), "small", ignore))
	if n := s.Accepted.Load(); n != 1 {
		t.Errorf("it took %d connections", n)
	}
}

func TestAViewAllocatesLittle(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	must(t, s.Store.Put(t.Context(), "a", make([]byte, 100_000)))
	c := dial(t, s.URL, client.Options{})
	// Both ends count. Under the race detector, pools drop what they are given.
	if n := testing.AllocsPerRun(200, func() { must(t, c.View(t.Context(), "a", ignore)) }); n > 5 && !invariants.Enabled {
		t.Errorf("%v allocations", n)
	}
}
