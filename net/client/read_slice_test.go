package client_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
)

func TestSlicesAreBoundedAndOutliveTheClient(t *testing.T) {
	c := dial(t, servertest.Start(t, servertest.Config{}).URL, client.Options{MaxView: 400 << 10})
	data := blocktest.Data(1, 1<<20)
	must(t, c.Put(t.Context(), "a", data))
	block, err := c.Get(t.Context(), "a")
	must(t, err)
	defer block.Close()
	_, err = block.Slice(0, 400<<10+1)
	wantErr(t, err, blockd.ErrNoMemory)
	small, smallErr := block.Slice(10, 100)
	large, largeErr := block.Slice(200<<10, 400<<10)
	must(t, errors.Join(smallErr, largeErr, c.Close()))
	if !bytes.Equal(small, data[10:110]) || !bytes.Equal(large, data[200<<10:600<<10]) {
		t.Fatal("a slice has the wrong bytes")
	}
	_, err = block.Slice(10, 100)
	wantErr(t, err, blockd.ErrClosed)
}
