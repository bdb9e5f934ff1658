// A pool's reader is killed ahead of each step of each of its paths, and in the middle of each
// transfer. No page is lost or wrong, every buffer comes back, and nobody gets client_died.
#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>
#include <bufmap/read_stream.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <numeric>
#include <ostream>
#include <vector>

#include "pool/instance.hpp"
#include "progress/process.hpp"
#include "support/printers.hpp"
#include "support/queued_storage.hpp"
#include "support/scale.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

using namespace std::chrono_literals;
using Reader = BufferPool::Client;
using Pages = std::vector<BufferPool::Page>;

constexpr std::size_t kBytesOfPage = 512;

constexpr Tag nth(std::uint32_t block) { return {1, 2, 3, 0, block}; }

// Every byte of a block is the same: its number, or that plus kChanged.
class SteppedDisk : public FakeStorage {
 public:
  static constexpr std::uint32_t kChanged = 100;
  using Block = std::array<std::byte, kBytesOfPage>;

  explicit SteppedDisk(std::uint32_t count) : FakeStorage(kBytesOfPage, count), blocks(count) {
    for (std::uint32_t block = 0; block < count; ++block) {
      blocks[block].fill(static_cast<std::byte>(block));
    }
    durable = blocks;
    read = [this](const Tag& tag, std::span<std::byte> page) {
      if (tag.block >= blocks.size()) {
        return Status::no_such_page;
      }
      transfer(blocks[tag.block], page);
      return Status::ok;
    };
    write = [this](const Tag& tag, std::span<const std::byte> page) {
      transfer(page, blocks[tag.block]);
      return Status::ok;
    };
    sync = [this] {
      step_.load(detail::relaxed);
      durable = blocks;
      return Status::ok;
    };
  }

  std::vector<Block> blocks, durable;

 private:
  void transfer(std::span<const std::byte> from, std::span<std::byte> to) {
    std::ranges::copy(from.first(kBytesOfPage / 2), to.begin());
    step_.load(detail::relaxed);
    std::ranges::copy(from, to.begin());
  }

  detail::Atomic<std::uint32_t> step_{0};
};

struct Scene;

struct Path {
  const char* name;
  void (*run)(Reader& reader);
  void (*prepare)(Scene& scene) = [](Scene&) {};  // By clients that stay alive.
  std::uint32_t buffers = 8;
  bool queues_reads = false;
  std::uint64_t BufferPool::Counters::*counted = nullptr;  // It shows that the path was taken.

  friend std::ostream& operator<<(std::ostream& out, const Path& path) { return out << path.name; }
};

// The pool starts full, with the first blocks. The odd ones are dirty, and their log position is
// their number.
struct Scene {
  explicit Scene(const Path& path)
      : buffers(path.buffers),
        disk(buffers + 4),
        pool({.buffers = buffers, .max_clients = 7, .page_size = kBytesOfPage, .hot_after = 8}),
        storage(path.queues_reads ? queued.storage() : make_storage(disk)) {
    queued.records = true;
    for (std::uint32_t block = 0; block < buffers; ++block) {
      BufferPool::Page page = *survivor.get_exclusive(nth(block));
      if (block % 2 != 0) {
        std::ranges::fill(page.modify(), expected(block));
        page.set_log_position(block);
      }
    }
    path.prepare(*this);
  }

  std::byte expected(std::uint32_t block) const {
    return static_cast<std::byte>(block +
                                  (block < buffers ? block % 2 * SteppedDisk::kChanged : 0));
  }
  bool is_whole(std::span<const std::byte> page, std::uint32_t block) const {
    return static_cast<std::size_t>(std::ranges::count(page, expected(block))) == kBytesOfPage;
  }

  // A pool this small would move no page by itself.
  Reader attach_reader() const {
    detail::SharedPool shared = *detail::SharedPool::open(pool.memory());
    if (moves) {
      shared.prediction_pause = 0;
    }
    return *detail::PoolAccess::handle<Reader, detail::PoolClient>(
        detail::PoolClient::attach(shared, storage));
  }

  // Four other clients take every seat of the first `count` pages.
  void take_seats(std::uint32_t count) {
    for (int i = 0; i < 4; ++i) {
      Reader& other = others.emplace_back(attach_reader());
      for (std::uint32_t block = 0; block < count; ++block) {
        held.push_back(*other.get(nth(block)));
      }
    }
  }

