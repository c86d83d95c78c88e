package rangecache_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/rangecache"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "blockd")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	store, err := blockd.Open(dir, blockd.Options{
		Memory: 64 << 20,
		Quotas: []blockd.Quota{{Prefix: "cache/", Size: 1 << 30, Evict: true}},
	})
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()

	cache, err := rangecache.New(store, rangecache.Options{Prefix: "cache/"})
	if err != nil {
		log.Panic(err)
	}
	remote := strings.NewReader("a file that is far away")
	file := cache.Open(ctx, "s3://bucket/key", "etag-1", remote.Size(), func(_ context.Context, p []byte, off int64) error {
		fmt.Println("fetching", len(p), "bytes")
		_, err := io.ReadFull(io.NewSectionReader(remote, off, int64(len(p))), p)
		return err
	})
	for _, off := range []int64{2, 19} {
		word := make([]byte, 4)
		if _, err := file.ReadAt(word, off); err != nil {
			log.Panic(err)
		}
		fmt.Printf("%s\n", word)
	}
	// Output:
	// fetching 23 bytes
	// file
	// away
}
