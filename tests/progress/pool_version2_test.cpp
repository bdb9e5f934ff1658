// The conversion of a pool from layout version 2, by a process that is killed at each step in turn.
// tests/formats has pools that the release itself stored. These have more to lose, and lie
// anywhere.
#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "pool/instance.hpp"
#include "progress/process.hpp"
#include "support/fake_storage.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test {
namespace {

// Where release 0.2.0 put the control block of a Version2Pool, by its memory's offset in a page.
struct Version2Place {
  std::size_t offset, control;
};
constexpr Version2Place kVersion2Places[] = {{0, 4352}, {3584, 37376}, {3968, 3328}};

class Version2Pool {
 public:
  static constexpr BufferPool::Config kConfig{.buffers = 8, .max_clients = 2, .page_size = 4096};

  explicit Version2Pool(Version2Place place)
      : memory(room_.span().subspan(place.offset, *BufferPool::bytes(kConfig))) {
    Process::run([&] { use(); });
    rewrite_as_version2(place);
  }

  void expect_stats() const {
    const BufferPool::Stats stats = BufferPool::open(memory)->stats();
    EXPECT_EQ(stats.buffers, kActive);
    EXPECT_EQ(stats.used, kBlocks);
    EXPECT_EQ(stats.dirty, kBlocks / 2);
    EXPECT_EQ(stats.pins, 0U);
  }

  void expect_converted() {
    const Result<detail::SharedPool> pool = detail::open_pool(memory);
    ASSERT_EQ(pool.status(), Status::ok);
    expect_stats();
    const detail::pool::SyncState& syncs = pool->control->io.syncs;
    EXPECT_EQ(syncs.begun.load(detail::relaxed), 7U);
    EXPECT_EQ(syncs.evicted.load(detail::relaxed), 6U);
    EXPECT_EQ(syncs.durable, 5U);
    EXPECT_NE(syncs.failures.load(detail::relaxed), syncs.repaired.load(detail::relaxed));

    detail::PoolClient client(*detail::PoolClient::attach(*pool, make_storage(disk_)));
    EXPECT_EQ(*client.oldest_log_position(), 101U);
    EXPECT_EQ(client.flush(), Status::writes_lost);
    EXPECT_EQ(disk_.values, (std::array<char, kBlocks>{1, 0, 3, 0})) << "the log's hook is needed";
    log_flushed_ = 0;
    ASSERT_EQ(client.set_hooks(hooks()), Status::ok);
    EXPECT_EQ(client.flush(), Status::writes_lost);
    EXPECT_EQ(log_flushed_, 103U);
    EXPECT_EQ(disk_.values, (std::array<char, kBlocks>{1, 2, 3, 4}));
    for (std::uint32_t block = 0; block < kBlocks; ++block) {
      change(client, block);
    }
    EXPECT_EQ(pool->stats().reads, kBlocks);
    EXPECT_EQ(client.drop(Range::blocks(tag_of(1))), Status::ok);  // It relies on the extents.
    EXPECT_EQ(pool->stats().used, 1U);
    for (std::uint32_t block = 0; block < 2 * kActive; ++block) {
      bufmap_page pin{};
      ASSERT_EQ(client.get({1, 2, 9 + block, 0, 0}, LockMode::none, pin), Status::ok);
      EXPECT_LT(pin.buffer, BufferId{kActive});
      client.release(pin);
    }
  }

 private:
  static constexpr std::uint32_t kBlocks = 4, kActive = 6;

  struct Disk : FakeStorage {
    Disk() : FakeStorage(kConfig.page_size, kBlocks) {
      read = [this](const Tag& tag, std::span<std::byte> page) {
        std::memset(page.data(), values.at(tag.block), page.size());
        return Status::ok;
      };
      write = [this](const Tag& tag, std::span<const std::byte> page) {
        EXPECT_EQ(page.front(), page.back());
        values.at(tag.block) = static_cast<char>(page.back());
        return Status::ok;
      };
    }

