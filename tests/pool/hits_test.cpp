// The ways from a tag to its page: batches, remembered buffers, views, and pages that move.
#include <random>
#include <shared_mutex>

#include "fixture.hpp"
#include "linearizability/history.hpp"
#include "pool/instance.hpp"
#include "support/clients.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

class PoolHits : public PoolTest {
 protected:
  // The smallest pool in which pages move. Tests shrink it, to need few pages.
  static constexpr std::size_t kMovingBuffers = detail::SharedPool::kFewestPredicted;

  static std::optional<std::uint64_t> viewed(const BufferPool::View& view, const Tag& tag) {
    std::byte copy[kPageSize];
    if (view.read(0, copy) != Status::ok) {
      return std::nullopt;
    }
    const std::optional<std::uint64_t> value = value_in(copy, tag);
    EXPECT_TRUE(value) << "a torn or foreign page passed as valid";
    return value;
  }

  // Treats the page as a cell of a map: its value is one more than the id, so zero is absent.
  static void apply(PoolClient& client, Operation& operation, unsigned how) {
    const Tag tag = block(operation.key);
    if (const auto view = client.view(tag);
        view && operation.kind == Operation::Kind::lookup && how % 2 == 0) {
      if (const std::optional<std::uint64_t> value = viewed(*view, tag)) {
        operation.result = static_cast<std::int32_t>(*value) - 1;
        return;
      }
    }
    Page page;
    if (how % 3 == 0) {
      ASSERT_EQ(client.get_batch({&tag, 1}, {&page, 1}), Status::ok);
      page.lock_shared();
    } else {
      page = *(how % 3 == 1 ? client.get_shared(tag)
                            : client.get_recent(tag, static_cast<BufferId>(how), LockMode::shared));
    }
    if (operation.kind != Operation::Kind::lookup && !page.try_upgrade()) {
      page.unlock();
      page.lock();
    }
    operation.result = static_cast<std::int32_t>(value_in(page.data(), tag).value()) - 1;
    if (operation.kind == Operation::Kind::erase) {
      put(page.modify(), tag, 0);
    } else if (operation.kind == Operation::Kind::insert && operation.result < 0) {
      put(page.modify(), tag, static_cast<std::uint64_t>(operation.argument) + 1);
      page.downgrade();
    }
  }
};

TEST_F(PoolHits, ABatchPinsAllOrNone) {
  make_relation(100);
  PoolClient client = start(100);
  std::vector<Tag> tags(150);
  for (std::uint32_t i = 0; i < tags.size(); ++i) {
    tags[i] = block(i * 37 % 100);  // Some come twice.
  }
  std::vector<Page> pages(tags.size());
  ASSERT_EQ(client.get_batch(tags, pages), Status::ok);
  for (std::size_t i = 0; i < tags.size(); ++i) {
    const std::shared_lock guard(pages[i]);
    EXPECT_EQ(value_in(pages[i].data(), tags[i]), 0U);
  }
  EXPECT_EQ(stats().reads, 100U);
  EXPECT_EQ(stats().pins, 150U);
  tags.back() = block(0, 8);
  EXPECT_EQ(client.get_batch(tags, pages), Status::all_pinned);
  EXPECT_EQ(stats().pins, 0U);
  EXPECT_EQ(client.get_batch(tags, std::span(pages).first(3)), Status::short_buffer);
  EXPECT_EQ(client.get_batch({}, {}), Status::ok);
}

TEST_F(PoolHits, ARememberedBufferMayBeAnyNumber) {
  make_relation(2);
  PoolClient client = start(4);
  set_value(client, block(0), 5);
  const BufferId right = client.get(block(0))->buffer(), other = client.get(block(1))->buffer();
  for (const BufferId buffer : {right, other, 3, 4, -1, INT32_MIN, INT32_MAX}) {
    const Page page = *client.get_recent(block(0), buffer, LockMode::shared);
    EXPECT_EQ(page.buffer(), right);
    EXPECT_EQ(value_in(page.data(), block(0)), 5U);
  }
  EXPECT_EQ(stats().reads, 2U);
}

TEST_F(PoolHits, AViewEndsWithAWriteAnEvictionOrADrop) {
  make_relation(2);
  PoolClient client = start(1);
  EXPECT_EQ(client.view(block(0)).status(), Status::not_cached);
  EXPECT_FALSE(BufferPool::View().is_current());
  const std::function<void()> ends[] = {
      [&] {
        const Page page = *client.get_exclusive(block(0));
        EXPECT_EQ(client.view(block(0)).status(), Status::page_changed);
      },
      [&] { EXPECT_TRUE(value_of(client, block(1)) && value_of(client, block(0))); },
      [&] { EXPECT_EQ(client.truncate(block(0), 0), Status::ok); }};
  for (const auto& end : ends) {
    set_value(client, block(0), 7);
    const BufferPool::View view = *client.view(block(0));
    EXPECT_EQ(value_of(client, block(0)), 7U);
    EXPECT_EQ(client.flush(), Status::ok);
    EXPECT_EQ(viewed(view, block(0)), 7U);
    end();
    std::byte copy[] = {std::byte{1}};
    EXPECT_EQ(view.read(0, copy), Status::page_changed);
    EXPECT_EQ(copy[0], std::byte{0});
  }
}

