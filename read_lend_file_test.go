package blockd_test

import (
	"context"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
)

func TestSharingAnUnsavedBlockLosesNothingOnABadDisk(t *testing.T) {
	for name, hangs := range map[string]bool{"it fails": false, "it hangs": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, blockd.Options{Memory: 16 << 20})
			r.put("a", 3<<20)
			lender := (*backend.Block[blockd.Info])(r.opened("a")).State().Source.(lend.Lender)
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			recovered := make(chan struct{})
			r.fs.SetHook(func(call faultfs.Call, do func() error) error {
				switch {
				case call.Op != faultfs.Write:
				case hangs:
					giveUp()
					<-recovered
				default:
					return syscall.EIO
				}
				return do()
			})
			if _, err := lender.Share(ctx, false); err == nil {
				t.Error("a file was shared that could not be written")
			}
			if _, ok := lender.Resident(); !ok {
				t.Error("the block cannot be copied in its place")
			}
			r.fs.SetHook(nil)
			close(recovered)
			blocktest.Eventually(t, "the block is saved", func() bool { return r.Sync(t.Context()) == nil })
			r.reopen()
			r.wantAll()
		})
	}
}
