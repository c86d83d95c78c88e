package blockd

import "time"

// Info describes one version of a block.
type Info struct {
	ID   string `json:"id"`
	Size int64  `json:"size"`
	Tier Tier   `json:"tier"`
	// Level is the level that the block was put with.
	Level Level `json:"level"`
	// Version changes with every put and is never reused, even after a crash.
	// It is the block's ETag over HTTP.
	Version uint64 `json:"version,string"`
	// Expires is zero unless the block was put [WithTTL], or under a [Quota] that has a TTL.
	Expires time.Time `json:"expires,omitzero"`
	// Nodes names, in a cluster, the members that hold the block.
	Nodes []string `json:"nodes,omitzero"`
}

// Tier says where a read of a block is served from.
type Tier string

// The tiers. A block that is in both places is in TierMemory.
const (
	TierMemory Tier = "memory"
	TierDisk   Tier = "disk"
)
