package faultfs

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

// sectorSize is the unit that a device writes whole or not at all.
const sectorSize = 512

// luck decides which unsynced changes reach the device.
type luck struct {
	random *rand.Rand
	share  float64
}

var certain = luck{share: 1}

func (l luck) holds() bool { return l.share == 1 || l.random.Float64() < l.share }

// A shadowFile is what the page cache and the device each hold of a file.
type shadowFile struct {
	current, durable []byte
	// Since the last sync:
	writes []sectors
	sizes  []int
	// forgetful means that current has bytes which no sync will write.
	forgetful bool
	// mapped means that a view shares the array of current. Those in outgrown once did.
	mapped   bool
	outgrown [][]byte
}

// sectors are whole ones, as they were just after a write.
type sectors struct {
	off  int
	data []byte
}

func resized(b []byte, size int) []byte {
	return append(b[:min(len(b), size)], make([]byte, max(size-len(b), 0))...)
}

// reserve makes current's array hold size bytes. It never starts a page, so the kernel
// refuses all questions about a view, and its answers cannot vary.
func (s *shadowFile) reserve(size int) {
	if size <= cap(s.current) {
		return
	}
	if s.mapped {
		s.outgrown, s.mapped = append(s.outgrown, s.current[:cap(s.current)]), false
	}
	const skew = 8
	s.current = append(make([]byte, skew, skew+max(size, 2*cap(s.current)))[skew:], s.current...)
}

// view returns bytes that follow later writes, as those of a mapping do.
func (s *shadowFile) view(size int) []byte {
	s.reserve(size)
	s.mapped = true
	return s.current[:size:size]
}

func (s *shadowFile) resize(size int) {
	s.reserve(size)
	s.current = resized(s.current, size)
	s.sizes = append(s.sizes, size)
}

func (s *shadowFile) write(off int, data []byte) {
	end := off + len(data)
	if end > len(s.current) {
		s.resize(end)
	}
	copy(s.current[off:], data)
	for _, view := range s.outgrown {
		copy(view[min(off, len(view)):], data)
	}
	off, end = off&^(sectorSize-1), min((end+sectorSize-1)&^(sectorSize-1), len(s.current))
	s.writes = append(s.writes, sectors{off, bytes.Clone(s.current[off:end])})
}

// settle gives each sector one of the contents it has had since the last sync.
func (s *shadowFile) settle(l luck) {
	for _, w := range s.writes {
		for i := 0; i < len(w.data) && w.off+i < len(s.durable); i += sectorSize {
			if l.holds() {
				copy(s.durable[w.off+i:], w.data[i:min(i+sectorSize, len(w.data))])
			}
		}
	}
	s.writes = nil
}

func (s *shadowFile) settleSize(l luck) {
	for _, size := range s.sizes {
		if l.holds() {
			s.durable = resized(s.durable, size)
		}
	}
	s.sizes = nil
}

func (s *shadowFile) sync() {
	s.settleSize(certain)
	s.settle(certain)
}

// forget is a failed sync on Linux: what was not written counts as clean anyway.
func (s *shadowFile) forget(l luck) {
	s.settleSize(certain)
	s.settle(l)
	s.forgetful = true
}

// cut loses the cache, and reports whether the file has changed by that.
func (s *shadowFile) cut(l luck) bool {
	if !s.forgetful && len(s.writes) == 0 && len(s.sizes) == 0 {
		return false
	}
	s.settleSize(l)
	s.settle(l)
	s.reserve(len(s.durable))
	s.current, s.forgetful = append(s.current[:0], s.durable...), false
	return true
}

// A shadowDir is what the cache and the device each hold of a directory.
type shadowDir struct {
	current, durable map[string]*shadowFile
	moves            []move // since the last sync
	removed          bool
}

// A move takes a file from one name to another. Without the first name it is a
// creation, and without the second a removal.
type move struct {
	from, to string
	file     *shadowFile
}

func (m move) apply(names map[string]*shadowFile) {
	if delete(names, m.from); m.to != "" {
		names[m.to] = m.file
	}
}

func newShadowDir() *shadowDir {
	return &shadowDir{current: map[string]*shadowFile{}, durable: map[string]*shadowFile{}}
}

func (d *shadowDir) change(m move) {
	m.apply(d.current)
	d.moves = append(d.moves, m)
}

func (d *shadowDir) open(name string, create bool) *shadowFile {
	if d.current[name] == nil {
		d.change(move{to: name, file: new(shadowFile)})
	} else if create {
		d.current[name].resize(0)
	}
	return d.current[name]
}

func (d *shadowDir) settle(l luck) {
	for _, m := range d.moves {
		if l.holds() {
			m.apply(d.durable)
		}
	}
	d.moves = nil
}

// cut loses the cache, and returns the names that have changed by that.
func (d *shadowDir) cut(l luck) (stale []string) {
	d.settle(l)
	for name := range d.current {
		if d.durable[name] == nil {
			stale = append(stale, name)
		}
	}
	for _, name := range sortedKeys(d.durable) {
		if s := d.durable[name]; s.cut(l) || d.current[name] != s {
			stale = append(stale, name)
		}
	}
	d.current = maps.Clone(d.durable)
	return stale
}

// restore makes some names in the real directory what they are in the shadow.
func (d *shadowDir) restore(path string, names []string) (err error) {
	for _, name := range names {
		if s := d.current[name]; s != nil {
			err = errors.Join(err, os.WriteFile(filepath.Join(path, name), s.current, 0o600))
		} else {
			err = errors.Join(err, os.Remove(filepath.Join(path, name)))
		}
	}
	return err
}

func sortedKeys[V *shadowFile | *shadowDir](m map[string]V) []string {
	return slices.Sorted(maps.Keys(m))
}
