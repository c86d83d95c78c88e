//go:build system

package systest

import (
	"context"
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

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

var screenshots = flag.String("screenshots", "", "keep the dashboard's screenshots in this `directory`, after a longer run")

const markup = `<img src=x onerror="document.title='taken'">`

// browse returns a tab in Chromium, which can resolve no name.
func browse(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.WindowSize(1240, 900),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

// registerExecutor gives an executor a map output, and makes it known to the daemon.
func registerExecutor(t *testing.T, d *daemontest.Daemon, executor sparktest.Executor) {
	must(t, executor.WriteMap(0, 0, []byte("a block")))
	c, err := sparktest.Dial(d.SparkAddr())
	must(t, err)
	defer c.Close()
	_, err = c.Call(executor.Register())
	must(t, err)
}

func TestTheDashboardInChromium(t *testing.T) {
	flags := []string{"--etcd", etcdtest.Start(t).URL, "--replicas", "2", "--disk", "1g", "--lease", "2s"}
	sparkDir := t.TempDir()
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(),
		append(flags, "--memory", "64m", "--node", "alpha", "--zone", "east", "--spark-listen", "127.0.0.1:0", "--spark-dirs", sparkDir)...))
	daemontest.Start(t, daemontest.Serve(t, t.TempDir(), append(flags, "--memory", "64m", "--node", "beta", "--zone", "west")...))
	registerExecutor(t, d, sparktest.Executor{App: "app-" + markup, ID: "1", Dirs: []string{filepath.Join(sparkDir, "blockmgr-1")}})
	c, data := d.Client(), blocktest.Data(1, 1<<20)
	must(t, c.Put(t.Context(), "odd/"+markup, nil))

	loading, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for i := 0; loading.Err() == nil; i++ {
			id := func(n int) string { return fmt.Sprintf("rdd/%d/%d", n/100, n%100) }
			_ = c.Put(loading, id(i%700), data[:rand.IntN(len(data))]) // the page has to show that they worked
			for range rand.IntN(12) {
				_ = c.View(loading, id(int(rand.ExpFloat64()*120)), func([]byte) error { return nil })
			}
			time.Sleep(10 * time.Millisecond)
		}
	})

	tab := browse(t)
	run := func(step chromedp.Action[chromedp.Void]) {
		t.Helper()
		must(t, chromedp.Do(tab, step))
	}
	evaluate := func(script string) string {
		text, err := chromedp.Run(tab, chromedp.Evaluate[string]("String("+script+")"))
		must(t, err)
		return text
	}
	shows := func(id, want string) {
		t.Helper()
		blocktest.Eventually(t, id+" shows "+want, func() bool { return strings.Contains(evaluate("document.getElementById('"+id+"').innerText"), want) })
	}
	run(chromedp.Navigate(d.URL))
	shows("verdict", "Full of cached blocks")
	shows("arena", "of 64 MiB")
	shows("nodes", "beta")
	shows("health", "had their replicas")
	shows("apps", markup)
	shows("blocks", "odd/"+markup)
	blocktest.Eventually(t, "spills are seen", func() bool { return evaluate("document.querySelector('#moves b').innerText") != "0/s" })
	if got := evaluate("[document.title, document.images.length, performance.getEntriesByType('resource').every(r => r.name.startsWith(origin))]"); got != "blockd,0,true" {
		t.Errorf("markup ran, or something came from outside: %s", got)
	}
	run(chromedp.SendKeys("#prefix", "rdd/0/"))
	shows("blocks", "rdd/0/21")
	run(chromedp.Click("#next"))
	shows("blocks", "rdd/0/35")

	if *screenshots != "" {
		time.Sleep(time.Minute)
	}
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		_, err := chromedp.Call(tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(t, err)
		picture, err := chromedp.Run(tab, chromedp.FullScreenshot(100))
		must(t, err)
		if backgrounds[evaluate("getComputedStyle(document.body).backgroundColor")] = true; *screenshots != "" {
			must(t, os.WriteFile(filepath.Join(*screenshots, scheme+".png"), picture, 0o600))
		}
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}

	// A page of another origin, which this test serves, can neither read nor write.
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><p id=out></p><script>
			Promise.allSettled([fetch("%[1]s/v1/blocks/rdd/0/0"), fetch("%[1]s/v1/blocks/planted", {method: "PUT"}), fetch("%[1]s/v1/sync", {method: "POST"})])
				.then(all => out.innerText = all.map(r => r.status))</script>`, d.URL)
	}))
	defer page.Close()
	run(chromedp.Navigate(page.URL))
	shows("out", "rejected,rejected,rejected")
	if _, err := c.Stat(t.Context(), "planted"); err == nil || !strings.Contains(d.Log(), "another site") {
		t.Error("the page was not refused")
	}
	run(chromedp.Navigate(d.URL))
	shows("summary", "blocks")
	stop()
	d.Stop()
	shows("trouble", "out of date")
}
