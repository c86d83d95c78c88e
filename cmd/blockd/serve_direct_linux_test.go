//go:build system

package main

import (
	"fmt"
	"testing"

	"github.com/blockd/blockd/internal/testkit/certtest"
)

// Each connection passes to net/http and back, and then stalls in a put that is served directly.
func TestTheLimitHoldsForPlainRequestsWithEverythingOn(t *testing.T) {
	v := newVenue(t, certtest.New())
	v.fill()
	must(t, v.Client().Put(t.Context(), "small", []byte(text(8<<10))))
	get, body := "GET /v1/blocks/small"+version, text(300_000)
	v.request(get+"\r\n"+get+names(190, ": "+text(140)+"\r\n")+"\r\n"+
		"PUT /v1/blocks/#"+version+fmt.Sprintf("Content-Length: %d\r\n\r\n", len(body)+1)+body, "x", 200, 200, 201)
	v.Stop()
}
