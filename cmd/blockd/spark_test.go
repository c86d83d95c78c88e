package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/spark"
)

// A sparkDaemon is a daemon that serves Spark, and can be started again.
type sparkDaemon struct {
	*daemontest.Daemon
	t           *testing.T
	store, root string
	flags       []string
	addr, token string
}

func startSpark(t *testing.T, flags ...string) *sparkDaemon {
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	d := &sparkDaemon{t: t, store: t.TempDir(), root: root, flags: flags}
	d.start()
	return d
}

func (d *sparkDaemon) start() {
	flags := append([]string{"--memory", "64m", "--spark-listen", "127.0.0.1:0", "--spark-dirs", d.root}, d.flags...)
	d.Daemon = daemontest.Start(d.t, daemontest.Serve(d.t, d.store, flags...))
	d.addr = d.SparkAddr()
}

func (d *sparkDaemon) dial() *sparktest.Client {
	c, err := sparktest.Dial(d.addr)
	must(d.t, err)
	d.t.Cleanup(func() { c.Close() })
	return c
}

func (d *sparkDaemon) register(app, id string) sparktest.Executor {
	e, c := sparktest.Executor{App: app, ID: id, Dirs: []string{filepath.Join(d.root, "blockmgr-"+id)}}, d.dial()
	defer c.Close()
	must(d.t, e.WriteMap(0, 0, []byte("from "+id)))
	_, err := c.Call(e.Register())
	must(d.t, err)
	return e
}

func getJSON[T any](d *sparkDaemon, path string) (value T) {
	request, _ := http.NewRequest(http.MethodGet, d.URL+path, nil)
	if d.token != "" {
		request.SetBasicAuth("", d.token)
	}
	reply, err := d.HTTP().Do(request)
	must(d.t, err)
	defer reply.Body.Close()
	must(d.t, json.NewDecoder(reply.Body).Decode(&value))
	return value
}

func (d *sparkDaemon) stats() spark.Stats {
	return getJSON[struct{ Spark spark.Stats }](d, "/v1/status").Spark
}

// tlsFiles returns the paths of a new certificate and its key, and a pool that trusts it.
func tlsFiles(t *testing.T) (certificate, key string, roots *x509.CertPool) {
	authority := certtest.New()
	certificate, key = pemFiles(t, t.TempDir(), authority, "service")
	return certificate, key, authority.Pool
}

func TestSparkRegistrationsSurviveKills(t *testing.T) {
	d := startSpark(t, "--sync-every", "0")
	var executors []sparktest.Executor
	for _, id := range []string{"1", "2", "3"} {
		executors = append(executors, d.register("app", id))
		d.Kill()
		d.start()
		for _, e := range executors {
			if got, err := d.dial().Blocks(e.FetchReducer(0, 0, 1, 0), sparktest.ChunkRequest); err != nil || got[0] != "from "+e.ID {
				t.Fatalf("executor %s: %q, error %v", e.ID, got, err)
			}
		}
	}
	if s := d.stats(); s.Executors != 3 || s.Registrations != 0 {
		t.Errorf("%+v", s)
	}
	as(t, "--server", d.URL).prints("", "ls")
	d.Stop()
}

func TestSparkCommands(t *testing.T) {
	d := startSpark(t)
	const odd = "a/b?\x1b[2J"
	e := d.register(odd, "1")
	d.register("kept", "2")
	operator := as(t, "--server", d.URL)
	table := strings.Join(strings.Fields(operator.ok("", "spark", "ls").Stdout), " ")
	if !strings.Contains(table, `ACTIVE RUN a/b?\x1b[2J 1 2 22 B`) || !strings.Contains(table, "kept 1 2 22 B") {
		t.Errorf("listed: %q", table)
	}
	if removed := decode[spark.App](t, operator.ok("", "spark", "rm", odd, "--json")); removed.Files != 2 {
		t.Errorf("removed %+v", removed)
	}
	if _, err := os.Stat(e.Path("shuffle_0_0_0.data")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("its data: %v", err)
	}
	operator.fails(1, "no such Spark application", "spark", "rm", odd)
	if apps := decode[[]spark.App](t, operator.ok("", "spark", "ls", "--json")); len(apps) != 1 || apps[0].ID != "kept" {
		t.Errorf("listed %+v", apps)
	}
	without := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	as(t, "--server", without.URL).fails(1, "--spark-listen", "spark", "ls")
}

