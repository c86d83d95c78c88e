package cluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/peer"
)

// peers are the clients of other nodes' own stores.
type peers struct {
	mu      lockorder.Mutex
	clients map[peerKey]*client.Client
	closed  bool
}

type peerKey struct {
	number int64
	url    string
}

func (n *Node) target(id string) peer.Target {
	return peer.Target{Node: n.identity.ClusterID + "/" + id, Secret: n.options.Secret}
}

// dial does not connect yet. The client does not retry, as there are other nodes to try.
func (n *Node) dial(id, url string) (*client.Client, error) {
	options := client.Options{Retries: -1, KeepAlive: max(n.options.Lease/2, 2*time.Second)}
	if strings.HasPrefix(url, "https:") {
		options.TLS = n.options.PeerTLS
	}
	return client.Dial(peer.With(n.life, n.target(id)), url, options)
}

// probe makes one call on a connection of its own, which only the node with that id answers.
func (n *Node) probe(ctx context.Context, id, url string) error {
	c, err := n.dial(id, url)
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Stats(ctx)
	return err
}

func (n *Node) clientOf(m Member) (*client.Client, error) {
	p, key := &n.peers, peerKey{m.number, m.URL}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, blockd.ErrClosed
	}
	if c := p.clients[key]; c != nil {
		return c, nil
	}
	c, err := n.dial(m.id, m.URL)
	if err != nil {
		return nil, err
	}
	p.clients[key] = c
	return c, nil
}

func (n *Node) isSelf(m Member) bool { return m.number == n.number.Load() }

// storeOf returns a member's own store. Calls on it must be [backend.Inside].
func (n *Node) storeOf(m Member) (blockapi.Store, error) {
	if n.isSelf(m) {
		return n.store, nil
	}
	return n.clientOf(m)
}

// forgetAllBut closes the clients of nodes that were removed or have moved.
func (p *peers) forgetAllBut(r *roster) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, c := range p.clients {
		if m := r.byNumber[key.number]; m == nil || m.Live && m.URL != key.url {
			c.Close()
			delete(p.clients, key)
		}
	}
}

func (p *peers) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.clients {
		c.Close()
	}
	p.closed = true
}

// atNode names a member in its error. To a caller of this node, a store that has
// closed or refused us is one that cannot be reached.
func atNode(m Member, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, blockd.ErrClosed), errors.Is(err, blockd.ErrDenied):
		err = fmt.Errorf("%w: %s", blockd.ErrUnavailable, err.Error())
	}
	return nodeError{m.Name, err}
}

// A nodeError leaves the hidden ids of replicas out of its cause's message.
type nodeError struct {
	node  string
	cause error
}

var callOnReplica = regexp.MustCompile(`\w+ "\\x05(?:[^"\\]|\\.)*": `)

func (e nodeError) Unwrap() error { return e.cause }

func (e nodeError) Error() string {
	return "node " + e.node + ": " + callOnReplica.ReplaceAllString(e.cause.Error(), "")
}
