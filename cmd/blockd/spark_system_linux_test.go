//go:build system

package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

func TestSparkTinyIndexesStayWithinTheLimit(t *testing.T) {
	const maps, perRequest, clients = 200_000, 25_000, 8
	d := startSpark(t)
	d.LimitMemory(64<<20 + allowance)
	e := d.register("app", "1")
	for sub := range sparktest.Subdirs {
		must(t, os.MkdirAll(filepath.Join(e.Dirs[0], fmt.Sprintf("%02x", sub)), 0o700))
	}
	// Every twentieth map has data too: more than there are descriptors for.
	want := func(m int64) []byte {
		if m%20 != 0 {
			return nil
		}
		return fmt.Append(nil, m)
	}
	for m := range int64(maps) {
		if data := want(m); data != nil {
			must(t, e.WriteMap(1, m, data))
		} else {
			must(t, os.WriteFile(e.Path(sparktest.MapFile(1, m, "index")), make([]byte, 16), 0o600))
		}
	}
	var group errgroup.Group
	for i := range int64(clients) {
		c, first := d.dial(), i*perRequest
		group.Go(func() (err error) {
			for range 2 {
				err = errors.Join(err, c.Fetch(e.FetchReducer(1, first, perRequest, 0), sparktest.ChunkRequest, func(i int, data []byte) {
					if m := first + int64(i); !bytes.Equal(data, want(m)) {
						t.Errorf("map %d: %q", m, data)
					}
				}))
			}
			return err
		})
	}
	must(t, group.Wait())
	if s := d.stats(); s.BlocksSent != 2*maps || s.IndexMisses < maps || s.OpenFiles > 4096 || s.MemoryUsed > 32<<20 {
		t.Errorf("%+v", s)
	}
	d.Stop()
}

func TestSparkReadersThatStallStayWithinTheLimit(t *testing.T) {
	d := startSpark(t)
	d.LimitMemory(64<<20 + allowance)
	e := d.register("app", "1")
	must(t, e.WriteMap(1, 0, make([]byte, 20<<10)))
	fetch := e.Fetch(1, []int64{0}, [][]int{make([]int, 2000)}, false)
	for range 500 {
		c := d.dial()
		s, err := c.Open(fetch)
		must(t, errors.Join(err, c.Send(s.Requests(sparktest.ChunkRequest))))
	}
	if got, err := d.dial().Blocks(fetch, sparktest.ChunkRequest); err != nil || len(got) != 2000 {
		t.Errorf("a healthy reader got %d blocks and the error %v", len(got), err)
	}
	if s := d.stats(); s.Streams != 500 {
		t.Errorf("%+v", s)
	}
	d.Stop()
}

func TestSparkReadersThatStallOnRelayedOutputsStayWithinTheLimit(t *testing.T) {
	const stalled = 250
	nodes, r := startNodesForPlugin(t, etcdtest.Start(t)), sparktest.NewRun()
	holder, relay := nodes[0], nodes[1]
	holder.LimitMemory(64<<20 + allowance)
	relay.LimitMemory(64<<20 + allowance)
	c, data := holder.Client(), blocktest.Data(1, 8<<20)
	must(t, c.Put(t.Context(), r.MarkID(), r.Mark("app", 300)))
	must(t, c.Put(t.Context(), r.OutputID(0, 0), sparktest.Output(data), blockd.WithLevel(blockd.DiskOnly)))
	must(t, c.Put(t.Context(), "ballast", make([]byte, 30<<20), blockd.WithReplicas(3)))
	fetch := r.Fetch(0, []int64{0}, [][]int{make([]int, 3)}, false)
	for range stalled {
		c := relay.dial()
		s, err := c.Open(fetch)
		must(t, errors.Join(err, c.Send(s.Requests(sparktest.ChunkRequest))))
	}
	if got, err := relay.fetch(fetch); err != nil || got != string(bytes.Repeat(data, 3)) {
		t.Errorf("a healthy reader got %d bytes and the error %v", len(got), err)
	}
	if s := relay.stats(); s.Connections <= stalled || s.SendfileBytes > 0 {
		t.Errorf("%+v", s)
	}
}
