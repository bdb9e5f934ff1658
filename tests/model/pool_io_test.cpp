// The pool's writing under the model checker: cleaners, checkpoints and evictors against each other
// and against changes, failed syncs, drops and extensions.
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <deque>

#include "model/checker.hpp"
#include "pool/instance.hpp"
#include "support/printers.hpp"
#include "support/queued_storage.hpp"

namespace bufmap::test {
namespace {

using detail::PoolClient;
using detail::SharedPool;

constexpr std::uint32_t kPageBytes = 512;
constexpr std::uint32_t kMostBlocks = 4;
using Values = std::array<std::uint64_t, kMostBlocks>;

constexpr Tag tag_of(std::uint32_t block) { return {1, 2, 3, 0, block}; }

// One fork behind a kernel's cache. A page's first word is the log position of its last change.
// Other clients may run in the middle of any call.
struct CachedDisk {
  static std::size_t page_size() { return kPageBytes; }
  Status read(const Tag& tag, std::span<std::byte> page) {
    enter();
    if (tag.block >= blocks) {
      return Status::no_such_page;
    }
    detail::os::note_write(page.data(), sizeof cached[0]);
    std::memcpy(page.data(), &cached[tag.block], sizeof cached[0]);
    return Status::ok;
  }
  Status write(const Tag& tag, std::span<const std::byte> page) {
    const void* const pages[] = {page.data()};
    return write_pages(tag, pages);
  }
  Status write_pages(const Tag& first, std::span<const void* const> pages) {
    enter();
    model::require(first.block + pages.size() <= blocks, "a dropped page was written");
    if (std::exchange(fails_write, false)) {
      return Status::write_failed;
    }
    for (std::size_t i = 0; i < pages.size(); ++i) {
      detail::os::note_read(pages[i], sizeof cached[0]);
      std::memcpy(&cached[first.block + i], pages[i], sizeof cached[0]);
      model::require(cached[first.block + i] <= flushed_log, "a page was written ahead of its log");
    }
    enter();
    return Status::ok;
  }
  Status grow_fork(const Tag& first, std::uint32_t count) {
    enter();
    model::require(first.block == blocks, "two extensions took one block");
    blocks += count;
    return Status::ok;
  }
  Result<std::uint32_t> size(const Tag& /*fork*/) {
    enter();
    return blocks;
  }
  Status drop(const Range& range) {
    enter();
    if (std::exchange(fails_drop, false)) {
      return Status::write_failed;
    }
    const bufmap_range& fields = range.fields();
    blocks = std::min(blocks, fields.scope == BUFMAP_SCOPE_BLOCKS ? fields.first.block : 0);
    return Status::ok;
  }
  Status sync() {
    enter();
    const bool fails = std::exchange(fails_sync, false);
    (fails ? cached : durable) = fails ? durable : cached;
    enter();
    return fails ? Status::sync_failed : Status::ok;
  }

  // As the kernel's locks do, it orders the calls.
  void enter() { calls.fetch_add(1, detail::acq_rel); }

  detail::Atomic<std::uint32_t> calls{0};
  std::uint32_t blocks = 2;
  Values cached{}, durable{};
  std::uint64_t flushed_log = 0;
  bool fails_write = false, fails_sync = false, fails_drop = false;
};

class Engine {
 public:
  explicit Engine(std::size_t buffers, bool moves = false, bool queues = false)
      : pool_(*SharedPool::create(memory, {buffers, 3, kPageBytes, BufferPool::kNeverHot})) {
    PoolHooks hooks{};
    hooks.context = &disk;
    hooks.flush_log = [](void* context, std::uint64_t position) -> int {
      std::uint64_t& flushed = static_cast<CachedDisk*>(context)->flushed_log;
      flushed = std::max(flushed, position);
      return BUFMAP_OK;
    };
    pool_.move_after = 1;
    queued_.queues_writes = true;
    for (unsigned i = 0; i < 3; ++i) {
      if (moves && i == 1) {  // The first client leaves pages where they are, and the rest do not.
        pool_.prediction_pause = 0;
      }
      clients_.emplace_back(
          *PoolClient::attach(pool_, queues ? queued_.storage() : make_storage(disk)));
      EXPECT_EQ(clients_.back().set_hooks(hooks), Status::ok);
    }
  }

