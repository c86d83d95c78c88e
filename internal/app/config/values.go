package config

import (
	"encoding"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/blockd/blockd/internal/duration"
)

// A Size is a number of bytes. 64m, 1g and 64 MiB are binary, 64MB is decimal.
type Size int64

// minBareSize is the least number that is taken as bytes without a unit.
// Whoever types "--memory 512" means something else.
const minBareSize = 1 << 20

// UnmarshalText parses a size in any letter case.
func (s *Size) UnmarshalText(text []byte) error {
	spelling := normalize(text)
	unit := strings.TrimSpace(strings.TrimLeft(spelling, "0123456789."))
	if len(unit) == 1 && unit != "b" {
		spelling += "ib" // to humanize, a lone letter is decimal
	}
	n, err := humanize.ParseBytes(spelling)
	switch {
	case strings.Contains(spelling, ","):
		return fmt.Errorf("size %q is ambiguous: write it without a comma, as in 1500m or 1.5g", text)
	case err != nil || n > math.MaxInt64:
		return fmt.Errorf("%q is not a size such as 64m, 1.5GiB or 500MB", text)
	case n == 0 && strings.ContainsAny(spelling, "123456789"):
		return fmt.Errorf("size %q is less than a byte", text)
	case unit == "" && n != 0 && n < minBareSize:
		return fmt.Errorf("size %q needs a unit, as in %sm", text, spelling)
	}
	*s = Size(n)
	return nil
}

// Decode implements kong.MapperValue.
func (s *Size) Decode(ctx *kong.DecodeContext) error { return decodeAmount(ctx, "size", s) }

var negative = regexp.MustCompile(`^\s*-[0-9.]`)

// decodeAmount names what is wrong with "--ttl -1s", in which kong would see two flags.
func decodeAmount(ctx *kong.DecodeContext, what string, into encoding.TextUnmarshaler) error {
	if next := ctx.Scan.Peek().String(); negative.MatchString(next) {
		return fmt.Errorf("%s %q is negative", what, next)
	}
	token, err := ctx.Scan.PopValue(what)
	if err != nil {
		return err
	}
	return into.UnmarshalText([]byte(token.String()))
}

// A Duration is a Go duration that may begin with days, and is not negative.
type Duration time.Duration

// Decode implements kong.MapperValue.
func (d *Duration) Decode(ctx *kong.DecodeContext) error { return decodeAmount(ctx, "duration", d) }

// UnmarshalText parses a duration in any letter case, with or without spaces.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := duration.Parse(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not %s", text, duration.Examples)
	}
	*d = Duration(parsed)
	return nil
}

// EvictWhenFull is spelt "evict" when true and "reject" when false.
type EvictWhenFull struct{ On bool }

// UnmarshalText parses either word in any letter case.
func (e *EvictWhenFull) UnmarshalText(text []byte) (err error) {
	e.On, err = parseSwitch(text, "reject", "evict")
	return err
}

// VerifyAlways is spelt "always" when true and "first" when false.
type VerifyAlways struct{ On bool }

// UnmarshalText parses either word in any letter case.
func (v *VerifyAlways) UnmarshalText(text []byte) (err error) {
	v.On, err = parseSwitch(text, "first", "always")
	return err
}

// Placement is spelt "zones" or "random".
type Placement struct{ Random bool }

// UnmarshalText parses either word in any letter case.
func (p *Placement) UnmarshalText(text []byte) (err error) {
	p.Random, err = parseSwitch(text, "zones", "random")
	return err
}

// JSONLogs is spelt "json" when true and "text" when false.
type JSONLogs struct{ On bool }

// UnmarshalText parses either word in any letter case.
func (j *JSONLogs) UnmarshalText(text []byte) (err error) {
	j.On, err = parseSwitch(text, "text", "json")
	return err
}

// LogLevel is the name of one of slog's levels.
type LogLevel slog.Level

// UnmarshalText parses a name in any letter case.
func (l *LogLevel) UnmarshalText(text []byte) error {
	if err := (*slog.Level)(l).UnmarshalText([]byte(normalize(text))); err != nil {
		return fmt.Errorf("%q is none of debug, info, warn and error", text)
	}
	return nil
}

// parseSwitch parses a setting that is spelt with one word for off and another for on.
func parseSwitch(text []byte, off, on string) (bool, error) {
	word := normalize(text)
	if word != off && word != on {
		return false, fmt.Errorf("%q is neither %s nor %s", text, off, on)
	}
	return word == on, nil
}

// normalize evens out letter case and all kinds of spaces.
func normalize(text []byte) string {
	return strings.ToLower(strings.Join(strings.Fields(string(text)), " "))
}

// Dirs is a repeatable flag of directories. kong's own lists split at commas,
// and drop an empty value, which would turn an unset shell variable into the
// default directory.
type Dirs []string

// Decode implements kong.MapperValue.
func (d *Dirs) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("name")
	if err != nil {
		return err
	}
	dirs := textsOf(token)
	if len(dirs) == 0 || slices.Contains(dirs, "") {
		return errors.New("the name is empty")
	}
	*d = append(*d, dirs...)
	return nil
}

// textsOf returns the one value of a flag, or the list of the file.
func textsOf(token kong.Token) []string {
	if list, isList := token.Value.([]string); isList {
		return list
	}
	return []string{token.String()}
}

// List is [Dirs] for a flag that also takes several names at once, with commas
// between them.
type List []string

// Decode implements kong.MapperValue.
func (l *List) Decode(ctx *kong.DecodeContext) error {
	var values Dirs
	if err := values.Decode(ctx); err != nil {
		return err
	}
	for name := range strings.SplitSeq(strings.Join(values, ","), ",") {
		name = strings.TrimSpace(name)
		if name == "" {
			return errors.New("a name is empty")
		}
		*l = append(*l, name)
	}
	return nil
}
