// Attaching, detaching, and finishing what a dead client left half done.
//
// Recovery acts as the dead client, in its slot and under its name, by steps that the client itself
// could have taken. So a death during recovery leaves nothing that recovery does not already
// handle.
#include <bufmap/table.hpp>

#include "table/admission.hpp"
#include "table/bare_table.hpp"
#include "table/bring_home.hpp"
#include "table/hint_upkeep.hpp"
#include "table/reclaim.hpp"
#include "table/search.hpp"

namespace bufmap {
namespace detail {
namespace {

TableClient client_in(const TableView& table, std::uint32_t slot) {
  return {table, &table.records[slot], slot};
}

bool is_on_chain(TableClient& client, Node target) {
  const TableView& table = client.table;
  const Bucket& bucket = table.bucket_of(target.read().key);
  Walk walk{};
  do {
    walk = walk_chain(table, bucket, bucket.control(), [&](Node node, const Node::Contents&) {
      return table.link(node) == table.link(target);
    });
  } while (must_repeat(walk, client));
  return walk == Walk::kStopped;
}

// No other client touches an unpublished node, so any state but the two that this one gave it
// proves that it was published. The state is read last, because if it is unchanged then, it was
// also unchanged when the search missed the node.
bool was_published(TableClient& client, Node node) {
  const State pending{client.record->pending_state.get()};
  if (node.state().held_by(client.slot)) {
    return false;
  }
  const bool in_table = pending.is_home() ? pending.in_phase(node.host().control(), node.index())
                                          : is_on_chain(client, node);
  return in_table || node.state() != pending;
}

void resolve_pending(TableClient& client, Node node) {
  TableClientRecord& record = *client.record;
  if (record.inserts.pending()) {
    was_published(client, node) ? record.inserts.commit() : abandon_insert(client, node);
  }
  if (record.erases.pending()) {
    node.state().held_by(client.slot) ? record.erases.commit() : record.erases.cancel();
  }
  if (record.moves.pending()) {
    end_move(client, was_published(client, node));
  }
}

void release_node(TableClient& client, Node node) {
  const State state = node.state();
  if (!state.held_by(client.slot)) {
    try_reclaim(client.table, node);
  } else if (state.kind() == State::kMarked) {
    unlink_and_retire(client, client.table.bucket_of(node.read().key), node);
  } else {
    node.set_state(State::free());
  }
}

void repair(const TableView& table, std::uint32_t slot) {
  TableClient client = client_in(table, slot);
  HintWriter::recover(client);
  if (client.record->replaces.pending()) {
    client.record->replaces.commit();
  }
  const Link link = client.record->node.get();
  // The order matters: resolving an insert relies on the old hazard, and unlinking sets a new one.
  if (table.has_node(link)) {
    resolve_pending(client, table.node(link));
  }
  if (const Link guarded = client.record->guarded.get(); table.has_node(guarded)) {
    clear_hazard(client);
    release_node(client, table.node(guarded));  // A move leaves the client holding it.
  }
  if (table.has_node(link)) {
    release_node(client, table.node(link));
  }
  return_all_credit(client);
}

}  // namespace

BareClient::BareClient(const BareTable& table, std::uint32_t slot) noexcept
    : core_(client_in(table.view_, slot)) {
  core_.table.clients.activate(slot);
  core_.table.brings_home = true;  // No release that left the version alone shares a pool with us.
}

void BareClient::repair() noexcept { detail::repair(core_.table, core_.slot); }
void BareClient::leave() noexcept { return_all_credit(core_); }

}  // namespace detail

Result<Table::Client> Table::attach() const noexcept {
  Result<detail::ClientSlot> slot = view_.clients.claim([&] { return recover(); });
  if (!slot) {
    return slot.status();
  }
  view_.clients.activate(slot->index());
  const detail::TableClient core = detail::client_in(view_, slot->index());
  return Client(core, std::move(*slot));
}

std::size_t Table::recover() const noexcept {
  return view_.clients.recover([&](std::uint32_t dead) { detail::repair(view_, dead); });
}

Table::Client::~Client() {
  if (slot_.is_ours()) {
    detail::return_all_credit(core_);
  }
}

}  // namespace bufmap
