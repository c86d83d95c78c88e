// Package tree moves files between a directory and a store, several at a time.
// A file's id is a prefix followed by its path below the directory.
//
// A transfer first plans, which gives the progress bar its total, and then
// copies. Trouble with one file or block is reported and the rest go on; trouble
// with the store or the disk ends the transfer.
package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
)

// workers is enough to hide a round trip and to share syncs.
const workers = 8

// A Watcher hears how a transfer goes, one call at a time.
type Watcher interface {
	// Planned gives the number of bytes that are to be copied.
	Planned(bytes int64)
	// Advanced says that some of them have been dealt with.
	Advanced(bytes int64)
	// Skipped names a file or block that is left out, on purpose or not.
	Skipped(name string, why error)
}

// A Summary is what a transfer did.
type Summary struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Skipped counts what was left out on purpose, and Failed the rest.
	Skipped int `json:"skipped"`
	Failed  int `json:"failed"`
}

// A job is one file and its block.
type job struct {
	id   string
	name string // below the directory
	size int64
}

type transfer struct {
	jobs []job

	mu      sync.Mutex
	watcher Watcher
	summary Summary
}

// notRegular is the reason for leaving out a file of that type.
type notRegular fs.FileMode

func (n notRegular) Error() string {
	switch mode := fs.FileMode(n); {
	case mode&fs.ModeSymlink != 0:
		return "it is a symbolic link"
	case mode&fs.ModeDevice != 0:
		return "it is a device"
	case mode&fs.ModeNamedPipe != 0:
		return "it is a named pipe"
	case mode&fs.ModeSocket != 0:
		return "it is a socket"
	}
	return "it is not a regular file"
}

func (t *transfer) skip(name string, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, special := errors.AsType[notRegular](why)
	if special || errors.Is(why, errOwnDir) || errors.Is(why, blockd.ErrExists) {
		t.summary.Skipped++
	} else {
		t.summary.Failed++
	}
	t.watcher.Skipped(name, why)
}

// A localError concerns one job, and does not end the transfer.
type localError struct{ error }

func (e localError) Unwrap() error { return e.error }

// isLocal reports whether the other jobs may succeed where one failed with err.
func isLocal(err error) bool {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return false
	}
	_, local := errors.AsType[localError](err)
	return local || errors.Is(err, blockd.ErrExists) || errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrCorrupt)
}

// A copier does one job, calling advance as it goes, and returns the bytes copied.
type copier func(ctx context.Context, j job, advance func(int64)) (int64, error)

// run does the jobs. It returns an error if any job, or its planning, failed.
func (t *transfer) run(ctx context.Context, copyOne copier) (Summary, error) {
	var total int64
	for _, j := range t.jobs {
		total += j.size
	}
	t.watcher.Planned(total)

	group, running := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, j := range t.jobs {
		if running.Err() != nil {
			break
		}
		group.Go(func() error { return t.do(running, j, copyOne) })
	}
	err := group.Wait()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err == nil && t.summary.Failed > 0 {
		err = fmt.Errorf("%d could not be copied", t.summary.Failed)
	}
	return t.summary, err
}

func (t *transfer) do(ctx context.Context, j job, copyOne copier) error {
	// Every job advances by its planned size, whatever becomes of it.
	left := j.size
	advance := func(n int64) {
		t.mu.Lock()
		defer t.mu.Unlock()
		n = min(n, left)
		left -= n
		t.watcher.Advanced(n)
	}
	n, err := copyOne(ctx, j, advance)
	advance(left)
	if err != nil {
		if ctx.Err() != nil || !isLocal(err) {
			return err
		}
		t.skip(j.name, err)
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.summary.Files++
	t.summary.Bytes += n
	return nil
}
