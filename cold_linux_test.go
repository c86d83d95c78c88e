//go:build system

package blockd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/server"
)

// These tests count what the process has read from a device, so the temporary directory
// has to be on one.

func bytesFetched(t testing.TB) int {
	self, err := procfs.Self()
	blocktest.Must(t, err)
	counts, err := self.IO()
	blocktest.Must(t, err)
	return int(counts.ReadBytes)
}

// fetchedBy returns what work fetches, with all that it leaves to the background.
func fetchedBy(t testing.TB, work func()) int {
	before := bytesFetched(t)
	work()
	for last := -1; last != bytesFetched(t); time.Sleep(20 * time.Millisecond) {
		last = bytesFetched(t)
	}
	return bytesFetched(t) - before
}

// newColdRig returns a store on real files whose scrub never starts.
func newColdRig(t *testing.T, options blockd.Options) *rig {
	options.Memory = 128 << 20
	return newRig(t, options, realFiles, func(r *rig) { r.env.Tick = time.Hour })
}

// evict takes the segments out of the page cache, and out of the store's mappings first.
func (r *rig) evict() {
	self, err := procfs.Self()
	r.must(err)
	mappings, err := self.ProcMaps()
	r.must(err)
	for _, m := range mappings {
		if strings.HasPrefix(m.Pathname, r.dir) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED)
		}
	}
	for _, path := range blocktest.Segments(r.t, r.dir) {
		f, err := os.Open(path)
		r.must(err)
		r.must(errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()))
	}
}

// shrinkable returns a block that a codec takes a quarter off.
func shrinkable(size int) []byte {
	data := blocktest.Data(1, size)
	for at := 0; at < size; at += 4 << 10 {
		clear(data[at:][:1<<10])
	}
	return data
}

// A way reads n bytes from offset off of a block of the given size.
type way func(id string, off, n, size int64) ([]byte, error)

// waysToRead serves the store, and returns all ways to read from it. Those whose names
// begin with "whole" cannot read a part.
func waysToRead(t *testing.T, store *blockd.Store) map[string]way {
	ctx, stop := context.WithCancel(t.Context())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	blocktest.Must(t, err)
	served := make(chan error)
	go func() { served <- server.Serve(ctx, listener, store, server.Options{}) }()
	url := "http://" + listener.Addr().String()
	native, err := client.Dial(ctx, url, client.Options{})
	blocktest.Must(t, err)
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	t.Cleanup(func() {
		native.Close()
		stop()
		<-served
	})

	opened := func(read func(b *blockd.Block, p []byte, off int64) error) way {
		return func(id string, off, n, _ int64) ([]byte, error) {
			block, err := store.Get(ctx, id)
			if err != nil {
				return nil, err
			}
			p := make([]byte, n)
			return p, errors.Join(read(block, p, off), block.Close())
		}
	}
	viewed := func(view func(context.Context, string, func([]byte) error, ...blockd.ReadOption) error) way {
		return func(id string, _, _, _ int64) (data []byte, err error) {
			err = view(ctx, id, func(b []byte) error { data = bytes.Clone(b); return nil })
			return data, err
		}
	}
	return map[string]way{
		"whole View":        viewed(store.View),
		"whole native View": viewed(native.View),
		"ReadAt": opened(func(b *blockd.Block, p []byte, off int64) error {
			_, err := b.ReadAt(p, off)
			return err
		}),
		"Read": opened(func(b *blockd.Block, p []byte, off int64) error {
			_, err := b.Seek(off, io.SeekStart)
			for ; len(p) > 0 && err == nil; p = p[1<<10:] {
				_, err = io.ReadFull(b, p[:1<<10])
			}
			return err
		}),
		"WriteRangeTo": opened(func(b *blockd.Block, p []byte, off int64) error {
			_, err := b.WriteRangeTo(bytes.NewBuffer(p[:0]), off, int64(len(p)))
			return err
		}),
		"HTTP": func(id string, off, n, size int64) ([]byte, error) { // which uses sendfile where it can
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/v1/blocks/"+id, nil)
			if err != nil {
				return nil, err
			}
			if n < size {
				request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", off, off+n-1))
			}
			reply, err := web.Do(request)
			if err != nil {
				return nil, err
			}
			defer reply.Body.Close()
			return io.ReadAll(reply.Body)
		},
		"native Fetch": func(id string, off, n, _ int64) (data []byte, err error) {
			for result, failure := range native.Fetch(ctx, []client.Range{{ID: id, Offset: off, Length: n}}, client.FetchOptions{}) {
				data, err = bytes.Clone(result.Bytes), failure
			}
			return data, err
		},
	}
}

