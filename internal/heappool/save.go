package heappool

import (
	"cmp"
	"context"
	"fmt"
)

// Save gives the store a block for an id's unsaved value, if it has one. The value
// stays on the heap. The caller must not hold the id's lock.
func (p *Pool) Save(ctx context.Context, id string) error {
	for p.FindUnsaved(id) != nil {
		v, busy := p.beginSave(id)
		if v != nil {
			err := v.Contents.Save(ctx, v)
			return p.endSave(ctx, v, err)
		}
		if busy != nil {
			select {
			case <-busy:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// beginSave returns the value that the caller is to save or, if another is saving it,
// a channel to wait on. It returns neither if the id has no unsaved value.
func (p *Pool) beginSave(id string) (v *Value, busy <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v = p.FindUnsaved(id)
	if v == nil {
		return nil, nil
	}
	if v.saving != nil {
		return nil, v.saving
	}
	v.saving = make(chan struct{})
	return v, nil
}

// endSave wakes those who wait for the save, and returns its error if v still needs one.
func (p *Pool) endSave(ctx context.Context, v *Value, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(v.saving)
	v.saving = nil
	if !v.Unsaved() { // saved, or overtaken by a put or a delete
		return nil
	}
	if !v.failed && !v.MemoryOnly && ctx.Err() == nil {
		v.failed = true
		p.failing++
	}
	return err
}

// Sync saves the values that are not MemoryOnly, or later ones of the same ids.
// Whatever fails, it tries the rest.
func (p *Pool) Sync(ctx context.Context) (first error) {
	var failures int
	for v := range p.UnsavedUnder("") {
		if v.MemoryOnly {
			continue
		}
		err := p.Save(ctx, v.ID)
		if err == nil {
			continue
		}
		if ctx.Err() != nil {
			return err
		}
		first = cmp.Or(first, err)
		failures++
	}
	if failures > 1 {
		return fmt.Errorf("%w; %d more values were not saved", first, failures-1)
	}
	return first
}
