package shuffle

import (
	"bytes"
	"fmt"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/blockd/blockd"
)

// MaxPartitions is the most partitions, and the most maps, of one shuffle.
const MaxPartitions = 1 << 24

// A Partitioner assigns keys to partitions. It must be safe for concurrent use,
// and give the same answers in every process that takes part.
type Partitioner interface {
	// Partitions returns their number.
	Partitions() int
	// Partition returns a number from 0 to Partitions()-1.
	Partition(key []byte) int
}

// Hash returns a partitioner that spreads keys evenly over n partitions, by
// their XXH64.
func Hash(n int) Partitioner { return hashPartitioner(n) }

type hashPartitioner int

func (n hashPartitioner) Partitions() int { return int(n) }

func (n hashPartitioner) Partition(key []byte) int {
	partition, _ := bits.Mul64(xxhash.Sum64(key), uint64(n))
	return int(partition)
}

// Range returns a partitioner with one more partition than there are bounds,
// which must ascend. A bound is the last key of its partition. So reading the
// partitions in order, each of them sorted, gives all records in order.
func Range(bounds [][]byte) (Partitioner, error) {
	r := make(rangePartitioner, len(bounds))
	for i, bound := range bounds {
		if i > 0 && bytes.Compare(bounds[i-1], bound) >= 0 {
			return nil, fmt.Errorf("%w: bounds must ascend, but bound %d, %.40q, follows %.40q",
				blockd.ErrInvalidOption, i, bound, bounds[i-1])
		}
		r[i] = bytes.Clone(bound)
	}
	return r, nil
}

type rangePartitioner [][]byte

func (r rangePartitioner) Partitions() int { return len(r) + 1 }

func (r rangePartitioner) Partition(key []byte) int {
	partition, _ := slices.BinarySearchFunc(r, key, bytes.Compare)
	return partition
}
