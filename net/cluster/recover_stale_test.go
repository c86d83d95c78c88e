package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
)

// wantIDs leaves out the versions that were set aside.
func (n *node) wantIDs(want ...string) {
	n.rig.t.Helper()
	if got := slices.DeleteFunc(n.ids(), func(id string) bool { return strings.Contains(id, ".ambiguous-") }); !slices.Equal(got, want) {
		n.rig.t.Errorf("the blocks are %q, and not %q", got, want)
	}
}

// savedNote returns what a node's journal would say of an id if its process were killed now.
func (n *node) savedNote(id string) journal.Note {
	ctx := backend.Inside(n.rig.t.Context())
	j, err := journal.Open(ctx, n.store)
	must(n.rig.t, err)
	h, err := j.Holding(ctx, id)
	must(n.rig.t, err)
	return h.Note
}

func TestANodeThatNobodyAwaitedStillHasItsSay(t *testing.T) {
	r := newRig(t, 1)
	stale, ctx := r.nodes[0], t.Context()
	stale.put("replaced", 1, blockd.Durable())
	stale.put("deleted", 1, blockd.Durable())
	stale.put("rewritten", 1, blockd.Durable())
	stale.stop()
	late := r.add()
	must(t, late.join())
	for size := 2; size <= 3; size++ {
		for _, id := range []string{"replaced", "deleted", "rewritten"} {
			late.put(id, size, blockd.Durable())
		}
	}
	must(t, errors.Join(late.Delete(ctx, "deleted"), late.Sync(ctx)))
	r.loseEtcd("")

	must(t, stale.join(toRecover)) // it knows of no other node
	r.awaitReady()
	must(t, stale.Sync(ctx))
	stale.put("rewritten", 4, blockd.Durable())
	must(t, late.join(toRecover))
	r.await("it has been heard", func() bool { return late.Ready() == nil })
	r.awaitReady()
	must(t, errors.Join(stale.read("replaced", 3), stale.read("rewritten", 4)))
	stale.wantIDs("replaced", "rewritten")
}

func TestARepairInARestoredEtcdDoesNotMakeAnOldVersionTheLatest(t *testing.T) {
	r := newRig(t, 2)
	stale, n, ctx := r.nodes[0], r.nodes[1], t.Context()
	stale.put("a", 1, blockd.Durable())
	stale.stop()
	snapshot := r.etcd.Snapshot()
	r.await("etcd is back", func() bool { return n.Sync(ctx) == nil })
	n.put("a", 2, blockd.Durable())
	n.put("a", 3, blockd.Durable())
	n.stop() // at once: it beats as it leaves
	r.loseEtcd(snapshot)

	must(t, stale.join()) // it has seen nothing that was lost
	for range 50 {
		must(t, stale.Replicate(ctx, "a", 1))
	}
	wantExcluded(t, n.join(), "rolled back")
	must(t, n.join(toRecover))
	r.await("they have recovered", func() bool { return n.Ready() == nil })
	r.awaitReady()
	must(t, stale.read("a", 3))
	stale.wantIDs("a")
}

func TestAnOldDeleteThatIsFoundInARestoredEtcdHidesNoLaterPut(t *testing.T) {
	r := newRig(t, 2)
	stale, n, ctx := r.nodes[0], r.nodes[1], t.Context()
	stale.put("a", 1, blockd.Durable())
	stale.stop()
	r.awaitMembers(1)
	must(t, n.Delete(ctx, "a"))
	snapshot := r.etcd.Snapshot()
	r.await("etcd is back", func() bool { return n.Sync(ctx) == nil })
	n.put("a", 2, blockd.Durable())
	r.loseEtcd(snapshot)

	etcd := r.etcd.Client("", "")
	for range 50 { // as a restore with --bump-revision does
		_, err := etcd.Put(ctx, "other", "")
		must(t, err)
	}
	must(t, stale.join())
	r.await("it has dropped its replica", func() bool { return stale.held() == 0 })
	must(t, n.join(toRecover))
	r.await("they have recovered", func() bool { return n.Ready() == nil })
	r.awaitReady()
	must(t, stale.read("a", 2))
}

