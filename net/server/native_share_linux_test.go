package server_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/rawsock"
	"github.com/blockd/blockd/net/internal/servertest"
)

func TestADescriptorIsReadOnlyAndShowsItsBlockAlone(t *testing.T) {
	s := servertest.Start(t, servertest.Config{Unix: true})
	secret, data := []byte("another block's id and bytes"), blocktest.Data(1, 3<<20)
	others := func() {
		for _, n := range []int{1, 200_000} {
			must(t, errors.Join(s.Store.Put(t.Context(), string(secret), bytes.Repeat(secret, n)), s.Store.Sync(t.Context())))
		}
	}
	others()
	must(t, s.Store.Put(t.Context(), "a", data))

	conn, err := net.Dial("unix", s.Socket)
	must(t, err)
	defer conn.Close()
	var file *os.File
	socket := rawsock.New(conn, new(atomic.Bool))
	socket.AcceptFiles(func(f *os.File) { file = f })
	_, err = io.WriteString(conn, "GET /v1/native HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: blockd/1\r\n\r\n")
	must(t, err)
	for head, b := []byte(nil), make([]byte, 1); !bytes.HasSuffix(head, []byte("\r\n\r\n")); head = append(head, b...) {
		_, err := socket.Read(b)
		must(t, err)
	}
	_, err = conn.Write(frame.Append(nil, &frame.Message{Type: frame.Get, Tag: 1, ID: "a", Flags: frame.InPlace}))
	must(t, err)
	reply := new(frame.Message)
	for in := frame.NewReader(socket, 0); reply.Tag == 0 || reply.Type == frame.Want; must(t, err) {
		reply, err = in.Next()
	}
	if reply.Flags != frame.Attached || file == nil {
		t.Fatalf("%+v", reply)
	}
	defer file.Close()

	must(t, s.Store.Delete(t.Context(), "a"))
	others()
	content, err := io.ReadAll(file)
	must(t, err)
	if !bytes.HasPrefix(content[reply.Offset:], data) || len(content) > len(data)+64<<10 || bytes.Contains(content, secret) {
		t.Errorf("the file of %d bytes lacks the block, or has another", len(content))
	}
	_, err = file.WriteAt([]byte{0}, reply.Offset)
	blocktest.WantError(t, err, syscall.EBADF)
	_, err = syscall.Mmap(int(file.Fd()), 0, 4096, syscall.PROT_WRITE, syscall.MAP_SHARED)
	blocktest.WantError(t, err, syscall.EACCES)
	if info, err := file.Stat(); err != nil || info.Mode() != 0o600 {
		t.Errorf("another user could open it anew: %v, %v", info, err)
	}
}
