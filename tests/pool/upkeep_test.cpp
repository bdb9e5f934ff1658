// Writes in flight, the sleeping cleaner, and flushes that compete.
#include <csignal>

#include "pool/instance.hpp"
#include "recorded.hpp"
#include "support/clients.hpp"
#include "support/queued_storage.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;

class PoolUpkeep : public RecordedPoolTest {
 protected:
  static constexpr std::uint32_t kBlocks = 4096;

  PoolUpkeep() {
    make_relation(kBlocks);
    queued.queues_writes = queued.records = queued.newest_first = true;
  }

  PoolClient start_queued(std::size_t buffers) {
    start(buffers);
    return *pool().attach(queued.storage());
  }
  // No two are neighbours.
  void scatter(PoolClient& client, std::uint32_t count, std::uint64_t value = 1) {
    for (std::uint32_t i = 0; i < count; ++i) {
      Page page = *client.get_exclusive(block(2 * i));
      put(page.modify(), block(2 * i), value);
      page.set_log_position(i + 1);
    }
    disk.take_calls();
  }
  void expect_stored(std::uint32_t count, std::uint64_t value = 1) {
    for (std::uint32_t i = 0; i < count; ++i) {
      ASSERT_EQ(disk.value(block(2 * i)), value) << "block " << 2 * i;
    }
  }
  detail::SharedPool shared() const { return *detail::SharedPool::open(memory()); }

  QueuedStorage queued{storage};
};

TEST_F(PoolUpkeep, ACheckpointKeepsManyWritesInFlightBehindTheLog) {
  PoolClient client = start_queued(256);
  PoolHooks hooks{};
  hooks.context = &disk;
  hooks.flush_log = [](void* context, std::uint64_t position) {
    return static_cast<int>(
        static_cast<RecordedStorage*>(context)->record("log " + std::to_string(position)));
  };
  ASSERT_EQ(client.set_hooks(hooks), Status::ok);
  queued.copy = QueuedStorage::Copy::at_start;
  scatter(client, 100);
  ASSERT_EQ(client.flush(), Status::ok);
  unsigned long logged = 0, flushes = 0;
  const Calls calls = disk.take_calls();
  for (const std::string& call : calls) {
    if (call.starts_with("log")) {
      logged = std::stoul(call.substr(4));
      ++flushes;
    } else if (call != "sync") {
      EXPECT_GT(logged, std::stoul(call.substr(8)) / 2) << call;
    }
  }
  EXPECT_LE(flushes, 7U);
  EXPECT_EQ(calls.back(), "sync");
  EXPECT_EQ(queued.most_in_flight, 64U);
  expect_stored(100);
}

TEST_F(PoolUpkeep, TheCleanerKeepsItsBudgetInFlight) {
  PoolClient client = start_queued(1024);
  scatter(client, 1024);
  EXPECT_EQ(*client.clean(40), 40U);
  EXPECT_EQ(queued.most_in_flight, 40U);
}

TEST_F(PoolUpkeep, AMissWritesItsNextVictimsTogetherAndFewOthers) {
  for (const std::size_t ring : {0U, 64U}) {
    PoolClient client = start_queued(1024);
    scatter(client, 1024, ring);
    ASSERT_EQ(client.set_ring(ring), Status::ok);
    unsigned writing_misses = 0;
    for (std::uint32_t i = 0; i < 2048; ++i) {
      set_value(client, block(2 * i + 1), 1);
      writing_misses += disk.take_calls().size() > 1 ? 1U : 0U;
    }
    EXPECT_LT(writing_misses, 2048U / 16);
    EXPECT_LT(stats().writes, 2048U * 11 / 10);
    ASSERT_EQ(client.flush(), Status::ok);
    expect_stored(1024, ring);
  }
}

