// Each operation, from one client.
#include <algorithm>
#include <limits>

#include "support/scale.hpp"
#include "table/fixture.hpp"

namespace bufmap::test {
namespace {

class TableOperations : public testing::Test {
 protected:
  Placed<Table> table_{{.capacity = 1000, .max_clients = 4}};
  Table::Client client_ = *table_->attach();
};

TEST_F(TableOperations, InsertKeepsTheFirstId) {
  EXPECT_EQ(client_.lookup(page(7)), std::nullopt);
  EXPECT_TRUE(inserted(client_, page(7), 3));
  EXPECT_EQ(*client_.insert(page(7), 4), 3);
  EXPECT_EQ(client_.lookup(page(7)), 3);
}

TEST_F(TableOperations, EraseReturnsTheIdOnce) {
  ASSERT_TRUE(inserted(client_, page(7), 0));
  EXPECT_EQ(client_.erase(page(7)), 0);
  EXPECT_EQ(client_.erase(page(7)), std::nullopt);
  EXPECT_EQ(client_.lookup(page(7)), std::nullopt);
}

TEST_F(TableOperations, EraseIfNeedsTheMappedId) {
  ASSERT_TRUE(inserted(client_, page(7), 3));
  EXPECT_FALSE(client_.erase_if(page(7), 4));
  EXPECT_FALSE(client_.erase_if(page(7), -1));
  EXPECT_FALSE(client_.erase_if(page(8), 3));
  EXPECT_TRUE(client_.erase_if(page(7), 3));
  EXPECT_EQ(client_.lookup(page(7)), std::nullopt);
}

TEST_F(TableOperations, NegativeIdIsRefused) {
  EXPECT_EQ(client_.insert(page(7), -1).status(), Status::negative_id);
  EXPECT_EQ(table_->stats().size, 0U);
}

TEST_F(TableOperations, EveryBitOfATagCounts) {
  constexpr BufferId kLargest = std::numeric_limits<BufferId>::max();
  Entries expected;
  for (const std::uint32_t background : {0U, ~0U}) {
    for (unsigned bit = 0; bit <= 160; ++bit) {
      const auto field = [&](unsigned i) {
        return background ^ (bit / 32 == i ? 1U << bit % 32 : 0);
      };
      const Tag tag{field(0), field(1), field(2), static_cast<std::int32_t>(field(3)), field(4)};
      const BufferId buffer = kLargest - static_cast<BufferId>(expected.size());
      ASSERT_EQ(client_.lookup(tag), std::nullopt) << tag;
      ASSERT_TRUE(inserted(client_, tag, buffer)) << tag;
      expected.emplace(tag, buffer);
    }
  }
  for (const auto& [tag, buffer] : expected) {
    EXPECT_EQ(client_.lookup(tag), buffer) << tag;
  }
  EXPECT_EQ(entries_of(client_), expected);
}

TEST_F(TableOperations, BatchesOfAnyLengthAgreeWithLookups) {
  fill(client_, 1000);
  for (const std::size_t count : {0U, 1U, 7U, 8U, 9U, 63U, 64U, 65U, 700U}) {
    std::vector<Tag> tags(count);
    for (std::uint32_t i = 0; i < count; ++i) {
      tags[i] = page(i * 37 % 1500);
    }
    std::vector<BufferId> buffers(count + 1, 12345);
    ASSERT_EQ(client_.lookup_batch(tags, buffers), Status::ok);
    for (std::size_t i = 0; i < count; ++i) {
      EXPECT_EQ(buffers[i], client_.lookup(tags[i]).value_or(BUFMAP_NONE));
    }
    EXPECT_EQ(buffers.back(), 12345);
  }
}

TEST_F(TableOperations, BatchRefusesShortOutput) {
  const Tag tags[] = {page(1), page(2)};
  BufferId buffers[1];
  EXPECT_EQ(client_.lookup_batch(tags, buffers), Status::short_buffer);
}

TEST_F(TableOperations, OneBucketHoldsTheWholeCapacity) {
  const std::vector<Tag> tags = colliding(*table_, scaled(1000));
  Entries expected;
  for (const Tag& tag : tags) {
    const auto buffer = static_cast<BufferId>(expected.size());
    ASSERT_TRUE(inserted(client_, tag, buffer));
    expected.emplace(tag, buffer);
  }
  EXPECT_EQ(table_->stats().longest_chain, tags.size());
  EXPECT_EQ(entries_of(client_), expected);
  for (std::size_t i = 0; i < tags.size(); ++i) {
    const std::size_t victim = i * 7 % tags.size();
    ASSERT_EQ(client_.erase(tags[victim]), static_cast<BufferId>(victim));
  }
  EXPECT_EQ(table_->stats().retired, 0U);
  EXPECT_TRUE(is_sound(*table_));
}

TEST(TableAgeing, LeavesFewEntriesOnChains) {
  constexpr std::uint32_t kCapacity = 4000;
  Placed<Table> table({kCapacity, 1});
  Table::Client client = *table->attach();
  fill(client, kCapacity);
  const std::uint64_t fresh = table->stats().overflowed;
  for (std::uint32_t n = 0; n < 4 * kCapacity; ++n) {
    const std::optional<BufferId> id = client.erase(page(n));
    ASSERT_EQ(id, static_cast<BufferId>(n % kCapacity));
    ASSERT_TRUE(inserted(client, page(n + kCapacity), *id));
  }
  EXPECT_LT(table->stats().overflowed, fresh * 3 / 2);
  EXPECT_TRUE(is_sound(*table));
}

TEST_F(TableOperations, VisitorMayStopTheVisit) {
  fill(client_, 100);
  int seen = 0;
  client_.visit([&](const Tag&, BufferId) { return ++seen < 10; });
  EXPECT_EQ(seen, 10);
}

TEST_F(TableOperations, VisitorMayEraseWhatItSees) {
  for (const Tag& tag : colliding(*table_, 100)) {
    ASSERT_TRUE(inserted(client_, tag, 1));
  }
  int erased = 0;
  client_.visit([&](const Tag& tag, BufferId buffer) { erased += client_.erase_if(tag, buffer); });
  EXPECT_EQ(erased, 100);
}

TEST_F(TableOperations, MovedClientKeepsOneSlot) {
  Table::Client moved = std::move(client_);
  EXPECT_EQ(table_->stats().clients, 1U);
  moved = *table_->attach();
  EXPECT_EQ(table_->stats().clients, 1U);
  EXPECT_TRUE(inserted(moved, page(1), 1));
}

}  // namespace
}  // namespace bufmap::test
