// Package backup brings a directory up to date with a snapshot of a store's files.
//
// The receiver says which segments it has. The sender answers with one stream, in which
// each segment of the snapshot has its marks, and whatever bytes the receiver lacks. Neither
// side remembers anything of earlier backups, and neither needs the store's key.
//
// The segments that lack nothing come first. Each costs the sender a seek to make sure of
// that, so the receiver hears from it all along, and does not take it for stalled.
//
// All that arrives waits in a folder of its own, where a later try finds it. Only when the
// stream has ended does the receiver change the directory: first it adds, and then it takes
// away. So wherever it is cut off, each id has its block of the last backup or of this one.
package backup

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// version is that of the request and of the stream.
const version = 1

// A request is lines of JSON: a greeting, and then a holding for each segment.
type greeting struct {
	Version int    `json:"version"`
	Path    string `json:"path"` // of the copy, on the receiver's host
}

// A holding says that the receiver has a segment's first Size bytes. Bytes are only ever
// added to a segment, except that Open may write a table over its dead end. So it takes only
// the checksum of the last few to tell whether the sender's file still begins with them.
type holding struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	Edge uint32 `json:"edge"`
}

// edgeSize is no more than the smallest record has.
const edgeSize = 64

// The stream is frames: a kind, the payload's length and checksum, and the payload.
type kind byte

const (
	originFrame   kind = 'O' // an origin, which comes first
	planFrame     kind = 'P' // a plan, which follows the segments that need no data
	segmentFrame  kind = 'S' // a change; data frames follow with the bytes from Kept or Start on
	dataFrame     kind = 'D'
	documentFrame kind = 'W' // a Document
	endFrame      kind = 'E'
	failureFrame  kind = 'F' // why the sender has stopped, as text

	frameHeader = 9
	dataSize    = 256 << 10
	maxPayload  = 256 << 20 // the largest is a list of all segments
)

// An origin says which store a stream, or a directory, is a copy of.
type origin struct {
	Version int    `json:"version"`
	Store   string `json:"store"`
}

// A plan says what is left to do.
type plan struct {
	// Bytes is how many are to come in data frames.
	Bytes int64 `json:"bytes"`
	// Grown names the holdings that some of those will be added to.
	Grown []string `json:"grown,omitempty"`
}

// A Segment is a file whose head changes, and whose bytes from Start to Size do not.
type Segment struct {
	Name  string `json:"name"`
	Start int64  `json:"start"`
	Size  int64  `json:"size"`
	// Room, unless zero, is how many bytes Open will need after those, for a table.
	Room int64 `json:"room,omitempty"`
}

// A change says what a segment is to become.
type change struct {
	Segment
	Head []byte `json:"head"` // compressed with S2
	// Kept is the Size of the receiver's holding, or zero if that is of no use.
	Kept int64 `json:"kept,omitempty"`
}

// A Document is one of a directory's small files, which are always sent whole.
type Document struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

type message interface {
	origin | plan | change | Document
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func writeFrame(w *bufio.Writer, k kind, payload []byte) error {
	header := binary.LittleEndian.AppendUint32([]byte{byte(k)}, uint32(len(payload)))
	_, _ = w.Write(binary.LittleEndian.AppendUint32(header, checksum(payload))) // the next write fails too
	_, err := w.Write(payload)
	return err
}

func writeMessage[T message](w *bufio.Writer, k kind, m T) error {
	payload, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return writeFrame(w, k, payload)
}

var errGarbled = errors.New("what was sent is damaged, or is no backup")

type frameReader struct {
	from    *bufio.Reader
	payload []byte
}

// next returns a payload that is valid until the next call, or the sender's failure.
func (r *frameReader) next() (kind, []byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r.from, header[:]); err != nil {
		return 0, nil, brokeOff(err)
	}
	size := int(binary.LittleEndian.Uint32(header[1:]))
	if size > maxPayload {
		return 0, nil, errGarbled
	}
	r.payload = slices.Grow(r.payload[:0], size)[:size]
	if _, err := io.ReadFull(r.from, r.payload); err != nil {
		return 0, nil, brokeOff(err)
	}
	switch k := kind(header[0]); {
	case checksum(r.payload) != binary.LittleEndian.Uint32(header[5:]):
		return 0, nil, errGarbled
	case k == failureFrame:
		return 0, nil, errors.New(string(r.payload))
	default:
		return k, r.payload, nil
	}
}

func brokeOff(err error) error { return fmt.Errorf("the transfer broke off: %w", err) }

func decode[T message](payload []byte) (m T, _ error) {
	if json.Unmarshal(payload, &m) != nil {
		return m, errGarbled
	}
	return m, nil
}
