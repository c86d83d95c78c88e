package config

import (
	"fmt"
	"io/fs"
	"strings"
)

// A Mode is the permissions of a socket. Only three make sense, which also keeps a number
// that TOML has turned into decimal from passing for another mode.
type Mode fs.FileMode

var modes = map[string]Mode{"600": 0o600, "660": 0o660, "666": 0o666}

// UnmarshalText takes octal digits, with or without a leading 0 or 0o.
func (m *Mode) UnmarshalText(text []byte) error {
	mode, known := modes[strings.TrimLeft(normalize(text), "0o")]
	if !known {
		return fmt.Errorf("%q is no mode for a socket: use 600 for its owner, 660 for its group too, or 666 for all", text)
	}
	*m = mode
	return nil
}
