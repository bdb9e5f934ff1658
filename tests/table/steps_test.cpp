// What each operation costs in stores and locked instructions, counted at the seam.
#include <algorithm>

#include "support/clients.hpp"
#include "support/stepper.hpp"
#include "table/fixture.hpp"

namespace bufmap::test {
namespace {

unsigned all(const StepCounts& steps) { return steps.accesses() + steps.seq_cst_fences; }

std::vector<std::uintptr_t> addresses_of(const std::function<void()>& body) {
  std::vector<std::uintptr_t> addresses;
  Stepper stepper;
  stepper.before_access = [&](Step, const Access& access) {
    addresses.push_back(reinterpret_cast<std::uintptr_t>(access.address));
  };
  body();
  return addresses;
}

class TableSteps : public testing::Test {
 protected:
  TableSteps() {
    for (const Tag& tag : std::span(tags_).first(7)) {
      EXPECT_TRUE(inserted(client_, tag, 1));
    }
  }

  Placed<Table> table_{{.capacity = 1000, .max_clients = 2000}};
  Table::Client client_ = *table_->attach();
  std::vector<Tag> tags_ = colliding(*table_, 8);
};

TEST_F(TableSteps, LookupsOnlyLoad) {
  Stepper steps;
  for (const Tag& tag : tags_) {
    EXPECT_EQ(client_.lookup(tag).has_value(), &tag != &tags_.back());
  }
  BufferId buffers[8];
  EXPECT_EQ(client_.lookup_batch(tags_, buffers), Status::ok);
  EXPECT_GT(steps.loads, 0);
  EXPECT_EQ(steps.stores, 0);
  EXPECT_EQ(steps.modifies + steps.seq_cst_fences, 0);
}

// On POWER each such load is a sync.
TEST_F(TableSteps, ALookupHasOneSeqCstLoadAndAHitOnTheChainTwo) {
  Stepper steps;
  for (std::size_t i = 0; i < tags_.size(); ++i) {
    const bool chained = client_.lookup(tags_[i]) && i >= detail::kBucketNodes;
    EXPECT_EQ(std::exchange(steps.seq_cst_loads, 0U), chained ? 2 : 1) << i;
  }
}

TEST_F(TableSteps, HintsOnlyLoadAndUsuallyFromOneLine) {
  Placed<Table> table({1000, 1});
  Table::Client client = *table->attach();
  fill(client, 1000);
  Stepper steps;
  int from_one_line = 0;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    const auto hint = [&] { EXPECT_EQ(client.lookup_hint(page(i)), static_cast<BufferId>(i)); };
    hint();
    const auto addresses = addresses_of(hint);
    // The first load is of the flag in the table's header, which every hint shares.
    const auto [low, high] = std::ranges::minmax(std::span(addresses).subspan(1));
    from_one_line += low / 64 == high / 64 ? 1 : 0;
  }
  BufferId buffers[8];
  EXPECT_EQ(client_.lookup_hint_batch(tags_, buffers), Status::ok);
  EXPECT_GT(from_one_line, 900);
  EXPECT_EQ(steps.stores + steps.modifies + steps.seq_cst_fences + steps.seq_cst_loads, 0U);
}

// Returns how many of 1,000 hints, for page(first) and on, read a bucket.
int hints_from_buckets(Placed<Table>& table, std::uint32_t first) {
  const Table::Client client = *table->attach();
  const Memory buckets = bucket_memory(table);
  const auto in_buckets = [&](std::uintptr_t address) {
    return address - reinterpret_cast<std::uintptr_t>(buckets.data()) < buckets.size();
  };
  int count = 0;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    const auto addresses = addresses_of([&] { std::ignore = client.lookup_hint(page(first + i)); });
    count += std::ranges::any_of(addresses, in_buckets) ? 1 : 0;
  }
  return count;
}

TEST_F(TableSteps, MostAbsentTagsNeedNoBucket) {
  Placed<Table> table({1000, 2});
  Table::Client client = *table->attach();
  for (std::uint32_t n = 0; n < 20'000; ++n) {
    if (n >= 1000) {
      client.erase(page((n - 1000) * (n - 1000), 1));
    }
    ASSERT_TRUE(inserted(client, page(n * n, 1), 0));
  }
  EXPECT_LT(hints_from_buckets(table, 0), 200);
}

TEST_F(TableSteps, AfterAnIdThatNoWordHoldsHintsSkipTheArray) {
  Placed<Table> table({1001, 2});
  Table::Client client = *table->attach();
  fill(client, 1000);
  ASSERT_TRUE(inserted(client, page(1000), 1'000'000));
  EXPECT_LT(hints_from_buckets(table, 0), 50);
  ASSERT_EQ(client.replace(page(1000), 1'000'000, 2'000'000)->value_or(0), 1'000'000);
  EXPECT_EQ(hints_from_buckets(table, 0), 1000);
}

