package blockd_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/vfs"
)

var zstdStarted sync.Once

// inFakeTime runs a test under a clock that moves only when everything waits, so
// that "within 30 seconds" takes no time and does not depend on the machine.
func inFakeTime(t *testing.T, test func(*testing.T)) {
	zstdStarted.Do(func() { // its coders are global, and must not belong to one bubble
		r := newRig(t, blockd.Options{Compression: blockd.CompressionZstd})
		blocktest.Must(t, r.Put(t.Context(), "zeros", make([]byte, 1000), blockd.Durable(), blockd.WithLevel(blockd.DiskOnly)))
		blocktest.Must(t, errors.Join(r.View(t.Context(), "zeros", func([]byte) error { return nil }), r.Close()))
	})
	synctest.Test(t, test)
}

// A rig is a store on files that can be made to fail, and a record of what it
// should hold. Its methods end the test if a call fails, and are not concurrent.
type rig struct {
	*blockd.Store
	t       testing.TB
	dir     string
	options blockd.Options
	env     vfs.Env
	fs      *faultfs.FS
	held    map[string]recipe
	puts    uint64
}

// A recipe stands for a block's bytes.
type recipe struct {
	seed uint64
	size int
}

func (r recipe) bytes() []byte { return blocktest.Data(r.seed, r.size) }

// newRig opens a store with 1 MiB of memory unless the options say otherwise.
// Each setup function may change the rig first.
func newRig(t testing.TB, options blockd.Options, setup ...func(*rig)) *rig {
	if options.Memory == 0 {
		options.Memory = 1 << 20
	}
	r := &rig{t: t, dir: t.TempDir(), options: options, fs: faultfs.New(), held: map[string]recipe{}}
	for _, change := range setup {
		change(r)
	}
	r.open()
	return r
}

func segmentsOf(size int64) func(*rig) { return func(r *rig) { r.env.SegmentSize = size } }

func volatileFiles(r *rig) { r.fs = faultfs.NewVolatile(1) }

func realFiles(r *rig) { r.fs = nil }

func (r *rig) must(err error) {
	r.t.Helper()
	blocktest.Must(r.t, err)
}

func (r *rig) open() {
	r.t.Helper()
	if r.fs != nil {
		r.env.OpenDir = r.fs.OpenDir
	}
	store, err := blockd.OpenWithEnv(r.dir, r.options, r.env)
	r.must(err)
	r.Store = store
	r.t.Cleanup(func() { store.Close() })
}

func (r *rig) reopen() {
	r.t.Helper()
	r.must(r.Close())
	r.open()
}

// kill ends the store as the death of its process would.
func (r *rig) kill() {
	r.fs.Halt()
	_ = r.Close()
	r.fs.Restart()
}

func (r *rig) cutPower() {
	r.t.Helper()
	r.kill()
	r.must(r.fs.CutPower())
}

func (r *rig) tryPut(id string, size int, options ...blockd.PutOption) error {
	r.puts++
	err := r.Put(r.t.Context(), id, recipe{r.puts, size}.bytes(), options...)
	if err == nil {
		r.held[id] = recipe{r.puts, size}
	}
	return err
}

func (r *rig) put(id string, size int, options ...blockd.PutOption) {
	r.t.Helper()
	r.must(r.tryPut(id, size, options...))
}

var straightToDisk = blockd.WithLevel(blockd.DiskOnly)

// putMany puts blocks on disk, under a prefix and the numbers below count.
func (r *rig) putMany(prefix string, count, size int) {
	r.t.Helper()
	for i := range count {
		r.put(fmt.Sprint(prefix, i), size, straightToDisk)
	}
}

func (r *rig) delete(id string) {
	r.t.Helper()
	r.must(r.Delete(r.t.Context(), id))
	delete(r.held, id)
}

func (r *rig) sync() {
	r.t.Helper()
	r.must(r.Sync(r.t.Context()))
}

// read fails if the block cannot be read or its bytes are wrong.
func (r *rig) read(id string, options ...blockd.ReadOption) error {
	block, err := r.Get(r.t.Context(), id, options...)
	if err != nil {
		return err
	}
	defer block.Close()
	data := make([]byte, block.Size())
	if _, err = io.ReadFull(block, data); err == nil && !bytes.Equal(data, r.held[id].bytes()) {
		err = fmt.Errorf("%s has %d bytes that are not the %d put", id, len(data), r.held[id].size)
	}
	return err
}

// survey reads every block, and forgets and returns those that are missing or
// damaged. The store must have no others.
func (r *rig) survey() (lost []string) {
	r.t.Helper()
	for id := range r.held {
		if err := r.read(id); errors.Is(err, blockd.ErrNotFound) || errors.Is(err, blockd.ErrCorrupt) {
			lost = append(lost, id)
			delete(r.held, id)
		} else {
			r.must(err)
		}
	}
	for info, err := range r.List(r.t.Context(), "") {
		if _, ok := r.held[info.ID]; !ok {
			r.t.Fatalf("%s should not be there (%v)", info.ID, err)
		}
	}
	return lost
}

// wantAll checks that the store holds what it should, and nothing else.
func (r *rig) wantAll() {
	r.t.Helper()
	if lost := r.survey(); len(lost) > 0 {
		r.t.Fatalf("%d blocks are lost, such as %s", len(lost), lost[0])
	}
}

func (r *rig) wantError(err, want error) {
	r.t.Helper()
	blocktest.WantError(r.t, err, want)
}

// allocated returns what the files take, as if none had holes.
func (r *rig) allocated() (total int64) {
	for _, dir := range append([]string{r.dir}, r.options.ExtraDirs...) {
		paths, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, path := range append(paths, dir) {
			if info, err := os.Stat(path); err == nil {
				total += max(info.Sys().(*syscall.Stat_t).Blocks*512, (info.Size()+4095)&^4095)
			}
		}
	}
	return total
}
