package blockd_test

// These are the code of docs/embedding.md, with what it leaves out.

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/rangecache"
	"github.com/blockd/blockd/shuffle"
	"github.com/blockd/blockd/typed"
)

func panicOn(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func ExampleQuota() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "blockd")
	panicOn(err)
	defer os.RemoveAll(dir)

	store, err := blockd.Open(dir, blockd.Options{
		Memory:          1 << 30,
		HeapMemory:      256 << 20,
		StorageFraction: 0.1,
		Quotas: []blockd.Quota{
			{Prefix: "cache/", Size: 20 << 30, Evict: true},
			{Prefix: "results/", Size: 5 << 30, TTL: time.Hour},
		},
	})
	panicOn(err)
	defer store.Close()

	panicOn(store.Put(ctx, "results/7", []byte("42")))
	info, err := store.Stat(ctx, "results/7")
	panicOn(err)
	fmt.Println("expires in", time.Until(info.Expires).Round(time.Hour))
	// Output: expires in 1h0m0s
}

func ExampleBlock_Slice() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	scan := func(_ context.Context, w io.Writer) error {
		_, err := io.WriteString(w, "names prices dates")
		return err
	}
	const offset, length = 6, 6

	block, err := store.GetOrCompute(ctx, "results/7", func(ctx context.Context, w io.Writer) error {
		return scan(ctx, w) // runs once, however many callers miss
	})
	panicOn(err)
	defer block.Close()
	column, err := block.Slice(offset, length)
	panicOn(err)

	panicOn(store.Delete(ctx, "results/7"))
	fmt.Printf("%s\n", column)
	// Output: prices
}

func ExampleStore_Prefetch() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	next := []string{"rdd/7/1", "rdd/7/2"}
	err := store.Put(ctx, next[0], []byte("rows"), blockd.WithLevel(blockd.DiskOnly))
	panicOn(err)

	err = store.Prefetch(ctx, next...) // returns while the disk works
	fmt.Println(err, store.Stats().DiskHits)
	// Output: <nil> 0
}

func Example_values() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	prices := []float64{1.5, 2.25}
	var err error

	columns := typed.New(store, typed.Numbers[float64]())
	err = columns.Put(ctx, "prices/0", prices)
	panicOn(err)
	prices, err = columns.Get(ctx, "prices/0")
	panicOn(err)
	fmt.Println(prices)
	// Output: [1.5 2.25]
}

func Example_remoteFiles() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	const url, etag, remote = "s3://bucket/key", "1", "PAR1 rows ....PAR1"
	size, footer := int64(len(remote)), make([]byte, 8)
	download := func(_ context.Context, url, etag string, p []byte, off int64) error {
		fmt.Println("fetching", len(p), "bytes of", url, "version", etag)
		_, err := strings.NewReader(remote).ReadAt(p, off)
		return err
	}

	cache, err := rangecache.New(store, rangecache.Options{Prefix: "cache/"})
	panicOn(err)
	file := cache.Open(ctx, url, etag, size, func(ctx context.Context, p []byte, off int64) error {
		return download(ctx, url, etag, p, off) // fills all of p
	})
	for range 2 {
		_, err = file.ReadAt(footer, size-8)
		panicOn(err)
		fmt.Printf("%s\n", footer)
	}
	// Output:
	// fetching 18 bytes of s3://bucket/key version 1
	// ....PAR1
	// ....PAR1
}

func ExampleTask_CreateTemp() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()

	task := store.NewTask("stage 3, partition 0")
	defer task.Close() // frees what is left, and reports it as a *LeakError
	buf, err := task.Alloc(ctx, 1<<20)
	panicOn(err)
	defer buf.Free()
	row := buf.Bytes()
	clear(row)

	temp, err := task.CreateTemp(ctx)
	panicOn(err)
	defer temp.Close() // or leave it to task.Close
	// Twice as much as fits in memory.
	for range 32 {
		_, err = temp.Write(row)
		panicOn(err)
	}
	rows := io.NewSectionReader(temp, 0, temp.Size())
	n, err := io.Copy(io.Discard, rows)
	panicOn(err)
	fmt.Println(n>>20, "MiB")
	// Output: 32 MiB
}

