package journal

import (
	"context"
	"iter"
	"slices"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A Holding is all that a node has of one id: a note, replicas, or both.
type Holding struct {
	ID string `json:"id"`
	// Note is zero if there is none.
	Note     Note      `json:"note"`
	Replicas []Replica `json:"replicas"`
}

// A Replica is one generation of an id in the node's store.
type Replica struct {
	Generation uint64       `json:"generation,string"`
	Size       int64        `json:"size"`
	Level      blockd.Level `json:"level"`
	// Expiry is in Unix milliseconds, or zero.
	Expiry int64 `json:"expiry,omitempty"`
	// Written orders the replicas of one store by their arrival.
	Written uint64 `json:"written,string"`
	// Checksum is for whoever reads the replica to fill in.
	Checksum uint64 `json:"checksum,string,omitempty"`
}

// Has reports whether the node has a replica of a generation.
func (h *Holding) Has(generation uint64) bool {
	return slices.ContainsFunc(h.Replicas, func(r Replica) bool { return r.Generation == generation })
}

// Holdings yields what the node has of the ids above after, in their order. It is no
// snapshot, and the loop's body may use the journal and the store.
func (j *Journal) Holdings(ctx context.Context, after string) iter.Seq2[Holding, error] {
	return func(yield func(Holding, error) bool) {
		nextNote := j.reader(ctx, after)
		note, err := nextNote()
		var h Holding
		// begin yields h and the notes that sort before id, and starts the holding of id.
		begin := func(id string) bool {
			if h.ID != "" && !yield(h, nil) {
				return false
			}
			for h = (Holding{ID: id}); err == nil && note.ID != "" && (id == "" || note.ID <= id); note, err = nextNote() {
				if note.ID == id {
					h.Note = note
				} else if !yield(Holding{ID: note.ID, Note: note}, nil) {
					return false
				}
			}
			if err != nil {
				yield(Holding{}, err)
			}
			return err == nil
		}
		for info, err := range j.store.List(ctx, backend.Replica, blockd.After(pastReplicas(after))) {
			if err != nil {
				yield(Holding{}, err)
				return
			}
			id, generation := backend.ParseReplicaID(info.ID)
			if id != h.ID && !begin(id) {
				return
			}
			replica := Replica{Generation: generation, Size: info.Size, Level: info.Level, Written: info.Version}
			if !info.Expires.IsZero() {
				replica.Expiry = info.Expires.UnixMilli()
			}
			h.Replicas = append(h.Replicas, replica)
		}
		begin("")
	}
}

// pastReplicas sorts after the replicas of an id, and before those of any later one.
func pastReplicas(id string) string { return backend.Replica + id + "\x00~" }

// reader returns a function that gives one note after another, and then the zero note.
func (j *Journal) reader(ctx context.Context, after string) func() (Note, error) {
	var page []Note
	more := true
	return func() (n Note, err error) {
		for len(page) == 0 && more && err == nil {
			page, after, err = j.page(ctx, after)
			more = after != ""
		}
		if err == nil && len(page) > 0 {
			n, page = page[0], page[1:]
		}
		return n, err
	}
}

// Holding returns what the node has of one id.
func (j *Journal) Holding(ctx context.Context, id string) (Holding, error) {
	for h, err := range j.Holdings(ctx, JustBefore(id)) {
		if err != nil || h.ID == id {
			return h, err
		}
		if h.ID > id {
			break
		}
	}
	return Holding{ID: id}, nil
}

// JustBefore sorts before an id or a prefix, and after every earlier id: UTF-8 has no byte 255.
func JustBefore(id string) string {
	if id == "" {
		return ""
	}
	return id[:len(id)-1] + string([]byte{id[len(id)-1] - 1, 0xff})
}
