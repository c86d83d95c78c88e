// Package spark serves shuffle data to Apache Spark 3.5 and 4, in the protocol of its
// external shuffle service. docs/spark.md is the operator's guide.
//
// The data lies in one of two places. Unmodified Spark leaves it in its executors'
// directories. Each executor on the host says once where those are, and the service
// then reads the files in them for other executors, also after their writer has gone.
// The store keeps those registrations. With the plugin, in the directory of that name,
// Spark puts each map's output into the store or its cluster as a block. The service
// serves those too, and deletes what a driver that has gone left behind. Either way,
// the store's memory limit covers the service's caches and buffers.
//
// A connection has one goroutine, which answers requests in the order they
// came. Spark needs that order for blocks that it fetches to disk, and it
// makes a client that stops reading hold nothing but its own place. Replies
// gather in a buffer while more requests are waiting, so a run of small blocks
// leaves in one write. A large block on an unencrypted connection leaves by
// sendfile.
//
// To Spark, an error reply means that the data is lost and map tasks must run
// again, while a closed connection means "try again". So only a fault that is
// known to last gets a reply, and any other closes the connection.
package spark

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/net/spark/internal/indexcache"
	"github.com/blockd/blockd/net/spark/internal/localdirs"
	"github.com/blockd/blockd/net/spark/internal/runs"
)

// Options configure a [Service]. The zero value serves only the plugin.
type Options struct {
	// Dirs are the directories under which executors keep their files. The
	// service reads and deletes nothing outside them. One that is missing is
	// logged, named by [Service.MissingDirs], and served once it is there.
	Dirs []string
	// Secret, unless empty, is Spark's spark.authenticate.secret. Each
	// connection must then begin by proving that it knows it.
	Secret []byte
	// CurrentSecret, if set, takes the place of Secret. It is asked for each new
	// connection, so the secret can change. While it is empty, nobody can connect.
	CurrentSecret func() []byte
	// TLS, if set, is spoken on every connection from the first byte.
	TLS *tls.Config
	// RemoveIdle, unless zero, is the time after which an application that has
	// sent no request and written no file is removed, as by [Service.RemoveApp].
	RemoveIdle time.Duration
	// InCluster says that the store is, or is to be, a node. Until [Service.Attach],
	// the plugin is then made to try again.
	InCluster bool
	// Logger is told of registrations, refusals and faults. Nil discards.
	Logger *slog.Logger
}

// limits are the bounds that tests lower.
type limits struct {
	conns       int
	descriptors int
	// streams bounds the open streams of all connections, at some 250 bytes of
	// heap each, and connStreams those of one.
	streams, connStreams int
	registry             int // bytes of heap

	handshake time.Duration // for the whole of it, TLS included
	stall     time.Duration // for a client that owes us bytes, or room for ours
	idle      time.Duration // longer than Spark's two minutes, so that it closes first
	sweep     time.Duration // between rounds of clean-up

	beforeRead func()
}

func defaultLimits() limits {
	// A connection has two descriptors at most, and the rest of the process
	// needs its share.
	files := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // cannot fail with these arguments
	return limits{
		conns:       int(max(1, min(files.Cur/8, 16384))),
		descriptors: int(max(1, min(files.Cur/16, 4096))),
		streams:     65536,
		connStreams: 4096,
		registry:    16 << 20,
		handshake:   30 * time.Second,
		stall:       2 * time.Minute,
		idle:        10 * time.Minute,
		sweep:       10 * time.Second,
	}
}

// A Service is the shuffle service of one host. Its methods are safe for
// concurrent use. A store must not have more than one at a time.
type Service struct {
	options  Options
	limits   limits
	log      *slog.Logger
	noisy    *slog.Logger // for what a client can cause at will
	store    *blockd.Store
	memory   *memory
	indexes  *indexcache.Cache
	runs     atomic.Pointer[runs.Runs] // nil until a node has joined its cluster
	cluster  atomic.Pointer[Cluster]   // nil for a store on its own
	leases   *runs.Collector           // belongs to collect
	files    *localdirs.Files
	registry *registry
	counts   counts
	missing  atomic.Pointer[[]string] // of options.Dirs; see checkDirs

	served atomic.Bool
	// lastStream starts at random, so that no two streams share an id, even
	// across a restart.
	lastStream atomic.Int64

	mu    lockorder.Mutex
	conns map[*conn]struct{}
}

