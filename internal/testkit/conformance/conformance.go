// Package conformance is the one test suite that the store and everything that
// stands in for it must pass. It uses the public calls only, so it states what a
// caller may rely on whichever it is given.
package conformance

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// memory is the budget of each store under test, and less than its largest block.
const memory = 8 << 20

// Run runs the suite. For each case, open returns an empty store with the given
// options, or a way to reach one, and closes it when the case ends.
func Run(t *testing.T, open func(*testing.T, blockd.Options) blockapi.Store) {
	for _, c := range []struct {
		name string
		run  func(suite)
		disk int64
	}{
		{name: "every size and level reads back", run: suite.sizesAndLevels},
		{name: "any legal id works", run: suite.legalIDs},
		{name: "bad ids are refused", run: suite.badIDs},
		{name: "bad options are refused", run: suite.badOptions},
		{name: "a missing block is ErrNotFound", run: suite.missing},
		{name: "a put replaces, with a new version", run: suite.replace},
		{name: "IfAbsent keeps the first", run: suite.ifAbsent},
		{name: "a block expires", run: suite.expiry},
		{name: "a full disk refuses puts", run: suite.diskFull, disk: 16 << 20},
		{name: "only Commit publishes", run: suite.commit},
		{name: "a broken writer leaves nothing", run: suite.brokenWriter},
		{name: "a block seeks and reads ranges", run: suite.ranges},
		{name: "a reader keeps its version", run: suite.snapshot},
		{name: "readers see whole versions", run: suite.atomicity},
		{name: "View passes on its callback's error", run: suite.viewError},
		{name: "lists are in id order", run: suite.listing},
		{name: "DeletePrefix takes only its prefix", run: suite.deletePrefix},
		{name: "random calls agree with a map", run: suite.model},
		{name: "Close ends everything", run: suite.closing},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.run(suite{t, open(t, blockd.Options{Memory: memory, Disk: c.disk})})
		})
	}
}

// A suite is one case and its store.
type suite struct {
	*testing.T
	store blockapi.Store
}

func (s suite) must(err error) {
	s.Helper()
	blocktest.Must(s, err)
}

func (s suite) wantErr(what string, err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (s suite) put(id string, data []byte, options ...blockd.PutOption) {
	s.Helper()
	s.must(s.store.Put(s.Context(), id, data, options...))
}

// create begins the block "a".
func (s suite) create(options ...blockd.PutOption) *blockd.Writer {
	s.Helper()
	w, err := s.store.Create(s.Context(), "a", options...)
	s.must(err)
	s.Cleanup(func() { w.Close() })
	return w
}

// stream writes a block through Create and returns the first error. Which call
// gives it is not promised.
func (s suite) stream(id string, data []byte, options ...blockd.PutOption) error {
	w, err := s.store.Create(s.Context(), id, options...)
	if err != nil {
		return err
	}
	defer w.Close()
	if _, err := w.ReadFrom(bytes.NewReader(data)); err != nil {
		return err
	}
	return w.Commit()
}

func (s suite) get(id string) *blockd.Block {
	s.Helper()
	block, err := s.store.Get(s.Context(), id)
	s.must(err)
	s.Cleanup(func() { block.Close() })
	return block
}

func (s suite) stat(id string) blockd.Info {
	s.Helper()
	info, err := s.store.Stat(s.Context(), id)
	s.must(err)
	return info
}

func (s suite) read(id string, options ...blockd.ReadOption) ([]byte, error) {
	block, err := s.store.Get(s.Context(), id, options...)
	if err != nil {
		return nil, err
	}
	defer block.Close()
	return io.ReadAll(block)
}

func (s suite) ids(prefix string, options ...blockd.ReadOption) (ids []string) {
	s.Helper()
	for info, err := range s.store.List(s.Context(), prefix, options...) {
		s.must(err)
		ids = append(ids, info.ID)
	}
	return ids
}

func (s suite) same(what string, got, want []byte) {
	s.Helper()
	if !bytes.Equal(got, want) {
		s.Fatalf("%s: the %d bytes read are not the %d written", what, len(got), len(want))
	}
}

func (s suite) holds(id string, want []byte) {
	s.Helper()
	got, err := s.read(id)
	s.must(err)
	s.same(id, got, want)
}

func (s suite) lacks(id string) {
	s.Helper()
	_, err := s.read(id)
	s.wantErr("get "+id, err, blockd.ErrNotFound)
}

// everyCall makes each call that takes an id, and returns the errors by name.
func (s suite) everyCall(id string, withWrites bool) map[string]error {
	errs := map[string]error{}
	_, errs["Get"] = s.read(id)
	_, errs["Stat"] = s.store.Stat(s.Context(), id)
	errs["View"] = s.store.View(s.Context(), id, func([]byte) error { return nil })
	errs["Delete"] = s.store.Delete(s.Context(), id)
	if withWrites {
		errs["Put"] = s.store.Put(s.Context(), id, nil)
		errs["Create"] = s.stream(id, nil)
	}
	return errs
}
