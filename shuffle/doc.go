// Package shuffle sorts, combines and partitions more records than fit in
// memory, within the budget of a [blockd.Store].
//
// A [Sorter] sorts records by key. A [Shuffle] carries records from map tasks
// to the readers of their partitions. docs/embedding.md is the guide.
//
// # How a sorter works
//
//	Add ─► (table) ─► batch ─► batch ─► … ── asked to spill ──► jobs ─► runs
//	                             │                                        │
//	Sorted ◄─ parts ◄────────────┴───────────────── merge ◄───────────────┘
//
// Add appends to a batch, which is small enough to be sorted in a core's cache:
// by radix on a few cached bytes of each key, going deeper only where they tie.
// When any task asks for memory back, the batches are divided among jobs, one
// for each core. A job sorts its batches and merges them into a run, which lies
// in temporary files. Add carries on as soon as the first job is done.
//
// With a combiner, each full batch is folded into a hash table and used again. The
// table's pages become batches when memory runs out. One that finds too few of its
// keys ends early, and many records go without one before the next is tried.
//
// Sorted merges the runs and the batches that are left. If the runs are too many
// to read at once, some neighbours are merged into one first. Every merge is the
// same tournament, in which the older source wins a tie and the combiner is
// applied. That is why equal keys keep their order.
//
// Order in the input saves work at each step. A batch that came in order is not
// sorted, and one in reverse is only turned round. A run that does not overlap
// the one before it is joined to that. And a source that keeps winning the
// tournament has its records copied in stretches, without matches.
package shuffle
