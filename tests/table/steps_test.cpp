// What each operation costs in stores and locked instructions, counted at the seam.
#include <algorithm>

#include "observer/observer.hpp"
#include "support/clients.hpp"
#include "table/fixture.hpp"

namespace bufmap::test {
namespace {

struct Steps : detail::Observer {
  void before(Step step, const Access& access) override {
    addresses.push_back(reinterpret_cast<std::uintptr_t>(access.address));
    seq_cst_loads += step == Step::load && access.order == std::memory_order_seq_cst ? 1 : 0;
    loads += step == Step::load ? 1 : 0;
    stores += step == Step::store ? 1 : 0;
    locked += step == Step::modify ? 1 : 0;
  }
  void fence(std::memory_order order, detail::Site /*site*/) override {
    fences += order == std::memory_order_seq_cst ? 1 : 0;
  }

  int all() const { return loads + stores + locked + fences; }

  int loads = 0, seq_cst_loads = 0, stores = 0, locked = 0, fences = 0;
  std::vector<std::uintptr_t> addresses;
};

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
  Steps steps_;
};

TEST_F(TableSteps, LookupsOnlyLoad) {
  const detail::Observing observing(&steps_);
  for (const Tag& tag : tags_) {
    EXPECT_EQ(client_.lookup(tag).has_value(), &tag != &tags_.back());
  }
  BufferId buffers[8];
  EXPECT_EQ(client_.lookup_batch(tags_, buffers), Status::ok);
  EXPECT_GT(steps_.loads, 0);
  EXPECT_EQ(steps_.stores, 0);
  EXPECT_EQ(steps_.locked + steps_.fences, 0);
}

// On POWER each such load is a sync.
TEST_F(TableSteps, ALookupHasOneSeqCstLoadAndAHitOnTheChainTwo) {
  const detail::Observing observing(&steps_);
  for (std::size_t i = 0; i < tags_.size(); ++i) {
    const bool chained = client_.lookup(tags_[i]) && i >= detail::kBucketNodes;
    EXPECT_EQ(std::exchange(steps_.seq_cst_loads, 0), chained ? 2 : 1) << i;
  }
}

TEST_F(TableSteps, HintsOnlyLoadAndUsuallyFromOneLine) {
  Placed<Table> table({1000, 1});
  Table::Client client = *table->attach();
  fill(client, 1000);
  const detail::Observing observing(&steps_);
  int from_one_line = 0;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    steps_.addresses.clear();
    EXPECT_EQ(client.lookup_hint(page(i)), static_cast<BufferId>(i));
    // The first load is of the flag in the table's header, which every hint shares.
    const auto [low, high] = std::ranges::minmax(std::span(steps_.addresses).subspan(1));
    from_one_line += low / 64 == high / 64 ? 1 : 0;
  }
  BufferId buffers[8];
  EXPECT_EQ(client_.lookup_hint_batch(tags_, buffers), Status::ok);
  EXPECT_GT(from_one_line, 900);
  EXPECT_EQ(steps_.stores + steps_.locked + steps_.fences + steps_.seq_cst_loads, 0);
}

// Returns how many of 1,000 hints, for page(first) and on, read a bucket.
int hints_from_buckets(Placed<Table>& table, Steps& steps, std::uint32_t first) {
  const Table::Client client = *table->attach();
  const Memory buckets = bucket_memory(table);
  const auto in_buckets = [&](std::uintptr_t address) {
    return address - reinterpret_cast<std::uintptr_t>(buckets.data()) < buckets.size();
  };
  const detail::Observing observing(&steps);
  int count = 0;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    steps.addresses.clear();
    std::ignore = client.lookup_hint(page(first + i));
    count += std::ranges::any_of(steps.addresses, in_buckets) ? 1 : 0;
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
  EXPECT_LT(hints_from_buckets(table, steps_, 0), 200);
}

