package backend

import (
	"context"
	"io"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/flight"
	"github.com/blockd/blockd/internal/forgotten"
	"github.com/blockd/blockd/internal/heappool"
	"github.com/blockd/blockd/internal/verdict"
)

// An id that begins with one of these is hidden. It is not listed or counted
// among users' blocks, and only a call that is [Inside] may name it.
const (
	// Kept blocks last like any other, but are never evicted from disk.
	Kept = "\x01"
	// Scratch blocks are gone after Close or a crash.
	Scratch = "\x02"
	// Replica blocks are a cluster's, and are kept just as users' are.
	Replica = "\x05"
)

// A Loss says how a block went unasked.
type Loss uint8

// The losses.
const (
	Evicted Loss = iota
	Damaged
)

// FirstVisible sorts after every hidden id and before every other.
const FirstVisible = "\x1f"

// IsHidden reports whether an id or a prefix is hidden.
func IsHidden[T string | []byte](id T) bool { return len(id) > 0 && id[0] < ' ' }

// IsKept reports whether id is that of lasting state, whose reads and writes no figure counts.
func IsKept(id string) bool { return len(id) > 0 && id[0] == Kept[0] }

// IsData reports whether id is that of a user's block or of a replica. All else is
// the store's own, and is neither counted nor evicted from disk.
func IsData[T string | []byte](id T) bool { return !IsHidden(id) || id[0] == Replica[0] }

// ReplicaID names one generation of a cluster's block. It sorts as id does, which
// has no zero byte.
func ReplicaID(id string, generation uint64) string {
	return Replica + id + "\x00" + strconv.FormatUint(generation, 16)
}

// ParseReplicaID undoes [ReplicaID]. Any other id comes back as it is, with no generation.
func ParseReplicaID(replica string) (id string, generation uint64) {
	rest, ok := strings.CutPrefix(replica, Replica)
	if !ok {
		return replica, 0
	}
	id, digits, _ := strings.Cut(rest, "\x00")
	generation, _ = strconv.ParseUint(digits, 16, 64)
	return id, generation
}

// Shown returns the id by which users know a block: for a replica, that of the cluster's.
func Shown(id string) string {
	id, _ = ParseReplicaID(id)
	return id
}

type insideKey struct{}

// Inside returns a context with which calls on a store may name hidden ids.
func Inside(ctx context.Context) context.Context { return context.WithValue(ctx, insideKey{}, true) }

// IsInside reports whether ctx comes from [Inside].
func IsInside(ctx context.Context) bool { return ctx.Value(insideKey{}) != nil }

// Internals are the parts of a store that blockd's other packages need.
type Internals struct {
	Heap    *heappool.Pool
	Values  Values
	Pages   Pages
	Flights flight.Group
	Memory  Budget
	// Forgotten logs the handles that are collected before they are closed.
	Forgotten forgotten.Reporter
	// Replicas counts the blocks of that kind.
	Replicas atomic.Int64
	// Lost, if set, is told of each Replica that goes unasked. It must not wait.
	Lost atomic.Pointer[func(id string, how Loss)]
	// SendBackup answers the request of a backup's receiver.
	SendBackup func(ctx context.Context, request io.Reader, to io.Writer) error
	// QuotaTTL returns the time to live that an id's quota gives it, or zero.
	QuotaTTL func(id string) time.Duration
	// Losses has the versions that may have been lost.
	Losses *verdict.Log
}

// A Handle is embedded in blockd.Store. It has nothing exported, so it adds
// nothing to the store's API.
type Handle struct{ internals Internals }

func (h *Handle) open() *Internals { return &h.internals }

// Of returns the internals of a *blockd.Store.
func Of(store interface{ open() *Internals }) *Internals { return store.open() }
