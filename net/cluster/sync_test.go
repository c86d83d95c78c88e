package cluster_test

import (
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/verdict"
)

func TestAProgramsNodeHearsOfItsOwnLosses(t *testing.T) {
	r := newRig(t, 2, replicas(1))
	n, other := r.nodes[0], r.nodes[1]
	other.put("kept", 1000)
	n.put("lost", 1000, blockd.WithLevel(blockd.DiskOnly))
	blocktest.Flip(t, r.named(n.holders("lost")[0]).dir, content("lost", 1000), 10)
	if err := n.read("lost", 1000); err == nil {
		t.Fatal("the damage went unnoticed")
	}
	must(t, other.Sync(t.Context()))
	wantError(t, n.Sync(t.Context()), verdict.ErrLost)
	must(t, n.Sync(t.Context()))
}
