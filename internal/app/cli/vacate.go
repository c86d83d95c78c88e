package cli

import (
	"context"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"github.com/blockd/blockd/net/client"
)

// Vacate moves all blocks out of one of a store's directories, and shows how that goes.
func (c Console) Vacate(ctx context.Context, store Store, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	p, total := &progress{console: c}, allocatedIn(ctx, store, dir)
	done := make(chan error, 1)
	go func() { done <- vacate(ctx, store, dir) }()
	for ticks := time.Tick(time.Second / 4); ; {
		select {
		case <-ticks:
			p.reach(max(total-allocatedIn(ctx, store, dir), 0), total)
		case err := <-done:
			if p.clear(); err != nil {
				return err
			}
			if !c.JSON {
				c.Note("%s is empty, and its disk can be removed; leave it out of --dir from now on", dir)
			}
			return c.print(map[string]string{"vacated": dir}, "")
		}
	}
}

// A vacater is any Store that is no daemon's.
type vacater interface {
	Vacate(ctx context.Context, dir string) error
}

func vacate(ctx context.Context, store Store, dir string) error {
	daemon, ok := store.(*client.Client)
	if !ok {
		return store.(vacater).Vacate(ctx, dir)
	}
	ctx, cancel := context.WithTimeout(ctx, silentWork)
	defer cancel()
	_, err := call[nothing](ctx, daemon, http.MethodPost, "/v1/vacate?dir="+url.QueryEscape(dir))
	return err
}

// allocatedIn is only for showing progress, so it takes an error for zero.
func allocatedIn(ctx context.Context, store Store, dir string) int64 {
	stats, _ := store.Stats(ctx)
	for _, d := range stats.Dirs {
		if d.Path == dir {
			return d.Allocated
		}
	}
	return 0
}
