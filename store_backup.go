package blockd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd/internal/backup"
	"github.com/blockd/blockd/internal/verdict"
)

// BackupOptions configure [Store.Backup]. The zero value works.
type BackupOptions struct {
	// Progress, if set, is told again and again how many bytes have been copied, and how many
	// have to be. It is called on the caller's goroutine.
	Progress func(sent, total int64)
}

// A BackupReport says what a backup has done.
type BackupReport struct {
	// Files and Bytes are the number and the size of the copy's segments.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Sent is how many of the bytes were not there yet.
	Sent int64 `json:"sent"`
}

// Backup copies the store to dir while it is in use. [Open] takes the copy as it is, with the
// store's key if it has one. It has all blocks but the [MemoryOnly] ones, as they were at one
// instant between a sync at the start of the call and the first call of Progress.
//
// The directory must be new, empty or an earlier backup of this store, to which only the changes
// are copied. If Backup fails, that earlier one can still be used, and the next call goes
// on from where this one stopped. It fails while one of the store's directories is absent, and
// rather than let puts wait long for the disk space of files that it has yet to copy.
func (s *Store) Backup(ctx context.Context, dir string, options BackupOptions) (BackupReport, error) {
	var sending errgroup.Group
	report, err := backup.Receive(ctx, dir, backup.Options(options), func(ctx context.Context, request []byte) (io.ReadCloser, error) {
		from, to := io.Pipe()
		sending.Go(func() error {
			err := s.sendBackup(ctx, bytes.NewReader(request), to)
			to.CloseWithError(err)
			return err
		})
		return from, nil
	})
	if cause := sending.Wait(); cause != nil && !errors.Is(cause, io.ErrClosedPipe) { // The receiver has had only its text.
		err = cause
	}
	if err != nil {
		return BackupReport(report), fmt.Errorf("back up to %s: %w", dir, err)
	}
	return BackupReport(report), nil
}

// sendBackup is [backup.Send] for a snapshot that it takes.
func (s *Store) sendBackup(ctx context.Context, request io.Reader, to io.Writer) error {
	if err := s.sync(ctx, verdict.Span{}); err != nil {
		return fmt.Errorf("sync: %w", s.gate.explain(err))
	}
	snapshot, err := backup.Take(s.disk)
	if err != nil {
		return s.gate.explain(err)
	}
	defer snapshot.Close()
	ctx, cancel := s.gate.untilClose(ctx)
	defer cancel()
	return s.gate.explain(backup.Send(ctx, snapshot, request, to))
}
