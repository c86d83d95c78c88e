package server_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/servertest"
)

// A reply either passes through the connection's Write, where it is counted, or
// goes straight to the descriptor. That the call used there is sendfile is shown
// by the system tests of the daemon, with strace.
func (h suite) TestLargeDiskBlocksBypassWrite(t *testing.T) {
	s := h.startCounted(t, servertest.Config{})
	p := connect(t, s)
	for _, c := range []struct {
		level      string
		size, from int
		copied     bool
	}{
		{"disk", 64 << 10, 0, false},
		{"disk", 8 << 20, 0, false},
		{"disk", 8 << 20, 3<<20 + 1, false},
		{"disk", 64<<10 - 1, 0, true},
		{"memory", 8 << 20, 0, true},
	} {
		data, target := blocktest.Data(1, c.size), fmt.Sprintf(" /v1/blocks/%s-%d-%d", c.level, c.size, c.from)
		p.do(201, "PUT"+target+"?level="+c.level, data)
		p.do(204, "POST /v1/sync", nil)
		status, headers := 200, []string(nil)
		if c.from > 0 {
			status, headers = 206, []string{fmt.Sprint("Range: bytes=", c.from, "-")}
		}
		before := s.Copied.Load()
		body := p.do(status, "GET"+target, nil, headers...).body
		if copied := s.Copied.Load() - before; (copied > 0) != c.copied || !bytes.Equal(body, data[c.from:]) {
			t.Errorf("%+v: %d bytes went through Write, and %d arrived", c, copied, len(body))
		}
	}
}
