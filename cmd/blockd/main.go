// Blockd keeps blocks of data within a memory limit, spilling to disk, and
// serves them over HTTP. Run "blockd --help", or see docs/commands.md.
//
// This package declares the flags and wires them to the internal packages that
// do the work.
package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/internal/app/config"
)

const (
	exitFailure = 1
	exitUsage   = 2
	exitSignal  = 130
)

type commands struct {
	Config      string      `placeholder:"FILE" help:"TOML file whose keys are the names of flags."`
	ShowVersion versionFlag `name:"version" env:"-" help:"Print the version."`

	Serve      serveCmd      `cmd:"" help:"Run the daemon."`
	Put        putCmd        `cmd:"" help:"Store a file as a block, or with -r a directory as many."`
	Get        getCmd        `cmd:"" help:"Write a block to a file, or with -r many to a directory."`
	Ls         lsCmd         `cmd:"" help:"List blocks in id order."`
	Stat       statCmd       `cmd:"" help:"Describe a block."`
	Rm         rmCmd         `cmd:"" help:"Delete blocks, or with -r all under some prefixes."`
	Du         duCmd         `cmd:"" help:"Show where the space goes, by prefix."`
	Status     statusCmd     `cmd:"" help:"Show the store's figures."`
	Backup     backupCmd     `cmd:"" help:"Copy a running store to a directory that serve can open."`
	Vacate     vacateCmd     `cmd:"" help:"Move all blocks out of one of a store's directories, so that its disk can be removed."`
	Check      checkCmd      `cmd:"" help:"Read every block of a store that is not in use, and list any damage."`
	Rekey      rekeyCmd      `cmd:"" help:"Change the key of an encrypted store that is not in use."`
	User       userCmd       `cmd:"" help:"Edit a users file."`
	Drain      drainCmd      `cmd:"" help:"Move all replicas off a node of a cluster."`
	Completion completionCmd `cmd:"" help:"Print what makes a shell complete commands and flags."`
	Spark      sparkCmd      `cmd:"" help:"Look after the shuffle service."`
	Version    versionCmd    `cmd:"" help:"Print the version."`
	Help       helpCmd       `cmd:"" help:"Explain a command."`
}

const examples = `

	blockd serve --memory 512m    # and then, in another terminal:
	echo hello | blockd put greeting
	blockd get greeting

The exit status is 0 for success, 1 for a failure, 2 for bad usage and 130 after an interrupt.`

// An invocation is what every command's Run is given.
type invocation struct {
	ctx     context.Context  // ends at SIGINT or SIGTERM
	hangups <-chan os.Signal // SIGHUP, for the daemon
	parsed  *kong.Context
	console cli.Console
	log     *slog.Logger
}

func main() { os.Exit(run(os.Args[1:])) }

func newParser() *kong.Kong {
	return kong.Must(new(commands),
		kong.Name("blockd"),
		kong.Description("Keep blocks of data within a memory limit, spilling to disk, and serve them."+examples),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{"address": "127.0.0.1:7070"},
		kong.PostBuild(checkAddresses),
		config.Sources(),
	)
}

func run(args []string) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	// The daemon must outlive a SIGHUP from its first moment to its last.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	console := cli.Console{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	parser := newParser()
	completeIfAsked(parser)
	parsed, err := parser.Parse(args)
	if err != nil {
		console.Fail(err)
		return exitUsage
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if parsed.Selected().Name == "serve" {
		// Neither a second signal nor a log reader that left may cost unsaved blocks.
		signal.Ignore(syscall.SIGPIPE)
	} else {
		signal.Reset(syscall.SIGHUP)
		context.AfterFunc(ctx, stop) // a second signal kills
	}
	err = parsed.Run(invocation{ctx, hangups, parsed, console, slog.New(slog.NewTextHandler(os.Stderr, nil))})
	if err == nil {
		return 0
	}
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		console.Note("blockd: interrupted")
		return exitSignal
	}
	console.Fail(err)
	_, misused := errors.AsType[usageError](err)
	if misused || errors.Is(err, blockd.ErrInvalidOption) || errors.Is(err, blockd.ErrInvalidID) {
		return exitUsage
	}
	return exitFailure
}

// A usageError is a combination of flags and arguments that makes no sense.
type usageError string

func (e usageError) Error() string { return string(e) }
