// Package lockorder states the order of all of blockd's locks, and asserts it in
// builds with the tag "checked". In other builds it costs nothing.
//
// A goroutine may wait for a lock only if every lock that it holds comes earlier in
// the list of ranks. Trying a lock without waiting is always allowed, which is how
// a batch comes to hold many ids. Turns, which are locks whose waiters can give up,
// are ranked like mutexes, and so are the waits for memory and for room on disk.
//
// The store's gate has no rank: calls only ever try it, and Close waits for it
// while it holds nothing.
package lockorder

// HoldsNone asserts that the calling goroutine holds no lock that has a rank.
func HoldsNone() { MayWait(outermost) }

const outermost Rank = 1

// A Rank is a lock's place in the order.
type Rank uint8

// Leaf is the last rank, and that of a [Mutex] that was given no other. No lock is
// waited for under a leaf.
const Leaf Rank = 0

// The ranks, outermost first.
const (
	// Sorter guards a sorter's runs and batches, across the calls that read and close runs.
	Sorter Rank = iota + 1
	// Upload guards the room that a native put's bytes land in. The goroutine that
	// holds it also sends replies, and so closes blocks, which may be a cluster's.
	Upload
	// Reconcile is the turn to compare a node's replicas with the catalogue.
	Reconcile
	// Repair is held while a node brings one id to its number of replicas.
	Repair
	// Replica is a node's sole right to add or drop its replica of one id. It is held
	// while that replica is copied.
	Replica
	// NotesMerge and NotesFlush are the turns to merge the runs of a node's journal, and to
	// write a new one. NotesSheets keeps the deletes of a merge apart from readers.
	NotesMerge
	NotesFlush
	NotesSheets
	// Holders guards the replicas that a cluster's block has open, while it opens another.
	Holders
	// Peers guards a node's clients of other nodes, while it closes them.
	Peers
	// ClientWindow guards what a client's block has read ahead, while it reads more.
	ClientWindow
	// ClientHandle guards the note of where the daemon keeps a client's block open.
	ClientHandle
	// ClientDial guards a client's attempt to connect to one daemon.
	ClientDial

	// SparkExecutor is the sole right to change one executor's registration. It is
	// held while the store writes that.
	SparkExecutor
	// SparkFiles is one of the slots for system calls on the executors' files.
	SparkFiles
	// SparkIndex guards a shard of the cache of shuffle indexes, also while the shard
	// asks the store for its memory.
	SparkIndex

	// Temp is held to write to a temporary file, and to move it to disk.
	Temp

	// Resize is the turn to change a budget.
	Resize
	// Memory is the wait in a budget's line. Whoever is first in line evicts, and so
	// takes nearly every lock below.
	Memory
	// Reclaim is the turn to compact or evict segments, and so the wait for room on disk.
	Reclaim
	// Spill is one of the slots for batches that leave memory or are saved by a Sync.
	Spill
	// Victims is held to choose the blocks of an eviction, and never across a write.
	Victims
	// Journal is the turn to write what Syncs must know after a restart.
	Journal
	// Tombstones is the turn to record the deletes that an absent directory misses.
	Tombstones
	// ID is the sole right to change one id. It is held while that id is written.
	ID

	// Members guards the list of a disk's directories, across the writes that change it.
	Members
	// Group is the lead in writing and syncing a group of small, durable records.
	Group
	// Batch is one of the buffers in which records are staged.
	Batch
	// Append is a directory's turn to append to its active segment.
	Append
	// Grow is the turn to allocate a spare segment.
	Grow
	// Flush is the lead in a shared call: writing marks, or syncing a file or a directory.
	// The wait for segments to be sealed ranks here too, since sealing takes that lead.
	Flush
	// Removal is the wait for a segment's unlink to return, by one who would write to its file.
	Removal
	// LastChunk guards the chunk that a reader has decoded last.
	LastChunk
	// FileCall is one of the slots for system calls on segment files.
	FileCall
	// LockFile guards the file that a directory is locked by, while that is made.
	LockFile
	// Deletion keeps a delete from being recorded before the disk has heard of it.
	Deletion

	// Disk guards the bookkeeping of package mmapdisk. From here on, no lock is held
	// across a call on a file.
	Disk
	// Task guards a task's consumers and what they hold.
	Task
	// Values guards the table of decoded values.
	Values
	// Loan orders the changes of the arena's limit.
	Loan
	// Unsaved guards the list of blocks that have yet to be written.
	Unsaved
	// Policy guards the queues of package evict.
	Policy
	// IndexTree guards the order of the ids.
	IndexTree
	// IndexShard guards one of the index's tables, and the entries in it.
	IndexShard
	// IndexZone guards a part of the tree's two lowest levels, while the tree's lock is shared.
	IndexZone
	// IndexPool guards the memory that entries lie in.
	IndexPool
)
