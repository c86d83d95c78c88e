package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

// bareConns is how many connections keep the cores busy. More only cost cache.
const bareConns = 4

// bare is the machine's limit for large reads: a server in this process that
// answers an id with sendfile, and connections that each read into one buffer.
// It has no framing and no checksum.
type bare struct {
	dir   string
	conns chan *bareConn
}

type bareConn struct {
	net.Conn
	buffer []byte
}

func startBare(env *harness.Env) (*harness.Server, cache, error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		return errors.Join(raw.Control(func(fd uintptr) {
			err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		}), err)
	}}
	l, err := config.Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	b := &bare{dir, make(chan *bareConn, bareConns)}
	var servers sync.WaitGroup
	env.Cleanup(func() error { servers.Wait(); return nil })
	for range bareConns {
		near, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			return nil, nil, err
		}
		env.Cleanup(near.Close)
		far, err := l.Accept()
		if err != nil {
			return nil, nil, err
		}
		servers.Go(func() { b.serve(far) })
		b.conns <- &bareConn{Conn: near}
	}
	return nil, b, nil
}

func (b *bare) serve(conn net.Conn) {
	defer conn.Close()
	for id := []byte(blockID(0)); ; {
		if _, err := io.ReadFull(conn, id); err != nil {
			return
		}
		f, err := os.Open(filepath.Join(b.dir, string(id)))
		if err == nil {
			_, err = io.Copy(conn, f) // sendfile
			f.Close()
		}
		if err != nil {
			return
		}
	}
}

func (b *bare) Put(id string, data []byte) error {
	return os.WriteFile(filepath.Join(b.dir, id), data, 0o600)
}

func (b *bare) View(id string, scratch []byte, f func([]byte) error) error {
	conn := <-b.conns
	defer func() { b.conns <- conn }()
	if len(conn.buffer) != len(scratch) {
		conn.buffer = make([]byte, len(scratch))
	}
	if _, err := io.WriteString(conn, id); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, conn.buffer); err != nil {
		return err
	}
	return f(conn.buffer)
}
