package client_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
	"github.com/blockd/blockd/typed"
)

// beAlone makes enough calls in a row for the next to be a lone caller's.
func beAlone(t *testing.T, c *client.Client) {
	for range 6 {
		_, err := c.Stat(t.Context(), "none")
		wantErr(t, err, blockd.ErrNotFound)
	}
}

func TestALoneCallerCanGiveUpAtAnyMoment(t *testing.T) {
	s, between, c := relayed(t, client.Options{Retries: -1})
	data := blocktest.Data(1, 1<<20)
	must(t, s.Store.Put(t.Context(), "a", data))
	for _, passed := range []int64{0, 300_000} { // before its reply, and in the middle of it
		beAlone(t, c)
		ctx, cancel := context.WithCancel(t.Context())
		start, release := between.Bytes(relay.Down), make(chan struct{})
		between.Meddle(func(way relay.Way, _ []byte) relay.Fate {
			if way == relay.Down && between.Bytes(way)-start >= passed {
				time.AfterFunc(20*time.Millisecond, cancel)
				<-release
			}
			return relay.Fate{}
		})
		wantErr(t, c.View(ctx, "a", ignore), context.Canceled)
		close(release)
		between.Meddle(nil)
		must(t, c.View(t.Context(), "a", equals(data)))
	}
	if n := s.Accepted.Load(); n != 1 {
		t.Errorf("it took %d connections", n)
	}
}

func equals(want []byte) func([]byte) error {
	return func(b []byte) error {
		if !bytes.Equal(b, want) {
			return errors.New("those are not the block's bytes")
		}
		return nil
	}
}

func TestALoneCallerThatWaitsHoldsUpNobody(t *testing.T) {
	s, between, c := relayed(t, client.Options{})
	data := blocktest.Data(1, 200_000)
	must(t, s.Store.Put(t.Context(), "a", data))
	var flagged atomic.Bool
	between.Meddle(func(way relay.Way, p []byte) relay.Fate {
		if way == relay.Up && frame.Type(p[0]) == frame.Get && frame.Flags(p[1])&frame.Alone != 0 {
			flagged.Store(true)
		}
		return relay.Fate{}
	})
	encoding, proceed := slowValue(t, s.Store, "slow")
	beAlone(t, c)
	slow := make(chan error)
	go func() { slow <- c.View(t.Context(), "slow", ignore) }()
	<-encoding
	if !flagged.Load() {
		t.Error("the slow call was not a lone caller's")
	}
	must(t, c.View(t.Context(), "a", equals(data)))
	proceed()
	must(t, <-slow)
}

// stackWith returns the stack of a goroutine that is inside the named function.
func stackWith(function string) string {
	all := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(all[:runtime.Stack(all, true)]), "\n\n") {
		if strings.Contains(stack, function+"(") {
			return stack
		}
	}
	return ""
}

func TestALoneCallChangesGoroutinesAtNeitherEnd(t *testing.T) {
	s := servertest.Start(t, servertest.Config{Uncounted: true})
	c := dial(t, s.URL, client.Options{})
	// It may take another try, because a pause between calls ends the caller's spell.
	blocktest.Eventually(t, "the caller reads its reply, and the session's reader serves it", func() bool {
		id := fmt.Sprint(rand.Uint64())
		encoding, proceed := slowValue(t, s.Store, id)
		done := make(chan error)
		go func() {
			beAlone(t, c)
			done <- c.View(t.Context(), id, ignore)
		}()
		<-encoding
		caller, callee := stackWith("(*Client).View"), stackWith("stuckCodec.Encode")
		proceed()
		must(t, <-done)
		return strings.Contains(caller, "(*Reader).Next(") && strings.Contains(callee, "(*session).read(")
	})
}

func TestAClientThatFallsIdleNoticesTheEndOfItsConnection(t *testing.T) {
	s, between, c := relayed(t, client.Options{Retries: -1, KeepAlive: time.Hour})
	beAlone(t, c)
	between.Cut()
	blocktest.Eventually(t, "the client has hung up too", func() bool { return !client.Connected(c) })
	if beAlone(t, c); s.Accepted.Load() != 2 {
		t.Error("the next call found no new connection")
	}
}

// Callers come and go, so that the reading passes between them and the link's reader all the time.
func TestConcurrentRequestsBetweenLoneSpells(t *testing.T) {
	s := servertest.Start(t, servertest.Config{Uncounted: true})
	c := dial(t, s.URL, client.Options{Retries: -1})
	blocktest.InParallel(t, 3, func(worker int) error {
		random := rand.New(rand.NewPCG(uint64(worker), 0))
		for range 40 {
			id, data := fmt.Sprint(worker), blocktest.Data(random.Uint64(), random.IntN(4<<random.IntN(20)))
			must(t, c.Put(t.Context(), id, data, blockd.WithLevel(blockd.Level(random.IntN(3)))))
			for range 12 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1<<random.IntN(24))*time.Microsecond)
				err := c.View(ctx, id, equals(data))
				cancel()
				if err != nil && !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
			}
			time.Sleep(time.Duration(random.IntN(15)) * time.Millisecond)
		}
		return nil
	})
}

type stuckCodec struct {
	typed.Codec[string]
	encoding, proceed chan struct{}
}

func (c stuckCodec) Encode(w io.Writer, value string) error {
	close(c.encoding)
	<-c.proceed
	return c.Codec.Encode(w, value)
}

// slowValue puts a block whose first read waits inside the store until proceed is called.
func slowValue(t *testing.T, store *blockd.Store, id string) (encoding <-chan struct{}, proceed func()) {
	codec := stuckCodec{typed.String(), make(chan struct{}), make(chan struct{})}
	must(t, typed.New[string](store, codec).Put(t.Context(), id, "a value"))
	return codec.encoding, func() { close(codec.proceed) }
}

func TestALoneCallerLeavesToTheWriterWhatTheSocketCannotTake(t *testing.T) {
	authority := certtest.New()
	for serving, trust := range map[*tls.Config]*tls.Config{nil: nil, authority.Config("server"): authority.Config("")} {
		s := servertest.Start(t, servertest.Config{Server: server.Options{TLS: serving}})
		c := dial(t, s.URL, client.Options{TLS: trust, Retries: -1, KeepAlive: time.Hour})
		must(t, client.ShrinkSocket(c))
		for i := range uint64(10) {
			data := blocktest.Data(i, frame.ChunkSize)
			must(t, errors.Join(c.Put(t.Context(), "a", data), c.View(t.Context(), "a", equals(data))))
		}
	}
}
