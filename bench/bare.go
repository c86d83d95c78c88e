package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

// bareVariable makes this program the bare server. It has the size and number of the
// blocks, the address, and the path of a Unix socket.
const bareVariable = "BENCH_BARE_SERVER"

const bareOrder = "%d %d %q %q"

func init() {
	if order := os.Getenv(bareVariable); order != "" {
		fmt.Fprintln(os.Stderr, serveBare(order))
		os.Exit(1)
	}
}

// serveBare is what plain Go can do: a goroutine for each connection reads a block's number,
// and writes the block from memory. It has no framing, no index, no checksum and no timeout.
func serveBare(order string) error {
	var addr, path string
	var size, count int
	if _, err := fmt.Sscanf(order, bareOrder, &size, &count, &addr, &path); err != nil {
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
	socket, socketErr := net.Listen("unix", path)
	port, portErr := (&net.ListenConfig{Control: useReno}).Listen(context.Background(), "tcp", addr)
	if err := errors.Join(socketErr, portErr); err != nil {
		return err
	}
	failed := make(chan error)
	for _, l := range []net.Listener{socket, port} {
		go func() { failed <- acceptBare(l, blocks, size) }()
	}
	return <-failed
}

func useReno(_, _ string, raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	})
	return errors.Join(controlErr, err)
}

func acceptBare(l net.Listener, blocks []byte, size int) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		if socket, ok := conn.(*net.UnixConn); ok {
			_ = socket.SetWriteBuffer(2 * mib) // as the daemon does; a refusal costs only speed
		}
		go answerBare(conn, blocks, size)
	}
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

// bareRemote is the bare server, reached over the network "tcp" or "unix".
func bareRemote(name, network string, size, callers int) remote {
	return remote{name, func(env *harness.Env) (*harness.Server, cache, error) { return startBare(env, network, size, callers) }}
}

func startBare(env *harness.Env, network string, size, callers int) (*harness.Server, cache, error) {
	addr, addrErr := harness.FreeAddr()
	self, selfErr := os.Executable()
	dir, dirErr := env.TempDir()
	if err := errors.Join(addrErr, selfErr, dirErr); err != nil {
		return nil, nil, err
	}
	cmd, path := exec.Command(self), filepath.Join(dir, "socket")
	cmd.Env = append(os.Environ(), bareVariable+"="+fmt.Sprintf(bareOrder, size, len(servedIDs(env, size)), addr, path))
	server, err := env.StartServer(addr, cmd)
	if err != nil {
		return nil, nil, err
	}
	if network == "unix" {
		addr = path
	}
	c := bareClient{make(chan *bareConn, min(callers, bareConns))}
	for range cap(c.conns) {
		conn, err := net.Dial(network, addr)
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
