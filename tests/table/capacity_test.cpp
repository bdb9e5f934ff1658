// Sizes, limits, and what happens when the table is full.
#include "support/scale.hpp"
#include "table/fixture.hpp"

namespace bufmap::test {
namespace {

TEST(TableCapacity, AMillionEntriesTakeAtMost66BytesEach) {
  EXPECT_LE(*Table::bytes({1'000'000, 256}), 72'100'000U);
  EXPECT_LE(*Table::bytes({1 << 20, 256}), (72U << 20) + 100'000);
}

TEST(TableCapacity, EachLimitHasItsOwnError) {
  EXPECT_EQ(Table::bytes({std::size_t{1} << 28, 16384}).status(), Status::ok);
  EXPECT_EQ(Table::bytes({Table::kMaxCapacity, Table::kMaxClients}).status(), Status::ok);
  EXPECT_EQ(Table::bytes({0, 1}).status(), Status::bad_capacity);
  EXPECT_EQ(Table::bytes({Table::kMaxCapacity + 1, 1}).status(), Status::bad_capacity);
  EXPECT_EQ(Table::bytes({1, 0}).status(), Status::bad_max_clients);
  EXPECT_EQ(Table::bytes({1, Table::kMaxClients + 1}).status(), Status::bad_max_clients);
  EXPECT_EQ(Table::bytes({SIZE_MAX, 1}).status(), Status::size_overflow);
  EXPECT_EQ(Table::bytes({1, SIZE_MAX / 2}).status(), Status::size_overflow);
}

TEST(TableCapacity, FullTableRefusesAndLosesNothing) {
  for (const std::size_t capacity : {1U, 2U, 3U, 63U, 64U, 65U, 5000U}) {
    Placed<Table> table({capacity, 3});
    Table::Client client = *table->attach();
    fill(client, capacity);
    const Entries before = entries_of(client);
    EXPECT_EQ(client.insert(page(0, 1), 0).status(), Status::table_full);
    EXPECT_EQ(*client.insert(page(0), 9), 0) << "a present tag is still reported";
    EXPECT_EQ(entries_of(client), before);
    EXPECT_EQ(client.erase(page(0)), 0);
    EXPECT_TRUE(inserted(client, page(0, 1), 0));
    EXPECT_TRUE(is_sound(*table));
  }
}

TEST(TableCapacity, IdleClientsWithholdNothing) {
  constexpr std::size_t kCapacity = 300;
  Placed<Table> table({kCapacity, 33});
  std::vector<Table::Client> idle;
  const std::vector<Tag> tags = colliding(*table, 40);
  for (int i = 0; i < 32; ++i) {
    Table::Client& client = idle.emplace_back(*table->attach());
    for (const Tag& tag : tags) {
      ASSERT_TRUE(inserted(client, tag, i));
    }
    ASSERT_EQ(*client.erase_range(Range::relation(tags[0])), tags.size());
  }
  Table::Client client = *table->attach();
  fill(client, kCapacity);
  EXPECT_EQ(client.insert(page(0, 1), 0).status(), Status::table_full);
}

TEST(TableCapacity, EveryClientIsRefusedInTheEnd) {
  constexpr std::size_t kCapacity = 100;
  Placed<Table> table({kCapacity, 8});
  std::vector<Table::Client> clients;
  for (int i = 0; i < 8; ++i) {
    fill(clients.emplace_back(*table->attach()), 60);
    ASSERT_EQ(*clients.back().erase_range(Range::relation(page(0))), 60U);
  }
  std::uint32_t size = 0;
  for (Table::Client& client : clients) {
    while (inserted(client, page(size), 1)) {
      ++size;
    }
    EXPECT_GE(size, kCapacity);
    EXPECT_EQ(client.insert(page(size), 1).status(), Status::table_full);
  }
  EXPECT_EQ(table->stats().size, size);
  EXPECT_TRUE(is_sound(*table));
}

TEST(TableCapacity, ServesThousandsOfClients) {
  const std::uint32_t count = scaled(16384);
  Placed<Table> table({count, count});
  std::vector<Table::Client> clients;
  for (std::uint32_t i = 0; i < count; ++i) {
    ASSERT_TRUE(inserted(clients.emplace_back(*table->attach()), page(i), 1));
  }
  EXPECT_EQ(table->attach().status(), Status::too_many_clients);
  for (std::uint32_t i = 0; i < count; ++i) {
    ASSERT_EQ(clients[i].erase(page(count - 1 - i)), 1);
  }
  clients.pop_back();
  EXPECT_EQ(table->attach().status(), Status::ok);
  EXPECT_TRUE(is_sound(*table));
}

// It needs 17 GB: run it with --gtest_also_run_disabled_tests.
TEST(TableCapacity, DISABLED_HoldsTwoTerabytesOfPages) {
  constexpr std::uint32_t kCapacity = 1U << 28;
  Placed<Table> table({kCapacity, 16384});
  Table::Client client = *table->attach();
  fill(client, kCapacity);
  EXPECT_EQ(client.insert(page(kCapacity), 0).status(), Status::table_full);
  for (std::uint32_t i = 0; i < kCapacity; i += 101) {
    ASSERT_EQ(client.erase(page(i)), static_cast<BufferId>(i));
  }
  EXPECT_TRUE(is_sound(*table));
}

}  // namespace
}  // namespace bufmap::test