func TestARemovedNodeStaysOutOfARecovery(t *testing.T) {
	for _, when := range []string{"first", "last", "after a restore"} {
		t.Run(when, func(t *testing.T) {
			r := newRig(t, 2)
			removed, n, ctx := r.nodes[0], r.nodes[1], t.Context()
			removed.put("deleted", 1, blockd.Durable())
			removed.stop()
			var snapshot string
			if when == "after a restore" {
				snapshot = r.etcd.Snapshot()
			}
			r.await("etcd is there", func() bool { return n.Sync(ctx) == nil })
			must(t, errors.Join(n.RemoveNode(ctx, removed.name, true), ignoreNotFound(n.Delete(ctx, "deleted"))))
			heir := r.add()
			heir.name = removed.name
			must(t, heir.join())
			heir.put("kept", 1, blockd.Durable())
			time.Sleep(lease) // they note who the members are
			r.loseEtcd(snapshot)

			if when == "first" {
				must(t, removed.join(toRecover))
				r.await("it awaits the other", func() bool { return strings.Contains(fmt.Sprint(removed.Ready()), "awaits") })
			}
			must(t, errors.Join(heir.join(toRecover), n.join(toRecover)))
			r.awaitReady()
			if when == "first" {
				wantError(t, removed.Err(), cluster.ErrRemoved)
			} else {
				wantError(t, removed.join(toRecover), cluster.ErrRemoved)
			}
			must(t, errors.Join(heir.Err(), n.read("kept", 1)))
			n.wantIDs("kept")
		})
	}
}

func ignoreNotFound(err error) error {
	if errors.Is(err, blockd.ErrNotFound) {
		return nil
	}
	return err
}

func TestASyncMakesUpForNotesThatWereLost(t *testing.T) {
	for _, sender := range []string{"lives", "dies"} {
		t.Run(sender, func(t *testing.T) {
			r := newRig(t, 2, func(r *rig) { r.options.Lease = time.Minute }) // nobody compares by itself
			holder, n, ctx := r.nodes[0], r.nodes[1], t.Context()
			holder.put("a", 1, blockd.Durable())
			must(t, n.Sync(ctx))
			holder.front.Meddle(func(_ relay.Way, p []byte) relay.Fate {
				return relay.Fate{Cut: strings.Contains(string(p), "notes/")}
			})
			must(t, errors.Join(n.Delete(ctx, "a"), n.AwaitDeletes(ctx)))
			if holder.held() != 1 {
				t.Fatal("the note has arrived")
			}
			if sender == "dies" {
				n.kill()
				must(t, n.join())
				holder.Status(ctx) // its watch may lag
			}
			must(t, holder.Sync(ctx))
			if note := holder.savedNote("a"); holder.held() != 0 || note.Retired == 0 {
				t.Errorf("it has %d replicas, and the note %+v", holder.held(), note)
			}
		})
	}
}

func TestAVersionGoesOnlyWhenItsSuccessorIsNoted(t *testing.T) {
	n := newRig(t, 1).nodes[0]
	n.put("a", 1, blockd.Durable())
	n.put("a", 2)
	must(t, n.AwaitDeletes(t.Context()))
	info, err := n.Stat(t.Context(), "a")
	if note := n.savedNote("a"); err != nil || n.held() != 1 || note.Generation != info.Version {
		t.Errorf("%d replicas of %+v, and the note %+v: %v", n.held(), info, note, err)
	}
}

func TestAnAmbiguousVersionOnAFullDiskIsKeptElsewhere(t *testing.T) {
	const size = 5 << 20
	r := newRig(t, 0)
	r.store.Disk = 8 << 20
	full := r.add()
	r.store.Disk = 0
	roomy := r.add()
	must(t, full.join())
	full.put("a", size, blockd.Durable())
	must(t, full.Close())
	must(t, roomy.join())
	roomy.put("a", 1, blockd.Durable())
	roomy.put("a", 2, blockd.Durable())
	must(t, roomy.Close())
	full.forgetJournal()
	r.etcd.Replace("")
	r.etcd.Resume()
	r.recoverAll()
	if ids := full.ids(); len(ids) != 2 || !slices.Equal(full.holders(ids[1]), []string{roomy.name}) {
		t.Errorf("the blocks are %q", ids)
	}
}
