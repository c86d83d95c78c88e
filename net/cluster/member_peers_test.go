package cluster

import (
	"errors"
	"fmt"
	"testing"

	"github.com/blockd/blockd"
)

func TestErrorsLeaveOutHiddenIDs(t *testing.T) {
	replica := entry{id: `a": b`, generation: 42}.replicaID()
	err := atNode(Member{Name: "n1"}, fmt.Errorf("get %q: %w", replica, blockd.ErrCorrupt))
	if want := "node n1: " + blockd.ErrCorrupt.Error(); err.Error() != want || !errors.Is(err, blockd.ErrCorrupt) {
		t.Errorf("got %q, want %q", err, want)
	}
}
