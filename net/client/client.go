// Package client reaches a blockd daemon over the native protocol, with the
// calls, options, errors and handles of a [blockd.Store].
//
// All calls share a connection. One goroutine gathers their requests into as few
// writes as it can, and another reads the replies, straight into the memory that
// each is meant for. Nothing is asked for until there is room for it, so a caller
// that stops reading holds up no other. While requests come one by one, each caller
// writes its own and reads its own reply, and those goroutines stand by.
//
// # The same host
//
// Over a Unix socket, View and Get read a large block in place: the daemon passes a
// read-only descriptor of the file that holds that block alone, and the client maps it.
// The daemon verifies such a block at its first read, and the client only with
// [blockd.Verify]. docs/protocol.md says which blocks those are.
//
// # Failures
//
// A call whose connection fails, or whose data is damaged on the way, is retried
// on the terms of [Options]; an answer from the store never is. A read resumes
// where it stopped, or fails with [blockd.ErrChanged] if its version is gone. A
// write that the daemon has done is not done again. If the daemon has restarted
// and cannot know, a conflict that the write may itself have caused is reported
// as [blockd.ErrUnavailable].
//
// A Block or Writer is a transfer in progress, so it ends with the context that
// opened it. A Writer that has begun to send cannot outlive its connection.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/unsynced"
)

// Options configure a [Client]. The zero value works.
type Options struct {
	// Token authenticates the caller, unless it is empty.
	Token string
	// TLS configures an https address: the authorities to trust, and a client
	// certificate. Nil trusts the system's.
	TLS *tls.Config
	// MaxView is the size of the largest block that View loads into memory, and of
	// the largest Slice that a block copies. Zero means 64 MiB.
	MaxView int64
	// Retries is how often a call is tried again without having made progress.
	// Zero means 3, and a negative number none.
	Retries int
	// RetryTime is about the sum of the pauses before those retries, which grow.
	// Zero means 15 seconds.
	RetryTime time.Duration
	// KeepAlive is how long the daemon may be silent, though asked to ping, before
	// the connection counts as broken. It also bounds connecting. Zero means 15 seconds.
	KeepAlive time.Duration
	// StallTimeout is how long a call whose context has no deadline may make no
	// progress before it fails with [blockd.ErrUnavailable]. Zero means 120 seconds.
	StallTimeout time.Duration
}

func (o Options) withDefaults() (Options, error) {
	if o.MaxView < 0 || min(o.RetryTime, o.KeepAlive, o.StallTimeout) < 0 {
		return o, fmt.Errorf("%w: MaxView or a duration is negative", blockd.ErrInvalidOption)
	}
	o.MaxView = cmp.Or(o.MaxView, 64<<20)
	o.Retries = max(cmp.Or(o.Retries, 3), 0)
	o.RetryTime = cmp.Or(o.RetryTime, 15*time.Second)
	o.KeepAlive = cmp.Or(o.KeepAlive, 15*time.Second)
	o.StallTimeout = cmp.Or(o.StallTimeout, 120*time.Second)
	return o, nil
}

// A Client talks to one daemon. It is safe for concurrent use.
type Client struct {
	options Options
	daemon  *endpoint
	lanes   lanes
	writes  unsynced.Writes
	holders sync.Map     // of URL to *endpoint, for large blocks in a cluster
	peer    *peer.Target // set if the client is one node's way to another
	window  int64        // see windowSize

	life    context.Context // ends at Close
	end     context.CancelFunc
	mu      lockorder.Mutex // orders the start of goroutines and Close
	workers sync.WaitGroup
}

// Dial returns a client of the daemon at address, such as
// "http://127.0.0.1:7070" or "unix:///run/blockd.sock", once that has answered.
// The scheme http may be left out.
func Dial(ctx context.Context, address string, options Options) (_ *Client, err error) {
	c := &Client{peer: peer.From(ctx), window: windowSize}
	if c.peer != nil { // a node reads for thousands of callers, into memory that it has budgeted
		c.window = 4 << 10
	}
	if c.options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if c.daemon, err = newEndpoint(c, address); err != nil {
		return nil, err
	}
	if options.TLS != nil && c.daemon.url.Scheme != "https" {
		return nil, fmt.Errorf("%w: TLS is configured, but %s is no https address", blockd.ErrInvalidOption, c.daemon.url)
	}
	c.life, c.end = context.WithCancel(context.Background())
	if c.peer != nil { // a node connects when it has something to ask
		return c, nil
	}
	if _, err := c.daemon.link(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close fails running calls and open handles with [blockd.ErrClosed], and
// closes the connection. Unlike a store's Close, it does not sync.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.workers.Wait()
	return nil
}

// spawn runs work on a goroutine that Close waits for, unless it is too late.
func (c *Client) spawn(work func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return false
	}
	c.workers.Go(work)
	return true
}

// admit says why a call cannot go on, if it cannot.
func (c *Client) admit(ctx context.Context) error {
	if c.life.Err() != nil {
		return blockd.ErrClosed
	}
	return ctx.Err()
}
