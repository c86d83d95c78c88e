package cli

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/blockd/blockd/internal/app/tree"
)

// progress is a tree.Watcher that names what is skipped and, on a terminal,
// draws a bar. It ignores the bar's errors, which are no reason to stop.
type progress struct {
	console Console
	bar     *progressbar.ProgressBar // nil unless there is one to draw
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// barFrom is the size below which one block is moved before anybody could read a bar.
const barFrom = 8 << 20

func (c Console) progressOfOne(size int64) *progress {
	p := &progress{console: c}
	if size >= barFrom {
		p.Planned(size)
	}
	return p
}

func (p *progress) Planned(bytes int64) {
	if isTerminal(p.console.Err) && bytes > 0 {
		p.bar = progressbar.NewOptions64(bytes,
			progressbar.OptionSetWriter(p.console.Err),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionUseIECUnits(true),
			progressbar.OptionSetWidth(20),
			progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
	}
}

func (p *progress) Advanced(bytes int64) {
	if p.bar != nil {
		_ = p.bar.Add64(bytes)
	}
}

// reach is Planned and Advanced for work that reports its sums.
func (p *progress) reach(done, total int64) {
	if p.bar == nil {
		p.Planned(total)
	}
	if p.bar != nil {
		_ = p.bar.Set64(done)
	}
}

func (p *progress) Skipped(name string, why error) {
	p.clear()
	cause := why.Error()
	if _, rest, namesIt := strings.Cut(cause, strconv.Quote(name)+": "); namesIt {
		cause = rest
	}
	p.console.Note("skipped %q: %s", name, cause)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

func (p *progress) finish(summary tree.Summary, err error) error {
	p.clear()
	switch {
	case err != nil && summary == tree.Summary{}:
		return err
	case p.console.JSON:
		return errors.Join(err, p.console.print(summary, ""))
	}
	p.console.Note("copied %s (%s), skipped %d", english.Plural(summary.Files, "file", ""), size(summary.Bytes), summary.Skipped+summary.Failed)
	return err
}
