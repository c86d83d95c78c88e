package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/net/client"
)

// A phoenix is a daemon that returns at the same address. It syncs only when asked,
// unless its flags say otherwise.
type phoenix struct {
	*daemontest.Daemon
	t    *testing.T
	args []string
}

func startPhoenix(t *testing.T, flags ...string) *phoenix {
	args := []string{"serve", "--listen", blocktest.FreeAddr(t), "--dir", t.TempDir(), "--memory", "32m", "--sync-every", "0"}
	p := &phoenix{t: t, args: append(args, flags...)}
	p.start()
	return p
}

func (p *phoenix) start() {
	p.Daemon = daemontest.Start(p.t, daemontest.Command(p.t, p.args...))
	p.Options.RetryTime = time.Second
}

func (p *phoenix) killAndStart() {
	p.Kill()
	p.start()
}

func (p *phoenix) stopAndStart() {
	p.Stop()
	p.start()
}

// want makes a request over plain HTTP, and checks its status.
func (p *phoenix) want(status int, method, path string) {
	p.t.Helper()
	request, err := http.NewRequest(method, p.URL+"/v1/"+path, http.NoBody)
	must(p.t, err)
	reply, err := p.HTTP().Do(request)
	must(p.t, err)
	defer reply.Body.Close()
	if kind := reply.Header.Get("Blockd-Error"); reply.StatusCode != status || status == 500 && kind != "lost" {
		p.t.Fatalf("%s %s: %s (%s), want %d", method, path, reply.Status, kind, status)
	}
}

func (p *phoenix) wantPlainLoss() {
	p.t.Helper()
	p.want(500, "POST", "sync")
	p.want(204, "POST", "sync")
}

func putTwenty(t *testing.T, c *client.Client, prefix string, options ...blockd.PutOption) *client.Client {
	for i := range 20 {
		must(t, c.Put(t.Context(), fmt.Sprint(prefix, i), []byte("data"), options...))
	}
	return c
}

func wantLossOnce(t *testing.T, c *client.Client) {
	t.Helper()
	blocktest.WantError(t, c.Sync(t.Context()), verdict.ErrLost)
	must(t, c.Sync(t.Context()))
}

func TestAKillIsToldToTheClientsThatLostWrites(t *testing.T) {
	d, ctx := startPhoenix(t), t.Context()
	unharmed := map[string]*client.Client{"was saved by another's sync": putTwenty(t, d.Client(), "saved/")}
	unharmed["had synced"] = putTwenty(t, d.Client(), "synced/")
	must(t, unharmed["had synced"].Sync(ctx))
	unharmed["made durable puts"] = putTwenty(t, d.Client(), "durable/", blockd.Durable())
	unharmed["put on disk"] = putTwenty(t, d.Client(), "disk/", blockd.WithLevel(blockd.DiskOnly))
	unharmed["put in memory only"] = putTwenty(t, d.Client(), "memory/", blockd.WithLevel(blockd.MemoryOnly))
	unharmed["put what has expired"] = putTwenty(t, d.Client(), "brief/", blockd.WithTTL(time.Millisecond))
	unharmed["did not write"] = d.Client()
	unharmed["deleted its puts"] = putTwenty(t, d.Client(), "deleted/")
	_, err := unharmed["deleted its puts"].DeletePrefix(ctx, "deleted/")
	must(t, err)
	lost, replaced, streamed := putTwenty(t, d.Client(), "lost/"), putTwenty(t, d.Client(), "synced/"), d.Client()
	w, err := streamed.Create(ctx, "streamed")
	must(t, err)
	_, err = w.ReadFrom(blocktest.Stream(1, 1<<20+1))
	must(t, err)
	must(t, w.Commit())

	d.killAndStart()
	d.stopAndStart() // the doubt outlasts a later run
	d.want(204, "POST", "sync")
	for name, c := range unharmed {
		if err := c.Sync(ctx); err != nil {
			t.Errorf("a client that %s: %v", name, err)
		}
	}
	for _, c := range []*client.Client{lost, replaced, streamed} {
		wantLossOnce(t, c)
	}

	putTwenty(t, lost, "later/")
	d.stopAndStart()
	must(t, d.Client().Delete(ctx, "later/0"))
	must(t, lost.Sync(ctx))
}

