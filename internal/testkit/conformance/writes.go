package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing/iotest"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func (s suite) sizesAndLevels() {
	for _, level := range []blockd.Level{blockd.MemoryAndDisk, blockd.MemoryOnly, blockd.DiskOnly} {
		for _, size := range []int{0, 1, 4096, 64 << 10, 64<<10 + 1, 1<<20 + 7, memory + 1} {
			id, data, at := fmt.Sprint(level, "/", size), blocktest.Data(uint64(size), size), blockd.WithLevel(level)
			for how, write := range map[string]func() error{
				"Put":          func() error { return s.store.Put(s.Context(), id, data, at) },
				"Create":       func() error { return s.stream(id, data, at) },
				"Create sized": func() error { return s.stream(id, data, at, blockd.WithSize(int64(size))) },
			} {
				if level == blockd.MemoryOnly && size > memory {
					s.wantErr(how+" "+id, write(), blockd.ErrNoMemory)
					continue
				}
				s.must(write())
				s.readsBack(id, data, level)
				s.must(s.store.Delete(s.Context(), id))
			}
		}
	}
}

func (s suite) readsBack(id string, data []byte, level blockd.Level) {
	info := s.stat(id)
	if info.ID != id || info.Size != int64(len(data)) || info.Level != level || !info.Expires.IsZero() ||
		level == blockd.MemoryOnly && info.Tier != blockd.TierMemory || level == blockd.DiskOnly && info.Tier != blockd.TierDisk {
		s.Errorf("stat %s: %+v", id, info)
	}
	got, err := s.read(id, blockd.Verify())
	s.must(err)
	s.same(id, got, data)
	var viewed []byte
	err = s.store.View(s.Context(), id, func(b []byte) error {
		viewed = bytes.Clone(b)
		return nil
	})
	if len(data) <= memory || !errors.Is(err, blockd.ErrNoMemory) { // one that is encrypted or remote takes a copy
		s.must(err)
		s.same("view "+id, viewed, data)
	}
}

func (s suite) legalIDs() {
	ids := []string{
		"a", "A", "a/", "/a", "/", "//", "a//b", ".", "..", "../a", "a/../b", "a/./b", "%", "%2F", "%zz", "a%2Fb", "a/b",
		"a?b=c", "?", "a#b", " ", " a b ", "a+b", "a&b;c", `a\b`, `"<'>"`, "*", "http://a/b", "żółw/亀/🐢", "\ufffd", "\u2028",
		strings.Repeat("é", blockd.MaxIDLength/2),
	}
	for _, id := range ids {
		s.put(id, []byte(id), blockd.IfAbsent())
	}
	slices.Sort(ids)
	if got := s.ids(""); !slices.Equal(got, ids) {
		s.Errorf("listed %q, want %q", got, ids)
	}
	for i, id := range ids {
		s.holds(id, []byte(id))
		if got := s.ids(id); len(got) == 0 || got[0] != id || s.stat(id).ID != id {
			s.Errorf("with the prefix %q, listed %q", id, got)
		}
		if got := s.ids("", blockd.After(id)); !slices.Equal(got, ids[i+1:]) {
			s.Errorf("after %q, listed %q", id, got)
		}
		s.must(s.store.Delete(s.Context(), id))
		s.lacks(id)
	}
}

func (s suite) badIDs() {
	for _, id := range []string{"", "a\nb", "\x00", "\x7f", "\u0085", "\xff", strings.Repeat("a", blockd.MaxIDLength+1)} {
		for name, err := range s.everyCall(id, true) {
			s.wantErr(fmt.Sprintf("%s %.20q", name, id), err, blockd.ErrInvalidID)
		}
	}
}

func (s suite) badOptions() {
	old, data := []byte("old"), []byte("new block")
	s.put("a", old)
	for name, options := range map[string][]blockd.PutOption{
		"durable in memory": {blockd.WithLevel(blockd.MemoryOnly), blockd.Durable()},
		"unknown level":     {blockd.WithLevel(9)},
		"no replicas":       {blockd.WithReplicas(0)},
		"too many replicas": {blockd.WithReplicas(1<<8 + 1)},
		"zero ttl":          {blockd.WithTTL(0)},
		"negative ttl":      {blockd.WithTTL(-time.Second)},
	} {
		s.wantErr("Put, "+name, s.store.Put(s.Context(), "a", data, options...), blockd.ErrInvalidOption)
		s.wantErr("Create, "+name, s.stream("a", data, options...), blockd.ErrInvalidOption)
	}
	for _, size := range []int64{-1, 0, int64(len(data)) - 1, int64(len(data)) + 1, blockd.MaxBlockSize + 1} {
		s.wantErr(fmt.Sprint("size ", size), s.stream("a", data, blockd.WithSize(size)), blockd.ErrInvalidOption)
	}
	s.holds("a", old)
}

func (s suite) replace() {
	versions := map[uint64]bool{}
	for i, options := range [][]blockd.PutOption{
		nil, {blockd.Durable()}, {blockd.WithLevel(blockd.MemoryOnly)}, {blockd.WithLevel(blockd.DiskOnly)}, nil,
	} {
		data := blocktest.Data(uint64(i), 5000-i)
		mine := bytes.Clone(data)
		s.put("a", mine, options...)
		clear(mine) // Put has taken a copy
		s.holds("a", data)
		version := s.stat("a").Version
		if versions[version] || s.get("a").Info().Version != version {
			s.Errorf("put %d has version %d, after %v", i, version, versions)
		}
		versions[version] = true
		s.must(s.store.Sync(s.Context()))
	}
}

