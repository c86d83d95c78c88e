package mmapdisk

import (
	"context"
	"time"

	"github.com/blockd/blockd/internal/wake"
)

// serve calls work at every ring of the bell and every tick, until the context ends.
func serve(ctx context.Context, bell wake.Bell, tick time.Duration, work func(ticked bool)) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-bell:
			work(false)
		case <-ticker.C:
			work(true)
		case <-ctx.Done():
			return
		}
	}
}
