// Getting a marked node off its chain and back to free, under hazard pointers (invariant 5 in
// table_core.hpp).
//
// There is no list of retired nodes. Whoever retires a node frees it at once unless a hazard names
// it, and whoever clears a hazard frees the node if it has been retired meanwhile. Each orders
// its store before its look at the other's, so at least one of them does; the compare-and-swap from
// a word that never recurs lets at most one.
//
// Each bucket counts the guards on its nodes, and the hazards are read only when that count is not
// zero. So the cost does not grow with the clients. A client that dies holding a guard leaves the
// count too high, which costs that bucket's nodes a scan and nothing else.
#pragma once

#include <bufmap/detail/table/table_core.hpp>

#include "table/client_record.hpp"

namespace bufmap::detail {

// The client's one hazard pointer. It protects a node once the caller has then swapped the control
// word under which the node is on its chain. That swap publishes the hazard to whoever reads or
// changes the word later, and fails if the node has left.
class NodeGuard {
 public:
  NodeGuard(TableClient& client, Node node) noexcept;
  NodeGuard(const NodeGuard&) = delete;
  NodeGuard& operator=(const NodeGuard&) = delete;
  ~NodeGuard();

 private:
  TableClient& client_;
  Node node_;
};

// Says whether a hazard names the node. It sees each guard whose swap of the chain's control word
// the caller has seen.
bool is_protected(const TableView& table, Node node) noexcept;

// Ends a pending insert whose node was never published, and frees the node. Recovery calls it too.
BUFMAP_INLINE void abandon_insert(TableClient& client, Node node) noexcept {
  // The state must name this client again before the record stops showing the insert as pending.
  node.set_state(State::claimed(client.slot));
  client.record->count_retry();
  client.record->inserts.cancel();
  node.set_state(State::free());
}

// Clears a dead client's hazard, and frees the node that it named if nothing else protects it.
void clear_hazard(TableClient& client) noexcept;

// Frees the node if it is retired and no hazard names it. Anyone may call it at any time.
void try_reclaim(const TableView& table, Node node) noexcept;

// Unlinks and retires a node that this client marked in `bucket`'s chain. Recovery may repeat it.
void unlink_and_retire(TableClient& client, Bucket& bucket, Node node) noexcept;

}  // namespace bufmap::detail
