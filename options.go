package blockd

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/cgroup"
	"github.com/blockd/blockd/internal/vfs"
	"github.com/blockd/blockd/mmapdisk"
)

// Options configure a [Store]. The zero value works.
type Options struct {
	// Memory bounds, in bytes, the blocks held in memory, their bookkeeping and
	// the buffers in flight. Zero means a quarter of the cgroup's limit (the
	// lower of memory.max and memory.high) or, without one, of RAM. The index
	// comes on top: at most 64 bytes and the id for each block.
	Memory int64
	// HeapMemory bounds the decoded values of package typed and the reservations
	// of tasks, which lie on the Go heap. Zero means half of Memory's default.
	HeapMemory int64
	// StorageFraction, from 0 to 1, is the part of Memory, and of HeapMemory, in which cached
	// data is safe from tasks. Zero means half; to let tasks have nearly all, give 0.01.
	StorageFraction float64
	// Disk bounds the bytes allocated in all of the store's directories. Zero
	// means no bound; the least is 1 MiB. A directory that is absent, or has failed
	// and is set aside until the next Open, does not count.
	Disk int64
	// MaxBlockSize, unless zero, refuses larger blocks with [ErrDiskFull]. So it bounds
	// what one upload of unknown size can evict before it fails.
	MaxBlockSize int64
	// ExtraDirs are further directories, usually on other disks, over which
	// blocks are spread.
	ExtraDirs []string
	// ForgetAbsentDirs gives up, for good, on the store's directories that are missing
	// or empty, and on their blocks. Set it for one Open after replacing a disk.
	ForgetAbsentDirs bool
	// Key, unless nil, has [KeySize] bytes and encrypts all that goes to disk. A
	// store has a key from its first block on or never; see [Rekey].
	Key []byte
	// EvictWhenFull makes a full store drop its coldest blocks instead of
	// refusing new ones.
	EvictWhenFull bool
	// Quotas bound the blocks under some prefixes. They are not stored, and may differ from one
	// Open to the next. A quota that holds too much by then is trimmed by Open if it evicts.
	Quotas []Quota
	// Compression applies to blocks as they go to disk. It may differ from one
	// Open to the next.
	Compression Compression
	// SyncEvery, if positive, calls Sync at that interval. Otherwise blocks are
	// written only when pressure, Sync or Close asks.
	SyncEvery time.Duration
	// VerifyAlways gives every read the [Verify] option.
	VerifyAlways bool
	// Logger is told of damage and of failures in the background. It is called from
	// a goroutine of its own, so it may be slow or use the store. Nil discards.
	Logger *slog.Logger
}

// KeySize is the length of Options.Key, in bytes.
const KeySize = mmapdisk.KeySize

// maxMemory is far above any machine's, and keeps sums from overflowing.
const maxMemory = 1 << 46

// Validate returns the error, if any, that [Open] would give for these options whatever the directory.
func (o Options) Validate() error { return o.check(".") }

func (o *Options) check(dir string) error {
	var problem string
	switch _, known := codecs[o.Compression]; {
	case slices.Contains(o.dirs(dir), ""):
		problem = "a directory's name is empty"
	case o.Memory < 0 || o.Memory > maxMemory:
		problem = fmt.Sprintf("Memory is %d bytes, and must be 0 to %d", o.Memory, int64(maxMemory))
	case o.HeapMemory < 0 || o.HeapMemory > maxMemory:
		problem = fmt.Sprintf("HeapMemory is %d bytes, and must be 0 to %d", o.HeapMemory, int64(maxMemory))
	case !(o.StorageFraction >= 0 && o.StorageFraction <= 1): // NaN too
		problem = fmt.Sprintf("StorageFraction is %v, and must be 0 to 1", o.StorageFraction)
	case o.Disk != 0 && o.Disk < mmapdisk.MinLimit:
		problem = fmt.Sprintf("a disk limit of %d bytes is too small: the least is 1 MiB", o.Disk)
	case o.MaxBlockSize < 0:
		problem = fmt.Sprintf("MaxBlockSize is negative: %d", o.MaxBlockSize)
	case o.Key != nil && len(o.Key) != KeySize:
		problem = fmt.Sprintf("the key has %d bytes, and must have %d", len(o.Key), KeySize)
	case o.SyncEvery < 0:
		problem = fmt.Sprintf("SyncEvery is negative: %v", o.SyncEvery)
	case !known:
		problem = fmt.Sprintf("unknown compression %q: use none, s2 or zstd", o.Compression)
	default:
		problem = quotaProblem(o.Quotas)
	}
	if problem == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalidOption, problem)
}

func (o *Options) setDefaults() {
	o.StorageFraction = cmp.Or(o.StorageFraction, 0.5)
	if o.Memory != 0 && o.HeapMemory != 0 {
		return
	}
	available := cgroup.Available()
	o.Memory = cmp.Or(o.Memory, available/4)
	o.HeapMemory = cmp.Or(o.HeapMemory, available/8)
}

