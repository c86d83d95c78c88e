package main

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"sync"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// noise is the source of all payloads, the largest of which is half as long.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 32*mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// payload returns the incompressible, read-only contents of block i.
func payload(i, size int) []byte {
	return noise()[i*(size+64)%(16*mib)&^63:][:size]
}

// scatter maps i to a number below n, evenly and with no pattern.
func scatter(i, n int) int {
	high, _ := bits.Mul64(mix(uint64(i)), uint64(n))
	return int(high)
}

// mix is a bijection that spreads neighbours apart.
func mix(x uint64) uint64 {
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	x = (x ^ x>>29) * 0xbf58476d1ce4e5b9
	return x ^ x>>32
}

// unmix undoes mix.
func unmix(x uint64) uint64 {
	x = (x ^ x>>32) * 0x96de1b173f119089
	x = (x ^ x>>29 ^ x>>58) * 0xf1de83e19937733d
	return x ^ x>>32
}

// blockID names block i. Like a cache's keys, the ids come in no order.
func blockID(i int) string { return fmt.Sprintf("%016x", mix(uint64(i))) }

// blockIDs returns the first n ids, so that timed parts need not make them.
func blockIDs(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = blockID(i)
	}
	return ids
}

// touch reads a byte of every cache line. It is not inlined, so that the loads
// stay even where the sum is unused.
//
//go:noinline
func touch(b []byte) (sum byte) { //nolint:unparam // see above
	for i := 0; i < len(b); i += 64 {
		sum += b[i]
	}
	return sum
}
