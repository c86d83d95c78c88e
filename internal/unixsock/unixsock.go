// Package unixsock names the daemon's Unix socket, and looks after its file.
package unixsock

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Scheme begins the address of a socket.
const Scheme = "unix"

// maxPath leaves room for the zero that ends a path.
const maxPath = len(unix.RawSockaddrUnix{}.Path) - 1

// PathOf returns the path in an address such as unix:///run/blockd.sock, and reports whether
// the address has that scheme. The path is taken as it stands, with no escapes.
func PathOf(address string) (path string, ok bool) {
	scheme, rest, _ := strings.Cut(address, ":")
	if !strings.EqualFold(scheme, Scheme) || !strings.HasPrefix(rest, "/") { // unix:7070 is a host and its port
		return "", false
	}
	return strings.TrimPrefix(rest, "//"), true
}

// Check says why path cannot be that of a socket.
func Check(path string) error {
	switch {
	case !filepath.IsAbs(path):
		return errors.New("a socket's path must be absolute, as in unix:///run/blockd.sock")
	case len(path) > maxPath:
		return fmt.Errorf("the whole path has %d bytes, and a socket's can have %d", len(path), maxPath)
	}
	return nil
}
