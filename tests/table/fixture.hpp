// What the table's tests share.
#pragma once

#include <bufmap/table.hpp>

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <vector>

#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {

constexpr Tag page(std::uint32_t block, std::uint32_t relation = 16384) {
  return {1663, 5, relation, 0, block};
}

struct TagOrder {
  bool operator()(const Tag& a, const Tag& b) const {
    return detail::Key::of(a) < detail::Key::of(b);
  }
};
using Entries = std::map<Tag, BufferId, TagOrder>;

inline Entries entries_of(Table::Client& client) {
  Entries entries;
  client.visit([&](const Tag& tag, BufferId buffer) {
    EXPECT_TRUE(entries.emplace(tag, buffer).second) << tag << " was visited twice";
  });
  return entries;
}

// The buckets lie just before the hint array.
inline Memory bucket_memory(Placed<Table>& table) {
  const Memory memory = table.memory();
  return memory.first(memory.size() - detail::HintArray::bytes(table->config().capacity))
      .last(table->stats().buckets * sizeof(detail::Bucket));
}

// Tags of one bucket: the largest hashes land in the last, so its chain also wraps to the first.
inline std::vector<Tag> colliding(const Table& table, std::size_t count) {
  const std::uint64_t least = UINT64_MAX - UINT64_MAX / table.stats().buckets / 2;
  std::vector<Tag> tags;
  for (std::uint32_t block = 0; tags.size() < count; ++block) {
    if (detail::hash(detail::Key::of(page(block)), detail::salt(table.config().seed)) >= least) {
      tags.push_back(page(block));
    }
  }
  return tags;
}

[[nodiscard]] inline bool inserted(Table::Client& client, const Tag& tag, BufferId buffer) {
  const auto result = client.insert(tag, buffer);
  return result.ok() && !result->has_value();
}

// Maps page(i) to i for each i below `count`.
inline void fill(Table::Client& client, std::size_t count) {
  for (std::uint32_t i = 0; i < count; ++i) {
    ASSERT_TRUE(inserted(client, page(i), static_cast<BufferId>(i))) << "entry " << i;
  }
}

inline testing::AssertionResult is_sound(const Table& table) {
  const char* problem = nullptr;
  if (table.check(&problem) != Status::ok) {
    return testing::AssertionFailure() << problem;
  }
  return testing::AssertionSuccess();
}

}  // namespace bufmap::test
