package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

// logs waits until the daemon's log has all of some texts.
func logs(t *testing.T, d *daemontest.Daemon, texts ...string) {
	t.Helper()
	for _, text := range texts {
		blocktest.Eventually(t, "the log has "+text, func() bool { return strings.Contains(d.Log(), text) })
	}
}

func TestSIGHUPAppliesWhatItCanAndNamesTheRest(t *testing.T) {
	file := writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), "memory = '32m'\ndisk = '64m'\nwhen-full = 'evict'\nquota = ['gone/=1m', 'a/=8m']")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--config", file))
	c, data := d.Client(), blocktest.Data(1, 64<<10)
	for i := range 100 {
		must(t, c.Put(t.Context(), fmt.Sprint("a/", i), data))
		must(t, c.Put(t.Context(), fmt.Sprint("b/", i), data))
	}
	reload := func(settings string) blockd.Stats {
		t.Helper()
		before := strings.Count(d.Log(), "what=settings")
		writeFile(t, file, settings)
		d.Signal(syscall.SIGHUP)
		blocktest.Eventually(t, "the daemon reloads", func() bool { return strings.Count(d.Log(), "what=settings") > before })
		return decode[blockd.Stats](t, as(t, "--server", d.URL).ok("", "status", "--json"))
	}
	summary := func(s blockd.Stats) string {
		text := fmt.Sprint(s.MemoryLimit>>20, s.DiskLimit>>20, s.Blocks)
		for _, q := range s.Quotas {
			text += fmt.Sprintf(" %s%d", q.Prefix, q.Blocks)
		}
		return text
	}

	const good = "memory = '8m'\ndisk = '32m'\nmax-block-size = '1m'\nquota = ['a/=1m', 'b/=2m']\nwhen-full = 'evict'\n"
	const want = "8 32 48 a/16 b/32"
	if s := reload(good + "compress = 'zstd'\nlisten = '127.0.0.1:1'"); summary(s) != want || s.MemoryUsed > 8<<20 {
		t.Errorf("got %s with %d bytes in memory, want %s", summary(s), s.MemoryUsed, want)
	}
	blocktest.WantError(t, c.Put(t.Context(), "large", make([]byte, 2<<20)), blockd.ErrDiskFull)
	logs(t, d, `needs a restart" setting=compress`, `overrides the config file" setting=listen`)
	u := as(t, "--server", d.URL)
	wantStatus(t, u, "notice   These settings have changed in the config file, and are not in force: compress.")

	for settings, cause := range map[string]string{"memory = 1g": "line 1: memory: expected a size", "quota = ['a=1m', 'ab=1m']": "overlap"} {
		if got := summary(reload(settings)); got != want || !strings.Contains(d.Log(), cause) {
			t.Errorf("after %q the daemon has %s", settings, got)
		}
		wantStatus(t, u, "warning  The config file could not be reloaded")
	}
	if got := summary(reload(strings.Replace(good, "32m", "1m", 1))); got != want {
		t.Errorf("after a limit that is too small the daemon has %s", got)
	}
	logs(t, d, `cannot apply a setting" setting=disk`)
	wantStatus(t, u, "warning  The last reload could not apply these settings: disk.")
	reload(good)
	wantMetrics(t, d, `problems{severity="warning"} 0`)

	writeFile(t, file, good+"log-level = 'warn'\ncompress = 's2'\nverify = 'always'")
	d.Signal(syscall.SIGHUP)
	logs(t, d, "setting=verify")
	if d.Stop(); strings.Contains(d.Log(), "msg=saving") {
		t.Error("the log's level has not changed")
	}
}

func TestAUsersFileThatCannotBeReloadedIsAProblemUntilItIsMended(t *testing.T) {
	users := filepath.Join(t.TempDir(), "users.toml")
	token := addUser(t, users, "root", "--admin")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users))
	sound, err := os.ReadFile(users)
	must(t, err)
	for _, step := range [][2]string{{string(sound) + "[[", "warning  Reloading users has failed"}, {string(sound), "Nothing is wrong."}} {
		must(t, os.Rename(writeFile(t, users+".new", step[0]), users))
		blocktest.Eventually(t, "status says "+step[1], func() bool {
			return strings.Contains(as(t, "--server", d.URL, "--token", token).ok("", "status").Stdout, step[1])
		})
	}
}

