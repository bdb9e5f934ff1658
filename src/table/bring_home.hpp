// Moving a chain's head into the home node that an erase has just emptied. Without it, three times
// as many entries of an aged table would lie on chains, a second cache miss away.
//
// One compare-and-swap of the control word both puts the copy in phase and drops the head, so no
// search finds the entry twice or not at all. The head's state must not change between the copy and
// that swap. Invariant 5 in table_core.hpp sees to it: a writer that advanced the version before
// the control word was read still has its hazard on the head, or has finished; one that advances it
// later makes the swap fail, or fails itself.
//
// Progress: wait-free. It gives up if the head is guarded or marked, or the control word changes.
#pragma once

#include <bufmap/detail/table/table_core.hpp>

namespace bufmap::detail {

// `home` is a node that this client has erased. It ends up as an entry, or free.
void bring_home(TableClient& client, Node home) noexcept;

// Ends a pending move, so that the client holds whichever node is not the entry, and returns that
// node. Recovery calls it too.
Node end_move(TableClient& client, bool published) noexcept;

}  // namespace bufmap::detail
