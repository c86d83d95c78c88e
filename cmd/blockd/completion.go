package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
)

type completionCmd struct {
	Shell string `arg:"" optional:"" offer:"bash|zsh|fish" help:"bash, zsh or fish (default: the one in SHELL)."`
	withoutSettings
}

func (completionCmd) Help() string {
	return `Examples:

	eval "$(blockd completion bash)"
	blockd completion fish | source`
}

func (c *completionCmd) Run(in invocation) error {
	return in.console.Completion(cmp.Or(c.Shell, os.Getenv("SHELL")))
}

// completeIfAsked prints what may come next and exits, if it is a shell's script that calls.
//
// The library offers the words of kong's enums. Parsing has no use for those, since they take
// one letter case only, so they are made here: from a placeholder such as "s2|zstd", or else
// from the tag "offer".
func completeIfAsked(parser *kong.Kong) {
	if os.Getenv("COMP_LINE") == "" {
		return
	}
	var commands []string
	for _, command := range parser.Model.Children {
		commands = append(commands, command.Name)
	}
	for _, command := range parser.Model.Leaves(false) {
		for _, flag := range command.Flags {
			offer(flag.Value, cmp.Or(flag.Tag.Get("offer"), flag.PlaceHolder))
		}
		for _, arg := range command.Positional {
			offer(arg, arg.Tag.Get("offer"))
		}
		if command.Name == "help" {
			offer(command.Positional[0], strings.Join(commands, "|"))
		}
	}
	kongplete.Complete(parser)
}

func offer(value *kong.Value, words string) {
	if strings.Contains(words, "|") {
		value.Enum = strings.ReplaceAll(words, "|", ",")
	}
}
