package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backup"
	"github.com/blockd/blockd/net/internal/wire"
)

// Backup is [blockd.Store.Backup] of the daemon's store, to a directory on this host. It takes an
// admin. Of a cluster it copies the one node that the client was dialled to.
func (c *Client) Backup(ctx context.Context, dir string, options blockd.BackupOptions) (blockd.BackupReport, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.life, func() { cancel(blockd.ErrClosed) })()
	report, err := backup.Receive(ctx, dir, backup.Options(options), c.requestBackup)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return blockd.BackupReport(report), fmt.Errorf("back up to %s: %w", dir, err)
	}
	return blockd.BackupReport(report), nil
}

// requestBackup uses HTTP, on a connection of its own.
func (c *Client) requestBackup(ctx context.Context, body []byte) (io.ReadCloser, error) {
	target := *c.daemon.url
	if c.daemon.local() {
		target = url.URL{Scheme: "http", Host: "localhost"}
	}
	target.Path += wire.BackupPath
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if token := strings.TrimSpace(c.options.Token); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: c.options.TLS.Clone(),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := c.daemon.dial(ctx)
			if err != nil {
				return nil, err
			}
			return impatient{conn, c.options.StallTimeout}, nil
		},
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", blockd.ErrUnavailable, err)
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		return nil, wire.ReadError(reply)
	}
	return reply.Body, nil
}

// An impatient connection fails when nothing has moved on it for a while.
type impatient struct {
	net.Conn
	patience time.Duration
}

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.patience)) // it fails only if the read will
	return c.Conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.patience)) // it fails only if the write will
	return c.Conn.Write(p)
}
