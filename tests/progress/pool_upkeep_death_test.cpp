// A client is killed ahead of each step of each way to write or forget pages, over a storage that
// queues writes. Those that it had queued land as late as they can. No change is lost or overtaken.
#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <ostream>

#include "progress/process.hpp"
#include "support/printers.hpp"
#include "support/queued_storage.hpp"
#include "support/scale.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using Client = BufferPool::Client;

constexpr std::uint32_t kBuffers = 6, kBlocks = 16;
constexpr std::array<std::uint32_t, kBuffers> kCached{0, 1, 3, 5, 6, 8};  // Four runs.

constexpr Tag block(std::uint32_t number) { return {1, 2, 3, 0, number}; }

// A page's first byte is the log position of its last change.
struct Disk : FakeStorage {
  Disk() : FakeStorage(512, kBlocks) {
    read = [this](const Tag& tag, std::span<std::byte> page) {
      page[0] = written.at(tag.block);
      return Status::ok;
    };
    write = [this](const Tag& tag, std::span<const std::byte> page) {
      EXPECT_LE(std::to_integer<std::uint64_t>(page[0]), flushed_log);
      if (is_full) {
        return Status::no_space;
      }
      written.at(tag.block) = page[0];
      return Status::ok;
    };
  }
  Status write_pages(Tag first, std::span<const void* const> pages) {
    Status status = Status::ok;
    for (std::size_t i = 0; i < pages.size() && status == Status::ok; ++i, ++first.block) {
      status = write(first, {static_cast<const std::byte*>(pages[i]), 1});
    }
    return status;
  }

  std::array<std::byte, kBlocks> written{};
  std::uint64_t flushed_log = 0;
  bool is_full = true;
};

// The pool starts full of dirty pages, each with a host's word that is its block. A write of
// some has failed.
struct Engine {
  Engine() {
    for (const std::uint32_t number : kCached) {
      change(number);
    }
    EXPECT_EQ(survivor.flush(Range::blocks(block(0), 3)), Status::no_space);
    disk.is_full = false;
  }

  Client attach() {
    queued.queues_writes = queued.records = queued.newest_first = true;
    Client client = *pool->attach(queued.storage());
    PoolHooks hooks{};
    hooks.context = &disk;
    hooks.flush_log = [](void* context, std::uint64_t position) -> int {
      std::uint64_t& flushed = static_cast<Disk*>(context)->flushed_log;
      flushed = std::max(flushed, position);
      return BUFMAP_OK;
    };
    EXPECT_EQ(client.set_hooks(hooks), Status::ok);
    return client;
  }

  void change(std::uint32_t number) {
    BufferPool::Page page = *survivor.get_exclusive(block(number));
    page.modify()[0] = latest[number] = std::byte{++log_end};
    page.set_log_position(log_end);
    page.host_data()[0] = static_cast<std::byte>(number);
  }

  // Each page is as it was last changed, unless it may have been forgotten.
  void expect_no_loss(const Range& forgotten) {
    const std::uint64_t oldest = *survivor.oldest_log_position();
    for (const std::uint32_t number : kCached) {
      const Result<BufferPool::Page> page = survivor.try_get(block(number));
      if (page) {
        EXPECT_EQ(page->data()[0], latest[number]) << "block " << number;
        EXPECT_EQ(page->host_data()[0], static_cast<std::byte>(number));
      }
      if (disk.written[number] != latest[number] && (page || !forgotten.contains(block(number)))) {
        EXPECT_TRUE(page) << "block " << number << " is lost";
        EXPECT_TRUE(oldest != 0 && oldest <= std::to_integer<std::uint64_t>(latest[number]))
            << "the log would be cut past block " << number;
      }
    }
  }

  Disk disk;
  QueuedStorage queued{make_storage(disk)};
  Placed<BufferPool> pool{
      {.buffers = kBuffers, .max_clients = 3, .page_size = 512, .host_bytes = 8}};
  Client survivor = attach();
  std::array<std::byte, kBlocks> latest{};
  std::uint8_t log_end = 0;
};

struct Job {
  const char* name;
  void (*run)(Client& client);
  bool queues = true;  // Some death must then leave writes in flight.
  Range forgotten = Range::database(99);

  friend std::ostream& operator<<(std::ostream& out, const Job& job) { return out << job.name; }
};

