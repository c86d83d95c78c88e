package blockd_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/faultfs"
	"github.com/blockd/blockd/shuffle"
)

func key(n uint64) []byte { return blocktest.Data(n, blockd.KeySize) }

// files returns the contents of the rig's first directory, by name.
func (r *rig) files() map[string]string {
	entries, err := os.ReadDir(r.dir)
	r.must(err)
	files := map[string]string{}
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(r.dir, entry.Name())) // it may have gone since
		files[entry.Name()] = string(content)
	}
	return files
}

func TestAnEncryptedDirectoryShowsNeitherContentNorIDs(t *testing.T) {
	for _, k := range [][]byte{nil, key(1)} {
		r := newRig(t, blockd.Options{Key: k}, segmentsOf(256<<10))
		for _, size := range []int{100, 10_000, 1 << 20} {
			r.must(r.Put(t.Context(), fmt.Sprint("secret-id-", size), bytes.Repeat([]byte("secret-content"), size/14)))
		}
		sorter := shuffle.NewSorter(r.Store, shuffle.SortOptions{})
		for i := range 5000 {
			r.must(sorter.Add(t.Context(), []byte("secret-record"), blocktest.Data(uint64(i), 500)))
		}
		r.sync()
		all := fmt.Sprint(r.files())
		for _, secret := range []string{"secret-id", "secret-content", "secret-record"} {
			if strings.Contains(all, secret) != (k == nil) {
				t.Errorf("with a key of %d bytes, finding %q is %t", len(k), secret, k != nil)
			}
		}
		r.must(sorter.Close())
	}
}

func TestAWrongKeyFailsAndChangesNothing(t *testing.T) {
	for name, keys := range map[string][2][]byte{"another": {key(1), key(2)}, "missing": {key(1), nil}, "needless": {nil, key(1)}} {
		for _, keyFilesLost := range []bool{false, true} {
			r := newRig(t, blockd.Options{Key: keys[0]})
			r.putMany("block", 10, 1000)
			if r.kill(); keyFilesLost {
				_, _ = os.Remove(filepath.Join(r.dir, "KEY")), os.Remove(filepath.Join(r.dir, "KEY.copy"))
			}
			before := r.files()
			_, openErr := blockd.Open(r.dir, blockd.Options{Key: keys[1]})
			_, checkErr := blockd.Check(t.Context(), r.dir, blockd.Options{Key: keys[1]})
			if !errors.Is(openErr, blockd.ErrWrongKey) || !errors.Is(checkErr, blockd.ErrWrongKey) || !maps.Equal(before, r.files()) {
				t.Errorf("%s: got %v and %v, or a file has changed", name, openErr, checkErr)
			}
		}
	}
}

func TestOneDamagedKeyFileCostsNothing(t *testing.T) {
	r := newRig(t, blockd.Options{Key: key(1)})
	r.putMany("block", 10, 1000)
	for _, name := range []string{"KEY", "KEY.copy", "KEY"} { // each Open repairs one
		r.must(errors.Join(r.Close(), os.Truncate(filepath.Join(r.dir, name), 20)))
		r.open()
		r.wantAll()
	}
}

// Encrypting one block again and again would give the same bytes twice if a nonce did.
func TestNoCiphertextRepeats(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		r := newRig(t, blockd.Options{Key: key(1)}, volatileFiles, segmentsOf(64<<10))
		where := map[string]string{}
		note := func() {
			for name, content := range r.files() {
				for at := 512 + 1024; at+1024 <= len(content) && strings.HasSuffix(name, ".seg"); at += 8 {
					// Headers, chunk tables and empty space have zeros.
					if piece := content[at : at+128]; strings.Count(piece, "\x00") < 3 {
						if place := fmt.Sprint(name, ":", at); where[piece] != "" && where[piece] != place {
							t.Fatalf("%s has the same bytes as %s", place, where[piece])
						} else {
							where[piece] = place
						}
					}
				}
			}
		}
		for range 4 {
			for i := range 60 {
				r.must(r.Put(t.Context(), strconv.Itoa(i%40), make([]byte, 3000+i/59*200_000), straightToDisk))
			}
			note()
			time.Sleep(30 * time.Second) // compaction
			note()
			r.put("unsynced", 3000, straightToDisk)
			r.cutPower()
			r.open()
		}
		if len(where) < 100_000 {
			t.Errorf("only %d pieces were compared", len(where))
		}
	})
}