  void expect_every_page() {
    held.clear();
    others.clear();
    // The kernel may have told a dead syncer of a failure, so its pages must not leave unwritten.
    if (detail::SharedPool::open(pool.memory())->control->io.syncs.is_syncing) {
      EXPECT_EQ(survivor.flush(), Status::ok);
    }
    EXPECT_TRUE(survivor.open_stream());  // Closing it frees the orphans that may go.
    const Result<std::uint64_t> oldest = survivor.oldest_log_position();
    ASSERT_EQ(oldest.status(), Status::ok);
    for (std::uint32_t block = 0; block < disk.blocks.size(); ++block) {
      EXPECT_TRUE(is_whole(disk.blocks[block], block) || (*oldest != 0 && *oldest <= block))
          << "the log would be cut past block " << block;
    }
    for (std::uint32_t block = 0; block < disk.blocks.size(); ++block) {
      const Result<BufferPool::Page> page = survivor.get_exclusive(nth(block));
      for (void* const target : queued.targets) {  // A dead client's reads may end at any time.
        std::memset(target, 0xEE, kBytesOfPage);
      }
      ASSERT_EQ(page.status(), Status::ok) << "block " << block;
      EXPECT_TRUE(is_whole(page->data(), block)) << "block " << block;
    }
    ASSERT_EQ(survivor.flush(), Status::ok);
    for (std::uint32_t block = 0; block < disk.blocks.size(); ++block) {
      EXPECT_TRUE(is_whole(disk.durable[block], block)) << "durable block " << block;
    }
  }

  // In a pool so small no keys collide, and an entry that had leaked would be at its home.
  bool has_overflow_entry() const {
    const detail::SharedPool shared = *detail::SharedPool::open(pool.memory());
    bool has = false;
    for (std::uint32_t client = 0; client < shared.clients.count(); ++client) {
      has |= shared.overflow.home(client, 0).load(detail::relaxed) != 0;
    }
    return has;
  }

  void expect_every_buffer() {
    EXPECT_EQ(pool->stats().clients, 1U);
    EXPECT_FALSE(has_overflow_entry());
    ASSERT_EQ(survivor.resize(buffers), Status::ok);
    // The whole budget of queued reads is there again, once the dead client's queue has gone.
    queued.dead_queues_linger = false;
    queued.lengths.clear();
    ASSERT_EQ(survivor.drop(Range::fork(nth(0))), Status::ok);
    EXPECT_EQ(pool->attach(queued.storage())->prefetch(nth(0), buffers), Status::ok);
    EXPECT_EQ(std::reduce(queued.lengths.begin(), queued.lengths.end()), buffers / 4);
    EXPECT_EQ(pool->stats().pins, 0U);
    Pages all(buffers);
    EXPECT_EQ(survivor.get_range(nth(2), all), Status::ok);
  }

  std::uint32_t buffers;
  SteppedDisk disk;
  QueuedStorage queued{make_storage(disk)};
  Placed<BufferPool> pool;
  StorageExtensions extensions{};  // For a path that changes its reader's.
  Storage storage;
  Reader survivor = *pool->attach(storage);
  bool moves = false;
  std::deque<Reader> others;
  Pages held;
};

void read_often(Reader& reader, std::uint32_t block, int times) {
  for (int i = 0; i < times; ++i) {
    EXPECT_TRUE(reader.get_shared(nth(block)));
  }
}

void read_stream(Reader& reader) {
  BufferPool::ReadStream stream = *reader.open_stream();
  EXPECT_EQ(stream.add(nth(15), 5), Status::ok);
  while (*stream.next_shared()) {
  }
}

// The first pins take every seat of the page, and every slot of the client.
Pages pin_into_overflow(Reader& reader, std::uint32_t block) {
  Pages pages(detail::pool::kSlots + 2);
  for (BufferPool::Page& page : pages) {
    page = *reader.get(nth(block));
  }
  pages.back().lock_shared();
  return pages;
}

