// Package rangecache caches ranges of slow, remote files, such as Parquet on S3, in a
// store's memory and on its disk.
//
// A file is cut into pages of 256 KiB, and each page is a block. Its id comes from a hash of
// the file's name, version and size, so the cache keeps no table of its own: it is warm as
// soon as the store is open, and a new version cannot meet the pages of an old one.
//
// A reader that misses claims the missing pages that follow each other, fetches them in one
// call and puts them. Whoever needs a claimed page waits, and then looks again. So nothing
// but stored pages passes from one reader to another: if a fetch fails, is cancelled or
// panics, the next reader makes its own.
//
// The cache evicts nothing itself. Give its prefix a quota that evicts, or open the store
// with EvictWhenFull. While the store has no room, misses go straight to the source.
package rangecache

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// Options configure a [Cache]. The zero value works.
type Options struct {
	// Prefix begins the id of every block that the cache puts. Empty means "rangecache/".
	Prefix string
}

// A Cache keeps pages of files in a store. It is safe for concurrent use, and needs no Close.
type Cache struct {
	store  *blockd.Store
	pages  backend.Pages
	closed <-chan struct{} // by the store's Close
	prefix string

	claims claims
	// refused says that the store would not take the last page.
	refused atomic.Bool
}

// New returns a cache of the pages under a prefix, including those of earlier runs.
// Caches with the same prefix share their pages, but not their fetches.
func New(store *blockd.Store, options Options) (*Cache, error) {
	prefix := cmp.Or(options.Prefix, "rangecache/")
	if err := blockd.CheckID(longestID(prefix)); err != nil {
		return nil, fmt.Errorf("%w: the prefix, with %d bytes added, must be an id: %w", blockd.ErrInvalidOption, maxSuffix, err)
	}
	inside := backend.Of(store)
	return &Cache{store: store, pages: inside.Pages, closed: inside.Flights.Closed, prefix: prefix}, nil
}

// has reports whether a page is stored.
func (c *Cache) has(ctx context.Context, id string, size int64) bool {
	info, err := c.store.Stat(ctx, id)
	return err == nil && info.Size == size
}

// put stores a page, and reports whether it could. A page that is not kept is fetched
// again, so no reader needs to hear why.
func (c *Cache) put(ctx context.Context, id string, page []byte) bool {
	err := c.store.Put(ctx, id, page)
	if ctx.Err() == nil {
		c.refused.Store(err != nil)
	}
	return err == nil
}

var blankPage [pageSize]byte

// hasRoom reports whether a page is likely to be kept. After a refusal it tries a blank one,
// which costs far less than to fetch a whole page for each small read.
func (c *Cache) hasRoom(ctx context.Context) bool {
	if !c.refused.Load() {
		return true
	}
	id := longestID(c.prefix)
	if !c.put(ctx, id, blankPage[:]) {
		return false
	}
	_ = c.store.Delete(ctx, id) // If it stays, it is replaced or evicted like any other.
	return true
}
