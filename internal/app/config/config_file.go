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

// file is the kong.Resolver for the TOML file. It is read at the first question,
// since its name is known only once the command line has been parsed.
type file struct {
	loaded bool
	values map[string]any // by flag name: a string, or a []string for Dirs
	err    error
}

// Validate reports a bad file. If Resolve did, kong would blame some flag for it.
func (f *file) Validate(*kong.Application) error { return f.err }

func (f *file) Resolve(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	if !f.loaded {
		f.loaded = true
		f.values, f.err = loadNamed(ctx)
	}
	if inEnvironment(flag) {
		return nil, nil
	}
	return f.values[flag.Name], nil
}

// loadNamed loads the file that --config names, if it names one.
func loadNamed(ctx *kong.Context) (map[string]any, error) {
	path := ctx.FlagValue(flagNamed(ctx, fileFlag)).(string)
	if path == "" {
		return nil, nil
	}
	values, err := load(path, ctx.Model)
	if err != nil {
		return nil, fmt.Errorf("config file %s: %w", path, err)
	}
	return values, nil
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
