package backup

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

const (
	// manifestFile lists the segments, so it must not be there while they change.
	manifestFile = "CLOSED"
	// Open may have left a list of a segment's dead beside it, which would outweigh its marks.
	deadListSuffix = ".seg.dead"
)

// A step is one change to the directory. A store could be opened between any two.
type step func() error

// beforeStep lets a test cut a commit off.
var beforeStep = func() error { return nil }

// commit makes the directory the snapshot, of which all has arrived.
func (t *target) commit(segments map[string]bool, documents []Document) error {
	for _, phase := range []func(map[string]bool, []Document) ([]step, error){t.additions, t.removals, t.conclusion} {
		steps, err := phase(segments, documents)
		if err != nil {
			return err
		}
		for _, step := range append(steps, t.lock.Sync) {
			if err := beforeStep(); err != nil {
				return err
			}
			if err := step(); err != nil {
				return err
			}
		}
	}
	return nil
}

// additions bring in the new segments, and end no record. A file that one of them replaces
// stays for now, under another name.
func (t *target) additions(segments map[string]bool, documents []Document) ([]step, error) {
	steps := []step{func() error { return unlessMissing(os.Remove(t.at(manifestFile))) }}
	for _, d := range documents {
		if d.Name != manifestFile {
			steps = append(steps, func() error { return t.writeDocument(d) })
		}
	}
	arrived, err := list(t.at(incomingDir))
	var entries []step
	for _, name := range arrived {
		if segments[name] {
			steps = append(steps, func() error { return unlessMissing(os.Rename(t.at(name), t.at(t.spareName(name, segments)))) })
			entries = append(entries, func() error { return os.Rename(t.staged(name), t.at(name)) })
		}
	}
	return append(append(steps, t.lock.Sync), entries...), err
}

// spareName returns a name that no file has, with another number and the same salt. Only
// the salt is bound to a segment's bytes.
func (t *target) spareName(name string, segments map[string]bool) string {
	for _, digit := range "123456789abcdef" {
		spare := string(digit) + name[1:]
		if _, err := os.Lstat(t.at(spare)); err != nil && !segments[spare] {
			return spare
		}
	}
	return name // It has been set aside that often, so its records are there.
}

// removals end the records that the snapshot lacks.
func (t *target) removals(segments map[string]bool, _ []Document) (steps []step, _ error) {
	present, presentErr := list(t.path)
	for _, name := range present {
		if segmentName.MatchString(name) && !segments[name] || strings.HasSuffix(name, deadListSuffix) {
			steps = append(steps, func() error { return os.Remove(t.at(name)) })
		}
	}
	arrived, arrivedErr := list(t.at(incomingDir))
	for _, name := range arrived {
		if segment, isHead := strings.CutSuffix(name, headSuffix); isHead {
			steps = append(steps, func() error {
				head, err := os.ReadFile(t.staged(name))
				if err != nil {
					return err
				}
				return overwrite(t.at(segment), head)
			})
		}
	}
	return steps, errors.Join(presentErr, arrivedErr)
}

func (t *target) conclusion(_ map[string]bool, documents []Document) (steps []step, _ error) {
	for _, d := range documents {
		if d.Name == manifestFile {
			steps = append(steps, func() error { return t.writeDocument(d) })
		}
	}
	return append(steps,
		func() error { return unlessMissing(os.Rename(t.at(PartialFile), t.at(labelFile))) },
		func() error { return os.RemoveAll(t.at(incomingDir)) }), nil
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
