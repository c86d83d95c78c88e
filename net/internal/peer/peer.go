// Package peer is how the nodes of a cluster reach each other's own stores. It is
// all that the client, the server and package cluster share for that.
//
// Each end of a peer connection proves that it knows the cluster's secret, without
// sending it: by an HMAC over both ends' random challenges, the node that was meant
// and, under TLS, that very connection. The caller goes first, so a stranger gets
// nothing to guess against.
package peer

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"net"

	"github.com/blockd/blockd"
)

// Header is how an upgrade asks for a peer connection.
const Header = "Blockd-Peer"

// A Target is the node at the answering end of a connection.
type Target struct {
	// Node is unique to one directory in one cluster.
	Node   string
	Secret []byte
}

// A Host is a store that the server also serves to peers.
type Host interface {
	// Peering returns who this node is, and the store that holds its replicas.
	Peering() (Target, *blockd.Store)
}

type targetKey struct{}

// With returns a context with which Dial makes a client for a peer.
func With(ctx context.Context, t Target) context.Context {
	return context.WithValue(ctx, targetKey{}, &t)
}

// From returns nil unless ctx comes from [With].
func From(ctx context.Context) *Target {
	t, _ := ctx.Value(targetKey{}).(*Target)
	return t
}

// ChallengeSize is the length of a challenge.
const ChallengeSize = 16

// Challenge returns random bytes for the other end to answer.
func Challenge() []byte {
	b := make([]byte, ChallengeSize)
	rand.Read(b)
	return b
}

// Proofs returns what each end of conn has to show.
func (t Target) Proofs(conn net.Conn, ofServer, ofClient []byte) (client, server []byte, err error) {
	var binding []byte
	if secure, ok := conn.(*tls.Conn); ok {
		state := secure.ConnectionState()
		if binding, err = state.ExportKeyingMaterial("EXPORTER-blockd-peer", nil, 32); err != nil {
			return nil, nil, err
		}
	}
	prove := func(role string) []byte {
		mac := hmac.New(sha256.New, t.Secret)
		for _, part := range [][]byte{[]byte(role), []byte(t.Node), ofServer, ofClient, binding} {
			mac.Write(append([]byte{byte(len(part))}, part...))
		}
		return mac.Sum(nil)
	}
	return prove("client"), prove("server"), nil
}