// New returns a service that knows the executors registered in store. It holds
// nothing that needs closing until [Service.Serve] is called.
func New(ctx context.Context, store *blockd.Store, options Options) (*Service, error) {
	s, err := newService(ctx, store, options, defaultLimits())
	if err != nil {
		return nil, fmt.Errorf("shuffle service: %w", err)
	}
	return s, nil
}

func newService(ctx context.Context, store *blockd.Store, options Options, limits limits) (*Service, error) {
	if options.RemoveIdle < 0 {
		return nil, fmt.Errorf("%w: the idle time is negative", blockd.ErrInvalidOption)
	}
	roots, err := localdirs.NewRoots(options.Dirs)
	if err != nil {
		return nil, err
	}
	options.Secret = bytes.Clone(options.Secret)
	s := &Service{
		options: options,
		limits:  limits,
		log:     options.Logger,
		noisy:   throttle.Logger(options.Logger),
		store:   store,
		memory:  newMemory(store),
		conns:   map[*conn]struct{}{},
	}
	if s.log == nil {
		s.log = s.noisy
	}
	s.missing.Store(new([]string))
	s.checkDirs()
	s.indexes = indexcache.New(s.memory.indexes.limit, func(n int) (indexcache.Memory, error) { return s.memory.indexes.try(n) })
	s.files = localdirs.New(localdirs.Options{Descriptors: limits.descriptors, Indexes: s.indexes, BeforeRead: limits.beforeRead})
	if !options.InCluster {
		s.runs.Store(runs.New(store, nil, s.indexes))
	}
	s.lastStream.Store(rand.Int64N(1 << 50))
	s.registry = &registry{store: store, roots: roots, limit: limits.registry, log: s.noisy, apps: map[string]*app{}}
	s.registry.changing.SetRank(lockorder.SparkExecutor)
	return s, s.registry.load(ctx)
}

// secret returns what a connection that is opened now must know.
func (s *Service) secret() (secret []byte, needed bool) {
	if s.options.CurrentSecret != nil {
		return s.options.CurrentSecret(), true
	}
	return s.options.Secret, len(s.options.Secret) > 0
}

// Serve answers Spark on l until ctx ends or l fails. Then it closes l and all
// connections, whose fetches Spark tries again, gives its memory back to the
// store, and returns: with nil if ctx was the cause. It may be called once.
func (s *Service) Serve(ctx context.Context, l net.Listener) (err error) {
	defer l.Close()
	if already := s.served.Swap(true); already {
		return fmt.Errorf("shuffle service: %w", blockd.ErrClosed)
	}
	defer func() { err = errors.Join(err, s.memory.close()) }()
	defer s.indexes.Close()
	defer s.files.Trim()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { l.Close() })
	running.Go(func() { every(ctx, s.limits.sweep, s.sweep) })
	running.Go(func() { every(ctx, s.limits.sweep, s.collect) }) // apart, as it may wait for other nodes

	sockopt.TuneListener(l)
	for {
		socket, err := l.Accept()
		if err == nil {
			c := s.admit(ctx, socket)
			running.Go(c.serve)
			continue
		}
		if ctx.Err() != nil {
			return nil
		}
		if errno, _ := errors.AsType[unix.Errno](err); !errno.Temporary() && errno != unix.ENOBUFS && errno != unix.ENOMEM {
			return fmt.Errorf("shuffle service: %w", err)
		}
		s.noisy.Warn("cannot accept a connection from Spark", "error", err)
		s.files.Trim() // it is descriptors or memory that is short
		time.Sleep(50 * time.Millisecond)
	}
}

// admit makes room for a connection if need be, by closing the one that has
// been quiet for longest. Spark reopens that; an executor that cannot register exits.
func (s *Service) admit(ctx context.Context, socket net.Conn) *conn {
	c := newConn(ctx, s, socket)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) >= s.limits.conns {
		quietest := c
		for other := range s.conns {
			if quietest == c || other.active.Load() < quietest.active.Load() {
				quietest = other
			}
		}
		delete(s.conns, quietest)
		quietest.cancel(fmt.Errorf("all %d connections are in use: raise the limit on open files", s.limits.conns))
	}
	s.conns[c] = struct{}{}
	return c
}

func (s *Service) leave(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

// A refusal is a fault that another try would not cure.
type refusal struct{ error }

func refusef(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

func lasting(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused || localdirs.Lasting(err)
}
