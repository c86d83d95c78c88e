package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/peer"
)

// peers are the clients of other nodes' own stores.
type peers struct {
	mu     lockorder.Mutex
	links  map[peerKey]*link
	closed bool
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

// A link is the way to one other node.
type link struct {
	*client.Client
	// pingedAt is when the ping that has yet to be answered was sent, in Unix nanoseconds.
	pingedAt atomic.Int64
	// refused says that the latest attempt at that ping has failed.
	refused atomic.Bool
}

func (n *Node) linkTo(m Member) (*link, error) {
	p, key := &n.peers, peerKey{m.number, m.address}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, blockd.ErrClosed
	}
	if l := p.links[key]; l != nil {
		return l, nil
	}
	c, err := n.dial(m.id, m.address)
	if err != nil {
		return nil, err
	}
	p.links[key] = &link{Client: c}
	return p.links[key], nil
}

// call asks a member for one of the routes that nodes have for each other.
func (n *Node) call(ctx context.Context, m Member, method, path string) (json.RawMessage, error) {
	l, err := n.linkTo(m)
	if err != nil {
		return nil, err
	}
	reply, err := l.Call(ctx, method, "/v1/cluster"+path)
	return reply, backend.Cause(err)
}

func (n *Node) isSelf(m Member) bool { return m.number == n.number.Load() }

// storeOf returns a member's own store. Calls on it must be [backend.Inside].
func (n *Node) storeOf(m Member) (blockapi.Store, error) {
	if n.isSelf(m) {
		return n.store, nil
	}
	return n.linkTo(m)
}

// forgetAllBut closes the clients of nodes that were removed or have moved.
func (p *peers) forgetAllBut(r *roster) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, l := range p.links {
		if m := r.byNumber[key.number]; m == nil || m.address != "" && m.address != key.url {
			l.Close()
			delete(p.links, key)
		}
	}
}

func (p *peers) closeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.Close()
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
