package mmapdisk

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
)

// ErrWrongKey means that the key, or the lack of one, does not fit the directories.
var ErrWrongKey = errors.New("wrong encryption key")

// keyFiles each hold the data key, encrypted with the user's. Every block depends
// on it, so every directory has it twice.
var keyFiles = [...]string{"KEY", "KEY.copy"}

type wrappedKey []byte

func wrapper(key []byte) cipher.AEAD {
	return must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(derive(key, nil, "blockd data key")))))
}

// unwrap returns nil unless the file is sound and made for the key.
func unwrap(dir *dir, name string, key []byte) (dataKey []byte, sound bool, err error) {
	var wrapped wrappedKey
	if err = readDocument(dir, name, &wrapped); errors.Is(err, errMissing) || errors.Is(err, errBadDocument) {
		return nil, false, nil
	} else if err == nil && key != nil {
		dataKey, _ = wrapper(key).Open(nil, nil, wrapped, nil)
	}
	return dataKey, err == nil, err
}

// unlock sets d.keys from any key file that key opens, and changes nothing. A
// store that has neither key files nor segments gets a new data key.
func (d *Disk) unlock(candidates []*candidate, key []byte) error {
	var encrypted, used bool
	var errs []error
	for _, c := range candidates {
		used = used || c.hasSegments()
		for _, name := range keyFiles {
			dataKey, sound, err := unwrap(c.dir, name, key)
			if len(dataKey) == KeySize && d.keys == nil {
				d.keys = newKeyring(dataKey)
			}
			if encrypted, errs = encrypted || sound, append(errs, err); err == nil && !sound && slices.Contains(c.names, name) {
				d.report(Damage{File: filepath.Join(c.path, name), Problem: "this copy of the key is damaged"})
			}
		}
	}
	switch {
	case d.keys != nil:
	case first(errs) != nil:
		return first(errs)
	case encrypted && key == nil:
		return fmt.Errorf("%w: the store is encrypted, and no key is given", ErrWrongKey)
	case encrypted:
		return fmt.Errorf("%w: the store is encrypted with another", ErrWrongKey)
	case key != nil && (used || d.absent.Load() || d.readOnly):
		return fmt.Errorf("%w: a key is given, but the store is not encrypted or has lost its KEY files", ErrWrongKey)
	case key != nil:
		dataKey := make([]byte, KeySize)
		rand.Read(dataKey)
		d.keys = newKeyring(dataKey)
	}
	return nil
}

// writeKeys makes key the one that opens a directory's key files. The caller syncs
// the directory.
func (d *Disk) writeKeys(dir *dir, key []byte) error {
	for _, name := range keyFiles {
		if dataKey, _, _ := unwrap(dir, name, key); d.keys == nil || slices.Equal(dataKey, d.keys.dataKey) {
			continue
		}
		wrapped := wrappedKey(wrapper(key).Seal(nil, nil, d.keys.dataKey, nil))
		if err := writeDocument(dir, name, &wrapped); err != nil {
			return d.blameUnlocked(dir, err)
		}
	}
	return nil
}

// Rekey makes newKey, and no longer opts.Key, open directories that nobody has
// open. No record is rewritten. If it is cut off, one of the two keys opens them,
// and the same call finishes the work.
func Rekey(dirs []string, opts Options, newKey []byte) error {
	if len(opts.Key) != KeySize || len(newKey) != KeySize {
		return fmt.Errorf("the old and the new key must each have %d bytes", KeySize)
	}
	d, err := newDisk(opts)
	if err != nil {
		return err
	}
	d.report = func(Damage) {}
	return errors.Join(d.rekey(dirs, opts.Key, newKey), d.release())
}

func (d *Disk) rekey(dirs []string, oldKey, newKey []byte) error {
	candidates, err := d.openDirs(dirs)
	if err != nil {
		return err
	} else if len(d.unopened) > 0 {
		return fmt.Errorf("%s would keep the old key: %w", d.unopened[0].Path, d.unopened[0].Err)
	}
	d.readOnly = true // so that no data key is made up
	if err := d.unlock(candidates, oldKey); err != nil && d.unlock(candidates, newKey) != nil {
		return err
	}
	for _, c := range candidates {
		if err := d.writeKeys(c.dir, newKey); err != nil {
			return err
		} else if err := c.Sync(); err != nil {
			return err
		}
	}
	return nil
}
