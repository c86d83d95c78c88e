package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
	"unsafe"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/dgraph-io/badger/v4"
	badgeroptions "github.com/dgraph-io/badger/v4/options"
	"go.etcd.io/bbolt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
)

// A cache is what every embedded contender can do, each by its cheapest calls.
type cache interface {
	Put(id string, data []byte) error
	// View shows f the block. One that must copy it may use scratch, which is
	// as long as the block, and has a little room beyond.
	View(id string, scratch []byte, f func([]byte) error) error
}

// A store is a cache that keeps its blocks on disk.
type store interface {
	cache
	Sync() error
	Close() error
}

type storeOptions struct {
	Dir     string
	Memory  int
	Durable bool   // every put is synced
	Key     []byte // for blockd only
}

type engine struct {
	name string
	open func(storeOptions) (store, error)
}

var engines = []engine{
	{"blockd", openBlockd}, {"badger", openBadger}, {"files", openFiles}, {"pebble", openPebble}, {"bbolt", openBolt},
}

// openIn opens a store that is closed when env ends, by default in a new directory.
func (e engine) openIn(env *harness.Env, o storeOptions) (s store, err error) {
	if o.Dir == "" {
		if o.Dir, err = env.TempDir(); err != nil {
			return nil, err
		}
	}
	if s, err = e.open(o); err == nil {
		env.Cleanup(s.Close)
	}
	return s, err
}

// A loader takes many blocks more quickly than one by one, and leaves them as puts would.
// Badger is none: its batches are written in no order, which would ruin its scans.
type loader interface {
	Load(ids []string, size int) error
}

// load leaves the blocks in a closed store, and returns how to open it again.
func (e engine) load(env *harness.Env, memory int, ids []string, size int) (o storeOptions, err error) {
	o.Memory = memory
	if o.Dir, err = env.TempDir(); err != nil {
		return o, err
	}
	s, err := e.open(o)
	if err != nil {
		return o, err
	}
	if l, ok := s.(loader); ok {
		err = l.Load(ids, size)
	} else {
		err = fill(s, ids, size)
	}
	return o, errors.Join(err, s.Sync(), s.Close())
}

// loadEach loads the engines that are to run. Their stores are in the same order.
func loadEach(env *harness.Env, engines []engine, memory int, ids []string, size int) (stores []storeOptions, err error) {
	stores = make([]storeOptions, len(engines))
	for i, e := range engines {
		if !env.Runs(e.name) {
			continue
		}
		if stores[i], err = e.load(env, memory, ids, size); err != nil {
			return nil, err
		}
	}
	return stores, nil
}

// fill puts the blocks in order.
func fill(c cache, ids []string, size int) error {
	for i, id := range ids {
		if err := c.Put(id, payload(i, size)); err != nil {
			return err
		}
	}
	return nil
}

// warmUp reads every block once, and checks it.
func warmUp(c cache, ids []string, size int) error {
	return checkAll(c, harness.Loop{Workers: 2, Ops: len(ids), Size: size}, ids)
}

func checkAll(c cache, loop harness.Loop, ids []string) error {
	_, err := read(c, loop, ids, sequential, func(i int, b []byte) bool { return bytes.Equal(b, payload(i, loop.Size)) })
	return err
}

func sequential(i, n int) int { return i % n }

// read views blocks in the given order, and touches every cache line. It checks
// their length and, unless that is nil, asks right.
func read(c cache, loop harness.Loop, ids []string, order func(i, n int) int, right func(int, []byte) bool) (harness.Work, error) {
	type reader struct {
		block   int
		scratch []byte
		view    func([]byte) error
		_       [128]byte // keeps the workers off each other's cache lines
	}
	readers := make([]reader, loop.Workers)
	for i := range readers {
		r := &readers[i]
		r.scratch = scratchOf(i, loop.Size)
		r.view = func(b []byte) error {
			if len(b) != loop.Size || right != nil && !right(r.block, b) {
				return fmt.Errorf("block %s is missing or wrong", ids[r.block])
			}
			touch(b)
			return nil
		}
	}
	return loop.Run(func(worker, i int) error {
		r := &readers[worker]
		r.block = order(i, len(ids))
		return c.View(ids[r.block], r.scratch, r.view)
	})
}

