package main

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
)

// A churn keeps replacing some blocks, so that the store spills and compacts all the time. A
// block's bytes say which of its id's versions it is.
type churn struct {
	acknowledged [200]atomic.Int64
	stop         func()
}

func churnID(i int) string { return fmt.Sprint("churn/../", i) }

func churnData(i int, version int64) []byte {
	return append(fmt.Appendf(nil, "%12d", version), blocktest.Data(uint64(version)<<8+uint64(i), 1000<<(i%9))...)
}

func startChurn(t *testing.T, c *client.Client) *churn {
	ch := new(churn)
	put := func(i int) error {
		err := c.Put(t.Context(), churnID(i), churnData(i, ch.acknowledged[i].Load()+1))
		ch.acknowledged[i].Add(1)
		return err
	}
	for i := range &ch.acknowledged {
		must(t, put(i))
	}
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for !stopped.Load() {
			if err := put(rand.IntN(len(ch.acknowledged))); err != nil {
				t.Error(err)
				return
			}
		}
	})
	ch.stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	return ch
}

func (ch *churn) now() (versions []int64) {
	for i := range &ch.acknowledged {
		versions = append(versions, ch.acknowledged[i].Load())
	}
	return versions
}

// wantVersions checks that a daemon has each block whole, in a version or a later one.
func wantVersions(t *testing.T, d *daemontest.Daemon, least []int64) {
	t.Helper()
	c := d.Client()
	for i := range least {
		must(t, c.View(t.Context(), churnID(i), func(got []byte) error {
			var version int64
			if _, err := fmt.Sscan(string(got[:12]), &version); err != nil || version < least[i] || !bytes.Equal(got, churnData(i, version)) {
				return fmt.Errorf("%s has version %d or other bytes, and had %d at least", churnID(i), version, least[i])
			}
			return nil
		}))
	}
}

func TestABackupTakenUnderLoadRestoresWhole(t *testing.T) {
	work := t.TempDir()
	key, to := writeFile(t, work+"/key", strings.Repeat("ab", blockd.KeySize)), work+"/new/backup"
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--dir", t.TempDir(), "--memory", "4m", "--disk", "40m", "--key-file", key, "--sync-every", "0"))
	u := as(t, "--server", d.URL)
	u.ok("a plain secret", "put", "expiring", "--ttl", "7d")
	u.ok("", "put", "doomed")
	ch := startChurn(t, d.Client())
	defer ch.stop()
	for round := range 3 {
		least := ch.now()
		u.ok("", "backup", to)
		as(t, "--dir", to, "--key-file", key).ok("", "check")
		restored := daemontest.Start(t, daemontest.Serve(t, to, "--key-file", key))
		wantVersions(t, restored, least)
		copied := as(t, "--server", restored.URL)
		if got, want := decode[blockd.Info](t, copied.ok("", "stat", "expiring", "--json")), decode[blockd.Info](t, u.ok("", "stat", "expiring", "--json")); !got.Expires.Equal(want.Expires) {
			t.Errorf("the copy expires at %v, and the block at %v", got.Expires, want.Expires)
		}
		if round == 0 {
			copied.ok("", "stat", "doomed")
			u.ok("", "rm", "doomed")
		} else {
			copied.fails(1, "not found", "stat", "doomed")
		}
		u.fails(1, "in use", "backup", to)
		restored.Stop()
	}
	as(t, "--dir", to).fails(1, "no key is given", "ls")
	for _, path := range blocktest.Segments(t, to) {
		if content, err := os.ReadFile(path); err != nil || bytes.Contains(content, []byte("plain secret")) || bytes.Contains(content, []byte("expiring")) {
			t.Errorf("%s is not encrypted: %v", path, err)
		}
	}
}

func TestARepeatedBackupSendsOnlyTheChanges(t *testing.T) {
	eachWay(t, func(t *testing.T, u user) {
		to := t.TempDir()
		backUp := func() int64 { return decode[blockd.BackupReport](t, u.ok("", "backup", to, "--json")).Sent }
		u.ok(string(blocktest.Data(1, 5<<20)), "put", "large")
		u.ok(string(blocktest.Data(2, 1<<20)), "put", "small")
		first, unchanged := backUp(), backUp()
		u.ok(string(blocktest.Data(3, 10<<10)), "put", "new")
		u.ok("", "rm", "small")
		if changes := backUp(); first < 6<<20 || unchanged > 1<<10 || changes < 10<<10 || changes > 12<<10 {
			t.Errorf("the backups sent %d, %d and %d bytes", first, unchanged, changes)
		}
		as(t, "--dir", to).prints("large\nnew\n", "ls")
	})
}