const Path kPaths[] = {
    {"Hits",
     [](Reader& reader) {
       BufferPool::Page page = *reader.get(nth(1));
       page.lock_shared();
       page.unlock();
       read_often(reader, 1, 1);
       EXPECT_TRUE(reader.view(nth(3))->is_current());
     }},
    {"HotHits", [](Reader& reader) { read_often(reader, 1, 12); }},
    {"HitsBesideTheUsualSeat", [](Reader& reader) { read_often(reader, 1, 1); },
     [](Scene& scene) {
       scene.take_seats(2);
       scene.held[1].release();
     }},
    {"HitsOnFullSeats", [](Reader& reader) { read_often(reader, 1, 1); },
     [](Scene& scene) { scene.take_seats(2); }},
    {.name = "MorePinsThanSlots",
     .run =
         [](Reader& reader) {
           Pages pages(18);
           EXPECT_EQ(reader.get_range(nth(0), pages), Status::ok);
         },
     .buffers = 20},
    {"InTheOverflow", [](Reader& reader) { pin_into_overflow(reader, 1); }},
    {"InTheOverflowWithASurvivor", [](Reader& reader) { pin_into_overflow(reader, 1); },
     [](Scene& scene) { scene.held = pin_into_overflow(scene.survivor, 1); }},
    {"RecoveringAnOverflow",
     [](Reader& reader) {
       const Pages pages = pin_into_overflow(reader, 1);
       EXPECT_EQ(reader.get(nth(2))->lock_for(LockMode::shared, 250ms), Status::timed_out);
     },
     [](Scene& scene) {
       scene.held.push_back(*scene.survivor.get_exclusive(nth(2)));
       Fate fate{.killed_at = kNoStep - 1};
       const auto read = [&] {
         Reader doomed = scene.attach_reader();
         const Pages pages = pin_into_overflow(doomed, 3);
         fate.killed_at = 0;  // At its next step.
       };
       Process::run(read, fate);
     }},
    {"WaitingToRead",
     [](Reader& reader) {
       EXPECT_EQ(reader.get(nth(1))->lock_for(LockMode::shared, 1ms), Status::timed_out);
     },
     [](Scene& scene) { scene.held.push_back(*scene.survivor.get_exclusive(nth(1))); }},
    {"WaitingToWrite",
     [](Reader& reader) {
       EXPECT_EQ(reader.get(nth(1))->lock_for(LockMode::exclusive, 1ms), Status::timed_out);
     },
     [](Scene& scene) { scene.held.push_back(*scene.survivor.get_shared(nth(1))); }},
    {.name = "Misses",
     .run =
         [](Reader& reader) {
           for (std::uint32_t block = 8; block < 12; ++block) {
             read_often(reader, block, 3);
           }
         },
     .counted = &BufferPool::Counters::eviction_writes},
    {"AFailedRead", [](Reader& reader) { EXPECT_FALSE(reader.get_shared(nth(99))); }},
    {"AMissAmongPins",
     [](Reader& reader) { EXPECT_EQ(reader.get(nth(9)).status(), Status::all_pinned); },
     [](Scene& scene) {
       scene.held.resize(8);
       EXPECT_EQ(scene.survivor.get_range(nth(0), scene.held), Status::ok);
     }},
    {.name = "AStream", .run = read_stream, .buffers = 16},
    {.name = "AQueuedStream", .run = read_stream, .buffers = 16, .queues_reads = true},
    {.name = "AStreamWhoseQueueCannotBeAskedAfter",
     .run = read_stream,
     .prepare =
         [](Scene& scene) {
           scene.extensions = *scene.storage.extensions;
           scene.extensions.has_queue = nullptr;
           EXPECT_EQ(set_extensions(scene.storage, &scene.extensions), Status::ok);
         },
     .buffers = 16,
     .queues_reads = true},
    {.name = "FreeingOrphans",
     .run = [](Reader& reader) { EXPECT_EQ(reader.prefetch(nth(19)), Status::ok); },
     .prepare =
         [](Scene& scene) {
           Fate fate{.killed_at = kNoStep - 1};
           const auto prefetch = [&] {
             Reader doomed = scene.attach_reader();
             EXPECT_EQ(doomed.prefetch(nth(16), 2), Status::ok);
             fate.killed_at = 0;  // At its next step, before it can detach.
           };
           Process::run(prefetch, fate);
           EXPECT_EQ(*scene.pool->recover(), 1U);
           scene.queued.dead_queues_linger = false;
           scene.queued.targets.clear();
         },
     .buffers = 16,
     .queues_reads = true},
    {.name = "Cleaning",
     .run = [](Reader& reader) { EXPECT_TRUE(reader.clean(8)); },
     .counted = &BufferPool::Counters::cleaner_writes},
    {.name = "ACheckpoint",
     .run =
         [](Reader& reader) {
           EXPECT_TRUE(reader.oldest_log_position());
           BufferPool::Checkpoint checkpoint = *reader.begin_checkpoint();
           while (*checkpoint.step(2) != 0) {
           }
         },
     .counted = &BufferPool::Counters::checkpoint_writes},
    {.name = "Moves",
     .run =
         [](Reader& reader) {
           for (std::uint32_t block = 0; block < 4; ++block) {
             read_often(reader, block, 4);
           }
         },
     .prepare = [](Scene& scene) { scene.moves = true; },
     .counted = &BufferPool::Counters::moves},
    {"Resizing",
     [](Reader& reader) {
       EXPECT_EQ(reader.resize(5), Status::ok);
       EXPECT_EQ(reader.resize(7), Status::ok);
     }},
};

