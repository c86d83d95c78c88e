package localdirs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A refusal is a fault of a request or a file, which another try would not cure.
type refusal string

func (r refusal) Error() string { return string(r) }

func refusef(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// Lasting reports whether err is known to recur if the request is made again.
func Lasting(err error) bool {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return slices.Contains([]unix.Errno{unix.ENOENT, unix.EACCES, unix.EPERM, unix.EROFS, unix.ENXIO, unix.ENAMETOOLONG}, errno)
	}
	_, ok := errors.AsType[refusal](err)
	return ok
}

// Roots are the directories under which executors may keep files. Each ends in
// a slash.
type Roots []string

// NewRoots returns the roots at the paths, which need not exist yet. A path that goes
// through a link counts under both of its names, because Spark registers the real one.
func NewRoots(paths []string) (Roots, error) {
	var roots Roots
	for _, path := range paths {
		named, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		roots = append(roots, withSlash(named), withSlash(resolve(named)))
	}
	// The longest first: a root may be reached by a link that lies in another.
	slices.SortFunc(roots, func(a, b string) int { return len(b) - len(a) })
	return roots, nil
}

// resolve follows the links in as much of an absolute path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}

// CheckRoot returns an error unless path is a directory.
func CheckRoot(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is not a directory", path)
	}
	return err
}

func withSlash(dir string) string { return strings.TrimSuffix(dir, "/") + "/" }

// A place is a path, whose first root bytes are one of the roots. With none,
// it lies outside them and cannot be opened.
type place struct {
	path string
	root int
}

func (p place) join(rest string) place { return place{p.path + rest, p.root} }

// A Layout says where one executor keeps each of its files.
type Layout struct {
	dirs    []place // each ends in a slash
	subdirs int64
}

// Layout returns the layout that an executor has registered. It touches no file
// and takes directories outside the roots too, though nothing in them can be
// opened: a restart with a mistyped root must not lose registrations.
func (r Roots) Layout(dirs []string, subdirs int32) (*Layout, error) {
	if len(dirs) == 0 || subdirs < 1 {
		return nil, refusef("%d directories with %d subdirectories can hold no file", len(dirs), subdirs)
	}
	l := &Layout{make([]place, len(dirs)), int64(subdirs)}
	for i, dir := range dirs {
		if !filepath.IsAbs(dir) || slices.Contains(strings.Split(dir, "/"), "..") || strings.Contains(dir, "\x00") {
			return nil, refusef("directory %q is not a plain absolute path", dir)
		}
		l.dirs[i].path = withSlash(filepath.Clean(dir))
		if at := slices.IndexFunc(r, func(root string) bool { return strings.HasPrefix(l.dirs[i].path, root) }); at >= 0 {
			l.dirs[i].root = len(r[at])
		}
	}
	return l, nil
}

// Check returns an error unless each directory can be read or is yet to be made.
func (l *Layout) Check() error {
	for _, dir := range l.dirs {
		if err := dir.probe(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Gone reports whether every directory has been deleted. One whose root is
// missing as well may be on a disk that will come back.
func (l *Layout) Gone() bool {
	for _, dir := range l.dirs {
		if err := dir.probe(); !errors.Is(err, fs.ErrNotExist) {
			return false
		}
		root := place{dir.path[:dir.root], dir.root}
		if err := root.probe(); err != nil {
			return false
		}
	}
	return true
}

// locate is Spark's rule, built on Java's hash of the name, which is ASCII.
func (l *Layout) locate(name string) place {
	var hash int32
	for i := range len(name) {
		hash = 31*hash + int32(name[i])
	}
	h := int64(max(hash, -hash, 0)) // the least int32 is its own negative, and counts as 0
	n := int64(len(l.dirs))
	dir, sub := l.dirs[h%n], h/n%l.subdirs
	var room [256]byte
	path := append(room[:0], dir.path...)
	if sub < 16 {
		path = append(path, '0')
	}
	path = append(append(strconv.AppendInt(path, sub, 16), '/'), name...)
	return place{string(path), dir.root}
}

// A MapOutput is what one map task wrote.
type MapOutput struct {
	Shuffle int32
	Map     int64
}

func (m MapOutput) locate(l *Layout, suffix string) place {
	var room [64]byte
	name := strconv.AppendInt(append(room[:0], "shuffle_"...), int64(m.Shuffle), 10)
	name = strconv.AppendInt(append(name, '_'), m.Map, 10)
	return l.locate(string(append(append(name, "_0"...), suffix...)))
}

var (
	fileName   = regexp.MustCompile(`^(rdd_\d+_\d+|shuffle_\d+_\d+_\d+\.(data|index|checksum(\.[A-Z0-9]+)?))$`)
	subdirName = regexp.MustCompile(`^[0-9a-f]{2,8}$`)
)

// CheckName returns an error unless name is that of a shuffle file or a cached block.
func CheckName(name string) error {
	if !fileName.MatchString(name) {
		return refusef("%q is the name of neither a shuffle file nor a cached block", name)
	}
	return nil
}
