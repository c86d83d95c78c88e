// Package cli does what blockd's commands do, but for serve. Each works on a
// Store, be it a daemon's client or a directory opened directly, and prints for
// people or as JSON. Data goes to standard output and all else to standard error.
package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd/internal/release"
)

// A Console is where a command reads and writes.
type Console struct {
	In       *os.File
	Out, Err io.Writer
	// JSON makes each command print its result as one JSON value.
	JSON bool
}

// Note prints a line on standard error. Whatever is in the names that it
// quotes, it stays one line and sends the terminal no commands.
func (c Console) Note(format string, args ...any) {
	fmt.Fprintln(c.Err, printable(fmt.Sprintf(format, args...)))
}

// Fail prints a command's error, or several joined ones, as one line.
func (c Console) Fail(err error) {
	c.Note("blockd: %s", strings.ReplaceAll(err.Error(), "\n", "; "))
}

// printable escapes what a terminal would not show as text.
func printable(text string) string {
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// print writes value if JSON is wanted, and otherwise text.
func (c Console) print(value any, text string) error {
	if c.JSON {
		return json.NewEncoder(c.Out).Encode(value)
	}
	_, err := io.WriteString(c.Out, text)
	return err
}

// Version prints which blockd this is.
func (c Console) Version() error { return c.print(release.Current(), release.Current().String()+"\n") }

func count[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }

func size(n int64) string { return humanize.IBytes(uint64(n)) }

// fields is a table of names and values.
type fields struct{ text strings.Builder }

func (f *fields) add(name, format string, args ...any) {
	fmt.Fprintf(&f.text, "%-9s%s\n", name, printable(fmt.Sprintf(format, args...)))
}
