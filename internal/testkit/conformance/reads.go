package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func (s suite) missing() {
	for name, err := range s.everyCall("a", false) {
		s.wantErr(name, err, blockd.ErrNotFound)
	}
	if got := s.ids(""); got != nil {
		s.Errorf("listed %q", got)
	}
}

func (s suite) ranges() {
	for _, size := range []int{1000, 700_001} {
		for _, level := range []blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly} {
			data := blocktest.Data(1, size)
			s.put("a", data, blockd.WithLevel(level))
			block := s.get("a")

			var readers sync.WaitGroup
			for _, off := range []int{0, 0, 1, size / 2, size - 1, size} {
				readers.Go(func() { s.readsRange(block, data, off, size/3) })
			}
			readers.Wait()

			head := make([]byte, 10)
			_, err := io.ReadFull(block, head)
			s.must(err)
			s.same("Read", head, data[:10])
			_, err = block.Seek(-100, io.SeekEnd)
			s.must(err)
			var tail bytes.Buffer
			_, err = block.WriteTo(&tail)
			s.must(err)
			s.same("WriteTo after Seek", tail.Bytes(), data[size-100:])

			s.must(block.Close())
			_, err = block.ReadAt(head, 0)
			s.wantErr("ReadAt after Close", err, blockd.ErrClosed)
		}
	}
}

func (s suite) readsRange(block *blockd.Block, data []byte, off, n int) {
	want, wantErr := data[off:min(off+n, len(data))], error(nil)
	if len(want) < n {
		wantErr = io.EOF
	}
	p := make([]byte, n)
	if got, err := block.ReadAt(p, int64(off)); !errors.Is(err, wantErr) || !bytes.Equal(p[:got], want) {
		s.Errorf("ReadAt of %d bytes at %d: %d bytes, %v", n, off, got, err)
	}
	var written bytes.Buffer
	if got, err := block.WriteRangeTo(&written, int64(off), int64(n)); err != nil || got != int64(len(want)) || !bytes.Equal(written.Bytes(), want) {
		s.Errorf("WriteRangeTo of %d bytes at %d: %d bytes, %v", n, off, got, err)
	}
}

func (s suite) snapshot() {
	for _, size := range []int{1000, 1 << 20, 2 * memory} {
		data := blocktest.Data(1, size)
		s.put("a", data)
		block := s.get("a")
		s.put("a", blocktest.Data(2, size))

		tail := make([]byte, 100)
		_, err := block.ReadAt(tail, int64(size-100))
		s.must(err)
		s.same("a range of a replaced block", tail, data[size-100:])
		s.must(s.store.Delete(s.Context(), "a"))
		got, err := io.ReadAll(block)
		s.must(err)
		s.same("a replaced and deleted block", got, data)
		s.must(block.Close())
	}
}

func (s suite) atomicity() {
	// The first byte of each version says what all of it must be.
	version := func(n byte) []byte { return bytes.Repeat([]byte{n}, 1+int(n)*2000) }
	s.put("a", version(0))
	var workers sync.WaitGroup
	for worker := range byte(4) {
		workers.Go(func() {
			for i := range byte(30) {
				err := s.store.Put(s.Context(), "a", version(4*i+worker))
				got, readErr := s.read("a")
				err = errors.Join(err, readErr)
				if err != nil || len(got) == 0 || !bytes.Equal(got, version(got[0])) {
					s.Errorf("read %d bytes that are no whole version: %v", len(got), err)
					return
				}
			}
		})
	}
	workers.Wait()
}

func (s suite) viewError() {
	s.put("a", []byte("x"))
	mine := errors.New("the callback's error")
	s.wantErr("View", s.store.View(s.Context(), "a", func([]byte) error { return mine }), mine)
}

func (s suite) listing() {
	var want []string
	for i := range 1100 { // more than a page
		want = append(want, fmt.Sprint("a/", i))
		s.put(want[i], []byte(want[i]))
	}
	s.put("a", nil)
	s.put("b", nil)
	slices.Sort(want)
	if got := s.ids("a/"); !slices.Equal(got, want) {
		s.Errorf("listed %d ids, want %d in order", len(got), len(want))
	}
	if got := s.ids("a/", blockd.After(want[49])); !slices.Equal(got, want[50:]) {
		s.Errorf("after the 50th, listed %d ids, want %d in order", len(got), len(want)-50)
	}
	for info, err := range s.store.List(s.Context(), "a/") {
		s.must(err)
		if stat := s.stat(want[0]); info.ID != stat.ID || info.Size != stat.Size || info.Version != stat.Version {
			s.Errorf("listed %+v, but Stat says %+v", info, stat)
		}
		s.must(s.store.Delete(s.Context(), info.ID)) // the loop's body may call the store
		break
	}
}

func (s suite) model() {
	seed := rand.Uint64()
	s.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	model := map[string][]byte{}
	for range 400 {
		id := fmt.Sprint(random.IntN(4), "/", random.IntN(8))
		old, exists := model[id]
		switch op := random.IntN(20); {
		case op < 8:
			model[id] = blocktest.Data(random.Uint64(), random.IntN(1<<random.IntN(21)))
			level := blockd.WithLevel([]blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly}[op%2])
			if op < 4 {
				s.put(id, model[id], level)
			} else {
				s.must(s.stream(id, model[id], level))
			}
		case op == 8:
			before := len(model)
			maps.DeleteFunc(model, func(other string, _ []byte) bool { return strings.HasPrefix(other, id[:2]) })
			if n, err := s.store.DeletePrefix(s.Context(), id[:2]); err != nil || n != before-len(model) {
				s.Fatalf("deleted %d under %s, %v; want %d", n, id[:2], err, before-len(model))
			}
		case op == 9:
			if got, want := s.ids(""), slices.Sorted(maps.Keys(model)); !slices.Equal(got, want) {
				s.Fatalf("listed %q, want %q", got, want)
			}
		case !exists:
			s.lacks(id)
		case op < 13:
			s.must(s.store.Delete(s.Context(), id))
			delete(model, id)
		default:
			s.holds(id, old)
		}
	}
}
