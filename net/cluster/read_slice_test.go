package cluster_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/blockd/blockd"
)

func TestOnlyAnotherNodesReplicaIsCopiedForASlice(t *testing.T) {
	const size, off, length = 1 << 20, 1000, 300 << 10
	r := newRig(t, 2, replicas(1))
	r.nodes[0].put("a", size)
	holders := r.nodes[0].holders("a")
	for n, copied := range map[*node]bool{r.named(holders[0]): false, r.without(holders): true} {
		before := n.store.Stats().Arena.Storage
		block, err := n.Get(t.Context(), "a")
		must(t, err)
		b, err := block.Slice(off, length)
		must(t, err)
		if !bytes.Equal(b, content("a", size)[off:][:length]) {
			t.Fatal("the slice has the wrong bytes")
		}
		if held := n.store.Stats().Arena.Storage - before; (held >= length) != copied {
			t.Errorf("a slice holds %d bytes, and copied is %v", held, copied)
		}
		must(t, block.Close())
		_, err = block.Slice(off, length)
		if held := n.store.Stats().Arena.Storage - before; held != 0 || !errors.Is(err, blockd.ErrClosed) {
			t.Errorf("a closed block holds %d bytes, and Slice returns %v", held, err)
		}
	}
}
