package mmapdisk

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/internal/wake"
)

func TestMain(m *testing.M) {
	// The zstd coders hold channels, which must not belong to one synctest bubble.
	chunk := make([]byte, 1000)
	Zstd.decode(chunk, Zstd.encode(new(chunkBuffer), chunk))
	goleak.VerifyTestMain(m)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// noise returns bytes that do not compress.
func noise(seed uint64, size int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

// mixed returns bytes of which some chunks compress and some do not.
func mixed(seed uint64, size int) []byte {
	data := noise(seed, size)
	for off := 0; off < size; off += ChunkSize {
		if chunk := data[off:min(size, off+ChunkSize)]; chunk[0]%3 > 0 {
			clear(chunk[len(chunk)/4:])
		}
	}
	return data
}

var errAbsent = errors.New("no such id")

// A keeper is the least that an Owner can be: a map, and a lock for each id.
// It refuses to evict ids that begin with "kept".
type keeper struct {
	*Disk
	t testing.TB

	mu      sync.Mutex
	entries map[string]*entry
	version uint64
}

type entry struct {
	k    *keeper
	id   string
	lock wake.Turn
	// Written under lock and keeper.mu.
	at      Loc
	version uint64
}

func small(opts Options) Options {
	opts.Env = vfs.Env{SegmentSize: 256 << 10, OpenDir: opts.Env.OpenDir}
	return opts
}

func openKeeper(t testing.TB, opts Options, dirs ...string) *keeper {
	t.Helper()
	k := &keeper{t: t, entries: map[string]*entry{}}
	d, err := Open(dirs, opts, func(meta Meta, _ int64, at Loc) (Loc, error) {
		e := k.entry(string(meta.ID))
		k.mu.Lock()
		defer k.mu.Unlock()
		if meta.Version > e.version {
			e.version, e.at, at = meta.Version, at, e.at
		}
		return at, nil
	})
	check(t, err)
	k.Disk, k.version = d, d.FirstVersion()
	d.Maintain(k)
	t.Cleanup(func() { d.Close() })
	return k
}

func (k *keeper) entry(id string) *entry {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.entries[id] == nil {
		k.entries[id] = &entry{k: k, id: id, lock: wake.NewTurn(lockorder.ID)}
	}
	return k.entries[id]
}

func (k *keeper) locked(id string) *entry {
	e := k.entry(id)
	_ = e.lock.Take(context.Background()) // that context never ends
	return e
}

func (k *keeper) Claim(ctx context.Context, id []byte, wait bool) (Claim, error) {
	e := k.entry(string(id))
	if wait {
		return e, e.lock.Take(ctx)
	}
	if !e.lock.TryTake() {
		return nil, nil
	}
	return e, nil
}

func (k *keeper) Sweep(_ context.Context, damaged func(Loc) bool) error {
	for _, id := range k.ids() {
		e := k.locked(id)
		if e.at != 0 && damaged(e.at) {
			k.Delete(e.swap(0))
		}
		e.Release()
	}
	return nil
}

func (k *keeper) ids() (ids []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, e := range k.entries {
		if e.at != 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

func (e *entry) Loc() Loc     { return e.at }
func (e *entry) Moved(to Loc) { e.swap(to) }
func (e *entry) Release()     { e.lock.Give() }

func (e *entry) Evict() bool {
	if strings.HasPrefix(e.id, "kept") {
		return false
	}
	e.k.Delete(e.swap(0))
	return true
}

func (e *entry) swap(at Loc) (old Loc) {
	e.k.mu.Lock()
	defer e.k.mu.Unlock()
	old, e.at = e.at, at
	return old
}

// publish makes what write writes the id's current record.
func (k *keeper) publish(id string, write func(Meta) (Loc, error)) error {
	e := k.locked(id)
	defer e.Release()
	k.mu.Lock()
	k.version++
	meta := Meta{ID: []byte(id), Version: k.version}
	k.mu.Unlock()
	at, err := write(meta)
	if err == nil {
		k.Replace(e.swap(at), at)
	}
	return err
}

func (k *keeper) put(id string, data []byte) error {
	space, err := k.Reserve(k.t.Context(), len(id), int64(len(data)))
	if err != nil {
		return err
	}
	return k.publish(id, func(meta Meta) (Loc, error) {
		writes := []Write{{Meta: meta, Data: data, Space: space}}
		err := k.Append(k.t.Context(), writes)
		k.Release(writes[0].Space)
		return writes[0].Loc, err
	})
}

// stream writes a block in pieces, without announcing its size.
func (k *keeper) stream(id string, data []byte, piece int) error {
	w, err := k.Create(k.t.Context(), []byte(id), 0)
	if err != nil {
		return err
	}
	defer w.Close()
	for ; len(data) > 0; data = data[min(piece, len(data)):] {
		if _, err := w.Write(data[:min(piece, len(data))]); err != nil {
			return err
		}
	}
	return k.publish(id, w.Commit)
}

func (k *keeper) delete(id string) {
	e := k.locked(id)
	defer e.Release()
	k.Delete(e.swap(0))
}

// read calls fn with the id's record, opened.
func (k *keeper) read(id string, fn func(*Record) error) error {
	e := k.locked(id)
	if e.at == 0 {
		e.Release()
		return errAbsent
	}
	r := k.Pin(e.at)
	k.Touch(e.at)
	e.Release()
	defer r.Close()
	if err := r.Open(k.t.Context(), false); err != nil {
		return err
	}
	return fn(&r)
}

func (k *keeper) get(id string) ([]byte, error) {
	var data bytes.Buffer
	err := k.read(id, func(r *Record) error {
		_, err := r.WriteTo(k.t.Context(), &data, 0, r.Size())
		return err
	})
	return data.Bytes(), err
}

func (k *keeper) want(id string, want []byte) {
	k.t.Helper()
	if got, err := k.get(id); err != nil || !bytes.Equal(got, want) {
		k.t.Fatalf("%s has %d bytes that are not the %d put, or fails: %v", id, len(got), len(want), err)
	}
}
