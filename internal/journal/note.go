package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A Stamp orders what has happened in a catalogue: by its era, which each recovery
// raises, and within that by etcd's revision.
type Stamp uint64

const revisionBits = 48

// At returns the stamp of a revision in an era.
func At(era int, revision int64) Stamp { return Stamp(era)<<revisionBits | Stamp(revision) }

// Era returns the number that [At] was given.
func (s Stamp) Era() int { return int(s >> revisionBits) }

// Revision returns the revision that [At] was given.
func (s Stamp) Revision() int64 { return int64(s & (1<<revisionBits - 1)) }

// A Note says what the catalogue had for an id at one instant.
type Note struct {
	ID    string `json:"-"`
	Stamp Stamp  `json:"stamp,string"`
	// Generation is zero, and Entry empty, if the id had no block.
	Generation uint64 `json:"generation,string"`
	Entry      []byte `json:"entry"`
	// Retired, unless zero, is a generation that was replaced or deleted at that instant.
	Retired uint64 `json:"retired,string"`
}

// Append adds the note's encoding to b.
func (n Note) Append(b []byte) []byte {
	for _, number := range [...]uint64{uint64(len(n.ID)), uint64(len(n.Entry)), uint64(n.Stamp), n.Generation, n.Retired} {
		b = binary.AppendUvarint(b, number)
	}
	return append(append(b, n.ID...), n.Entry...)
}

// Size is about the length of the note's encoding.
func (n Note) Size() int { return len(n.ID) + len(n.Entry) + 16 }

const version = 1

// Header begins a sheet of notes, as it is stored and as it is sent. seen is the latest
// change to the catalogue that the writer knows of.
func Header(seen Stamp) []byte { return binary.AppendUvarint([]byte{version}, uint64(seen)) }

var errCutShort = errors.New("a sheet of notes is cut short")

// Decode returns what a [Header] and the notes after it say. The notes point into b.
func Decode(b []byte) (seen Stamp, notes []Note, err error) {
	return decodeRange(b, nil, "", "")
}

// decodeRange appends those notes whose ids lie above after, and not above last unless that is empty.
func decodeRange(b []byte, notes []Note, after, last string) (Stamp, []Note, error) {
	if len(b) == 0 {
		return 0, nil, errCutShort
	}
	if b[0] != version {
		return 0, nil, fmt.Errorf("a sheet of notes has format %d, and this release has %d", b[0], version)
	}
	seen, used := binary.Uvarint(b[1:])
	if used <= 0 {
		return 0, nil, errCutShort
	}
	for b = b[1+used:]; len(b) > 0; {
		var numbers [5]uint64
		for i := range numbers {
			if numbers[i], used = binary.Uvarint(b); used <= 0 {
				return 0, nil, errCutShort
			}
			b = b[used:]
		}
		if numbers[0] > uint64(len(b)) || numbers[1] > uint64(len(b))-numbers[0] {
			return 0, nil, errCutShort
		}
		id, entry := b[:numbers[0]], b[numbers[0]:][:numbers[1]]
		b = b[len(id)+len(entry):]
		if string(id) > after && (last == "" || string(id) <= last) {
			notes = append(notes, Note{ID: string(id), Entry: entry, Stamp: Stamp(numbers[2]), Generation: numbers[3], Retired: numbers[4]})
		}
	}
	return Stamp(seen), notes, nil
}
