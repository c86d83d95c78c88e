package blockd_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"runtime"
	"sync"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// A pause is a reader and a writer of nothing, which calls itself first.
type pause func()

func (p pause) Read([]byte) (int, error) { p(); return 0, io.EOF }

func (p pause) Write(b []byte) (int, error) { p(); return len(b), nil }

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // pools let go at the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAStalledTransferHoldsAboutOneChunkOfHeap(t *testing.T) {
	const crowd, each = 100, 100 << 10
	ctx := t.Context()
	store := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 4 << 20, Compression: blockd.CompressionZstd, Key: blocktest.Data(1, blockd.KeySize)})
	// The first chunks shrink, and the last do not.
	data := append(hex.AppendEncode(nil, blocktest.Data(1, 70_000)), blocktest.Data(2, 140_000)...)
	blocktest.Must(t, store.Put(ctx, "warm", data, blockd.WithLevel(blockd.DiskOnly)))
	for i := range 1000 {
		blocktest.Must(t, store.Put(ctx, fmt.Sprintf("long/%01019d", i), nil))
	}

	stall := func(what string, transfer func(id string, wait pause) error) {
		var arrived sync.WaitGroup
		arrived.Add(crowd)
		before := liveHeap()
		measure := sync.OnceFunc(func() {
			arrived.Wait()
			if held := (liveHeap() - before) / crowd; held > each {
				t.Errorf("each %s holds %d KiB", what, held>>10)
			}
		})
		blocktest.InParallel(t, crowd, func(i int) error {
			wait := sync.OnceFunc(func() {
				arrived.Done()
				measure()
			})
			defer wait()
			return transfer(fmt.Sprint(i), wait)
		})
	}
	stall("upload", func(id string, wait pause) error {
		w, err := store.Create(ctx, id)
		if err != nil {
			return err
		}
		defer w.Close()
		if _, err := w.ReadFrom(io.MultiReader(bytes.NewReader(data[:200_001]), wait, bytes.NewReader(data[200_001:]))); err != nil {
			return err
		}
		return w.Commit()
	})
	stall("download", func(id string, wait pause) error {
		block, err := store.Get(ctx, id)
		if err != nil {
			return err
		}
		defer block.Close()
		var got bytes.Buffer
		_, err = block.WriteRangeTo(io.MultiWriter(wait, &got), 1, block.Size()-1)
		if err == nil && !bytes.Equal(got.Bytes(), data[1:]) {
			t.Errorf("block %s has changed", id)
		}
		return err
	})
	stall("listing", func(_ string, wait pause) error {
		listed := 0
		for _, err := range store.List(ctx, "long/") {
			if err != nil {
				return err
			}
			if listed++; listed == 900 {
				wait()
			}
		}
		return nil
	})
}
