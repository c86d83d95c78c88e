// Package bazel gives some prefixes of a store the rules of Bazel's remote cache.
//
// Below such a prefix, cas/HEX holds the blob with that digest, and ac/HEX the
// result of an action, which names blobs. Bazel fails a build if it is given a
// result whose blobs are gone, so that counts as missing.
package bazel

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A Store has the calls that the rules change.
type Store interface {
	Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error
	Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error)
	Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error)
	Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error)
}

// A Cache is a Store with the rules.
type Cache struct {
	store    Store
	prefixes []string
	newHash  func() hash.Hash
	empty    string // the digest of no bytes
	// helpers look for blobs side by side, for all results together. In a cluster that lets
	// the lookups share their transactions.
	helpers *semaphore.Weighted
}

// New applies the rules below the prefixes, with or without their final slash.
func New(store Store, prefixes []string, newHash func() hash.Hash) *Cache {
	c := &Cache{store: store, newHash: newHash, empty: hex.EncodeToString(newHash().Sum(nil))}
	var helpers int64
	if _, local := store.(*blockd.Store); !local {
		helpers = 192
	}
	c.helpers = semaphore.NewWeighted(helpers)
	for _, prefix := range prefixes {
		if prefix != "" && !strings.HasSuffix(prefix, "/") {
			prefix += "/"
		}
		c.prefixes = append(c.prefixes, prefix)
	}
	return c
}

const blobs, results = "cas/", "ac/"

// split finds the prefix and the key of an id in one part of a cache.
func (c *Cache) split(id, part string) (prefix, key string, ok bool) {
	for _, prefix := range c.prefixes {
		if key, ok := strings.CutPrefix(id, prefix+part); ok {
			return prefix, key, true
		}
	}
	return "", "", false
}

func checkDigest(id, key string, h hash.Hash) error {
	if digest := hex.EncodeToString(h.Sum(nil)); digest != key {
		return fmt.Errorf("put %q: %w: the digest of its bytes is %s", id, blockd.ErrInvalidID, digest)
	}
	return nil
}

// Put refuses a blob that does not have its digest.
func (c *Cache) Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error {
	if _, key, ok := c.split(id, blobs); ok {
		h := c.newHash()
		h.Write(data)
		if err := checkDigest(id, key, h); err != nil {
			return err
		}
	}
	return c.store.Put(ctx, id, data, options...)
}

// Create has Commit refuse a blob that does not have its digest.
func (c *Cache) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	w, err := c.store.Create(ctx, id, options...)
	if err != nil {
		return nil, err
	}
	if _, key, ok := c.split(id, blobs); ok {
		w = (*blockd.Writer)(backend.NewWriter(&blobSink{w, id, key, c.newHash()}))
	}
	return w, nil
}

type blobSink struct {
	*blockd.Writer
	id, key string
	hash    hash.Hash
}

func (s *blobSink) Write(p []byte) (int, error) { return io.MultiWriter(s.Writer, s.hash).Write(p) }

func (s *blobSink) ReadFrom(r io.Reader) (int64, error) {
	return s.Writer.ReadFrom(io.TeeReader(r, s.hash))
}

func (s *blobSink) Commit() error {
	if err := checkDigest(s.id, s.key, s.hash); err != nil {
		return errors.Join(err, s.Close())
	}
	return s.Writer.Commit()
}

// Get always finds the empty blob, and finds a result only with all its blobs,
// which then count as just used.
func (c *Cache) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	if _, key, _ := c.split(id, blobs); key == c.empty {
		return (*blockd.Block)(backend.NewBlock(nothing{}, blockd.Info{ID: id, Tier: blockd.TierMemory, Version: 1})), nil
	}
	block, err := c.store.Get(ctx, id, options...)
	if err != nil {
		return nil, err
	}
	prefix, _, isResult := c.split(id, results)
	if !isResult {
		return block, nil
	}
	a := audit{cache: c, ctx: ctx, blobs: prefix + blobs}
	if err := a.run(block); err != nil {
		block.Close()
		return nil, fmt.Errorf("get %q: the result is incomplete: %w", id, err)
	}
	return block, nil
}

// Stat agrees with Get.
func (c *Cache) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error) {
	_, key, _ := c.split(id, blobs)
	if _, _, isResult := c.split(id, results); !isResult && key != c.empty {
		return c.store.Stat(ctx, id, options...)
	}
	block, err := c.Get(ctx, id, options...)
	if err != nil {
		return blockd.Info{}, err
	}
	return block.Info(), block.Close()
}

// nothing is the source of an empty block, which is never read.
type nothing struct{ backend.Source }

func (nothing) Close() error { return nil }
