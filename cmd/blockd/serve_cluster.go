package main

import (
	"cmp"
	"reflect"
	"time"

	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/net/cluster"
)

type clusterFlags struct {
	Etcd               config.List      `placeholder:"URL,…" help:"Join the cluster that this etcd keeps."`
	Cluster            string           `placeholder:"NAME" help:"Name of the cluster, so that several can share an etcd (default: default)."`
	Node               string           `placeholder:"NAME" help:"Name of this node, for good (default: the host's name and a suffix)."`
	Zone               string           `placeholder:"NAME" help:"Rack or zone of this node."`
	Advertise          string           `placeholder:"URL" help:"Where others reach this node (default: the address of --listen)."`
	AdvertiseUnchecked bool             `help:"Join even if this node cannot reach itself at that address."`
	Replicas           *int             `placeholder:"N" help:"Replicas for a put that names no count (default: 1)."`
	Placement          config.Placement `placeholder:"zones|random" help:"Spread replicas over zones (the default), or ignore zones."`
	Lease              config.Duration  `placeholder:"DURATION" help:"How long a silent node stays a member (default: 8s)."`
	RestartGrace       *config.Duration `placeholder:"DURATION" help:"How long after a clean stop the others wait before they replace this node's replicas (default: 2m)."`
	RepairRate         config.Size      `placeholder:"SIZE" help:"Bytes that repair and rebalancing may copy in a second (default: 200m)."`
	StaleReads         bool             `help:"While etcd is down, serve what the nodes have last heard of, which may be old."`
	Recover            bool             `help:"If etcd was wiped or restored, rebuild the catalogue from what the nodes hold."`
	ClusterSecretFile  config.Path      `placeholder:"FILE" help:"Secret by which nodes know each other."`
	EtcdCA             config.Path      `name:"etcd-ca" placeholder:"FILE" help:"Authorities to trust for etcd."`
	EtcdCert           config.Path      `placeholder:"FILE" help:"Client certificate for etcd."`
	EtcdKey            config.Path      `placeholder:"FILE" help:"Private key of that certificate."`
	EtcdUser           string           `placeholder:"NAME" help:"User in etcd."`
	EtcdPasswordFile   config.Path      `placeholder:"FILE" help:"That user's password."`
	EtcdKeepHistory    bool             `help:"Leave it to others to compact etcd's history."`
}

func (f *clusterFlags) read(in invocation, access *accessFlags) (o cluster.Options, err error) {
	o = cluster.Options{
		Etcd: f.Etcd, Cluster: f.Cluster, Node: f.Node, Zone: f.Zone, Advertise: f.Advertise, Replicas: *cmp.Or(f.Replicas, new(1)),
		Lease: time.Duration(f.Lease), RepairRate: int64(f.RepairRate), EtcdUser: f.EtcdUser, EtcdKeepHistory: f.EtcdKeepHistory,
		AdvertiseUnchecked: f.AdvertiseUnchecked, StaleReads: f.StaleReads, Recover: f.Recover,
	}
	if f.RestartGrace != nil {
		o.Grace = cmp.Or(time.Duration(*f.RestartGrace), -1)
	}
	switch {
	case o.Replicas < 1:
		return o, usageError("--replicas must be 1 or more")
	case f.Etcd == nil && (o.Replicas > 1 || !reflect.DeepEqual(*f, clusterFlags{Replicas: f.Replicas})):
		return o, usageError("--replicas and the other flags of a cluster need --etcd")
	case f.Lease != 0 && o.Lease < time.Second:
		return o, usageError("--lease must be a second or more")
	case f.Etcd != nil && access.Users != "" && f.ClusterSecretFile == "":
		return o, usageError("--users in a cluster needs --cluster-secret-file, or anybody could call as a node")
	}
	if f.Placement.Random {
		o.Policy = cluster.Random()
	}
	if o.Secret, err = f.ClusterSecretFile.Secret(in.log); err != nil {
		return o, inFlag("--cluster-secret-file", err)
	}
	password, err := f.EtcdPasswordFile.Secret(in.log)
	if err != nil {
		return o, inFlag("--etcd-password-file", err)
	}
	o.EtcdPassword = string(password)
	if o.EtcdTLS, err = config.ClientTLS(f.EtcdCA, f.EtcdCert, f.EtcdKey, in.log); err != nil {
		return o, inFlag("TLS for etcd", err)
	}
	o.PeerTLS, err = config.ClientTLS(access.TLSCA, "", "", in.log)
	return o, inFlag("--tls-ca", err)
}
