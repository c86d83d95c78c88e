package client_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
)

func TestAServersQuotaRefusesAsAFullDiskDoes(t *testing.T) {
	options := blockd.Options{Quotas: []blockd.Quota{{Prefix: "q/", Size: 3 << 20}}}
	c := dial(t, servertest.Start(t, servertest.Config{Store: options}).URL, client.Options{})
	must(t, c.Put(t.Context(), "q/a", make([]byte, 2<<20)))
	w, err := c.Create(t.Context(), "q/b")
	must(t, err)
	defer w.Close()
	_, err = io.Copy(w, blocktest.Stream(1, 2<<20))
	for _, err := range []error{errors.Join(err, w.Commit()), c.Put(t.Context(), "q/b", make([]byte, 2<<20))} {
		wantErr(t, err, blockd.ErrDiskFull)
		if !strings.Contains(err.Error(), `the quota of "q/"`) {
			t.Errorf("the error is %q", err)
		}
	}
}
