package cluster

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/server"
)

// Options configure a [Node]. Only Etcd is required.
type Options struct {
	// Etcd lists the URLs of etcd's members. The three fields after it say how to
	// reach and enter them.
	Etcd                   []string
	EtcdTLS                *tls.Config
	EtcdUser, EtcdPassword string
	// EtcdKeepHistory leaves it to others to compact etcd's history.
	EtcdKeepHistory bool

	// Cluster tells apart clusters that share an etcd. Empty means "default".
	Cluster string
	// Node is this node's name, for good. Empty means the one that the store has
	// joined under before, or else the host's name and a random suffix.
	Node string
	// Zone names a group of nodes that may fail together.
	Zone string
	// Lasting offers the node as a home for map outputs that must outlive their
	// writers, and has it share the load with other such nodes. Daemons set it.
	Lasting bool

	// Listener takes the calls of other nodes and of clients, and is closed with the
	// node. Nil means a free port on loopback.
	Listener net.Listener
	// Advertise is the URL at which others reach Listener. Empty means its address.
	// Join fails unless the node can reach itself there, or AdvertiseUnchecked is set.
	Advertise          string
	AdvertiseUnchecked bool
	// Server configures what is served. With Rules, it takes a Secret.
	Server server.Options
	// Secret is what nodes prove to each other that they know.
	Secret []byte
	// PeerTLS is for calling nodes at https addresses. Nil trusts the system's authorities.
	PeerTLS *tls.Config

	// Replicas is the count for a put that names none. Zero means 1.
	Replicas int
	// Policy places replicas. Nil means [SpreadZones].
	Policy Policy
	// Lease is how long a silent node stays a member, in whole seconds. Zero means 8.
	Lease time.Duration
	// Grace is how long after Close the others wait for this node before they replace its
	// replicas. Zero means two minutes, and a negative time none.
	Grace time.Duration
	// RepairRate bounds the bytes a second that repair and rebalancing copy in the whole
	// cluster, if all nodes have the same. Zero means 200 MiB.
	RepairRate int64
	// StaleReads lets any read find an old version, and not fail, while etcd cannot be used.
	StaleReads bool
	// Recover has the node help rebuild the catalogue if etcd has lost it, or has gone back.
	// Without it the node stops, with [ErrExcluded].
	Recover bool
	// Logger is told of changes of membership and of failures. Nil discards.
	Logger *slog.Logger
}

// defaultAddress is where a node listens that was given no listener.
const defaultAddress = "127.0.0.1:0"

var goodName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)

// normalName makes names that differ only in letter case the same.
func normalName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// Validate returns the error, if any, that [Join] would give for these options before it asks etcd.
func (o Options) Validate() error { return o.complete() }

func (o *Options) complete() error {
	o.Cluster = cmp.Or(normalName(o.Cluster), "default")
	o.Node, o.Zone = normalName(o.Node), normalName(o.Zone)
	o.Replicas = cmp.Or(o.Replicas, 1)
	o.Lease = cmp.Or(o.Lease, 8*time.Second)
	o.Grace = cmp.Or(o.Grace, 2*time.Minute)
	o.RepairRate = cmp.Or(o.RepairRate, 200<<20)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.Server.Logger = cmp.Or(o.Server.Logger, o.Logger)
	if o.Policy == nil {
		o.Policy = SpreadZones()
	}
	badAddress := o.completeAddress()
	if problem := cmp.Or(o.checkNames(), badAddress, o.checkRest()); problem != "" {
		return fmt.Errorf("%w: %s", blockd.ErrInvalidOption, problem)
	}
	return nil
}

func (o *Options) checkNames() string {
	for _, name := range []string{o.Cluster, o.Node, o.Zone} {
		if name != "" && !goodName.MatchString(name) {
			return fmt.Sprintf("%.80q is no name for a cluster, node or zone: use up to 63 letters, digits, dots, dashes and underscores", name)
		}
	}
	return ""
}

// completeAddress makes Advertise a whole URL, and has the server answer to its host.
func (o *Options) completeAddress() (problem string) {
	scheme := "http"
	if o.Server.TLS != nil {
		scheme = "https"
	}
	listening := defaultAddress
	if o.Listener != nil {
		listening = o.Listener.Addr().String()
	}
	address := cmp.Or(strings.TrimSpace(o.Advertise), listening)
	if !strings.Contains(address, "://") {
		address = scheme + "://" + address
	}
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(address, "?#"):
		return fmt.Sprintf("the address to advertise looks like %s://10.0.0.5:7070, not %q", scheme, o.Advertise)
	case net.ParseIP(u.Hostname()).IsUnspecified():
		return fmt.Sprintf("other nodes cannot call %s: give an address to advertise", u.Host)
	}
	o.Advertise = strings.TrimRight(u.String(), "/")
	o.Server.AllowHosts = append([]string{u.Hostname()}, o.Server.AllowHosts...)
	return ""
}

func (o *Options) checkRest() string {
	switch {
	case len(o.Etcd) == 0:
		return "no address of etcd is given"
	case o.Replicas < 1 || o.Replicas > blockd.MaxReplicas:
		return fmt.Sprintf("the number of replicas must be 1 to %d", blockd.MaxReplicas)
	case o.Lease < time.Second:
		return "the lease is under a second"
	case o.RepairRate < 0:
		return "the repair rate is negative"
	case o.Server.Rules != nil && len(o.Secret) == 0:
		return "a cluster with users needs a secret, or anybody could call as a node"
	}
	return ""
}

func inventName(unique string) string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(normalName(host), ".")
	if !goodName.MatchString(host) {
		host = "node"
	}
	return host[:min(len(host), 50)] + "-" + normalName(unique[:6])
}
