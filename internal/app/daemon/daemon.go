// Package daemon is the life of "blockd serve": take the ports, open the store, join
// the cluster, serve until told to stop, then drain and save. It also owns what is
// process-wide and so no library's business, the Go runtime's memory limit.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/cluster"
	"github.com/blockd/blockd/net/server"
)

// Config is all that the flags say.
type Config struct {
	Dir string
	// Store must have the Main of Logs as its Logger, which all parts use.
	Store  blockd.Options
	Listen string
	Socket Socket
	Server server.Options
	Access Access
	// Cluster names no etcd for a daemon on its own.
	Cluster     cluster.Options
	Spark       Spark
	Logs        *Logs
	LogSettings LogSettings
	// Reload asks for the files of Access to be read again, and for Reread to be called.
	Reload <-chan os.Signal
	Reread func() (Settings, error)
}

// Run serves until ctx ends. It returns nil only if every block has been saved.
func Run(ctx context.Context, c Config) error {
	log := c.Store.Logger
	g, err := c.Access.load()
	if err != nil {
		return err
	}
	if g.sparkSecret, err = c.Spark.loadSecret(log); err != nil {
		return err
	}
	c.Server.Logger, c.Server.Rules, c.Server.TLS = log, g.currentRules(), g.serverTLS()
	c.Server.AccessLog, c.Server.SlowRequest = c.Logs.access, c.Logs.slowFrom

	// The ports come first, so that a daemon that cannot start creates nothing, and so
	// that callers during a restart wait in the backlog and do not use up their retries.
	l, closeListeners, err := c.listen(g)
	if err != nil {
		return err
	}
	defer closeListeners()
	if err := c.Spark.listen(c.Access, g, log); err != nil {
		return err
	}
	defer c.Spark.close()
	if err := c.Logs.apply(c.LogSettings); err != nil {
		return err
	}

	var background sync.WaitGroup
	defer background.Wait()
	running, stop := context.WithCancel(context.Background())
	defer stop()
	paid, memory, reloadBell := c.fitProcessors(), new(atomic.Int64), wake.NewBell()
	memory.Store(c.Store.Memory)
	background.Go(func() { limitHeap(running, memory, paid) })
	background.Go(func() { g.follow(running, c.Reload, reloadBell, log) })

	store, err := blockd.Open(c.Dir, c.Store)
	if err != nil {
		return err
	}
	backend.Of(store).Heap.Disable() // a daemon keeps no Go values
	c.Spark.Options.InCluster = len(c.Cluster.Etcd) > 0
	settings := &reloader{config: &c, store: store, memory: memory, paid: paid}
	background.Go(func() { settings.follow(running, reloadBell) })
	err = c.Spark.serveBeside(ctx, store, log, func(ctx context.Context, extension server.Extension) error {
		c.Server.Extensions = []server.Extension{extension, g.certificateExtension(), settings.extension(g)}
		if len(c.Cluster.Etcd) > 0 {
			return c.serveAsNode(ctx, l, store)
		}
		return c.serveAlone(ctx, l, store)
	})
	return errors.Join(err, save(store, log))
}

func (c *Config) announce(l net.Listener, store *blockd.Store) {
	stats, scheme := store.Stats(), "http://"
	switch {
	case c.Server.TLS != nil:
		scheme = "https://"
	case l.Addr().Network() == "unix":
		scheme = "unix://"
	}
	facts := []slog.Attr{
		slog.String("url", scheme+l.Addr().String()), slog.String("dir", c.Dir),
		slog.Int64("blocks", stats.Blocks+backend.Of(store).Replicas.Load()), slog.String("memory", humanize.IBytes(uint64(stats.MemoryLimit))),
	}
	if socket := c.Server.Socket; socket != nil {
		facts = append(facts, slog.String("socket", socket.Addr().String()))
	}
	c.Store.Logger.LogAttrs(context.Background(), slog.LevelInfo, "listening", facts...)
}

func (c *Config) serveAlone(ctx context.Context, l net.Listener, store *blockd.Store) error {
	name, node, err := cluster.NameOf(context.WithoutCancel(ctx), store)
	if err != nil {
		return err
	}
	if name != "" {
		return fmt.Errorf("%s is the node %q of the cluster %q, and has no blocks of its own: give --etcd", c.Dir, node, name)
	}
	c.announce(l, store)
	return server.Serve(ctx, l, store, c.Server)
}

func (c *Config) serveAsNode(ctx context.Context, l net.Listener, store *blockd.Store) error {
	o := c.Cluster
	o.Listener, o.Server, o.Logger, o.Lasting = l, c.Server, c.Store.Logger, true
	node, err := cluster.Join(ctx, store, o)
	if err != nil {
		if ctx.Err() != nil {
			return nil // it was told to stop
		}
		return err
	}
	defer node.Close()
	c.Spark.joined(node)
	c.announce(l, store)
	select {
	case <-ctx.Done():
		return nil
	case <-node.Done():
		if errors.Is(node.Err(), cluster.ErrRemoved) { // no failure, or its supervisor would start it again
			o.Logger.Info("stopping, as this node was removed from the cluster")
			return nil
		}
		return node.Err()
	}
}
