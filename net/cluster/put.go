package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/verdict"
)

// Put stores data on as many nodes as [blockd.WithReplicas] or Options.Replicas
// asks for. If it fails, nothing has changed; only after [blockd.ErrUnavailable] is
// that not known.
func (n *Node) Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error {
	return backend.Failed("put", id, n.put(ctx, id, data, n.putOptions(id, options), anywhere))
}

func (n *Node) put(ctx context.Context, id string, data []byte, o backend.PutOptions, where placement) error {
	if !o.HasSize {
		o.HasSize, o.Size = true, int64(len(data))
	}
	p, err := n.beginPut(ctx, id, o, where)
	if err != nil {
		return err
	}
	defer p.end()
	p.entry.checksum = xxh3.Hash(data)
	p.startClock()
	err = p.spread(func(ctx context.Context, to blockapi.Store) error {
		return to.Put(ctx, p.replica, data, p.replicaOptions)
	})
	if err != nil {
		return err
	}
	return p.commit()
}

// A put is a block on its way into the cluster.
type put struct {
	node    *Node
	ctx     context.Context // made by backend.Inside
	options backend.PutOptions
	entry   entry
	replica string // the hidden id of its replicas
	copies  int    // how many replicas must exist at the commit

	mu        lockorder.Mutex
	untried   []Member
	holders   []Member
	failures  []error
	published bool // the entry is committed, or may be
}

func (n *Node) beginPut(ctx context.Context, id string, o backend.PutOptions, where placement) (*put, error) {
	if err := cmp.Or(backend.CheckID(ctx, id), n.admit(ctx)); err != nil {
		return nil, err
	}
	if problem := o.Problem(0); problem != "" {
		return nil, fmt.Errorf("%w: %s", blockd.ErrInvalidOption, problem)
	}
	if err := cmp.Or(n.mayAskEtcd(ctx), n.etcd.room.Load().refusal()); err != nil {
		return nil, err
	}
	p := &put{node: n, ctx: backend.Inside(ctx), options: o, copies: cmp.Or(o.Replicas, n.options.Replicas)}
	p.mu.SetRank(lockorder.Holders)
	p.entry = entry{id: id, size: o.Size, level: blockd.Level(o.Level), placement: where, want: p.copies}
	if o.Caller != verdict.Plain {
		p.entry.flags |= watched
	}
	if o.Durable {
		p.entry.flags |= durable
	}
	p.choose(n.roster.Load())
	if o.MinReplicas > 0 {
		p.copies = min(p.copies, max(len(p.untried), o.MinReplicas))
	}
	if len(p.untried) < p.copies { // some may have joined just now
		r, err := n.refreshRoster(ctx)
		if err != nil {
			return nil, err
		}
		p.choose(r)
		if len(p.untried) < p.copies {
			return nil, tooFewNodes(p.copies, len(p.untried))
		}
	}
	p.entry.generation = n.generations.begin()
	p.replica = p.entry.replicaID()
	return p, nil
}

func tooFewNodes(replicas, nodes int) error {
	return fmt.Errorf("%w: too few nodes can take a replica: %d of the %d needed", blockd.ErrUnavailable, nodes, replicas)
}

// choose lists the nodes to try. It puts this one first, which saves a transfer, unless it is
// much fuller than the one that the policy likes best, or would have to give the block away.
func (p *put) choose(r *roster) {
	n := p.node
	p.untried = n.rank(r, p.entry, nil)
	i := slices.IndexFunc(p.untried, n.isSelf)
	if i >= 0 && p.untried[i].DiskFree-p.entry.size >= p.untried[0].DiskFree/4 && !r.overloaded(&p.untried[i]) {
		self := p.untried[i : i+1 : i+1]
		p.untried = slices.Concat(self, n.rank(r, p.entry, self))
	}
}

// replicaOptions is the put option for writing a replica. It leaves out IfAbsent, which
// is the catalogue's business.
func (p *put) replicaOptions(o *backend.PutOptions) {
	o.Level, o.Durable, o.HasSize, o.Size = p.options.Level, p.options.Durable, p.options.HasSize, p.options.Size
	o.HasTTL, o.TTL = p.options.HasTTL, p.options.TTL
}

// startClock sets the entry's expiry. It comes before the replicas are complete, so that
// they do not expire earlier.
func (p *put) startClock() {
	if p.options.HasTTL {
		p.entry.expiry = time.Now().Add(p.options.TTL).Add(time.Millisecond - 1).UnixMilli()
	}
}

// An attempt is the writing of a replica to one node.
type attempt struct {
	member Member
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// run calls do, and cancels the attempt if its node falls silent while another could be tried.
func (p *put) run(a attempt, do func() error) error {
	defer p.node.onSilence(a.member, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		spare := slices.ContainsFunc(p.untried, func(m Member) bool { return !p.node.isSilent(m) })
		if spare {
			a.cancel(errSilent)
		}
		return spare
	})()
	err := do()
	if err != nil && errors.Is(context.Cause(a.ctx), errSilent) {
		return errSilent
	}
	return err
}

