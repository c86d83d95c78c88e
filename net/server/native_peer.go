package server

import (
	"crypto/hmac"
	"errors"
	"net/http"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/wire"
)

func (h *handler) isPeer(r *http.Request) bool { return h.host != nil && r.Header[peer.Header] != nil }

// meetPeer has the client answer a challenge. From then on the session serves the
// node's own store, hidden ids included.
func (s *session) meetPeer(challenge []byte) error {
	m, err := s.in.Next()
	if err != nil {
		return err
	}
	self, store := s.handler.host.Peering()
	var theirs, ours []byte
	if m.Type == frame.Hello && len(m.Body) > peer.ChallengeSize {
		theirs, ours, err = self.Proofs(s.conn.Conn, challenge, m.Body[:peer.ChallengeSize])
	}
	if theirs == nil || !hmac.Equal(theirs, m.Body[peer.ChallengeSize:]) {
		const why = "the caller has another cluster secret, or wants another node"
		s.handler.noisy.Warn("refused", "from", s.caller.address, "why", why)
		s.sayLastError(wire.Denied, blockd.ErrDenied.Error()+": "+why)
		return errors.Join(blockd.ErrDenied, err)
	}
	s.out.addFrames(frame.Append(nil, &frame.Message{Type: frame.Hello, Body: ours}))
	s.caller.node = true
	s.store, s.local = store, true
	s.storeCtx = backend.Inside(s.ctx)
	s.receiveHello(m)
	return nil
}
