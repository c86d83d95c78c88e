package mmapdisk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

func ignore(Meta, int64, Loc) (Loc, error) { return 0, nil }

func TestADirectoryIsOpenOnce(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	k := openKeeper(t, small(Options{}), dir)
	if _, err := Open([]string{other, dir}, Options{}, ignore); !errors.Is(err, ErrLocked) {
		t.Fatalf("the second Open gives %v", err)
	}
	check(t, k.Close())
	openKeeper(t, small(Options{}), other, dir)
}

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

func TestARangeReadsOnlyItsChunks(t *testing.T) {
	for codec := range Zstd + 1 {
		fs := faultfs.New()
		fs.SetHook(faultfs.Failing(errors.ErrUnsupported, faultfs.Map))
		k := openKeeper(t, Options{Codec: codec, Env: vfs.Env{OpenDir: fs.OpenDir}}, t.TempDir())
		data, got := mixed(1, 100*ChunkSize), make([]byte, 2)
		check(t, k.put("a", data))
		check(t, k.read("a", func(r *Record) error { return r.ReadAt(t.Context(), got, 50*ChunkSize-1) }))
		if reads := fs.Count(faultfs.Read); reads > 12 || !bytes.Equal(got, data[50*ChunkSize-1:][:2]) {
			t.Errorf("codec %d: %d reads gave %x", codec, reads, got)
		}
	}
}

func TestASocketIsServedBySendfile(t *testing.T) {
	fs := faultfs.New()
	k, data := openKeeper(t, Options{Env: vfs.Env{OpenDir: fs.OpenDir}}, t.TempDir()), noise(1, 10<<20)
	check(t, k.put("a", data))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	out, err := net.Dial("tcp", listener.Addr().String())
	check(t, err)
	in, err := listener.Accept()
	check(t, err)
	defer in.Close()

	sent := make(chan error)
	go func() {
		sent <- errors.Join(k.read("a", func(r *Record) error {
			_, err := r.WriteTo(t.Context(), out, 1, r.Size()-2)
			return err
		}), out.Close())
	}()
	got, err := io.ReadAll(in)
	check(t, errors.Join(err, <-sent))
	if !bytes.Equal(got, data[1:len(data)-1]) || fs.Count(faultfs.Send) == 0 {
		t.Errorf("%d bytes came by %d calls of sendfile", len(got), fs.Count(faultfs.Send))
	}
}

func TestAReaderOutlivesDeletionAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, data := openKeeper(t, small(Options{}), t.TempDir()), noise(1, 1<<20)
		check(t, k.put("a", data))
		check(t, k.read("a", func(r *Record) error {
			k.delete("a")
			time.Sleep(time.Minute)
			return r.View(t.Context(), func(b []byte) error {
				if check(t, k.Close()); !bytes.Equal(b, data) {
					t.Error("the view has changed")
				}
				return nil
			})
		}))
	})
}

func TestEvictionLeavesWhatTheOwnerKeeps(t *testing.T) {
	for _, size := range []int{3000, 100 << 10} {
		synctest.Test(t, func(t *testing.T) {
			const limit = 4 << 20
			k := openKeeper(t, Options{Limit: limit, Evict: true, Env: vfs.Env{OpenDir: faultfs.New().OpenDir}}, t.TempDir())
			var kept int
			var err error
			for ; err == nil; kept++ {
				for i := 0; i < 4 && err == nil; i++ {
					err = k.put(fmt.Sprint(kept, "/", i), noise(0, size))
				}
				if err == nil {
					err = k.put(fmt.Sprint("kept", kept), noise(uint64(kept), size))
				}
			}
			if kept--; !isFull(err) || kept*size < limit*3/4 {
				t.Fatalf("after keeping %d bytes: %v", kept*size, err)
			}
			for i := range kept {
				k.want(fmt.Sprint("kept", i), noise(uint64(i), size))
			}

			for k.put(fmt.Sprint("kept", kept), noise(0, size)) == nil {
				kept++
			}
			time.Sleep(time.Minute)
			written := k.Stats().Written
			if time.Sleep(time.Minute); k.Stats().Written != written {
				t.Error("a disk with nothing to evict keeps copying")
			}
		})
	}
}
