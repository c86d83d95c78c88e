package server_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/frame"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// A framer is a peer that has upgraded, and speaks frames by hand.
type framer struct {
	*peer
	in *frame.Reader
}

func upgrade(t *testing.T, s *servertest.Server) framer {
	p := connect(t, s)
	p.send("GET /v1/native", nil, "Connection: Upgrade", "Upgrade: blockd/2, "+frame.Protocol)
	if r := p.receive(http.MethodGet); r.status != 101 {
		t.Fatalf("%+v", r)
	}
	f := framer{p, frame.NewReader(p.replies, 0)}
	f.want(frame.Hello, 0, "")
	return f
}

// say sends a frame, whose header edit may change first.
func (f framer) say(m frame.Message, edit func(header []byte)) {
	b := frame.Append(nil, &m)
	if edit != nil {
		edit(b)
		binary.LittleEndian.PutUint32(b[20:], crc32.Checksum(b[:20], crc32.MakeTable(crc32.Castagnoli)))
	}
	_, err := f.Write(b)
	must(f.t, err)
}

func (f framer) want(kind frame.Type, tag uint64, text string) {
	f.t.Helper()
	if m, err := f.in.Next(); err != nil || m.Type != kind || m.Tag != tag || !strings.Contains(m.ID+" "+m.Text, text) {
		f.t.Fatalf("got %+v, %v; want %v with %q", m, err, kind, text)
	}
}

func TestANewerPeersMessagesAreRefusedOneByOne(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	connect(t, s).do(426, "GET /v1/native", nil, "Connection: Upgrade", "Upgrade: blockd/2")
	f := upgrade(t, s)
	f.say(frame.Message{Type: frame.Stat, Tag: 1}, func(h []byte) { h[0], h[4] = 50, 5 })
	fmt.Fprint(f, "12345")
	f.want(frame.Error, 1, "unsupported")
	f.say(frame.Message{Type: frame.Sync, Tag: 2, Flags: 0x80}, nil)
	f.want(frame.Error, 2, "unsupported")
	f.say(frame.Message{Type: frame.Stat, Tag: 3, ID: "\x01hidden"}, nil)
	f.want(frame.Error, 3, "invalid-id")
	f.say(frame.Message{Type: frame.Sync, Tag: 4}, nil)
	f.want(frame.Done, 4, "")
}

func TestAFramePastTheLimitsEndsTheConnectionAtOnce(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	for _, edit := range []func([]byte){func(h []byte) { h[3] = 0xff }, func(h []byte) { h[7] = 0xff }} {
		f := upgrade(t, s)
		f.say(frame.Message{Type: frame.Sync, Tag: 1}, edit)
		f.want(frame.Error, 0, "the limits are")
		_, err := f.in.Next()
		blocktest.WantError(t, err, io.EOF)
	}
	f := upgrade(t, s)
	f.say(frame.Message{Type: frame.Put, Tag: 1, ID: "a", Flags: frame.HasSize, Length: blockd.MaxBlockSize + 1}, nil)
	f.want(frame.Error, 1, "invalid-option")
}

func TestNativeReadersThatStallAreCutOffAndHoldUpNobody(t *testing.T) {
	s := servertest.Start(t, servertest.Config{Server: server.Options{StallTimeout: 500 * time.Millisecond}})
	must(t, s.Store.Put(t.Context(), "memory", make([]byte, 1<<20)))
	must(t, s.Store.Put(t.Context(), "disk", make([]byte, 1<<20), onDisk...))
	const stallers = 20
	for range stallers {
		var requests []byte
		for tag := range uint64(500) {
			requests = frame.Append(requests, &frame.Message{Type: frame.Get, Tag: tag + 1, ID: []string{"memory", "disk"}[tag%2], Length: math.MaxInt64, Limit: 1 << 20})
		}
		_, err := upgrade(t, s).Write(requests)
		must(t, err)
	}
	c, err := client.Dial(t.Context(), s.URL, client.Options{})
	must(t, err)
	defer c.Close()
	_, err = c.DeletePrefix(t.Context(), "memory")
	must(t, errors.Join(err, c.View(t.Context(), "disk", func([]byte) error { return nil })))
	blocktest.Eventually(t, "they are cut off, and their pins gone", func() bool {
		return s.Closed.Load() == stallers && s.Store.Stats().MemoryUsed == 0
	})
}

func TestNativeDiskReadsBypassWrite(t *testing.T) {
	s := servertest.Start(t, servertest.Config{})
	must(t, s.Store.Put(t.Context(), "a", make([]byte, 8<<20), onDisk...))
	c, err := client.Dial(t.Context(), s.URL, client.Options{})
	must(t, err)
	defer c.Close()
	must(t, c.View(t.Context(), "a", func([]byte) error { return nil }))
	if s.Copied.Load() > 4096 {
		t.Errorf("%d bytes were copied", s.Copied.Load())
	}
}
