package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/internal/throttle"
	"github.com/blockd/blockd/internal/wake"
	"github.com/blockd/blockd/net/internal/keylock"
	"github.com/blockd/blockd/net/internal/peer"
	"github.com/blockd/blockd/net/internal/unsynced"
	"github.com/blockd/blockd/net/server"
)

// A Node is a member of a cluster. It has the calls of a store, which here reach
// all of the cluster's blocks. It is safe for concurrent use.
type Node struct {
	options Options
	store   *blockd.Store
	task    *blockd.Task // for the buffers of transfers
	log     *slog.Logger // throttled
	etcd    *etcd

	identity        identity          // fixed once the node has joined, but for its memory
	memory, saved   memory            // the present one, and the one in the store
	removalsReadFor map[string]string // the members when memory.Removed was last brought up to date
	adopted         atomic.Bool
	journal         *journal.Journal

	number      atomic.Int64  // stands for the node in entries
	beats       atomic.Int64  // a version that the node's beat key has had
	beatAt      journal.Stamp // what the node had seen at its latest beat
	timeline    atomic.Int64  // rises whenever etcd's revisions may have gone back
	session     atomic.Pointer[session]
	renewer     renewer
	recovery    atomic.Pointer[error] // set while the node takes part in one, to what that waits for
	generations generations
	roster      atomic.Pointer[roster]
	shifts      atomic.Int64 // counts the changes of the roster that matter to repair
	peers       peers
	buffered    atomic.Int64 // bytes that transfers hold

	lookups   batcher[*lookup]
	changes   batcher[*change]
	doubt     atomic.Bool // a commit has gone unanswered, and the fence has yet to move
	contended bool        // a change of the last batch was not made
	recent    recent
	courier   courier

	writes    unsynced.Writes // those of the program that the node is a part of
	inspected atomic.Uint64   // the store's latest version at the last settle

	reconciling    wake.Turn // guards the next two
	comparisons    int
	lastCompared   journal.Stamp
	compared       atomic.Uint64 // the stamp of the comparison before the last, whose deletes have been saved
	trusted        atomic.Bool   // every entry that lists this node is in its journal, or on its way there
	journaled      atomic.Bool   // the present value of memory.Journaled
	lossesReported atomic.Uint64 // the store's count of losses before the last comparison
	// missed rises whenever notes for this node may have been lost, and madeUp is its value
	// before the last comparison.
	missed, madeUp atomic.Int64

	replicaLocks keylock.Set // the sole right to add or drop this node's replica of an id
	repairLocks  keylock.Set // the sole right to have this node repair an id
	losses       chan loss
	repairWanted atomic.Bool // the next heartbeat is to tell a leader of the first release
	short        atomic.Int64
	repaired     atomic.Int64
	moved        atomic.Int64
	pacer        pacer

	sessionBell, reconcileBell, repairBell, censusBell wake.Bell

	life    context.Context // ends when the node stops, with the cause
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	stopServing context.CancelFunc
	served      chan struct{}
	joined      bool
	closeOnce   sync.Once
}

// Join makes store a node, and returns when it is a member and serves. ctx governs
// only the joining. If the catalogue has to be recovered first, Join returns while that
// goes on, and calls fail until [Node.Ready] returns nil.
//
// The first time, the blocks that store holds move into the cluster. From then on,
// reach blocks through the node, and close it before the store.
func Join(ctx context.Context, store *blockd.Store, options Options) (_ *Node, err error) {
	if options.Listener == nil {
		if options.Listener, err = net.Listen("tcp", defaultAddress); err != nil {
			return nil, fmt.Errorf("join cluster: %w", err)
		}
	}
	sockopt.TuneListener(options.Listener) // peers connect before it is served
	n := &Node{
		options: options, store: store, task: store.NewTask("cluster"), losses: make(chan loss, 4096),
		sessionBell: wake.NewBell(), reconcileBell: wake.NewBell(), repairBell: wake.NewBell(), censusBell: wake.NewBell(),
		reconciling: wake.NewTurn(lockorder.Reconcile),
	}
	n.replicaLocks.SetRank(lockorder.Replica)
	n.repairLocks.SetRank(lockorder.Repair)
	n.peers.mu.SetRank(lockorder.Peers)
	n.peers.links = map[peerKey]*link{}
	n.courier.node, n.courier.routes = n, map[int64]*route{}
	n.roster.Store(newRoster(0, 0, nil))
	n.life, n.end = context.WithCancelCause(context.Background())
	if err := n.join(ctx); err != nil {
		n.Close()
		return nil, fmt.Errorf("join cluster: %w", err)
	}
	n.joined = true
	return n, nil
}

