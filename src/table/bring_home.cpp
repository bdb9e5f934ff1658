#include "table/bring_home.hpp"

#include "table/client_record.hpp"
#include "table/reclaim.hpp"

namespace bufmap::detail {

[[gnu::flatten]] void bring_home(TableClient& client, Node home) noexcept {
  const TableView& table = client.table;
  Bucket& bucket = home.host();
  Control seen = bucket.control();
  const Link link = table.chain.head(seen);
  if (!table.has_node(link) || is_protected(table, table.node(link))) {
    return home.set_state(State::free());
  }
  auto [key, chained] = table.node(link).read();
  if (chained.kind() != State::kChained) {
    return home.set_state(State::free());
  }

  TableClientRecord& record = *client.record;
  State copy = State::home(chained.buffer(), seen, home.index());
  record.name_guarded(link);
  record.pending_state.set(copy.bits);
  record.moves.begin();
  home.write_key(key);
  home.set_state(copy);
  Control moved = table.chain.with_head(seen.flipped(home.index()), chained.next());
  end_move(client, bucket.replace_control(seen, moved.next_version())).set_state(State::free());
}

Node end_move(TableClient& client, bool published) noexcept {
  TableClientRecord& record = *client.record;
  Node spare = client.table.node(published ? record.guarded.get() : record.node.get());
  // The state must name this client before the record stops showing the move as pending.
  spare.set_state(State::erased(client.slot));
  record.moves.commit();
  return spare;
}

}  // namespace bufmap::detail
