#include "table/reclaim.hpp"

#include <optional>

#include "table/client_record.hpp"
#include "table/search.hpp"

namespace bufmap::detail {
namespace {

HazardSlots::Hazard& hazard_of(const TableView& table, std::uint32_t slot) {
  return table.clients.hazard(slot, 0);
}

// How to unlink a chain's first marked node: which word points to it, and what must replace that.
struct Splice {
  std::optional<Node> previous;  // It is empty if the marked node is the head.
  State previous_state = {};
  Link next = kNoLink;
};

// Failure means that another client changed the chain, so the caller just looks again.
void try_splice(TableClient& client, Bucket& bucket, Control control, const Splice& splice) {
  if (!splice.previous) {
    bucket.replace_control(control, client.table.chain.with_head(control, splice.next));
    return;
  }
  // The marked node needs no guard. If it is reused it is pushed ahead of `previous`, whose link
  // therefore never names it again.
  const NodeGuard guard(client, *splice.previous);
  if (bucket.advance_version_from(control)) {
    splice.previous->replace_state(splice.previous_state,
                                   State::chained(splice.previous_state.buffer(), splice.next));
  }
}

// Unlinks marked nodes from the front, since a marked predecessor's link cannot be changed, until
// `target` is off the chain.
void unlink(TableClient& client, Bucket& bucket, Node target) {
  const TableView& table = client.table;
  for (;;) {
    const Control control = bucket.control();
    Splice splice;
    bool passed_mark = false;
    const Walk walk =
        walk_chain(table, bucket, control, [&](Node node, const Node::Contents& seen) {
          if (!passed_mark && seen.state.kind() == State::kMarked) {
            passed_mark = true;
            splice.next = seen.state.next();
          } else if (!passed_mark) {
            splice = {node, seen.state};
          }
          return table.link(node) == table.link(target);
        });
    if (must_repeat(walk, client)) {
      continue;
    }
    if (walk == Walk::kEnded) {
      return;
    }
    try_splice(client, bucket, control, splice);
  }
}

}  // namespace

NodeGuard::NodeGuard(TableClient& client, Node node) noexcept : client_(client), node_(node) {
  const Link link = client.table.link(node);
  BUFMAP_ASSERT(hazard_of(client.table, client.slot).load(relaxed) == kNoLink);
  client.record->name_guarded(link);
  hazard_of(client.table, client.slot).store(link, release);
  node.guards().fetch_add(1, seq_cst);
}

NodeGuard::~NodeGuard() {
  HazardSlots::clear(hazard_of(client_.table, client_.slot));
  // This and the load of the state in try_reclaim() are both seq_cst, so they pair with the fence
  // of a scan that may still have seen the hazard.
  node_.guards().fetch_sub(1, seq_cst);
  try_reclaim(client_.table, node_);
}

bool is_protected(const TableView& table, Node node) noexcept {
  // Pairs with the decrement in ~NodeGuard(). It is seq_cst for a table of layout version 1, where
  // another release's guard may be followed by a fence and no swap.
  if (node.guards().load(seq_cst) == 0) {
    return false;
  }
  bool named = false;
  table.clients.for_each_active([&](std::uint32_t slot) {
    named = named || HazardSlots::read(hazard_of(table, slot)) == table.link(node);
  });
  return named;
}

void clear_hazard(TableClient& client) noexcept {
  HazardSlots::clear(hazard_of(client.table, client.slot));
  fence(seq_cst);  // Pairs with the fence of a scan that may still have seen the hazard.
  try_reclaim(client.table, client.table.node(client.record->guarded.get()));
}

void try_reclaim(const TableView& table, Node node) noexcept {
  const State state = node.state();
  if (state.kind() == State::kRetired) {
    HazardSlots::begin_scan();
    if (!is_protected(table, node)) {
      node.replace_state(state, State::free());
    }
  }
}

void unlink_and_retire(TableClient& client, Bucket& bucket, Node node) noexcept {
  BUFMAP_ASSERT(node.peek_state() == State::marked(client.slot, node.peek_state().next()));
  unlink(client, bucket, node);
  bucket.advance_version();  // Clients that have read the node but not guarded it must retry.
  if (!is_protected(client.table, node)) [[likely]] {
    node.set_state(State::free());
    return;
  }
  node.set_state(State::retired(client.slot, client.record->erases.done()));
  try_reclaim(client.table, node);
}

}  // namespace bufmap::detail
