package mmapdisk

import (
	"context"
	"errors"
	"strings"
	"sync"
)

// Damage is something wrong with a file.
type Damage struct {
	File string
	// ID is that of the record concerned, if there is one and its id has survived.
	ID      string
	Problem string
}

// Check verifies every live record in directories that nobody has open, and
// changes nothing. It calls sound for each record that is whole and damaged for
// each fault, never concurrently. A write that a crash cut short is no fault.
func Check(ctx context.Context, dirs []string, opts Options, sound func(meta Meta, size int64), damaged func(Damage)) error {
	opts.Logger = nil
	d, err := newDisk(opts)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	d.readOnly, d.report = true, func(damage Damage) {
		mu.Lock()
		defer mu.Unlock()
		damaged(damage)
	}
	err = d.open(ctx, dirs, opts.Key, func(Meta, int64, Loc) (Loc, error) { return 0, ctx.Err() })
	for _, s := range d.segments() {
		if err == nil {
			err = d.check(ctx, s, sound)
		}
	}
	return errors.Join(err, d.release())
}

func (d *Disk) check(ctx context.Context, s *segment, sound func(Meta, int64)) error {
	nameless := map[Loc]string{}
	err := d.verifyAll(ctx, s, func(int64) error { return ctx.Err() }, func(ordinal uint32, h *header, err error) {
		if err == nil {
			meta, _, _ := d.keys.reveal(h)
			sound(meta, h.size)
			return
		}
		_, problem, _ := strings.Cut(err.Error(), s.name+": ")
		if id := d.nameOf(h); id == "" {
			nameless[s.loc(ordinal)] = problem
		} else {
			d.report(Damage{File: s.path(), ID: id, Problem: problem})
		}
	})
	if err != nil || len(nameless) == 0 {
		return err
	}

	// The table still knows the ids of records whose headers are damaged.
	again := &segment{disk: d, dir: s.dir, name: s.name, salt: s.salt, slot: s.slot, state: private}
	defer d.files.unmapIdle(again)
	defer d.files.closeFile(again)
	report := d.report
	defer func() { d.report = report }()
	d.report = func(Damage) {} // the rest has been reported
	o := &opening{Disk: d, found: func(meta Meta, _ int64, at Loc) (Loc, error) {
		if problem, ok := nameless[at]; ok {
			report(Damage{File: s.path(), ID: string(meta.ID), Problem: problem})
		}
		return 0, nil
	}}
	return (&loader{opening: o, s: again}).load(ctx)
}
