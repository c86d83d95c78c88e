//go:build system

package main

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/usage"
)

// A daemon that stalled others would let them work only before and after the sum, which is
// far too short for so many rounds.
func TestDuAtFullScaleStallsNobody(t *testing.T) {
	const teams, each, leastRounds = 10, 1_000_000, 200
	dir := t.TempDir()
	store := blocktest.Open(t, dir, blockd.Options{Memory: 64 << 20})
	for i := range teams * each {
		must(t, store.Put(t.Context(), fmt.Sprintf("big/%d/%06d", i/each, i%each), []byte{1}))
	}
	must(t, store.Close())
	d := daemontest.Start(t, daemontest.Serve(t, dir, "--memory", "64m"))
	c := d.Client()

	var printed bytes.Buffer
	du, ended := daemontest.Command(t, "du", "big/", "--json", "--server", d.URL), make(chan error, 1)
	du.Stdout = &printed
	must(t, du.Start())
	go func() { ended <- du.Wait() }()
	rounds := 0
	for ; len(ended) == 0; rounds++ {
		must(t, c.Put(t.Context(), fmt.Sprint("big/new", rounds), nil)) // into the tree that is being read
		must(t, c.View(t.Context(), fmt.Sprintf("big/3/%06d", rounds), func([]byte) error { return nil }))
		if status, body := ask(t, d, "", "GET", "/v1/usage?prefix=big/7/00000"); status != 200 {
			t.Fatalf("a small sum got %d %s", status, body)
		}
	}
	must(t, <-ended)
	report := decode[usage.Report](t, daemontest.Result{Stdout: printed.String()})
	if report.Bytes != teams*each || len(report.Prefixes) != teams || report.Prefixes[teams-1].Blocks != each {
		t.Errorf("du printed %s", &printed)
	}
	if t.Logf("%d rounds", rounds); rounds < leastRounds {
		t.Errorf("another caller got through only %d rounds meanwhile", rounds)
	}
}