func TestABackupWhoseConnectionBreaksLeavesTheLast(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	between := relay.Start(t, strings.TrimPrefix(d.URL, "http://"))
	u, to := as(t, "--server", d.URL), t.TempDir()
	generations := []string{string(blocktest.Data(1, 3<<20)), string(blocktest.Data(2, 3<<20))}
	putAll := func(content string) {
		for _, id := range []string{"a", "b", "c"} {
			u.ok(content, "put", id)
		}
	}
	putAll(generations[0])
	u.ok("", "backup", to)
	putAll(generations[1])
	between.Meddle(func(way relay.Way, _ []byte) relay.Fate { return relay.Fate{Cut: between.Bytes(way) > 7<<20} })
	as(t, "--server", between.Addr).fails(1, "broke off", "backup", to)
	as(t, "--dir", to).ok("", "check")
	as(t, "--dir", to).prints(generations[0], "get", "a")

	var r daemontest.Result
	blocktest.Eventually(t, "the daemon has ended the first", func() bool {
		r = u.run("", "backup", to, "--json")
		return r.Code == 0
	})
	if sent := decode[blockd.BackupReport](t, r).Sent; sent > 4<<20 {
		t.Errorf("the next try sent %d bytes", sent)
	}
	as(t, "--dir", to).prints(generations[1], "get", "a")
}

func TestADestinationThatTakesNoMoreKeepsTheLastBackup(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	u, to, large := as(t, "--server", d.URL), t.TempDir(), string(blocktest.Data(1, 8<<20))
	u.ok("small", "put", "a")
	u.ok("", "backup", to)
	u.ok(large, "put", "a")
	r := daemontest.Run(t, daemontest.After("ulimit -f 4096", daemontest.Command(t, "backup", to, "--server", d.URL)))
	if parts, _ := filepath.Glob(to + "/incoming/*.part"); r.Code != 1 || !strings.Contains(r.Stderr, "file too large") || len(parts) > 0 {
		t.Errorf("%+v, and it has left %q", r, parts)
	}
	as(t, "--dir", to).prints("small", "get", "a")
	blocktest.Eventually(t, "the daemon takes the next", func() bool { return u.run("", "backup", to).Code == 0 })
	as(t, "--dir", to).prints(large, "get", "a")
}

func TestADamagedCopyIsNamedAndMendedAsTheManualSays(t *testing.T) {
	u, to, content := as(t, "--dir", t.TempDir()), t.TempDir(), blocktest.Data(1, 3<<20)
	u.ok(string(content), "put", "a")
	u.ok("", "backup", to)
	file, _ := blocktest.Locate(t, to, content, 0)
	blocktest.Flip(t, to, content, 1<<20)
	copied := as(t, "--dir", to)
	if r := copied.run("", "check"); r.Code != 1 || !strings.HasPrefix(r.Stdout, file) {
		t.Errorf("check: %+v", r)
	}
	if r := copied.run("", "get", "-r", "", t.TempDir()); r.Code != 1 || !strings.Contains(r.Stderr, `skipped "a": block is damaged`) {
		t.Errorf("get -r: %+v", r)
	}
	must(t, os.RemoveAll(file))
	u.ok("", "backup", to)
	copied.prints(string(content), "get", "a")
}

// An evicting cache with a key turns over twice while it is copied again and again.
func TestABackupOfACacheThatEvictsIsSound(t *testing.T) {
	work := t.TempDir()
	key, to := writeFile(t, work+"/key", strings.Repeat("cd", blockd.KeySize)), work+"/backup"
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", "4m", "--disk", "16m", "--when-full", "evict", "--key-file", key, "--compress", "s2"))
	c, written := d.Client(), make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 1500 && err == nil; i++ {
			err = c.Put(t.Context(), fmt.Sprint(i), blocktest.Data(uint64(i), 32<<10))
		}
		written <- err
	}()
	for last := false; !last; {
		last = len(written) > 0
		as(t, "--server", d.URL).ok("", "backup", to)
		as(t, "--dir", to, "--key-file", key).ok("", "check")
	}
	must(t, <-written)
	restored := daemontest.Start(t, daemontest.Serve(t, to, "--key-file", key)).Client()
	var blocks int
	for info, err := range c.List(t.Context(), "") {
		must(t, err)
		blocks++
		must(t, restored.View(t.Context(), info.ID, func(got []byte) error {
			if i, _ := strconv.Atoi(info.ID); !bytes.Equal(got, blocktest.Data(uint64(i), 32<<10)) {
				return fmt.Errorf("%s has other bytes", info.ID)
			}
			return nil
		}))
	}
	if blocks < 200 || blocks > 512 {
		t.Errorf("the cache has %d blocks", blocks)
	}
}

func TestACallerThatVanishesIsLoggedAndMakesWayForTheNextBackup(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--access-log", "-"))
	u, to := as(t, "--server", d.URL), t.TempDir()
	must(t, d.Client().Put(t.Context(), "more than sockets hold", make([]byte, 48<<20)))
	begin := func(want int) io.Closer {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, d.URL+"/v1/backup", strings.NewReader(`{"version":1}`))
		must(t, err)
		reply, err := d.HTTP().Do(request)
		must(t, err)
		if reply.StatusCode != want {
			t.Errorf("got %s, want %d", reply.Status, want)
		}
		return reply.Body
	}
	stalled := begin(http.StatusOK)
	begin(http.StatusConflict).Close()
	u.fails(1, "another backup is running", "backup", to)
	stalled.Close()
	logs(t, d, "a backup has failed", "result=cut-off")
	u.ok("", "backup", to)
	logs(t, d, "a backup has been sent")
	if strings.Contains(d.Log(), "level=ERROR") {
		t.Error("the daemon takes a second backup for a fault of its own")
	}
}

