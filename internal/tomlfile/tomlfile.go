// Package tomlfile decodes the TOML files that people edit, and says what is wrong with one
// in their terms: the line, the key and what is expected. It never quotes a value, which
// may be a secret.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/pelletier/go-toml/v2"
)

// Expected says what a key takes, such as "true or false". It returns "" for a key that it
// does not know.
type Expected func(key string) string

// Decode fills in a map or a struct, and refuses keys for which a struct has no field.
func Decode[T any](text []byte, into *T, expected Expected) error {
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return errors.New("it is in UTF-16: save it as UTF-8")
	}
	err := decode(text, into)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("line %d: unknown key %q", line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
		return explain(text, fault, expected)
	}
	return err
}

const byteOrderMark = "\ufeff"

func decode[T any](text []byte, into *T) error {
	return toml.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte(byteOrderMark)))).DisallowUnknownFields().Decode(into)
}

// Lines returns the line on which each top-level key of a sound file is first used.
func Lines(text []byte) map[string]int {
	lines := map[string]int{}
	// To a struct with no fields every key is unknown, and is reported with its place.
	if unknown, ok := errors.AsType[*toml.StrictMissingError](decode(text, new(struct{}))); ok {
		for _, e := range unknown.Errors {
			if key := e.Key()[0]; lines[key] == 0 {
				lines[key], _ = e.Position()
			}
		}
	}
	return lines
}

var assignment = regexp.MustCompile(`^[\s\pZ\pC]*([\w-]{1,30})[\s\pZ\pC]*=`)

func explain(text []byte, fault *toml.DecodeError, expected Expected) error {
	number, column := fault.Position()
	lines := strings.Split(strings.TrimPrefix(string(text), byteOrderMark), "\n")
	line := strings.TrimSuffix(lines[min(number, len(lines))-1], "\r")
	where, takes := fmt.Sprintf("line %d", number), ""
	if key := keyOf(line, lines[:min(number, len(lines))-1]); key != "" {
		where, takes = where+": "+key, expected(key)
	}
	switch odd := lookalike(line[min(max(column-1, 0), len(line)):]); {
	case odd != "":
		return fmt.Errorf("%s: %s", where, odd)
	case strings.Contains(fault.Error(), "already"):
		return fmt.Errorf("%s: this is set twice", where)
	case strings.Contains(fault.Error(), "escape"):
		return fmt.Errorf("%s: a backslash needs single quotes around the value", where)
	case takes != "":
		return fmt.Errorf("%s: expected %s", where, takes)
	}
	return fmt.Errorf(`%s: expected key = "value", a [table] or a # comment; a list is written ["a", "b"]`, where)
}

// keyOf returns the key that a line sets, or whose value goes on in it from the lines above.
func keyOf(line string, above []string) string {
	lines := []string{line}
	if unfinished := toml.Unmarshal([]byte(strings.Join(above, "\n")+"\n"), new(struct{})) != nil; unfinished {
		lines = slices.Concat(above, lines)
	}
	for _, line := range slices.Backward(lines) {
		if match := assignment.FindStringSubmatch(line); match != nil {
			return match[1]
		}
	}
	return ""
}

// lookalike names a character that word processors and web pages put in the place of a
// plain one, if the text has any.
func lookalike(text string) string {
	for _, r := range text {
		switch {
		case r == '\u00a0':
			return "there is a no-break space (U+00A0): type a plain space"
		case r == '\r':
			return "a line ends in a bare carriage return: save the file with LF or CRLF"
		case r > unicode.MaxASCII && unicode.In(r, unicode.Z, unicode.Cf):
			return fmt.Sprintf("there is an invisible character (%U): delete it, or type a plain space", r)
		case unicode.In(r, unicode.Pi, unicode.Pf):
			return fmt.Sprintf(`there is a curly quote (%c): type a plain "`, r)
		case r == '#':
			return ""
		}
	}
	return ""
}
