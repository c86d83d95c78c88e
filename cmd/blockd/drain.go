package main

import (
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/net/client"
)

type drainCmd struct {
	Node   string `arg:"" help:"The node's name."`
	Remove bool   `xor:"then" env:"-" help:"Then remove the node for good, which stops it."`
	Force  bool   `xor:"then" env:"-" help:"Remove the node at once, and give up the blocks that only it has."`
	Cancel bool   `xor:"then" env:"-" help:"Let the node take replicas again."`
	daemonFlags
}

func (*drainCmd) Help() string {
	return `Examples:

	blockd drain node-3 --remove
	blockd drain node-3 --cancel`
}

func (c *drainCmd) Run(in invocation) error {
	return c.withDaemon(in, func(out cli.Console, daemon *client.Client) error {
		switch {
		case c.Cancel:
			return out.Undrain(in.ctx, daemon, c.Node)
		case c.Force:
			return out.RemoveNode(in.ctx, daemon, c.Node)
		}
		return out.Drain(in.ctx, daemon, c.Node, c.Remove)
	})
}
