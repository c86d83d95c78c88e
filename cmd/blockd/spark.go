package main

import (
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/net/client"
)

type sparkCmd struct {
	Ls sparkLsCmd `cmd:"" help:"List Spark applications, with their disk use."`
	Rm sparkRmCmd `cmd:"" help:"Delete a Spark application's shuffle data and cached blocks, and forget it."`
}

type sparkLsCmd struct{ daemonFlags }

func (c *sparkLsCmd) Run(in invocation) error {
	return c.withDaemon(in, func(out cli.Console, s *client.Client) error { return out.SparkApps(in.ctx, s) })
}

type sparkRmCmd struct {
	App string `arg:"" help:"The application's id, or the name of its run."`
	daemonFlags
}

func (c *sparkRmCmd) Run(in invocation) error {
	return c.withDaemon(in, func(out cli.Console, s *client.Client) error { return out.RemoveSparkApp(in.ctx, s, c.App) })
}
