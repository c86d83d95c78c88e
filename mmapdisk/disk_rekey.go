package mmapdisk

import (
	"context"
	"errors"
	"fmt"
)

// Rekey makes newKey, and no longer opts.Key, open directories that nobody has
// open. No record is rewritten. If it is cut off, one of the two keys opens them,
// and the same call finishes the work.
func Rekey(dirs []string, opts Options, newKey []byte) error {
	if len(opts.Key) != KeySize || len(newKey) != KeySize {
		return fmt.Errorf("the old and the new key must each have %d bytes", KeySize)
	}
	d, err := newDisk(opts)
	if err != nil {
		return err
	}
	err = d.newOpening(opts).rekey(context.Background(), dirs, newKey)
	return errors.Join(err, d.release())
}

func (o *opening) rekey(ctx context.Context, dirs []string, newKey []byte) error {
	candidates, err := o.openDirs(ctx, dirs)
	if err != nil {
		return err
	}
	if unopened := o.members.unopened; len(unopened) > 0 {
		return fmt.Errorf("%s would keep the old key: %w", unopened[0].Path, unopened[0].Err)
	}
	o.readOnly = true // so that no data key is made up
	if oldKeyErr := o.findDataKey(ctx, candidates, o.key); oldKeyErr != nil {
		// An earlier call may have got as far as the last key file.
		if err := o.findDataKey(ctx, candidates, newKey); err != nil {
			return oldKeyErr
		}
	}
	for _, c := range candidates {
		if err := o.writeKeys(ctx, c.dir, newKey); err != nil {
			return err
		}
		if err := c.dir.fs.Sync(ctx); err != nil {
			return err
		}
	}
	return nil
}
