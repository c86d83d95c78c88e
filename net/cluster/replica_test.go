package cluster

import (
	"context"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

func TestANodeStopsWithLossesLeftToReport(t *testing.T) {
	for range 100 { // a select picks between the losses and the end at random
		n := &Node{losses: make(chan loss, 10)}
		n.life, n.end = context.WithCancelCause(t.Context())
		for range cap(n.losses) {
			n.reportLoss(backend.ReplicaID("a", 1), backend.Evicted)
		}
		n.end(blockd.ErrClosed)
		if n.keepReporting(); len(n.losses) < cap(n.losses)-1 {
			t.Fatalf("it went on after the end, until %d were left", len(n.losses))
		}
	}
}