func TestSparkSecretAndTLS(t *testing.T) {
	certificate, key, roots := tlsFiles(t)
	for _, content := range []string{"two words", "two words\n", "\ufefftwo words\r\n"} {
		d := startSpark(t, "--tls-cert", certificate, "--tls-key", key, "--spark-dirs", t.TempDir()+", "+t.TempDir(),
			"--spark-secret-file", writeFile(t, t.TempDir()+"/secret", content))
		c := sparktest.NewClient(tls.Client(d.dial().Conn, &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}))
		must(t, c.SASL("app", "two words", "auth"))
		if d.Stop(); strings.Contains(d.Log(), "two words") {
			t.Error("the secret is in the log")
		}
	}
}

func TestSparkSecretFollowsItsFile(t *testing.T) {
	file := writeFile(t, t.TempDir()+"/secret", "old")
	d := startSpark(t, "--spark-secret-file", file)
	e, before := sparktest.Executor{App: "app", ID: "1", Dirs: []string{d.root}}, d.dial()
	must(t, before.SASL("app", "old", "auth"))

	writeFile(t, file, "the new one\n")
	blocktest.Eventually(t, "the new secret is taken", func() bool { return d.dial().SASL("app", "the new one", "auth") == nil })
	if err := d.dial().SASL("app", "old", "auth"); err == nil {
		t.Error("the old secret is still taken")
	}
	_, err := before.Call(e.Register())
	must(t, err)

	must(t, os.Remove(file))
	blocktest.Eventually(t, "the loss is logged", func() bool { return strings.Contains(d.Log(), "--spark-secret-file: open") })
	must(t, d.dial().SASL("app", "the new one", "auth"))
}

func TestMissingSparkDirsAreProblemsAndStopNothing(t *testing.T) {
	dir := t.TempDir()
	late, file := dir+"/late", writeFile(t, dir+"/file", "")
	d := startForPlugin(t, "--spark-dirs", late+","+file)
	status := as(t, "--server", d.URL).ok("", "status").Stdout
	for _, missing := range []string{late, file} {
		if !strings.Contains(status, "There is no directory "+missing) {
			t.Errorf("the status does not name %s:\n%s", missing, status)
		}
	}
	d.root = late
	e := d.register("app", "1")
	if got, err := d.dial().Blocks(e.FetchReducer(0, 0, 1, 0), sparktest.ChunkRequest); err != nil || got[0] != "from 1" {
		t.Errorf("got %q, and the error %v", got, err)
	}
}

func TestBadSparkFlagsCreateNothing(t *testing.T) {
	dir := t.TempDir()
	blank := writeFile(t, dir+"/blank", "\n")
	operator := as(t, "--listen", "127.0.0.1:0", "--dir", dir+"/store")
	operator.fails(2, "need --spark-listen", "serve", "--spark-dirs", dir)
	operator.flags = append(operator.flags, "--spark-listen", "127.0.0.1:0")
	operator.fails(2, "name is empty", "serve", "--spark-dirs", dir+",")
	operator.flags = append(operator.flags, "--spark-dirs", dir)
	operator.fails(1, "is empty", "serve", "--spark-secret-file", blank)
	operator.fails(2, "--spark-secret-file", "serve", "--spark-secret-file", "")
	operator.fails(2, "go together", "serve", "--tls-cert", blank)
	if _, err := os.Stat(dir + "/store"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the store: %v", err)
	}
}
