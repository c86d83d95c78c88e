package main

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestEveryFlagIsRecordedAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	must(t, err)
	var lines []string
	app := newParser().Model
	for _, command := range append(app.Leaves(false), app.Node) {
		if command != app.Node {
			lines = append(lines, usages(*command)...)
		}
		for _, flag := range command.Flags {
			line := cmp.Or(command.Path(), app.Name) + " " + flag.String()
			lines = append(lines, strings.Join(append([]string{line}, flag.Envs...), " $"))
			if flag != app.HelpFlag && !regexp.MustCompile("--"+flag.Name+"[ `]").Match(manual) {
				t.Errorf("the manual lacks %s", line)
			}
		}
	}
	blocktest.WantRecorded(t, "testdata/flags.txt", lines)
}

// usages returns a command's summary, and those that lack its optional arguments one by
// one. So adding such an argument breaks no promise.
func usages(command kong.Node) []string {
	all := []string{command.Summary()}
	for n := len(command.Positional); n > 0 && !command.Positional[n-1].Required; n-- {
		command.Positional = command.Positional[:n-1]
		all = append(all, command.Summary())
	}
	return all
}
