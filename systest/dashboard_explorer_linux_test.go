//go:build system

package systest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/net/auth"
)

func TestTheListKeepsItsPlaceAndItsSelection(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	c := d.Client()
	for i := range 40 {
		must(t, c.Put(t.Context(), fmt.Sprintf("a/b/%02d", i), make([]byte, 1024)))
	}
	must(t, c.Put(t.Context(), "z/1", nil))
	must(t, c.Put(t.Context(), "zone", make([]byte, 5<<10)))
	b := browse(t, d.URL+"/dashboard/")
	b.shows("usage", "Other blocks", "\t5.0 KiB\t1")
	b.click("usage", "a/")
	b.shows("total", "40 KiB in 40 blocks")
	b.click("usage", "a/b/")
	b.shows("trail", "a/ › b/")
	b.click("pages", "Next ›")
	b.shows("blocks", "a/b/19")
	b.do(chromedp.Reload())
	b.shows("blocks", "a/b/19")

	b.evaluate("getSelection().selectAllChildren(document.querySelector('#blocks [data-key=\"a/b/15\"] .name'))")
	must(t, c.Put(t.Context(), "a/b/10+", nil))
	must(t, c.Put(t.Context(), "a/b/15", nil))
	b.shows("blocks", "a/b/10+", "a/b/15\t0 B")
	b.want("getSelection()", "a/b/15")
	b.want("document.querySelector('#blocks [data-key=\"a/b/15\"]').innerText", "a/b/15\t0 B\tmemory")

	b.click("pages", "‹ Previous")
	b.shows("blocks", "a/b/00")
	b.evaluate("history.back()")
	b.shows("blocks", "a/b/15")
	b.click("trail", "All blocks")
	b.shows("usage", "z/")
}

func TestABlockOpensAndDownloadsWhateverItsID(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	ids := []string{" ", "\u200b", "/日本語", ".", "..", "a/../b", "a//", "100% ?#&+=\\ é", markup, strings.Repeat("long", 256)}
	content := func(i int) string { return fmt.Sprint("content ", i, markup) }
	for i, id := range ids {
		must(t, d.Client().Put(t.Context(), id, []byte(content(i))))
	}
	b := browse(t, d.URL)
	for i, id := range ids {
		downloads := t.TempDir()
		_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior,
			browser.SetDownloadBehaviorParams{Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: downloads})
		must(t, err)
		b.click("blocks", id)
		b.shows("block", "The whole block:", content(i))
		b.do(chromedp.Click("#block nav a"))
		blocktest.Eventually(t, id+" is downloaded", func() bool {
			files, _ := filepath.Glob(downloads + "/*")
			got, _ := os.ReadFile(strings.Join(files, ""))
			return string(got) == content(i)
		})
	}
	b.want("[document.title, document.images.length]", "blockd,0")
}

func TestAnOpenBlockFollowsTheStoreAndIsReadOnce(t *testing.T) {
	dir, address := t.TempDir(), blocktest.FreeAddr(t)
	serve := func() *daemontest.Daemon { return daemontest.Start(t, daemontest.Serve(t, dir, "--listen", address)) }
	d := serve()
	for i := range 12 {
		must(t, d.Client().Put(t.Context(), fmt.Sprintf("%02d/a", i), make([]byte, 1000)))
	}
	b := browse(t, d.URL)
	b.do(chromedp.EmulateViewport(390, 500))
	b.shows("usage", "2 smaller prefixes")
	d.Stop()
	b.shows("headline", "The daemon does not answer.")
	b.evaluate("scrollTo(0, document.body.scrollHeight)")
	b.click("blocks", "09/a")
	b.shows("block", "The daemon does not answer.")
	b.isInView("#block .name")

	c := serve().Client()
	b.shows("block", "1,000 bytes", "The first 256 bytes, in hex:", "00 00")
	must(t, c.Put(t.Context(), "09/a", []byte(strings.Repeat("€", 1000))))
	b.refresh()
	b.shows("block", "The first 2,048 bytes:", "€€€")
	must(t, c.Delete(t.Context(), "00/a"))
	b.refresh()
	b.shows("blocks", "10/a")
	must(t, c.Delete(t.Context(), "09/a"))
	b.refresh()
	b.shows("block", "There is no such block.")
	if s, err := c.Stats(t.Context()); err != nil || s.MemoryHits+s.DiskHits != 2 {
		t.Errorf("two versions were read %d times: %v", s.MemoryHits+s.DiskHits, err)
	}
}

func TestTheCommandsForAFirstBlockWorkAsShown(t *testing.T) {
	const prefix = "-ann's #1 $(team)/"
	users := filepath.Join(t.TempDir(), "users.toml")
	token, err := auth.AddUser(users, auth.User{Name: "ann", Grant: auth.Grant{Modify: []string{prefix}}})
	must(t, err)
	for id, flags := range map[string][]string{"greeting": nil, prefix + "greeting": {"--users", users}} {
		d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), flags...))
		d.Options.Token = token
		b := browse(t, strings.Replace(d.URL, "//", "//any:"+token+"@", 1))
		b.do(chromedp.EmulateViewport(390, 700))
		b.shows("welcome", "store is empty.")
		b.isInView("#welcome pre")
		for i, line := range strings.Split(b.evaluate("document.querySelector('#welcome pre').textContent"), "\n") {
			if i > 0 {
				must(t, d.Client().Delete(t.Context(), id))
			}
			shell := exec.CommandContext(t.Context(), "sh", "-c", line)
			shell.Env = []string{"TOKEN=" + token, "PATH=" + filepath.Dir(daemontest.Command(t).Path) + ":" + os.Getenv("PATH")}
			r := daemontest.Run(t, shell)
			if info, err := d.Client().Stat(t.Context(), id); err != nil || info.Size != int64(len("hello\n")) {
				t.Fatalf("after %s: %v, %+v", line, err, r)
			}
		}
		b.refresh()
		b.shows("blocks", id)
		b.want("document.getElementById('welcome').hidden", "true")
	}
}
