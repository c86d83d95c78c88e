package main

import (
	"cmp"
	"os"
)

type completionCmd struct {
	Shell string `arg:"" optional:"" help:"bash, zsh or fish (default: the one in SHELL)."`
}

func (completionCmd) Help() string {
	return `Examples:

	eval "$(blockd completion bash)"
	blockd completion fish | source`
}

func (c *completionCmd) Run(in invocation) error {
	return in.console.Completion(cmp.Or(c.Shell, os.Getenv("SHELL")))
}
