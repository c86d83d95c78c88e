package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func wantMetrics(t *testing.T, d *daemontest.Daemon, starts ...string) {
	t.Helper()
	_, text := ask(t, d, "", "GET", "/metrics")
	for _, start := range starts {
		if !strings.Contains(text, "\nblockd_"+start) {
			t.Errorf("no metric begins with %q", start)
		}
	}
}

func wantStatus(t *testing.T, u user, texts ...string) {
	t.Helper()
	got := u.ok("", "status").Stdout
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("status lacks %q:\n%s", text, got)
		}
	}
}

func TestAFullDiskIsLoggedCountedAndPutIntoWords(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--disk", "8m", "--quota", "q/=1m"))
	u, c, data := as(t, "--server", d.URL), d.Client(), blocktest.Data(1, 100<<10)
	wantStatus(t, u, "ok       Nothing is wrong.\n")
	wantMetrics(t, d, `request_errors_total{kind="disk-full"} 0`, `problems{severity="critical"} 0`, `build_info{commit="",go="go`)

	fill := func(prefix string) {
		for i, refused := 0, 0; refused < 20; i++ {
			if err := c.Put(t.Context(), fmt.Sprint(prefix, i), data); err != nil {
				blocktest.WantError(t, err, blockd.ErrDiskFull)
				refused++
			}
		}
	}
	fill("q/")
	u.ok("", "get", "q/0")
	u.fails(1, "not found", "get", "q/absent")
	wantStatus(t, u, "q/: 1000 KiB of 1.0 MiB in 10 blocks; 1 found, 1 missed, 0 evicted, 20 refused", `warning  The quota of "q/"`, "raise its --quota")
	fill("a/")
	wantStatus(t, u, "critical The disk is full, and has refused 20 puts in the last minute.", "raise --disk")
	wantMetrics(t, d, `request_errors_total{kind="disk-full"} 40`, "disk_refused_total 20", `problems{severity="critical"} 1`,
		`quota_reads_total{prefix="q/",result="hit"} 1`, `quota_reads_total{prefix="q/",result="miss"} 1`, `quota_refused_total{prefix="q/"} 20`)
	if lines := strings.Count(d.Log(), "refused for want of room"); lines != 5 || !strings.Contains(d.Log(), "subject=q/10") {
		t.Errorf("40 refusals made %d lines", lines)
	}

	u.ok("", "rm", "-r", "a/")
	blocktest.Eventually(t, "there is room again", func() bool { return !strings.Contains(u.ok("", "status").Stdout, "critical") })
}

func TestEvictionsAreLoggedAndShown(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--when-full", "evict", "--quota", "q/=1m"))
	c := d.Client()
	for i := range 50 {
		must(t, c.Put(t.Context(), fmt.Sprint("q/", i), make([]byte, 64<<10)))
	}
	logs(t, d, `msg="evicted blocks to make room"`)
	wantStatus(t, as(t, "--server", d.URL), "34 evicted, 0 refused", "notice   The coldest blocks are being evicted to make room: 34 blocks")
	wantMetrics(t, d, `quota_evicted_total{prefix="q/"} 34`)
}

func TestStatusNamesAMissingDirectoryWithOrWithoutADaemon(t *testing.T) {
	first, second := t.TempDir(), filepath.Join(t.TempDir(), "second")
	as(t, "--dir", first, "--dir", second).ok("", "put", "a")
	must(t, os.RemoveAll(second))
	wantStatus(t, as(t, "--dir", first), "critical The directory "+second, "--forget-absent-dirs")
	wantStatus(t, as(t, "--server", daemontest.Start(t, daemontest.Serve(t, first)).URL), "critical The directory "+second)
}

func TestACertificatesExpiryIsAMetricAndAProblem(t *testing.T) {
	dir, authority := t.TempDir(), certtest.New()
	cert, key := pemFiles(t, dir, authority, "server") // good for a day
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--tls-cert", cert, "--tls-key", key))
	wantStatus(t, as(t, "--server", d.URL, "--tls-ca", writeFile(t, dir+"/ca.pem", string(authority.Cert))), "warning  The TLS certificate expires at")
	_, text := ask(t, d, "", "GET", "/metrics")
	_, rest, _ := strings.Cut(text, "\nblockd_certificate_expiry_timestamp_seconds ")
	figure, _, _ := strings.Cut(rest, "\n")
	seconds, err := strconv.ParseFloat(figure, 64)
	if left := time.Until(time.Unix(int64(seconds), 0)); err != nil || left.Round(time.Hour) != 24*time.Hour {
		t.Errorf("the certificate expires in %v, %v", left, err)
	}
}

func TestTheAccessLogHasEveryRequestAndCanBeRotated(t *testing.T) {
	dir := t.TempDir()
	users, log := dir+"/users.toml", dir+"/access.log"
	token := addUser(t, users, "ci", "--modify", "a")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users, "--access-log", log, "--slow-request", "1ns", "--log-level", "info"))
	has := func(facts string) {
		t.Helper()
		line := regexp.MustCompile(`(?m)^time=\S+ level=INFO msg=request ` + facts + ` seconds=\S+$`)
		blocktest.Eventually(t, "the access log has "+facts, func() bool {
			text, _ := os.ReadFile(log)
			return line.Match(text)
		})
	}
	ask(t, d, token, "PUT", "/v1/blocks/a%20b")
	ask(t, d, token, "GET", "/v1/blocks/a%0Aforged")
	ask(t, d, "", "GET", "/v1/blocks?prefix=b")
	ask(t, d, token, "GET", "/nowhere")
	has(`protocol=http request=put subject="a b" user=ci from=127.0.0.1:\d+ result=ok`)
	has(`protocol=http request=get subject="a\\nforged" user=ci \S+ result=invalid-id`)
	has(`protocol=http request=list subject=b user="" \S+ result=denied`)
	has(`protocol=http request=unknown subject=/nowhere user=ci \S+ result=other`)
	logs(t, d, `msg="slow request" protocol=http request=put subject="a b" user=ci`)

	must(t, os.Rename(log, log+".1"))
	d.Signal(syscall.SIGHUP)
	logs(t, d, "what=settings")
	ci := as(t, "--server", d.URL, "--token", token)
	ci.ok("", "get", "a b")
	ci.fails(1, "not found", "rm", "absent")
	has(`protocol=native request=get subject="a b" user=ci \S+ result=ok`)
	has(`protocol=native request=delete subject=absent user=ci \S+ result=not-found`)
}
