package wake_test

import (
	"context"
	"errors"
	"testing"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/wake"
)

func TestRingsMergeUntilTheyAreHeard(t *testing.T) {
	bell := wake.NewBell()
	bell.Ring()
	bell.Ring()
	<-bell
	select {
	case <-bell:
		t.Error("two rings were heard")
	default:
	}
}

func TestAWaiterForATurnCanGiveUp(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	turn := wake.NewTurn(lockorder.Spill)
	if err := turn.Take(ended); err != nil {
		t.Fatalf("a free turn: %v", err)
	}
	result := make(chan error)
	go func() { result <- turn.Take(ended) }()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Fatalf("a turn that is taken: %v", err)
	}
	turn.Give()
	if !turn.TryTake() {
		t.Fatal("the turn was not given back")
	}
	turn.Give()
}
