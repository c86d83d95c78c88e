package main

import (
	"fmt"
	"path/filepath"
	"slices"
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

func TestHelpAndCompletionNeedNoSoundConfigFile(t *testing.T) {
	u := user{t: t, env: []string{"BLOCKD_CONFIG=" + writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), "memory = 1g")}}
	u.prints(u.ok("", "serve", "--help").Stdout, "help", "serve")
	u.prints(as(t).ok("", "completion", "bash").Stdout, "completion", "bash")
	u.fails(2, "line 1: memory", "ls")
}

func TestAShellIsOfferedFlagsAndTheirWords(t *testing.T) {
	for line, want := range map[string]string{
		"serve --sync": "--sync-every", "serve --when-full ": "evict reject", "serve --log-level=w": "warn", "put --level mem": "memory memory-and-disk",
		"completion ": "bash fish zsh", "help st": "stat status", "serve --dir ": "", "put id ": "",
	} {
		offered := strings.Fields(user{t: t, env: []string{"COMP_LINE=blockd " + line}}.ok("").Stdout)
		if slices.Sort(offered); strings.Join(offered, " ") != want {
			t.Errorf("after %q come %q, want %q", line, offered, want)
		}
	}
}