class PoolReaderDeaths : public testing::TestWithParam<Path> {
 protected:
  // Calls after_death(scene) for every `stride`th step, and for fewer in a slow build.
  static void kill_reader(unsigned stride, const std::function<void(Scene&)>& after_death) {
    const auto attempt = [&](unsigned step) {
      SCOPED_TRACE(testing::Message() << "killed at step " << step);
      unsigned steps = 0;
      const auto play = [&] {
        Scene scene(GetParam());
        const auto read = [&] {
          Reader reader = scene.attach_reader();
          GetParam().run(reader);
        };
        steps = Process::run(read, {.killed_at = step, .sleeps = true});
        scene.queued.dead_queues_linger = true;
        if (steps <= step && GetParam().counted != nullptr) {
          EXPECT_NE((*scene.pool->counters()).*GetParam().counted, 0U);
        }
        after_death(scene);
      };
      Process::run(play, {.sleeps = true});
      return steps;
    };
    for_each_step(attempt, 0, kSlowBuild ? 7 * stride : stride);
  }
};

TEST_P(PoolReaderDeaths, AreRecoveredInFull) {
  kill_reader(1, [](Scene& scene) {
    ASSERT_EQ(scene.pool->recover().status(), Status::ok);
    Process::run([&] {  // Nothing is left to wait for.
      scene.expect_every_page();
      scene.expect_every_buffer();
    });
  });
}

TEST_P(PoolReaderDeaths, AreNoticedByWhoeverWaits) {
  kill_reader(1, [](Scene& scene) {
    scene.expect_every_page();
    ASSERT_EQ(scene.pool->recover().status(), Status::ok);
    scene.expect_every_buffer();
  });
}

// Each recoverer gets a few steps further than the last, which it finds dead too.
TEST_P(PoolReaderDeaths, OutlastTheDeathsOfRecoverers) {
  kill_reader(3, [](Scene& scene) {
    const auto recover = [&] { EXPECT_EQ(scene.pool->recover().status(), Status::ok); };
    for (unsigned step = 0; Process::run(recover, {.killed_at = step, .sleeps = true}) > step;) {
      step += 3;
    }
    scene.expect_every_page();
    scene.expect_every_buffer();
  });
}

// A miss closes a hot page before it finds the pin, whose holder may then begin to change it.
TEST(PoolEvictorDeaths, FreeNoPageThatItsHolderHasLockedSince) {
  const Path path{.name = "", .run = nullptr, .buffers = 1};
  unsigned closings = 0;
  for_each_step([&](unsigned step) {
    unsigned steps = 0;
    Process::run([&] {
      Scene scene(path);
      read_often(scene.survivor, 0, 12);
      BufferPool::Page page = *scene.survivor.get(nth(0));
      const auto miss = [&] { EXPECT_FALSE(scene.attach_reader().get(nth(1))); };
      steps = Process::run(miss, {.killed_at = step});
      closings += scene.pool->stats().used == 0 ? 1U : 0U;
      ASSERT_TRUE(page.try_lock());
      ASSERT_TRUE(scene.pool->recover());
      EXPECT_EQ(scene.pool->stats().used, 1U) << "killed at step " << step;
    });
    return steps;
  });
  EXPECT_GT(closings, 0U);
}

// A writer has taken the filter of readers out of the state when it dies.
TEST(PoolWriterDeaths, HideNoReaderThatHasNoSeat) {
  const Path path{.name = "", .run = nullptr};
  for_each_step([&](unsigned step) {
    unsigned steps = 0;
    const auto play = [&] {
      Scene scene(path);
      scene.take_seats(1);
      BufferPool::Page read = *scene.survivor.get_shared(nth(0));
      const auto wait = [&] {
        Reader writer = scene.attach_reader();
        EXPECT_EQ(writer.get(nth(0))->lock_for(LockMode::exclusive, 1ms), Status::timed_out);
      };
      steps = Process::run(wait, {.killed_at = step, .sleeps = true});
      ASSERT_TRUE(scene.pool->recover());
      EXPECT_FALSE(scene.held[0].try_lock()) << "killed at step " << step;
      read.release();
      EXPECT_TRUE(scene.held[0].try_lock()) << "killed at step " << step;
    };
    Process::run(play, {.sleeps = true});
    return steps;
  });
}

