package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/internal/sockopt"
)

// A bareHTTP is the limit for a server in Go with a goroutine for each connection. It
// reads no more of a request than its method and number, and has no index and no checksum.
// All blocks lie in one mapped file, to which a put writes.
type bareHTTP struct {
	Site site
	Addr string

	file   *os.File
	mapped []byte
	header []byte
}

var bareHTTPJob = harness.NewJob("bare-http", func(_ *harness.Env, b bareHTTP) (harness.Sample, error) { return nil, b.run() })

func startBareHTTP(env *harness.Env, s site) (*harness.Server, error) {
	addr, err := harness.FreeAddr()
	if err != nil {
		return nil, err
	}
	return bareHTTPJob.Serve(env, addr, bareHTTP{Site: s, Addr: addr})
}

func (b *bareHTTP) run() error {
	if err := b.load(); err != nil {
		return err
	}
	l, err := net.Listen("tcp", b.Addr)
	if err != nil {
		return err
	}
	sockopt.TuneListener(l)
	var config *tls.Config
	if b.Site.Cert != "" {
		pair, err := tls.LoadX509KeyPair(b.Site.Cert, b.Site.Key)
		if err != nil {
			return err
		}
		config = &tls.Config{Certificates: []tls.Certificate{pair}}
	}
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go b.serve(conn.(*net.TCPConn), config)
	}
}

func (b *bareHTTP) load() (err error) {
	b.header = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", b.Site.Size)
	if b.file, err = os.Create(filepath.Join(b.Site.Root, "all")); err != nil {
		return err
	}
	for i := range b.Site.Blocks {
		if _, err := b.file.Write(payload(i, b.Site.Size)); err != nil {
			return err
		}
	}
	const beyondAllPuts = 1 << 36
	b.mapped, err = unix.Mmap(int(b.file.Fd()), 0, beyondAllPuts, unix.PROT_READ, unix.MAP_SHARED)
	return err
}

// serve hangs up at any failure, which the caller then reports.
func (b *bareHTTP) serve(socket *net.TCPConn, config *tls.Config) {
	defer socket.Close()
	var conn net.Conn = socket
	if config != nil {
		conn = tls.Server(socket, config)
	}
	requests, buffer := bufio.NewReaderSize(conn, 8*kib), make([]byte, len(b.header)+b.Site.Size)
	for {
		put, i, err := nextBareRequest(requests)
		at := int64(i * b.Site.Size)
		switch {
		case err != nil:
		case put:
			err = b.put(conn, requests, buffer[:b.Site.Size], at)
		case b.Site.Size < 64*kib:
			_, err = conn.Write(append(append(buffer[:0], b.header...), b.mapped[at:][:b.Site.Size]...))
		case config != nil:
			sockopt.Cork(socket)
			_, err = (&net.Buffers{b.header, b.mapped[at:][:b.Site.Size]}).WriteTo(conn)
			sockopt.Uncork(socket)
		default:
			err = b.sendfile(socket, at)
		}
		if err != nil {
			return
		}
	}
}

func nextBareRequest(requests *bufio.Reader) (put bool, block int, err error) {
	line, err := requests.ReadSlice('\n')
	method, rest, _ := bytes.Cut(line, []byte(" /v1/blocks/"))
	number, _, _ := bytes.Cut(rest, []byte(" "))
	put = string(method) == "PUT"
	block, numberErr := strconv.Atoi(string(number))
	for err == nil && len(line) > len("\r\n") {
		line, err = requests.ReadSlice('\n')
	}
	return put, block, errors.Join(err, numberErr)
}

func (b *bareHTTP) put(conn net.Conn, requests io.Reader, body []byte, at int64) error {
	if _, err := io.ReadFull(requests, body); err != nil {
		return err
	}
	if _, err := b.file.WriteAt(body, at); err != nil {
		return err
	}
	_, err := io.WriteString(conn, "HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n")
	return err
}

func (b *bareHTTP) sendfile(socket *net.TCPConn, at int64) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	header, end := b.header, at+int64(b.Site.Size)
	waitErr := raw.Write(func(fd uintptr) (done bool) {
		for err = nil; err == nil && len(header) > 0; {
			var n int
			n, err = unix.SendmsgN(int(fd), header, nil, nil, unix.MSG_MORE)
			header = header[n:]
		}
		for err == nil && at < end {
			_, err = unix.Sendfile(int(fd), int(b.file.Fd()), &at, int(end-at))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}
