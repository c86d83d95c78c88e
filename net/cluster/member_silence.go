package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/wake"
)

// A node that is frozen or cut off keeps its lease, and its connections, for seconds. A call
// cannot tell that from a slow disk, but a ping beside it can. A node counts as silent when
// it has not answered one for silenceLimit, which costs it nothing but its turn.
const silenceLimit = 400 * time.Millisecond

var errSilent = fmt.Errorf("%w: it does not answer", blockd.ErrUnavailable)

func (l *link) silent() bool {
	at := l.pingedAt.Load()
	return at != 0 && time.Since(time.Unix(0, at)) > silenceLimit
}

// ping has the node asked until it answers or the link is closed, unless that is under way.
func (n *Node) ping(l *link) {
	if !l.pingedAt.CompareAndSwap(0, time.Now().UnixNano()) {
		return
	}
	go func() {
		defer l.pingedAt.Store(0)
		defer l.refused.Store(false)
		for {
			_, err := l.Stat(backend.Inside(n.life), identityID)
			if err == nil || errors.Is(err, blockd.ErrNotFound) || !n.peers.has(l) {
				return
			}
			if l.refused.Store(true); !wake.Sleep(n.life, silenceLimit/2) {
				return
			}
		}
	}()
}

func (p *peers) has(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, known := range p.links {
		if known == l {
			return true
		}
	}
	return false
}

func (n *Node) isSilent(m Member) bool {
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	l := n.peers.links[peerKey{m.number, m.address}]
	return l != nil && l.silent()
}

// onSilence calls giveUp now and again while a member is silent, until that returns true
// or stop is called.
func (n *Node) onSilence(m Member, giveUp func() bool) (stop func()) {
	if n.isSelf(m) {
		return func() {}
	}
	stopped := make(chan struct{})
	timer := time.AfterFunc(hedgeAfter, func() {
		l, err := n.linkTo(m)
		for err == nil && (!l.silent() || !giveUp()) {
			n.ping(l)
			select {
			case <-time.After(hedgeAfter):
			case <-stopped:
				return
			}
		}
	})
	return func() {
		timer.Stop()
		close(stopped)
	}
}

// answering returns those of some nodes that answer, whether or not they have a lease.
func (n *Node) answering(ctx context.Context, nodes []Member) []Member {
	links := map[int64]*link{}
	for _, m := range nodes {
		if m.address != "" && !n.isSelf(m) {
			if l, err := n.linkTo(m); err == nil {
				links[m.number] = l
				n.ping(l)
			}
		}
	}
	return slices.DeleteFunc(nodes, func(m Member) bool {
		l := links[m.number]
		if l == nil {
			return !n.isSelf(m)
		}
		for l.pingedAt.Load() != 0 {
			if l.silent() || l.refused.Load() || ctx.Err() != nil {
				return true
			}
			time.Sleep(time.Millisecond)
		}
		return false
	})
}
