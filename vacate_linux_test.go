//go:build system

package blockd_test

import (
	"path/filepath"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestVacatingIntoAFilesystemThatIsTooSmall(t *testing.T) {
	for _, evicts := range []bool{false, true} {
		small := filepath.Join(newFilesystem(t, "ext4", 64<<20), "store")
		r := newRig(t, blockd.Options{ExtraDirs: []string{small}, Disk: 256 << 20, EvictWhenFull: evicts}, realFiles)
		r.putMany("small/", 1500, 50<<10)
		r.putMany("large/", 20, 1<<20)
		err := r.Vacate(t.Context(), r.dir)
		if !evicts {
			r.wantError(err, blockd.ErrDiskFull)
			r.putMany("later/", 200, 50<<10)
			r.wantAll()
			continue
		}
		r.must(err)
		r.survey()
		if used := r.Stats().DiskUsed; len(blocktest.Segments(t, r.dir)) > 0 || used < 20<<20 {
			t.Errorf("the directory has files left, or only %d bytes of blocks are", used)
		}
		r.putMany("later/", 200, 50<<10)
	}
}
