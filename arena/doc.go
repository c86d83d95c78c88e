// Package arena hands out memory that the garbage collector neither scans nor
// frees, and keeps the resident part of it under a limit.
//
// The arena never blocks and never evicts: when it is full it says so, and its
// caller decides who gives way. It is safe for concurrent use.
//
// # Address space is free, pages are not
//
// Memory comes from regions: private anonymous maps, several times larger than
// the limit, with more added on demand. A page of a region is in one of three
// states:
//
//	cold   free, and costs nothing: never touched, or given back to the kernel
//	warm   free, but still resident
//	used   part of a span or of a slab
//
// The limit bounds warm and used pages together. A request takes the first run
// of warm pages that fits, which needs no system call and causes no fault.
// Failing that it takes the first run of free pages of either kind, and if that
// would pass the limit, warm pages elsewhere are made cold before the caller
// can touch the new ones. So holes never make a request fail: the kernel's page
// tables do the compacting, and no byte is moved.
//
// Up to 4 MiB of single warm pages are kept on a stack, which serves requests for
// one page. They rejoin their runs before any page is made cold or a cold one is taken.
//
// # Sizes
//
// Requests of up to eight pages are rounded to one of eight classes for each
// doubling, and larger ones to whole pages, so that from 64 bytes up less than
// an eighth is lost. A size that is a whole number of pages is a run of its own.
// Any other shares a slab: the shortest run that its class divides exactly. A
// slab's pages are free again, for any size, when its last span is.
//
// # Larger kernel pages
//
// A page is 4 KiB on every host. Where the kernel's are larger, as on some arm64
// hosts, runs and slabs share them, so the size classes waste no more than
// elsewhere. A kernel page counts as used while any part of it is, and is given
// back only as a whole. So there, holes smaller than that do count against the limit.
//
// # Huge pages
//
// The first touch of a huge page makes all of it resident, so all of it is
// counted, the unused part as warm. Before part of one is given back it is
// marked as unfit for huge pages, or the kernel would soon fill it in again. The
// mark is lifted once the whole of it is cold.
//
// # Checked builds
//
// Under the race detector or the build tag "checked", a double free panics,
// freed bytes are overwritten with 0xdb, and a write to them panics when they
// are next handed out or given back. The race detector is blind to mapped
// memory, so under it the regions come from the Go heap.
package arena
