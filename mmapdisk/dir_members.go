package mmapdisk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/blockd/blockd/internal/vfs"
)

// An identity is the content of a directory's identityFile. Every directory
// lists all members, so any of them can tell that another is absent.
type identity struct {
	Store    string   `json:"store"`
	Self     string   `json:"self"`
	Revision int      `json:"revision"`
	Members  []member `json:"members"`
}

type member struct {
	ID   string `json:"id"`
	Path string `json:"path"` // as it was when the list last changed
}

func (i *identity) has(id string) bool {
	return slices.ContainsFunc(i.Members, func(m member) bool { return m.ID == id })
}

type membership struct {
	openDir func(path string, readOnly bool) (vfs.Dir, error)
	forget  bool
	mu      sync.Mutex
	current identity // with no Self
}

// A candidate is a directory that the disk has been asked to open.
type candidate struct {
	*dir
	names    []string
	identity identity // zero if it has none, or a damaged one
	isNew    bool     // its identity has yet to be written
	err      error
}

// openDirs locks the directories, and works out which members they are.
func (d *Disk) openDirs(paths []string) ([]*candidate, error) {
	var usable, failed []*candidate
	newest := &d.members.current
	for _, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		} else if slices.ContainsFunc(d.dirs, func(dir *dir) bool { return dir.path == path }) {
			return nil, fmt.Errorf("directory %s is given twice", path)
		}
		c := d.examine(path)
		switch {
		case fatal(c.err):
			return nil, c.err
		case c.err != nil:
			failed = append(failed, c)
			continue
		case c.identity.Store != "" && newest.Store != "" && c.identity.Store != newest.Store:
			return nil, fmt.Errorf("directory %s belongs to another store than those before it", path)
		case c.identity.Revision > newest.Revision:
			*newest = c.identity
		}
		usable = append(usable, c)
	}
	if len(paths) == 0 {
		return nil, errors.New("no directory is given")
	}

	// A disk that is not mounted leaves an empty directory, which must not be written to.
	usable = slices.DeleteFunc(usable, func(c *candidate) bool {
		if d.members.forget || !c.empty() || !slices.ContainsFunc(newest.Members, func(m member) bool { return m.Path == c.path }) {
			return false
		}
		c.err, failed = errors.New("it is empty: mount its disk or, if that was replaced, have absent directories forgotten"), append(failed, c)
		d.drop(c.dir)
		return true
	})
	d.admit(usable)
	if d.members.forget && !d.readOnly {
		all := len(newest.Members)
		if newest.Members = slices.DeleteFunc(slices.Clone(newest.Members), func(m member) bool { return !isAmong(usable, m) }); len(newest.Members) < all {
			newest.Revision++
			d.log.Warn("giving up on the absent directories", "count", all-len(newest.Members))
		}
	}
	for _, m := range newest.Members {
		if isAmong(usable, m) {
			continue
		}
		cause := errors.New("its files are not there, or it was not given")
		if len(failed) > 0 { // taken to be this member
			m.Path, cause, failed = failed[0].path, failed[0].err, failed[1:]
		}
		d.absent.Store(true)
		d.unopened = append(d.unopened, DirStats{Path: m.Path, Err: fmt.Errorf("absent: %w", cause)})
		d.report(Damage{File: m.Path, Problem: "the directory is absent: " + cause.Error()})
	}
	if len(failed) > 0 {
		return nil, failed[0].err
	}
	return slices.DeleteFunc(usable, func(c *candidate) bool {
		if !newest.has(c.id) {
			d.expel(c.dir)
		}
		return !newest.has(c.id)
	}), nil
}

func isAmong(candidates []*candidate, m member) bool {
	return slices.ContainsFunc(candidates, func(c *candidate) bool { return c.id == m.ID })
}

// fatal reports whether an error is the user's to resolve, and no failed disk.
func fatal(err error) bool {
	return errors.Is(err, ErrLocked) || errors.Is(err, ErrWrongKey) || errors.As(err, new(unknownFormat)) || outOfDescriptors(err)
}

func (d *Disk) examine(path string) *candidate {
	c := &candidate{dir: &dir{path: path, appending: make(turn, 1)}}
	open := d.members.openDir
	if open == nil {
		open = vfs.OpenDir
	}
	if c.Dir, c.err = open(path, d.readOnly); c.err != nil {
		return c
	}
	if c.names, c.err = c.List(); c.err == nil {
		c.err = readDocument(c.dir, identityFile, &c.identity)
	}
	switch {
	case errors.Is(c.err, errMissing) && c.empty():
		if c.err = nil; d.readOnly {
			c.err = fmt.Errorf("%s holds no store", path)
		}
	case errors.Is(c.err, errMissing), errors.Is(c.err, errBadDocument):
		d.report(Damage{File: filepath.Join(path, identityFile), Problem: "the file is missing or damaged; no block depends on it"})
		c.err = nil
	}
	if c.err != nil {
		c.Close()
		return c
	}
	d.dirs = append(d.dirs, c.dir)
	return c
}

func (c *candidate) empty() bool { return !c.hasSegments() && !slices.Contains(c.names, identityFile) }

func (c *candidate) hasSegments() bool {
	return slices.ContainsFunc(c.names, func(name string) bool {
		_, _, ok := parseSegmentName(name)
		return ok
	})
}

// admit gives each candidate its id, and makes members of the new ones.
func (d *Disk) admit(candidates []*candidate) {
	current := &d.members.current
	if current.Self = ""; current.Store == "" {
		current.Store = rand.Text()
	}
	for _, c := range candidates {
		if c.id = c.identity.Self; c.id != "" {
			continue
		}
		i := slices.IndexFunc(current.Members, func(m member) bool { return m.Path == c.path })
		if i >= 0 && !c.empty() { // it has only lost its identity
			c.id = current.Members[i].ID
			continue
		}
		c.id = rand.Text()
		current.Members = append(slices.Clone(current.Members), member{c.id, c.path})
		current.Revision++
		c.identity, c.isNew = *current, true
		c.identity.Self = c.id
	}
}

// expel leaves out a directory that has been forgotten.
func (d *Disk) expel(forgotten *dir) {
	err := errors.New("it was given up while it was absent, so its blocks cannot be trusted; empty it to use it again")
	d.report(Damage{File: forgotten.path, Problem: err.Error()})
	d.unopened = append(d.unopened, DirStats{Path: forgotten.path, Err: err})
	d.drop(forgotten)
}

func (d *Disk) drop(unused *dir) {
	d.dirs = slices.DeleteFunc(d.dirs, func(dir *dir) bool { return dir == unused })
	unused.Close()
}

func (d *Disk) writeIdentity(dir *dir) error {
	own := d.members.current
	own.Self = dir.id
	return d.blameUnlocked(dir, writeDocument(dir, identityFile, &own))
}

// ForgetAbsent gives up on the absent directories for good. Should one come
// back, it is reported and left untouched.
func (d *Disk) ForgetAbsent() error {
	d.members.mu.Lock()
	defer d.members.mu.Unlock()
	current := &d.members.current
	current.Members = nil
	current.Revision++
	var remaining []*dir
	for _, dir := range d.dirs {
		if !dir.gone.Load() {
			remaining = append(remaining, dir)
			current.Members = append(current.Members, member{dir.id, dir.path})
		}
	}
	for _, dir := range remaining {
		if err := d.writeIdentity(dir); err != nil {
			return err
		}
		dir.syncs.note()
		if err := d.syncDir(d.ctx, dir); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.absent.Store(slices.ContainsFunc(remaining, func(dir *dir) bool { return dir.gone.Load() }))
	return nil
}
