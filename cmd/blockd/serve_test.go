package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/mmapdisk"
)

var onDisk = []blockd.PutOption{blockd.WithLevel(blockd.DiskOnly), blockd.Durable()}

// errMissing is what fetch makes of a 404.
var errMissing = errors.New("status 404")

// errWrongBytes is a complete 200 that is not the block: the worst outcome.
var errWrongBytes = errors.New("a complete reply with the wrong bytes")

// fetch gets a block on a connection of its own, as curl would.
func fetch(d *daemontest.Daemon, id string, want []byte) error {
	return fetchWith(&http.Transport{DisableKeepAlives: true}, d, id, want)
}

func fetchWith(transport *http.Transport, d *daemontest.Daemon, id string, want []byte) error {
	reply, err := (&http.Client{Transport: transport}).Get(d.URL + "/v1/blocks/" + id)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	got, err := io.ReadAll(reply.Body)
	switch {
	case err != nil:
		return err
	case reply.StatusCode == http.StatusNotFound:
		return errMissing
	case reply.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s", reply.Status, got)
	case !bytes.Equal(got, want):
		return errWrongBytes
	}
	return nil
}

// wantLost checks that a block is refused or cut short, is then missing, and can
// be put again.
func wantLost(t *testing.T, d *daemontest.Daemon, id string, data []byte) {
	t.Helper()
	if err := fetch(d, id, data); err == nil || errors.Is(err, errWrongBytes) {
		t.Fatalf("%s, first read: %v", id, err)
	}
	if err := fetch(d, id, data); !errors.Is(err, errMissing) {
		t.Fatalf("%s, second read: %v", id, err)
	}
	must(t, d.Client().Put(t.Context(), id, data, onDisk...))
	must(t, fetch(d, id, data))
}

// storeInSegments makes a store in which each block, named by its index, has a
// segment file to itself.
func storeInSegments(t *testing.T, blocks [][]byte) (dir string) {
	dir = t.TempDir()
	for i, data := range blocks {
		store, err := blockd.Open(dir, blockd.Options{Memory: 16 << 20})
		must(t, err)
		must(t, errors.Join(store.Put(t.Context(), fmt.Sprint(i), data, blockd.WithLevel(blockd.DiskOnly)), store.Close()))
	}
	if n := len(blocktest.Segments(t, dir)); n < len(blocks) {
		t.Fatalf("%d blocks lie in only %d segments", len(blocks), n)
	}
	return dir
}

func TestSIGTERMSavesAndTheTimerSyncs(t *testing.T) {
	dir, data := t.TempDir(), blocktest.Data(1, 1000)
	d := daemontest.Start(t, daemontest.Serve(t, dir, "--sync-every", "0"))
	must(t, d.Client().Put(t.Context(), "drained", data))
	d.Stop()

	d = daemontest.Start(t, daemontest.Serve(t, dir))
	c := d.Client()
	must(t, c.Put(t.Context(), "synced", data))
	blocktest.Eventually(t, "the block is saved", func() bool {
		stats, err := c.Stats(t.Context())
		must(t, err)
		return stats.Unsaved == 0
	})
	d.Kill()

	d = daemontest.Start(t, daemontest.Serve(t, dir))
	must(t, errors.Join(fetch(d, "drained", data), fetch(d, "synced", data)))
}

func TestAFlippedByteIsNeverServed(t *testing.T) {
	for _, verify := range []string{"first", "always"} {
		dir := t.TempDir()
		d := daemontest.Start(t, daemontest.Serve(t, dir, "--verify", verify))
		for i, c := range []struct{ size, flip int }{{1000, 500}, {2 << 20, 0}, {2 << 20, 2<<20 - 32}} {
			id, data := fmt.Sprint(i), blocktest.Data(uint64(i), c.size)
			must(t, d.Client().Put(t.Context(), id, data, onDisk...))
			if verify == "always" {
				must(t, fetch(d, id, data))
			}
			blocktest.Flip(t, dir, data, c.flip)
			wantLost(t, d, id, data)
		}
		d.Stop()
	}
}

func TestATruncatedSegmentCostsOnlyItsBlocks(t *testing.T) {
	// A small block is sent from the mapping and a large one by sendfile. Each
	// is cut once before its first read, and once after it has been verified.
	var blocks [][]byte
	for i, size := range []int{40 << 10, 2 << 20, 40 << 10, 2 << 20, 1 << 20} {
		blocks = append(blocks, blocktest.Data(uint64(i), size))
	}
	dir := storeInSegments(t, blocks)
	d := daemontest.Start(t, daemontest.Serve(t, dir))
	for i, data := range blocks[:4] {
		if i >= 2 {
			must(t, fetch(d, fmt.Sprint(i), data))
		}
		must(t, os.Truncate(blocktest.Locate(t, dir, data, len(data)/2)))
		wantLost(t, d, fmt.Sprint(i), data)
		must(t, fetch(d, "4", blocks[4]))
	}
	d.Stop()
}

func TestFewDescriptorsServeManySegmentsAndConnections(t *testing.T) {
	const readers = 200
	blocks := make([][]byte, 1000)
	for i := range blocks {
		blocks[i] = blocktest.Data(uint64(i), []int{10 << 10, 70 << 10}[i%2])
	}
	dir := t.TempDir() // with segments so small that each block gets its own
	disk, err := mmapdisk.Open([]string{dir}, mmapdisk.Options{Env: vfs.Env{SegmentSize: 64 << 10}}, nil)
	must(t, err)
	for i, data := range blocks {
		meta := mmapdisk.Meta{ID: fmt.Append(nil, i), Version: disk.FirstVersion() + uint64(i), Tag: uint8(blockd.DiskOnly)}
		must(t, disk.Append(t.Context(), []mmapdisk.Write{{Meta: meta, Data: data}}))
	}
	if must(t, disk.Close()); len(blocktest.Segments(t, dir)) < len(blocks) {
		t.Fatal("blocks share segments")
	}
	d := daemontest.Start(t, daemontest.After("ulimit -n 128", daemontest.Serve(t, dir)))
	var group errgroup.Group
	for reader := range readers {
		group.Go(func() error {
			transport := new(http.Transport) // stays open, and idle, until the test ends
			t.Cleanup(transport.CloseIdleConnections)
			for i := range 10 {
				n := (reader*10 + i) % len(blocks)
				if err := fetchWith(transport, d, fmt.Sprint(n), blocks[n]); err != nil {
					return fmt.Errorf("block %d: %w", n, err)
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	if stats, err := d.Client().Stats(t.Context()); err != nil || stats.Blocks != int64(len(blocks)) || strings.Contains(d.Log(), "too many open files") {
		t.Errorf("%d blocks are left, %v", stats.Blocks, err)
	}
	d.Stop()
}
