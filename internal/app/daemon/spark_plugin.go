package daemon

import (
	"fmt"
	"net"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/cluster"
	"github.com/blockd/blockd/net/spark"
)

// A sparkService is a running shuffle service, and what Spark's plugin must know to use it.
type sparkService struct {
	*spark.Service
	port      pluginGuide // without nodes
	inCluster bool
	node      atomic.Pointer[cluster.Node] // nil until it has joined
}

// A pluginGuide is the reply to GET /v1/spark/plugin.
type pluginGuide struct {
	Version int `json:"version"`
	// Host is empty if the Spark port is on all of the machine's addresses.
	Host   string `json:"host"`
	Port   int    `json:"port"`
	Secret bool   `json:"secret"`
	TLS    bool   `json:"tls"`
	// Nodes are the live ones, and none for a daemon on its own.
	Nodes []pluginNode `json:"nodes"`
}

type pluginNode struct {
	Name     string `json:"name"`
	URL      string `json:"url"`
	Draining bool   `json:"draining"`
}

func (s *Spark) describePort() pluginGuide {
	guide := pluginGuide{Version: spark.PluginVersion, Secret: s.SecretFile != "", TLS: s.Options.TLS != nil, Nodes: []pluginNode{}}
	if address, ok := s.listener.Addr().(*net.TCPAddr); ok {
		guide.Port = address.Port
		if host, _, _ := net.SplitHostPort(s.Listen); !address.IP.IsUnspecified() {
			guide.Host = host // as it was given, since that is what a certificate would name
		}
	}
	return guide
}

// A sparkCluster is a node as a [spark.Cluster].
type sparkCluster struct{ *cluster.Node }

func (c sparkCluster) TakesPuts() bool { return c.KnownStatus().Etcd.State == "up" }

// joined lets the service, if there is one, reach the cluster.
func (s *Spark) joined(node *cluster.Node) {
	if s.service != nil {
		s.service.Attach(sparkCluster{node})
		s.service.node.Store(node)
	}
}

// guide does not call etcd, because every executor asks for it every few seconds.
func (s *sparkService) guide() (pluginGuide, error) {
	guide := s.port
	if !s.inCluster {
		return guide, nil
	}
	if node := s.node.Load(); node != nil {
		for _, m := range node.KnownStatus().Nodes {
			if m.Live {
				guide.Nodes = append(guide.Nodes, pluginNode{m.Name, m.URL, m.Draining})
			}
		}
	}
	if len(guide.Nodes) == 0 {
		return guide, fmt.Errorf("%w: the node has yet to join its cluster", blockd.ErrUnavailable)
	}
	return guide, nil
}