func (n *Node) join(ctx context.Context) (err error) {
	if err := n.options.complete(); err != nil {
		return err
	}
	n.log = throttle.Deferred(n.options.Logger)
	report := n.reportLoss
	if claimed := backend.Of(n.store).Lost.CompareAndSwap(nil, &report); !claimed {
		return fmt.Errorf("%w: the store is a node already", blockd.ErrInvalidOption)
	}
	n.options.Logger.Info("connecting to etcd", "endpoints", n.options.Etcd)
	if n.etcd, err = dialEtcd(ctx, &n.options, n.sessionBell); err != nil {
		backend.Of(n.store).Lost.Store(nil)
		return fmt.Errorf("cannot use etcd at %s: %w", strings.Join(n.options.Etcd, ","), err)
	}
	if n.journal, err = journal.Open(backend.Inside(ctx), n.store); err != nil {
		return err
	}
	if err := n.enrol(ctx); err != nil {
		return err
	}
	if err := n.enter(ctx); err != nil {
		return err
	}
	n.lookups.start(n, n.sendLookups)
	n.changes.start(n, n.sendChanges)
	n.spawn("membership", n.keepWatching)
	n.spawn("membership", n.keepAlive)
	n.spawn("repair", n.keepReporting)
	n.spawn("repair", n.keepJournal)
	if n.session.Load() != nil {
		if err := n.adopt(ctx); err != nil {
			return err
		}
	}
	n.serve()
	if err := n.checkAdvertise(ctx); err != nil {
		return err
	}
	for _, work := range []func(){n.keepReconciling, n.keepRepairing, n.keepCounting, n.keepBalancing, n.keepCompacting} {
		n.spawn("repair", work)
	}
	return nil
}

// enter makes the first attempt at a session. If that has to wait for a recovery, or for room
// in etcd, it leaves the rest to keepAlive.
func (n *Node) enter(ctx context.Context) error {
	n.watchRoom(ctx)
	err := n.register(ctx)
	if n.callsForRecovery(err) {
		n.recovery.Store(&errRecovering)
		n.sessionBell.Ring()
		return nil
	}
	if err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
		return err
	}
	if _, err := n.refreshRoster(ctx); err != nil {
		return err
	}
	n.memorize(ctx)
	return nil
}

func (n *Node) spawn(label string, work func()) {
	n.workers.Go(func() {
		pprof.Do(context.Background(), pprof.Labels("blockd", label), func(context.Context) { work() })
	})
}

// hosted is the node as the server sees it: the calls of a store, and those below.
type hosted struct {
	blockapi.Store
	node *Node
}

func (h hosted) Stats() blockd.Stats              { return h.node.localStats() }
func (h hosted) NewTask(name string) *blockd.Task { return h.node.store.NewTask(name) }

func (h hosted) Ready() error { return h.node.Ready() }

func (h hosted) Peering() (peer.Target, *blockd.Store) {
	return h.node.target(h.node.identity.ID), h.node.store
}

func (n *Node) serve() {
	options := n.options.Server
	options.Extensions = append([]server.Extension{n.extension()}, options.Extensions...)
	var serving context.Context
	serving, n.stopServing = context.WithCancel(n.life)
	n.served = make(chan struct{})
	go func() {
		defer close(n.served)
		if err := server.Serve(serving, n.options.Listener, hosted{Store: n, node: n}, options); err != nil {
			n.end(err)
		}
	}()
}

// Name returns the node's name.
func (n *Node) Name() string { return n.identity.Name }

// URL returns the address that the node advertises.
func (n *Node) URL() string { return n.options.Advertise }

// Done is closed when the node stops: at Close, or by itself for the reason that
// Err gives. It does not stop while etcd is merely out of reach.
func (n *Node) Done() <-chan struct{} { return n.life.Done() }

// Err returns nil while the node runs, and then why it has stopped.
func (n *Node) Err() error { return context.Cause(n.life) }

// Ready returns nil if the node can serve now, and otherwise why it cannot. It asks nobody.
func (n *Node) Ready() error {
	if err := cmp.Or(n.admit(context.Background()), n.recovering()); err != nil || n.options.StaleReads {
		return err
	}
	if err := n.etcd.down(); err != nil {
		return err
	}
	if n.session.Load() == nil && !n.etcd.alarmed() { // at its quota, etcd grants none
		return errNoSession
	}
	return nil
}

// admit says why a call cannot be made, if it cannot.
func (n *Node) admit(ctx context.Context) error {
	stopped := n.Err()
	if stopped == nil {
		return ctx.Err()
	}
	if errors.Is(stopped, blockd.ErrClosed) {
		return stopped
	}
	return fmt.Errorf("%w: %w", blockd.ErrClosed, stopped)
}

// Close lets running requests finish, and leaves the cluster until the next Join.
// The store stays open, and keeps the replicas, which Close saves. Other nodes replace
// them only after Options.Grace.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		if n.served != nil {
			n.stopServing()
			<-n.served
			soon, cancel := context.WithTimeout(n.life, time.Second)
			defer cancel()
			_ = n.courier.deliverAll(soon) // the holders would find them by themselves
		}
		n.options.Listener.Close()
		n.end(blockd.ErrClosed)
		n.courier.stop()
		n.workers.Wait()
		n.peers.closeAll()
		defer throttle.Flush(n.log)
		if n.etcd != nil {
			n.leave()
			n.etcd.close()
			backend.Of(n.store).Lost.Store(nil)
		}
	})
	return nil
}
