// Package server serves a store over HTTP and, on the same port, over the native
// protocol. docs/http.md and docs/protocol.md describe them.
//
// # HTTP
//
// Most requests are plain: a GET, HEAD or PUT of a block, with nothing odd about its
// framing. The connection's own goroutine serves those directly, at a fraction of the
// cost of net/http's server. At any other request the connection passes to net/http
// with its unread bytes, and at the next plain one it comes back. Either way the same
// handler gets an [http.Request] and decides everything, and the same conn and listener
// keep the limits.
//
// The body of a block goes around both. The handler has the reply's header written
// into a buffer of the connection, then gives the socket itself to the block. A memory
// block leaves with its header in one writev from the arena; a large disk block
// leaves by sendfile, in the same packets as its header. An upload is read
// straight into the store's memory. So a connection costs a few small buffers,
// whatever the size of its blocks.
//
// # The native protocol
//
// One goroutine reads a connection's requests. It answers a read that hits
// memory itself, and starts a goroutine for anything that might wait. Replies
// join a queue, which whoever finds it idle sends with one writev; the reader
// does so only when it has run out of requests. A reply points at the block's own
// memory or file, and an upload lands in the store's memory, for as many bytes as
// the store has just asked for. So a request costs about a kilobyte, and their
// number is bounded.
//
// The request of a lone caller is served, and its reply sent, by the reading goroutine
// itself, which another relieves if that takes long. Over a Unix socket, a large block is
// answered with the descriptor of its file.
//
// # Stalls
//
// No transfer is limited in time, but each must make progress: a peer that
// stalls is cut off, which releases the block or the memory that it holds.
// Progress is judged at the socket, below TLS and HTTP's chunks.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net"
	"net/http"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/net/auth"
)

// A Store is what is served: a [blockd.Store], or something that stands in for
// one, with the same calls and promises.
type Store interface {
	Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error
	Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error)
	Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error)
	Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error)
	List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error]
	Delete(ctx context.Context, id string) error
	DeletePrefix(ctx context.Context, prefix string) (int, error)
	Sync(ctx context.Context) error
	Stats() blockd.Stats
	// NewTask gives the server the memory for its buffers.
	NewTask(name string) *blockd.Task
}

// Options configure [Serve]. The zero value works.
type Options struct {
	// StallTimeout is how long a peer may send or take no byte of a request or
	// a reply before it can be cut off. Zero means 30 seconds.
	StallTimeout time.Duration
	// ShutdownTimeout is how long running requests get to finish when Serve's
	// context ends. Zero means 5 seconds.
	ShutdownTimeout time.Duration
	// Rules returns the rules in force, and is called for every request. If it is
	// nil, whoever can connect may do anything.
	Rules func() *auth.Rules
	// TLS, if set, is spoken on every connection but those of Socket. A client
	// certificate that it has verified names a user.
	TLS *tls.Config
	// Socket, if set, is a Unix socket that is served beside the listener, and closed
	// with it. Both have the same rules, and share the limit on connections.
	Socket *net.UnixListener
	// AllowHosts are the names, beside localhost and addresses, that a caller without
	// a credential may use to reach the server over loopback.
	AllowHosts []string
	// Bazel lists the prefixes that are Bazel caches, all with BazelDigest.
	Bazel       []string
	BazelDigest Digest
	// Logger is told of failures on the server's side, of refusals, of evictions and of
	// what admins do. Nil discards.
	Logger *slog.Logger
	// AccessLog, if set, is told of every request at the level Info, on the request's own
	// goroutine.
	AccessLog *slog.Logger
	// SlowRequest, if set, is called after every request. It returns the time from which on
	// Logger is told of one, or zero for never.
	SlowRequest func() time.Duration
	// Extensions are other services that share the port.
	Extensions []Extension

	// Only tests set these.
	netHTTPOnly bool
	maxConns    uint64
}

const (
	defaultStallTimeout    = 30 * time.Second
	defaultShutdownTimeout = 5 * time.Second
	// idleTimeout is longer than the 90 seconds after which Go's clients drop a
	// connection, so that they never send a put into one that we are closing.
	idleTimeout = 2 * time.Minute
)

// Serve answers requests for store's blocks on l until ctx ends or l fails.
// Then it closes l, lets running requests finish, cuts off those that outlast
// ShutdownTimeout, and returns when none is left: with nil if ctx was the cause.
// Closing the store is up to the caller.
func Serve(ctx context.Context, l net.Listener, store Store, options Options) error {
	defer l.Close()
	entrances := []entrance{{l, options.TLS}}
	if options.Socket != nil {
		defer options.Socket.Close()
		entrances = append(entrances, entrance{options.Socket, nil})
	}
	if options.StallTimeout < 0 || options.ShutdownTimeout < 0 || digests[options.BazelDigest] == nil {
		return fmt.Errorf("serve: %w: a timeout is negative, or the digest unknown", blockd.ErrInvalidOption)
	}
	stall := cmp.Or(options.StallTimeout, defaultStallTimeout)
	log := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	requests, cancelRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequests()

	srv := &http.Server{
		ReadTimeout:    stall, // for the header; an upload renews it with each read
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(throttle.Logger(log).Handler(), slog.LevelWarn),
		BaseContext:    func(net.Listener) context.Context { return requests },
		ConnContext:    withConn,
	}
	lingering, endLingering := context.WithCancel(requests)
	defer endLingering()
	conns := newListener(requests, lingering, entrances, stall, cmp.Or(options.maxConns, maxConns))
	srv.ConnState = conns.track
	serving, beginDrain := context.WithCancel(requests)
	defer beginDrain()
	task := store.NewTask("server")
	defer task.Close()
	h, err := newHandler(store, options, log, conns)
	if err != nil {
		return fmt.Errorf("serve: %w", err)
	}
	h.native = newNativeShared(serving, requests, task, h.meters)
	srv.Handler = http.HandlerFunc(h.serveOrTakeBack)
	defer throttle.Flush(h.deferred)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { h.keepWatching(serving) })

	defer context.AfterFunc(ctx, func() { conns.Close() })()
	sources := []net.Listener{conns}
	for _, e := range entrances {
		sources = append(sources, door{e, h})
	}
	failed := make(chan error, len(sources))
	for _, source := range sources {
		go pprof.Do(requests, pprof.Labels("blockd", "serve"), func(context.Context) { failed <- srv.Serve(source) })
	}
	for range sources { // the first to fail closes the others
		if cause := <-failed; err == nil || errors.Is(err, net.ErrClosed) {
			err = cause
		}
	}
	if ctx.Err() != nil && errors.Is(err, net.ErrClosed) {
		err = nil
	}

	srv.SetKeepAlivesEnabled(false)
	conns.drain()
	drain, cancelDrain := context.WithTimeout(requests, cmp.Or(options.ShutdownTimeout, defaultShutdownTimeout))
	defer cancelDrain()
	cancelCutOff := context.AfterFunc(drain, func() {
		log.Warn("cutting off requests that did not finish in time")
		endLingering()
		conns.closeAll()
		cancelRequests()
	})
	defer cancelCutOff()
	beginDrain()
	conns.served.Wait()
	return err
}
