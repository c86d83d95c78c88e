package blockd

import (
	"context"
	"fmt"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/mmapdisk"
)

// A CheckReport is what [Check] found.
type CheckReport struct {
	// Blocks and Bytes count what is sound. After a crash they may include versions
	// that the next Open will delete.
	Blocks int64    `json:"blocks"`
	Bytes  int64    `json:"bytes"`
	Damage []Damage `json:"damage"`
}

// Damage is something wrong with one of a store's files.
type Damage struct {
	File string `json:"file"`
	// ID is that of the block concerned, if there is one and its id has survived.
	ID      string `json:"id,omitempty"`
	Problem string `json:"problem"`
}

// Check verifies every block of a store that is not open, and changes nothing.
// Damage is reported, and is no error.
func Check(ctx context.Context, dir string, options Options) (CheckReport, error) {
	return check(ctx, dir, options, vfs.Env{})
}

func check(ctx context.Context, dir string, options Options, env vfs.Env) (CheckReport, error) {
	if err := options.check(dir); err != nil {
		return CheckReport{}, fmt.Errorf("check store: %w", err)
	}
	report := CheckReport{Damage: []Damage{}}
	sound := func(meta mmapdisk.Meta, size int64) {
		if backend.IsData(meta.ID) {
			report.Blocks++
			report.Bytes += size
		}
	}
	damaged := func(d mmapdisk.Damage) {
		d.ID = backend.Shown(d.ID)
		report.Damage = append(report.Damage, Damage(d))
	}
	if err := mmapdisk.Check(ctx, options.dirs(dir), options.forDisk(nil, env), sound, damaged); err != nil {
		return CheckReport{}, fmt.Errorf("check store: %w", err)
	}
	return report, nil
}
