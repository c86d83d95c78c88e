// Package etcdtest runs a real etcd for a test, as a child process. It builds the
// server from systest/etcd, so the tests need only Go, and yet the root module does
// not require the server.
package etcdtest

import (
	"os"
	"path/filepath"
	"testing"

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
	server *process // nil while stopped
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
	e.server = startProcess(e.t, quickSettings(e.Dir))
	e.front.Aim(e.server.addr)
}

// Stop ends etcd until Resume.
func (e *Etcd) Stop() {
	if e.server == nil {
		return
	}
	e.front.Aim("")
	e.front.Cut()
	e.server.stop(e.t)
	e.server = nil
}

// Replace stops etcd and gives it the data of a copy of Dir, or none if from is empty.
func (e *Etcd) Replace(from string) {
	e.Stop()
	blocktest.Must(e.t, os.RemoveAll(e.Dir))
	if from != "" {
		blocktest.Must(e.t, os.CopyFS(e.Dir, os.DirFS(from)))
	}
}
