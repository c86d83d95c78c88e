package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/shuffle"
)

// TrackerOptions configure a [Tracker].
type TrackerOptions struct {
	// Name is the same in every process that takes part in the shuffle.
	Name string
	// Maps is the shuffle's number of maps.
	Maps int
	// HandOver, if positive, is how many lasting nodes get each output that is
	// written here, so that it outlives this process. Otherwise it stays in the store.
	HandOver int
}

// A Tracker is the [shuffle.Tracker] of a shuffle that spans the cluster.
type Tracker struct {
	node    *Node
	options TrackerOptions
	key     string // of the shuffle; those of its outputs start with it
	created int64  // the revision at which it was registered

	// All locations are read at once, and kept until some output, of any shuffle,
	// is withdrawn.
	mu      lockorder.Mutex
	epoch   int64
	outputs []outputRecord
}

var _ shuffle.Tracker = (*Tracker)(nil)

// NewTracker registers a shuffle, or joins the one that has the name.
func (n *Node) NewTracker(ctx context.Context, options TrackerOptions) (*Tracker, error) {
	if err := blockd.CheckID(options.Name); err != nil {
		return nil, fmt.Errorf("name of a shuffle: %w", err)
	}
	if options.Maps < 0 || options.Maps > shuffle.MaxPartitions || options.HandOver < 0 || options.HandOver > blockd.MaxReplicas {
		return nil, backend.Failed("track", options.Name, fmt.Errorf("%w: Maps or HandOver is out of range", blockd.ErrInvalidOption))
	}
	e, key, maps := n.etcd, shuffleKeys+options.Name+"\x01", strconv.Itoa(options.Maps)
	reply, err := n.guarded(ctx, clientv3.OpTxn([]clientv3.Cmp{e.at(key, 0)}, []clientv3.Op{e.put(key, []byte(maps))}, nil), e.get(key))
	if err != nil {
		return nil, backend.Failed("track", options.Name, err)
	}
	if has := string(found(reply, 1).Value); has != maps {
		return nil, backend.Failed("track", options.Name, fmt.Errorf("%w: the shuffle has %s maps, not %s", blockd.ErrInvalidOption, has, maps))
	}
	return &Tracker{node: n, options: options, key: key, created: found(reply, 1).ModRevision}, nil
}

var errUnregistered = fmt.Errorf("%w: the shuffle is unregistered", blockd.ErrClosed)

func (t *Tracker) keyOf(mapID int) string { return fmt.Sprintf("%s%06x", t.key, mapID) }

// handedOver is the prefix of the shuffle's blocks in the cluster.
func (t *Tracker) handedOver() string { return fmt.Sprintf("%s%x/", handedOverIDs, t.created) }

const handedOverIDs = backend.Kept + "shuffle/"

// Commit implements [shuffle.Tracker].
func (t *Tracker) Commit(ctx context.Context, output shuffle.Output, sizes []int64) (err error) {
	if output.Map >= t.options.Maps {
		return fmt.Errorf("%w: the tracker has %d maps", blockd.ErrInvalidOption, t.options.Maps)
	}
	n, record := t.node, outputRecord{Node: t.node.Name(), Block: output.Block, Sizes: compactSizes(sizes)}
	if t.options.HandOver > 0 {
		record.Node, record.Block = "", t.handedOver()+output.Block[1:]
		if err := t.handOver(ctx, output.Block, record.Block); err != nil {
			return err
		}
	}
	e, key := n.etcd, t.keyOf(output.Map)
	done, err := n.commitIf(ctx, []clientv3.Cmp{e.at(t.key, t.created), e.at(key, 0)}, e.put(key, encode(record)))
	if done || err != nil {
		return err
	}
	t.discard(ctx, record)
	if err := t.registered(ctx); err != nil {
		return err
	}
	return fmt.Errorf("%w: another attempt came first", blockd.ErrExists)
}

// registered fails if the shuffle has been unregistered.
func (t *Tracker) registered(ctx context.Context) error {
	if there, err := t.node.commitIf(ctx, []clientv3.Cmp{t.node.etcd.at(t.key, t.created)}); err != nil || there {
		return err
	}
	return errUnregistered
}

func (t *Tracker) handOver(ctx context.Context, from, to string) error {
	block, err := t.node.store.Get(ctx, from)
	if err != nil {
		return err
	}
	defer block.Close()
	o := backend.PutOptions{Level: backend.DiskOnly, Replicas: t.options.HandOver, HasSize: true, Size: block.Size()}
	p, err := t.node.beginPut(ctx, to, o, onLasting)
	if err == nil {
		err = p.copyFrom(block)
	}
	if err != nil {
		return fmt.Errorf("hand over: %w", err)
	}
	return t.node.store.Delete(ctx, from)
}

// discard deletes an output if it can. A scratch block goes with its process anyway.
func (t *Tracker) discard(ctx context.Context, o outputRecord) {
	if o.Node == "" {
		_ = t.node.Delete(ctx, o.Block)
		return
	}
	m := t.node.roster.Load().named(o.Node)
	if m == nil || !m.Live {
		return
	}
	if store, err := t.node.storeOf(*m); err == nil {
		_ = store.Delete(ctx, o.Block)
	}
}

