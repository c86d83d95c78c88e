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
)

// Put stores data on as many nodes as [blockd.WithReplicas] or Options.Replicas
// asks for. If it fails, nothing has changed; only after [blockd.ErrUnavailable] is
// that not known.
func (n *Node) Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error {
	return backend.Failed("put", id, n.put(ctx, id, data, backend.Apply(options), anywhere))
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
	if err := p.spread(func(to blockapi.Store) error { return to.Put(p.ctx, p.replica, data, p.local) }); err != nil {
		return err
	}
	return p.commit()
}

// A put is a block on its way into the cluster.
type put struct {
	*Node
	ctx     context.Context // inside
	options backend.PutOptions
	entry   entry
	replica string
	copies  int // that must exist at the commit

	mu        sync.Mutex
	untried   []Member
	holders   []Member
	failures  []error
	published bool // or it may be
}

func (n *Node) beginPut(ctx context.Context, id string, o backend.PutOptions, where placement) (*put, error) {
	if err := cmp.Or(backend.CheckID(ctx, id), n.admit(ctx)); err != nil {
		return nil, err
	} else if problem := o.Problem(0); problem != "" {
		return nil, fmt.Errorf("%w: %s", blockd.ErrInvalidOption, problem)
	}
	p := &put{Node: n, ctx: backend.Inside(ctx), options: o, copies: cmp.Or(o.Replicas, n.options.Replicas)}
	p.entry = entry{id: id, size: o.Size, level: blockd.Level(o.Level), placement: where, want: p.copies}
	if p.choose(n.roster.Load()); len(p.untried) < p.copies { // some may have joined just now
		r, err := n.refreshRoster(ctx)
		if err != nil {
			return nil, err
		} else if p.choose(r); len(p.untried) < p.copies {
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

// choose puts this node first, which saves a transfer, unless it is much fuller
// than the one that the policy likes best.
func (p *put) choose(r *roster) {
	p.untried = p.rank(r, p.entry, nil)
	if i := slices.IndexFunc(p.untried, p.isSelf); i >= 0 && p.untried[i].DiskFree-p.entry.size >= p.untried[0].DiskFree/4 {
		self := p.untried[i : i+1 : i+1]
		p.untried = slices.Concat(self, p.rank(r, p.entry, self))
	}
}

// local is the option for writing a replica. Expiry and IfAbsent are the catalogue's business.
func (p *put) local(o *backend.PutOptions) {
	o.Level, o.Durable, o.HasSize, o.Size = p.options.Level, p.options.Durable, p.options.HasSize, p.options.Size
}

// place calls write for the next node, and for others until it succeeds.
func (p *put) place(write func(blockapi.Store) error) (m Member, ok bool) {
	for p.ctx.Err() == nil {
		p.mu.Lock()
		if len(p.untried) == 0 {
			p.mu.Unlock()
			break
		}
		m, p.untried = p.untried[0], p.untried[1:]
		p.mu.Unlock()
		to, err := p.storeOf(m)
		if err == nil {
			err = write(to)
		}
		if p.note(m, err); err == nil || errors.Is(err, blockd.ErrInvalidOption) {
			return m, err == nil
		}
	}
	return m, false
}

func (p *put) note(m Member, err error) {
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failures = append(p.failures, atNode(m, err))
	}
}

func (p *put) hold(m Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holders = append(p.holders, m)
	p.entry.holders = append(p.entry.holders, m.number)
}

// spread writes the replicas that are lacking, in parallel.
func (p *put) spread(write func(blockapi.Store) error) error {
	inParallel(p.copies-len(p.holders), func(int) {
		if m, ok := p.place(write); ok {
			p.hold(m)
		}
	})
	return p.enough(len(p.holders))
}

func (p *put) enough(replicas int) error {
	if replicas == p.copies {
		return nil
	} else if err := p.admit(p.ctx); err != nil {
		return err
	}
	cause := blockd.ErrUnavailable
	if len(p.failures) > 0 {
		cause = p.failures[0]
	}
	return fmt.Errorf("%d of %d replicas could be written: %w", replicas, p.copies, cause)
}

// inParallel does the last piece of work on the caller's goroutine.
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

// commit first takes the id to be free. If it is not, the version there may be
// durable, and must not give way to one that a power cut could take.
func (p *put) commit() error {
	if p.options.HasTTL {
		p.entry.expiry = time.Now().Add(p.options.TTL + time.Millisecond - 1).UnixMilli()
	}
	safe := p.options.Durable || p.entry.level == blockd.MemoryOnly
	for revision := int64(0); ; {
		c := &change{request: request{id: p.entry.id}, to: p.entry, fresh: true, revision: revision, blind: safe && !p.options.IfAbsent}
		old, err := p.Node.commit(p.ctx, c)
		switch {
		case err != nil:
			p.published = errors.Is(err, blockd.ErrUnavailable)
			return err
		case c.made:
			if p.published = true; p.options.Result != nil {
				*p.options.Result = backend.PutResult{Version: p.entry.generation, Replaced: old.visible()}
			}
			p.janitor.remove(p.ctx, old)
			return nil
		case old.visible() && p.options.IfAbsent:
			return blockd.ErrExists
		case old.visible() && old.level != blockd.MemoryOnly && !safe:
			if err := p.syncNodes(p.ctx, p.holders); err != nil {
				return err
			}
			safe = true
		}
		revision = old.revision
	}
}

func (p *put) end() {
	if !p.published {
		p.janitor.remove(p.ctx, p.entry)
	}
	p.generations.end(p.entry.generation)
}

// Sync returns when all puts and deletes that returned before it would survive a
// power cut on every node that is a member.
func (n *Node) Sync(ctx context.Context) error {
	r, err := n.refreshRoster(ctx)
	if err == nil {
		err = n.syncNodes(ctx, slices.DeleteFunc(slices.Clone(r.members), func(m Member) bool { return !m.Live }))
	}
	if err != nil {
		return fmt.Errorf("sync: %w", err)
	}
	return nil
}

func (n *Node) syncNodes(ctx context.Context, members []Member) error {
	errs := make([]error, len(members))
	inParallel(len(members), func(i int) {
		store, err := n.storeOf(members[i])
		if err == nil {
			err = store.Sync(ctx)
		}
		errs[i] = atNode(members[i], err)
	})
	return cmp.Or(errs...)
}
