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
		Memory    config.Size `placeholder:"SIZE"`
		SyncEvery config.Duration
		WhenFull  config.EvictWhenFull `placeholder:"reject|evict"`
		Insecure  bool
		Replicas  *int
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
		"memory = '64\u00a0MiB'\nsync-every = '2\u00a0s'\nwhen-full = 'evict\u00a0'\ndir = 'a'",
		"memory = 67_108_864\nsync-every = '2000ms'\nwhen-full = 'evict'\ndir = 'a'",
	} {
		f, _, err := parse(t, file)
		if got := fmt.Sprint(f.Serve); err != nil || got != "{[a] 67108864 2000000000 {true} false <nil>}" {
			t.Errorf("%q: %s, %v", file, got, err)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for file, cause := range map[string]string{
		"\nmemroy = '1g'":                      `line 2: unknown key "memroy"`,
		"[serve]\nmemory = '1g'":               `line 1: unknown key "serve"`,
		"config = 'other.toml'":                `unknown key "config"`,
		"\nmemory = 1g":                        `line 2: memory: expected a size in quotes, such as "512m"`,
		"#\r\n\r\nmemory = 512\r\n":            `line 3: memory: size "512" needs a unit`,
		"memory = ['1g']":                      "line 1: memory: expected a size",
		"memory = {a = 1}":                     "line 1: memory: expected a size",
		"memory = '1g":                         "line 1: memory: expected a size",
		"memory =":                             "line 1: memory: expected a size",
		"memory: 1g":                           `line 1: expected key = "value"`,
		"memory\u00a0= '1g'":                   "line 1: memory: there is a no-break space",
		"\n\u00a0memory = '1g'":                "line 2: memory: there is a no-break space",
		"memory = '1g'\u200b":                  "line 1: memory: there is an invisible character (U+200B)",
		"memory = “1g”":                        "line 1: memory: there is a curly quote",
		`dir = "C:\data"`:                      "line 1: dir: a backslash needs single quotes",
		"\xff\xfem\x00":                        "UTF-16",
		"sync-every = 5":                       `line 1: sync-every: "5" is not a duration`,
		"sync-every = 1s":                      `line 1: sync-every: expected a duration in quotes`,
		"dir = [\n'a',\n\u00a0'b']":            "line 3: dir: there is a no-break space",
		"dir = [\n'a'\n'b']":                   "line 3: dir: expected a value in quotes, or a list",
		"dir = [\n'a']\nnonsense":              `line 3: expected key = "value"`,
		"dir = 'a'\rmemory = '1g'\r":           "line 1: dir: a line ends in a bare carriage return",
		"when-full = true":                     "line 1: when-full: expected reject|evict in quotes",
		"insecure = 'maybe'":                   "line 1: insecure: expected true or false",
		"replicas = 2.5":                       "line 1: replicas: expected a whole number",
		"sync-every = '1s'\nsync_every = '2s'": "line 2: sync_every: this is set twice",
		"memory = '1g'\nmemory = '2g'":         "line 2: memory: this is set twice",
		"force = true":                         "only for the command line",
		"dir = []":                             "empty",
		"dir = [1]":                            "line 1: dir: expected a value in quotes, or a list",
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