// A reader dies as it revokes a queued read, and is recovered at each step of that read's end.
TEST(PoolRevokerDeaths, OpenNoBufferThatHasNoPage) {
  const Path path{.name = "", .run = nullptr, .buffers = 16, .queues_reads = true};
  unsigned revocations = 0;
  for_each_step([&](unsigned killed_at) {
    unsigned revoker_steps = 0;
    for_each_step([&](unsigned frozen_at) {
      SCOPED_TRACE(testing::Message() << "killed at " << killed_at << ", frozen at " << frozen_at);
      unsigned owner_steps = 0;
      const auto play = [&] {
        using namespace detail::pool;
        Scene scene(path);
        ASSERT_EQ(scene.survivor.prefetch(nth(17)), Status::ok);
        const auto revoke = [&] { EXPECT_TRUE(scene.attach_reader().get(nth(17))); };
        revoker_steps = Process::run(revoke, {.killed_at = killed_at});
        const detail::SharedPool shared = *detail::SharedPool::open(scene.pool.memory());
        bool revokes = false;
        for (BufferId buffer = 0; buffer < shared.buffers; ++buffer) {
          revokes |= (~shared.descriptor(buffer).state() & (kClaimed | kQueued)) == 0;
        }
        if (revokes) {
          ++revocations;
          owner_steps = Process::run(
              [&] { EXPECT_TRUE(scene.survivor.open_stream()); },
              {.frozen_at = frozen_at, .meanwhile = [&] { EXPECT_TRUE(scene.pool->recover()); }});
          ASSERT_TRUE(scene.pool->recover());
          EXPECT_EQ(scene.pool->stats().used, 15U);
          scene.expect_every_page();
        }
      };
      Process::run(play, {.sleeps = true});
      return owner_steps;
    });
    return revoker_steps;
  });
  EXPECT_GT(revocations, 0U);
}

// Two clients want one entry of the overflow, so the second to come is displaced.
TEST(PoolOverflowDeaths, LeaveNoEntryOfTheDeadWhereKeysCollide) {
  using namespace detail::pool;
  Placed<BufferPool> pool({.buffers = 512, .max_clients = 1024, .page_size = kBytesOfPage});
  const detail::SharedPool shared = *detail::SharedPool::open(pool.memory());
  const Overflow& table = shared.overflow;
  std::uint32_t dead = 0, live = 1023;
  while (&table.home(dead, 0) != &table.home(live, 0)) {
    live -= (dead = (dead + 1) % 512) == 0 ? 1U : 0U;
    ASSERT_GE(live, 512U);
  }
  const auto pass = [](OverflowPins& pins, BufferId buffer, const std::function<void()>& holding) {
    OverflowPins::Hint hint = 0;
    ASSERT_EQ(pins.add(buffer, kPinBit, hint), Status::ok);
    pins.add_lock(buffer, hint);
    holding();
    pins.remove(buffer, kPinBit | kReadBit, hint);
  };
  OverflowPins survivor(table, live);
  pass(survivor, 0, [] {});
  const std::vector<std::byte> empty(pool.memory().begin(), pool.memory().end());
  for (const bool is_displaced : {true, false}) {
    for_each_step([&](unsigned step) {
      SCOPED_TRACE(testing::Message() << "displaced " << is_displaced << ", killed at " << step);
      unsigned steps = 0;
      const auto die = [&] {
        OverflowPins doomed(table, dead);
        const auto read = [&] { pass(doomed, 0, [&] { pass(doomed, 1, [] {}); }); };
        steps = Process::run([&] { read(), read(); }, {.killed_at = step});
      };
      if (!is_displaced) {
        die();
      }
      pass(survivor, 0, [&] {
        if (is_displaced) {
          die();
        }
        table.forget(dead);
        EXPECT_EQ(table.bits(live, 0), kPinBit | kReadBit);
      });
      EXPECT_TRUE(std::ranges::equal(pool.memory(), empty));
      return steps;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Paths, PoolReaderDeaths, testing::ValuesIn(kPaths),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace bufmap::test
