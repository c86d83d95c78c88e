package cluster_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
)

func (r *rig) puts() (total int64) {
	for _, n := range r.nodes {
		total += n.store.Stats().Puts
	}
	return total
}

func TestARollingRestartCopiesNothing(t *testing.T) {
	r := newRig(t, 3, replicas(2), func(r *rig) { r.options.Lasting = true })
	for i := range 30 {
		r.nodes[i%3].put(fmt.Sprint(i), 1000)
	}
	for i, n := range r.nodes {
		n.stop()
		other, before := r.nodes[(i+1)%3], r.puts()
		r.await("its blocks count as short", func() bool { return other.Status(t.Context()).Health.Short == int64(n.held()) })
		if time.Sleep(lease + lease/2); !other.Status(t.Context()).Nodes[i].Away {
			t.Error("it is not shown as away")
		}
		must(t, n.join())
		r.await("none is short", func() bool { return other.Status(t.Context()).Health.Short == 0 })
		if r.puts() != before || r.held() != 60 {
			t.Fatalf("%d replicas were copied, and there are %d", r.puts()-before, r.held())
		}
	}
}

func TestRepairBeginsWhenTheGraceIsOverAndCountsWhatIsLeft(t *testing.T) {
	const blocks, size = 40, 100_000
	r := newRig(t, 3, replicas(2), func(r *rig) { r.options.Grace, r.options.RepairRate = time.Second, blocks*size/4 })
	for i := range blocks {
		r.nodes[0].put(fmt.Sprint(i), size)
	}
	r.nodes[0].stop()
	start, n := time.Now(), r.nodes[1]
	for _, stage := range []func(short int64) bool{
		func(short int64) bool { return short == blocks },
		func(short int64) bool { return short > 0 && short < blocks/2 },
		func(short int64) bool { return short == 0 },
	} {
		r.await("the count falls", func() bool { return stage(n.Status(t.Context()).Health.Short) })
	}
	if n.held() != blocks || r.nodes[2].held() != blocks || time.Since(start) < 3*time.Second {
		t.Errorf("after %v, the others have %d and %d", time.Since(start), n.held(), r.nodes[2].held())
	}
}

func TestANodesLossCostsEtcdWhatThatNodeHeld(t *testing.T) {
	const many, few = 6000, 20
	r := newRig(t, 2, replicas(2), func(r *rig) { r.options.Lease, r.options.Grace = time.Minute, -1 })
	blocktest.InParallel(t, 100, func(w int) (err error) {
		for i := w; i < many && err == nil; i += 100 {
			err = r.nodes[0].Put(t.Context(), fmt.Sprint("many/", i), nil)
		}
		return err
	})
	// As in a catalogue so large that the leader's census has to rest.
	census := fmt.Sprintf(`{"checked":%q,"blocks":%d,"took":%d}`, time.Now().Format(time.RFC3339), many, time.Minute)
	_, err := r.etcd.Client("", "").Put(t.Context(), "blockd/default/w/health", census)
	must(t, err)
	small := r.add()
	var others atomic.Int64
	for _, n := range r.nodes {
		n.toEtcd.Meddle(func(_ relay.Way, p []byte) relay.Fate {
			others.Add(int64(strings.Count(string(p), "/b/many/")))
			return relay.Fate{}
		})
	}
	must(t, small.join())
	for i := range few {
		small.put(fmt.Sprint("few/", i), 10)
	}
	must(t, small.Close())
	r.await("its blocks are repaired", func() bool { return r.nodes[0].held() == many+few && r.nodes[1].held() == many+few })
	if others.Load() > 0 {
		t.Errorf("etcd sent %d entries that had no part in it", others.Load())
	}
}

