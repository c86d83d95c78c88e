package mmapdisk

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/blockd/blockd/internal/testkit/faultfs"
)

// A sample is one segment file, and the blocks that are live in it.
type sample struct {
	name    string
	content []byte
	blocks  map[string][]byte
}

func quick(codec Codec) Options {
	opts := Options{Codec: codec}
	opts.Env.SegmentSize, opts.Env.OpenDir = minSegmentSize, faultfs.New().OpenDir
	return opts
}

func newSample(t testing.TB, codec Codec, sealed bool) sample {
	dir := t.TempDir()
	k, blocks := openKeeper(t, quick(codec), dir), map[string][]byte{}
	for i, size := range []int{0, 1, 40, 300, 100, 100} {
		id := fmt.Sprint("block", i)
		blocks[id] = bytes.Repeat(noise(uint64(i), 10), 30)[:size]
		check(t, k.put(id, blocks[id]))
	}
	k.delete("block4")
	delete(blocks, "block4")
	s := k.ledger.segmentAt(k.entry("block0").at.slot())
	check(t, k.Close())
	content, err := os.ReadFile(s.path())
	check(t, err)
	if !sealed {
		content = content[:s.end]
	}
	return sample{s.name, content, blocks}
}

// open opens a directory that holds content in place of the sample's. Whatever
// it reads there must be right, and it returns how much that is.
func (s sample) open(t *testing.T, dir string, content []byte) (intact int) {
	defer os.RemoveAll(dir)
	check(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, s.name), content, 0o600)))
	var sound int
	check(t, Check(t.Context(), []string{dir}, Options{}, func(Meta, int64) { sound++ }, func(Damage) {}))
	k := openKeeper(t, quick(None), dir)
	for _, id := range k.ids() {
		got, err := k.get(id)
		if errors.Is(err, ErrCorrupt) || errors.Is(err, errAbsent) {
			continue
		}
		want, live := s.blocks[id]
		switch {
		case err != nil || live && !bytes.Equal(got, want):
			t.Fatalf("%s reads as %x, %v", id, got, err)
		case live:
			intact++
		case content[marksOffset+4] != markLive:
			t.Fatalf("%s has come back", id)
		}
	}
	if sound < intact {
		t.Errorf("Check found %d sound blocks, and %d can be read", sound, intact)
	}
	check(t, errors.Join(k.put("new", nil), k.Close()))
	return intact
}

func TestAFlippedByteCostsAtMostOneBlock(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	for _, s := range []sample{newSample(t, None, true), newSample(t, S2, false)} {
		for off := range s.content {
			if off > marksOffset+16 && off < 1000 {
				continue // unused marks
			}
			content := bytes.Clone(s.content)
			content[off] ^= 1 << (off % 8)
			if intact := s.open(t, dir, content); intact < len(s.blocks)-1 {
				t.Fatalf("a flip at %d of %d leaves %d blocks", off, len(content), intact)
			}
		}
	}
}

// FuzzSegment overwrites a part of a real segment and cuts it short.
func FuzzSegment(f *testing.F) {
	var samples []sample
	for codec := range Zstd + 1 {
		for _, sealed := range []bool{true, false} {
			s := newSample(f, codec, sealed)
			f.Add(uint8(len(samples)), uint16(0), []byte{}, uint16(0))
			f.Add(uint8(len(samples)), uint16(1100), s.content[1024:1300], uint16(30))
			samples = append(samples, s)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, off uint16, patch []byte, cut uint16) {
		s := samples[int(which)%len(samples)]
		content := bytes.Clone(s.content)
		copy(content[int(off)%len(content):], patch)
		content = content[:len(content)-int(cut)%(len(content)+1)]
		if _, err := parseSegmentHeader(content, 0); err != nil {
			return // a later format, which Open refuses
		}
		intact := s.open(t, filepath.Join(t.TempDir(), "store"), content)
		if bytes.Equal(content, s.content) && intact != len(s.blocks) {
			t.Errorf("only %d blocks of an undamaged segment can be read", intact)
		}
	})
}

// FuzzRecord gets past the checksums that stop FuzzSegment: the header is signed
// whatever its fields say, and so is the first chunk.
func FuzzRecord(f *testing.F) {
	const salt, start = 7, sectorSize
	for codec := range Zstd + 1 {
		var b batch
		b.stage(&Write{Meta: Meta{ID: []byte("a"), Version: 1}, Data: make([]byte, 400)}, chunker{codec: codec})
		r := b.records[0]
		f.Add(uint8(r.codec), r.size, r.stored, b.buf[r.gap:], codec == S2)
	}
	f.Fuzz(func(t *testing.T, codec uint8, size, stored int64, body []byte, sealed bool) {
		h := header{Meta: Meta{ID: []byte("a"), Version: 1}, offset: start, size: size, stored: stored, codec: Codec(codec)}
		content := append(make([]byte, h.data()), body...)
		copy(content, append(segmentHeader(1, 0), markLive))
		h.put(content[start:], salt)
		if rest := content[h.data():]; stored >= 0 && stored <= int64(len(rest))-plainEntrySize {
			le.PutUint32(rest[stored:], checksum(0, rest[:stored]))
		}
		if entry := content[start:][:h.length()]; sealed {
			content = footer{int64(len(content)), checksum(0, entry), 1}.append(append(content, entry...), salt)
		}

		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, segmentName(1, salt)), content, 0o600))
		got, err := openKeeper(t, quick(None), dir).get("a")
		if err == nil && int64(len(got)) != size&(1<<48-1) || err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, errAbsent) {
			t.Errorf("a record of %d bytes reads as %d: %v", size, len(got), err)
		}
	})
}
