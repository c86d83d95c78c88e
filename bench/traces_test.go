package main

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func parse(t *testing.T, text string) (trace, error) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write([]byte(text))
	blocktest.Must(t, err)
	blocktest.Must(t, w.Close())
	path := filepath.Join(t.TempDir(), "t.txt.gz")
	blocktest.Must(t, os.WriteFile(path, zipped.Bytes(), 0o600))
	return readTrace(path)
}

func TestReadTrace(t *testing.T) {
	got, err := parse(t, "\ufeffa 100\r\n\r\n b\t300 \na 100\na 600")
	blocktest.Must(t, err)
	if !slices.Equal(got.requests, []int{0, 1, 0, 2}) || !slices.Equal(got.sizes, []int{100, 300, 600}) {
		t.Fatalf("got %+v", got)
	}
	blocktest.Must(t, got.fit(10))
	if got.capacity != 100<<18 || got.sizes[1] != 300<<18 {
		t.Errorf("fitted to %+v", got)
	}
	for text, want := range map[string]string{"": "no requests", "a 1\n7": ":2:", "a -1": ":1:", "a 0": ":1:", "a b 1": ":1:"} {
		if _, err := parse(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestLRU(t *testing.T) {
	// The two repeats of 0 hit, 2 displaces 1, and 3 never fits.
	replay := trace{requests: []int{0, 1, 0, 2, 3, 0, 1, 3}, sizes: []int{4, 4, 4, 9}, capacity: 8}
	got, err := replay.throughLRU(nil)
	if err != nil || got[hitShare] != 25 {
		t.Errorf("got %v, %v; want 25%%", got, err)
	}
}
