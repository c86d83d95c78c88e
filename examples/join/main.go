// Join joins two Parquet files of any size within a memory limit. They lie on an HTTP server
// that serves ranges, and each begins with a BIGINT key and a VARCHAR value. Every pair of
// rows with equal keys is printed as CSV: the key, the left value and the right value.
//
//	go run -C examples/join . -mib 64 http://localhost:8000/left.parquet http://localhost:8000/right.parquet
//
// One budget covers the cache of the files, Arrow's buffers and the join's temporary files.
// The cache outlasts the process, so a second run downloads nothing.
package main

import (
	"context"
	"encoding/csv"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/rangecache"
)

func main() {
	caches, _ := os.UserCacheDir() // or else the working directory
	dir := flag.String("dir", filepath.Join(caches, "blockd-join"), "`directory` for the cache and for temporary files")
	mib := flag.Uint("mib", 64, "memory for the whole job, in MiB")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() != 2 || *mib == 0 {
		log.Fatal("usage: join [-dir DIRECTORY] [-mib N] LEFT_URL RIGHT_URL")
	}
	if err := run(context.Background(), *dir, int64(*mib)<<20, flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, memory int64, leftURL, rightURL string) (err error) {
	store, err := blockd.Open(dir, blockd.Options{
		Memory:          memory,
		HeapMemory:      memory,
		StorageFraction: 0.25,
		Quotas:          []blockd.Quota{{Prefix: "cache/", Size: 10 << 30, Evict: true}},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	cache, err := rangecache.New(store, rangecache.Options{Prefix: "cache/"})
	if err != nil {
		return err
	}

	task := store.NewTask("join")
	defer task.Close() // It removes the temporary files, and frees what Arrow's pools still hold.
	defer catchRefusal(&err)
	j := joiner{task: task, mem: task.Allocator(ctx), tableLimit: memory / 2}
	left, err := openParquet(ctx, cache, j.mem, leftURL)
	if err != nil {
		return err
	}
	right, err := openParquet(ctx, cache, j.mem, rightURL)
	if err != nil {
		return err
	}

	out := csv.NewWriter(os.Stdout)
	err = j.join(ctx, left, right, func(key int64, left, right string) error {
		return out.Write([]string{strconv.FormatInt(key, 10), left, right})
	})
	if err != nil {
		return err
	}
	out.Flush()
	return out.Error()
}

// catchRefusal makes an error of the allocator's panic, which is Arrow's only way to refuse.
func catchRefusal(err *error) {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		panic(cause)
	case error:
		*err = cause
	default:
		panic(cause)
	}
}