  PoolClient& client(unsigned index) { return clients_[index]; }
  const SharedPool& pool() const { return pool_; }

  // It may find no buffer, or no page.
  void change(unsigned index, std::uint32_t block) {
    bufmap_page pin{};
    if (client(index).get(tag_of(block), LockMode::exclusive, pin) == Status::ok) {
      log_change(index, pin);
    }
  }
  void log_change(unsigned index, bufmap_page& pin) {
    client(index).mark_dirty(pin);
    const std::uint64_t position = latest[client(index).tag(pin).block] = ++log_end;
    detail::os::note_write(pin.data, sizeof position);
    std::memcpy(pin.data, &position, sizeof position);
    client(index).set_log_position(pin, position);
    client(index).release(pin);
  }
  void read(unsigned index, std::uint32_t block) {
    bufmap_page pin{};
    static_cast<void>(client(index).get(tag_of(block), LockMode::shared, pin));
    client(index).release(pin);
  }
  void clean(unsigned index) {
    std::size_t written = 0;
    static_cast<void>(client(index).clean(2, written));
  }

  // A flush that succeeds covers the changes that the set-up made.
  Status flush(unsigned index, const Values& covered) {
    const Status status = client(index).flush();
    for (std::uint32_t block = 0; block < disk.blocks && status == Status::ok; ++block) {
      model::require(disk.durable[block] >= covered[block], "a flush missed a change");
    }
    return status;
  }
  void expect_nothing_lost() {
    EXPECT_EQ(pool_.stats().pins, 0U);
    EXPECT_EQ(flush(0, latest), Status::ok);
  }

  CachedDisk disk;
  Values latest{};
  std::uint64_t log_end = 0;

