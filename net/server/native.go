package server

import (
	"context"
	"net/http"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/frame"
)

// nativeShared is what the native connections of a server share.
type nativeShared struct {
	serving context.Context // ends when the server begins to drain
	running context.Context // ends when it cuts off what is left
	task    *blockd.Task
	ledger  *ledger
	timers  [256]timer // by type of request
	relief  relief

	requests, uploads, handles, eager pool
}

func newNativeShared(serving, running context.Context, task *blockd.Task, meters *meters) *nativeShared {
	n := &nativeShared{serving: serving, running: running, task: task, ledger: newLedger()}
	for t, row := range &messages {
		if row.serve != nil {
			n.timers[t] = meters.timer("native", frame.Type(t).String())
		}
	}
	return n
}

// upgrade takes the connection from net/http, and starts a session on it.
func (h *handler) upgrade(r request) error {
	header := r.w.Header()
	header.Set("Upgrade", frame.Protocol)
	if !offers(r.Header["Upgrade"], frame.Protocol) {
		return refuse(http.StatusUpgradeRequired, "this server speaks %s, and was offered %q", frame.Protocol, r.Header["Upgrade"])
	}
	_, buffered, err := http.NewResponseController(r.w).Hijack()
	if err != nil {
		return err
	}
	c := connOf(r.Request)
	if buffered.Reader.Buffered() > 0 { // the client did not wait for the answer, as it has to
		c.Close()
		h.conns.release()
		return nil
	}
	s, withPeer := h.newSession(h.native.running, c, r.caller), h.isPeer(r.Request)
	go s.serve(withPeer) // so that net/http's buffers and the stack of a TLS handshake can go
	return nil
}

func offers(values []string, protocol string) bool {
	for offer := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if strings.EqualFold(strings.TrimSpace(offer), protocol) {
			return true
		}
	}
	return false
}
