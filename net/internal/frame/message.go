package frame

import (
	"fmt"
	"iter"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/verdict"
)

// A Type says which message a frame holds.
type Type uint8

// Messages that either end sends.
const (
	Hello Type = 1 + iota
	Ping
	Data
	Error
)

// Messages from a client.
const (
	Get Type = 16 + iota
	Read
	Stat
	List
	Put
	Commit
	Delete
	DeletePrefix
	Sync
	Stats
	Cancel
	Call
)

// Messages from a server.
const (
	Info Type = 64 + iota
	Want
	Done
)

// Flags have a meaning for each type of message.
type Flags uint8

// The flags of Get. Read takes Verify, and Stat Stale.
const (
	// Verify has the server check every chunk that it reads from disk.
	Verify Flags = 1 << iota
	// Partial sends the start of a range that exceeds Limit, in place of nothing.
	Partial
	// Keep holds the block open, under the request's tag, if not all of the range is sent.
	Keep
	// Stale is blockd.Stale.
	Stale
	// Direct allows for the answer Elsewhere.
	Direct
	// InPlace allows for the answer Attached. It is only for a server that PassesFiles.
	InPlace
)

// Alone is a flag of Get, Read, Put and Delete. It says that the client's requests have been
// coming one by one, so the next will hardly come before this one is answered. It is only for
// a server that KnowsAlone.
const Alone Flags = 128

// Features are what a server can do beyond the first release. It names them in its Hello.
type Features uint8

// The features.
const (
	KnowsAlone Features = 1 << iota
	PassesFiles
)

// The flags of Put.
const (
	IfAbsent Flags = 1 << iota
	Durable
	HasTTL
	HasSize
	// Eager means that the payload is the whole block.
	Eager
	// Ask asks for the outcome of an earlier attempt, and stores nothing.
	Ask
	HasReplicas
)

// The flags of replies.
const (
	// Kept, in Info, grants Keep.
	Kept Flags = 1
	// Elsewhere, in Info, sends no data. Text is the URL of a node that has the block.
	Elsewhere Flags = 2
	// Attached, in Info, sends no data. The block lies at Offset in File, whose descriptor
	// was sent with the frame.
	Attached Flags = 4
	// Replaced, in the Done of a put, says that the id was taken.
	Replaced Flags = 1
	// More, in the Done of a listing, says that another page follows.
	More Flags = 2
)

// types has the name of each known type, and the flags that it may have.
var types = [256]struct {
	name  string
	flags Flags
}{
	Hello: {"hello", 0}, Ping: {"ping", 0}, Data: {"data", 0}, Error: {"error", 0},
	Get: {"get", Verify | Partial | Keep | Stale | Direct | InPlace | Alone}, Read: {"read", Verify | Alone}, Stat: {"stat", Stale}, List: {"list", 0},
	Put: {"put", IfAbsent | Durable | HasTTL | HasSize | Eager | Ask | HasReplicas | Alone}, Commit: {"commit", 0},
	Delete: {"delete", Alone}, DeletePrefix: {"delete prefix", 0}, Sync: {"sync", 0}, Stats: {"stats", 0},
	Cancel: {"cancel", 0}, Call: {"call", 0}, Info: {"info", Kept | Elsewhere | Attached}, Want: {"want", 0}, Done: {"done", Replaced | More},
}

// Known reports whether this release has the type.
func (t Type) Known() bool { return types[t].name != "" }

// Takes reports whether a message of the type may have the flags.
func (t Type) Takes(flags Flags) bool { return flags&^types[t].flags == 0 }

// FromServer reports whether a server may send the type.
func (t Type) FromServer() bool { return t < Get || t >= Info }

func (t Type) String() string {
	if !t.Known() {
		return fmt.Sprint("type ", uint8(t))
	}
	return types[t].name
}

// A Message is any message. Its code method says which fields each type has.
type Message struct {
	Type     Type
	Flags    Flags
	Level    blockd.Level
	Replicas uint8
	// Tag names a request and all that belongs to it.
	Tag uint64

	// ID is an id or a prefix; in Call, the path; in Error, the kind. Text is a
	// listing's After, a call's method, or an error's words.
	ID, Text string
	// Offset and Length are a range, of which at most Limit bytes are to be sent.
	// Length alone is a size or a count.
	Offset, Length, Limit int64
	Version               uint64
	Handle                uint64
	Duration              time.Duration
	Once                  Once
	Info                  blockd.Info // without its ID
	Body                  []byte
	Data                  Chunks
	File                  FileID

	// These trail the fields of the first release, so a peer may leave them out. Span is
	// in Sync the client's window, in the Done of a sync what is in doubt, and in the
	// Done of a write, along with IsDurable, its receipt.
	HasSpan   bool
	Span      verdict.Span
	IsDurable bool
	Features  Features
}