const Job kJobs[] = {
    {"APacedCheckpoint",
     [](Client& client) {
       for (auto checkpoint = *client.begin_checkpoint(); *checkpoint.step(3) != 0;) {
       }
       EXPECT_EQ(*client.oldest_log_position(), 0U);  // It clears the dirty set.
     }},
    {"RangesWithLesserSyncs",
     [](Client& client) {
       EXPECT_EQ(client.flush(Range::blocks(block(0), 3), BufferPool::Sync::none), Status::ok);
       EXPECT_EQ(client.flush(Range::database(2), BufferPool::Sync::range), Status::ok);
     }},
    {"ACleanerThatFallsAsleep",
     [](Client& client) {
       while (*client.clean(4, 1ms) != 0) {
       }
     }},
    {"AMiss", [](Client& client) { EXPECT_TRUE(client.get(block(12))); }},
    {.name = "AShrink",
     .run =
         [](Client& client) {
           EXPECT_EQ(client.forget(Range::blocks(block(0), 1)), Status::ok);
           EXPECT_EQ(client.resize(3), Status::ok);
         },
     .queues = false,
     .forgotten = Range::blocks(block(0), 1)},
    {.name = "Forgetting",
     .run =
         [](Client& client) { EXPECT_EQ(client.forget(Range::blocks(block(1), 5)), Status::ok); },
     .queues = false,
     .forgotten = Range::blocks(block(1), 5)},
    {.name = "ReleasingAll",
     .run =
         [](Client& client) {
           alignas(BufferPool::Page) std::byte lost[2][sizeof(BufferPool::Page)];
           new (lost[0]) BufferPool::Page(*client.get(block(0)));
           new (lost[1]) BufferPool::Page(*client.get_shared(block(1)));
           EXPECT_EQ(client.release_all(), Status::ok);
         },
     .queues = false},
};

class PoolUpkeepDeaths : public testing::TestWithParam<Job> {};

TEST_P(PoolUpkeepDeaths, LoseNoChange) {
  unsigned late_writes = 0;
  const auto attempt = [&](unsigned step) {
    SCOPED_TRACE(testing::Message() << "killed at step " << step);
    unsigned steps = 0;
    const auto play = [&] {
      Engine engine;
      const auto work = [&] {
        Client doomed = engine.attach();
        GetParam().run(doomed);
      };
      steps = Process::run(work, {.killed_at = step, .sleeps = true});
      ASSERT_EQ(engine.pool->recover().status(), Status::ok);
      engine.expect_no_loss(GetParam().forgotten);

      ASSERT_EQ(engine.survivor.resize(kBuffers), Status::ok);
      for (const std::uint32_t number : kCached) {
        if (engine.survivor.try_get(block(number))) {
          engine.change(number);
        } else {
          engine.latest[number] = engine.disk.written[number];
        }
      }
      const Status status = engine.survivor.flush();
      EXPECT_TRUE(status == Status::ok || status == Status::busy) << message(status);
      late_writes += engine.queued.end_abandoned_writes();
      engine.queued.dead_queues_linger = false;
      if (status != Status::ok) {
        EXPECT_EQ(engine.survivor.flush(), Status::ok);
      }
      EXPECT_EQ(engine.disk.written, engine.latest);

      std::array<BufferPool::Page, kBuffers> all;
      ASSERT_EQ(engine.survivor.get_range(block(9), all), Status::ok);
      for (BufferPool::Page& page : all) {
        const std::lock_guard lock(page);
        page.modify();
      }
      EXPECT_EQ(*engine.survivor.oldest_log_position(), 0U) << "a buffer kept an old position";
    };
    Process::run(play, {.sleeps = true});
    return steps;
  };
  for_each_step(attempt, 0, kSlowBuild ? 7 : 1);
  EXPECT_EQ(late_writes != 0, GetParam().queues);
}

TEST(PoolHinterDeaths, LeaveNoDirtyPageThatAFlushMisses) {
  for_each_step([](unsigned step) {
    unsigned steps = 0;
    Process::run([&] {
      Engine engine;
      ASSERT_EQ(engine.survivor.flush(), Status::ok);
      ASSERT_EQ(*engine.survivor.oldest_log_position(), 0U);  // It clears the dirty set.
      const auto hint = [&] {
        engine.attach().get_shared(block(3))->modify_hint([](std::span<std::byte>) {});
      };
      steps = Process::run(hint, {.killed_at = step});
      ASSERT_TRUE(engine.pool->recover());
      EXPECT_EQ(engine.survivor.flush(), Status::ok);
      EXPECT_EQ(engine.pool->stats().dirty, 0U) << "killed at step " << step;
    });
    return steps;
  });
}

INSTANTIATE_TEST_SUITE_P(Jobs, PoolUpkeepDeaths, testing::ValuesIn(kJobs),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace bufmap::test
