package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd/internal/app/config"
)

type flags struct {
	Config string
	Serve  struct {
		Dir       config.Dirs `default:"data"`
		Memory    config.Size
		SyncEvery config.Duration
		WhenFull  config.EvictWhenFull
	} `cmd:""`
	Other struct {
		Server string
		Force  bool `env:"-"`
	} `cmd:""`
}

func parse(t *testing.T, file string, args ...string) (*flags, *kong.Context, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "blockd.toml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("BLOCKD_CONFIG", path)
	var f flags
	ctx, err := kong.Must(&f, config.Sources()).Parse(append([]string{"serve"}, args...))
	return &f, ctx, err
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	check := func(want string, source config.Source, file string, args ...string) {
		t.Helper()
		f, ctx, err := parse(t, file, args...)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%q", f.Serve.Dir); got != want || config.SourceOf(ctx, "dir") != source {
			t.Errorf("got %s from %d, want %s from %d", got, config.SourceOf(ctx, "dir"), want, source)
		}
	}
	const file = `dir = ["a", "b"]`
	check(`["data"]`, config.Default, "")
	check(`["a" "b"]`, config.File, file)
	t.Setenv("BLOCKD_DIR", "c,d")
	check(`["c,d"]`, config.Environment, file)
	check(`["e" "f"]`, config.CommandLine, file, "--dir", "e", "--dir=f")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, file := range []string{
		"memory = '64m'\nsync-every = '2s'\nwhen-full = 'evict'\ndir = 'a'\nserver = 'for another command'\n",
		"\ufeff# a comment\r\nMemory = \" 64 MiB \"\r\nsync_every = '2 S'\r\n\r\nWHEN-FULL = 'Evict'\r\ndir = ['a']",
		"memory = 67_108_864\nsync-every = '2000ms'\nwhen-full = 'evict'\ndir = 'a'",
	} {
		f, _, err := parse(t, file)
		if got := fmt.Sprint(f.Serve); err != nil || got != "{[a] 67108864 2000000000 {true}}" {
			t.Errorf("%q: %s, %v", file, got, err)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for file, cause := range map[string]string{
		"memroy = '1g'":                        `unknown key "memroy"`,
		"[serve]\nmemory = '1g'":               `unknown key "serve"`,
		"config = 'other.toml'":                `unknown key "config"`,
		"\nmemory = 1g":                        "line 2",
		"memory = 512":                         "needs a unit",
		"memory = ['1g']":                      "not a list",
		"memory = {a = 1}":                     "takes a string",
		"sync-every = 5":                       "not a duration",
		"when-full = true":                     "neither reject nor evict",
		"sync-every = '1s'\nsync_every = '2s'": "twice",
		"force = true":                         "only for the command line",
		"dir = []":                             "empty",
		"dir = [1]":                            "not a string",
		strings.Repeat("#\n", 1<<20):           "larger than",
	} {
		if _, _, err := parse(t, file); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q: %v, want %q", file, err, cause)
		}
	}
}

func TestSizes(t *testing.T) {
	const refused = -1
	for text, want := range map[string]config.Size{
		"64m": 64 << 20, "64M": 64 << 20, " 64 MiB ": 64 << 20, "64Mi": 64 << 20, "1g": 1 << 30, "1.5 G": 3 << 29, "2t": 2 << 40,
		"512k": 512 << 10, "64MB": 64e6, "0.5gb": 5e8, "100b": 100, "67108864": 64 << 20, "0": 0,
		"": refused, "512": refused, "0.5": refused, "1,5g": refused, "-1g": refused, "g": refused, "1x": refused,
		"1g1m": refused, "8e": refused, "99999999999999999999": refused,
	} {
		got := config.Size(refused)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q: %d, %v; want %d", text, got, err, want)
		}
	}
}
