package server_test

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/servertest"
	"github.com/blockd/blockd/net/server"
)

// A vast store makes up the blocks under "vast/", and stops half way through them until it is let go.
type vast struct {
	*blockd.Store
	halfWay, letGo chan struct{}
}

const vastBlocks = 50_000

func (v vast) List(ctx context.Context, prefix string, options ...blockd.ReadOption) iter.Seq2[blockd.Info, error] {
	if prefix != "vast/" {
		return v.Store.List(ctx, prefix, options...)
	}
	return func(yield func(blockd.Info, error) bool) {
		for i := 0; i < vastBlocks && yield(blockd.Info{ID: fmt.Sprintf("vast/%06d", i), Size: 2}, nil); i++ {
			if i == vastBlocks/2 {
				close(v.halfWay)
				<-v.letGo
			}
		}
	}
}

func TestALongSumHoldsUpNeitherBlocksNorShortSums(t *testing.T) {
	v := vast{halfWay: make(chan struct{}), letGo: make(chan struct{})}
	s := servertest.Start(t, servertest.Config{Wrap: func(store *blockd.Store) server.Store {
		v.Store = store
		return v
	}})
	slow, other := connect(t, s), connect(t, s)
	slow.send("GET /v1/usage?prefix=vast/", nil)
	<-v.halfWay
	func() {
		defer close(v.letGo)
		other.do(201, "PUT /v1/blocks/small/a", []byte("abc"))
		other.wantBlock("small/a", []byte("abc"))
		if got := string(other.do(200, "GET /v1/usage?prefix=small/", nil).body); !strings.HasPrefix(got, `{"blocks":1,"bytes":3,`) {
			t.Errorf("the short sum is %s", got)
		}
	}()
	if r := slow.receive("GET"); !strings.HasPrefix(string(r.body), `{"blocks":50000,"bytes":100000,`) {
		t.Errorf("the long sum is %s, %v", r.body, r.err)
	}
}
