//go:build system

package systest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/auth"
)

var screenshots = flag.String("screenshots", "", "keep the dashboard's screenshots in this `directory`, after a longer run")

const markup = `<img src=x onerror="document.title='taken'">`

// registerExecutor gives an executor a map output, and makes it known to the daemon.
func registerExecutor(t *testing.T, d *daemontest.Daemon, executor sparktest.Executor) {
	must(t, executor.WriteMap(0, 0, []byte("a block")))
	c, err := sparktest.Dial(d.SparkAddr())
	must(t, err)
	defer c.Close()
	_, err = c.Call(executor.Register())
	must(t, err)
}

// keepBusy puts and reads blocks for three teams until the test ends.
func keepBusy(t *testing.T, d *daemontest.Daemon) {
	c, data := d.Client(), blocktest.Data(1, 1<<20)
	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	id := func(n int) string {
		return fmt.Sprintf("%s/%d/%d", []string{"bazel", "ccache", "bazel", "rdd", "bazel"}[n%5], n/100, n%100)
	}
	load.Go(func() {
		for i := 0; t.Context().Err() == nil; i++ {
			_ = c.Put(t.Context(), id(i%700), data[:rand.IntN(len(data))]) // the page has to show that they worked
			for range rand.IntN(12) {
				_ = c.View(t.Context(), id(int(rand.ExpFloat64()*120)%(i+5)), func([]byte) error { return nil })
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func (b tab) keepPicture(name string) {
	picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	if must(b.t, err); *screenshots != "" {
		must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600))
	}
}

func TestTheDashboardOfABusyDaemon(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", "64m", "--disk", "1g", "--when-full", "evict",
		"--quota", "bazel/=400m", "--quota", "ccache/=100m:7d", "--quota", "rdd/=200m"))
	keepBusy(t, d)
	b := browse(t, d.URL)
	b.shows("headline", "Nothing is wrong.")
	b.shows("caller", "No sign-in")
	b.shows("verdict", "Full of blocks")
	b.shows("arena", "of 64 MiB")
	b.want("/node|pool|arena/i.test(document.body.innerText)", "false")
	b.shows("quotas", "ccache/", "of 100 MiB", "%")
	b.shows("usage", "bazel/", "rdd/")
	b.shows("traffic", "MiB/s", "a minute ago")
	b.want("/^[125][0,]*.s$/.test(document.querySelector('#reads .scale').innerText)", "true")
	b.want("performance.getEntriesByType('resource').every(r => r.name.startsWith(origin))", "true")

	if *screenshots != "" {
		time.Sleep(time.Minute)
	}
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(t, err)
		b.keepPicture(scheme)
		backgrounds[b.evaluate("getComputedStyle(document.body).backgroundColor")] = true
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}

	b.do(chromedp.EmulateViewport(390, 800))
	b.keepPicture("narrow")
	b.want("document.documentElement.scrollWidth", "390")
	b.want("[...document.querySelectorAll('td:first-child')].every(cell => cell.offsetWidth > 300 && cell.offsetHeight < 30)", "true")
}

func TestTheHeadlineIsTheWorstThingThatIsTrue(t *testing.T) {
	first, second, data := t.TempDir(), filepath.Join(t.TempDir(), "second"), blocktest.Data(1, 100<<10)
	d := daemontest.Start(t, daemontest.Serve(t, first, "--dir", second, "--disk", "8m"))
	b, c := browse(t, d.URL), d.Client()
	b.shows("headline", "Nothing is wrong.")
	b.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")

	var err error
	for i := 0; err == nil; i++ {
		err = c.Put(t.Context(), fmt.Sprint("a/", i), data)
	}
	blocktest.WantError(t, err, blockd.ErrDiskFull)
	b.shows("headline", "The disk is full", "raise --disk")
	b.want("document.title", "⚠ blockd") // which is all that can be seen of a hidden page
	b.want("/room/.test(document.getElementById('disk').innerText)", "false")
	b.evaluate("delete document.hidden")

	must(t, os.RemoveAll(second))
	b.shows("headline", second, "--forget-absent-dirs")
	b.shows("dirs", "failing")

	b.evaluate("scrollTo(0, document.body.scrollHeight)")
	d.Kill()
	b.shows("headline", "The daemon does not answer.", "The figures below are from")
	b.want("scrollY > 0 && document.getElementById('headline').getBoundingClientRect().top", "0")
	b.want("/failed to fetch|TypeError/i.test(document.body.innerText)", "false")

	daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--disk", "8m", "--when-full", "evict", "--listen", strings.TrimPrefix(d.URL, "http://")))
	b.shows("headline", "Nothing is wrong.")
	for i := range 200 {
		must(t, c.Put(t.Context(), fmt.Sprint("a/", i), data))
	}
	b.shows("headline", "are being evicted")
	b.want("/start: [1-9]\\d* evicted/.test(document.getElementById('dropped').innerText)", "true")
}

