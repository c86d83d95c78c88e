package mmapdisk

import (
	"cmp"
	"context"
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

// unwrap reads a key file. The data key is nil unless the file is sound and made for the key.
func unwrap(ctx context.Context, dir *dir, name string, key []byte) (dataKey []byte, sound bool, err error) {
	var wrapped wrappedKey
	err = readDocument(ctx, dir, name, &wrapped)
	if missingOrDamaged(err) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	if key != nil {
		dataKey, _ = wrapper(key).Open(nil, nil, wrapped, nil) // another key leaves it nil
	}
	return dataKey, true, nil
}

// findDataKey sets the ledger's keys from any key file that key opens, and writes
// nothing. A store that has neither key files nor segments gets a new data key.
func (o *opening) findDataKey(ctx context.Context, candidates []*candidate, key []byte) error {
	l := o.ledger
	var encrypted bool
	var readErr error
	for _, c := range candidates {
		for _, name := range keyFiles {
			dataKey, sound, err := unwrap(ctx, c.dir, name, key)
			switch {
			case err != nil:
				readErr = cmp.Or(readErr, err)
			case sound:
				encrypted = true
			case slices.Contains(c.names, name):
				o.report(Damage{File: filepath.Join(c.dir.path, name), Problem: "this copy of the key is damaged"})
			}
			if len(dataKey) == KeySize && l.keys == nil {
				l.keys = newKeyring(dataKey)
			}
		}
	}
	switch {
	case l.keys != nil:
		return nil
	case readErr != nil:
		return readErr
	case encrypted && key == nil:
		return fmt.Errorf("%w: the store is encrypted, and no key is given", ErrWrongKey)
	case encrypted:
		return fmt.Errorf("%w: the store is encrypted with another", ErrWrongKey)
	case key == nil:
		return nil
	case slices.ContainsFunc(candidates, (*candidate).hasSegments) || l.absent.Load() || o.readOnly:
		return fmt.Errorf("%w: a key is given, but the store is not encrypted or has lost its KEY files", ErrWrongKey)
	}
	dataKey := make([]byte, KeySize)
	rand.Read(dataKey)
	l.keys = newKeyring(dataKey)
	return nil
}

// writeKeys makes key the one that opens a directory's key files. The caller syncs
// the directory.
func (o *opening) writeKeys(ctx context.Context, dir *dir, key []byte) error {
	keys := o.ledger.keys
	for _, name := range keyFiles {
		current, _, _ := unwrap(ctx, dir, name, key)
		if keys == nil || slices.Equal(current, keys.dataKey) {
			continue
		}
		wrapped := wrappedKey(wrapper(key).Seal(nil, nil, keys.dataKey, nil))
		if err := writeDocument(ctx, dir, name, &wrapped); err != nil {
			return o.ledger.blame(dir, err)
		}
	}
	return nil
}
