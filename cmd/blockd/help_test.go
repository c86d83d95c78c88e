package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestHelpAndVersionInEachSpelling(t *testing.T) {
	u := as(t)
	for _, command := range [][]string{nil, {"put"}, {"user", "add"}} {
		u.prints(u.ok("", append(command, "--help")...).Stdout, append([]string{"help"}, command...)...)
	}
	u.fails(2, "nonsense", "help", "nonsense")

	version := decode[map[string]string](t, u.ok("", "version", "--json"))
	want := fmt.Sprintln("blockd", version["version"], version["go"], version["platform"])
	u.prints(want, "version")
	u.prints(want, "--version")
}

func TestCompletionIsByAShellsNameOrTheUsersShell(t *testing.T) {
	u := user{t: t, env: []string{"SHELL=/usr/bin/fish"}}
	u.prints(u.ok("", "completion", "Fish").Stdout, "completion")
	if script := u.ok("", "completion", "zsh").Stdout; !strings.Contains(script, "compdef") {
		t.Errorf("the script for zsh is %q", script)
	}
	u.fails(2, "bash, zsh or fish", "completion", "csh")
}
