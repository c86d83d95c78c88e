package main

import (
	"github.com/willabides/kongplete"
)

// completionCmd hides the library's command, whose --uninstall does nothing.
type completionCmd struct{}

func (completionCmd) Help() string {
	return `Example:

	eval "$(blockd completion)"`
}

func (completionCmd) Run(in invocation) error {
	return new(kongplete.InstallCompletions).BeforeApply(in.parsed)
}
