package typed_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blockd/blockd"
)

func TestValuesKeepToTheirQuotas(t *testing.T) {
	value := strings.Repeat("x", 1000)
	f := newFixture(t, blockd.Options{Quotas: []blockd.Quota{
		{Prefix: "strict/", Size: 1500}, {Prefix: "cache/", Size: 4500, Evict: true},
	}})
	f.put("strict/a", value)
	f.fails(f.cache.Put(f.ctx, "strict/b", value), blockd.ErrDiskFull)
	f.lacks("strict/b")

	f.put("cache/hot", value)
	for i := range 20 {
		f.gives("cache/hot", value)
		f.put(fmt.Sprint("cache/", i), value)
	}
	f.lacks("cache/0")
}
