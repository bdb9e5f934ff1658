#include "formats/table_checks.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <set>

#include "support/printers.hpp"

namespace bufmap::test::sample {
namespace {

// No sample has a tag in this tablespace.
constexpr Tag new_tag(std::uint32_t i) { return {99, 1, 1 + i % 3, 0, i / 3}; }

// The segment's bytes, but for the table's. A later layout is larger, and must stay in its region.
std::vector<std::byte> all_but_the_table(const Segment& segment) {
  const Memory all = segment.memory(), table = *segment.find("table");
  std::vector<std::byte> bytes(all.begin(), all.end());
  std::fill_n(bytes.begin() + (table.data() - all.data()), table.size(), std::byte{0});
  return bytes;
}

void expect_entries(const Table& table, const Entries& entries) {
  Table::Client client = *table.attach();
  std::vector<Tag> tags;
  std::multiset<BufferId> ids, visited;
  for (const Entry& entry : entries) {
    tags.push_back(entry.tag);
    ids.insert(entry.id);
  }
  std::vector<BufferId> found(tags.size()), hints(tags.size());
  ASSERT_EQ(client.lookup_batch(tags, found), Status::ok);
  ASSERT_EQ(client.lookup_hint_batch(tags, hints), Status::ok);
  std::size_t wrong_hints = 0, wrong_batch_hints = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    EXPECT_EQ(client.lookup(tags[i]), entries[i].id) << tags[i];
    EXPECT_EQ(found[i], entries[i].id) << tags[i];
    wrong_hints += client.lookup_hint(tags[i]) != entries[i].id ? 1U : 0U;
    wrong_batch_hints += hints[i] != entries[i].id ? 1U : 0U;
  }
  EXPECT_LE(wrong_hints, entries.size() / 200);
  EXPECT_LE(wrong_batch_hints, entries.size() / 200);

  client.visit([&](const Tag&, BufferId id) { visited.insert(id); });
  EXPECT_EQ(visited, ids);
  EXPECT_EQ(table.stats().size, entries.size());
  const char* problem = "";
  EXPECT_EQ(table.check(&problem), Status::ok) << problem;
}

}  // namespace

void expect_working_table(const Segment& segment, const Table& table, const Table::Config& config,
                          Entries stored) {
  const std::vector<std::byte> neighbours = all_but_the_table(segment);
  EXPECT_EQ(table.config(), config);
  expect_entries(table, stored);

  std::uint32_t added = 0;
  const auto new_entry = [&] {
    ++added;
    return Entry{new_tag(added), static_cast<BufferId>(added)};
  };
  {
    Table::Client client = *table.attach();
    for (const Entry& entry : stored) {
      EXPECT_EQ(*client.insert(entry.tag, entry.id + 1), entry.id);
    }
    while (stored.size() < config.capacity) {
      const Entry& entry = stored.emplace_back(new_entry());
      EXPECT_EQ(*client.insert(entry.tag, entry.id), std::nullopt);
    }
    EXPECT_EQ(client.insert(new_entry().tag, 0).status(), Status::table_full);
    expect_entries(table, stored);

    for (Entry& entry : stored) {
      EXPECT_EQ(*client.replace(entry.tag, entry.id, entry.id + 7), entry.id);
      entry.id += 7;
    }
    expect_entries(table, stored);

    for (Entry& entry : stored) {
      EXPECT_EQ(client.erase(entry.tag), entry.id);
      EXPECT_EQ(client.lookup(entry.tag), std::nullopt);
      entry = new_entry();
      EXPECT_EQ(*client.insert(entry.tag, entry.id), std::nullopt);
    }
  }
  // The next program to start finds the table as this one left it.
  const Table reopened = *segment.find<Table>("table");
  expect_entries(reopened, stored);
  EXPECT_EQ(*reopened.attach()->erase_range(Range::database(1)), stored.size());
  expect_entries(table, {});
  EXPECT_TRUE(all_but_the_table(segment) == neighbours);
}

}  // namespace bufmap::test::sample
