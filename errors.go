package blockd

import (
	"errors"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/mmapdisk"
	"github.com/blockd/blockd/unified"
)

// Errors for [errors.Is]. The store and the client wrap them with the
// operation, the id and the numbers involved.
var (
	// ErrNotFound means that no block has the id.
	ErrNotFound = errors.New("block not found")
	// ErrExists means that a put with [IfAbsent] found the id taken.
	ErrExists = errors.New("block exists")
	// ErrCorrupt means that a block's stored bytes are damaged. From then on
	// the block counts as missing, and a new put repairs it.
	ErrCorrupt = mmapdisk.ErrCorrupt
	// ErrDiskFull means that a put was refused because it could not be saved, or by its [Quota].
	ErrDiskFull = mmapdisk.ErrFull
	// ErrNoMemory means that the memory budget cannot cover a request.
	ErrNoMemory = unified.ErrNoMemory
	// ErrInvalidID means that an id breaks the rules of [CheckID].
	ErrInvalidID = backend.ErrInvalidID
	// ErrInvalidOption means that an option has a bad value or contradicts
	// another, or that a block's size is not allowed or not as announced.
	ErrInvalidOption = errors.New("invalid option")
	// ErrLocked means that another store has the directory open.
	ErrLocked = mmapdisk.ErrLocked
	// ErrClosed means that the store, client, block or writer is closed.
	ErrClosed = errors.New("already closed")
	// ErrWrongKey means that Options.Key, or the lack of one, does not fit the store.
	ErrWrongKey = mmapdisk.ErrWrongKey
	// ErrDenied means that a daemon knows no such caller, or does not allow it the call.
	ErrDenied = errors.New("access denied")
	// ErrChanged means that a client lost its connection in the middle of a
	// block, and the version that it was reading is no longer there.
	ErrChanged = errors.New("block has changed")
	// ErrUnavailable means that a client could not get an answer. A write may or
	// may not have happened.
	ErrUnavailable = errors.New("unavailable")
)

const (
	// MaxIDLength is the length of the longest id, in bytes.
	MaxIDLength = backend.MaxIDLength
	// MaxBlockSize is the size of the largest block, in bytes.
	MaxBlockSize = backend.MaxBlockSize
)

// CheckID returns an error wrapping [ErrInvalidID] unless id is 1 to
// [MaxIDLength] bytes of UTF-8 without control characters.
func CheckID(id string) error { return backend.CheckUserID(id) }
