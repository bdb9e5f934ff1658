// The table's calls, when it is full and has been through much churn.
#include <bufmap/table.hpp>

#include <vector>

#include "count.hpp"

namespace bufmap::budgets {
namespace {

class TableInC {
 public:
  static constexpr const char* kApi = "C";

  explicit TableInC(const Placed<Table>& table) {
    succeed(bufmap_attach(table.memory.data(), table.memory.size(), &client_));
  }
  TableInC(const TableInC&) = delete;
  TableInC& operator=(const TableInC&) = delete;
  ~TableInC() { bufmap_detach(client_); }

  BufferId lookup(const Tag& tag) { return bufmap_lookup(client_, &tag); }
  BufferId hint(const Tag& tag) { return bufmap_lookup_hint(client_, &tag); }
  bool insert(const Tag& tag, BufferId id) {
    return bufmap_insert(client_, &tag, id) == BUFMAP_NONE;
  }
  BufferId erase(const Tag& tag) { return bufmap_erase(client_, &tag); }

 private:
  bufmap_client* client_ = nullptr;
};

class TableInCpp {
 public:
  static constexpr const char* kApi = "C++";

  explicit TableInCpp(const Placed<Table>& table) : client_(*table.handle.attach()) {}

  BufferId lookup(const Tag& tag) { return client_.lookup(tag).value_or(BUFMAP_NONE); }
  [[gnu::always_inline]] BufferId hint(const Tag& tag) {
    return client_.lookup_hint(tag).value_or(BUFMAP_NONE);
  }
  bool insert(const Tag& tag, BufferId id) { return !client_.insert(tag, id)->has_value(); }
  BufferId erase(const Tag& tag) { return client_.erase(tag).value_or(BUFMAP_NONE); }

 private:
  Table::Client client_;
};

template <class Api>
void count_table_through() {
  // Erasing the entries of one count leaves it three quarters full.
  constexpr std::size_t kEntries = 4 * kInstructions.calls;
  const Placed<Table> placed({.capacity = kEntries, .max_clients = kMaxClients});
  Api table(placed);
  const auto id = [](std::size_t i) { return static_cast<BufferId>(i); };

  std::vector<Tag> present(kEntries), absent(kInstructions.calls);
  std::size_t next = 0;
  for (Random random; next < 8 * kEntries; ++next) {
    const std::size_t i = next < kEntries ? next : random.below(kEntries);
    expect(next < kEntries || table.erase(present[i]) == id(i));
    present[i] = tag_of(next);
    expect(table.insert(present[i], id(i)));
  }
  for (Tag& tag : absent) {
    tag = tag_of(next++);
  }

  const Tag* old = present.data();
  const Tag* fresh = absent.data();
  std::size_t wrong_hints = 0;
  count("table lookup", Api::kApi,
        [&table, old, id](std::size_t i) { expect(table.lookup(old[i]) == id(i)); });
  count("table lookup, absent", Api::kApi,
        [&table, fresh](std::size_t i) { expect(table.lookup(fresh[i]) == BUFMAP_NONE); });
  count("table hint", Api::kApi, [&table, &wrong_hints, old, id](std::size_t i) {
    if (table.hint(old[i]) != id(i)) [[unlikely]] {
      ++wrong_hints;
    }
  });
  count("table hint, absent", Api::kApi, [&table, &wrong_hints, fresh](std::size_t i) {
    if (table.hint(fresh[i]) != BUFMAP_NONE) [[unlikely]] {
      ++wrong_hints;
    }
  });
  expect(wrong_hints < kInstructions.calls / 100);
  count("table erase", Api::kApi,
        [&table, old, id](std::size_t i) { expect(table.erase(old[i]) == id(i)); });
  count("table insert", Api::kApi,
        [&table, fresh, id](std::size_t i) { expect(table.insert(fresh[i], id(i))); });
}

}  // namespace

void count_table() {
  count_table_through<TableInC>();
  count_table_through<TableInCpp>();
}

}  // namespace bufmap::budgets
