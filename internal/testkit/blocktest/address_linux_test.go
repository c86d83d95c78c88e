package blocktest_test

import (
	"net"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestAFreeAddressGoesOnlyToWhoeverNamesIt(t *testing.T) {
	kept := map[string]bool{}
	for range 200 {
		kept[blocktest.FreeAddr(t)] = true
	}
	for range 2000 { // Some dozens of these would land on one that was not kept.
		l, err := net.Listen("tcp", "127.0.0.1:0")
		blocktest.Must(t, err)
		blocktest.Must(t, l.Close())
		if kept[l.Addr().String()] {
			t.Fatalf("%v was given away", l.Addr())
		}
	}
	for addr := range kept {
		l, err := net.Listen("tcp", addr)
		blocktest.Must(t, err)
		blocktest.Must(t, l.Close())
	}
}
