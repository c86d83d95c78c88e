package config

import (
	"fmt"
	"os"
	"reflect"

	"github.com/alecthomas/kong"
)

// Reread parses a command line again with a new parser, and so reads its file again.
func Reread(parser *kong.Kong, before *kong.Context) (*kong.Context, error) {
	path := filePath(before)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // It would read as empty, or never end.
		return nil, fmt.Errorf("config file %s is no regular file, so it cannot be read twice", path)
	}
	return parser.Parse(before.Args)
}

// Changed names the flags whose values differ between two parses of one command line.
func Changed(before, after *kong.Context) (names []string) {
	for _, flag := range after.Flags() {
		if !reflect.DeepEqual(flag.Target.Interface(), flagNamed(before, flag.Name).Target.Interface()) {
			names = append(names, flag.Name)
		}
	}
	return names
}

// Overridden names the command's flags that the file sets in vain.
func Overridden(ctx *kong.Context) (names []string) {
	settings, _ := loadNamed(ctx) // Parsing has reported that.
	for _, flag := range ctx.Flags() {
		if _, inFile := settings[flag.Name]; inFile && SourceOf(ctx, flag.Name) > File {
			names = append(names, flag.Name)
		}
	}
	return names
}
