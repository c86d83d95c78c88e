// Package index says where each block is, and who reads or writes it.
//
// It lives outside the Go heap, so the collector's work does not grow with the
// number of blocks, and takes at most 64 bytes plus the id for each. It is
// safe for concurrent use.
//
// # Structure
//
// Every id has one entry: 36 bytes followed by the id, in a pool where it is
// named by a 32-bit ref. Three structures hold refs:
//
//	table    finds an id. Ids are hashed over 256 shards, each with a table and a lock.
//	backlog  has a shard's new ids, about a thousand at most, in no order.
//	tree     orders all other ids. [Index.Load] builds it in one go.
//
// Order is of use only to a scan, so a new id waits in its backlog, and one that is
// deleted from there never enters the tree. Ids move to the tree in batches: when a
// backlog is full, and a few thousand at each [Index.Scan], which searches the rest
// where they are. So no call pays for more than a bounded part of the work.
//
// # Size
//
// The size follows the number of blocks down as well as up. Tables shrink, nodes
// stay nearly half full, and a deleted entry's slot goes to the next id of the
// same length. When a length has more vacant slots than a new slab would bring,
// whoever deleted last moves the entries out of one slab, whose pages then return
// to the kernel. Nodes move in the same way. A locked entry moves when it is
// unlocked, and holds up its slab until then.
//
// On top of the bytes for each block come up to 8 MiB, mostly of idle pages, and
// the rounding of slabs: for a length that n ids have, two pages and the room of
// about 3√n more ids.
//
// # Expiry
//
// A table that holds blocks with an expiry keeps the earliest for each section of
// about 16 ids, in a tree of minima, and one more such tree spans the shards. So
// [Index.Expired] goes straight to the sections that have something due.
//
// # Writers and readers
//
// An id has at most one [Writer], whether or not it names a block: an absent id
// gets an entry that readers ignore. The write lock is a bit in the entry, so it
// may be held across disk I/O. Readers never wait for it. They see the block as
// it was before a [Writer.Set] or as it is after.
//
// A reader keeps a block's bytes alive by pinning its [Copy]. The index holds one
// pin while a copy is attached to an id, and new pins come only from the index
// or from someone who has one, so whoever drops the last may free the copy.
//
// # Locks
//
// The tree, each shard, each zone and the pool have a lock, and package
// internal/lockorder states their order. A shard's lock guards its table, its backlog and the first
// 36 bytes of its entries; ids never change, and are read under any lock that keeps
// their entry from being freed. A move, to another slot or into the tree, holds
// both the tree's lock and the shard's.
//
// Ordering an id costs more than the rest of entering it, so writers do that side by
// side. They share the tree's lock, as scans do, and lock one zone of its two lowest
// levels at a time. A removal, a move to another slot and a change further up have
// the tree to themselves.
package index