    std::array<char, kBlocks> values{};
  };

  static Tag tag_of(std::uint32_t block) { return {1, 2, 3, 0, block}; }
  static void change(detail::PoolClient& client, std::uint32_t block) {
    bufmap_page pin{};
    ASSERT_EQ(client.get(tag_of(block), LockMode::exclusive, pin), Status::ok);
    std::memset(pin.data, static_cast<int>(block) + 1, kConfig.page_size);
    client.set_log_position(pin, 100 + block);
    client.release(pin);
  }
  PoolHooks hooks() {
    PoolHooks hooks{};
    hooks.context = &log_flushed_;
    hooks.flush_log = [](void* context, std::uint64_t position) {
      std::uint64_t& flushed = *static_cast<std::uint64_t*>(context);
      flushed = std::max(flushed, position);
      return int{BUFMAP_OK};
    };
    return hooks;
  }

  // The even blocks end up written, and the odd ones dirty.
  void use() {
    detail::PoolClient client(*detail::PoolClient::attach(
        *detail::SharedPool::create(memory, kConfig), make_storage(disk_)));
    ASSERT_EQ(client.set_hooks(hooks()), Status::ok);
    ASSERT_EQ(detail::resize_pool(client, kActive), Status::ok);
    change(client, 0);
    change(client, 2);
    ASSERT_EQ(client.flush(), Status::ok);
    change(client, 1);
    change(client, 3);
  }

  // What the two versions do not share becomes junk, or what version 2 had there.
  void rewrite_as_version2(Version2Place place) const {
    constexpr std::uint64_t kJunk = 0x5A5A5A5A5A5A5A5A, kHotSettledAndPolicy = 0x3F'01C0;
    const detail::pool::Layout layout = detail::SharedPool::plan(kConfig, place.offset);
    const auto word = [&](std::size_t offset) -> std::uint64_t& {
      return *reinterpret_cast<std::uint64_t*>(&memory[offset]);
    };
    for (const auto& gap : layout.gaps) {
      std::ranges::fill(memory.subspan(gap.begin, gap.size()), std::byte{0x5A});
    }
    for (std::size_t buffer = 0; buffer < kConfig.buffers; ++buffer) {
      const std::size_t descriptor = layout.descriptors + 64 * buffer;
      word(descriptor) |= word(descriptor) % 2 * kHotSettledAndPolicy;
      word(descriptor + 40) = word(descriptor + 48) = word(descriptor + 56) = kJunk;
      word(layout.io + 32 * buffer + 24) = kJunk;  // An extent.
    }
    // Syncs begun, evicted, failed, repaired and durable; writes lost; and the log's hook.
    using Field = std::pair<std::size_t, std::uint64_t>;
    for (const auto& [offset, value] :
         {Field{512, 7}, {520, 6}, {528, 2}, {536, 1}, {560, 5}, {576, 1}, {640, 1}}) {
      word(place.control + offset) = value;
    }
    reinterpret_cast<detail::pool::Header*>(memory.data())
        ->stamp.seal({detail::pool::kFormat.magic, 2});
  }

  SharedMemory room_{*BufferPool::bytes(kConfig) + kConfig.page_size};
  Disk disk_;
  std::uint64_t log_flushed_ = 0;

 public:
  const Memory memory;
};

TEST(PoolProgress, AConversionFromVersion2ThatIsKilledAtAnyStepLosesNothing) {
  for (const Version2Place place : kVersion2Places) {
    for_each_step([&](unsigned step) {
      Version2Pool old(place);
      const unsigned steps = Process::run([&] { static_cast<void>(detail::open_pool(old.memory)); },
                                          {.killed_at = step});
      old.expect_stats();
      Process::run([&] { old.expect_converted(); });
      return steps;
    });
  }
}

}  // namespace
}  // namespace bufmap::test
