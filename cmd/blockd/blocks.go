package main

import (
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/internal/app/config"
)

type transferArgs struct {
	ID        string `arg:"" help:"The block's id; with -r, the prefix that comes before each file's path."`
	File      string `arg:"" default:"-" help:"The file, or - for standard input or output (the default); with -r, the directory."`
	Recursive bool   `short:"r" env:"-" help:"Copy a whole directory."`
}

// Validate is called by kong.
func (a transferArgs) Validate() error {
	switch {
	case !a.Recursive:
		return blockd.CheckID(a.ID)
	case a.File == cli.Standard:
		return usageError("-r needs a prefix and a directory")
	}
	return nil
}

type putCmd struct {
	transferArgs
	Level    blockd.Level     `placeholder:"LEVEL" offer:"memory-and-disk|memory|disk" help:"Where blocks may be kept: memory-and-disk (the default), memory or disk."`
	TTL      *config.Duration `placeholder:"DURATION" help:"Delete the blocks after this long, such as 90s, 12h or 7d."`
	Durable  bool             `help:"Return only when the blocks would survive a power cut."`
	Replicas *int             `placeholder:"N" help:"How many nodes of a cluster are to keep the blocks."`
	IfAbsent bool             `help:"Keep a block that exists: fail, or with -r skip the file."`
	storeFlags
}

func (*putCmd) Help() string {
	return `Examples:

	blockd put notes/today notes.txt
	tar c src | blockd put backup/src --ttl 72h
	blockd put -r site/ ./public`
}

func (c *putCmd) Run(in invocation) error {
	target, err := c.target(in)
	if err != nil {
		return err
	}
	if target.Dirs != nil && c.Level == blockd.MemoryOnly {
		return usageError("--level memory needs a daemon: with --dir the block would be gone at exit")
	}
	options := []blockd.PutOption{blockd.WithLevel(c.Level)}
	if c.TTL != nil {
		options = append(options, blockd.WithTTL(time.Duration(*c.TTL)))
	}
	if c.Replicas != nil {
		options = append(options, blockd.WithReplicas(*c.Replicas))
	}
	if c.Durable {
		options = append(options, blockd.Durable())
	}
	if c.IfAbsent {
		options = append(options, blockd.IfAbsent())
	}
	target.Create = true
	return target.With(in.ctx, in.log, func(s cli.Store) error {
		if c.Recursive {
			return c.console(in).PutTree(in.ctx, s, c.ID, c.File, target.OwnDirs(in.ctx, s), options...)
		}
		return c.console(in).Put(in.ctx, s, c.ID, c.File, options...)
	})
}

type getCmd struct {
	transferArgs
	Stale  bool `help:"In a cluster, let the node use locations that it remembers. It works while etcd is down."`
	Verify bool `env:"-" help:"Verify the checksums of all that is read from disk, even if that has been done before."`
	storeFlags
}

func (*getCmd) Help() string {
	return `Examples:

	blockd get notes/today
	blockd get -r site/ ./copy`
}

func (c *getCmd) Run(in invocation) error {
	var options []blockd.ReadOption
	if c.Stale {
		options = append(options, blockd.Stale())
	}
	if c.Verify {
		options = append(options, blockd.Verify())
	}
	return c.with(in, func(out cli.Console, s cli.Store) error {
		if c.Recursive {
			return out.GetTree(in.ctx, s, c.ID, c.File, options...)
		}
		return out.Get(in.ctx, s, c.ID, c.File, options...)
	})
}

type lsCmd struct {
	Prefix string `arg:"" optional:"" help:"List only the ids that start with this."`
	Long   bool   `short:"l" help:"Show size, tier and expiry too."`
	storeFlags
}

func (c *lsCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.List(in.ctx, s, c.Prefix, c.Long) })
}

type duCmd struct {
	Prefix string `arg:"" optional:"" help:"Count only the ids that start with this."`
	storeFlags
}

func (c *duCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Usage(in.ctx, s, c.Prefix) })
}

type statCmd struct {
	ID string `arg:"" help:"The block's id."`
	storeFlags
}

func (c *statCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Stat(in.ctx, s, c.ID) })
}

type rmCmd struct {
	ID        string   `arg:"" help:"The block's id; with -r, a prefix."`
	More      []string `arg:"" optional:"" sep:"none" help:"Further ids or prefixes."`
	Recursive bool     `short:"r" env:"-" help:"Delete every block whose id starts with the prefix."`
	DryRun    bool     `short:"n" help:"Print the ids that would be deleted, and delete nothing."`
	storeFlags
}

func (*rmCmd) Help() string {
	return `Examples:

	blockd rm notes/today notes/yesterday
	blockd rm -r --dry-run site/`
}

func (c *rmCmd) Run(in invocation) error {
	removal := cli.Removal{IDs: append([]string{c.ID}, c.More...), Recursive: c.Recursive, DryRun: c.DryRun}
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Remove(in.ctx, s, removal) })
}
