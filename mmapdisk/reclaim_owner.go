package mmapdisk

import "context"

// An Owner holds the Locs of a disk's records, and so has a say in moving them.
type Owner interface {
	// Claim locks an id against writers. If wait is false and the id is locked,
	// it returns nil. The disk holds no other claim when it waits.
	Claim(ctx context.Context, id []byte, wait bool) (Claim, error)
	// Sweep forgets and deletes every record for which damaged returns true.
	// Damage can destroy ids, so there is no quicker way to name them.
	Sweep(ctx context.Context, damaged func(Loc) bool) error
}

// A Claim is the lock on one id.
type Claim interface {
	// Loc returns the id's current record, or zero.
	Loc() Loc
	// Moved makes a copy the current record.
	Moved(to Loc)
	// Evict forgets and deletes the current record, or returns false if it must
	// be kept. While the disk is open, it does not ask about that record again.
	Evict() bool
	Release()
}
