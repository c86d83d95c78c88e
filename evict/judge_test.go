package evict

import (
	"testing"
	"testing/synctest"
)

func TestJudgePrefersTheBlockUsedMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const often, seldom, never, unused = 1, 2, 3, 4
		var j judge
		defer j.retire()
		j.start(maxCounters, 1) // race builds drop batches that are not yet full
		for _, key := range []uint64{often, often, often, seldom} {
			j.count(key, 1)
			synctest.Wait()
		}
		for _, c := range []struct {
			candidate, incumbent uint64
			want                 bool
		}{{often, seldom, true}, {seldom, often, false}, {never, unused, false}, {often, often, false}} {
			if got := j.prefers(c.candidate, c.incumbent); got != c.want {
				t.Errorf("prefers(%d, %d) = %t", c.candidate, c.incumbent, got)
			}
		}
	})
}
