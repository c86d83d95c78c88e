package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd/internal/tomlfile"
)

// file is the kong.Resolver for the TOML file. It is read at the first question,
// since its name is known only once the command line has been parsed.
type file struct {
	loaded   bool
	settings map[string]setting // by flag name
	err      error
}

// A setting is one key of the file.
type setting struct {
	where string // the file, the line and the key
	flag  *kong.Flag
	value any // a string, or a []string for a flag that can be repeated
}

// Validate reports a bad file. If Resolve did, kong would blame some flag for it.
func (f *file) Validate(*kong.Application) error { return f.err }

func (f *file) Resolve(ctx *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	if !f.loaded {
		f.loaded = true
		f.settings, f.err = loadNamed(ctx)
	}
	s, isSet := f.settings[flag.Name]
	if !isSet || len(flag.Envs) == 0 || inEnvironment(flag) {
		return nil, nil
	}
	if problem := s.check(flag); problem != nil {
		f.err = cmp.Or(f.err, problem)
		return nil, nil
	}
	return s.value, nil
}

// CheckFile looks at every value in the file, also at those that the command has no use
// for, or has from a stronger source.
func CheckFile(ctx *kong.Context) error {
	settings, err := loadNamed(ctx)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		err = errors.Join(err, settings[name].check(settings[name].flag))
	}
	return err
}

// check has a flag parse the value, and throws the result away.
func (s setting) check(flag *kong.Flag) error {
	target := reflect.New(flag.Target.Type()).Elem()
	if target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
	}
	scan := kong.Scan().PushTyped(s.value, kong.FlagValueToken)
	err := flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: scan}, target)
	switch {
	case err == nil:
		return nil
	case flag.IsBool() || isCount(flag): // kong's own messages speak of Go's types
		return fmt.Errorf("%s: expected %s", s.where, takes(flag))
	}
	return fmt.Errorf("%s: %w", s.where, err)
}

func isCount(flag *kong.Flag) bool { return flag.Target.Type() == reflect.TypeFor[*int]() }

// takes says how the value of a flag is written in the file.
func takes(flag *kong.Flag) string {
	switch {
	case flag == nil:
		return ""
	case flag.IsBool():
		return "true or false"
	case isCount(flag):
		return "a whole number"
	case flag.Target.Kind() == reflect.Slice:
		return `a value in quotes, or a list such as ["a", "b"]`
	case flag.Target.Type() == reflect.TypeFor[Size]():
		return `a size in quotes, such as "512m"`
	case flag.Target.Type() == reflect.TypeFor[Duration](), flag.Target.Type() == reflect.TypeFor[*Duration]():
		return `a duration in quotes, such as "90s"`
	}
	return cmp.Or(flag.PlaceHolder, "one value") + " in quotes"
}

func filePath(ctx *kong.Context) string { return ctx.FlagValue(flagNamed(ctx, fileFlag)).(string) }

// loadNamed loads the file that --config names, if it names one.
func loadNamed(ctx *kong.Context) (map[string]setting, error) {
	path := filePath(ctx)
	if path == "" {
		return nil, nil
	}
	name := "config file " + path
	settings, err := load(path, name, ctx.Model)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return settings, nil
}

// load accepts the flags of every command, so that one file can serve them all.
func load(path, title string, app *kong.Application) (map[string]setting, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	flags := flagsOf(app)
	var table map[string]any
	if err := tomlfile.Decode(text, &table, func(key string) string { return takes(flags[flagName(key)]) }); err != nil {
		return nil, err
	}
	lines := tomlfile.Lines(text)
	settings := map[string]setting{}
	for _, key := range slices.SortedFunc(maps.Keys(table), func(a, b string) int { return lines[a] - lines[b] }) {
		name, where := flagName(key), fmt.Sprintf("line %d: %s", lines[key], key)
		flag := flags[name]
		if flag == nil {
			return nil, fmt.Errorf("line %d: unknown key %q: the keys are the names of flags, at the top level", lines[key], key)
		}
		if len(flag.Envs) == 0 {
			return nil, fmt.Errorf("%s: --%s changes what a command does, so it is only for the command line", where, name)
		}
		if settings[name].flag != nil {
			return nil, fmt.Errorf("%s: this is set twice", where)
		}
		value, ok := asText(table[key], flag)
		if !ok {
			return nil, fmt.Errorf("%s: expected %s", where, takes(flag))
		}
		settings[name] = setting{title + ": " + where, flag, value}
	}
	return settings, nil
}

func flagName(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-")
}

// flagsOf returns the flags by name. Of two with one name, it prefers one that the file can set.
func flagsOf(app *kong.Application) map[string]*kong.Flag {
	flags := map[string]*kong.Flag{}
	for _, node := range append(app.Leaves(false), app.Node) {
		for _, flag := range node.Flags {
			if flags[flag.Name] == nil || len(flags[flag.Name].Envs) == 0 {
				flags[flag.Name] = flag
			}
		}
	}
	delete(flags, fileFlag)
	delete(flags, app.HelpFlag.Name)
	return flags
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the path
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, errors.New("it is larger than 1 MiB")
	}
	return text, errors.Unwrap(err)
}

// asText spells a TOML value as it would be typed after the flag. Left a number,
// "sync-every = 5" would pass for five nanoseconds.
func asText(value any, flag *kong.Flag) (_ any, ok bool) {
	switch value := value.(type) {
	case string, int64, float64:
		return fmt.Sprint(value), true
	case bool:
		return fmt.Sprint(value), flag.IsBool()
	case []any:
		list := make([]string, len(value))
		for i, element := range value {
			if list[i], ok = element.(string); !ok {
				return nil, false
			}
		}
		return list, flag.Target.Kind() == reflect.Slice
	}
	return nil, false
}
