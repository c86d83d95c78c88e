// Package config fills the flags of a kong command line from three sources. The
// command line beats BLOCKD_… in the environment, which beats the TOML file
// named by --config. All three are text parsed by the flag's own type, so a
// value means the same wherever it is written. A flag tagged env:"-" is taken from
// the command line alone.
package config

import (
	"errors"
	"os"
	"slices"

	"github.com/alecthomas/kong"
)

const (
	fileFlag    = "config"
	maxFileSize = 1 << 20
)

// Sources returns the option that adds the environment and the file to a parser.
func Sources() kong.Option {
	return kong.OptionFunc(func(k *kong.Kong) error {
		return errors.Join(kong.DefaultEnvars("BLOCKD").Apply(k), kong.Resolvers(new(file)).Apply(k))
	})
}

// A Source is where a flag got its value. A greater one is more specific.
type Source int

// The sources.
const (
	Default Source = iota
	File
	Environment
	CommandLine
)

// SourceOf returns the source of the named flag of the parsed command.
func SourceOf(ctx *kong.Context, name string) Source {
	for _, step := range ctx.Path {
		if step.Flag == nil || step.Flag.Name != name {
			continue
		}
		if step.Resolved {
			return File
		}
		return CommandLine
	}
	if inEnvironment(flagNamed(ctx, name)) {
		return Environment
	}
	return Default
}

func flagNamed(ctx *kong.Context, name string) *kong.Flag {
	flags := ctx.Flags()
	return flags[slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == name })]
}

func inEnvironment(flag *kong.Flag) bool {
	return slices.ContainsFunc(flag.Envs, func(name string) bool {
		_, set := os.LookupEnv(name)
		return set
	})
}