func TestAQuotaThatRefusesIsLoweredAndRaisedAndCountsAgainAfterAKill(t *testing.T) {
	dir, file := t.TempDir(), writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), "")
	d := daemontest.Start(t, daemontest.Serve(t, dir, "--config", file))
	u, block := as(t, "--server", d.URL), writeFile(t, filepath.Join(t.TempDir(), "block"), strings.Repeat("x", 1024))
	setQuota := func(quota, shown string) {
		t.Helper()
		writeFile(t, file, fmt.Sprintf("quota = [%q]", quota))
		d.Signal(syscall.SIGHUP)
		blocktest.Eventually(t, "status says "+shown, func() bool { return strings.Contains(u.ok("", "status").Stdout, shown) })
	}
	for _, id := range []string{"q/1", "q/2", "q/3"} {
		u.ok("", "put", id, block, "--durable")
	}
	setQuota("q/=2k", "q/: 3.0 KiB of 2.0 KiB in 3 blocks")
	u.fails(1, "quota", "put", "q/4", block)
	setQuota("q/=4k:1d", "q/: 3.0 KiB of 4.0 KiB in 3 blocks")
	u.ok("", "put", "q/4", block, "--durable")

	d.Kill()
	u = as(t, "--server", daemontest.Start(t, daemontest.Serve(t, dir, "--config", file)).URL)
	wantStatus(t, u, "q/: 4.0 KiB of 4.0 KiB in 4 blocks")
	u.fails(1, "quota", "put", "q/5", block)
	for id, expires := range map[string]bool{"q/3": false, "q/4": true} {
		if info := decode[blockd.Info](t, u.ok("", "stat", id, "--json")); info.Expires.IsZero() == expires {
			t.Errorf("%s expires at %v", id, info.Expires)
		}
	}
}

func TestCheckingTheSettingsChangesNothing(t *testing.T) {
	work := t.TempDir()
	running := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	check := func(settings string) user {
		return as(t, "--check", "--dir", work+"/store", "--config", writeFile(t, work+"/blockd.toml", settings))
	}
	check(fmt.Sprintf("listen = %q\naccess-log = %q", strings.TrimPrefix(running.URL, "http://"), work+"/log")).ok("", "serve")
	for settings, cause := range map[string]string{
		"\nttl = 'soon'":             "line 2: ttl", // serve has no use for it
		"disk = '1k'":                "too small",
		"quota = ['a=1g', 'ab=1g']":  "overlap",
		"users = '/absent/users'":    "no such file",
		"access-log = '/absent/log'": "--access-log",
		"access-log = '.'":           "is a directory",
		"socket = '.'":               "is not a socket",
		"listen = ':7070'":           "--users, or else --insecure",
		"listen = 7070":              "missing port",
		"replicas = 2":               "need --etcd",
	} {
		check(settings).fails(2, cause, "serve")
	}
	const node = "etcd = ['127.0.0.1:1']\n"
	check(node+"node = 'A'\nrestart-grace = '1m'\ninsecure = true\nlisten = ':7070'\nadvertise = 'a.example:7070'").ok("", "serve")
	for settings, cause := range map[string]string{
		"node = 'a/b'":                  "is no name",
		"advertise = 'ftp://a.example'": "looks like",
		"listen = ':7070'\ninsecure = true\nlog-level = 'error'": "give an address to advertise",
	} {
		check(node+settings).fails(2, cause, "serve")
	}
	check("").fails(2, "given twice", "serve", "--dir", work+"/store/")
	check("").fails(2, "not a directory", "serve", "--dir", work+"/blockd.toml")
	if entries, err := os.ReadDir(work); err != nil || len(entries) != 1 {
		t.Errorf("the checks have left %v, %v", entries, err)
	}
}
