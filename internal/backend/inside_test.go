package backend_test

import (
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestAReplicasIDGivesBackItsParts(t *testing.T) {
	replica := backend.ReplicaID("a/b", 1<<40+10)
	if id, generation := backend.ParseReplicaID(replica); id != "a/b" || generation != 1<<40+10 || replica != "\x05a/b\x001000000000a" {
		t.Errorf("%q is %q at %d", replica, id, generation)
	}
	if backend.Shown(replica) != "a/b" || backend.Shown("a\x00b") != "a\x00b" {
		t.Error("Shown must cut a replica's id, and no other")
	}
}

func TestCheckCountsWhatANodeCounts(t *testing.T) {
	dir := t.TempDir()
	store := blocktest.Open(t, dir, blockd.Options{Memory: 1 << 20})
	for _, id := range []string{"a", backend.ReplicaID("b", 1), backend.ReplicaID(backend.Kept+"broadcast", 2), backend.Kept + "state"} {
		blocktest.Must(t, store.Put(backend.Inside(t.Context()), id, []byte("x")))
	}
	counted := store.Stats().Blocks + backend.Of(store).Replicas.Load()
	blocktest.Must(t, store.Close())
	if report, err := blockd.Check(t.Context(), dir, blockd.Options{}); err != nil || report.Blocks != 3 || counted != 3 {
		t.Errorf("the store counts %d, and Check gives %+v, %v", counted, report, err)
	}
}