func TestTheDashboardOfAClusterWithSpark(t *testing.T) {
	etcd, sparkDir := etcdtest.Start(t), t.TempDir()
	flags := []string{"--etcd", etcd.URL, "--replicas", "2", "--memory", "64m", "--lease", "2s"}
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(),
		append(flags, "--node", "alpha", "--zone", "east", "--spark-listen", "127.0.0.1:0", "--spark-dirs", sparkDir)...))
	beta := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), append(flags, "--node", "beta", "--zone", "west")...))
	registerExecutor(t, d, sparktest.Executor{App: "app-" + markup, ID: "1", Dirs: []string{filepath.Join(sparkDir, "blockmgr-1")}})
	run := sparktest.NewRun()
	for id, content := range map[string][]byte{"a/1": []byte("content"), run.MarkID(): run.Mark("nightly", 300), run.OutputID(0, 0): sparktest.Output(nil)} {
		must(t, d.Client().Put(t.Context(), id, content))
	}

	b := browse(t, d.URL)
	b.shows("nodes", "alpha (this one)", "beta", "west")
	b.shows("health", "No replica is missing", "etcd is up")
	b.shows("shuffle", "1 application and 1 executor")
	b.shows("apps", markup+"\tthe service, with 1 executor\t", "nightly\tthe plugin\t1 map output\t")
	b.shows("summary", "on this node")
	b.shows("explorer", "IN THE WHOLE CLUSTER")
	b.want("[document.title, document.images.length]", "blockd,0")
	b.click("blocks", "a/1")
	b.shows("block", "held by alpha, beta", "content")
	b.keepPicture("cluster")
	b.do(chromedp.EmulateViewport(390, 800))
	b.want("document.documentElement.scrollWidth", "390")

	beta.Kill()
	b.shows("nodes", "down")
	b.shows("headline", "beta")
	etcd.Stop()
	b.shows("headline", "etcd cannot be reached")
	b.shows("health", "etcd is down")
	b.refresh()
	b.shows("listing", "cannot be shown while etcd")
}

func TestTheDashboardKnowsWhoIsSignedIn(t *testing.T) {
	users := filepath.Join(t.TempDir(), "users.toml")
	token, err := auth.AddUser(users, auth.User{Name: "ann", Grant: auth.Grant{Modify: []string{"teams/a/"}}})
	must(t, err)
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users, "--spark-listen", "127.0.0.1:0"))
	b := browse(t, strings.Replace(d.URL, "//", "//any:"+token+"@", 1))
	b.shows("caller", "Signed in as ann")
	b.shows("listing", "No blocks that you may view.")
	b.shows("total", "0 blocks that you may view")
	b.shows("shuffle", "Only an admin")
	b.want("/0 applications/.test(document.body.innerText)", "false") // the plugin's are not counted
	b.do(chromedp.SendKeys("#prefix", "teams/b/"))
	b.shows("listing", "You may not view teams/b/.")
	b.click("listing", "teams/a/")
	b.shows("listing", "No id starts with teams/a/.")
	b.evaluate("location.hash = 'id=teams/b/1'")
	b.shows("block", "You may not view this block.")

	must(t, auth.RemoveUser(users, "ann"))
	b.shows("headline", "You are signed out.", "Sign in again")
	b.evaluate("(window.fetch = () => { window.asked = true })")
	b.refresh()
	time.Sleep(2500 * time.Millisecond) // longer than the pauses of the other cards
	b.want("window.asked", "undefined")
}

func TestAPageOfAnotherOriginCanNeitherReadNorWrite(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	must(t, d.Client().Put(t.Context(), "a", nil))
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><p id=out></p><script>
			Promise.allSettled([fetch("%[1]s/v1/blocks/a"), fetch("%[1]s/v1/blocks/planted", {method: "PUT"}), fetch("%[1]s/v1/sync", {method: "POST"})])
				.then(all => out.innerText = all.map(r => r.status))</script>`, d.URL)
	}))
	defer page.Close()
	browse(t, page.URL).shows("out", "rejected,rejected,rejected")
	if _, err := d.Client().Stat(t.Context(), "planted"); err == nil || !strings.Contains(d.Log(), "another site") {
		t.Error("the page was not refused")
	}
}