// Once lets a server recognise the retry of a write.
type Once struct {
	// Lane is random. A client has one write at a time in a lane, and numbers
	// them with Sequence. The zero lane is not remembered.
	Lane     [2]uint64
	Sequence uint64
	Attempt  uint32
	// Epoch is that of the first connection on which an attempt went unanswered.
	// In Hello, it changes whenever the server has forgotten outcomes.
	Epoch uint64
}

func (m *Message) code(c *coder) {
	switch m.Type {
	case Hello:
		u64(c, &m.Duration)
		u64(c, &m.Once.Epoch)
		text(c, &m.Body)
		if m.Features != 0 || c.decoding && len(c.b) > 0 {
			u8(c, &m.Features)
		}
	case Data:
		m.Data.code(c)
	case Error, List, Call:
		text(c, &m.ID)
		text(c, &m.Text)
	case Get:
		text(c, &m.ID)
		u64(c, &m.Version)
		c.size(&m.Offset)
		c.size(&m.Length)
		c.size(&m.Limit)
	case Read:
		u64(c, &m.Handle)
		c.size(&m.Offset)
		c.size(&m.Limit)
	case Stat:
		text(c, &m.ID)
	case Put:
		text(c, &m.ID)
		m.Once.code(c)
		u8(c, &m.Level)
		u8(c, &m.Replicas)
		u64(c, &m.Duration)
		u64(c, &m.Length)
		if m.Flags&Eager != 0 {
			m.Data.code(c)
			c.require(m.Data.Count <= 1)
		}
	case Delete, DeletePrefix:
		text(c, &m.ID)
		m.Once.code(c)
	case Commit, Want:
		c.size(&m.Length)
	case Info:
		c.size(&m.Length)
		text(c, &m.Text)
		codeInfo(c, &m.Info)
		if m.Flags&Attached != 0 {
			c.size(&m.Offset)
			u64(c, &m.File.Device)
			u64(c, &m.File.Inode)
		}
	case Done:
		u64(c, &m.Version)
		c.size(&m.Length)
		text(c, &m.Body)
		m.codeSpan(c)
	case Sync:
		m.codeSpan(c)
	}
}

func (m *Message) codeSpan(c *coder) {
	const size = 8 + 8 + 1
	if c.decoding {
		m.HasSpan = len(c.b) >= size
	}
	if !m.HasSpan {
		return
	}
	var durable uint8
	if m.IsDurable {
		durable = 1
	}
	u64(c, &m.Span.First)
	u64(c, &m.Span.Last)
	u8(c, &durable)
	if c.decoding {
		m.IsDurable = durable != 0
	}
}

func (o *Once) code(c *coder) {
	u64(c, &o.Lane[0])
	u64(c, &o.Lane[1])
	u64(c, &o.Sequence)
	u32(c, &o.Attempt)
	u64(c, &o.Epoch)
}

func codeInfo(c *coder, info *blockd.Info) {
	var onDisk uint8
	var expires int64 // in microseconds, as nanoseconds end in 2262
	if info.Tier == blockd.TierDisk {
		onDisk = 1
	}
	if !info.Expires.IsZero() {
		expires = info.Expires.UnixMicro()
	}
	c.size(&info.Size)
	u64(c, &info.Version)
	u64(c, &expires)
	u8(c, &onDisk)
	u8(c, &info.Level)
	nodes := min(len(info.Nodes), blockd.MaxReplicas)
	u8(c, &nodes)
	if c.decoding && nodes > 0 {
		info.Nodes = make([]string, nodes)
	}
	for i := range nodes {
		text(c, &info.Nodes[i])
	}
	if !c.decoding {
		return
	}
	info.Tier = blockd.TierMemory
	if onDisk != 0 {
		info.Tier = blockd.TierDisk
	}
	if expires != 0 {
		info.Expires = time.UnixMicro(expires)
	}
}

// MaxPage bounds a page of a listing, so that it fits in the Body of Done.
const MaxPage = MaxFields - 64

// AppendEntry adds a block to a page, unless that would exceed MaxPage. An entry
// has its length in front, so that later releases can add to it.
func AppendEntry(page []byte, info blockd.Info) (_ []byte, fits bool) {
	c := coder{b: append(page, 0, 0)}
	text(&c, &info.ID)
	codeInfo(&c, &info)
	if len(c.b) > MaxPage {
		return page, false
	}
	le.PutUint16(c.b[len(page):], uint16(len(c.b)-len(page)-2))
	return c.b, true
}

// Entries yields the blocks of a page. An error ends the sequence.
func Entries(page []byte) iter.Seq2[blockd.Info, error] {
	return func(yield func(blockd.Info, error) bool) {
		for rest := (coder{b: page, decoding: true}); len(rest.b) > 0; {
			var info blockd.Info
			entry := coder{decoding: true}
			text(&rest, &entry.b)
			text(&entry, &info.ID)
			codeInfo(&entry, &info)
			if entry.bad {
				yield(blockd.Info{}, fmt.Errorf("%w: a listing is cut short", ErrUnsupported))
				return
			}
			if !yield(info, nil) {
				return
			}
		}
	}
}
