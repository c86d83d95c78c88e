package main

import "github.com/alecthomas/kong"

type helpCmd struct {
	Command []string `arg:"" optional:"" help:"The command to explain."`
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
