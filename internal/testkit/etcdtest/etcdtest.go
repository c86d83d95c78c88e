// Package etcdtest runs a real etcd for a test, as child processes. It builds the
// server from systest/etcd, so the tests need only Go, and yet the root module does
// not require the server. If BLOCKD_TEST_ETCD names a released etcd, it runs that.
package etcdtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
)

// Options configure an etcd. The zero value is a lone member.
type Options struct {
	Members int
	// Quota is in bytes.
	Quota int64
}

// An Etcd is one member, which stops when the test ends.
type Etcd struct {
	// URL stays the same over restarts.
	URL string
	// Addr is its host and port.
	Addr string
	Dir  string
	// Front is the way from its clients.
	Front *relay.Relay

	t        testing.TB
	settings settings
	wires    *wires
	server   *process // nil while stopped
}

// Start returns when a lone member is ready.
func Start(t testing.TB) *Etcd { return StartWith(t, Options{})[0] }

// StartWith returns when all members are ready.
func StartWith(t testing.TB, o Options) []*Etcd {
	members, between := make([]*Etcd, cmp.Or(o.Members, 1)), new(wires)
	var all []string
	for i := range members {
		e := &Etcd{Dir: filepath.Join(t.TempDir(), "etcd"), t: t, Front: relay.Start(t, ""), wires: between}
		e.Addr, e.URL, e.settings = e.Front.Addr, "http://"+e.Front.Addr, quickSettings(e.Dir, fmt.Sprint("m", i), o.Quota)
		if len(members) > 1 {
			e.settings.HeartbeatMs, e.settings.ElectionMs = 50, 500
			e.settings.PeerURLs = "http://" + blocktest.FreeAddr(t)
			e.settings.AdvertisedPeerURLs = between.connect(t, e.settings.PeerURLs)
		}
		members[i], all = e, append(all, e.settings.Name+"="+e.settings.AdvertisedPeerURLs)
		t.Cleanup(e.Stop)
	}
	for _, e := range members {
		e.settings.Cluster = strings.Join(all, ",")
	}
	ResumeAll(members)
	return members
}

// Resume starts etcd again, on whatever Dir now holds.
func (e *Etcd) Resume() { ResumeAll([]*Etcd{e}) }

// ResumeAll is Resume for members that need each other to become ready.
func ResumeAll(members []*Etcd) {
	for _, e := range members {
		e.server = startProcess(e.t, e.settings)
	}
	for _, e := range members {
		e.Front.Aim(e.server.await(e.t))
	}
}

// Stop ends etcd until Resume.
func (e *Etcd) Stop() { e.end(func(p *process) { p.stop(e.t) }) }

// Kill is Stop without a warning.
func (e *Etcd) Kill() { e.end((*process).kill) }

func (e *Etcd) end(how func(*process)) {
	if e.server == nil {
		return
	}
	e.Front.Aim("")
	e.Front.Cut()
	how(e.server)
	e.server = nil
}

// Signal sends a signal to the server.
func (e *Etcd) Signal(signal os.Signal) { blocktest.Must(e.t, e.server.cmd.Process.Signal(signal)) }

// Isolate cuts the member off from the other members, but not from its clients, or ends that.
func (e *Etcd) Isolate(on bool) { e.wires.isolate(e.settings.AdvertisedPeerURLs, on) }

// Snapshot returns a copy of a lone member's data, which it stops for a moment.
func (e *Etcd) Snapshot() (dir string) {
	dir = e.t.TempDir()
	e.Stop()
	blocktest.Must(e.t, os.CopyFS(dir, os.DirFS(e.Dir)))
	e.Resume()
	return dir
}

// Replace stops etcd and gives it the data of a snapshot, or none if from is empty.
func (e *Etcd) Replace(from string) {
	e.Kill()
	blocktest.Must(e.t, os.RemoveAll(e.Dir))
	if from != "" {
		blocktest.Must(e.t, os.CopyFS(e.Dir, os.DirFS(from)))
	}
}

// Client returns a client of this member, which is closed when the test ends.
func (e *Etcd) Client(user, password string) *clientv3.Client {
	c, err := clientv3.New(clientv3.Config{Endpoints: []string{e.URL}, Username: user, Password: password, Logger: zap.NewNop()})
	blocktest.Must(e.t, err)
	e.t.Cleanup(func() { c.Close() })
	return c
}