func TestAKillIsToldToPlainCallersIfTheyHadUnsavedWrites(t *testing.T) {
	d := startPhoenix(t)
	d.want(201, "PUT", "blocks/lost")
	d.killAndStart()
	must(t, d.Client().Sync(t.Context()))
	d.stopAndStart() // an untold loss outlasts a clean restart
	d.wantPlainLoss()

	d.want(201, "PUT", "blocks/synced")
	d.want(204, "POST", "sync")
	d.want(201, "PUT", "blocks/durable?durable=true")
	d.want(201, "PUT", "blocks/memory?level=memory")
	d.killAndStart()
	d.want(204, "POST", "sync")

	d.want(201, "PUT", "blocks/saved-at-exit")
	d.stopAndStart()
	d.want(204, "POST", "sync")
	stats, err := d.Client().Stats(t.Context())
	if must(t, err); stats.Blocks != 3 || stats.Puts+stats.DiskHits != 0 {
		t.Errorf("the journal shows: %+v", stats)
	}
}

func TestARemovedDirectoryIsToldAfterTheBackgroundsSync(t *testing.T) {
	second := filepath.Join(t.TempDir(), "second")
	d := startPhoenix(t, "--dir", second, "--sync-every", "100ms")
	native, bystander := d.Client(), d.Client()
	putTwenty(t, native, "native/", blockd.WithLevel(blockd.DiskOnly))
	for i := range 40 {
		d.want(201, "PUT", fmt.Sprint("blocks/", i, "?level=disk"))
	}
	must(t, os.RemoveAll(second))
	blocktest.Eventually(t, "it is set aside", func() bool { return strings.Contains(d.Log(), "aside") })
	time.Sleep(200 * time.Millisecond)
	must(t, bystander.Sync(t.Context()))
	d.wantPlainLoss()
	d.stopAndStart()
	wantLossOnce(t, native)
	d.want(204, "POST", "sync")
}

func TestAClusterTellsOfABlockThatAKillTook(t *testing.T) {
	etcd, ctx := etcdtest.Start(t), t.Context()
	flags := []string{"--etcd", etcd.URL, "--replicas", "1", "--lease", "2s"}
	a, b := startPhoenix(t, flags...), startPhoenix(t, flags...)

	a.want(201, "PUT", "blocks/twice?replicas=2")
	unharmed, lost := putTwenty(t, a.Client(), "twice/", blockd.WithReplicas(2)), putTwenty(t, a.Client(), "once/")
	a.killAndStart()
	b.want(204, "POST", "sync")
	must(t, unharmed.Sync(ctx))
	wantLossOnce(t, lost)

	a.want(201, "PUT", "blocks/once")
	a.killAndStart()
	b.want(500, "POST", "sync")
	a.want(204, "POST", "sync")

	a.want(201, "PUT", "blocks/saved-at-exit")
	a.Stop()
	b.want(204, "POST", "sync")

	a.start()
	a.want(201, "PUT", "blocks/stranded")
	a.Kill()
	watcher := b.Client()
	blocktest.Eventually(t, "the lease runs out", func() bool { return watcher.Sync(ctx) == nil })
	b.wantPlainLoss()
}

func TestSIGHUPReloadsAndNeverKills(t *testing.T) {
	users := filepath.Join(t.TempDir(), "users.toml")
	token := addUser(t, users, "ci", "--modify", "")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users, "--sync-every", "0"))
	d.Options.Token = token
	c := putTwenty(t, d.Client(), "unsaved/")
	d.Signal(syscall.SIGHUP)
	blocktest.Eventually(t, "it reloads", func() bool { return strings.Contains(d.Log(), "msg=reloaded what=users") })
	must(t, c.Sync(t.Context()))

	process, err := os.FindProcess(d.PID())
	must(t, err)
	d.Signal(syscall.SIGTERM)
	for process.Signal(syscall.SIGHUP) == nil { // all through the drain
		time.Sleep(time.Millisecond)
	}
	if code := d.Wait(); code != 0 {
		t.Errorf("it ended with %d", code)
	}
}
