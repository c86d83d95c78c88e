package backend

import "context"

// TempChunk is the unit in which a temporary file is written and verified. One whose size
// is a multiple of it keeps none of its bytes on the heap.
const TempChunk = 16 << 10

type (
	spillingKey struct{}
	makingDoKey struct{}
)

// Spilling returns the context of a spill. Its requests for memory cause no further spills,
// and its temporary files begin on disk.
func Spilling(ctx context.Context) context.Context {
	return context.WithValue(ctx, spillingKey{}, true)
}

// IsSpilling reports whether ctx comes from [Spilling].
func IsSpilling(ctx context.Context) bool { return ctx.Value(spillingKey{}) != nil }

// MakingDo returns a context for requests that could do with less memory. They fail
// where others would wait for a task that cannot be asked to spill.
func MakingDo(ctx context.Context) context.Context {
	return context.WithValue(ctx, makingDoKey{}, true)
}

// IsMakingDo reports whether ctx comes from [MakingDo].
func IsMakingDo(ctx context.Context) bool { return ctx.Value(makingDoKey{}) != nil }
