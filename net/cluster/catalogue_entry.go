package cluster

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
)

// An entry is what the catalogue says of an id. The zero value is a missing one.
type entry struct {
	id         string
	generation uint64
	checksum   uint64 // XXH3 of the whole block
	size       int64
	expiry     int64 // in Unix milliseconds, or zero
	level      blockd.Level
	placement  placement
	want       int     // how many replicas it should have
	holders    []int64 // the numbers of the nodes that have one
	flags      entryFlags
	// born is when this generation was put. It is zero until the entry is first written again,
	// which would otherwise make an old version look new to a recovery.
	born journal.Stamp

	revision int64 // at which it was last changed
	lost     bool  // set by a change that leaves no member with a replica; it is not stored
}

// entryFlags trail the fields of the first release, whose nodes drop them. So their
// absence is the cautious reading.
type entryFlags uint8

const (
	// watched means that the put's caller keeps a list of its writes, as plain HTTP does not.
	watched entryFlags = 1 << iota
	durable
)

// A placement says where an entry's replicas may be.
type placement uint8

const (
	anywhere placement = iota
	onLasting
	// withReaders means that every reader may keep one.
	withReaders
)

func (e entry) exists() bool { return e.generation != 0 }
func (e entry) visible() bool {
	return e.exists() && (e.expiry == 0 || time.Now().UnixMilli() < e.expiry)
}

func (e entry) heldBy(holder int64) bool { return slices.Contains(e.holders, holder) }

func (e entry) with(holder int64) entry {
	e = e.without(holder)
	e.holders = append(e.holders, holder)
	return e
}

func (e entry) without(holder int64) entry {
	e.holders = slices.DeleteFunc(slices.Clone(e.holders), func(h int64) bool { return h == holder })
	return e
}

func (e entry) encode() []byte {
	b := binary.LittleEndian.AppendUint64([]byte{formatVersion, byte(e.level), byte(e.placement), byte(e.want)}, e.checksum)
	for _, field := range append([]int64{int64(e.generation), e.size, e.expiry, int64(len(e.holders))}, e.holders...) {
		b = binary.AppendUvarint(b, uint64(field))
	}
	if e.flags != 0 || e.born != 0 {
		b = binary.AppendUvarint(b, uint64(e.flags))
	}
	if e.born != 0 {
		b = binary.AppendUvarint(b, uint64(e.born))
	}
	return b
}

func decodeEntry(id string, b []byte) (entry, error) {
	var fields []int64
	for rest := b[min(len(b), 12):]; len(rest) > 0; {
		field, n := binary.Uvarint(rest)
		if n <= 0 {
			break
		}
		fields, rest = append(fields, int64(field)), rest[n:]
	}
	if len(fields) < 4 || b[0] != formatVersion || fields[0] == 0 || fields[1] < 0 || fields[3] < 1 || fields[3] > int64(len(fields)-4) {
		return entry{}, fmt.Errorf("etcd has an entry for %q that this release cannot read", id)
	}
	var optional [2]int64
	copy(optional[:], fields[4+fields[3]:])
	return entry{
		id: id, level: blockd.Level(b[1]), placement: placement(b[2]), want: int(b[3]), checksum: binary.LittleEndian.Uint64(b[4:]),
		generation: uint64(fields[0]), size: fields[1], expiry: fields[2], holders: fields[4:][:fields[3]],
		flags: entryFlags(optional[0]), born: journal.Stamp(optional[1]),
	}, nil
}

// entryOf decodes the key that a transaction found. An empty key gives a missing entry.
func (n *Node) entryOf(kv *mvccpb.KeyValue) (entry, error) {
	if kv.GetModRevision() == 0 {
		return entry{}, nil
	}
	e, err := decodeEntry(strings.TrimPrefix(n.etcd.keyOf(kv), blockKeys), kv.Value)
	e.revision = kv.ModRevision
	return e, err
}

func (e entry) replicaID() string { return backend.ReplicaID(e.id, e.generation) }

// replicaOf returns an entry with only the id and the generation.
func replicaOf(replicaID string) (e entry) {
	e.id, e.generation = backend.ParseReplicaID(replicaID)
	return e
}

// info describes an entry whose replica is in a tier.
func (n *Node) info(e entry, tier blockd.Tier) blockd.Info {
	info := blockd.Info{ID: e.id, Size: e.size, Tier: tier, Level: e.level, Version: e.generation, Nodes: []string{}}
	if e.expiry != 0 {
		info.Expires = time.UnixMilli(e.expiry)
	}
	for _, m := range n.roster.Load().live(e.holders) {
		info.Nodes = append(info.Nodes, m.Name)
	}
	slices.Sort(info.Nodes)
	return info
}

// stampOf returns when an entry of the present era was written.
func (n *Node) stampOf(e entry) journal.Stamp { return journal.At(n.journal.Seen().Era(), e.revision) }

// noteOn describes an entry, or with only an id and a revision its delete.
func (n *Node) noteOn(e entry) journal.Note {
	note := journal.Note{ID: e.id, Stamp: n.stampOf(e), Generation: e.generation}
	if e.exists() {
		note.Entry = e.encode()
	}
	return note
}

// entryIn returns a note's entry, or a missing one.
func entryIn(note journal.Note) entry {
	if note.Generation == 0 {
		return entry{}
	}
	e, _ := decodeEntry(note.ID, note.Entry)
	e.revision = note.Stamp.Revision()
	return e
}

// lifetime is the put option with which a replica of e goes when e expires.
func (e entry) lifetime(o *backend.PutOptions) {
	if e.expiry != 0 {
		o.HasTTL, o.TTL = true, max(time.Until(time.UnixMilli(e.expiry)), 1)
	}
}
