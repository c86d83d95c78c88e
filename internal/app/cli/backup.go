package cli

import (
	"context"

	"github.com/blockd/blockd"
)

// Backup copies a store to a directory.
func (c Console) Backup(ctx context.Context, store Store, dir string) error {
	p := &progress{console: c}
	report, err := store.Backup(ctx, dir, blockd.BackupOptions{Progress: p.reach})
	p.clear()
	if err != nil {
		return err
	}
	if !c.JSON {
		c.Note("%s holds %s in %s, of which %s had to be copied", dir, size(report.Bytes), count(report.Files, "file"), size(report.Sent))
	}
	return c.print(report, "")
}
