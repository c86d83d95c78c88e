package cluster_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"
)

// The peers hear nothing of it meanwhile, since a node relays an upload in large pieces.
func TestASlowUploadThroughANodeOutlastsEveryTimeout(t *testing.T) {
	const stall, size = time.Second, 100_000
	r := newRig(t, 2, replicas(2), func(r *rig) { r.options.Server.StallTimeout = stall })
	conn, err := net.Dial("tcp", r.nodes[0].front.Addr)
	must(t, err)
	defer conn.Close()
	data := content("a", size)
	fmt.Fprintf(conn, "PUT /v1/blocks/a?size=%d HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%[1]x\r\n", len(data))
	for piece := range slices.Chunk(data, size/40) {
		time.Sleep(stall / 10)
		_, err := conn.Write(piece)
		must(t, err)
	}
	fmt.Fprint(conn, "\r\n0\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	if reply.Body.Close(); reply.StatusCode != http.StatusCreated {
		t.Fatal(reply.Status)
	}
	must(t, r.nodes[1].read("a", size))
}
