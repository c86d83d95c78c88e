package blockd_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

type computation = func(context.Context, io.Writer) error

func computing(text string) computation {
	return func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	}
}

func TestConcurrentMissesComputeOnce(t *testing.T) {
	e := newEngine(t, 16*unit)
	var calls [50]atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range calls {
				want := string(blocktest.Data(uint64(i), i*i*500)) // from empty to larger than memory
				if block := e.opened(want)(e.GetOrCompute(t.Context(), fmt.Sprint(i), func(ctx context.Context, w io.Writer) error {
					calls[i].Add(1)
					return computing(want)(ctx, w)
				})); block != nil {
					block.Close()
				}
			}
		})
	}
	wg.Wait()
	for i := range calls {
		if n := calls[i].Load(); n != 1 {
			t.Errorf("block %d was computed %d times", i, n)
		}
		blocktest.Must(t, e.Delete(t.Context(), fmt.Sprint(i)))
	}
	e.isEmpty()
}

func TestAnotherCallerTakesOverAComputation(t *testing.T) {
	for name, end := range map[string]func(cancel func(), overtaken <-chan struct{}) error{
		"error":  func(func(), <-chan struct{}) error { return blockd.ErrExists },
		"panic":  func(func(), <-chan struct{}) error { panic("compute") },
		"goexit": func(func(), <-chan struct{}) error { runtime.Goexit(); return nil },
		"cancel": func(cancel func(), overtaken <-chan struct{}) error { //nolint:unparam // the others fail
			cancel()
			<-overtaken // it pays no heed to its context
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEngine(t, 16*unit)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				overtaken := make(chan struct{})
				var wg sync.WaitGroup
				wg.Go(func() {
					defer func() {
						if p := recover(); (p != nil) != (name == "panic") {
							t.Errorf("the first caller recovered %v", p)
						}
					}()
					if _, err := e.GetOrCompute(ctx, "a", func(_ context.Context, w io.Writer) error {
						fmt.Fprint(w, "first")
						time.Sleep(time.Second)
						return end(cancel, overtaken)
					}); err == nil {
						t.Error("the first caller got a block")
					}
				})
				synctest.Wait()
				e.opened("second")(e.GetOrCompute(t.Context(), "a", computing("second"))).Close()
				close(overtaken)
				wg.Wait()
				e.opened("second")(e.Get(t.Context(), "a")).Close()
				blocktest.Must(t, e.Delete(t.Context(), "a"))
				e.isEmpty()
			})
		})
	}
}

func TestAWaitForAComputationEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, 16*unit)
		_, err := e.GetOrCompute(t.Context(), "a", func(inside context.Context, _ io.Writer) error {
			impatient, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := e.GetOrCompute(impatient, "a", computing(""))
			e.fails(err, context.DeadlineExceeded)

			e.opened("")(e.GetOrCompute(inside, "b", func(inside context.Context, _ io.Writer) error {
				if _, err := e.GetOrCompute(inside, "a", computing("")); err == nil {
					t.Error("a block was computed from itself")
				}
				return nil
			}))

			time.AfterFunc(time.Second, func() { e.Close() })
			_, err = e.GetOrCompute(t.Context(), "a", computing(""))
			e.fails(err, blockd.ErrClosed)
			return nil
		})
		e.fails(err, blockd.ErrClosed)
		synctest.Wait()
	})
}

func TestAPutOvertakesAComputation(t *testing.T) {
	e := newEngine(t, 16*unit)
	e.opened("put")(e.GetOrCompute(t.Context(), "a", func(ctx context.Context, w io.Writer) error {
		return errors.Join(computing("computed")(ctx, w), e.Put(ctx, "a", []byte("put")))
	}))
}

func TestAComputedBlockHasItsOptions(t *testing.T) {
	e, ctx := newEngine(t, 16*unit), t.Context()
	for _, level := range []blockd.Level{blockd.MemoryAndDisk, blockd.MemoryOnly, blockd.DiskOnly} {
		block := e.opened("x")(e.GetOrCompute(ctx, "a", computing("x"), blockd.WithLevel(level), blockd.WithTTL(1)))
		if info := block.Info(); info.Level != level || info.Expires.IsZero() {
			t.Errorf("at level %v the block is %+v", level, info)
		}
		blocktest.Eventually(t, "it expires", func() bool {
			_, err := e.Stat(ctx, "a")
			return errors.Is(err, blockd.ErrNotFound)
		})
	}
	never := func(context.Context, io.Writer) error { panic("computed in vain") }
	_, err := e.GetOrCompute(ctx, "b", never, blockd.WithTTL(-1))
	e.fails(err, blockd.ErrInvalidOption)
	_, err = e.GetOrCompute(ctx, "", never)
	e.fails(err, blockd.ErrInvalidID)
}

func TestADamagedBlockIsComputedAgain(t *testing.T) {
	dir, data := t.TempDir(), blocktest.Data(1, 1000)
	e := engine{blocktest.Open(t, dir, blockd.Options{Memory: 16 * unit}), t}
	blocktest.Must(t, e.Put(t.Context(), "a", data, blockd.WithLevel(blockd.DiskOnly)))
	blocktest.Flip(t, dir, data, 10)
	e.opened("again")(e.GetOrCompute(t.Context(), "a", computing("again")))
}

// countedReads counts the calls that a slow source would make its caller wait for.
type countedReads struct {
	io.Reader
	calls int
}

func (c *countedReads) Read(p []byte) (int, error) {
	c.calls++
	return c.Reader.Read(p)
}

func TestACopyIntoAComputedBlockTakesLargeReadsAndCanBeResumed(t *testing.T) {
	const size, first = 6 << 20, 3<<20 + 5
	for _, level := range []blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly} {
		r := newRig(t, blockd.Options{Memory: 64 << 20})
		source, broken := &countedReads{Reader: blocktest.Stream(1, size)}, errors.New("the source has broken")
		block, err := r.GetOrCompute(t.Context(), "a", func(_ context.Context, w io.Writer) error {
			n, err := io.Copy(w, struct{ io.Reader }{io.MultiReader(io.LimitReader(source, first), iotest.ErrReader(broken))})
			if n != first || !errors.Is(err, broken) {
				t.Errorf("the first copy gave %d, %v", n, err)
			}
			_, err = io.Copy(w, source)
			return err
		}, blockd.WithLevel(level))
		r.must(err)
		r.must(block.Close())
		if source.calls > size/(128<<10) {
			t.Errorf("%v: the source was read %d times", level, source.calls)
		}
		r.held["a"] = recipe{1, size}
		r.wantAll()
	}
}
