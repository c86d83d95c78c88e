package main

import (
	"fmt"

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
	Server     string      `group:"Daemon:" default:"http://${address}" placeholder:"URL" help:"Daemon to talk to, or unix:///PATH for its socket (default: ${default})."`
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

type keyFlags struct {
	KeyFile config.Path `placeholder:"FILE" help:"Key that encrypts the store on disk: 64 hex digits, or 32 raw bytes."`
}

func (f keyFlags) key(in invocation) ([]byte, error) {
	key, err := f.KeyFile.Key(in.log)
	return key, inFlag("--key-file", err)
}

// inFlag names the flag that caused err, unless that is nil.
func inFlag(flag string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", flag, err)
}
