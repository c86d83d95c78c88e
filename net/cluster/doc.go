// Package cluster makes a store one node of many. Any node answers any call, with
// the promises of a single store. docs/cluster.md is the operator's guide.
//
// There is no master. etcd holds the members, as leases, and the catalogue: for
// each id, its generation and the nodes that hold it. Bytes never pass through it.
//
// # A put
//
//  1. Take a generation, which no other put will ever have.
//  2. Write the replicas, as hidden blocks named by the id and the generation.
//  3. Commit the entry. That is the instant at which the block is replaced.
//  4. Send the holders a note. They keep it in their journals, and delete the replicas
//     of the entry that was there before.
//
// A read looks up the entry and then opens that generation on a holder. So a node
// that returns with old replicas cannot bring anything back. Nodes serve each other
// from their own stores only, so no request can go round in a circle.
//
// # Garbage
//
// Each node compares its replicas with the catalogue from time to time. One that
// is not in it is garbage only if its put is over. A generation tells: it is the
// number of the writer's session, and a count. Each member publishes the count below
// which all its puts have ended, and a session whose lease is gone can commit nothing.
// A commit whose answer was lost could still land, so its sender first moves a fence
// that the commit depends on.
//
// # Repair
//
// The first live holder of a block is its steward. It finds in its own journal the blocks
// with too few or too many holders, and asks nodes to pull or drop them. The member with
// the oldest session leads: it goes through the whole catalogue at leisure, for what has no
// steward. Every change to an entry depends on the revision that was read, so two that
// both think a block is theirs do no harm.
//
// # Recovery
//
// Every transaction depends on etcd still having what the node has seen there. If it has not,
// the nodes can rebuild the catalogue:
//
//  1. One marks the cluster as recovering, which ends all sessions.
//  2. Each enters itself as present, and the nodes that it remembers as awaited.
//  3. When none is awaited, the first by name merges their journals and replicas, in id
//     order, with what etcd has. It saves its place with each batch of entries.
//  4. It opens the cluster in a new era, whose stamps lie above all earlier ones.
package cluster
