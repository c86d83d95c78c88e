package mmapdisk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMetaComesBack(t *testing.T) {
	dir := t.TempDir()
	k := openKeeper(t, small(Options{}), dir)
	want := Meta{ID: noise(1, MaxIDLength), Version: 1<<63 + 1, Expiry: 1<<48 - 1, Generation: 1<<64 - 1, Tag: 255}
	check(t, k.Append(t.Context(), []Write{{Meta: want}}))
	for _, bad := range []Meta{{}, {ID: noise(1, MaxIDLength+1)}, {ID: want.ID, Expiry: 1 << 48}} {
		if err := k.Append(t.Context(), []Write{{Meta: bad}}); err == nil {
			t.Errorf("an id of %d bytes with expiry %d was accepted", len(bad.ID), bad.Expiry)
		}
	}
	check(t, k.Close())

	var got string
	d, err := Open([]string{dir}, small(Options{}), func(meta Meta, _ int64, _ Loc) (Loc, error) {
		got += fmt.Sprint(meta)
		return 0, nil
	})
	check(t, err)
	defer d.Close()
	if got != fmt.Sprint(want) || d.FirstVersion() <= want.Version {
		t.Errorf("the first version is %d, and Open found %s", d.FirstVersion(), got)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	body := []byte("{}\n")
	check(t, os.WriteFile(filepath.Join(dir, identityFile), append(documentHeader(formatVersion+1, body), body...), 0o600))
	if _, err := Open([]string{dir}, Options{}, ignore); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("Open gives %v", err)
	}
}

func TestOnlyWhatShrinksIsCompressed(t *testing.T) {
	for _, codec := range []Codec{S2, Zstd} {
		k := openKeeper(t, Options{Codec: codec}, t.TempDir())
		check(t, k.put("text", bytes.Repeat([]byte("blockd "), 1<<17)))
		if used := k.Stats().Used; used > 20<<10 {
			t.Errorf("codec %d: the text takes %d bytes", codec, used)
		}
		check(t, k.put("noise", noise(1, 1<<20)))
		check(t, k.read("noise", func(r *Record) error { return r.View(t.Context(), func([]byte) error { return nil }) }))
	}
}
