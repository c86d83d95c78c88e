// Package usage adds up a listing by the prefixes one level down, as du does for
// directories. It needs the same memory for any number of blocks.
package usage

import (
	"cmp"
	"iter"
	"runtime"
	"slices"
	"strings"

	"github.com/blockd/blockd"
)

// MaxPrefixes is how many prefixes a report names.
const MaxPrefixes = 1000

// A Report says where the space under a prefix goes.
type Report struct {
	blockd.Usage
	// Prefixes go on to the next slash, and the largest comes first. A block whose id has no
	// further slash is under none.
	Prefixes []Part `json:"prefixes"`
	// Omitted counts the smaller prefixes that there was no room for.
	Omitted int64 `json:"omitted,omitempty"`
}

// A Part is what lies under one prefix.
type Part struct {
	Prefix string `json:"prefix"`
	blockd.Usage
}

// yieldEvery is how many blocks are counted before other goroutines get their turn.
const yieldEvery = 256

// Sum adds up blocks that come in id order, and all start with prefix.
func Sum(prefix string, blocks iter.Seq2[blockd.Info, error]) (Report, error) {
	r := Report{Prefixes: []Part{}}
	for info, err := range blocks {
		if err != nil {
			return Report{}, err
		}
		r.Blocks++
		r.Bytes += info.Size
		if slash := strings.IndexByte(info.ID[len(prefix):], '/'); slash >= 0 {
			part := r.partFor(info.ID[:len(prefix)+slash+1])
			part.Blocks++
			part.Bytes += info.Size
		}
		if r.Blocks%yieldEvery == 0 {
			runtime.Gosched()
		}
	}
	r.keepLargest()
	return r, nil
}

// partFor relies on the order: once another prefix has come, the last is complete.
func (r *Report) partFor(prefix string) *Part {
	if n := len(r.Prefixes); n == 0 || r.Prefixes[n-1].Prefix != prefix {
		if n == 2*MaxPrefixes {
			r.keepLargest()
		}
		r.Prefixes = append(r.Prefixes, Part{Prefix: prefix})
	}
	return &r.Prefixes[len(r.Prefixes)-1]
}

func (r *Report) keepLargest() {
	slices.SortFunc(r.Prefixes, func(a, b Part) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Prefix, b.Prefix))
	})
	kept := min(len(r.Prefixes), MaxPrefixes)
	r.Omitted += int64(len(r.Prefixes) - kept)
	r.Prefixes = r.Prefixes[:kept]
}
