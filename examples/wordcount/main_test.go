package main

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func TestCounts(t *testing.T) {
	folder := t.TempDir()
	err := os.CopyFS(folder, fstest.MapFS{
		"a":     {Data: []byte("to be, or\r\nnot_to be")},
		"b/c":   {Data: []byte("Be\xffé9be" + strings.Repeat(" or", 100_000))},
		"empty": {},
	})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := run(t.Context(), options{Folder: folder, Memory: 1 << 20}, &out); err != nil {
		t.Fatal(err)
	}
	want := sortedLines("      2 to\n      3 be\n      1 Be\n      1 not\n 100001 or\n")
	if got := sortedLines(out.String()); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]size{"16MiB": 16 << 20, "16m": 16 << 20, "1.5 G": 3 << 29, "64MB": 64e6, "2097152": 2 << 20} {
		var got size
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "much", "-1m", "1,5g", "512", "9e"} {
		if new(size).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
