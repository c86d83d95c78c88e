package watched_test

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/internal/watched"
)

// A stuckFile holds up the first call of one kind until it is given that call's result.
type stuckFile struct {
	fs     *faultfs.FS
	dir    *watched.Dir
	file   *watched.File
	result chan error
}

func newStuckFile(t *testing.T, op faultfs.Op) *stuckFile {
	s := &stuckFile{fs: faultfs.New(), result: make(chan error)}
	raw, err := s.fs.OpenDir(t.TempDir(), false)
	blocktest.Must(t, err)
	s.dir = watched.NewDir(raw, true)
	t.Cleanup(func() { s.dir.Close() })
	s.file, err = s.dir.Create(t.Context(), "file")
	blocktest.Must(t, err)
	blocktest.Must(t, s.file.WriteAt(t.Context(), 0, []byte("old")))
	s.fs.SetHook(func(call faultfs.Call, do func() error) error {
		if call.Op != op {
			return do()
		}
		s.fs.SetHook(nil)
		if err := <-s.result; err != nil {
			return err
		}
		return do()
	})
	return s
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestALateWriteLandsBeforeAnyLaterOneAndInItsOwnFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStuckFile(t, faultfs.Write)
		blocktest.WantError(t, s.file.WriteAt(soon(t), 0, []byte("one")), watched.ErrLeftRunning)
		again, err := s.dir.Open(t.Context(), "file")
		blocktest.Must(t, errors.Join(err, s.file.Close()))
		defer again.Close()
		if open, _ := s.fs.OpenFiles(); open != 2 {
			t.Errorf("%d files are open", open)
		}

		time.AfterFunc(time.Minute, func() { s.result <- nil })
		blocktest.Must(t, again.WriteAt(t.Context(), 0, []byte("two")))
		got := make([]byte, 3)
		_, err = again.ReadAt(t.Context(), got, 0)
		if open, _ := s.fs.OpenFiles(); string(got) != "two" || open != 1 {
			t.Errorf("read %q, %v, with %d files open", got, err, open)
		}
	})
}

func TestALateFailureOfASyncGoesToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStuckFile(t, faultfs.Sync)
		defer s.file.Close()
		blocktest.WantError(t, s.file.Sync(soon(t)), context.DeadlineExceeded)
		s.result <- syscall.EIO
		blocktest.WantError(t, s.file.Sync(t.Context()), syscall.EIO)
	})
}

func TestALateReadLeavesTheCallersBufferAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStuckFile(t, faultfs.Read)
		defer s.file.Close()
		buf := []byte("own")
		_, err := s.file.ReadAt(soon(t), buf, 0)
		blocktest.WantError(t, err, watched.ErrLeftRunning)
		s.result <- nil
		synctest.Wait()
		if string(buf) != "own" {
			t.Errorf("the buffer holds %q", buf)
		}
	})
}

func TestADirectoryWhoseWritesHangStillServesReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStuckFile(t, faultfs.Write)
		defer s.file.Close()
		written := make(chan error)
		go func() { written <- s.file.WriteAt(t.Context(), 0, []byte("new")) }()
		synctest.Wait()
		var waited time.Duration
		for s.dir.Check() != watched.Hung {
			waited += watched.Beat
		}
		if waited != watched.Patience {
			t.Errorf("it counts as hung after %v", waited)
		}

		s.dir.TurnAway(true)
		blocktest.WantError(t, <-written, watched.ErrHung)
		blocktest.WantError(t, s.dir.Remove(t.Context(), "file"), watched.ErrHung)
		_, err := s.file.ReadAt(t.Context(), make([]byte, 3), 0)
		blocktest.Must(t, err)

		s.result <- nil
		synctest.Wait()
		if pulse := s.dir.Check(); pulse != watched.Answering {
			t.Errorf("the pulse is %d", pulse)
		}
	})
}

func TestAReadIsGivenUpOnSoonerOnceWritesHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStuckFile(t, faultfs.Write)
		s.fs.SetHook(func(faultfs.Call, func() error) error { return <-s.result })
		defer close(s.result)
		blocktest.WantError(t, s.file.WriteAt(soon(t), 0, []byte("one")), watched.ErrLeftRunning)
		beats := func(d time.Duration) {
			for range d / watched.Beat {
				synctest.Wait()
				s.dir.TurnAway(s.dir.Check() == watched.Hung)
			}
		}
		beats(watched.Patience)

		var err error
		go func() { _, err = s.dir.Size(t.Context(), "file") }()
		beats(5 * time.Second)
		synctest.Wait()
		blocktest.WantError(t, err, watched.ErrHung)
	})
}

func TestACallerWhoseContextHasEndedLeavesNoFurtherCallBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStuckFile(t, faultfs.Size)
		s.fs.SetHook(func(faultfs.Call, func() error) error { return <-s.result })
		defer close(s.result)
		ctx, start := soon(t), time.Now()
		for range 10 {
			_, err := s.dir.Size(ctx, "file")
			blocktest.WantError(t, err, context.DeadlineExceeded)
		}
		if took := time.Since(start); took > 2*time.Second {
			t.Errorf("the calls took %v", took)
		}
	})
}