type counter struct {
	counts  map[string]int
	memory  *blockd.Reservation
	spilled *blockd.Temp
}

func (c *counter) add(ctx context.Context, word string) error {
	if c.counts[word] == 0 {
		if err := c.memory.Grow(ctx, int64(len(word))+64); err != nil { // may call spill
			return err
		}
	}
	c.counts[word]++
	return nil
}

func (c *counter) spill(context.Context, int64) error {
	for word, n := range c.counts {
		if _, err := fmt.Fprintln(c.spilled, word, n); err != nil {
			return err
		}
		delete(c.counts, word)
	}
	c.counts = map[string]int{}
	c.memory.Release()
	return nil
}

func ExampleConsumer() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	err := store.SetHeapMemory(ctx, 64<<10)
	panicOn(err)
	task := store.NewTask("count")
	defer task.Close()

	c := &counter{counts: map[string]int{}}
	consumer := task.NewConsumer("counter", c.spill)
	defer consumer.Close()
	c.memory, err = consumer.Reserve(ctx, 0)
	panicOn(err)
	c.spilled, err = task.CreateTemp(ctx)
	panicOn(err)

	for i := range 10_000 {
		panicOn(c.add(ctx, fmt.Sprint("word", i)))
	}
	spilled, err := io.ReadAll(io.NewSectionReader(c.spilled, 0, c.spilled.Size()))
	panicOn(err)
	fmt.Println(len(c.counts)+bytes.Count(spilled, []byte("\n")), "words; most have been spilled:", len(c.counts) < 1000)
	// Output: 10000 words; most have been spilled: true
}

func use(key, value []byte) { fmt.Printf("%s: %s\n", key, value) }

func Example_sorting() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	var err error

	sorter := shuffle.NewSorter(store, shuffle.SortOptions{})
	defer sorter.Close()
	for _, line := range []string{"pear 2", "apple 3", "pear 1"} {
		key, value, _ := bytes.Cut([]byte(line), []byte(" "))
		err = sorter.Add(ctx, key, value)
		panicOn(err)
	}
	for rec, err := range sorter.Sorted(ctx) {
		panicOn(err)
		use(rec.Key, rec.Value) // both are valid for this step only
	}
	// Output:
	// apple: 3
	// pear: 2
	// pear: 1
}

func Example_grouping() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()

	add := func(_, sum, value []byte) []byte {
		binary.LittleEndian.PutUint64(sum, binary.LittleEndian.Uint64(sum)+binary.LittleEndian.Uint64(value))
		return sum
	}
	groups := shuffle.NewSorter(store, shuffle.SortOptions{Combine: add})
	defer groups.Close()
	for i := range 1000 {
		key := []string{"even", "odd"}[i%2]
		panicOn(groups.Add(ctx, []byte(key), binary.LittleEndian.AppendUint64(nil, uint64(i))))
	}
	for rec, err := range groups.Sorted(ctx) {
		panicOn(err)
		fmt.Printf("%s: %d\n", rec.Key, binary.LittleEndian.Uint64(rec.Value))
	}
	// Output:
	// even: 249500
	// odd: 250000
}

func Example_shuffle() {
	ctx := context.Background()
	store, done := scratchStore()
	defer done()
	const maps, mapID = 1, 0

	stage, err := shuffle.Register(store, shuffle.Options{Maps: maps, Partitioner: shuffle.Hash(8)})
	panicOn(err)
	defer stage.Unregister(ctx) //nolint:errcheck // the store is about to be removed

	w, err := stage.NewWriter(mapID, shuffle.WriteOptions{})
	panicOn(err)
	defer w.Close()
	key, value := []byte("pear"), []byte("2")
	err = w.Add(ctx, key, value)
	panicOn(err)
	err = w.Commit(ctx) // of several attempts, the first wins and the rest get ErrExists
	panicOn(err)

	for rec, err := range stage.Read(ctx, 0, 8, shuffle.ReadOptions{Sorted: true}) { // partitions 0 to 7
		panicOn(err)
		use(rec.Key, rec.Value)
	}
	// Output: pear: 2
}
