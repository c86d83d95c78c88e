//go:build system

package blockd_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// freeze stops all writes to a filesystem until thaw is called. A process that writes there
// cannot even be killed, so another one thaws it, after 90 seconds at the latest.
func freeze(t *testing.T, root string) (thaw func()) {
	dir, err := os.Open(root)
	blocktest.Must(t, err)
	defer dir.Close()
	thawer := exec.Command("sh", "-c", "timeout 90 cat; fsfreeze --unfreeze /dev/fd/3/.")
	thawer.ExtraFiles = []*os.File{dir}
	input, err := thawer.StdinPipe()
	blocktest.Must(t, err)
	blocktest.Must(t, thawer.Start())
	thaw = sync.OnceFunc(func() {
		input.Close()
		blocktest.Must(t, thawer.Wait())
	})
	t.Cleanup(thaw)
	runTool(t, "fsfreeze", "--freeze", root+"/.")
	return thaw
}

func TestAFrozenFilesystemIsSetAsideAndTakenBack(t *testing.T) {
	t.Parallel()
	var log logBuffer
	root := newFilesystem(t, "ext4", 256<<20)
	frozen := filepath.Join(root, "store")
	r := newRig(t, blockd.Options{ExtraDirs: []string{frozen}, Disk: 128 << 20, SyncEvery: time.Second, Logger: log.logger()}, realFiles)
	r.putMany("old", 300, 50_000)
	r.sync()

	thaw, start := freeze(t, root), time.Now()
	written := make(chan error)
	go func() {
		var err error
		for i := 0; i < 300 && err == nil; i++ {
			err = r.Put(t.Context(), "new", blocktest.Data(0, 50_000), straightToDisk)
		}
		written <- err
	}()
	time.Sleep(time.Second)
	for i := range 300 {
		r.must(r.read(fmt.Sprint("old", i)))
	}
	if took := time.Since(start); took > 15*time.Second {
		t.Errorf("reads waited for %v", took)
	}
	r.must(<-written)
	r.held["new"] = recipe{0, 50_000}
	r.wantSetAside(frozen)
	if took := time.Since(start); took > 30*time.Second {
		t.Errorf("puts waited for %v", took)
	}
	for i := range 50 {
		r.delete(fmt.Sprint("old", i))
		r.put(fmt.Sprint("old", 50+i), 1000, blockd.Durable())
	}
	r.syncPastLoss()
	r.wantAll()

	thaw()
	blocktest.Eventually(t, "the directory is back", func() bool { return log.has("answers again") })
	r.wantSetAside()
	r.reopen()
	r.wantAll()
}

func TestImmutableSegmentsAreLeftBehind(t *testing.T) {
	t.Parallel()
	r := newRig(t, blockd.Options{Disk: 64 << 20}, storeIn(newFilesystem(t, "ext4", 128<<20)))
	r.putMany("old", 300, 10_000)
	r.sync()
	runTool(t, "chattr", append([]string{"+i"}, r.segmentFiles(r.dir)...)...)
	for i := range 100 {
		r.delete(fmt.Sprint("old", 3*i))
		r.put(fmt.Sprint("new", i), 10_000, blockd.Durable())
	}
	r.sync()
	for range 2 {
		r.reopen()
		r.wantAll()
		r.wantSetAside()
		r.put("old1", 100, blockd.Durable())
	}
}