TEST_F(PoolHits, AViewReadsAnyRangeAndWritesOnlyItsClientsCounter) {
  make_relation(1);
  PoolClient client = start(1);
  const Page page = *client.get_shared(block(0));
  for (int i = 0; i < 8; ++i) {
    ASSERT_TRUE(client.view(block(0)));  // The first few tell the replacement policy.
  }
  const std::vector<std::byte> before(memory().begin(), memory().end());
  const BufferPool::View view = *client.view(block(0));
  std::byte copy[27];
  for (const std::size_t offset : {0UL, 3UL, kPageSize - sizeof copy}) {
    ASSERT_EQ(view.read(offset, copy), Status::ok);
    EXPECT_TRUE(std::ranges::equal(copy, page.data().subspan(offset, sizeof copy)));
  }
  EXPECT_EQ(view.read(kPageSize - sizeof copy + 1, copy), Status::bad_range);
  EXPECT_EQ(view.read(SIZE_MAX, copy), Status::bad_range);
  std::size_t changed_bytes = 0;
  for (std::size_t at = 0; at < before.size(); ++at) {
    changed_bytes += before[at] != memory()[at] ? 1U : 0U;
  }
  EXPECT_EQ(changed_bytes, 1U);
}

TEST_F(PoolHits, PopularPagesMoveOnceAndCostNoHit) {
  constexpr std::uint32_t kPages = 200;
  make_relation(kPages);
  PoolClient client = start(kMovingBuffers, BufferPool::kNeverHot);
  ASSERT_EQ(client.resize(kPages), Status::ok);
  for (std::uint32_t i = 0; i < kPages; ++i) {
    set_value(client, block(i), i);
  }
  const auto read_all_often = [&] {
    for (std::uint32_t i = 0; i < kPages * 12; ++i) {
      ASSERT_EQ(value_of(client, block(i % kPages)), i % kPages);
    }
  };
  ASSERT_EQ(client.resize(std::size_t{2} * kPages),
            Status::ok);  // Every page now prefers other buffers.
  read_all_often();
  const std::uint64_t moves = pool().counters()->moves;
  EXPECT_GT(moves, kPages * 3 / 4);
  EXPECT_LE(moves, 2 * kPages);
  read_all_often();
  EXPECT_EQ(pool().counters()->moves, moves);
  EXPECT_EQ(stats().reads, kPages);
  EXPECT_EQ(stats().dirty, kPages);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stored(block(kPages - 1)), kPages - 1);
}

TEST_F(PoolHits, PagesThatClientsAddInTurnNeedNoMove) {
  constexpr std::uint32_t kPages = 100;
  PoolClient clients[] = {start(kMovingBuffers), attach()};
  for (std::uint32_t i = 0; i < kPages; ++i) {
    ASSERT_EQ(clients[i % 2].extend(block(0))->tag(), block(i));
  }
  const detail::pool::Locator& locator = detail::PoolAccess::core(clients[0]).locator();
  for (std::uint32_t i = 0; i < kPages; ++i) {
    EXPECT_EQ(clients[0].get(block(i))->buffer(), locator.fetch_first(block(i))) << i;
  }
}

TEST_F(PoolHits, AClientMovesNoPageWhileItKeepsEvicting) {
  constexpr std::uint32_t kBuffers = 200, kPopular = 50, kOthers = 1000;
  make_relation(kPopular + kOthers);
  PoolClient client = start(kMovingBuffers, BufferPool::kNeverHot);
  ASSERT_EQ(client.resize(kBuffers), Status::ok);
  for (std::uint32_t i = 0; i < kOthers; ++i) {
    ASSERT_TRUE(value_of(client, block(kPopular + i)));
    ASSERT_TRUE(i < kBuffers || value_of(client, block(i % kPopular)));
  }
  EXPECT_EQ(pool().counters()->moves, 0U);
  for (std::uint32_t i = 0; i < detail::SharedPool::kPredictionPause + 8UL * kPopular; ++i) {
    ASSERT_TRUE(value_of(client, block(i % kPopular)));
  }
  EXPECT_GT(pool().counters()->moves, 0U);
}

TEST_F(PoolHits, EveryWayToAPageIsLinearizableBesideMovesEvictionsAndResizing) {
  constexpr unsigned kClients = 4, kPages = 14;
  make_relation(kPages);
  PoolClient main = start(kMovingBuffers, 12);
  ASSERT_EQ(main.resize(16), Status::ok);
  std::vector<Operation> histories[kClients];
  std::atomic<std::uint64_t> clock = 0;
  run_threads(kClients, [&](unsigned index) {
    PoolClient client = attach();
    std::mt19937 random(index);
    for (unsigned step = 0; step < scaled(10'000) && !HasFailure(); ++step) {
      const auto choice = random() % 16;
      Operation operation{.kind = choice == 0   ? Operation::Kind::insert
                                  : choice == 1 ? Operation::Kind::erase
                                                : Operation::Kind::lookup,
                          .key = static_cast<unsigned>(random() % kPages),
                          .argument = static_cast<std::int32_t>(step * kClients + index),
                          .client = index,
                          .invoked = ++clock};
      // Evictions are so frequent here that pages would otherwise hardly ever move.
      detail::PoolAccess::core(client).locator().pause_prediction(0);
      apply(client, operation, static_cast<unsigned>(random() % 18));
      operation.returned = ++clock;
      histories[index].push_back(operation);
      if (step % 200 == 199) {
        const Status status = index == 0 ? client.flush() : client.resize(10 + random() % 7);
        EXPECT_TRUE(status == Status::ok || status == Status::page_pinned) << message(status);
      }
    }
  });
  std::vector<Operation> all;
  for (const std::vector<Operation>& history : histories) {
    all.insert(all.end(), history.begin(), history.end());
  }
  EXPECT_EQ(find_violation(all), "");
  EXPECT_GT(pool().counters()->moves, 0U);
  EXPECT_GT(stats().evictions, 0U);
  EXPECT_EQ(stats().pins, 0U);
}

}  // namespace
}  // namespace bufmap::test
