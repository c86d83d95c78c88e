package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Check finds what would keep Run from starting, as far as it can without taking a port,
// opening the store or asking etcd. So it works beside a running daemon.
func Check(c Config) error {
	log := c.Store.Logger
	_, accessErr := c.Access.load()
	_, secretErr := c.Spark.loadSecret(log)
	errs := []error{c.Store.Validate(), accessErr, secretErr}
	if c.hasNoPort() {
		errs = append(errs, c.checkNoPort())
	} else {
		_, _, err := c.Access.resolve("--listen", c.Listen, c.Access.Users != "", "--users", log)
		errs = append(errs, err)
	}
	if c.Spark.Listen != "" {
		_, _, err := c.Access.resolve("--spark-listen", c.Spark.Listen, c.Spark.SecretFile != "", "--spark-secret-file", log)
		errs = append(errs, err)
	}
	return errors.Join(append(errs, checkParent("--socket", c.Socket.Path), checkParent("--access-log", c.LogSettings.AccessLog))...)
}

// checkParent fails if a file could not be made because its directory is missing.
func checkParent(flag, path string) error {
	if _, err := os.Stat(filepath.Dir(path) + "/."); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