func TestAColdReadFetchesLittleMoreThanItReads(t *testing.T) {
	for coding, options := range map[string]blockd.Options{
		"plain": {}, "compressed": {Compression: blockd.CompressionS2}, "encrypted": {Key: make([]byte, 32)},
	} {
		for _, c := range []struct{ blocks, size, off, n, most int }{
			{400, 4 << 10, 0, 4 << 10, 32 << 10},
			{20, 1 << 20, 0, 1 << 20, 112 << 20 / 100},
			{2, 32 << 20, 9<<20 - 1<<10, 4 << 10, 256 << 10}, // across two chunks
		} {
			t.Run(fmt.Sprintf("%s/%d of %d", coding, c.n, c.size), func(t *testing.T) {
				r, data := newColdRig(t, options), shrinkable(c.size)
				for i := range c.blocks {
					r.must(r.Put(t.Context(), fmt.Sprint(i), data, straightToDisk))
				}
				r.must(r.Put(t.Context(), "warm", data[:4<<10], straightToDisk))
				r.reopen()
				ways := waysToRead(t, r.Store)
				var turn int
				for name, read := range ways {
					if c.n < c.size && strings.HasPrefix(name, "whole") {
						continue
					}
					for _, when := range []string{"unverified", "verified earlier"} {
						// Each takes other bytes, as the kernel may hold on to pages that it has sent.
						turn++
						block, off := fmt.Sprint(turn*31%c.blocks), c.off
						if c.n < c.size {
							off += turn << 20
						}
						if when == "verified earlier" {
							_, err := ways["ReadAt"](block, int64(off), int64(c.n), int64(c.size))
							r.must(err)
						}
						r.evict()
						for range 300 {
							r.must(r.View(t.Context(), "warm", func([]byte) error { return nil }))
						}
						fetched := fetchedBy(t, func() {
							if got, err := read(block, int64(off), int64(c.n), int64(c.size)); err != nil || !bytes.Equal(got, data[off:][:c.n]) {
								t.Fatalf("%s gave %d bytes and %v", name, len(got), err)
							}
						})
						if fetched < c.n/2 || fetched > c.most {
							t.Errorf("%s, %s: fetched %d bytes, want %d to %d", name, when, fetched, c.n/2, c.most)
						}
					}
				}
			})
		}
	}
}

func TestAReloadFetchesOnlyABlockThatIsBeingRead(t *testing.T) {
	r := newColdRig(t, blockd.Options{})
	for _, size := range []int{4 << 10, 1 << 20, 32 << 20} {
		for i := range 3 {
			r.put(fmt.Sprint(size, "/", i), size)
		}
	}
	r.reopen()
	ways := waysToRead(t, r.Store)
	for _, c := range []struct {
		way           string
		size, n, most int
		comesBack     bool
	}{
		{"whole View", 4 << 10, 4 << 10, 32 << 10, true},
		{"HTTP", 1 << 20, 1 << 20, 112 << 20 / 100, true},
		{"ReadAt", 32 << 20, 4 << 10, 256 << 10, false},
	} {
		id, before := fmt.Sprint(c.size, "/1"), r.Stats().Reloads
		for range 200 {
			r.evict()
			fetched := fetchedBy(t, func() {
				_, err := ways[c.way](id, 0, int64(c.n), int64(c.size))
				r.must(err)
			})
			if fetched > c.most {
				t.Fatalf("%d bytes of %s fetched %d", c.n, id, fetched)
			}
			if r.Stats().Reloads > before || !c.comesBack && r.Stats().DiskHits > 20 {
				break
			}
		}
		if cameBack := r.Stats().Reloads > before; cameBack != c.comesBack {
			t.Errorf("%s came back to memory: %t", id, cameBack)
		}
	}
}

