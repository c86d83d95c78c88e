package blockd_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func (r *rig) opened(id string) *blockd.Block {
	r.t.Helper()
	block, err := r.Get(r.t.Context(), id)
	r.must(err)
	r.t.Cleanup(func() { block.Close() })
	return block
}

func TestSlicesLastUntilTheirBlockIsClosed(t *testing.T) {
	const size = 3<<20 + 123
	data := bytes.Repeat(blocktest.Data(1, 1009), size/1009+1)[:size]
	for name, c := range map[string]struct {
		options blockd.Options
		level   blockd.Level
		copied  bool
	}{
		"memory":     {},
		"disk":       {level: blockd.DiskOnly},
		"compressed": {blockd.Options{Compression: blockd.CompressionS2}, blockd.DiskOnly, true},
		"encrypted":  {blockd.Options{Key: make([]byte, blockd.KeySize)}, blockd.DiskOnly, true},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.Memory = 32 << 20
			r := newRig(t, c.options, realFiles)
			r.must(r.Put(t.Context(), "a", data, blockd.WithLevel(c.level)))
			before := r.Stats().MemoryUsed
			first := r.opened("a")
			_, err := first.Slice(5, 1<<20)
			r.must(err)
			if held := r.Stats().MemoryUsed - before; (held >= 1<<20) != c.copied || held > 5<<18 {
				t.Fatalf("a slice of 1 MiB holds %d bytes", held)
			}
			r.must(first.Close())
			if held := r.Stats().MemoryUsed - before; held != 0 {
				t.Fatalf("a closed block holds %d bytes", held)
			}
			_, err = first.Slice(5, 1<<20)
			r.wantError(err, blockd.ErrClosed)

			block := r.opened("a")
			var slices [4]map[int64][]byte
			blocktest.InParallel(t, len(slices), func(i int) error {
				slices[i] = map[int64][]byte{}
				random := rand.New(rand.NewPCG(1, uint64(i/2))) // Pairs ask for the same ranges.
				for try := range 30 {
					off := random.Int64N(size)
					n := min(1+random.Int64N(100_000), size-off)
					if try == 20 {
						off, n = 0, size
					}
					b, err := block.Slice(off, n)
					if err != nil {
						return err
					}
					if at := uintptr(unsafe.Pointer(&b[0])); len(b) != int(n) || cap(b) != len(b) || int64(at%64) != off%64 {
						return fmt.Errorf("%d bytes at offset %d have length %d, capacity %d and address %#x", n, off, len(b), cap(b), at)
					}
					slices[i][off] = b
				}
				return nil
			})
			r.delete("a")
			r.putMany("other", 8, 1<<20)
			r.must(r.Close())
			for _, some := range slices {
				for off, b := range some {
					if !bytes.Equal(b, data[off:][:len(b)]) {
						t.Fatalf("the slice at offset %d has the wrong bytes", off)
					}
				}
			}
			_, err = block.Slice(0, 1)
			r.wantError(err, blockd.ErrClosed)
		})
	}
}

func TestSliceChecksItsRange(t *testing.T) {
	r := newRig(t, blockd.Options{})
	r.put("a", 100)
	block := r.opened("a")
	for _, c := range [][2]int64{{0, 101}, {100, 1}, {101, 0}, {1, math.MaxInt64}, {math.MaxInt64, math.MaxInt64}} {
		_, err := block.Slice(c[0], c[1])
		r.wantError(err, io.ErrUnexpectedEOF)
	}
	for _, c := range [][2]int64{{-1, 1}, {1, -1}} {
		if _, err := block.Slice(c[0], c[1]); err == nil {
			t.Errorf("%d bytes at offset %d were not refused", c[1], c[0])
		}
	}
	if b, err := block.Slice(100, 0); len(b) != 0 || err != nil {
		t.Errorf("the empty slice at the end is %v, %v", b, err)
	}
}

func TestDecodedSlicesKeepToTheBudget(t *testing.T) {
	r := newRig(t, blockd.Options{Key: make([]byte, blockd.KeySize)})
	r.put("a", 2<<20)
	block := r.opened("a")
	_, err := block.Slice(0, block.Size())
	r.wantError(err, blockd.ErrNoMemory)
	for range 100 { // They share one copy.
		_, err = block.Slice(1<<20, 200<<10)
		r.must(err)
	}
}

func TestSliceVerifiesItsBytes(t *testing.T) {
	r := newRig(t, blockd.Options{}, realFiles)
	r.put("a", 300<<10, straightToDisk)
	r.sync()
	r.flip("a", 200<<10)
	block := r.opened("a")
	_, err := block.Slice(0, 100<<10)
	r.must(err)
	_, err = block.Slice(200<<10, 10)
	r.wantError(err, blockd.ErrCorrupt)
	r.wantLost("a")
}

func TestAWriteToAViewPanicsAndSparesTheBlock(t *testing.T) {
	for name, write := range map[string]func(r *rig, b []byte){
		"store": func(_ *rig, b []byte) { b[0] = 'X' },
		"copy":  func(_ *rig, b []byte) { copy(b[len(b)-10:], "a mistake") },
		"read":  func(r *rig, b []byte) { _, _ = r.opened("b").ReadAt(b[:10], 0) },
		"nested": func(r *rig, b []byte) {
			_ = r.View(t.Context(), "b", func([]byte) error {
				b[0] = 'X'
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, blockd.Options{}, realFiles)
			r.put("a", 300<<10, straightToDisk, blockd.Durable())
			r.put("b", 1000, straightToDisk, blockd.Durable())
			defer func() {
				if _, ok := recover().(runtime.Error); !ok {
					t.Fatal("the write did not panic")
				}
				r.wantAll()
				r.reopen()
				r.wantAll()
			}()
			t.Error(r.View(t.Context(), "a", func(b []byte) error {
				write(r, b)
				return errors.New("the write was allowed")
			}))
		})
	}
}
