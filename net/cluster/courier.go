package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/lockorder"
)

// The paths go on with a sheet of notes, in base64.
const notesPath, durableNotesPath = "/notes/", "/durable-notes/"

// missedPath tells a node that notes for it were lost.
const missedPath = "/missed"

const (
	// parcelSize leaves room, in one call, for one more note of any size.
	parcelSize = 8 << 10
	// maxParcels may wait for one node. That many wait only for one that has stalled.
	maxParcels = 64
)

// A courier tells holders what the catalogue now says of their ids, in the background. They
// delete the replicas that this retires, and keep the rest in their journals. A node that
// misses a note catches up when it next compares its replicas with the catalogue, which the
// next Sync has it do.
type courier struct {
	node   *Node
	mu     lockorder.Mutex
	routes map[int64]*route // by node
}

type route struct {
	parcels  []*parcel // the first is on its way
	failedAt time.Time // for a while after this, nothing is sent
	// lost counts the times that notes were dropped, and owned those that the node has been told of.
	lost, owned int64
}

// A parcel is the notes of one call.
type parcel struct {
	to      Member
	notes   []journal.Note
	size    int
	durable bool
	done    chan struct{} // closed when err is set
	err     error
}

// A notice is a note and those whom it concerns.
type notice struct {
	note    journal.Note
	to      []int64
	durable bool
	parcels *[]*parcel // if set, it gets those that the note travels in
}

// discard has the replicas of a put that has failed deleted.
func (c *courier) discard(e entry) {
	c.send(notice{note: journal.Note{ID: e.id, Retired: e.generation}, to: e.holders})
}

// send never waits.
func (c *courier) send(notices ...notice) {
	n, r := c.node, c.node.roster.Load()
	var begun []*route
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, notice := range notices {
		for _, number := range notice.to {
			m := r.byNumber[number]
			if m == nil || m.address == "" || m.Away || !m.hasJournal() && notice.note.Retired == 0 || n.life.Err() != nil {
				continue
			}
			if c.routes[number] == nil {
				c.routes[number] = new(route)
			}
			route := c.routes[number]
			if time.Since(route.failedAt) < n.options.Lease/4 && !notice.durable || len(route.parcels) >= maxParcels {
				route.lost++
				continue
			}
			if len(route.parcels) == 0 {
				begun = append(begun, route)
			}
			p := route.open(*m, slices.Contains(begun, route))
			p.notes, p.size, p.durable = append(p.notes, notice.note), p.size+notice.note.Size(), p.durable || notice.durable
			if notice.parcels != nil {
				*notice.parcels = append(*notice.parcels, p)
			}
		}
	}
	for _, route := range begun {
		n.workers.Go(func() { c.carry(route) })
	}
}

// hasJournal is also true of a node that is down, and whose address is known: the first
// release leaves none behind.
func (m *Member) hasJournal() bool { return m.work.Journals || !m.Live }

// open returns a parcel that has room and has yet to leave.
func (r *route) open(to Member, idle bool) *parcel {
	if count := len(r.parcels); count == 0 || count == 1 && !idle || r.parcels[count-1].size >= parcelSize {
		r.parcels = append(r.parcels, &parcel{to: to, done: make(chan struct{})})
	}
	return r.parcels[len(r.parcels)-1]
}

// carry delivers a route's parcels until there are none.
func (c *courier) carry(r *route) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(r.parcels) > 0 {
		p := r.parcels[0]
		c.mu.Unlock()
		err := c.node.deliver(backend.Inside(c.node.life), p)
		c.mu.Lock()
		over := r.parcels[:1]
		if err != nil { // the others would wait as long, only to fail in the same way
			over, r.failedAt = r.parcels, time.Now()
			r.lost++
		}
		for _, p := range over {
			p.err = err
			close(p.done)
		}
		r.parcels = slices.Delete(r.parcels, 0, len(over))
	}
}

// stop returns once no new delivery can begin. The node's life must have ended.
func (c *courier) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.routes)
}

