package mmapdisk

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/blockd/blockd/internal/backup"
)

// A candidate is a directory that the disk has been asked to open.
type candidate struct {
	dir      *dir
	names    []string
	identity identity // zero if it has none, or a damaged one
	isNew    bool     // its identity has yet to be written
}

func (c *candidate) empty() bool { return !c.hasSegments() && !slices.Contains(c.names, identityFile) }

func (c *candidate) hasSegments() bool {
	return slices.ContainsFunc(c.names, func(name string) bool {
		_, _, ok := parseSegmentName(name)
		return ok
	})
}

// canDoWithout reports whether a failed write may wait for a later Open. A
// directory that holds blocks has to open on a full disk.
func (c *candidate) canDoWithout(err error) bool { return isFull(err) && c.hasSegments() }

// openDirs locks the directories, and works out which members they are.
func (o *opening) openDirs(ctx context.Context, paths []string) ([]*candidate, error) {
	if len(paths) == 0 {
		return nil, errors.New("no directory is given")
	}
	o.ledger.mu.Lock()
	o.ledger.given = len(paths)
	o.ledger.mu.Unlock()
	usable, failed, err := o.examineAll(ctx, paths)
	if err != nil {
		return nil, err
	}
	if !o.forgetAbsent {
		usable, failed = o.dropUnmounted(usable, failed)
	}
	o.members.admit(usable)
	if o.forgetAbsent && !o.readOnly {
		o.members.keepOnly(usable)
	}
	if err := o.noteAbsent(usable, failed); err != nil {
		return nil, err
	}
	return o.dropForgotten(usable), nil
}

// examineAll sorts the paths into those that open and those that do not, and takes
// the newest list of members that any of them has.
func (o *opening) examineAll(ctx context.Context, paths []string) (usable []*candidate, failed []DirStats, err error) {
	newest := &o.members.current
	for _, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, nil, err
		}
		if slices.ContainsFunc(o.ledger.dirs, func(dir *dir) bool { return dir.path == path }) {
			return nil, nil, fmt.Errorf("directory %s is given twice", path)
		}
		c, err := o.examine(ctx, path)
		if isFatal(err) {
			return nil, nil, err
		}
		if err != nil {
			failed = append(failed, DirStats{Path: path, Err: err})
			continue
		}
		if c.identity.Store != "" && newest.Store != "" && c.identity.Store != newest.Store {
			return nil, nil, fmt.Errorf("directory %s belongs to another store than those before it", path)
		}
		if c.identity.Revision > newest.Revision {
			*newest = c.identity
		}
		usable = append(usable, c)
	}
	return usable, failed, nil
}

// isFatal reports whether an error is the user's to resolve, and no failed disk.
func isFatal(err error) bool {
	return errors.Is(err, ErrLocked) || errors.Is(err, ErrWrongKey) || errors.As(err, new(unknownFormat)) || outOfDescriptors(err)
}

// examine locks a directory, reads its identity and enters it in the ledger.
func (o *opening) examine(ctx context.Context, path string) (*candidate, error) {
	raw, err := o.openDir(path, o.readOnly)
	if err != nil {
		return nil, err
	}
	l := o.ledger
	c := &candidate{dir: l.newDir(path, raw, l.given)}
	l.mu.Lock()
	l.dirs = append(l.dirs, c.dir)
	l.mu.Unlock()
	if err := o.identify(ctx, c); err != nil {
		o.drop(c.dir)
		return nil, err
	}
	return c, nil
}

// identify lists a directory and reads its identity, which it need not have.
func (o *opening) identify(ctx context.Context, c *candidate) (err error) {
	c.names, err = c.dir.fs.List(ctx)
	if slices.Contains(c.names, backup.PartialFile) {
		return fmt.Errorf("%s is a first backup that has not been finished: run it again", c.dir.path)
	}
	if err == nil {
		err = readDocument(ctx, c.dir, identityFile, &c.identity)
	}
	unused := errors.Is(err, errMissing) && c.empty()
	switch {
	case unused && o.readOnly:
		return fmt.Errorf("%s holds no store", c.dir.path)
	case unused:
		return nil
	case missingOrDamaged(err):
		o.report(Damage{File: filepath.Join(c.dir.path, identityFile), Problem: "the file is missing or damaged; no block depends on it"})
		return nil
	}
	return err
}

