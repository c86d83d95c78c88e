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
	var mu sync.Mutex // it has no rank, since it is held across the caller's function
	o := d.newOpening(opts)
	o.readOnly = true
	o.found = func(Meta, int64, Loc) (Loc, error) { return 0, ctx.Err() }
	o.report = func(damage Damage) {
		mu.Lock()
		defer mu.Unlock()
		damaged(damage)
	}
	err = o.check(ctx, dirs, sound)
	return errors.Join(err, d.release())
}

func (o *opening) check(ctx context.Context, dirs []string, sound func(Meta, int64)) error {
	if err := o.open(ctx, dirs); err != nil {
		return err
	}
	for _, s := range o.ledger.segments() {
		if err := o.checkSegment(ctx, s, sound); err != nil {
			return err
		}
	}
	return nil
}

func (o *opening) checkSegment(ctx context.Context, s *segment, sound func(Meta, int64)) error {
	keys := o.ledger.keys
	nameless := map[Loc]string{}
	err := s.verifyRecords(ctx, func(int64) error { return ctx.Err() }, func(ordinal uint32, h *header, damage error) {
		if damage == nil {
			meta, _, _ := keys.reveal(h)
			sound(meta, h.size)
			return
		}
		_, problem, _ := strings.Cut(damage.Error(), s.name+": ")
		id := keys.idOf(h)
		if id == "" {
			nameless[s.loc(ordinal)] = problem
			return
		}
		o.report(Damage{File: s.path(), ID: id, Problem: problem})
	})
	if err != nil || len(nameless) == 0 {
		return err
	}
	return o.reportNameless(ctx, s, nameless)
}

// reportNameless reports the problems of records whose headers are damaged. It loads
// the segment again, because its table still knows their ids.
func (o *opening) reportNameless(ctx context.Context, s *segment, problems map[Loc]string) error {
	again := newSegment(o.ledger, s.dir, s.number, s.salt)
	again.slot = s.slot
	defer o.ledger.files.unmapIdle(again)
	defer o.ledger.files.closeFile(again)

	l := o.newLoader(again)
	l.report = func(Damage) {} // the rest has been reported
	l.found = func(meta Meta, _ int64, at Loc) error {
		if problem, ok := problems[at]; ok {
			o.report(Damage{File: s.path(), ID: string(meta.ID), Problem: problem})
		}
		return nil
	}
	return l.load(ctx)
}