TEST_F(TableSteps, AtHomeAnEraseSwapsOnceAndAnInsertThrice) {
  EXPECT_EQ(client_.erase(tags_[6]), 1);  // It gives the credit for the insert.
  Stepper steps;
  EXPECT_TRUE(inserted(client_, page(0, 1), 1));
  EXPECT_EQ(std::exchange(steps.modifies, 0U), 3);  // The node, the control word and the hint.
  EXPECT_EQ(client_.erase(page(0, 1)), 1);
  EXPECT_EQ(steps.modifies, 1);
  EXPECT_EQ(steps.seq_cst_fences, 1);  // It is the erase's, for the hint. On x86 that is its swap.
}

TEST_F(TableSteps, AnEraseBringsAnEntryHomeWithOneMoreSwap) {
  Stepper steps;
  EXPECT_EQ(client_.erase(tags_[0]), 1);
  EXPECT_EQ(steps.modifies, 2);
  EXPECT_EQ(table_->stats().overflowed, 2U);
}

TEST_F(TableSteps, IdleClientsAddNoStepToReclamation) {
  const auto loads_to_replace_the_head = [&] {
    Stepper steps;
    EXPECT_EQ(client_.erase(tags_[6]), 1);
    EXPECT_TRUE(inserted(client_, tags_[6], 1));
    return steps.loads;
  };
  const unsigned alone = loads_to_replace_the_head();
  std::vector<Table::Client> idle;
  for (int i = 0; i < 1000; ++i) {
    EXPECT_EQ(idle.emplace_back(*table_->attach()).erase(tags_[7]), std::nullopt);
  }
  EXPECT_EQ(loads_to_replace_the_head(), alone);
}

// Counts the steps of work(table, client) in a table with room for 50 more entries. Each of the
// idle clients has inserted one entry, and keeps the rest of the credit that it took for that.
template <class Work>
unsigned steps_beside_idle_clients(std::uint32_t idle_count, Work work) {
  constexpr std::uint32_t kCapacity = 2000;
  Placed<Table> table({kCapacity, 202});
  std::vector<Table::Client> idle;
  for (std::uint32_t i = 0; i < idle_count; ++i) {
    EXPECT_TRUE(inserted(idle.emplace_back(*table->attach()), page(i, 1), 1));
  }
  Table::Client client = *table->attach();
  fill(client, kCapacity - 50 - idle_count);
  Stepper steps;
  work(*table, client);
  return all(steps);
}

TEST(TableIdleClients, AddNothingToInsertsIntoANearlyFullTable) {
  const auto bursts = [](const Table& /*table*/, Table::Client& client) {
    for (std::uint32_t i = 0; i < 50; ++i) {
      EXPECT_TRUE(inserted(client, page(i, 2), 1));
    }
  };
  EXPECT_LT(steps_beside_idle_clients(200, bursts), steps_beside_idle_clients(0, bursts) * 5 / 4);
}

TEST(TableIdleClients, AddLittleWhenOneClientErasesAndAnotherInserts) {
  const auto relay = [](const Table& table, Table::Client& client) {
    Table::Client evictor = *table.attach();
    for (std::uint32_t i = 0; i < 4000; ++i) {
      EXPECT_TRUE(i < 50 || evictor.erase(page(i - 50, 2)));
      EXPECT_TRUE(inserted(client, page(i, 2), 1));
    }
  };
  EXPECT_LT(steps_beside_idle_clients(200, relay), steps_beside_idle_clients(0, relay) * 5 / 4);
}

TEST(TableClientSteps, TenTimesTheClientsCostAboutTenTimesAsMuchToAttachAndRecover) {
  const auto costs = [](std::uint32_t count) {
    Placed<Table> table({std::size_t{100} * count, count});
    const Shared<unsigned> attaching;
    Child victim([&] {
      Stepper steps;
      std::vector<Table::Client> clients;
      for (std::uint32_t i = 0; i < count; ++i) {
        EXPECT_TRUE(inserted(clients.emplace_back(*table->attach()), page(i), 1));
      }
      *attaching = all(steps);
      raise(SIGKILL);
    });
    victim.wait();
    Stepper steps;
    EXPECT_EQ(table->recover(), count);
    return std::pair(*attaching, all(steps));
  };
  const auto [attach_few, recover_few] = costs(50);
  const auto [attach_many, recover_many] = costs(500);
  EXPECT_LT(attach_many, 12 * attach_few);
  EXPECT_LT(recover_many, 12 * recover_few);
}

}  // namespace
}  // namespace bufmap::test