// dropUnmounted counts an empty directory at a member's path as failed. A disk that
// is not mounted leaves one, which must not be written to.
func (o *opening) dropUnmounted(candidates []*candidate, failed []DirStats) ([]*candidate, []DirStats) {
	var mounted []*candidate
	for _, c := range candidates {
		if !c.empty() || o.members.current.indexOfPath(c.dir.path) < 0 {
			mounted = append(mounted, c)
			continue
		}
		err := errors.New("it is empty: mount its disk or, if that was replaced, have absent directories forgotten")
		failed = append(failed, DirStats{Path: c.dir.path, Err: err})
		o.drop(c.dir)
	}
	return mounted, failed
}

// noteAbsent reports the members that are not usable. Each is taken to be one of the
// paths that failed, and a failed path that no member accounts for is an error.
func (o *opening) noteAbsent(usable []*candidate, failed []DirStats) error {
	for _, m := range o.members.current.Members {
		if m.isAmong(usable) {
			continue
		}
		path, cause := m.Path, errors.New("its files are not there, or it was not given")
		if len(failed) > 0 {
			path, cause = failed[0].Path, failed[0].Err
			failed = failed[1:]
		}
		o.ledger.lacksMembers = true
		o.ledger.absent.Store(true)
		o.members.unopened = append(o.members.unopened, DirStats{Path: path, Err: fmt.Errorf("absent: %w", cause)})
		o.report(Damage{File: path, Problem: "the directory is absent: " + cause.Error()})
	}
	if len(failed) > 0 {
		return failed[0].Err
	}
	return nil
}

// dropForgotten leaves out the directories that are members no longer.
func (o *opening) dropForgotten(candidates []*candidate) (members []*candidate) {
	for _, c := range candidates {
		if o.members.current.has(c.dir.id) {
			members = append(members, c)
			continue
		}
		err := errors.New("it was given up while it was absent, so its blocks cannot be trusted; empty it to use it again")
		o.report(Damage{File: c.dir.path, Problem: err.Error()})
		o.members.unopened = append(o.members.unopened, DirStats{Path: c.dir.path, Err: err})
		o.drop(c.dir)
	}
	return members
}

func (o *opening) drop(unused *dir) {
	o.ledger.mu.Lock()
	o.ledger.dirs = slices.DeleteFunc(o.ledger.dirs, func(dir *dir) bool { return dir == unused })
	o.ledger.mu.Unlock()
	unused.fs.Close()
}

// introduce gives a new member its identity before any other lists it. After a
// crash, an empty directory that is listed would pass for an unmounted disk.
func (o *opening) introduce(ctx context.Context, c *candidate) error {
	if !c.isNew {
		return nil
	}
	err := o.ledger.blame(c.dir, writeDocument(ctx, c.dir, identityFile, &c.identity))
	if c.canDoWithout(err) {
		c.identity = identity{} // so that markOpen tries again, and decides
		return nil
	}
	if err != nil {
		return err
	}
	c.dir.syncs.note()
	return o.syncer.syncDir(ctx, c.dir)
}

// markOpen makes a directory's small files say that it is open.
func (o *opening) markOpen(ctx context.Context, c *candidate) error {
	if err := o.updateIdentity(ctx, c); err != nil {
		return err
	}
	if slices.Contains(c.names, manifestFile) {
		if err := c.dir.fs.Remove(ctx, manifestFile); err != nil {
			return err
		}
	}
	if err := o.takeHeat(ctx, c); err != nil {
		return err
	}
	err := o.ledger.blame(c.dir, writeEpoch(ctx, c.dir, o.version))
	if err != nil && !c.canDoWithout(err) {
		return err
	}
	err = o.writeKeys(ctx, c.dir, o.key)
	if err != nil && !c.canDoWithout(err) {
		return err
	}
	c.dir.syncs.note() // also for what the previous process left unsynced
	return o.syncer.syncDir(ctx, c.dir)
}

// updateIdentity rewrites an identity that is out of date or damaged.
func (o *opening) updateIdentity(ctx context.Context, c *candidate) error {
	current := o.members.current
	if c.identity.Revision == current.Revision && slices.Equal(c.identity.Members, current.Members) {
		return nil
	}
	err := o.members.writeIdentity(ctx, c.dir)
	if c.canDoWithout(err) && len(current.Members) <= 1 {
		return nil // the repair can wait for room, since no other directory relies on it
	}
	return err
}
