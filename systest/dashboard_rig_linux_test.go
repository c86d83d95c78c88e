//go:build system

package systest

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// A tab is one in Chromium, which can resolve no name. An error in its scripts fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func browse(t *testing.T, url string) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.WindowSize(1240, 900),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := tab{t, ctx}
	_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{
		Source: "window.errors = []; onerror = (text) => errors.push(text); onunhandledrejection = (e) => errors.push(e.reason)",
	})
	must(t, err)
	b.do(chromedp.Navigate(url))
	t.Cleanup(func() {
		b.want("errors", "")
		if t.Failed() {
			t.Logf("the page:\n%s", b.evaluate("document.body.innerText"))
		}
	})
	return b
}

func (b tab) do(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, step))
}

func (b tab) evaluate(script string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	must(b.t, err)
	return text
}

func (b tab) want(script, want string) {
	b.t.Helper()
	if got := b.evaluate(script); got != want {
		b.t.Errorf("%s is %q, want %q", script, got, want)
	}
}

// text returns what can be seen of an element.
func (b tab) text(id string) string {
	b.t.Helper()
	return b.evaluate(fmt.Sprintf("(e => e?.checkVisibility() ? e.innerText : '')(document.getElementById(%q))", id))
}

// shows waits until an element has all of some texts.
func (b tab) shows(id string, texts ...string) {
	b.t.Helper()
	for _, want := range texts {
		blocktest.Eventually(b.t, id+" shows "+want, func() bool { return strings.Contains(b.text(id), want) })
	}
}

// isInView waits until nothing covers an element, and the page need not be scrolled to see it.
func (b tab) isInView(selector string) {
	b.t.Helper()
	script := fmt.Sprintf("(e => (r => e.contains(document.elementFromPoint(r.x + r.width/2, r.y + r.height/2)))(e.getBoundingClientRect()))(document.querySelector(%q))", selector)
	blocktest.Eventually(b.t, selector+" is in view", func() bool { return b.evaluate(script) == "true" })
}

// click follows the link in an element that has just this text.
func (b tab) click(id, text string) {
	b.t.Helper()
	script := fmt.Sprintf("[...document.querySelectorAll('#%s a')].some(a => a.textContent === %q && a.offsetWidth > 4 && !a.click())", id, text)
	blocktest.Eventually(b.t, fmt.Sprintf("%s has the link %q", id, text), func() bool { return b.evaluate(script) == "true" })
}

// refresh spares a test the wait for the list's timer, by coming back to the tab.
func (b tab) refresh() {
	b.t.Helper()
	b.evaluate("dispatchEvent(new Event('visibilitychange'))")
}
