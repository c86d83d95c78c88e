package localdirs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Remove deletes the named file, and reports whether there was one.
func (f *Files) Remove(ctx context.Context, l *Layout, name string) (removed bool, err error) {
	if err := CheckName(name); err != nil {
		return false, err
	}
	if err := f.enter(ctx); err != nil {
		return false, err
	}
	defer f.leave()
	dir, name := l.locate(name).split()
	fd, err := dir.open()
	if err != nil {
		return false, unlessMissing(err)
	}
	defer closeFD(fd)
	var u Usage
	err = f.visit(&u, fd, dir, name, true)
	return u.Files > 0, err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Usage sums up shuffle files and cached blocks.
type Usage struct {
	Files, Bytes int64
	// Written is the time at which the newest was written.
	Written time.Time
}

// Measure sums up the files of the layouts.
func (f *Files) Measure(ctx context.Context, layouts []*Layout) (Usage, error) {
	return f.scan(ctx, layouts, false)
}

// Clear deletes the files that Measure counts. All else stays, directories too.
func (f *Files) Clear(ctx context.Context, layouts []*Layout) (Usage, error) {
	return f.scan(ctx, layouts, true)
}

func (f *Files) scan(ctx context.Context, layouts []*Layout, remove bool) (u Usage, err error) {
	seen := map[place]bool{}
	for _, l := range layouts {
		for _, dir := range l.dirs {
			if seen[dir] {
				continue
			}
			seen[dir] = true
			err = errors.Join(err, dir.list(ctx, func(_ int, name string) error {
				if !subdirName.MatchString(name) {
					return nil
				}
				sub := dir.join(name + "/")
				return sub.list(ctx, func(fd int, name string) error {
					if !fileName.MatchString(name) {
						return nil
					}
					return f.visit(&u, fd, sub, name, remove)
				})
			}))
			if ctx.Err() != nil {
				return u, ctx.Err()
			}
		}
	}
	return u, err
}

// list calls fn with each name in the directory p. One that is missing, or that
// we would not serve from, is empty.
func (p place) list(ctx context.Context, fn func(dir int, name string) error) error {
	fd, err := p.open()
	if _, refused := errors.AsType[refusal](err); refused {
		return nil
	}
	if err != nil {
		return unlessMissing(err)
	}
	dir := os.NewFile(uintptr(fd), p.path)
	defer dir.Close()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return unlessMissing(err)
		}
		for _, name := range names {
			if err := fn(fd, name); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// visit adds a regular file of the open directory to u, and may delete it.
func (f *Files) visit(u *Usage, fd int, dir place, name string, remove bool) error {
	var st unix.Stat_t
	if err := unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unlessMissing(&fs.PathError{Op: "stat", Path: dir.path + name, Err: err})
	}
	if !isRegular(&st) {
		return nil
	}
	if remove {
		err := unix.Unlinkat(fd, name, 0)
		f.descriptors.drop(dir.path + name)
		if err != nil {
			return unlessMissing(&fs.PathError{Op: "remove", Path: dir.path + name, Err: err})
		}
	}
	u.Files++
	u.Bytes += st.Size
	if written := time.Unix(st.Mtim.Unix()); written.After(u.Written) {
		u.Written = written
	}
	return nil
}
