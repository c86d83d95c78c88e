package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func count(t *testing.T, o options) []string {
	var out strings.Builder
	blocktest.Must(t, run(t.Context(), o, &out))
	return sortedLines(out.String())
}

func TestCounts(t *testing.T) {
	folder := t.TempDir()
	blocktest.Must(t, os.CopyFS(folder, fstest.MapFS{
		"a":     {Data: []byte("to be, or\r\nnot_to be")},
		"b/c":   {Data: []byte("Be\xffé9be" + strings.Repeat(" or", 100_000))},
		"empty": {},
	}))
	want := sortedLines("      2 to\n      3 be\n      1 Be\n      1 not\n 100001 or\n")
	if got := count(t, options{Folder: folder, Memory: 1 << 20}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
