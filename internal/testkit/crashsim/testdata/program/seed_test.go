// Package program simulates one seed. It compiles only as crashsim's tests build it.
package program

import (
	"encoding/json"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/crashsim"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

var (
	printEvents = flag.Bool("events", false, "print every event to standard error")
	omit        = flag.String("omit", "", "a kind of file call that only pretends to succeed")
)

// TestSeed prints the outcome as its first line.
func TestSeed(t *testing.T) {
	var events io.Writer
	if *printEvents {
		events = os.Stderr
	}
	synctest.Test(t, func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, rand.Uint64())
		outcome := crashsim.Run(crashsim.Probe{
			Open: blockd.ProbeOpen, Check: blockd.ProbeCheck, Record: (*blockd.Store).ProbeRecord, Arena: (*blockd.Store).ProbeArena,
		}, events, faultfs.Op(*omit))
		if err := json.NewEncoder(os.Stdout).Encode(outcome); err != nil {
			t.Fatal(err)
		}
	})
}
