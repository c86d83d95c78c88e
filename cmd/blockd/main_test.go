package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func TestMain(m *testing.M) { daemontest.Main(m) }

var must = blocktest.Must

// A user runs commands, always with the same flags and environment.
type user struct {
	t     *testing.T
	flags []string
	env   []string
}

func as(t *testing.T, flags ...string) user { return user{t: t, flags: flags} }

func (u user) run(stdin string, args ...string) daemontest.Result {
	u.t.Helper()
	cmd := daemontest.Command(u.t, append(args, u.flags...)...)
	cmd.Stdin, cmd.Env = strings.NewReader(stdin), append(cmd.Env, u.env...)
	return daemontest.Run(u.t, cmd)
}

// ok runs a command that must succeed.
func (u user) ok(stdin string, args ...string) daemontest.Result {
	u.t.Helper()
	r := u.run(stdin, args...)
	if r.Code != 0 {
		u.t.Fatalf("%q: exit %d: %s", args, r.Code, r.Stderr)
	}
	return r
}

func (u user) prints(want string, args ...string) {
	u.t.Helper()
	if got := u.ok("", args...).Stdout; got != want {
		u.t.Errorf("%q printed %.200q, want %.200q", args, got, want)
	}
}

// fails runs a command that must exit with code and one line that names cause.
func (u user) fails(code int, cause string, args ...string) {
	u.t.Helper()
	r := u.run("", args...)
	if r.Code != code || r.Stdout != "" || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, cause) {
		u.t.Errorf("%q: %+v, want exit %d and one line with %q", args, r, code, cause)
	}
}

func decode[T any](t *testing.T, r daemontest.Result) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(r.Stdout), &value))
	return value
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s has %d bytes that are not the %d stored: %v", path, len(got), len(want), err)
	}
}

