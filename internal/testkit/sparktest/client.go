package sparktest

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// The types of frames.
const (
	ChunkRequest byte = iota
	ChunkSuccess
	ChunkFailure
	RPCRequest
	RPCResponse
	RPCFailure
	StreamRequest
	StreamResponse
	StreamFailure
	OneWay
	Upload
	MergedMetaRequest
)

// Frame returns a frame with the given fields.
func Frame(kind byte, fields ...any) []byte {
	payload := Encode(fields...)
	return Encode(int64(9+len(payload)), kind, payload)
}

// A Failure is the text of an error reply.
type Failure string

func (f Failure) Error() string { return "error reply: " + string(f) }

// A Client is a connection to a shuffle service. One goroutine may send while
// another receives.
type Client struct {
	net.Conn
	in          *bufio.Reader
	out         io.Writer
	lastRequest int64
	buffer      []byte
}

// timeout ends a test that would hang.
const timeout = 2 * time.Minute

// Dial connects to addr.
func Dial(addr string) (*Client, error) {
	conn, err := net.DialTimeout("tcp", addr, timeout)
	if err != nil {
		return nil, err
	}
	return NewClient(conn), nil
}

// NewClient returns a client that speaks on conn.
func NewClient(conn net.Conn) *Client {
	return &Client{Conn: conn, in: bufio.NewReaderSize(conn, 64<<10), out: conn}
}

func (c *Client) encrypt(in, out cipher.Stream) {
	c.in.Reset(cipher.StreamReader{S: in, R: c.Conn})
	c.out = cipher.StreamWriter{S: out, W: c.Conn}
}

// Send sends frames, or any other bytes.
func (c *Client) Send(frames []byte) error {
	if err := c.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := c.out.Write(frames)
	return err
}

// A Reply is a frame from the service.
type Reply struct {
	Type byte
	// ID is that of the request or the stream.
	ID    int64
	Chunk int
	// Data is valid until the next Receive.
	Data []byte
}

func (c *Client) read(n int) ([]byte, error) {
	c.buffer = slices.Grow(c.buffer[:0], n)[:n]
	_, err := io.ReadFull(c.in, c.buffer)
	return c.buffer, err
}

// Receive reads a reply. If that is an error reply, the error is a Failure.
func (c *Client) Receive() (r Reply, err error) {
	b, err := c.read(8)
	if err != nil {
		return r, err
	}
	b, err = c.read(int(binary.BigEndian.Uint64(b)) - 8)
	if err != nil {
		return r, err
	}
	number := func(size int) (n int64) {
		for _, digit := range b[:size] {
			n = n<<8 | int64(digit)
		}
		b = b[size:]
		return n
	}
	r.Type = byte(number(1))
	switch r.Type {
	case ChunkSuccess, ChunkFailure:
		r.ID, r.Chunk = number(8), int(number(4))
	case RPCResponse, RPCFailure:
		r.ID = number(8)
	case StreamResponse, StreamFailure:
		n := number(4)
		_, _ = fmt.Sscanf(string(bytes.ReplaceAll(b[:n], []byte("_"), []byte(" "))), "%d %d", &r.ID, &r.Chunk) // a bad name comes back too
		b = b[n:]
	default:
		return r, fmt.Errorf("a reply has type %d", r.Type)
	}
	switch r.Type {
	case ChunkSuccess:
		r.Data = b
		return r, nil
	case StreamResponse:
		r.Data, err = c.read(int(number(8)))
		return r, err
	}
	length := int(number(4))
	if length != len(b) {
		return r, fmt.Errorf("a reply of type %d has the wrong length inside", r.Type)
	}
	if r.Type != RPCResponse {
		return r, Failure(b)
	}
	r.Data = b
	return r, nil
}

// Call sends an RPC, and returns the body of its reply.
func (c *Client) Call(body []byte) ([]byte, error) {
	c.lastRequest++
	if err := c.Send(Frame(RPCRequest, c.lastRequest, len(body), body)); err != nil {
		return nil, err
	}
	r, err := c.Receive()
	if r.Type != 0 && r.ID != c.lastRequest || err == nil && r.Type != RPCResponse {
		return nil, fmt.Errorf("request %d got a reply of type %d to %d", c.lastRequest, r.Type, r.ID)
	}
	return bytes.Clone(r.Data), err
}

// A Stream is an open stream.
type Stream struct {
	ID     int64
	Chunks int
}

// Open sends an OpenBlocks or a FetchShuffleBlocks.
func (c *Client) Open(message []byte) (Stream, error) {
	handle, err := c.Call(message)
	if err != nil {
		return Stream{}, err
	}
	if len(handle) != 13 || handle[0] != 3 {
		return Stream{}, fmt.Errorf("%x is no stream handle", handle)
	}
	return Stream{int64(binary.BigEndian.Uint64(handle[1:])), int(binary.BigEndian.Uint32(handle[9:]))}, nil
}

// Request returns the ChunkRequest or StreamRequest for a chunk.
func (s Stream) Request(kind byte, chunk int) []byte {
	if kind == StreamRequest {
		return Frame(kind, fmt.Sprintf("%d_%d", s.ID, chunk))
	}
	return Frame(kind, s.ID, chunk)
}

// Requests returns the requests for all chunks.
func (s Stream) Requests(kind byte) (frames []byte) {
	for chunk := range s.Chunks {
		frames = append(frames, s.Request(kind, chunk)...)
	}
	return frames
}

// Fetch opens a stream and, like Spark, asks for all its chunks at once. It
// gives each to fn, nil for one that failed, and returns the first Failure.
func (c *Client) Fetch(message []byte, kind byte, fn func(chunk int, data []byte)) (failure error) {
	s, err := c.Open(message)
	if err != nil {
		return err
	}
	sent := make(chan error, 1)
	go func() { sent <- c.Send(s.Requests(kind)) }()
	for chunk := range s.Chunks {
		r, err := c.Receive()
		if _, failed := errors.AsType[Failure](err); failed {
			failure, err = cmp.Or(failure, err), nil
		}
		if err == nil && (r.ID != s.ID || r.Chunk != chunk || r.Type != kind+1 && r.Type != kind+2) {
			err = fmt.Errorf("chunk %d of %d got a reply of type %d for chunk %d of %d", chunk, s.ID, r.Type, r.Chunk, r.ID)
		}
		if err != nil {
			c.Close()
			<-sent
			return err
		}
		fn(chunk, r.Data)
	}
	return cmp.Or(<-sent, failure)
}

// Blocks is Fetch for a few small blocks, which it returns as text.
func (c *Client) Blocks(message []byte, kind byte) (blocks []string, err error) {
	err = c.Fetch(message, kind, func(_ int, data []byte) { blocks = append(blocks, string(data)) })
	return blocks, err
}
