//go:build system

package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/net/client"
)

var soak = flag.Duration("soak", 20*time.Second, "how long the soak lasts")

// pattern is what all of the soak's blocks begin with.
var pattern = blocktest.Data(1, 8<<20)

// mixedLoad makes random calls, on both protocols, with a new connection for each round.
func mixedLoad(ctx context.Context, d *daemontest.Daemon, random *rand.Rand) error {
	c, err := client.Dial(ctx, d.URL, client.Options{})
	if err != nil {
		return err
	}
	defer c.Close()
	web := &http.Client{Transport: new(http.Transport)}
	defer web.CloseIdleConnections()
	verify := func(b []byte) error {
		if !bytes.HasPrefix(pattern, b) {
			return errors.New("wrong bytes")
		}
		return nil
	}
	for i := 0; i < 200 && (err == nil || errors.Is(err, blockd.ErrNotFound)); i++ {
		n := int(math.Pow(5000, random.Float64()))
		id, data := fmt.Sprintf("%d/%d", n/20, n), pattern[:int(math.Pow(float64(len(pattern)), random.Float64()))]
		switch random.IntN(12) {
		case 0, 1, 2:
			err = c.Put(ctx, id, data, blockd.WithLevel(blockd.Level(random.IntN(3))))
		case 3:
			err = c.Put(ctx, id, data, []blockd.PutOption{blockd.Durable(), blockd.WithTTL(time.Second)}[i%2])
		case 4:
			if i == 0 {
				_, err = c.DeletePrefix(ctx, fmt.Sprint(n/20, "/"))
			} else {
				err = c.Delete(ctx, id)
			}
		case 5: // an upload that is given up
			var w *blockd.Writer
			if w, err = c.Create(ctx, id); err == nil {
				_, err = w.Write(data)
				w.Close()
			}
		case 6, 7, 8:
			method, body := http.MethodGet, io.Reader(nil)
			if i%3 == 0 {
				method, body = http.MethodPut, bytes.NewReader(data)
			}
			request, _ := http.NewRequestWithContext(ctx, method, d.URL+"/v1/blocks/"+id, body)
			var reply *http.Response
			if reply, err = web.Do(request); err == nil {
				data, err = io.ReadAll(reply.Body)
				if reply.Body.Close(); err == nil && reply.StatusCode != http.StatusNotFound {
					err = verify(data) // as an error's text does not
				}
			}
		default:
			err = c.View(ctx, id, verify)
		}
	}
	return err
}

func gauges(t *testing.T, d *daemontest.Daemon) map[string]float64 {
	reply, err := d.HTTP().Get(d.URL + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	must(t, err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	must(t, err)
	found := map[string]float64{}
	wanted := regexp.MustCompile(`(?m)^(RssAnon|process_open_fds|go_goroutines|blockd_disk_allocated_bytes):?\s+(\S+)`)
	for _, match := range wanted.FindAllStringSubmatch(string(page)+string(status), -1) {
		found[match[1]], err = strconv.ParseFloat(match[2], 64)
		must(t, err)
	}
	if len(found) != 4 {
		t.Fatalf("found only %v", found)
	}
	return found
}

func TestASoakLeavesEverythingFlat(t *testing.T) {
	serve := daemontest.Serve(t, t.TempDir(), "--disk", "256m", "--when-full", "evict")
	d := serveWithin(t, daemontest.After(daemontest.MemoryCgroup(t, 256<<20), serve), 32<<20)
	ctx, cancel := context.WithTimeout(t.Context(), *soak)
	var load sync.WaitGroup
	defer load.Wait()
	defer cancel()
	for worker := range uint64(8) {
		load.Go(func() {
			for random := rand.New(rand.NewPCG(worker, 0)); ctx.Err() == nil; {
				if err := mixedLoad(ctx, d, random); err != nil && ctx.Err() == nil && !errors.Is(err, blockd.ErrNotFound) {
					t.Error(err)
					return
				}
			}
		})
	}
	samples := map[string][]float64{}
	for ; ctx.Err() == nil; time.Sleep(*soak / 200) {
		for name, value := range gauges(t, d) {
			samples[name] = append(samples[name], value)
		}
	}
	for name, values := range samples {
		var medians []float64
		for quarter := range slices.Chunk(values[len(values)%4:], len(values)/4) {
			medians = append(medians, slices.Sorted(slices.Values(quarter))[len(quarter)/2])
		}
		// The first quarter fills the store.
		if t.Logf("%s by quarter: %.0f", name, medians); medians[3] > 1.3*medians[1]+10 {
			t.Errorf("%s grows", name)
		}
	}
	load.Wait()
	s, err := d.Client().Stats(t.Context())
	if t.Logf("%d puts, %d reads, %d evictions, %d compactions", s.Puts, s.MemoryHits+s.DiskHits, s.Evicted, s.Compactions); err != nil || s.Spills == 0 {
		t.Errorf("nothing was spilled, or: %v", err)
	}
	d.Stop()
}