func TestABackupIsForAdminsAndOverwritesNothingElse(t *testing.T) {
	work, source, authority := t.TempDir(), t.TempDir(), certtest.New()
	users, socket := work+"/users.toml", daemontest.SocketPath(t)
	cert, key := pemFiles(t, work, authority, "server")
	token, writer := addUser(t, users, "root", "--admin"), addUser(t, users, "writer", "--modify", "")
	d := daemontest.Start(t, daemontest.Serve(t, source, "--users", users, "--tls-cert", cert, "--tls-key", key, "--socket", socket))
	overTLS := []string{"--server", d.URL, "--tls-ca", writeFile(t, work+"/ca.pem", string(authority.Cert))}
	admin, to := as(t, append(overTLS, "--token", token)...), filepath.Join(t.TempDir(), "backup")
	as(t, "--server", "unix://"+socket, "--token", writer).fails(1, "may not control", "backup", to)
	admin.ok("", "backup", to)
	as(t, "--server", "unix://"+socket, "--token", token).ok("", "backup", to)
	as(t, "--dir", to).prints("", "ls")

	other := t.TempDir()
	as(t, "--dir", other).ok("x", "put", "a")
	as(t, "--dir", other).fails(1, "backup of another store", "backup", to)
	as(t, "--dir", other, "--dir", to).fails(1, "another store", "ls")
	for _, occupied := range []string{other, source, work} {
		admin.fails(1, "is no backup", "backup", occupied)
	}
	as(t, "--dir", other).prints("x", "get", "a")
	if status, _ := ask(t, d, token, "POST", "/v1/backup"); status != 400 {
		t.Errorf("an empty request got %d", status)
	}
}

func TestADiskIsEmptiedUnderLoadAndThenRemoved(t *testing.T) {
	leaving, staying := filepath.Join(t.TempDir(), "leaving"), t.TempDir()
	d := daemontest.Start(t, daemontest.Serve(t, leaving, "--dir", staying, "--memory", "4m", "--disk", "40m"))
	u, ch := as(t, "--server", d.URL), startChurn(t, d.Client())
	defer ch.stop()
	u.fails(2, "none of the store's directories", "vacate", t.TempDir())
	if status, body := ask(t, d, "", "POST", "/v1/vacate"); status != 400 || !strings.Contains(body, "parameter dir") {
		t.Errorf("with no directory: %d %s", status, body)
	}
	u.ok("", "vacate", leaving)
	u.fails(2, "only directory", "vacate", staying)
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", d.PID()))
	for _, descriptor := range descriptors {
		if path, _ := os.Readlink(descriptor); strings.HasPrefix(path, leaving) {
			t.Errorf("the daemon still has %s open", path)
		}
	}
	must(t, os.RemoveAll(leaving))
	ch.stop()
	wantVersions(t, d, ch.now())
	wantStatus(t, u, "Nothing is wrong.")

	d.Stop()
	d = daemontest.Start(t, daemontest.Serve(t, staying))
	wantVersions(t, d, ch.now())
	wantStatus(t, as(t, "--server", d.URL), "Nothing is wrong.")
}

func TestACleanRestartRemembersWhatIsHot(t *testing.T) {
	for name, limit := range map[string][]string{"disk": {"--disk", "16m"}, "quota": {"--quota", "q/=14m"}} {
		t.Run(name, func(t *testing.T) {
			dir, data := t.TempDir(), blocktest.Data(1, 10<<10)
			start := func() (*daemontest.Daemon, *client.Client) {
				d := daemontest.Start(t, daemontest.Serve(t, dir, append(limit, "--when-full", "evict", "--memory", "8m")...))
				return d, d.Client()
			}
			putMany := func(c *client.Client, prefix string, n int) {
				for i := range n {
					must(t, c.Put(t.Context(), fmt.Sprint(prefix, i), data))
				}
			}
			d, c := start()
			putMany(c, "q/hot/", 40) // the oldest, and so the first to go if nothing is known of them
			for i := range 5 * 40 {
				must(t, c.View(t.Context(), fmt.Sprint("q/hot/", i%40), func([]byte) error { return nil }))
			}
			putMany(c, "q/cold/", 1000)
			d.Stop()

			d, c = start()
			putMany(c, "q/new/", 1000)
			left := func(prefix string) int {
				return strings.Count(as(t, "--server", d.URL).ok("", "ls", prefix).Stdout, "\n")
			}
			if hot, cold := left("q/hot/"), left("q/cold/"); hot != 40 || cold > 600 {
				t.Errorf("%d of 40 hot blocks are left, and %d of 1,000 cold ones", hot, cold)
			}
		})
	}
}
