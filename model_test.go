package blockd_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/vfs"
)

var modelSeed = flag.Uint64("model.seed", 0, "replay this seed of the model test")

// TestModel has several users, each with ids of its own and a map to match, share
// a store that is far too small for them.
func TestModel(t *testing.T) {
	seed := *modelSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	for _, codec := range []blockd.Compression{blockd.CompressionNone, blockd.CompressionS2, blockd.CompressionZstd} {
		for _, memory := range []int64{4 << 10, 256 << 10, 4 << 20} {
			t.Run(fmt.Sprint(codec, "/", memory), func(t *testing.T) {
				t.Logf("replay with -model.seed=%d", seed)
				runModel(t, seed, blockd.Options{Memory: memory, Compression: codec})
			})
		}
	}
}

func runModel(t *testing.T, seed uint64, options blockd.Options) {
	dir := t.TempDir()
	users := make([]*modelUser, 3)
	for i := range users {
		users[i] = &modelUser{
			T: t, prefix: fmt.Sprint(i, "/"), random: rand.New(rand.NewPCG(seed, uint64(i))),
			blocks: map[string]modelBlock{}, versions: map[uint64]bool{},
		}
	}
	for range 3 {
		store, err := blockd.OpenWithEnv(dir, options, vfs.Env{SegmentSize: 1 << 20, Tick: 20 * time.Millisecond})
		blocktest.Must(t, err)
		var running sync.WaitGroup
		for _, u := range users {
			u.store = store
			running.Go(func() { u.run(150) })
		}
		running.Wait()
		blocktest.Must(t, store.Close())
		if stats := store.Stats(); stats.MemoryUsed != 0 || stats.Damaged != 0 || store.ArenaStats().Allocated != 0 {
			t.Fatalf("after Close: %+v, arena %+v", stats, store.ArenaStats())
		}
	}
}

type modelBlock struct {
	data  []byte
	level blockd.Level
}

type modelUser struct {
	*testing.T
	store    *blockd.Store
	prefix   string
	random   *rand.Rand
	blocks   map[string]modelBlock
	versions map[uint64]bool
}

func (u *modelUser) run(steps int) {
	maps.DeleteFunc(u.blocks, func(_ string, b modelBlock) bool { return b.level == blockd.MemoryOnly })
	err := u.list()
	for ; steps > 0 && err == nil; steps-- {
		id := fmt.Sprint(u.prefix, u.random.IntN(4), "/", u.random.IntN(6))
		switch op := u.random.IntN(100); {
		case op < 40:
			err = u.write(id)
		case op < 85:
			err = u.read(id)
		case op < 93:
			err = u.found(id, u.store.Delete(u.Context(), id))
			delete(u.blocks, id)
		case op < 95:
			_, err = u.store.DeletePrefix(u.Context(), id[:4])
			maps.DeleteFunc(u.blocks, func(other string, _ modelBlock) bool { return strings.HasPrefix(other, id[:4]) })
		case op < 96:
			err = u.store.Sync(u.Context())
		default:
			err = u.list()
		}
		if stats := u.store.Stats(); stats.MemoryUsed > stats.MemoryLimit {
			err = fmt.Errorf("%d bytes are in use of %d", stats.MemoryUsed, stats.MemoryLimit)
		}
	}
	if err != nil {
		u.Error(err)
	}
}

// found compares the outcome of a call that needs a block with the model.
func (u *modelUser) found(id string, err error) error {
	b, exists := u.blocks[id]
	switch {
	case errors.Is(err, blockd.ErrNotFound) && (!exists || b.level == blockd.MemoryOnly):
		delete(u.blocks, id)
		return nil
	case err == nil && !exists:
		return fmt.Errorf("%s should not exist", id)
	}
	return err
}

func (u *modelUser) write(id string) error {
	b := modelBlock{blocktest.Data(u.random.Uint64(), u.random.IntN(1<<u.random.IntN(20))), blockd.Level(max(u.random.IntN(5)-2, 0))}
	clear(b.data[:u.random.IntN(len(b.data)+1)]) // so that some chunks shrink
	options := []blockd.PutOption{blockd.WithLevel(b.level)}
	old, exists := u.blocks[id]
	ifAbsent := u.random.IntN(8) == 0 && old.level != blockd.MemoryOnly
	if ifAbsent {
		options = append(options, blockd.IfAbsent())
	}
	if b.level != blockd.MemoryOnly && u.random.IntN(30) == 0 {
		options = append(options, blockd.Durable())
	}

	var err error
	switch how := u.random.IntN(8); how {
	case 0, 1, 2:
		if how == 0 {
			options = append(options, blockd.WithSize(int64(len(b.data))))
		}
		var committed bool
		if committed, err = u.stream(id, b.data, options); err == nil && !committed {
			return nil
		}
	default:
		err = u.store.Put(u.Context(), id, b.data, options...)
	}
	switch {
	case errors.Is(err, blockd.ErrExists) && ifAbsent && exists, errors.Is(err, blockd.ErrNoMemory) && b.level == blockd.MemoryOnly:
		return nil
	case err != nil:
		return err
	case ifAbsent && exists:
		return fmt.Errorf("IfAbsent replaced %s", id)
	}
	u.blocks[id] = b
	info, err := u.store.Stat(u.Context(), id)
	if err == nil && u.versions[info.Version] {
		return fmt.Errorf("version %d is used again", info.Version)
	}
	u.versions[info.Version] = true
	return u.found(id, err)
}

func (u *modelUser) stream(id string, data []byte, options []blockd.PutOption) (committed bool, err error) {
	w, err := u.store.Create(u.Context(), id, options...)
	if err != nil {
		return false, err
	}
	defer w.Close()
	for len(data) > 0 && err == nil {
		part := data[:1+u.random.IntN(len(data))]
		if data = data[len(part):]; u.random.IntN(2) == 0 {
			_, err = w.Write(part)
		} else {
			_, err = w.ReadFrom(iotest.HalfReader(bytes.NewReader(part)))
		}
	}
	if err != nil || u.random.IntN(6) == 0 {
		return false, err
	}
	return true, w.Commit()
}

func (u *modelUser) read(id string) error {
	want := u.blocks[id].data
	compare := func(got []byte) error {
		if !bytes.Equal(got, want) {
			return fmt.Errorf("%s: read %d wrong bytes, want %d", id, len(got), len(want))
		}
		return nil
	}
	if u.random.IntN(2) == 0 {
		if err := u.store.View(u.Context(), id, compare); !errors.Is(err, blockd.ErrNoMemory) {
			return u.found(id, err)
		}
	}
	block, err := u.store.Get(u.Context(), id)
	if err != nil {
		return u.found(id, err)
	}
	defer block.Close()
	from := u.random.IntN(len(want) + 1)
	want = want[from:]
	got, err := io.ReadAll(io.NewSectionReader(block, int64(from), block.Size()))
	return errors.Join(u.found(id, err), compare(got))
}

func (u *modelUser) list() error {
	var ids []string
	for info, err := range u.store.List(u.Context(), u.prefix) {
		if b, ok := u.blocks[info.ID]; err != nil || !ok || info.Size != int64(len(b.data)) || info.Level != b.level {
			return errors.Join(err, fmt.Errorf("listed %+v", info))
		}
		ids = append(ids, info.ID)
	}
	for id, b := range u.blocks {
		if _, ok := slices.BinarySearch(ids, id); !ok && b.level != blockd.MemoryOnly {
			return fmt.Errorf("%s is not among %q", id, ids)
		}
	}
	return nil
}
