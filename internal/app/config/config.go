// Package config fills the flags of a kong command line from three sources. The
// command line beats BLOCKD_… in the environment, which beats the TOML file
// named by --config. All three are text parsed by the flag's own type, so a
// value means the same wherever it is written. A flag tagged env:"-" is taken from
// the command line alone.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"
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
		switch {
		case step.Flag == nil || step.Flag.Name != name:
		case step.Resolved:
			return File
		default:
			return CommandLine
		}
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

// file is the kong.Resolver for the TOML file. It is read at the first question,
// since its name is known only once the command line has been parsed.
type file struct {
	loaded bool
	values map[string]any // by flag name: a string, or a []string for Dirs
	err    error
}

// Validate reports a bad file. From Resolve, kong would blame some flag for it.
func (f *file) Validate(*kong.Application) error { return f.err }

func (f *file) Resolve(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	if !f.loaded {
		f.loaded = true
		if path := ctx.FlagValue(flagNamed(ctx, fileFlag)).(string); path != "" {
			if f.values, f.err = load(path, ctx.Model); f.err != nil {
				f.err = fmt.Errorf("config file %s: %w", path, f.err)
			}
		}
	}
	if inEnvironment(flag) {
		return nil, nil
	}
	return f.values[flag.Name], nil
}

// load accepts the flags of every command, so that one file can serve them all.
func load(path string, app *kong.Application) (map[string]any, error) {
	table, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	flags := map[string]*kong.Flag{}
	for _, node := range append(app.Leaves(false), app.Node) {
		for _, flag := range node.Flags {
			flags[flag.Name] = flag
		}
	}
	delete(flags, fileFlag)
	delete(flags, app.HelpFlag.Name)

	values := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-")
		if flags[name] == nil {
			return nil, fmt.Errorf("unknown key %q: the keys are the names of flags, at the top level", key)
		}
		if len(flags[name].Envs) == 0 {
			return nil, fmt.Errorf("--%s changes what a command does, so it is only for the command line", name)
		}
		if values[name] != nil {
			return nil, fmt.Errorf("%s is set twice", name)
		}
		if values[name], err = asText(table[key], flags[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
	}
	return values, nil
}

func readTOML(path string) (table map[string]any, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if len(text) > maxFileSize {
		return nil, errors.New("it is larger than 1 MiB")
	}
	err = toml.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &table)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := syntax.Position()
		err = fmt.Errorf("line %d, column %d: %w", line, column, err)
	}
	return table, err
}

// asText spells a TOML value as it would be typed after the flag. Left a number,
// "sync-every = 5" would pass for five nanoseconds.
func asText(value any, flag *kong.Flag) (any, error) {
	switch value := value.(type) {
	case string, bool, int64, float64:
		return fmt.Sprint(value), nil
	case []any:
		if flag.Target.Kind() != reflect.Slice {
			return nil, errors.New("it takes one value, not a list")
		}
		list := make([]string, len(value))
		for i, element := range value {
			text, ok := element.(string)
			if !ok {
				return nil, fmt.Errorf("%v is not a string", element)
			}
			list[i] = text
		}
		return list, nil
	}
	return nil, errors.New("it takes a string, a number, true or false")
}
