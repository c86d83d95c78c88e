package client

import (
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/rawsock"
)

// A socket is a connection as it is on the wire, below any TLS.
type socket struct {
	net.Conn
	raw   *rawsock.Socket
	ticks atomic.Bool // the link's reader is standing by, on its timer
	// heard says that something has arrived since the last pulse. TLS would show that
	// only once a record is whole.
	heard atomic.Bool

	// files have arrived ahead of the frames that name them. They are the reader's.
	files []arrivedFile

	mu     sync.Mutex // TLS can write while it reads
	hasty  bool       // Write does not wait, but leaves in unsent what finds no room
	unsent []byte
	vector [1][]byte
}

type arrivedFile struct {
	file *os.File
	id   frame.FileID
}

func newSocket(conn net.Conn) (*socket, error) {
	s := &socket{Conn: conn}
	if s.raw = rawsock.New(conn, &s.ticks); s.raw == nil {
		return nil, net.ErrClosed
	}
	if _, local := conn.(*net.UnixConn); local {
		s.raw.AcceptFiles(s.keepFile)
	}
	return s, nil
}

func (s *socket) Read(p []byte) (int, error) {
	s.raw.Expect()
	n, err := s.raw.Read(p)
	if n > 0 {
		s.heard.Store(true)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasty {
		if err := s.writeUnsent(); err != nil {
			return 0, err
		}
		return s.Conn.Write(p)
	}
	var n int
	if len(s.unsent) == 0 {
		s.vector[0] = p
		n = s.raw.WriteNow(s.vector[:])
	}
	s.unsent = append(s.unsent, p[n:]...)
	return len(p), nil
}

// setHasty says whether writes may wait, and reports whether those that did not have left
// bytes behind.
func (s *socket) setHasty(hasty bool) (behind bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasty = hasty
	return len(s.unsent) > 0
}

// catchUp sends what hasty writes have left behind.
func (s *socket) catchUp() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writeUnsent()
}

func (s *socket) writeUnsent() error {
	if len(s.unsent) == 0 {
		return nil
	}
	_, err := s.Conn.Write(s.unsent)
	s.unsent = nil
	return err
}

func (s *socket) keepFile(file *os.File) {
	id, err := frame.IDOf(file)
	if err != nil {
		file.Close()
		return
	}
	s.files = append(s.files, arrivedFile{file, id})
}

// claim returns the file that a frame names, or nil if it has not come: the process may be
// out of descriptors, or the connection may pass through a proxy.
func (s *socket) claim(id frame.FileID) *os.File {
	if len(s.files) == 0 || s.files[0].id != id {
		return nil
	}
	file := s.files[0].file
	s.files = s.files[1:]
	return file
}

// dropFiles closes the files whose frames will not be read.
func (s *socket) dropFiles() {
	for _, arrived := range s.files {
		arrived.file.Close()
	}
	s.files = nil
}
