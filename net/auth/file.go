package auth

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"syscall"

	"github.com/pelletier/go-toml/v2"
)

const (
	maxFileSize = 16 << 20
	newFile     = "# Who may use blockd, and how. A daemon notices changes by itself.\nversion = 1\n"
)

// Load reads a users file.
func Load(path string) (*Rules, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, inUsersFile(path, err)
	}
	rules, err := Parse(text)
	return rules, inUsersFile(path, err)
}

func inUsersFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("users file %s: %w", path, err)
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, errors.New("it is larger than 16 MiB")
	}
	return text, err
}

func newToken() string { return "blockd_" + rand.Text() }

// AddUser adds a user to a file, which it creates if need be, and returns the
// user's token. The file keeps only its hash.
func AddUser(path string, user User) (token string, err error) {
	if err := checkName(user.Name); err != nil {
		return "", err
	}
	token = newToken()
	table, err := toml.Marshal(userTable{[]string{Token(token).token.String()}, user})
	if err != nil {
		return "", err
	}
	err = edit(path, func(text []byte, doc document) ([]byte, error) {
		if _, taken := doc.Users[user.Name]; taken {
			return nil, fmt.Errorf("there is a user %q already", user.Name)
		}
		if len(text) == 0 {
			text = []byte(newFile)
		}
		addition := fmt.Appendf(nil, "\n[users.%s]\n%s", strconv.Quote(user.Name), table)
		if bytes.Contains(text, []byte("\r\n")) {
			addition = bytes.ReplaceAll(addition, []byte("\n"), []byte("\r\n"))
		}
		return append(text, addition...), nil
	})
	if err != nil {
		return "", err
	}
	return token, nil
}

// RemoveUser takes a user's table out of a file, and leaves the rest as it is.
func RemoveUser(path, name string) error {
	return edit(path, func(text []byte, want document) ([]byte, error) {
		if _, ok := want.Users[name]; !ok {
			return nil, fmt.Errorf("there is no user %q", name)
		}
		delete(want.Users, name)
		if len(want.Users) == 0 {
			want.Users = nil
		}
		rest := withoutTable(text, name)
		got, err := decode(rest)
		if len(got.Users) == 0 {
			got.Users = nil
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			return nil, fmt.Errorf("user %q is not written as a table of its own: remove it by hand", name)
		}
		return rest, nil
	})
}

// withoutTable keeps the comments that follow a table, as they are about the next.
func withoutTable(text []byte, name string) []byte {
	start, end := findTable(text, name)
	return slices.Concat(text[:start], text[end:])
}

// findTable returns where a user's table begins, and where its last key ends. Both are zero
// if there is no such table.
func findTable(text []byte, name string) (start, end int) {
	var offset int
	var inside bool
	for line := range bytes.Lines(text) {
		trimmed := bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if bytes.HasPrefix(trimmed, []byte("[")) {
			header, _ := decode(line)
			if _, inside = header.Users[name]; inside {
				start = offset
			}
		}
		offset += len(line)
		if inside && len(trimmed) > 0 && trimmed[0] != '#' {
			end = offset
		}
	}
	return start, end
}

// edit replaces a file at one instant, with a text that parses. Edits take turns.
func edit(path string, change func(text []byte, doc document) ([]byte, error)) (err error) {
	defer func() { err = inUsersFile(path, err) }()
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	lock, err := os.OpenFile(target+".lock", os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	text, err := readFile(target)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	doc, err := decode(text)
	if err != nil {
		return err
	}
	text, err = change(text, doc)
	if err != nil {
		return err
	}
	if _, err := Parse(text); err != nil {
		return err
	}
	return replace(target, text)
}

// replace keeps the file's owner and mode, so that the daemon can still read it.
func replace(path string, text []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".users-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if old, err := os.Stat(path); err == nil {
		owner := old.Sys().(*syscall.Stat_t)
		if err := errors.Join(f.Chown(int(owner.Uid), int(owner.Gid)), f.Chmod(old.Mode().Perm())); err != nil {
			return err
		}
	}
	if _, err := f.Write(text); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(f.Name(), path), dir.Sync(), dir.Close())
}