func (s suite) ifAbsent() {
	first, large := []byte("first"), blocktest.Data(1, 4<<20)
	late := s.create(blockd.IfAbsent())
	s.put("a", first, blockd.IfAbsent())
	s.wantErr("a writer that was overtaken", late.Commit(), blockd.ErrExists)
	s.wantErr("small Put", s.store.Put(s.Context(), "a", nil, blockd.IfAbsent()), blockd.ErrExists)
	s.wantErr("large Put", s.store.Put(s.Context(), "a", large, blockd.IfAbsent()), blockd.ErrExists)
	s.wantErr("Create", s.stream("a", large, blockd.IfAbsent()), blockd.ErrExists)
	s.holds("a", first)
}

func (s suite) expiry() {
	before := time.Now()
	s.put("long", nil, blockd.WithTTL(time.Hour))
	s.put("longest", nil, blockd.WithTTL(math.MaxInt64))
	if expires := s.stat("longest").Expires; expires.Year() < before.Year()+292 {
		s.Errorf("a block with the longest TTL expires at %v", expires)
	}
	s.put("short", nil, blockd.WithTTL(20*time.Millisecond))
	if left := s.stat("long").Expires.Sub(before); left < time.Hour-time.Second || left > time.Hour+time.Minute {
		s.Errorf("a block with a TTL of an hour expires after %v", left)
	}
	blocktest.Eventually(s, "the block expires", func() bool {
		_, err := s.store.Stat(s.Context(), "short")
		return errors.Is(err, blockd.ErrNotFound)
	})
	if got := s.ids(""); !slices.Equal(got, []string{"long", "longest"}) {
		s.Errorf("listed %q", got)
	}
}

func (s suite) diskFull() {
	data := blocktest.Data(1, 256<<10)
	var err error
	for i := 0; err == nil && i < 100; i++ {
		err = s.store.Put(s.Context(), fmt.Sprint(i), data)
	}
	s.wantErr("25 MiB of puts", err, blockd.ErrDiskFull)
	s.holds("0", data)
	s.must(s.store.Delete(s.Context(), "0"))
}

func (s suite) commit() {
	old, data := []byte("old"), blocktest.Data(1, 300<<10)
	s.put("a", old)
	for _, options := range [][]blockd.PutOption{nil, {blockd.WithSize(int64(len(data)))}} {
		w := s.create(options...)
		_, err := w.Write(data)
		s.must(err)
		s.holds("a", old)
		s.must(w.Close())
		s.must(w.Close())
		s.wantErr("Commit after Close", w.Commit(), blockd.ErrClosed)
		s.holds("a", old)
	}

	w := s.create()
	for piece := range slices.Chunk(data, 7001) {
		_, err := w.Write(piece)
		s.must(err)
	}
	s.must(w.Commit())
	_, err := w.Write(old)
	s.wantErr("Write after Commit", err, blockd.ErrClosed)
	s.must(w.Close())
	s.holds("a", data)
}

func (s suite) brokenWriter() {
	broken := errors.New("the source broke")
	for _, options := range [][]blockd.PutOption{nil, {blockd.WithSize(1000)}} {
		w := s.create(options...)
		_, err := w.ReadFrom(io.MultiReader(blocktest.Stream(1, 1000), iotest.ErrReader(broken)))
		s.wantErr("ReadFrom", err, broken)
		s.must(w.Close())
		s.lacks("a")
	}
}

func (s suite) deletePrefix() {
	for _, id := range []string{"a", "a/", "a/1", "a/2/3", "a0", "b"} {
		s.put(id, nil)
	}
	for _, want := range []int{3, 0} {
		if n, err := s.store.DeletePrefix(s.Context(), "a/"); n != want || err != nil {
			s.Errorf("deleted %d, %v; want %d", n, err, want)
		}
	}
	_, err := s.store.DeletePrefix(s.Context(), "")
	s.wantErr("the empty prefix", err, blockd.ErrInvalidID)
	if got := s.ids(""); !slices.Equal(got, []string{"a", "a0", "b"}) {
		s.Errorf("left %q", got)
	}
}

func (s suite) closing() {
	s.put("small", []byte("x"))
	s.put("large", blocktest.Data(1, 1<<20))
	blocks, w := []*blockd.Block{s.get("small"), s.get("large")}, s.create()
	s.must(s.store.Close())

	errs := s.everyCall("small", true)
	errs["Sync"] = s.store.Sync(s.Context())
	_, errs["DeletePrefix"] = s.store.DeletePrefix(s.Context(), "s")
	errs["List"] = nil
	for _, err := range s.store.List(s.Context(), "") {
		errs["List"] = err
	}
	for _, block := range blocks {
		_, errs["Read "+block.Info().ID] = block.Read(make([]byte, 1))
	}
	_, errs["Write"] = w.Write([]byte("x"))
	errs["Commit"] = w.Commit()
	for name, err := range errs {
		s.wantErr(name, err, blockd.ErrClosed)
	}
}
