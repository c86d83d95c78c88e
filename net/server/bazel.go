package server

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"strings"

	"github.com/zeebo/blake3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/bazel"
)

// A Digest is the hash function of a Bazel cache.
type Digest string

// The digests. The empty string means SHA256.
const (
	SHA256 Digest = "sha256"
	BLAKE3 Digest = "blake3"
)

var digests = map[Digest]func() hash.Hash{"": sha256.New, SHA256: sha256.New, BLAKE3: func() hash.Hash { return blake3.New() }}

// UnmarshalText accepts a digest's name in any letter case.
func (d *Digest) UnmarshalText(text []byte) error {
	name := strings.ToLower(strings.TrimSpace(string(text)))
	*d = Digest(strings.ReplaceAll(name, "-", ""))
	if digests[*d] == nil {
		return fmt.Errorf("%w: unknown digest %q: use sha256 or blake3", blockd.ErrInvalidOption, text)
	}
	return nil
}

// withBazel is a store in which the cache's calls take the place of its own.
type withBazel struct {
	Store
	cache *bazel.Cache
}

func (s withBazel) Put(ctx context.Context, id string, data []byte, options ...blockd.PutOption) error {
	return s.cache.Put(ctx, id, data, options...)
}

func (s withBazel) Create(ctx context.Context, id string, options ...blockd.PutOption) (*blockd.Writer, error) {
	return s.cache.Create(ctx, id, options...)
}

func (s withBazel) Get(ctx context.Context, id string, options ...blockd.ReadOption) (*blockd.Block, error) {
	return s.cache.Get(ctx, id, options...)
}

func (s withBazel) Stat(ctx context.Context, id string, options ...blockd.ReadOption) (blockd.Info, error) {
	return s.cache.Stat(ctx, id, options...)
}