// place calls write for the next node, and for others until it succeeds. The caller cancels
// the attempt that it returns.
func (p *put) place(write func(context.Context, blockapi.Store) error) (_ attempt, ok bool) {
	for p.ctx.Err() == nil {
		m, ok := p.nextCandidate()
		if !ok {
			break
		}
		a := attempt{member: m}
		a.ctx, a.cancel = context.WithCancelCause(p.ctx)
		to, err := p.node.storeOf(m)
		if err == nil {
			err = p.run(a, func() error { return write(a.ctx, to) })
		}
		if err == nil {
			return a, true
		}
		a.cancel(nil)
		p.noteFailure(m, err)
		if errors.Is(err, blockd.ErrInvalidOption) { // every node would say the same
			break
		}
	}
	return attempt{}, false
}

func (p *put) nextCandidate() (m Member, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.untried) == 0 {
		return Member{}, false
	}
	i := max(slices.IndexFunc(p.untried, func(m Member) bool { return !p.node.isSilent(m) }), 0)
	m = p.untried[i]
	p.untried = slices.Delete(p.untried, i, i+1)
	return m, true
}

func (p *put) noteFailure(m Member, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures = append(p.failures, atNode(m, err))
}

func (p *put) addHolder(m Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holders = append(p.holders, m)
	p.entry.holders = append(p.entry.holders, m.number)
}

// spread writes the replicas that are lacking, in parallel.
func (p *put) spread(write func(context.Context, blockapi.Store) error) error {
	inParallel(p.copies-len(p.holders), func(int) {
		if a, ok := p.place(write); ok {
			a.cancel(nil)
			p.addHolder(a.member)
		}
	})
	return p.enough(len(p.holders))
}

// enough returns nil if there are as many replicas as are needed, and otherwise why not.
func (p *put) enough(replicas int) error {
	if replicas == p.copies {
		return nil
	}
	if err := p.node.admit(p.ctx); err != nil {
		return err
	}
	cause := blockd.ErrUnavailable
	if len(p.failures) > 0 {
		cause = p.failures[0]
	}
	return fmt.Errorf("%d of %d replicas could be written: %w", replicas, p.copies, cause)
}

// inParallel calls work n times at once, the last of them on the caller's goroutine.
func inParallel(n int, work func(i int)) {
	var others sync.WaitGroup
	defer others.Wait()
	for i := range n {
		if i < n-1 {
			others.Go(func() { work(i) })
		} else {
			work(i)
		}
	}
}

// commit publishes the entry. It first assumes that the id is free. If it is not, the
// version there may be durable and must not give way to one that a power cut could
// take, so the new replicas are synced before the next try.
func (p *put) commit() error {
	safe := p.options.Durable || p.entry.level == blockd.MemoryOnly
	for revision := int64(0); ; {
		c := &change{request: request{id: p.entry.id}, to: p.entry, fresh: true, revision: revision, blind: safe && !p.options.IfAbsent}
		old, err := p.node.commit(p.ctx, c)
		switch {
		case err != nil:
			p.published = errors.Is(err, blockd.ErrUnavailable)
			return err
		case c.made:
			p.published = true
			p.acknowledge(journal.At(p.node.journal.Seen().Era(), c.answeredAt), old.visible())
			return p.awaitJournals(c.parcels)
		case old.visible() && p.options.IfAbsent:
			return blockd.ErrExists
		case old.visible() && old.level != blockd.MemoryOnly && !safe:
			if err := eachNode(p.holders, func(m Member) error { return p.node.save(p.ctx, m) }); err != nil {
				return err
			}
			safe = true
		}
		revision = old.revision
	}
}

// awaitJournals waits until the holders have noted a durable put, so that it would outlast
// etcd. One that fails just now is let off, as long as some node is a witness.
func (p *put) awaitJournals(parcels []*parcel) (failure error) {
	witnesses := 0
	for _, parcel := range parcels {
		if err := p.node.await(p.ctx, parcel); err != nil {
			failure = fmt.Errorf("%w: no holder has confirmed the commit: %s", blockd.ErrUnavailable, atNode(parcel.to, err).Error())
		} else {
			witnesses++
		}
	}
	if witnesses > 0 && p.ctx.Err() == nil {
		return nil
	}
	return failure
}

// acknowledge tells the caller what the put did, and gives it its stamp for a receipt.
func (p *put) acknowledge(at journal.Stamp, replaced bool) {
	var receipt verdict.Receipt
	if p.entry.level != blockd.MemoryOnly {
		receipt.Span = verdict.Span{First: uint64(at), Last: uint64(at)}
	}
	if p.options.Caller == verdict.Program && !backend.IsHidden(p.entry.id) {
		p.node.writes.Put(p.entry.id, p.options, receipt)
	}
	if p.options.Result != nil {
		*p.options.Result = backend.PutResult{Version: p.entry.generation, Replaced: replaced, Receipt: receipt}
	}
}

// end discards the replicas, unless they may be in the catalogue.
func (p *put) end() {
	if !p.published {
		p.node.courier.discard(p.entry)
	}
	p.node.generations.end(p.entry.generation)
}