// A forger can mend checksums, and knows docs/format.md.
func TestForgedRecordsAreCorrupt(t *testing.T) {
	const (
		chunk     = 64<<10 + 16
		firstData = 512 + 96 // a record in a file of its own, with an id of one byte
		table     = firstData + 2*chunk
	)
	le, castagnoli := binary.LittleEndian, crc32.MakeTable(crc32.Castagnoli)
	for name, forge := range map[string]func(file, other []byte, salt uint32){
		"a changed byte": func(file, _ []byte, _ uint32) { file[firstData+chunk+5] ^= 1 },
		"swapped chunks": func(file, _ []byte, _ uint32) {
			copy(file[firstData:], append(bytes.Clone(file[firstData+chunk:table]), file[firstData:firstData+chunk]...))
		},
		"another block's chunk": func(file, other []byte, _ uint32) { copy(file[firstData:], other[firstData:firstData+chunk]) },
		"another block's record": func(file, other []byte, salt uint32) {
			copy(file[512:], other[512:table])
			le.PutUint32(file[512:], crc32.Update(salt, castagnoli, file[516:512+52+41]))
		},
	} {
		r := newRig(t, blockd.Options{Key: key(1)}, segmentsOf(64<<10))
		r.put("a", 128<<10, straightToDisk)
		r.put("b", 128<<10, straightToDisk)
		r.must(r.Close())
		paths := blocktest.Segments(t, r.dir)
		file, other := []byte(r.files()[filepath.Base(paths[0])]), []byte(r.files()[filepath.Base(paths[1])])
		salt, err := strconv.ParseUint(filepath.Base(paths[0])[13:21], 16, 32)
		r.must(err)
		mend := func() {
			for i := range 2 {
				le.PutUint32(file[table+12*i:], crc32.Checksum(file[firstData+i*chunk:][:chunk], castagnoli))
			}
		}
		sound := bytes.Clone(file)
		if mend(); !bytes.Equal(file, sound) {
			t.Fatal("the checksums are not where the format says")
		}
		forge(file, other, uint32(salt))
		mend()
		r.must(os.WriteFile(paths[0], file, 0))
		r.open()
		if err := r.read("a"); !errors.Is(err, blockd.ErrCorrupt) || strings.Contains(err.Error(), "checksum") {
			t.Errorf("%s: %v", name, err)
		}
		r.wantLost("a")
	}
}

func TestRekeySurvivesACrashAtEveryFileCall(t *testing.T) {
	for calls, finished := int64(1), false; !finished; calls++ {
		for seed := range uint64(3) {
			r := newRig(t, blockd.Options{Key: key(1), ExtraDirs: []string{t.TempDir()}}, func(r *rig) { r.fs = faultfs.NewVolatile(seed) }, segmentsOf(64<<10))
			r.putMany("block", 4, 1000)
			r.must(r.Close())
			before := r.files()
			var made atomic.Int64
			r.fs.SetHook(func(_ faultfs.Call, do func() error) error {
				if made.Add(1) == calls {
					return faultfs.ErrHalted
				}
				return do()
			})
			finished = blockd.RekeyWithEnv(r.dir, r.options, key(2), r.env) == nil && !r.fs.Halted()
			r.must(r.fs.CutPower())
			r.fs.SetHook(nil)

			_, oldErr := blockd.Check(t.Context(), r.dir, r.options)
			_, newErr := blockd.Check(t.Context(), r.dir, blockd.Options{Key: key(2), ExtraDirs: r.options.ExtraDirs})
			if oldErr != nil && newErr != nil || finished && (oldErr == nil || newErr != nil) {
				t.Fatalf("after %d calls, finished %t: %v, %v", calls, finished, oldErr, newErr)
			}
			r.must(blockd.RekeyWithEnv(r.dir, r.options, key(2), r.env))
			for name, content := range r.files() {
				if strings.HasSuffix(name, ".seg") && content != before[name] {
					t.Fatalf("%s was rewritten", name)
				}
			}
			_, err := blockd.OpenWithEnv(r.dir, r.options, r.env)
			r.wantError(err, blockd.ErrWrongKey)
			r.options.Key = key(2)
			r.open()
			r.wantAll()
			r.must(r.Close())
		}
	}
}