func (o *Options) dirs(first string) []string { return append([]string{first}, o.ExtraDirs...) }

func (o *Options) forDisk(log *slog.Logger, env vfs.Env) mmapdisk.Options {
	return mmapdisk.Options{
		ForgetAbsent: o.ForgetAbsentDirs,
		Limit:        o.Disk, Evict: o.EvictWhenFull, Codec: codecs[o.Compression], Key: o.Key, Logger: log, Env: env,
	}
}

// Compression names a codec for blocks on disk. Blocks are compressed in
// chunks, so ranges stay cheap, and data that does not shrink is stored as is.
type Compression string

// The codecs. The empty string means CompressionNone.
const (
	CompressionNone Compression = "none"
	CompressionS2   Compression = "s2"
	CompressionZstd Compression = "zstd"
)

var codecs = map[Compression]mmapdisk.Codec{
	"": mmapdisk.None, CompressionNone: mmapdisk.None, CompressionS2: mmapdisk.S2, CompressionZstd: mmapdisk.Zstd,
}

// UnmarshalText accepts a codec's name in any letter case.
func (c *Compression) UnmarshalText(text []byte) error {
	switch name := Compression(normalize(text)); name {
	case CompressionNone, CompressionS2, CompressionZstd:
		*c = name
		return nil
	}
	return fmt.Errorf("%w: unknown compression %q: use none, s2 or zstd", ErrInvalidOption, text)
}

// Level says where a block may be kept.
type Level uint8

const (
	// MemoryAndDisk keeps a block in memory while there is room, and on disk
	// otherwise. It is the default.
	MemoryAndDisk Level = iota
	// MemoryOnly never writes a block: it is dropped under pressure and at Close.
	MemoryOnly
	// DiskOnly writes a block at once and never brings it into memory.
	DiskOnly
)

var levelNames = [...]string{MemoryAndDisk: "memory-and-disk", MemoryOnly: "memory", DiskOnly: "disk"}

// String returns "memory-and-disk", "memory" or "disk".
func (l Level) String() string {
	if int(l) < len(levelNames) {
		return levelNames[l]
	}
	return fmt.Sprintf("Level(%d)", uint8(l))
}

// MarshalText returns the level's name.
func (l Level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText accepts a level's name in any letter case.
func (l *Level) UnmarshalText(text []byte) error {
	for level, name := range levelNames {
		if name == normalize(text) {
			*l = Level(level)
			return nil
		}
	}
	return fmt.Errorf("%w: unknown level %q: use memory-and-disk, memory or disk", ErrInvalidOption, text)
}

func normalize(text []byte) string { return strings.ToLower(strings.TrimSpace(string(text))) }

// A PutOption changes how Put and Create store a block.
type PutOption func(*backend.PutOptions)

// WithLevel says where the block may be kept.
func WithLevel(level Level) PutOption {
	return func(o *backend.PutOptions) { o.Level = uint8(level) }
}

// IfAbsent fails the put with [ErrExists] if the id is taken.
func IfAbsent() PutOption {
	return func(o *backend.PutOptions) { o.IfAbsent = true }
}

// Durable makes the put return only when the block would survive a power cut.
// It cannot be combined with [MemoryOnly].
func Durable() PutOption {
	return func(o *backend.PutOptions) { o.Durable = true }
}

// WithTTL deletes the block when ttl, which must be positive, has passed since
// it was published. Time is the wall clock's, and runs on while the store is closed.
func WithTTL(ttl time.Duration) PutOption {
	return func(o *backend.PutOptions) { o.HasTTL, o.TTL = true, ttl }
}

// WithSize announces the size of a block to Create, which can then place it
// without copying, and refuse one that cannot fit before any byte is written. Writing more or
// fewer bytes is an error.
func WithSize(size int64) PutOption {
	return func(o *backend.PutOptions) { o.HasSize, o.Size = true, size }
}

// MaxReplicas is the most copies of a block that a cluster keeps on request.
const MaxReplicas = backend.MaxReplicas

// WithReplicas makes a cluster keep the block on n nodes. A store on its own takes only 1.
func WithReplicas(n int) PutOption {
	return func(o *backend.PutOptions) { o.HasReplicas, o.Replicas = true, n }
}

// A ReadOption changes how Get, View, Stat and List read.
type ReadOption func(*backend.ReadOptions)

// After makes List begin with the first id that sorts after id.
func After(id string) ReadOption {
	return func(o *backend.ReadOptions) { o.After = id }
}

// Verify makes Get and View check the checksums of whatever they read from
// disk. Without it a chunk is checked only the first time it is read.
func Verify() ReadOption {
	return func(o *backend.ReadOptions) { o.Verify = true }
}

// Stale lets Get, View and Stat on a cluster use locations that a node remembers. Such
// a read works while etcd is down, and may find a version that has since been
// replaced or deleted. A store on its own is never stale.
func Stale() ReadOption {
	return func(o *backend.ReadOptions) { o.Stale = true }
}
