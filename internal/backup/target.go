package backup

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/blockd/blockd/internal/vfs"
)

const (
	// labelFile says which store the directory is a backup of.
	labelFile = "BACKUP"
	// PartialFile is the label until the first backup is complete. Open refuses a directory that has it.
	PartialFile = "BACKUP.partial"
	// incomingDir has the segments that have arrived whole, and with these suffixes those that
	// are arriving, and the new heads of those that the directory has.
	incomingDir, partSuffix, headSuffix = "incoming", ".part", ".head"
)

var (
	segmentName  = regexp.MustCompile(`^[0-9a-f]{12}-[0-9a-f]{8}\.seg$`)
	documentName = regexp.MustCompile(`^(STORE|EPOCH|CLOSED|KEY|KEY\.copy)$`)
)

// A target is the directory of a copy, locked as a store would lock it.
type target struct {
	path  string
	lock  vfs.Dir
	store string            // that it is a backup of, or empty if it is new
	held  map[string]string // by name, the path of each segment's latest file
}

func openTarget(dir string) (_ *target, err error) {
	if dir == "" {
		return nil, errors.New("the directory's name is empty")
	}
	t := &target{held: map[string]string{}}
	if t.path, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := t.readLabel(); err != nil { // Locking would leave a file among someone else's.
		return nil, err
	}
	if t.lock, err = vfs.OpenDir(t.path, false); err != nil {
		return nil, err
	}
	if err := errors.Join(t.readLabel(), t.findSegments()); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *target) close() { t.lock.Close() }

func (t *target) at(name string) string     { return filepath.Join(t.path, name) }
func (t *target) staged(name string) string { return filepath.Join(t.path, incomingDir, name) }

// readLabel refuses a directory that holds anything but a backup.
func (t *target) readLabel() error {
	for _, name := range []string{labelFile, PartialFile} {
		text, err := os.ReadFile(t.at(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		var l origin
		if json.Unmarshal(text, &l) != nil || l.Version != version || l.Store == "" {
			return fmt.Errorf("%s is damaged, or from a later release", t.at(name))
		}
		t.store = l.Store
		return nil
	}
	names, err := list(t.path)
	for _, name := range names {
		if name != "LOCK" && name != "lost+found" && name != incomingDir {
			return fmt.Errorf("%s is no backup, and has %q in it: name a new or empty directory", t.path, name)
		}
	}
	if waiting, _ := list(t.at(incomingDir)); len(waiting) > 1 || len(waiting) == 1 && waiting[0] != PartialFile {
		return fmt.Errorf("%s is no backup, and has %q in it: name a new or empty directory", t.path, incomingDir)
	}
	return err
}

// list returns no names for a directory that is not there.
func list(dir string) (names []string, _ error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (t *target) findSegments() error {
	for _, dir := range []string{t.path, t.at(incomingDir)} {
		names, err := list(dir)
		if err != nil {
			return err
		}
		for _, name := range names {
			if segmentName.MatchString(name) {
				t.held[name] = filepath.Join(dir, name)
			} else if dir != t.path { // it is of a try that was cut off
				err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// claim makes the directory that of a store's backup, unless it is another's.
func (t *target) claim(store string) error {
	if t.store != "" && t.store != store {
		return fmt.Errorf("%s is the backup of another store: name a new or empty directory", t.path)
	}
	if err := os.MkdirAll(t.at(incomingDir), 0o700); err != nil || t.store != "" {
		return err
	}
	text, err := json.Marshal(origin{version, store})
	if err != nil {
		return err
	}
	return errors.Join(t.writeDocument(Document{PartialFile, append(text, '\n')}), t.lock.Sync())
}

// discardStaged removes what earlier tries have received in vain, since the store has gone on.
// It may take up the room that this try needs.
func (t *target) discardStaged(useful func(name string) bool) error {
	for name, path := range t.held {
		if path != t.staged(name) || useful(name) {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
		delete(t.held, name)
	}
	return nil
}

func (t *target) writeDocument(d Document) error {
	f, err := os.OpenFile(t.staged(d.Name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(d.Content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), t.at(d.Name))
}

// stageHead keeps a segment's head for the commit, unless its file begins with that already.
func (t *target) stageHead(name string, head []byte) error {
	f, err := os.Open(t.held[name])
	if err != nil {
		return err
	}
	defer f.Close()
	old := make([]byte, len(head))
	if _, err := f.ReadAt(old, 0); err != nil || bytes.Equal(old, head) {
		return err
	}
	if f.Name() == t.staged(name) {
		return overwrite(f.Name(), head)
	}
	return os.WriteFile(t.staged(name+headSuffix), head, 0o600)
}

func overwrite(path string, head []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(head, 0)
	return errors.Join(err, f.Sync(), f.Close())
}

// begin returns a new file for a segment, which has the bytes that are kept.
func (t *target) begin(c change) (*os.File, error) {
	f, err := os.OpenFile(t.staged(c.Name+partSuffix), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil || c.Kept == 0 {
		return f, err
	}
	old, err := os.Open(t.held[c.Name])
	if err == nil {
		defer old.Close()
		_, err = io.CopyN(f, old, c.Kept)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	return f, nil
}

func (t *target) finish(f *os.File, name string) error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), t.staged(name))
}

// A segment with room for a table ends in roomMagic, and the size of what it holds.
const (
	roomMagic   = "unsealed"
	roomTrailer = 16
)

func leaveRoom(f *os.File, s Segment) error {
	if s.Room == 0 {
		return nil
	}
	_, err := f.WriteAt(binary.LittleEndian.AppendUint64([]byte(roomMagic), uint64(s.Size)), s.Size+s.Room)
	return err
}

func holdingOf(name, path string) (holding, error) {
	f, err := os.Open(path)
	if err != nil {
		return holding{}, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil || size < edgeSize {
		return holding{Name: name}, err
	}
	edge := make([]byte, edgeSize)
	if _, err := f.ReadAt(edge, size-edgeSize); err != nil {
		return holding{}, err
	}
	if digits, ok := bytes.CutPrefix(edge[edgeSize-roomTrailer:], []byte(roomMagic)); ok {
		size = min(max(int64(binary.LittleEndian.Uint64(digits)), edgeSize), size)
		_, err = f.ReadAt(edge, size-edgeSize)
	}
	return holding{name, size, checksum(edge)}, err
}
