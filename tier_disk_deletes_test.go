package blockd

import (
	"testing"
	"time"
)

func TestADeletionIsNotTakenBeforeTheDiskHasHeardOfIt(t *testing.T) {
	log := newDeleteLog()
	taken := make(chan []deletion, 1)
	log.holdAndMake(deletion{tombstone: deletedID + "a"}, func() {
		go func() { taken <- log.takeAll() }()
		time.Sleep(20 * time.Millisecond) // for takeAll to overtake, if it can
		log.takeBack(1)
	})
	if got := <-taken; len(got) != 2 || got[0].handedBack() || !got[1].handedBack() {
		t.Fatalf("taken: %+v; want the deletion, and then the record that was handed back", got)
	}
}