// eachWay runs a test through a daemon and on a directory.
func eachWay(t *testing.T, test func(*testing.T, user)) {
	t.Run("server", func(t *testing.T) {
		test(t, as(t, "--server", daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", "16m")).URL))
	})
	t.Run("dir", func(t *testing.T) { test(t, as(t, "--dir", filepath.Join(t.TempDir(), "new"))) })
}

func TestCommandsOnBlocks(t *testing.T) {
	eachWay(t, func(t *testing.T, u user) {
		work, large := t.TempDir(), string(blocktest.Data(1, 3<<20))
		if r := u.ok(large, "put", "a/piped"); r != (daemontest.Result{}) {
			t.Errorf("put printed %+v", r)
		}
		u.ok("", "put", "a/file", writeFile(t, filepath.Join(work, "in"), "small"), "--level", "Disk", "--ttl", "7d", "--durable")
		u.ok("", "put", "b", "-", "--if-absent")
		u.fails(1, "exists", "put", "b", "--if-absent")
		u.fails(1, "put -r", "put", "b", work)
		u.fails(1, "no such file", "put", "b", filepath.Join(work, "absent"))

		u.prints(large, "get", "a/piped")
		u.prints("", "get", "a/file", filepath.Join(work, "out"))
		u.fails(1, "not found", "get", "c", filepath.Join(work, "out"))
		wantFile(t, filepath.Join(work, "out"), "small")

		u.prints("a/file\na/piped\nb\n", "ls")
		u.prints("[]\n", "ls", "c", "--json")
		info := decode[blockd.Info](t, u.ok("", "stat", "a/file", "--json"))
		listed := decode[[]blockd.Info](t, u.ok("", "ls", "a/", "--json"))
		if info.Level != blockd.DiskOnly || info.Expires.IsZero() || len(listed) != 2 || listed[0].Version != info.Version {
			t.Errorf("stat gave %+v and ls %+v", info, listed)
		}
		u.prints("           5  disk    a/file\texpires "+info.Expires.Local().Format(time.RFC3339)+"\n", "ls", "-l", "a/f")
		if left := time.Until(info.Expires); left.Round(time.Hour) != 7*24*time.Hour {
			t.Errorf("a block put for 7d expires in %v", left)
		}
		if text := u.ok("", "stat", "a/file").Stdout; !strings.Contains(text, fmt.Sprintln("version ", info.Version)) {
			t.Errorf("stat printed %q", text)
		}
		if text := u.ok("", "status").Stdout; !strings.HasPrefix(text, "blocks   3,") {
			t.Errorf("status printed %q", text)
		}

		u.prints("", "rm", "b")
		u.fails(1, "not found", "rm", "b")
		u.fails(2, "empty", "rm", "-r", "")
		u.prints(`{"deleted":2}`+"\n", "rm", "-r", "a/", "--json")
		if stats := decode[blockd.Stats](t, u.ok("", "status", "--json")); stats.Blocks != 0 || stats.MemoryLimit == 0 || stats.Heap.Limit != 0 {
			t.Errorf("status gave %+v", stats)
		}
	})
}

func TestCommandsOnTrees(t *testing.T) {
	eachWay(t, func(t *testing.T, u user) {
		from, to := t.TempDir(), t.TempDir()
		writeFile(t, filepath.Join(from, "a/b"), "content")
		must(t, os.Symlink("a", filepath.Join(from, "link\x1b[2J")))
		want := `skipped "link\x1b[2J": it is a symbolic link` + "\ncopied 1 file (7 B), skipped 1\n"
		if r := u.ok("", "put", "-r", "p/", from); r.Stdout != "" || r.Stderr != want {
			t.Errorf("put -r printed %+v", r)
		}
		u.prints(`{"files":1,"bytes":7,"skipped":0,"failed":0}`+"\n", "get", "-r", "p/", to, "--json")
		wantFile(t, filepath.Join(to, "a/b"), "content")

		u.ok("", "put", "p/../outside")
		if r := u.run("", "get", "-r", "p/", to); r.Code != 1 || !strings.Contains(r.Stderr, `skipped "p/../outside"`) {
			t.Errorf("get -r with an id that is no path: %+v", r)
		}
	})
}

func TestATreeLeavesOutTheStoresOwnDirectory(t *testing.T) {
	from := t.TempDir()
	dir := filepath.Join(from, "data")
	writeFile(t, filepath.Join(from, "file"), "content")
	check := func(u user) {
		t.Helper()
		if r := u.ok("", "put", "-r", "p/", from); !strings.Contains(r.Stderr, `skipped "data": it is the store's own directory`) {
			t.Errorf("put -r printed %+v", r)
		}
		u.ok("", "put", "-r", "q/", dir)
		u.prints("p/file\n", "ls")
	}
	check(as(t, "--dir", dir))
	check(as(t, "--server", daemontest.Start(t, daemontest.Serve(t, dir, "--memory", "16m")).URL))
}

func TestAMistakeInTheConfigFileIsNamedWithItsLine(t *testing.T) {
	for setting, want := range map[string]string{
		"listen = 7171":                    `listen: missing port or host in "7171": write "127.0.0.1:7171"`,
		"listen = 'http://127.0.0.1:7070'": `listen: "http://127.0.0.1:7070" is a URL`,
		"spark-listen = 7337":              `spark-listen: missing port or host in "7337"`,
		"sync-every = 1s":                  "sync-every: expected a duration in quotes",
		"ttl = 7d":                         "ttl: expected a duration in quotes",
		"socket-mode = 0660":               "socket-mode: expected 600|660|666 in quotes",
		"memory = true":                    "memory: expected a size in quotes",
		"memory =\u00a0'1g'":               "memory: there is a no-break space",
	} {
		file := writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), "# a comment\n"+setting)
		as(t, "--config", file).fails(2, "line 2: "+want, "serve", "--check")
	}
}

