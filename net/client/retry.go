package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/wire"
)

// A transportError says nothing about the request, so it is worth a retry.
type transportError struct{ cause error }

func (e transportError) Error() string   { return blockd.ErrUnavailable.Error() + ": " + e.cause.Error() }
func (e transportError) Unwrap() []error { return []error{blockd.ErrUnavailable, e.cause} }

func isTransport(err error) bool {
	_, ok := errors.AsType[transportError](err)
	return ok
}

func (c *Client) stalled() error {
	return fmt.Errorf("%w: no progress for %v", blockd.ErrUnavailable, c.options.StallTimeout)
}

// nameCall names the call in an error, unless the server has.
func nameCall(call frame.Type, subject string, err error) error {
	if _, named := err.(*wire.Error); err == nil || named { //nolint:errorlint // a wrapped one is about connecting
		return err
	}
	return backend.Failed(call.String(), subject, err)
}

// A retrier paces the attempts at one call.
type retrier struct {
	client   *Client
	failures int
	total    *atomic.Int64 // counts retries, if set
}

// wait takes the outcome of an attempt. If another is due, it pauses and reports true.
// Otherwise it returns what the caller is to be told.
func (r *retrier) wait(ctx context.Context, err error) (again bool, _ error) {
	if err == nil {
		return false, nil
	}
	if errors.Is(err, wire.ErrAgain) {
		err = transportError{err}
	}
	options := &r.client.options
	if !isTransport(err) || r.failures == options.Retries {
		return false, err
	}
	pause := time.NewTimer(backoff(r.failures, options.Retries, options.RetryTime))
	defer pause.Stop()
	select {
	case <-pause.C:
	case <-ctx.Done():
		return false, fmt.Errorf("%w, after: %w", ctx.Err(), err)
	case <-r.client.life.Done():
		return false, blockd.ErrClosed
	}
	r.failures++
	if r.total != nil {
		r.total.Add(1)
	}
	return true, nil
}

// backoff returns pause i of n. They add up to about total, and the last is 25
// times the first: most failures are over at once, and a restart takes seconds.
func backoff(i, n int, total time.Duration) time.Duration {
	share := 1.0
	if n > 1 {
		ratio := math.Pow(25, 1/float64(n-1))
		share = math.Pow(ratio, float64(i)) * (ratio - 1) / (25*ratio - 1)
	}
	return time.Duration(float64(total) * share * (0.8 + 0.4*rand.Float64()))
}

// lanes name writes, so that the server can recognise a retry. See [frame.Once].
type lanes struct {
	mu   lockorder.Mutex
	free []frame.Once
}

func (l *lanes) take() frame.Once {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.free) == 0 {
		return frame.Once{Lane: [2]uint64{rand.Uint64() | 1, rand.Uint64()}}
	}
	last := l.free[len(l.free)-1]
	l.free = l.free[:len(l.free)-1]
	return frame.Once{Lane: last.Lane, Sequence: last.Sequence + 1}
}

func (l *lanes) give(once frame.Once) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free = append(l.free, once)
}
