package main

import (
	"time"

	"github.com/willabides/kongplete"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/net/client"
)

type outputFlags struct {
	JSON bool `help:"Print the result as JSON."`
}

func (f outputFlags) console(in invocation) cli.Console {
	in.console.JSON = f.JSON
	return in.console
}

// daemonFlags say how to reach a daemon.
type daemonFlags struct {
	Server     string      `group:"Daemon:" default:"http://${address}" placeholder:"URL" help:"Daemon to talk to (default: ${default})."`
	Token      string      `group:"Daemon:" placeholder:"TOKEN" help:"Token from 'blockd user add'. Others can see a flag, so prefer the environment."`
	TLSCA      config.Path `group:"Daemon:" name:"tls-ca" placeholder:"FILE" help:"Authorities to trust for an https server (default: the system's)."`
	ClientCert config.Path `group:"Daemon:" placeholder:"FILE" help:"Client certificate, in place of a token."`
	ClientKey  config.Path `group:"Daemon:" placeholder:"FILE" help:"Private key of that certificate."`
	outputFlags
}

func (f daemonFlags) daemon(in invocation) (t cli.Target, err error) {
	t = cli.Target{Server: f.Server, Client: client.Options{Token: f.Token}}
	t.Client.TLS, err = config.ClientTLS(f.TLSCA, f.ClientCert, f.ClientKey, in.log)
	return t, inFlag("TLS", err)
}

func (f daemonFlags) withDaemon(in invocation, fn func(cli.Console, *client.Client) error) error {
	target, err := f.daemon(in)
	if err != nil {
		return err
	}
	return target.With(in.ctx, in.log, func(s cli.Store) error { return fn(f.console(in), s.(*client.Client)) })
}

// dirFlags name a store that no daemon is using.
type dirFlags struct {
	Dir config.Dirs `placeholder:"DIR" help:"Work on the store in this directory, with no daemon. Repeat it for each of the store's directories."`
	keyFlags
}

func (f dirFlags) options(in invocation) (dir string, o blockd.Options, err error) {
	if len(f.Dir) == 0 {
		return "", o, usageError(in.parsed.Selected().Name + " needs --dir")
	}
	o.ExtraDirs = f.Dir[1:]
	o.Key, err = f.key(in)
	return f.Dir[0], o, err
}

type storeFlags struct {
	daemonFlags
	dirFlags
}

// target picks whichever of --server and --dir has the more specific source. In
// a tie the server wins, so that a daemon and its clients can share a file.
func (f storeFlags) target(in invocation) (cli.Target, error) {
	server, dir := config.SourceOf(in.parsed, "server"), config.SourceOf(in.parsed, "dir")
	switch {
	case server == config.CommandLine && dir == config.CommandLine:
		return cli.Target{}, usageError("use either --server or --dir, not both")
	case dir > server:
		key, err := f.key(in)
		return cli.Target{Dirs: f.Dir, Key: key}, err
	}
	return f.daemon(in)
}

func (f storeFlags) with(in invocation, fn func(cli.Console, cli.Store) error) error {
	target, err := f.target(in)
	if err != nil {
		return err
	}
	return target.With(in.ctx, in.log, func(s cli.Store) error { return fn(f.console(in), s) })
}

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
	Level    blockd.Level     `placeholder:"LEVEL" help:"Where blocks may be kept: memory-and-disk (the default), memory or disk."`
	TTL      *config.Duration `placeholder:"DURATION" help:"Delete the blocks after this long, such as 90s or 12h."`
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
	Stale bool `help:"In a cluster, let the node use locations that it remembers. It works while etcd is down."`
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
	return c.with(in, func(out cli.Console, s cli.Store) error {
		if c.Recursive {
			return out.GetTree(in.ctx, s, c.ID, c.File, options...)
		}
		return out.Get(in.ctx, s, c.ID, c.File, options...)
	})
}

type lsCmd struct {
	Prefix string `arg:"" optional:"" help:"List only the ids that start with this."`
	Long   bool   `short:"l" help:"Show size and tier too."`
	storeFlags
}

func (c *lsCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.List(in.ctx, s, c.Prefix, c.Long) })
}

type statCmd struct {
	ID string `arg:"" help:"The block's id."`
	storeFlags
}

func (c *statCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Stat(in.ctx, s, c.ID) })
}

type rmCmd struct {
	ID        string `arg:"" help:"The block's id; with -r, a prefix."`
	Recursive bool   `short:"r" env:"-" help:"Delete every block whose id starts with the prefix."`
	storeFlags
}

func (c *rmCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Remove(in.ctx, s, c.ID, c.Recursive) })
}

type statusCmd struct{ storeFlags }

func (c *statusCmd) Run(in invocation) error {
	return c.with(in, func(out cli.Console, s cli.Store) error { return out.Status(in.ctx, s) })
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

// completionCmd hides the library's command, whose --uninstall does nothing.
type completionCmd struct{}

func (completionCmd) Help() string {
	return `Example:

	eval "$(blockd completion)"`
}

func (completionCmd) Run(in invocation) error {
	return new(kongplete.InstallCompletions).BeforeApply(in.parsed)
}

type versionCmd struct{ outputFlags }

func (c *versionCmd) Run(in invocation) error { return c.console(in).Version() }