TEST_F(TableSteps, AfterAnIdThatNoWordHoldsHintsSkipTheArray) {
  Placed<Table> table({1001, 2});
  Table::Client client = *table->attach();
  fill(client, 1000);
  ASSERT_TRUE(inserted(client, page(1000), 1'000'000));
  EXPECT_LT(hints_from_buckets(table, steps_, 0), 50);
  ASSERT_EQ(client.replace(page(1000), 1'000'000, 2'000'000)->value_or(0), 1'000'000);
  EXPECT_EQ(hints_from_buckets(table, steps_, 0), 1000);
}

TEST_F(TableSteps, AtHomeAnEraseSwapsOnceAndAnInsertThrice) {
  EXPECT_EQ(client_.erase(tags_[6]), 1);  // It gives the credit for the insert.
  const detail::Observing observing(&steps_);
  EXPECT_TRUE(inserted(client_, page(0, 1), 1));
  EXPECT_EQ(std::exchange(steps_.locked, 0), 3);  // The node, the control word and the hint.
  EXPECT_EQ(client_.erase(page(0, 1)), 1);
  EXPECT_EQ(steps_.locked, 1);
  EXPECT_EQ(steps_.fences, 1);  // It is the erase's, for the hint. On x86 that is its swap.
}

TEST_F(TableSteps, AnEraseBringsAnEntryHomeWithOneMoreSwap) {
  const detail::Observing observing(&steps_);
  EXPECT_EQ(client_.erase(tags_[0]), 1);
  EXPECT_EQ(steps_.locked, 2);
  EXPECT_EQ(table_->stats().overflowed, 2U);
}

TEST_F(TableSteps, IdleClientsAddNoStepToReclamation) {
  const auto loads_to_replace_the_head = [&] {
    Steps steps;
    const detail::Observing observing(&steps);
    EXPECT_EQ(client_.erase(tags_[6]), 1);
    EXPECT_TRUE(inserted(client_, tags_[6], 1));
    return steps.loads;
  };
  const int alone = loads_to_replace_the_head();
  std::vector<Table::Client> idle;
  for (int i = 0; i < 1000; ++i) {
    EXPECT_EQ(idle.emplace_back(*table_->attach()).erase(tags_[7]), std::nullopt);
  }
  EXPECT_EQ(loads_to_replace_the_head(), alone);
}

// Counts the steps of work(table, client) in a table with room for 50 more entries. Each of the
// idle clients has inserted one entry, and keeps the rest of the credit that it took for that.
template <class Work>
int steps_beside_idle_clients(std::uint32_t idle_count, Work work) {
  constexpr std::uint32_t kCapacity = 2000;
  Placed<Table> table({kCapacity, 202});
  std::vector<Table::Client> idle;
  for (std::uint32_t i = 0; i < idle_count; ++i) {
    EXPECT_TRUE(inserted(idle.emplace_back(*table->attach()), page(i, 1), 1));
  }
  Table::Client client = *table->attach();
  fill(client, kCapacity - 50 - idle_count);
  Steps steps;
  const detail::Observing observing(&steps);
  work(*table, client);
  return steps.all();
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
    const Shared<int> attaching;
    Child victim([&] {
      Steps steps;
      const detail::Observing observing(&steps);
      std::vector<Table::Client> clients;
      for (std::uint32_t i = 0; i < count; ++i) {
        EXPECT_TRUE(inserted(clients.emplace_back(*table->attach()), page(i), 1));
      }
      *attaching = steps.all();
      raise(SIGKILL);
    });
    victim.wait();
    Steps steps;
    const detail::Observing observing(&steps);
    EXPECT_EQ(table->recover(), count);
    return std::pair(*attaching, steps.all());
  };
  const auto [attach_few, recover_few] = costs(50);
  const auto [attach_many, recover_many] = costs(500);
  EXPECT_LT(attach_many, 12 * attach_few);
  EXPECT_LT(recover_many, 12 * recover_few);
}

}  // namespace
}  // namespace bufmap::test