 private:
  alignas(kAlignment) static inline std::array<std::byte, 16384> memory;
  SharedPool pool_;
  QueuedStorage queued_{make_storage(disk)};
  std::deque<PoolClient> clients_;
};

// A periodic time-out would hide a lost wake-up.
void search(const model::Body& scenario) {
  model::check(model::bounded(1, 1).without_timeouts().reduced(), scenario);
  model::check(model::seeded(300).without_timeouts(), scenario);
}

TEST(PoolIoModel, AJoinedWriteLosesNoChangeAndFollowsTheLog) {
  search([] {
    Engine engine(2);
    engine.change(0, 0);
    engine.change(0, 1);
    const Values before = engine.latest;
    model::run(
        {[&] { EXPECT_EQ(engine.flush(0, before), Status::ok); }, [&] { engine.change(1, 1); }});
    engine.expect_nothing_lost();
  });
}

TEST(PoolIoModel, AnOlderCopyNeverOverwritesANewerOne) {
  search([] {
    Engine engine(1);
    engine.change(0, 0);
    const bool evicts = model::choose(2) == 1;
    const bool copies = model::choose(2) == 1;
    model::run({[&] { copies ? static_cast<void>(engine.client(0).flush()) : engine.clean(0); },
                [&] {
                  engine.change(1, 0);
                  evicts ? engine.read(1, 1) : static_cast<void>(engine.flush(1, engine.latest));
                }});
    engine.expect_nothing_lost();
  });
}

TEST(PoolIoModel, ACheckpointOutwaitsAnothersWriteWhichMayFail) {
  search([] {
    Engine engine(1);
    engine.change(0, 0);
    engine.disk.fails_write = model::choose(2) == 1;
    const bool evicts = model::choose(2) == 1;
    model::run({[&] { static_cast<void>(engine.flush(0, engine.latest)); },
                [&] { evicts ? engine.read(1, 1) : engine.clean(1); }});
    engine.expect_nothing_lost();
  });
}

TEST(PoolIoModel, ACheckpointFindsAPageThatMoves) {
  std::uint64_t moves = 0;
  search([&] {
    Engine engine(4, true);
    engine.disk.blocks = kMostBlocks;
    for (std::uint32_t block = 0; block < kMostBlocks; ++block) {
      engine.change(0, block);
    }
    const std::uint32_t block = model::choose(kMostBlocks);
    model::run({[&] { EXPECT_EQ(engine.flush(0, engine.latest), Status::ok); },
                [&] {
                  engine.read(1, block);
                  engine.read(1, block);
                }});
    moves += engine.pool().counters().moves;
  });
  EXPECT_GT(moves, 0U);
}

TEST(PoolIoModel, NoFlushSucceedsOverWhatAFailedSyncDiscarded) {
  search([] {
    Engine engine(1);
    engine.change(0, 0);
    const unsigned rival = model::choose(3);
    if (rival == 0) {
      engine.clean(0);
    }
    engine.disk.fails_sync = true;
    model::run({[&] { static_cast<void>(engine.client(0).flush(Range::blocks(tag_of(1)))); },
                [&] {
                  rival == 0   ? engine.read(1, 1)
                  : rival == 1 ? engine.clean(1)
                               : static_cast<void>(engine.flush(1, engine.latest));
                }});
    const Status status = engine.flush(0, engine.latest);
    EXPECT_TRUE(status == Status::ok || (status == Status::writes_lost && rival == 0));
  });
}

TEST(PoolIoModel, TheOldestPositionIsNeverTooNew) {
  search([] {
    Engine engine(1);
    const bool writes = model::choose(2) == 1;
    if (writes) {
      engine.change(0, 0);
      engine.disk.fails_write = true;
    }
    const auto ask = [&] {
      engine.disk.enter();  // As the lock of a log would.
      const std::uint64_t logged = engine.log_end;
      const std::uint64_t oldest = *engine.client(0).oldest_log_position();
      model::require(logged == 0 || oldest == 1, "an unwritten change was overlooked");
    };
    const auto log = [&] {
      bufmap_page pin{};
      ASSERT_EQ(engine.client(1).get(tag_of(0), LockMode::exclusive, pin), Status::ok);
      engine.client(1).mark_dirty(pin);
      engine.disk.enter();
      engine.log_end = 1;
      engine.disk.enter();
      engine.client(1).set_log_position(pin, 1);
      engine.client(1).release(pin);
    };
    model::run({ask, [&] { writes ? engine.clean(1) : log(); }});
  });
}

TEST(PoolIoModel, ADropFailsForNoWriterAndNoWriteFollowsIt) {
  search([] {
    Engine engine(2);
    engine.change(0, 0);
    engine.change(0, 1);
    const bool fails = engine.disk.fails_drop = model::choose(2) == 1;
    model::run({[&] { EXPECT_EQ(engine.flush(0, engine.latest), Status::ok); },
                [&] {
                  EXPECT_EQ(engine.client(1).drop(Range::blocks(tag_of(1))),
                            fails ? Status::write_failed : Status::ok);
                }});
    engine.expect_nothing_lost();
  });
}

// A fork's pages are looked up, and a database's are found by a scan.
TEST(PoolIoModel, NoLoadSlipsPastADrop) {
  search([] {
    Engine engine(1);
    const Range range = model::choose(2) == 1 ? Range::fork(tag_of(0)) : Range::database(2);
    const bool reads = model::choose(2) == 1;
    Status dropped = Status::ok;
    model::run({[&] { dropped = engine.client(0).drop(range); },
                [&] {
                  bufmap_page pin{};
                  static_cast<void>(reads ? engine.client(1).get(tag_of(1), LockMode::none, pin)
                                          : engine.client(1).get_zeroed(tag_of(1), pin));
                  engine.client(1).release(pin);
                }});
    EXPECT_EQ(engine.pool().stats().used, dropped == Status::ok ? 0U : 1U);
  });
}

TEST(PoolIoModel, AnExtensionExcludesOthersOfItsFork) {
  search([] {
    Engine engine(3);
    engine.disk.blocks = 1;
    const auto extend = [&](unsigned index, std::size_t count) {
      bufmap_page pins[2];
      ASSERT_EQ(engine.client(index).extend(tag_of(0), {pins, count}), Status::ok);
      for (bufmap_page& pin : std::span(pins, count)) {
        engine.log_change(index, pin);
      }
    };
    const unsigned rival = model::choose(3);
    model::run({[&] { extend(0, 2); },
                [&] {
                  rival == 0   ? extend(1, 1)
                  : rival == 1 ? engine.read(1, 2)
                               : static_cast<void>(engine.client(1).drop(Range::fork(tag_of(0))));
                }});
    engine.expect_nothing_lost();
  });
}

// The page's bit is left from an earlier change, so the first walk finds it clean and clears it.
TEST(PoolIoModel, AWalkOfTheDirtySetLosesNoPageThatBecomesDirty) {
  search([] {
    Engine engine(1);
    engine.change(0, 0);
    engine.clean(0);
    model::run({[&] { EXPECT_TRUE(engine.client(0).oldest_log_position().ok()); },
                [&] {
                  engine.change(1, 0);
                  EXPECT_EQ(engine.flush(1, engine.latest), Status::ok);
                }});
  });
}

TEST(PoolIoModel, QueuedWritesLoseNoChangeAndFollowTheLog) {
  search([] {
    Engine engine(2, /*moves=*/false, /*queues=*/true);
    engine.disk.blocks = 3;
    engine.change(0, 0);
    engine.change(0, 2);
    engine.disk.fails_write = model::choose(2) == 1;
    const Values before = engine.latest;
    const bool evicts = model::choose(2) == 1;
    model::run({[&] { static_cast<void>(engine.flush(0, before)); },
                [&] {
                  engine.change(1, evicts ? 1 : 2);
                  static_cast<void>(engine.flush(1, engine.latest));
                }});
    engine.expect_nothing_lost();
  });
}

TEST(PoolIoModel, FlushesOfOnePageWakeEachOtherAndItsWriters) {
  model::check(model::seeded(500).without_timeouts(), [] {
    Engine engine(1);
    const auto commit_twice = [&](unsigned index) {
      for (int i = 0; i < 2; ++i) {
        engine.change(index, 0);
        const std::uint64_t position = engine.latest[0];
        EXPECT_EQ(engine.client(index).flush(Range::fork(tag_of(0)), BufferPool::Sync::none),
                  Status::ok);
        model::require(engine.disk.cached[0] >= position, "a flush missed a change");
      }
    };
    model::run({[&] { commit_twice(0); }, [&] { commit_twice(1); }, [&] { commit_twice(2); }});
  });
}

TEST(PoolIoModel, NoOldPageOutlastsBeingForgotten) {
  search([] {
    Engine engine(1);
    Status forgotten = Status::ok;
    model::run({[&] {
                  engine.disk.cached[1] = 7;  // Somebody else changes the file.
                  forgotten = engine.client(0).forget(Range::fork(tag_of(0)));
                },
                [&] { engine.read(1, 1); }});
    bufmap_page pin{};
    ASSERT_EQ(engine.client(0).get(tag_of(1), LockMode::shared, pin), Status::ok);
    model::require(forgotten != Status::ok || *static_cast<std::uint64_t*>(pin.data) == 7,
                   "a forgotten page is still cached");
    engine.client(0).release(pin);
  });
}

}  // namespace
}  // namespace bufmap::test