// scratches outlive a read, so that only warm-ups pay for fresh memory.
var scratches [manyCallers][]byte

func scratchOf(worker, size int) []byte {
	if s := &scratches[worker]; len(*s) != size {
		*s = make([]byte, size, size+len("\r\n"))
	}
	return scratches[worker]
}

// key spares the peers that want bytes a copy of the id. None of them writes to it.
func key(id string) []byte { return unsafe.Slice(unsafe.StringData(id), len(id)) }

type blockdStore struct {
	*blockd.Store
	put []blockd.PutOption
}

func newBlockd(dir string, memory int, put ...blockd.PutOption) (*blockdStore, error) {
	s, err := blockd.Open(dir, blockd.Options{Memory: int64(memory)})
	return &blockdStore{s, put}, err
}

// tempBlockd opens an empty store that ends with env.
func tempBlockd(env *harness.Env, memory int, put ...blockd.PutOption) (*blockdStore, error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	s, err := newBlockd(dir, memory, put...)
	if err == nil {
		env.Cleanup(s.Close)
	}
	return s, err
}

func openBlockd(o storeOptions) (_ store, err error) {
	s := new(blockdStore)
	if o.Durable {
		s.put = []blockd.PutOption{blockd.Durable()}
	}
	s.Store, err = blockd.Open(o.Dir, blockd.Options{Memory: int64(o.Memory), Key: o.Key})
	return s, err
}

func (s *blockdStore) Put(id string, data []byte) error {
	return s.Store.Put(context.Background(), id, data, s.put...)
}

func (s *blockdStore) View(id string, _ []byte, f func([]byte) error) error {
	return s.Store.View(context.Background(), id, f)
}

func (s *blockdStore) Sync() error { return s.Store.Sync(context.Background()) }

type badgerStore struct{ *badger.DB }

func openBadger(o storeOptions) (store, error) {
	db, err := badger.Open(badger.DefaultOptions(o.Dir).
		WithValueThreshold(kib).WithSyncWrites(o.Durable).
		WithCompression(badgeroptions.None).WithBlockCacheSize(0). // as it advises without compression
		WithDetectConflicts(false).WithMetricsEnabled(false).WithLogger(nil))
	return badgerStore{db}, err
}

func (s badgerStore) Put(id string, data []byte) error {
	return s.Update(func(txn *badger.Txn) error { return txn.Set(key(id), data) })
}

func (s badgerStore) View(id string, _ []byte, f func([]byte) error) error {
	return s.DB.View(func(txn *badger.Txn) error {
		item, err := txn.Get(key(id))
		if err != nil {
			return err
		}
		return item.Value(f)
	})
}

// A badgerBatch is Badger's bulk load. Its puts cannot be read until they commit.
type badgerBatch struct {
	badgerStore
	batch *badger.WriteBatch
}

func openBadgerBatch(o storeOptions) (store, error) {
	s, err := openBadger(o)
	if err != nil {
		return nil, err
	}
	db := s.(badgerStore)
	return badgerBatch{db, db.NewWriteBatch()}, nil
}

func (s badgerBatch) Put(id string, data []byte) error { return s.batch.Set(key(id), data) }
func (s badgerBatch) Sync() error                      { return errors.Join(s.batch.Flush(), s.DB.Sync()) }

