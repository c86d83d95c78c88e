// Package blocktest is what the tests above the store have in common: data that
// can be made again from a seed, a store that cleans up, and damage on disk.
package blocktest

import (
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
)

// Stream returns size incompressible bytes that depend only on seed.
func Stream(seed uint64, size int64) io.Reader {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	return io.LimitReader(rand.NewChaCha8(key), size)
}

// Data returns the bytes of Stream.
func Data(seed uint64, size int) []byte {
	data := make([]byte, size)
	if _, err := io.ReadFull(Stream(seed, int64(size)), data); err != nil {
		panic(err)
	}
	return data
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError ends the test unless err wraps want.
func WantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// InParallel runs work on n goroutines, and ends the test if any of it fails.
func InParallel(t testing.TB, n int, work func(i int) error) {
	t.Helper()
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return work(i) })
	}
	Must(t, group.Wait())
}

// Open opens a store that is closed when the test ends.
func Open(t testing.TB, dir string, options blockd.Options) *blockd.Store {
	t.Helper()
	store, err := blockd.Open(dir, options)
	Must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

// Eventually waits for a condition, and ends the test if it does not come about.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
