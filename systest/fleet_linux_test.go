//go:build system

package systest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

// A fleet is some daemons and an etcd of three members, each a process, with relays between them.
type fleet struct {
	t     *testing.T
	flags []string
	etcd  []*etcdtest.Etcd
	nodes []*member
}

type member struct {
	*daemontest.Daemon
	name, dir string
	listen    string
	front     *relay.Relay
	toEtcd    []*relay.Relay
	program   string // empty for this release
}

func newFleet(t *testing.T, flags ...string) *fleet {
	return &fleet{t: t, flags: flags, etcd: etcdtest.StartWith(t, etcdtest.Options{Members: 3})}
}

func startFleet(t *testing.T, flags ...string) *fleet {
	f := newFleet(t, flags...)
	for range 3 {
		f.start(f.add())
	}
	return f
}

// add makes room for a node that has yet to be started.
func (f *fleet) add() *member {
	m := &member{name: fmt.Sprint("n", len(f.nodes)), dir: f.t.TempDir(), listen: blocktest.FreeAddr(f.t)}
	m.front = relay.Start(f.t, m.listen)
	for _, e := range f.etcd {
		m.toEtcd = append(m.toEtcd, relay.Start(f.t, e.Addr))
	}
	f.nodes = append(f.nodes, m)
	return m
}

func (f *fleet) command(m *member, flags ...string) *exec.Cmd {
	var etcd []string
	for _, r := range m.toEtcd {
		etcd = append(etcd, r.Addr)
	}
	cmd := daemontest.Command(f.t, slices.Concat([]string{
		"serve", "--dir", m.dir, "--listen", m.listen, "--etcd", strings.Join(etcd, ","), "--node", m.name, "--advertise", m.front.Addr, "--replicas", "2",
	}, f.flags, flags)...)
	cmd.Path = cmp.Or(m.program, cmd.Path)
	return cmd
}

func (f *fleet) start(m *member, flags ...string) {
	m.Daemon = daemontest.Start(f.t, f.command(m, flags...))
}

func (f *fleet) killEtcd() {
	for _, e := range f.etcd {
		e.Kill()
	}
}

func (m *member) status(t *testing.T) (s cluster.Status) {
	c, err := client.Dial(t.Context(), m.URL, client.Options{})
	must(t, err)
	defer c.Close()
	text, err := c.Call(t.Context(), http.MethodGet, "/v1/cluster")
	must(t, errors.Join(err, json.Unmarshal(text, &s)))
	return s
}

var movesMetric = regexp.MustCompile(`(?m)^blockd_cluster_moves_total (\d+)`)

// moves adds up the replicas that the nodes have given away since they were started.
func (f *fleet) moves() (total int) {
	for _, m := range f.nodes {
		_, metrics := m.get(f.t, "/metrics")
		count, err := strconv.Atoi(movesMetric.FindStringSubmatch(metrics)[1])
		must(f.t, err)
		total += count
	}
	return total
}

func (m *member) get(t *testing.T, path string) (status int, body string) {
	reply, err := m.HTTP().Get(m.URL + path)
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	return reply.StatusCode, string(text)
}
