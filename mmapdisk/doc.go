// Package mmapdisk keeps blocks in append-only, checksummed segment files and
// reads them through memory maps. docs/format.md describes the files.
//
// It has no index. A write returns the [Loc] of its record, Open reports the
// records that it finds, and the caller remembers which belongs to which id.
//
// # Records
//
// A record is live or dead, and a mark in the record's own file says which.
// Only a file that refuses its marks has them in a list beside it.
// There are no tombstones, so losing one file cannot bring back a block that
// lies in another, and deleting needs no space. A replaced record stays live
// until its successor has been synced; if a crash leaves both, the higher
// version wins. A record's bytes are never changed once written, because the
// kernel may still be sending them. Space comes back by unlinking a segment in
// which nothing is live, and compaction brings that about by replacing the last
// live records with copies.
//
// # Segments
//
// Small records share a segment. A large or streamed one has a segment to itself.
// The table named transitions, in segment_state.go, has the states that a segment
// goes through, and who moves it on.
//
// # Space
//
// [Disk.Reserve] promises room in files that are already allocated, so a write
// that holds a reservation succeeds on a filesystem that has filled up since.
// Enough room to compact one segment is never promised to anyone.
//
// A snapshot for a backup keeps files, but not their segments from being emptied. A writer
// that needs the room of such a file waits a little, and then ends the snapshot.
//
// # Parts
//
// A [Disk] is a front for these parts, each of which calls only those below it:
//
//	tidier     removes files and allocates spares in the background
//	reclaimer  compacts and evicts, and empties segments that are suspect
//	scrubber   looks for damage that no read would find
//	grouper    writes and syncs the small, durable records of many callers at once
//	appender   writes records
//	allocator  creates and extends segment files
//	membership knows which directories belong to the disk
//	sealer     gives full segments their tables
//	syncer     makes what was written durable
//	remover    unlinks retired segments
//	marker     ends records, and writes their marks
//	ledger     lists directories and segments, with their states and accounts
//	files      bounds descriptors, mappings and system calls
//
// One call runs upward: a [Writer] from [Disk.Create] asks the reclaimer for room. The
// reclaimer and the scrubber also call the [Owner], which may call the Disk. Beside the
// parts stands the watchman, which sets aside the directories that hang.
//
// # Locks
//
// The ledger's mutex guards the bookkeeping of all parts, and readers do not take
// it. Package internal/lockorder states the order of all locks.
package mmapdisk
