package server_test

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/servertest"
)

func TestUnixSocketIsServedBesideThePort(t *testing.T) {
	s := servertest.Start(t, servertest.Config{Unix: true})
	blocktest.Must(t, s.Store.Put(t.Context(), "a", []byte("x")))
	local := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", s.Socket)
	}}}
	defer local.CloseIdleConnections()
	// No browser reaches a Unix socket, so any name will do there.
	for client, url := range map[*http.Client]string{local: "http://anything.example", http.DefaultClient: s.URL} {
		reply, err := client.Get(url + "/v1/blocks/a")
		blocktest.Must(t, err)
		reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			t.Errorf("%s: got %s", url, reply.Status)
		}
	}
	blocktest.Must(t, s.Stop())
	if _, err := os.Stat(s.Socket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is left behind: %v", err)
	}
}