func TestBadInputGetsOneLine(t *testing.T) {
	served, spare := t.TempDir(), filepath.Join(t.TempDir(), "spare")
	d := daemontest.Start(t, daemontest.Serve(t, served, "--memory", "16m"))
	file := writeFile(t, filepath.Join(t.TempDir(), "file"), "memroy = '1g'")

	serve := as(t, "--listen", "127.0.0.1:0", "--dir", spare)
	serve.fails(2, `"lots" is not a size`, "serve", "--memory", "lots")
	serve.fails(2, "needs a unit", "serve", "--memory", "512")
	serve.fails(2, `"-1g" is negative`, "serve", "--memory", "-1g")
	serve.fails(2, "need --etcd", "serve", "--etcd-user", "me")
	serve.fails(2, "gzip", "serve", "--compress", "gzip")
	serve.fails(2, "neither first nor always", "serve", "--verify", "never")
	serve.fails(2, "--memroy", "serve", "--memroy", "1g")
	serve.fails(2, `unknown key "memroy"`, "serve", "--config", file)
	serve.fails(2, "1 MiB", "serve", "--disk", "1k")
	as(t, "--dir", spare).fails(1, "address already in use", "serve", "--listen", strings.TrimPrefix(d.URL, "http://"))
	as(t, "--listen", "127.0.0.1:0").fails(1, "not a directory", "serve", "--dir", filepath.Join(file, "below"))
	as(t, "--listen", "127.0.0.1:0").fails(1, "in use", "serve", "--dir", served)

	remote := as(t, "--server", d.URL)
	remote.fails(2, "control character", "put", "a\nb")
	remote.fails(2, "tape", "put", "a", "--level", "tape")
	remote.fails(2, "invalid option", "put", "a", "--ttl", "0")
	remote.fails(2, `"-1s" is negative`, "put", "a", "--ttl", "-1s")
	remote.fails(2, `"-1s" is negative`, "put", "a", "--ttl=-1s")
	remote.fails(2, "expected duration", "put", "a", "--ttl")
	remote.fails(2, "directory", "put", "-r", "a")
	remote.fails(2, "not both", "ls", "--dir", spare)
	as(t, "--dir", spare).fails(2, "needs a daemon", "put", "a", "--level", "memory")
	as(t, "--dir", spare).fails(1, "no store", "ls")
	as(t, "--dir", filepath.Dir(file)).fails(1, "no store", "ls")
	as(t, "--dir", served).fails(1, "--server", "ls")
	as(t).fails(2, "--dir", "check")
	if _, err := os.Stat(spare); err == nil {
		t.Error("a command that failed has created its directory")
	}
	d.Stop()
	remote.fails(1, "connection refused", "ls")
}

func TestSettingsComeFromFlagsEnvironmentAndFile(t *testing.T) {
	dirs, local := []string{t.TempDir(), t.TempDir()}, t.TempDir()
	settings := fmt.Sprintf("listen = '127.0.0.1:0'\ndir = [%q, %q]\nmemory = '16m'\ndisk = '1g'\n", dirs[0], dirs[1])
	file := writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), settings)
	cmd := daemontest.Command(t, "serve", "--config", file, "--listen", "127.0.0.1:0", "--disk", "500MB")
	cmd.Env = append(cmd.Env, "BLOCKD_MEMORY=32 MiB", "BLOCKD_DISK=2g")
	d := daemontest.Start(t, cmd)

	writeFile(t, file, settings+fmt.Sprintf("server = %q", d.URL))
	u := as(t, "--config", file)
	if s := decode[blockd.Stats](t, u.ok("", "status", "--json")); s.MemoryLimit != 32<<20 || s.DiskLimit != 500e6 || len(s.Dirs) != 2 {
		t.Errorf("status gave %+v", s)
	}
	u.env = []string{"BLOCKD_DIR=" + local}
	u.ok("", "put", "local")
	u.prints("", "ls", "--server", d.URL)
	as(t, "--dir", local).prints("local\n", "ls")
}

func TestCheckListsDamageAndThenFails(t *testing.T) {
	dir, data := t.TempDir(), blocktest.Data(1, 1<<20)
	u := as(t, "--dir", dir)
	u.ok(string(data), "put", "victim")
	u.ok("sound", "put", "bystander")
	u.prints("", "check")
	blocktest.Flip(t, dir, data, 900_000)
	if r := u.run("", "check"); r.Code != 1 || !strings.Contains(r.Stdout, `"victim"`) || strings.Contains(r.Stdout, "bystander") {
		t.Errorf("check: %+v", r)
	}
	r := u.run("", "check", "--json")
	if report := decode[blockd.CheckReport](t, r); r.Code != 1 || len(report.Damage) != 1 || report.Damage[0].ID != "victim" {
		t.Errorf("check --json: %+v", r)
	}
}
