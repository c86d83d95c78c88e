package typed_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

var modelSeeds = flag.Uint64("model.seeds", 3, "how many seeds the model test tries")

// Each user has ids and a map of its own, but evicts and syncs the others' values.
func TestValuesAndBlocksBehaveAsOneMap(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			f := newFixture(t, blockd.Options{})
			users := make([]*user, 4)
			for i := range users {
				users[i] = &user{f, rand.New(rand.NewPCG(seed, uint64(i))), fmt.Sprint("u", i, "/"), map[string]modelValue{}}
			}
			for range 3 {
				var wg sync.WaitGroup
				for _, u := range users {
					wg.Go(u.run)
				}
				wg.Wait()
				f.reopen()
				for _, u := range users {
					maps.DeleteFunc(u.model, func(_ string, v modelValue) bool { return v.volatile })
				}
			}
			for _, u := range users {
				for id := range u.model {
					blocktest.Must(t, u.check(id))
				}
			}
			_, err := f.store.DeletePrefix(f.ctx, "u")
			blocktest.Must(t, err)
			f.heapHolds(0)
		})
	}
}

type user struct {
	*fixture
	random *rand.Rand
	prefix string
	model  map[string]modelValue
}

type modelValue struct {
	text     string
	volatile bool // so it may be gone at any time
}

func (u *user) run() {
	for step := range 500 {
		id := u.prefix + strconv.Itoa(u.random.IntN(30))
		if err := u.step(id); err != nil {
			u.t.Errorf("step %d, on %s: %v", step, id, err)
			return
		}
	}
}

func (u *user) step(id string) error {
	switch n := u.random.IntN(100); {
	case n < 35:
		return u.write(id)
	case n < 75:
		return u.check(id)
	case n < 93:
		err := u.found(id, u.store.Delete(u.ctx, id))
		delete(u.model, id)
		return err
	case n < 95:
		maps.DeleteFunc(u.model, func(other string, _ modelValue) bool { return strings.HasPrefix(other, id) })
		_, err := u.store.DeletePrefix(u.ctx, id)
		return err
	case n < 96:
		return u.store.Sync(u.ctx)
	case n < 97:
		return u.list()
	}
	if err := u.store.SetHeapMemory(u.ctx, heapMemory>>u.random.IntN(4)); !errors.Is(err, blockd.ErrNoMemory) {
		return err
	}
	return nil
}

// found compares the outcome of a look-up with the model.
func (u *user) found(id string, err error) error {
	v, ok := u.model[id]
	switch missing := errors.Is(err, blockd.ErrNotFound); {
	case missing && (!ok || v.volatile):
		delete(u.model, id)
		return nil
	case err == nil && !ok:
		return errors.New("it has come back")
	}
	return err
}

func (u *user) write(id string) (err error) {
	level := []blockd.Level{blockd.MemoryOnly, blockd.DiskOnly, 5: blockd.MemoryAndDisk}[u.random.IntN(6)]
	v := modelValue{text(u.random.Int(), u.random.IntN(1<<u.random.IntN(17))+8), level == blockd.MemoryOnly}
	old, existed := u.model[id]
	ifAbsent := u.random.IntN(5) == 0
	options := []blockd.PutOption{blockd.WithLevel(level)}
	if ifAbsent {
		options = append(options, blockd.IfAbsent())
	}
	switch u.random.IntN(6) {
	case 0:
		err = u.store.Put(u.ctx, id, []byte(v.text), options...)
	case 1:
		var got string
		ifAbsent = true
		got, err = u.cache.GetOrCompute(u.ctx, id, func(context.Context) (string, error) { return v.text, nil }, options...)
		if err == nil && existed && got == old.text {
			return nil
		}
	default:
		err = u.cache.Put(u.ctx, id, v.text, options...)
	}
	switch {
	case ifAbsent && existed && errors.Is(err, blockd.ErrExists), v.volatile && errors.Is(err, blockd.ErrNoMemory):
		return nil
	case ifAbsent && existed && !old.volatile && err == nil:
		return errors.New("it was replaced in spite of IfAbsent")
	}
	u.model[id] = v
	return err
}

func (u *user) check(id string) (err error) {
	var got string
	if u.random.IntN(4) > 0 {
		got, err = u.cache.Get(u.ctx, id)
	} else {
		err = u.store.View(u.ctx, id, func(b []byte) error {
			got = string(b)
			return nil
		})
	}
	if err == nil && got != u.model[id].text {
		return fmt.Errorf("got %.20q, want %.20q", got, u.model[id].text)
	}
	return u.found(id, err)
}

func (u *user) list() error {
	var listed []string
	for info, err := range u.store.List(u.ctx, u.prefix) {
		if v, ok := u.model[info.ID]; err != nil || !ok || info.Size != int64(len(v.text)) {
			return errors.Join(fmt.Errorf("listed %+v", info), err)
		}
		listed = append(listed, info.ID)
	}
	for id, v := range u.model {
		if !v.volatile && !slices.Contains(listed, id) {
			return fmt.Errorf("%s was not listed", id)
		}
	}
	return nil
}

// One writer counts up in an id that is always there, and moves on before the id
// has been a block for long. Readers of both kinds race with its saves and decodes.
func TestNoReadIsStale(t *testing.T) {
	f := newFixture(t, blockd.Options{})
	const writes, perID = 20_000, 8
	idOf := func(n int64) string { return strconv.FormatInt(n/perID, 10) }
	var written atomic.Int64
	f.put(idOf(0), "0")
	var wg sync.WaitGroup
	for reader := range 3 {
		wg.Go(func() {
			for least := written.Load(); least < writes && !t.Failed(); least = written.Load() {
				var got string
				var err error
				if reader > 0 {
					got, err = f.cache.Get(f.ctx, idOf(least))
				} else {
					err = f.store.View(f.ctx, idOf(least), func(b []byte) error {
						got = string(b)
						return nil
					})
				}
				if n, _ := strconv.ParseInt(got, 10, 64); err != nil || n < least {
					t.Errorf("read %q, %v after %d was put", got, err, least)
				}
			}
		})
	}
	for n := range int64(writes + 1) {
		var err error
		if value := strconv.FormatInt(n, 10); n%5 == 4 {
			err = f.store.Put(f.ctx, idOf(n), []byte(value))
		} else {
			err = f.cache.Put(f.ctx, idOf(n), value)
		}
		if err != nil {
			t.Error(err)
		}
		written.Store(n)
	}
	wg.Wait()
}