func TestANewNodeGetsItsShareByCapacity(t *testing.T) {
	const blocks, size = 400, 20_000
	r := newRig(t, 0, replicas(2), func(r *rig) { r.options.Lasting, r.store.SyncEvery = true, 100*time.Millisecond })
	grow := func(zone string, disk int64) {
		r.store.Disk = disk
		must(t, r.add().join(func(o *cluster.Options) { o.Zone = zone }))
	}
	grow("a", 64<<20)
	grow("b", 64<<20)
	r.awaitMembers(2)
	for i := range blocks {
		r.nodes[0].put(fmt.Sprint(i), size, blockd.WithTTL(time.Hour))
	}
	grow("a", 128<<20)
	grow("b", 128<<20)
	r.await("each has its share", func() bool {
		for i, n := range r.nodes {
			must(t, n.read(fmt.Sprint(i), size))
			if share := float64(blocks) / 3 * float64(1+i/2); math.Abs(float64(n.held())-share) > 0.15*share {
				return false
			}
		}
		return true
	})
	for i := range blocks {
		if holders := r.nodes[0].holders(fmt.Sprint(i)); len(holders) != 2 || (holders[0][1]+holders[1][1])%2 == 0 {
			t.Fatalf("not in both zones: %q", holders)
		}
	}
	for info, err := range r.nodes[3].store.List(backend.Inside(t.Context()), backend.Replica) {
		if err != nil || info.Expires.IsZero() {
			t.Fatalf("a replica that has moved: %+v, %v", info, err)
		}
	}
	time.Sleep(lease)
	settled := r.puts()
	if time.Sleep(lease); r.puts() != settled || r.held() != 2*blocks {
		t.Errorf("%d more have moved, and there are %d replicas", r.puts()-settled, r.held())
	}
}

func TestASilentNodeHoldsUpPutsOnlyForAMoment(t *testing.T) {
	r := newRig(t, 3, replicas(2), func(r *rig) { r.options.Lease = time.Minute }) // its connections last for 30 s
	n, silent := r.nodes[0], r.nodes[1]
	n.put("a", 10, blockd.WithReplicas(3))
	silent.front.Hold(true)
	defer silent.front.Hold(false)
	start := time.Now()
	blocktest.InParallel(t, 16, func(i int) error {
		id := fmt.Sprint(i)
		if i%2 == 0 {
			return n.Put(t.Context(), id, content(id, 10), blockd.Durable())
		}
		w, err := n.Create(t.Context(), id)
		if err != nil {
			return err
		}
		defer w.Close()
		_, err = w.Write(content(id, 3<<20))
		return errors.Join(err, w.Commit())
	})
	n.put("a", 11, blockd.Durable())
	if time.Since(start) > 10*time.Second || slices.Contains(n.holders("1"), silent.name) {
		t.Errorf("it took %v", time.Since(start))
	}
}

func TestReplicasGoWhenTheirBlockExpires(t *testing.T) {
	r := newRig(t, 2, replicas(2), func(r *rig) { r.options.Lease = time.Minute }) // nobody goes through the catalogue
	n := r.nodes[0]
	n.put("brief", 1000, blockd.WithTTL(time.Millisecond))
	n.put("endless", 1000, blockd.WithTTL(math.MaxInt64))
	r.await("they are gone", func() bool { return r.held() == 2 })
	if info, err := r.nodes[1].Stat(t.Context(), "endless"); err != nil || info.Expires.Year() < 2300 {
		t.Errorf("%+v, %v", info, err)
	}
	if s := n.store.Stats(); s.MemoryBlocks != 1 || s.Puts != 2 {
		t.Errorf("the node's own records are counted: %d blocks in memory, and %d puts", s.MemoryBlocks, s.Puts)
	}
}

func TestAWrongAddressToAdvertiseIsRefused(t *testing.T) {
	r := newRig(t, 1)
	n := r.add()
	for address, want := range map[string]string{r.nodes[0].URL(): "another server answers", relay.Start(t, "").Addr: "cannot be reached"} {
		err := n.join(func(o *cluster.Options) { o.Advertise = address })
		if !errors.Is(err, blockd.ErrInvalidOption) || !strings.Contains(err.Error(), want) || len(r.nodes[0].Status(t.Context()).Nodes[1].URL) > 0 {
			t.Errorf("%s: %v", address, err)
		}
	}
	must(t, n.join(func(o *cluster.Options) { o.Advertise, o.AdvertiseUnchecked = relay.Start(t, "").Addr, true }))
}

func TestNotesOnDeletedBlocksLastOnlyWhileANodeIsAway(t *testing.T) {
	r := newRig(t, 2, func(r *rig) { r.options.Lease = time.Second })
	n := r.nodes[0]
	journalBytes := func() (total int64) {
		for info, err := range n.store.List(backend.Inside(t.Context()), backend.Kept+"cluster/journal/") {
			must(t, err)
			total += info.Size
		}
		return total
	}
	r.nodes[1].stop()
	blocktest.InParallel(t, 100, func(i int) error {
		return errors.Join(n.Put(t.Context(), fmt.Sprint(i), nil), n.Delete(t.Context(), fmt.Sprint(i)))
	})
	if time.Sleep(9 * time.Second); journalBytes() < 1000 { // two comparisons
		t.Error("they were forgotten")
	}
	must(t, r.nodes[1].join())
	r.await("they are forgotten", func() bool { return journalBytes() == 0 })
}