TEST_F(PoolUpkeep, AQueuedWriteThatFailsOrIsRefusedHoldsUpNoOther) {
  for (Status* refusal : {&queued.opening, &queued.starting, static_cast<Status*>(nullptr)}) {
    PoolClient client = start_queued(16);
    queued.opening = queued.starting = Status::ok;
    if (refusal != nullptr) {
      *refusal = Status::out_of_memory;
    }
    scatter(client, 8);
    fail("write 7:6", Status::no_space, ENOSPC);
    EXPECT_EQ(client.flush(), Status::no_space);
    EXPECT_EQ(errno, ENOSPC);
    EXPECT_EQ(stats().dirty, 1U);
    EXPECT_EQ(*client.oldest_log_position(), 4U);
    heal();
    EXPECT_EQ(client.flush(), Status::ok);
    expect_stored(8);
  }
}

TEST_F(PoolUpkeep, NothingOvertakesADeadClientsQueuedWrites) {
  PoolClient client = start_queued(16);
  scatter(client, 3);
  Child child([&] {
    during("write", [] { std::raise(SIGKILL); });
    EXPECT_EQ(pool().attach(queued.storage())->flush(), Status::ok);
  });
  ASSERT_TRUE(WIFSIGNALED(child.wait()));
  ASSERT_EQ(*pool().recover(), 1U);
  change(client, {7});
  EXPECT_EQ(client.flush(), Status::busy);
  EXPECT_EQ(attach().truncate(block(0), 0), Status::busy);  // Its storage cannot tell.
  EXPECT_EQ(attach().forget(Range::fork(block(0))), Status::busy);
  EXPECT_EQ(disk.take_calls(), (Calls{"write 7:7", "sync"}));
  EXPECT_EQ(*client.oldest_log_position(), 1U);
  queued.dead_queues_linger = false;
  EXPECT_EQ(client.flush(), Status::ok);
  expect_stored(3);
}

TEST_F(PoolUpkeep, AMissThatMeetsADirtyVictimWakesTheCleaner) {
  PoolClient client = start(256);
  EXPECT_EQ(*client.clean(8, 1ms), 0U);
  const auto& sleeps = shared().control->io.cleaners_sleep;
  shared().control->io.cleaners_sleep.store(0, detail::relaxed);
  std::jthread cleaner([&] { EXPECT_NE(*attach().clean(8, std::chrono::nanoseconds::max()), 0U); });
  await([&] { return sleeps.load(detail::relaxed) != 0; });
  for (std::uint32_t i = 0; i < 256; ++i) {
    ASSERT_TRUE(client.get(block(kBlocks - 1 - i)) && client.get(block(kBlocks - 257 - i)));
  }
  EXPECT_NE(sleeps.load(detail::relaxed), 0U) << "a clean victim woke it";
  scatter(client, 512);
}

// The rival writes only while the flusher sleeps on the page, so no timing can raise the count.
TEST_F(PoolUpkeep, AClientThatKeepsFlushingAPageStarvesNoOtherFlush) {
  PoolClient client = start(4);
  const detail::pool::Descriptor& descriptor = shared().descriptor(client.get(block(0))->buffer());
  for (int round = 0; round < 40; ++round) {
    std::atomic<bool> is_done = false;
    std::atomic<unsigned> writes = 0;
    const std::thread::id flusher = std::this_thread::get_id();
    disk.before = [&](const std::string& call) {
      if (call != "sync" && std::this_thread::get_id() != flusher && ++writes < 50) {
        await([&] { return is_done || (descriptor.state() & detail::pool::kSleepers) != 0; });
      }
      return Status::ok;
    };
    std::jthread rival([&] {
      for (PoolClient own = attach(); !is_done;) {
        round % 2 == 0 ? set_value(own, block(0), 1)
                       : own.get_shared(block(0))->modify_hint([](std::span<std::byte>) {});
        EXPECT_EQ(own.flush(Range::fork(block(0)), BufferPool::Sync::none), Status::ok);
      }
    });
    await([&] { return writes != 0; });
    EXPECT_EQ(client.flush(Range::fork(block(0)), BufferPool::Sync::none), Status::ok);
    EXPECT_LE(writes, 8U);
    is_done = true;
  }
}

}  // namespace
}  // namespace bufmap::test
