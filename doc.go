// Package blockd keeps data larger than RAM inside a hard memory limit.
//
// A [Store] holds blocks: runs of bytes, written whole and read many times. They
// live off the Go heap while there is room, move to checksummed files when there
// is not, and are read from either place without a copy. A [Task] takes working
// memory and temporary files from the same budget, so a program's cache and its sorts
// and hash tables share one limit. docs/embedding.md is the guide to that.
//
// # Promises
//
//   - Options.Memory covers blocks, buffers in flight and tasks' memory.
//   - A read gives the bytes of one version of the block, or an error.
//   - A put replaces the block at one instant, and a reader keeps what it opened.
//   - Only [MemoryOnly] blocks, expired ones and, with Options.EvictWhenFull or in
//     a [Quota] that evicts, the coldest are ever dropped.
//   - [Durable], [Store.Sync] and [Store.Close] return when the data would survive
//     a power cut.
//   - Every wait ends with its context.
//
// docs/architecture.md says how the store keeps them.
package blockd
