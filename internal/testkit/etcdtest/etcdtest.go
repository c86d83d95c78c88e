// Package etcdtest runs a real etcd inside the process of a test.
package etcdtest

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
)

// An Etcd is one member, which stops when the test ends.
type Etcd struct {
	// URL stays the same over restarts.
	URL string
	// Addr is its host and port.
	Addr string
	Dir  string

	t      testing.TB
	front  *relay.Relay
	server *embed.Etcd
}

// Start returns when etcd is ready.
func Start(t testing.TB) *Etcd {
	e := &Etcd{Dir: filepath.Join(t.TempDir(), "etcd"), t: t, front: relay.Start(t, "")}
	e.Addr, e.URL = e.front.Addr, "http://"+e.front.Addr
	t.Cleanup(e.Stop)
	e.Resume()
	return e
}

// Resume starts etcd again, on whatever Dir now holds.
func (e *Etcd) Resume() {
	config := embed.NewConfig()
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.Dir, config.ListenClientUrls, config.ListenPeerUrls = e.Dir, anyPort, anyPort
	config.TickMs, config.ElectionMs, config.UnsafeNoFsync, config.EnableGRPCGateway = 20, 100, true, false
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	var err error
	e.server, err = embed.StartEtcd(config)
	blocktest.Must(e.t, err)
	select {
	case <-e.server.Server.ReadyNotify():
	case <-time.After(time.Minute):
		e.t.Fatal("etcd does not start")
	}
	e.front.Aim(e.server.Clients[0].Addr().String())
}

// Stop ends etcd until Resume.
func (e *Etcd) Stop() {
	if e.server != nil {
		e.front.Aim("")
		e.front.Cut()
		e.server.Close()
		e.server = nil
	}
}

// Replace stops etcd and gives it the data of a copy of Dir, or none if from is empty.
func (e *Etcd) Replace(from string) {
	e.Stop()
	if blocktest.Must(e.t, os.RemoveAll(e.Dir)); from != "" {
		blocktest.Must(e.t, os.CopyFS(e.Dir, os.DirFS(from)))
	}
}
