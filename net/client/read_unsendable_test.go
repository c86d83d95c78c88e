package client_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// unsendable is a store on a filesystem that has no sendfile.
type unsendable struct {
	*blockd.Store
	refusals *atomic.Int64
}

func (s unsendable) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	block, err := s.Store.Get(ctx, id, options...)
	if err == nil {
		state := (*backend.Block[blockd.Info])(block).State()
		state.Source = unsendableSource{state.Source, state.Source.(lend.Lender), s.refusals}
	}
	return block, err
}

type unsendableSource struct {
	backend.Source
	lend.Lender
	refusals *atomic.Int64
}

func (s unsendableSource) Send(context.Context, lend.Socket, *lend.Run, int64) (int64, error) {
	s.refusals.Add(1)
	return 0, errors.ErrUnsupported
}

func TestABlockArrivesWhereSendfileIsRefused(t *testing.T) {
	var refusals atomic.Int64
	s := servertest.Start(t, servertest.Config{Wrap: func(s *blockd.Store) server.Store { return unsendable{s, &refusals} }})
	data := blocktest.Data(1, 3<<20+1)
	must(t, s.Store.Put(t.Context(), "a", data, blockd.WithLevel(blockd.DiskOnly)))
	must(t, dial(t, s.URL, client.Options{}).View(t.Context(), "a", func(got []byte) error {
		if !bytes.Equal(got, data) {
			t.Error("other bytes arrived")
		}
		return nil
	}))
	if refusals.Load() == 0 {
		t.Error("sendfile was never tried")
	}
}
