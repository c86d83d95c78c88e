package mmapdisk

import (
	"testing"

	"github.com/blockd/blockd/internal/invariants"
	"github.com/blockd/blockd/internal/vfs"
)

func TestCheckedBuildsRefuseAStepThatIsNotInTheTable(t *testing.T) {
	d, err := newDisk(Options{})
	check(t, err)
	defer func() { check(t, d.release()) }()
	path := t.TempDir()
	raw, err := vfs.OpenDir(path, true)
	check(t, err)
	defer raw.Close()
	s := d.ledger.addSegment(d.ledger.newDir(path, raw, 1), 1)
	d.ledger.move(s, spare)

	defer func() {
		if refused := recover() != nil; refused != invariants.Enabled {
			t.Errorf("refused is %t in a build where checks are %t", refused, invariants.Enabled)
		}
	}()
	d.ledger.move(s, full)
}
