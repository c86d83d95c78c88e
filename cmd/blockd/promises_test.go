package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestEveryFlagIsRecordedAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	must(t, err)
	var lines []string
	for _, command := range newParser().Model.Leaves(false) {
		lines = append(lines, command.Summary())
		for _, flag := range command.Flags {
			line := command.Path() + " " + flag.String()
			lines = append(lines, strings.Join(append([]string{line}, flag.Envs...), " $"))
			if !regexp.MustCompile("--" + flag.Name + "[ `]").Match(manual) {
				t.Errorf("the manual lacks %s", line)
			}
		}
	}
	blocktest.WantRecorded(t, "testdata/flags.txt", lines)
}
