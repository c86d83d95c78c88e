// Package blockapi names the calls that a store and a client have in common,
// for the commands and tests that work on either.
package blockapi

import (
	"context"
	"iter"

	"github.com/blockd/blockd"
)

// A Store is a *blockd.Store or a *client.Client.
type Store interface {
	Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error
	Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error)
	View(ctx context.Context, id string, fn func([]byte) error, options ...blockd.ReadOption) error
	Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error)
	Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error)
	List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error]
	Delete(ctx context.Context, id string) error
	DeletePrefix(ctx context.Context, prefix string) (int, error)
	Sync(ctx context.Context) error
	Close() error
}
