package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/blockd/blockd/internal/unixsock"
	"github.com/blockd/blockd/net/cluster"
)

// Check finds what would keep Run from starting, as far as it can without taking a port,
// opening the store or asking etcd. So it works beside a running daemon.
func Check(c Config) error {
	log := c.Store.Logger
	g, accessErr := c.Access.load()
	_, secretErr := c.Spark.loadSecret(log)
	errs := []error{c.Store.Validate(), accessErr, secretErr}
	if c.hasNoPort() {
		errs = append(errs, c.checkNoPort())
	} else {
		address, _, err := c.Access.resolve("--listen", c.Listen, c.Access.Users != "", "--users", log)
		if err == nil && len(c.Cluster.Etcd) > 0 {
			err = checkNode(c.Cluster, g, address)
		}
		errs = append(errs, err)
	}
	if c.Spark.Listen != "" {
		_, _, err := c.Access.resolve("--spark-listen", c.Spark.Listen, c.Spark.SecretFile != "", "--spark-secret-file", log)
		errs = append(errs, err)
	}
	if c.Socket.Path != "" {
		errs = append(errs, checkSocket(c.Socket.Path))
	}
	if path := c.LogSettings.AccessLog; path != "" && path != "-" {
		errs = append(errs, checkAccessLog(path))
	}
	return errors.Join(append(errs, checkDirs(append([]string{c.Dir}, c.Store.ExtraDirs...)))...)
}

// checkNode checks the options of a node that would listen at an address.
func checkNode(o cluster.Options, g guard, address *net.TCPAddr) error {
	if address.IP == nil {
		address.IP = net.IPv6unspecified // as the listener would say
	}
	o.Advertise = cmp.Or(strings.TrimSpace(o.Advertise), address.String())
	o.Server.Rules, o.Server.TLS = g.currentRules(), g.serverTLS()
	return o.Validate()
}

// checkDirs allows for directories that have yet to be made.
func checkDirs(dirs []string) error {
	seen := map[string]bool{}
	for _, dir := range dirs {
		dir, err := filepath.Abs(dir)
		if err == nil {
			_, err = os.Stat(dir + "/.")
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("--dir: %w", err)
		}
		if seen[dir] {
			return fmt.Errorf("--dir: %s is given twice", dir)
		}
		seen[dir] = true
	}
	return nil
}

func checkSocket(path string) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("--socket %s: it exists, and is not a socket", path)
	}
	path, err := filepath.Abs(path)
	if err := cmp.Or(err, unixsock.Check(path), checkParent(path)); err != nil {
		return fmt.Errorf("--socket: %w", err)
	}
	return nil
}

func checkAccessLog(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("--access-log: %s is a directory", path)
	}
	if err := checkParent(path); err != nil {
		return fmt.Errorf("--access-log: %w", err)
	}
	return nil
}

// checkParent fails if a file could not be made because its directory is missing.
func checkParent(path string) error {
	_, err := os.Stat(filepath.Dir(path) + "/.")
	return err
}
