// Package evict names the blocks that should leave memory, and those on disk
// that should come back. It holds no block and enforces no limit: its owner
// says what came and went, and asks for victims when it needs room.
//
// # Queues
//
// A new or reloaded block enters the window. The rest of memory is main, made
// of probation and protected. A hit in main earns protection, and protected
// overflows into probation at half of main. The queues run through a [Node] in
// each block, so the Go heap holds nothing for a block, and under 8 MiB in all.
//
// A hit only stamps its node, without a lock. The queues catch up when a
// stamped node reaches an old end: it goes round again instead of leaving.
// Time is counted in uses that were not hits, so that hits write nothing shared.
//
// # Contests
//
// While the window is over its share and main is full, the window's oldest
// block, the candidate, contests main's oldest, the incumbent, and the loser is
// the victim. The candidate's gap runs from its last use before it came back
// until now, weighted by its size against the incumbent's.
//
//  1. A candidate with no earlier use loses, so a scan passes through the window.
//  2. If the gap is shorter than the incumbent has been idle, the candidate wins.
//  3. If it is over 8 times as long, the candidate loses.
//  4. Otherwise ristretto says which was used more.
//
// Ristretto is only asked for its opinion, and the policy is not locked while it
// answers. An event that it drops can make a choice worse, but cannot lose a block
// or miscount a byte.
//
// The window's share moves toward whichever side only just lost blocks that were wanted again.
//
// A block found pinned is parked outside the queues, and tried again later.
//
// # Reloads
//
// A reload costs a copy and a spill, and under random reads or in a long loop
// it gains nothing. So [Policy.Miss] tests whether disk reads differ from random
// ones, and advises a reload when
//
//   - memory has room to spare and the block has been used before,
//   - the block was used three times in quick succession,
//   - blocks read from disk are, of late, soon read again,
//   - gaps repeat, and this one is shorter than the incumbent has been idle,
//   - they do not, and new blocks have of late outnumbered such reloads, or
//   - the incumbent has been idle for longer than chance explains.
package evict
