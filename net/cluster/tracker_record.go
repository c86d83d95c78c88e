package cluster

import (
	"math"

	"github.com/klauspost/compress/s2"

	"github.com/blockd/blockd/shuffle"
)

// An outputRecord says where a map's output is: a scratch block in the store of
// Node or, if that is empty, a block of the cluster.
type outputRecord struct {
	Node  string `json:"node,omitempty"`
	Block string `json:"block"`
	// Sizes has a byte for each partition, compressed with S2, or nothing if that
	// would be too long.
	Sizes []byte `json:"sizes,omitempty"`

	revision int64
}

const (
	// A size is kept as its logarithm to this base, so within 15% up to a petabyte.
	sizeBase     = 1.15
	maxSizesSize = 64 << 10
)

func compactSizes(sizes []int64) []byte {
	codes := make([]byte, len(sizes))
	for i, size := range sizes {
		if size > 0 {
			codes[i] = byte(min(1+math.Ceil(math.Log(float64(size))/math.Log(sizeBase)), math.MaxUint8))
		}
	}
	if packed := s2.Encode(nil, codes); len(packed) <= maxSizesSize {
		return packed
	}
	return nil
}

// codes returns nil if the sizes are not known.
func (o *outputRecord) codes() []byte {
	if n, err := s2.DecodedLen(o.Sizes); err != nil || n > shuffle.MaxPartitions {
		return nil
	}
	codes, _ := s2.Decode(nil, o.Sizes)
	return codes
}
