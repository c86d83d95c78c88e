// Package runs serves and collects the map outputs that Spark's plugin keeps as blocks.
//
// A run is one life of a driver. Its name is "blockd-" and 32 random hex digits, and
// the plugin writes these blocks for it:
//
//	spark/runs/RUN          the mark, which the driver rewrites every few seconds
//	spark/runs/RUN/pulse    rewritten in its place, in memory, while the disks are full
//	spark/RUN/SHUFFLE/MAP   the output of one attempt of a map task
//
// The mark is JSON; see [Mark]. An output is "BSO", a version byte, the number of
// partitions as a uint32, an int64 offset into the data for each partition and one for
// the end, and then the data. Numbers are big-endian.
//
// The prefix is an ordinary one, and the Spark port knows nothing of users' rights. So
// nothing is served or deleted but under a name of that form that has a valid mark.
//
// A run's lease ends when its mark and its pulse have stayed the same for as long as the
// mark says. Only time in which the collector ran and could see them counts. So no clocks
// are compared, and an outage of ours costs no driver its data.
package runs