// underWay returns the last parcel for each node.
func (c *courier) underWay() (last []*parcel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.routes {
		if len(r.parcels) > 0 {
			last = append(last, r.parcels[len(r.parcels)-1])
		}
	}
	return last
}

// deliverAll returns when each member has the notes that were sent to it so far, or knows that
// it has missed some. One that is no member compares its replicas when it joins.
func (c *courier) deliverAll(ctx context.Context) error {
	n := c.node
	if err := n.AwaitDeletes(ctx); err != nil {
		return err
	}
	var behind []Member
	lost := map[int64]int64{}
	c.mu.Lock()
	for _, m := range n.roster.Load().members {
		if r := c.routes[m.number]; r != nil && r.lost > r.owned && m.work.Journals {
			behind, lost[m.number] = append(behind, m), r.lost
		}
	}
	c.mu.Unlock()
	return eachNode(behind, func(m Member) error {
		if n.isSelf(m) {
			n.missed.Add(1)
		} else if _, err := n.call(ctx, m, http.MethodPost, missedPath); err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if r := c.routes[m.number]; r != nil {
			r.owned = max(r.owned, lost[m.number])
		}
		return nil
	})
}

// await returns when a parcel has arrived, or says why it has not.
func (n *Node) await(ctx context.Context, p *parcel) error {
	silent := make(chan struct{})
	defer n.onSilence(p.to, func() bool { close(silent); return true })()
	select {
	case <-p.done:
		return p.err
	case <-silent:
		return errSilent
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (n *Node) deliver(ctx context.Context, p *parcel) error {
	if n.isSelf(p.to) {
		return n.receive(ctx, n.journal.Seen(), p.notes, p.durable)
	}
	if !p.to.hasJournal() {
		return n.deleteRetired(ctx, p)
	}
	sheet, path := journal.Header(n.journal.Seen()), notesPath
	for _, note := range p.notes {
		sheet = note.Append(sheet)
	}
	if p.durable {
		path = durableNotesPath
	}
	_, err := n.call(ctx, p.to, http.MethodPost, path+base64.RawURLEncoding.EncodeToString(sheet))
	return err
}

// deleteRetired is a delivery to a node of the first release.
func (n *Node) deleteRetired(ctx context.Context, p *parcel) error {
	store, err := n.storeOf(p.to)
	if err != nil {
		return err
	}
	return inBatches(ctx, slices.All(p.notes), func(ctx context.Context, _ int, note journal.Note) error {
		return ignoreMissing(store.Delete(ctx, backend.ReplicaID(note.ID, note.Retired)))
	})
}

func ignoreMissing(err error) error {
	if errors.Is(err, blockd.ErrNotFound) {
		return nil
	}
	return err
}

// receiveSheet is the other end of deliver.
func (n *Node) receiveSheet(ctx context.Context, text string, durable bool) error {
	sheet, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return fmt.Errorf("%w: %w", blockd.ErrInvalidOption, err)
	}
	seen, notes, err := journal.Decode(sheet)
	if err != nil {
		return fmt.Errorf("%w: %w", blockd.ErrInvalidOption, err)
	}
	return n.receive(backend.Inside(ctx), seen, notes, durable)
}

// receive acts on notes from a node that has seen the catalogue up to a stamp. It takes none
// across a recovery, which may have decided otherwise.
func (n *Node) receive(ctx context.Context, seen journal.Stamp, notes []journal.Note, durable bool) error {
	if n.recovering() != nil || seen.Era() != n.journal.Seen().Era() {
		return errRecovering
	}
	n.journal.Witness(seen)
	kept := slices.DeleteFunc(slices.Clone(notes), func(note journal.Note) bool { return note.Stamp == 0 })
	n.record(ctx, durable, kept...)
	var failure error
	r := n.roster.Load()
	for _, note := range notes {
		if note.Retired != 0 {
			failure = errors.Join(failure, ignoreMissing(n.store.Delete(ctx, backend.ReplicaID(note.ID, note.Retired))))
		}
		if e := entryIn(note); e.exists() && n.isToRepair(r, e) {
			n.repairBell.Ring()
		}
	}
	return failure
}