func TestRandomReadsAreNotTakenForScans(t *testing.T) {
	const blocks, size = 96, 1 << 20
	r := newColdRig(t, blockd.Options{})
	r.putMany("", blocks, size)
	r.reopen()
	r.evict()
	fetched := fetchedBy(t, func() {
		for i := range blocks / 2 {
			r.must(r.read(fmt.Sprint(i * 37 % blocks)))
		}
	})
	if each := fetched / (blocks / 2); each > size*112/100 {
		t.Errorf("a read fetched %d bytes", each)
	}
}

// wantFetched waits for the background to have fetched at least so much since before.
func wantFetched(t *testing.T, before, least, most int) {
	t.Helper()
	for start := time.Now(); bytesFetched(t)-before < least && time.Since(start) < 5*time.Second; {
		time.Sleep(time.Millisecond)
	}
	fetchedBy(t, func() {})
	if fetched := bytesFetched(t) - before; fetched < least || fetched > most {
		t.Errorf("fetched %d bytes, want %d to %d", fetched, least, most)
	}
}

func TestScansAreReadAheadAcrossSegments(t *testing.T) {
	const segment = 16 << 20
	for _, size := range []int{4 << 10, 1 << 20, 4 << 20} { // the last have a file each
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			r := newColdRig(t, blockd.Options{})
			r.putMany("", 3*segment/size, size)
			r.reopen()
			for range 2 { // The second time, all has been verified.
				r.evict()
				before := bytesFetched(t)
				for i := range segment / size {
					r.must(r.read(fmt.Sprint(i)))
				}
				wantFetched(t, before, segment+4<<20, segment+10<<20)
			}
		})
	}
}

func TestAStreamIsReadAheadUnlessItsReaderDoesThat(t *testing.T) {
	r := newColdRig(t, blockd.Options{})
	r.put("a", 32<<20, straightToDisk)
	r.put("b", 32<<20, straightToDisk)
	r.reopen()
	r.evict()
	for _, c := range []struct {
		id                 string
		asked, least, most int
	}{{"a", 0, 12 << 20, 17 << 20}, {"b", 9 << 20, 9 << 20, 11 << 20}} {
		before := bytesFetched(t)
		block, err := r.Get(t.Context(), c.id)
		r.must(err)
		(*backend.Block[blockd.Info])(block).Prefetch(0, int64(c.asked))
		_, err = io.CopyN(io.Discard, block, 8<<20)
		r.must(errors.Join(err, block.Close()))
		wantFetched(t, before, c.least, c.most)
	}
}

func TestPrefetchFetchesItsBlocksAndNoOthers(t *testing.T) {
	const blocks, size = 400, 64 << 10
	r := newColdRig(t, blockd.Options{})
	r.putMany("", blocks, size)
	r.reopen()
	r.evict()
	var ids []string
	for i := range blocks {
		if i < 100 || i%4 == 0 { // neighbours, and scattered ones
			ids = append(ids, fmt.Sprint(i))
		}
	}
	before := bytesFetched(t)
	r.must(r.Prefetch(t.Context(), ids...))
	wantFetched(t, before, len(ids)*size, len(ids)*(size+8<<10))
	fetched := fetchedBy(t, func() {
		for i := range ids {
			r.must(r.read(ids[i*37%len(ids)]))
		}
	})
	if fetched > 0 {
		t.Errorf("the reads still fetched %d bytes", fetched)
	}

	r.evict()
	before = bytesFetched(t)
	r.LimitPrefetch(1 << 20)
	r.must(r.Prefetch(t.Context(), ids...))
	wantFetched(t, before, 1<<20, 1<<20+8<<10)
}
