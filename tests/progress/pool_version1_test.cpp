// The conversion of a pool from layout version 1, by a process that is killed at each step in turn.
// tests/formats has pools that the release itself stored. These are larger, and lie anywhere.
#include <gtest/gtest.h>

#include "pool/instance.hpp"
#include "progress/process.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

class OldPool {
 public:
  // There are enough buffers for the new descriptors to overwrite old ones.
  static constexpr BufferPool::Config kConfig{.buffers = 80, .max_clients = 2, .page_size = 512};

  explicit OldPool(std::size_t offset) : memory(room_.span().subspan(offset, layout_.end)) {
    std::ranges::fill(memory, std::byte{0});
    auto& header = *reinterpret_cast<detail::pool::Header*>(memory.data());
    header.config = detail::pool::StoredConfig::of(kConfig);
    header.stamp.seal({detail::pool::kFormat.magic, 1});
    word(layout_.records + 8) = 1234;  // Hits.
    for (std::uint32_t i = 0; i < kConfig.buffers; i += kStride) {
      const std::size_t descriptor = layout_.descriptors + i * detail::kLineBytes;
      const detail::Key key = detail::Key::of(tag_in(i));
      word(descriptor) = i % 2 == 0 ? 0b1001 : 0b1100'0001;  // Dirty, or hot.
      word(descriptor + 8) = key.database;
      word(descriptor + 16) = key.fork;
      word(descriptor + 24) = key.block;
      for (std::size_t at = 0; at < kConfig.page_size; at += 8) {
        word(layout_.pages + std::size_t{i} * kConfig.page_size + at) = at << 32 | i;
      }
    }
  }

  // Attaches the caller as a client of the old library would.
  void attach(std::uint64_t holds) {
    const detail::HazardSlots clients(hint_, &memory[detail::pool::Version1Layout::kControlBytes],
                                      2);
    ASSERT_TRUE(clients.owner(0).try_claim(detail::os::current_process(&clients.owner(0))));
    word(layout_.records) = holds;
  }

  void expect_stats() const {
    const BufferPool::Stats stats = BufferPool::open(memory)->stats();
    EXPECT_EQ(stats.used, 12U);
    EXPECT_EQ(stats.dirty, 6U);
    EXPECT_EQ(stats.hits, 1234U);
  }

  void expect_converted() const {
    const Result<detail::SharedPool> pool = detail::open_pool(memory);
    ASSERT_EQ(pool.status(), Status::ok);
    expect_stats();
    Table::Client table = *pool->map.attach();
    for (std::uint32_t i = 0; i < kConfig.buffers; i += kStride) {
      const auto* page =
          reinterpret_cast<std::uint64_t*>(pool->page(table.lookup(tag_in(i)).value()));
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(page) % kConfig.page_size, 0U);
      for (std::size_t at = 0; at < kConfig.page_size; at += 8) {
        ASSERT_EQ(page[at / 8], at << 32 | i);
      }
    }
  }

 private:
  static constexpr std::uint32_t kStride = 7;

  static Tag tag_in(std::uint32_t buffer) { return {1, 2, 3, 4, 100 + buffer}; }
  std::uint64_t& word(std::size_t offset) const {
    return *reinterpret_cast<std::uint64_t*>(&memory[offset]);
  }

  detail::pool::Version1Layout layout_ = *detail::SharedPool::outline(kConfig);
  SharedMemory room_{layout_.end + 512};
  detail::ClientSlots::Hint hint_{0};

 public:
  const Memory memory;
};

TEST(PoolProgress, AConversionThatIsKilledAtAnyStepIsFinishedByTheNext) {
  for (const std::size_t offset : {0U, 384U}) {
    for_each_step(
        [&](unsigned step) {
          const OldPool old(offset);
          const unsigned steps = Process::run(
              [&] { static_cast<void>(detail::open_pool(old.memory)); }, {.killed_at = step});
          old.expect_stats();
          Process::run([&] { old.expect_converted(); });
          return steps;
        },
        0, offset == 0 ? 13 : 1);  // Aligned pages stay where they are, which only omits steps.
  }
}

// That release took the same steps, but stamped version 2 and had only their count to go by.
TEST(PoolProgress, AConversionThatRelease020LeftAtAnyStepIsFinished) {
  unsigned unfinished = 0;
  for_each_step(
      [&](unsigned step) {
        const OldPool old(384);
        const auto convert = [&] { static_cast<void>(detail::open_pool(old.memory)); };
        const unsigned steps = Process::run(convert, {.killed_at = step});
        auto& header = *reinterpret_cast<detail::pool::Header*>(old.memory.data());
        if (header.version() == detail::pool::kFormat.version && header.form() == 1) {
          header.stamp.seal({detail::pool::kFormat.magic, 2});
          header.converting_from.store(0, detail::relaxed);
          ++unfinished;
          old.expect_stats();
          Process::run(convert, {.killed_at = step % 61});  // At each step of its beginning too.
          Process::run([&] { old.expect_converted(); });
        }
        return steps;
      },
      0, 5);
  EXPECT_GT(unfinished, 61U);
}

TEST(PoolProgress, AnOldPoolIsConvertedOnlyIfNoClientIsAliveOrDiedWithHolds) {
  for (const Status expected : {Status::busy, Status::client_died, Status::ok}) {
    OldPool old(128);
    const auto attach = [&] { old.attach(expected == Status::client_died ? 1 : 0); };
    expected == Status::busy ? static_cast<void>(Process::run(attach))
                             : Process::run_and_die(attach);
    const std::vector<std::byte> before(old.memory.begin(), old.memory.end());
    Process::run([&] { EXPECT_EQ(detail::open_pool(old.memory).status(), expected); });
    EXPECT_EQ(std::ranges::equal(before, old.memory), expected != Status::ok);
  }
}

}  // namespace
}  // namespace bufmap::test
