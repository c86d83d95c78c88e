package main

import (
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd/internal/release"
)

type versionCmd struct{ outputFlags }

func (c *versionCmd) Run(in invocation) error { return c.console(in).Version() }

// versionFlag does as the command does, whatever else is on the line.
type versionFlag bool

// BeforeReset is called by kong.
func (versionFlag) BeforeReset(app *kong.Kong) error {
	if _, err := fmt.Fprintln(app.Stdout, release.Current()); err != nil {
		return err
	}
	app.Exit(0)
	return nil
}
