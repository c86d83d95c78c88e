package main

import (
	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/internal/app/config"
)

type statusCmd struct{ storeFlags }

func (c *statusCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Status(in.ctx, s) })
}

type backupCmd struct {
	To string `arg:"" name:"dir" help:"A new or empty directory on this host, or an earlier backup of the same store."`
	storeFlags
}

func (*backupCmd) Help() string {
	return `Examples:

	blockd backup /mnt/backup/blockd
	blockd check --dir /mnt/backup/blockd`
}

func (c *backupCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Backup(in.ctx, s, c.To) })
}

type vacateCmd struct {
	Path string `arg:"" help:"The directory, as status shows it."`
	storeFlags
}

func (c *vacateCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Vacate(in.ctx, s, c.Path) })
}

type checkCmd struct {
	dirFlags
	outputFlags
}

func (c *checkCmd) Run(in invocation) error {
	dir, options, err := c.options(in)
	if err != nil {
		return err
	}
	return c.console(in).Check(in.ctx, dir, options)
}

type rekeyCmd struct {
	dirFlags
	NewKeyFile config.Path `required:"" placeholder:"FILE" help:"The key that is to take its place."`
}

func (*rekeyCmd) Help() string {
	return `Example:

	(umask 077; openssl rand -hex 32 > new.key)
	blockd rekey --dir /var/lib/blockd --key-file old.key --new-key-file new.key`
}

func (c *rekeyCmd) Run(in invocation) error {
	dir, options, err := c.options(in)
	if err != nil {
		return err
	}
	if options.Key == nil {
		return usageError("rekey needs the present key in --key-file")
	}
	if err := cli.RequireStore(c.Dir); err != nil {
		return err
	}
	newKey, err := c.NewKeyFile.Key(in.log)
	if err != nil {
		return inFlag("--new-key-file", err)
	}
	return blockd.Rekey(dir, options, newKey)
}
