//go:build system

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
)

// tool runs an outside program in dir, and returns its output.
func tool(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}, env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
	return string(out)
}

func TestCurlWithATokenAndWithACertificate(t *testing.T) {
	dir, authority := t.TempDir(), certtest.New()
	cert, key := pemFiles(t, dir, authority, "server")
	pemFiles(t, dir, authority, "ci")
	ca, token := writeFile(t, dir+"/ca.pem", string(authority.Cert)), addUser(t, dir+"/users", "ci", "--modify", "")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", dir+"/users", "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca))
	for i, c := range []struct{ want, args string }{
		{"401", ""}, {"201", "-u any:" + token}, {"204", "--oauth2-bearer " + token}, {"204", "--cert ci.pem --key ci.key"},
	} {
		args := "curl -so /dev/null -w %{http_code} --cacert ca.pem -T ca.pem " + c.args + " " + d.URL + "/v1/blocks/a"
		if got := tool(t, dir, nil, strings.Fields(args)...); got != c.want {
			t.Errorf("way %d: %s, want %s", i, got, c.want)
		}
	}
}

// withCaches calls build against a daemon, and again after a restart, when it must
// hit. It does so alone and open, and with a token in a cluster.
func withCaches(t *testing.T, build func(t *testing.T, dir, url, token string, hit bool)) {
	for _, clustered := range []bool{false, true} {
		t.Run(fmt.Sprint("cluster=", clustered), func(t *testing.T) {
			dir, stores := t.TempDir(), []string{t.TempDir()}
			writeFile(t, dir+"/main.c", "int main(void) { return 0; }\n")
			var flags []string
			var token string
			if clustered {
				token, stores = addUser(t, dir+"/users", "ci", "--modify", "cache/"), append(stores, t.TempDir())
				flags = []string{"--users", dir + "/users", "--etcd", etcdtest.Start(t).URL, "--cluster-secret-file", writeFile(t, dir+"/secret", "s")}
			}
			for round := range 2 {
				var daemons []*daemontest.Daemon
				for _, store := range stores {
					daemons = append(daemons, daemontest.Start(t, daemontest.Serve(t, store, flags...)))
				}
				build(t, dir, daemons[round%len(daemons)].URL+"/v1/blocks/cache", token, round == 1)
				wantAllServedDirectly(t, daemons[round%len(daemons)].URL, token)
				for _, d := range daemons {
					d.Stop()
				}
			}
		})
	}
}

// wantAllServedDirectly checks that a daemon has served blocks over HTTP, and none by net/http.
func wantAllServedDirectly(t *testing.T, url, token string) {
	t.Helper()
	metrics := tool(t, t.TempDir(), nil, "curl", "-s", "-u", "any:"+token, url+"/metrics")
	sum := func(series string) (total int) {
		for _, match := range regexp.MustCompile(`(?m)^blockd_`+series+` (\d+)$`).FindAllStringSubmatch(metrics, -1) {
			n, err := strconv.Atoi(match[1])
			must(t, err)
			total += n
		}
		return total
	}
	all, direct := sum(`request_duration_seconds_count\{protocol="http",request="(?:get|put|stat)"\}`), sum("http_direct_requests_total")
	if all == 0 || direct != all {
		t.Errorf("%d of %d requests for blocks were served directly", direct, all)
	}
}

func TestCcacheHitsAfterARestart(t *testing.T) {
	withCaches(t, func(t *testing.T, dir, url, token string, hit bool) {
		if token != "" {
			url += "|bearer-token=" + token
		}
		env := []string{"CCACHE_DIR=" + t.TempDir(), "CCACHE_REMOTE_STORAGE=" + url + "|connect-timeout=5000"}
		tool(t, dir, env, "ccache", "gcc", "-c", "main.c")
		stats := tool(t, dir, env, "ccache", "--print-stats")
		if regexp.MustCompile(`remote_storage_hit\t[1-9]`).MatchString(stats) != hit || !strings.Contains(stats, "remote_storage_error\t0") {
			t.Errorf("want a hit: %t\n%s", hit, stats)
		}
	})
}

func TestSccacheWritesAndHitsAfterARestart(t *testing.T) {
	withCaches(t, func(t *testing.T, dir, url, token string, hit bool) {
		env := []string{"SCCACHE_WEBDAV_ENDPOINT=" + url, "SCCACHE_SERVER_PORT=" + strings.Split(blocktest.FreeAddr(t), ":")[1]}
		if token != "" {
			env = append(env, "SCCACHE_WEBDAV_TOKEN="+token)
		}
		tool(t, dir, env, "sccache", "--start-server")
		defer tool(t, dir, env, "sccache", "--stop-server")
		tool(t, dir, env, "sccache", "gcc", "-c", "main.c")
		var report struct {
			Stats struct {
				Hits   struct{ Counts map[string]int } `json:"cache_hits"`
				Writes int                             `json:"cache_writes"`
				Errors int                             `json:"cache_write_errors"`
			}
		}
		s := &report.Stats
		blocktest.Eventually(t, "the result is stored or found", func() bool {
			must(t, json.Unmarshal([]byte(tool(t, dir, env, "sccache", "--show-stats", "--stats-format", "json")), &report))
			return len(s.Hits.Counts)+s.Writes+s.Errors > 0
		})
		if (len(s.Hits.Counts) == 1) != hit || (s.Writes == 1) == hit || s.Errors != 0 {
			t.Errorf("want a hit: %t; got %+v", hit, *s)
		}
	})
}