// read returns the outputs by map, with an empty record for each that is missing.
func (t *Tracker) read(ctx context.Context) ([]outputRecord, error) {
	outputs := make([]outputRecord, t.options.Maps)
	for kv, err := range t.node.etcd.scan(t.node.guarded, t.key, t.key+"\x00").keys(ctx) {
		if err != nil {
			return nil, err
		}
		if m, err := strconv.ParseUint(t.node.etcd.keyOf(kv)[len(t.key):], 16, 32); err == nil && m < uint64(len(outputs)) {
			outputs[m] = decode[outputRecord](kv.Value)
			outputs[m].revision = kv.ModRevision
		}
	}
	return outputs, t.registered(ctx)
}

// all returns every output, after withdrawing those of nodes that have left.
func (t *Tracker) all(ctx context.Context) ([]outputRecord, error) {
	r := t.node.roster.Load()
	gone := func(o outputRecord) bool {
		m := r.named(o.Node)
		return o.Node != "" && (m == nil || !m.Live)
	}
	t.mu.Lock()
	outputs, epoch := t.outputs, t.epoch
	t.mu.Unlock()
	if outputs != nil && epoch == r.revisionOf(epochKey) && !slices.ContainsFunc(outputs, gone) {
		return outputs, nil
	}
	epoch = r.revisionOf(epochKey)
	outputs, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	r, err = t.node.refreshRoster(ctx) // after the outputs, so that it has all their writers
	if err != nil {
		return nil, err
	}
	var missing []int
	for m, o := range outputs {
		if gone(o) {
			if err := t.withdraw(ctx, m, o); err != nil {
				return nil, err
			}
		}
		if gone(o) || o.Block == "" {
			missing = append(missing, m)
		}
	}
	if missing != nil {
		return nil, &shuffle.MissingError{Maps: missing}
	}
	t.remember(outputs, epoch)
	return outputs, nil
}

func (t *Tracker) remember(outputs []outputRecord, epoch int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.outputs, t.epoch = outputs, epoch
}

// Locate implements [shuffle.Tracker].
func (t *Tracker) Locate(ctx context.Context, from, to int) (located []shuffle.Output, err error) {
	outputs, err := t.all(ctx)
	if err != nil {
		return nil, err
	}
	for m, o := range outputs {
		if codes := o.codes(); len(codes) < to || slices.ContainsFunc(codes[from:to], func(code byte) bool { return code != 0 }) {
			located = append(located, shuffle.Output{Map: m, Block: o.Block, Node: o.Node})
		}
	}
	return located, nil
}

// Sizes estimates the stored bytes of each partition, at most 15% too high, for
// planning reads. It is nil if there are so many partitions that none are kept.
func (t *Tracker) Sizes(ctx context.Context) (sizes []int64, err error) {
	outputs, err := t.all(backend.Inside(ctx))
	if err != nil {
		return nil, err
	}
	for _, o := range outputs {
		codes := o.codes()
		if codes == nil {
			return nil, nil
		}
		sizes = append(sizes, make([]int64, max(len(codes)-len(sizes), 0))...)
		for p, code := range codes {
			sizes[p] += int64(math.Pow(sizeBase, float64(code)-1)) // code zero rounds down to no bytes
		}
	}
	return sizes, nil
}

// Open implements [shuffle.Tracker].
func (t *Tracker) Open(ctx context.Context, output shuffle.Output) (*blockd.Block, error) {
	if output.Node == "" {
		return t.node.Get(ctx, output.Block)
	}
	m := t.node.roster.Load().named(output.Node)
	if m == nil || !m.Live {
		return nil, fmt.Errorf("%w: node %s has left", blockd.ErrNotFound, output.Node)
	}
	store, err := t.node.storeOf(*m)
	if err != nil {
		return nil, err
	}
	block, err := store.Get(ctx, output.Block)
	return block, atNode(*m, err)
}

// Withdraw implements [shuffle.Tracker].
func (t *Tracker) Withdraw(ctx context.Context, output shuffle.Output) error {
	t.remember(nil, 0)
	reply, err := t.node.guarded(ctx, t.node.etcd.get(t.keyOf(output.Map)))
	if err != nil {
		return err
	}
	o := decode[outputRecord](found(reply, 0).Value)
	o.revision = found(reply, 0).ModRevision
	if o.Block != output.Block {
		return t.registered(ctx)
	}
	return t.withdraw(ctx, output.Map, o)
}

func (t *Tracker) withdraw(ctx context.Context, mapID int, o outputRecord) error {
	e, key := t.node.etcd, t.keyOf(mapID)
	_, err := t.node.commitIf(ctx, []clientv3.Cmp{e.at(key, o.revision)}, e.delete(key), e.put(epochKey, nil))
	return err
}

// Unregister implements [shuffle.Tracker]. It ends the shuffle for every process.
func (t *Tracker) Unregister(ctx context.Context) error {
	ctx, e := backend.Inside(ctx), t.node.etcd
	outputs, err := t.read(ctx)
	t.remember(nil, 0)
	if errors.Is(err, errUnregistered) {
		return nil
	}
	if err != nil {
		return err
	}
	if _, err := t.node.commitIf(ctx, []clientv3.Cmp{e.at(t.key, t.created)}, e.delete(t.key, clientv3.WithPrefix()), e.put(epochKey, nil)); err != nil {
		return err
	}
	_ = inBatches(ctx, slices.All(outputs), func(ctx context.Context, _ int, o outputRecord) error {
		if o.Node != "" {
			t.discard(ctx, o)
		}
		return nil
	})
	_, err = t.node.DeletePrefix(ctx, t.handedOver())
	return err
}
