//go:build system

package systest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func TestTheListKeepsItsPlaceAndItsSelection(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir()))
	c := d.Client()
	for i := range 40 {
		must(t, c.Put(t.Context(), fmt.Sprintf("a/b/%02d", i), make([]byte, 1024)))
	}
	must(t, c.Put(t.Context(), "z/1", nil))
	b := browse(t, d.URL)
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
	ids := []string{".", "..", "a/../b", "a//", "100% ?#&+=\\ é", markup, strings.Repeat("long", 256)}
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
		b.shows("block", content(i))
		b.do(chromedp.Click("#block nav a"))
		blocktest.Eventually(t, id+" is downloaded", func() bool {
			files, _ := filepath.Glob(downloads + "/*")
			got, _ := os.ReadFile(strings.Join(files, ""))
			return string(got) == content(i)
		})
	}
	b.want("[document.title, document.images.length]", "blockd,0")
}
