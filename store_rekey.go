package blockd

import (
	"fmt"

	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/mmapdisk"
)

// Rekey changes the key of an encrypted store that is not open, from options.Key
// to newKey, without rewriting any block. After a crash one of the two opens the
// store, and the same call finishes the work.
func Rekey(dir string, options Options, newKey []byte) error {
	return rekey(dir, options, newKey, vfs.Env{})
}

func rekey(dir string, options Options, newKey []byte, env vfs.Env) error {
	if err := options.check(dir); err != nil {
		return fmt.Errorf("rekey store: %w", err)
	}
	if options.Key == nil || len(newKey) != KeySize {
		return fmt.Errorf("rekey store: %w: it takes an old and a new key of %d bytes", ErrInvalidOption, KeySize)
	}
	if err := mmapdisk.Rekey(options.dirs(dir), options.forDisk(nil, env), newKey); err != nil {
		return fmt.Errorf("rekey store: %w", err)
	}
	return nil
}
