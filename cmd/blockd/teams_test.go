package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/usage"
)

// ask makes a request over HTTP, with a token unless that is empty.
func ask(t *testing.T, d *daemontest.Daemon, token, method, path string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, d.URL+path, nil)
	must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	reply, err := d.HTTP().Do(request)
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	return reply.StatusCode, string(text)
}

func TestAQuotaKeepsOneTeamFromEvictingAnother(t *testing.T) {
	settings := writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), `quota = ["greedy/ = 8 MiB : 7d", "modest/=4m"]`)
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", "8m", "--disk", "32m", "--when-full", "evict", "--config", settings))
	c, data := d.Client(), blocktest.Data(1, 64<<10)
	for i := range 50 {
		must(t, c.Put(t.Context(), fmt.Sprint("modest/", i), data))
	}
	for i := range 1500 { // three times the disk
		must(t, c.Put(t.Context(), fmt.Sprint("greedy/", i), data))
	}
	u := as(t, "--server", d.URL)
	report := decode[usage.Report](t, u.ok("", "du", "--json"))
	if got := fmt.Sprint(report.Prefixes); got != "[{greedy/ {128 8388608}} {modest/ {50 3276800}}]" {
		t.Errorf("the teams hold %s", got)
	}
	if info := decode[blockd.Info](t, u.ok("", "stat", "greedy/1499", "--json")); time.Until(info.Expires).Round(time.Hour) != 7*24*time.Hour {
		t.Errorf("a block under the quota expires at %v", info.Expires)
	}
}

func TestAFullQuotaRefusesAndABadOneIsNamed(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--quota", "a=b/=1k", "--quota", "c/=1g"))
	u := as(t, "--server", d.URL)
	u.ok(strings.Repeat("x", 1000), "put", "a=b/1")
	u.fails(1, `quota of "a=b/"`, "put", "a=b/2", writeFile(t, filepath.Join(t.TempDir(), "file"), strings.Repeat("x", 100)))
	u.ok("x", "put", "c/1")

	serve := as(t, "--listen", "127.0.0.1:0", "--dir", t.TempDir())
	for quota, cause := range map[string]string{
		"a/": "write PREFIX=SIZE", "=1g": "write PREFIX=SIZE", "a/=100": "needs a unit", "a/=1g:soon": "not a duration",
		"a/=0": "must be positive", "a/=1g,b/=1g": "repeat the flag", "x/y/=1g": "overlap",
	} {
		serve.fails(2, cause, "serve", "--quota", "x/=1g", "--quota", quota)
	}
}

func TestDu(t *testing.T) {
	eachWay(t, func(_ *testing.T, u user) {
		for id, size := range map[string]int{"a/1": 1, "a/b/1": 2048, "a/b/c/1": 1024, "a+ &/1": 5000, "loose": 7} {
			u.ok(strings.Repeat("x", size), "put", id)
		}
		u.prints(`     SIZE     BLOCKS  PREFIX
  4.9 KiB          1  a+ &/
  3.0 KiB          3  a/
      7 B          1  (other blocks)
  7.9 KiB          5  (total of all)
`, "du")
		u.prints(`{"blocks":3,"bytes":3073,"prefixes":[{"prefix":"a/b/","blocks":2,"bytes":3072}]}`+"\n", "du", "a/", "--json")
		u.prints(`{"blocks":1,"bytes":5000,"prefixes":[]}`+"\n", "du", "a+ &/", "--json")
	})
}

func TestUsageCountsOnlyWhatTheCallerMayView(t *testing.T) {
	users := filepath.Join(t.TempDir(), "users.toml")
	admin, limited := addUser(t, users, "root", "--admin"), addUser(t, users, "ann", "--view", "teams/a/")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users))
	for _, id := range []string{"teams/a/1", "teams/b/1", "secret/1"} {
		as(t, "--server", d.URL, "--token", admin).ok("x", "put", id)
	}
	const want = `{"blocks":1,"bytes":1,"prefixes":[{"prefix":"teams/a/","blocks":1,"bytes":1}]}` + "\n"
	ann := as(t, "--server", d.URL, "--token", limited)
	ann.prints(want, "du", "teams/", "--json")
	ann.fails(1, `may not view "secret/"`, "du", "secret/")
	if _, body := ask(t, d, limited, "GET", "/v1/usage?prefix=teams/"); body != want {
		t.Errorf("over HTTP: %s", body)
	}
	for token, want := range map[string]int{limited: 403, "": 401, admin: 200} {
		if status, body := ask(t, d, token, "GET", "/v1/usage?prefix=secret/"); status != want || !json.Valid([]byte(body)) {
			t.Errorf("got %d %s, want %d", status, body, want)
		}
	}
}