type pebbleStore struct {
	*pebble.DB
	write *pebble.WriteOptions
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

func openPebble(o storeOptions) (store, error) {
	options := &pebble.Options{
		FormatMajorVersion:          pebble.FormatNewest,
		CacheSize:                   int64(o.Memory),
		MemTableSize:                64 * mib,
		MemTableStopWritesThreshold: 4,
		L0StopWritesThreshold:       1000,
		Logger:                      quietLogger{pebble.DefaultLogger},
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // the other levels inherit it
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		return pebble.ValueSeparationPolicy{
			Enabled: true, MinimumSize: kib, MaxBlobReferenceDepth: 100,
			RewriteMinimumAge: time.Hour, TargetGarbageRatio: 0.5,
		}
	}
	db, err := pebble.Open(o.Dir, options)
	return pebbleStore{db, &pebble.WriteOptions{Sync: o.Durable}}, err
}

func (s pebbleStore) Put(id string, data []byte) error { return s.Set(key(id), data, s.write) }

func (s pebbleStore) View(id string, _ []byte, f func([]byte) error) error {
	data, closer, err := s.Get(key(id))
	if err != nil {
		return err
	}
	defer closer.Close()
	return f(data)
}

// Sync syncs the log, which is all that durability takes.
func (s pebbleStore) Sync() error { return s.LogData(nil, pebble.Sync) }

type boltStore struct {
	*bbolt.DB
	update func(func(*bbolt.Tx) error) error
}

var bucket = []byte("blocks")

func openBolt(o storeOptions) (store, error) {
	db, err := bbolt.Open(filepath.Join(o.Dir, "db"), 0o600, &bbolt.Options{
		NoSync: !o.Durable, NoGrowSync: true, NoFreelistSync: true, NoStatistics: true,
		FreelistType: bbolt.FreelistMapType, InitialMmapSize: 16 << 30,
	})
	if err != nil {
		return nil, err
	}
	s := boltStore{db, db.Update}
	if o.Durable { // the writers share a commit, which starts as soon as all have joined
		s.update, db.MaxBatchSize, db.MaxBatchDelay = db.Batch, durableWriters, time.Millisecond
	}
	return s, db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(bucket)
		return err
	})
}

func (s boltStore) Put(id string, data []byte) error {
	return s.update(func(tx *bbolt.Tx) error { return tx.Bucket(bucket).Put(key(id), data) })
}

func (s boltStore) Load(ids []string, size int) (err error) {
	const together = 32 * mib
	for first := 0; first < len(ids) && err == nil; first += together / size {
		err = s.Update(func(tx *bbolt.Tx) (err error) {
			blocks := tx.Bucket(bucket)
			for i := first; i < min(first+together/size, len(ids)) && err == nil; i++ {
				err = blocks.Put(key(ids[i]), payload(i, size))
			}
			return err
		})
	}
	return err
}

func (s boltStore) View(id string, _ []byte, f func([]byte) error) error {
	return s.DB.View(func(tx *bbolt.Tx) error { return f(tx.Bucket(bucket).Get(key(id))) })
}

// A fileStore keeps a file for each block, in 256 directories. It writes in
// place, which is faster than a rename but not atomic.
type fileStore struct{ storeOptions }

func openFiles(o storeOptions) (store, error) {
	for i := range 256 {
		if err := os.MkdirAll(fmt.Sprintf("%s/%02x", o.Dir, i), 0o700); err != nil {
			return nil, err
		}
	}
	return fileStore{o}, nil
}

func (s fileStore) path(id string) string { return s.Dir + "/" + id[:2] + "/" + id }

func (s fileStore) Put(id string, data []byte) error {
	f, err := os.Create(s.path(id))
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(data); err != nil || !s.Durable {
		return err
	}
	dir, err := os.Open(filepath.Dir(f.Name()))
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), dir.Sync(), dir.Close())
}

func (s fileStore) View(id string, scratch []byte, f func([]byte) error) error {
	file, err := os.Open(s.path(id))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.ReadFull(file, scratch); err != nil {
		return err
	}
	return f(scratch)
}

func (s fileStore) Sync() error { return harness.SyncFS(s.Dir) }
func (fileStore) Close() error  { return nil }
