package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

// bareVariable makes this program the bare server. It has the address, and the size and
// number of the blocks.
const bareVariable = "BENCH_BARE_SERVER"

func init() {
	if order := os.Getenv(bareVariable); order != "" {
		fmt.Fprintln(os.Stderr, serveBare(order))
		os.Exit(1)
	}
}

// serveBare is what plain Go can do: a goroutine for each connection reads a block's number,
// and writes the block from memory. It has no framing, no index, no checksum and no timeout.
func serveBare(order string) error {
	var addr string
	var size, count int
	if _, err := fmt.Sscan(order, &addr, &size, &count); err != nil {
		return err
	}
	blocks, err := unix.Mmap(-1, 0, size*count, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	_ = unix.Madvise(blocks, unix.MADV_HUGEPAGE) // as the arena does; it is only advice
	for i := range count {
		copy(blocks[i*size:], payload(i, size))
	}
	l, err := net.Listen("tcp", addr)
	for err == nil {
		var conn net.Conn
		if conn, err = l.Accept(); err == nil {
			go answerBare(conn, blocks, size)
		}
	}
	return err
}

func answerBare(conn net.Conn, blocks []byte, size int) {
	defer conn.Close()
	for id := []byte(blockID(0)); ; {
		if _, err := io.ReadFull(conn, id); err != nil {
			return
		}
		mixed, err := strconv.ParseUint(string(id), 16, 64)
		if err != nil {
			return
		}
		if _, err := conn.Write(blocks[int(unmix(mixed))*size:][:size]); err != nil {
			return
		}
	}
}

// bareConns is how many connections keep the cores busy. More only cost cache.
const bareConns = 4

// A bareClient has connections that each read into a buffer of their own.
type bareClient struct{ conns chan *bareConn }

type bareConn struct {
	net.Conn
	buffer []byte
}

func startBare(env *harness.Env, size, count, callers int) (*harness.Server, cache, error) {
	addr, addrErr := harness.FreeAddr()
	self, selfErr := os.Executable()
	if err := errors.Join(addrErr, selfErr); err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %d %d", bareVariable, addr, size, count))
	server, err := env.StartServer(addr, cmd)
	if err != nil {
		return nil, nil, err
	}
	if err := server.SetCongestion("reno"); err != nil {
		return nil, nil, err
	}
	c := bareClient{make(chan *bareConn, min(callers, bareConns))}
	for range cap(c.conns) {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return nil, nil, err
		}
		env.Cleanup(conn.Close)
		c.conns <- &bareConn{conn, make([]byte, size)}
	}
	return server, c, nil
}

// Put has nothing to do: the server has made its blocks itself.
func (bareClient) Put(string, []byte) error { return nil }

func (c bareClient) View(id string, _ []byte, f func([]byte) error) error {
	conn := <-c.conns
	defer func() { c.conns <- conn }()
	if _, err := io.WriteString(conn, id); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, conn.buffer); err != nil {
		return err
	}
	return f(conn.buffer)
}
