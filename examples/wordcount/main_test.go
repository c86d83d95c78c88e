package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/gotool"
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

func TestACopyWorksInAModuleOfItsOwn(t *testing.T) {
	const blockd = "github.com/blockd/blockd"
	root, err := gotool.Root()
	blocktest.Must(t, err)
	module, folder := t.TempDir(), t.TempDir()
	blocktest.Must(t, os.CopyFS(module, os.DirFS(".")))
	// With blockd's own requirements, the build has nothing to download.
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		blocktest.Must(t, err)
		blocktest.Must(t, os.WriteFile(filepath.Join(module, name), content, 0o600))
	}
	_, err = gotool.Run(nil, "mod", "edit", "-C", module, "-module", "example.com/wordcount", "-require", blockd+"@v0.0.0", "-replace", blockd+"="+root)
	blocktest.Must(t, err)

	blocktest.Must(t, os.WriteFile(filepath.Join(folder, "text"), []byte("copy copy"), 0o600))
	out, err := gotool.Run(nil, "run", "-C", module, ".", "--memory", "16m", folder)
	if err != nil || out != "2 copy" {
		t.Errorf("it printed %q: %v", out, err)
	}
}
