package main

import (
	"os"

	"github.com/alecthomas/kong"
)

// withoutSettings is for a command that must work while the config file that the
// environment names is broken, or may not be read.
type withoutSettings struct{}

// BeforeReset is called by kong, before it reads the environment.
func (withoutSettings) BeforeReset() error { return os.Unsetenv("BLOCKD_CONFIG") }

type helpCmd struct {
	Command []string `arg:"" optional:"" help:"The command to explain."`
	withoutSettings
}

func (c *helpCmd) Run(in invocation) error {
	about, err := kong.Trace(in.parsed.Kong, c.Command)
	if err != nil {
		return err
	}
	if about.Error != nil {
		return usageError(about.Error.Error())
	}
	return about.PrintUsage(false)
}
