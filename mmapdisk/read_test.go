package mmapdisk

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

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
				check(t, k.Close())
				if !bytes.Equal(b, data) {
					t.Error("the view has changed")
				}
				return nil
			})
		}))
	})
}
