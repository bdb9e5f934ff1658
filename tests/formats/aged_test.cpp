// A table and a pool that a release stored after long use: with chains, ghosts and log positions.
#include <bufmap/bufmap.h>

#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <vector>

#include "formats/sample.hpp"
#include "formats/sample_copy.hpp"
#include "formats/table_checks.hpp"
#include "support/printers.hpp"

namespace bufmap::test::sample::aged {
namespace {

class Aged : public SampleTest {
 protected:
  Aged() : SampleTest("aged.segment") {}

  static Entries stored_entries() {
    Entries entries;
    for (std::uint32_t entry = kFirstEntry; entry < kFirstEntry + kEntries; ++entry) {
      entries.push_back({key(entry), id(entry)});
    }
    return entries;
  }

  static void expect_page(BufferPool::Client& client, std::uint32_t block) {
    const std::byte value = (block < kDirtyBlocks ? changed : flushed)(block);
    EXPECT_TRUE(is_filled(client.get_shared(page_of(kFork, block))->data(), value)) << block;
  }

  Disk disk;
};

INSTANTIATE_TEST_SUITE_P(Of, Aged,
                         testing::Values(Way{"0.2.0", Reach::open}, Way{"0.2.0", Reach::place}),
                         name_of);

TEST_P(Aged, TheTableHasItsEntriesAndTakesMore) {
  const Table table = reach<Table>("table", kTable);
  EXPECT_GT(table.stats().overflowed, kEntries / 20);
  expect_working_table(segment, table, kTable, stored_entries());
}

TEST_P(Aged, AHintIsAnIdThatTheTableHasHeld) {
  const Table::Client client = *reach<Table>("table", kTable).attach();
  std::set<BufferId> held{BUFMAP_NONE};
  for (std::uint32_t entry = 0; entry < kFirstEntry + kEntries; ++entry) {
    held.insert(id(entry));
  }
  for (std::uint32_t entry = 0; entry < 2 * kFirstEntry; ++entry) {
    ASSERT_TRUE(held.contains(client.lookup_hint(key(entry)).value_or(BUFMAP_NONE))) << entry;
  }
}

TEST_P(Aged, TheTableIsReachedFromC) {
  bufmap_segment* opened = nullptr;
  ASSERT_EQ(bufmap_segment_open(BUFMAP_SEGMENT_FILE, path.c_str(), nullptr, &opened), BUFMAP_OK);
  const bufmap_table_options options{kTable.seed, {}};
  void* memory = nullptr;
  std::size_t bytes = 0;
  ASSERT_EQ(GetParam().reach == Reach::open
                ? bufmap_segment_find(opened, "table", &memory, &bytes)
                : bufmap_table_place(opened, "table", kTable.capacity, kTable.max_clients, &options,
                                     &memory, &bytes),
            BUFMAP_OK);
  EXPECT_EQ(bytes, segment.find("table")->size());
  bufmap_client* client = nullptr;
  ASSERT_EQ(bufmap_attach(memory, bytes, &client), BUFMAP_OK);
  std::size_t wrong_hints = 0;
  for (const Entry& entry : stored_entries()) {
    wrong_hints += bufmap_lookup_hint(client, &entry.tag) != entry.id ? 1U : 0U;
    EXPECT_EQ(bufmap_erase(client, &entry.tag), entry.id);
    EXPECT_EQ(bufmap_insert(client, &entry.tag, 5), BUFMAP_NONE);
    EXPECT_EQ(bufmap_lookup(client, &entry.tag), 5);
  }
  EXPECT_LE(wrong_hints, kEntries / 200);
  bufmap_detach(client);
  EXPECT_EQ(bufmap_table_check(memory, bytes, nullptr), BUFMAP_OK);
  bufmap_segment_close(opened);
}

TEST_P(Aged, BothAreReadThroughAReadOnlyMapping) {
  const Segment view = *Segment::open(SegmentName::file(path.c_str()), {.read_only = true});
  EXPECT_EQ(view.find<Table>("table")->stats().size, kEntries);
  EXPECT_EQ(view.find<Table>("table")->check(), Status::ok);
  EXPECT_EQ(view.find<BufferPool>("pool")->stats().dirty, kDirtyBlocks);
}

// The program that made the segment starts again, rebuilt. Its structures may now ask for more.
TEST_P(Aged, TheSegmentOpensWithTheExpressionThatSizedIt) {
  EXPECT_EQ(Segment::create_or_open(SegmentName::file(path.c_str()), segment_config()).status(),
            Status::ok);
  EXPECT_EQ(Segment::create_or_open(SegmentName::file(path.c_str()), {kAlignment, 2}).status(),
            Status::region_mismatch);
}

TEST_P(Aged, ThePoolKeepsItsSizeAndEveryCachedPage) {
  const BufferPool pool = reach<BufferPool>("pool", kPool);
  BufferPool::Client client = *pool.attach(make_storage(disk));
  EXPECT_EQ(pool.stats().buffers, kBuffersInUse);
  EXPECT_GE(pool.counters()->reads, kBlocks);
  std::vector<BufferPool::CachedPage> pages(kPool.buffers);
  pages.resize(*pool.list(0, pages));
  EXPECT_EQ(pages.size(), kBuffersInUse);
  for (const BufferPool::CachedPage& page : pages) {
    expect_page(client, page.tag.block);
  }
  EXPECT_EQ(disk.reads, 0U);
}

TEST_P(Aged, ThePoolWritesItsDirtyPagesOnlyAfterTheLog) {
  const BufferPool pool = reach<BufferPool>("pool", kPool);
  BufferPool::Client client = *pool.attach(make_storage(disk));
  EXPECT_EQ(*client.oldest_log_position(), log_position(0));
  EXPECT_EQ(client.flush(), Status::missing_hook);
  EXPECT_TRUE(disk.written.empty());

  std::uint64_t durable = 0;
  PoolHooks hooks{};
  hooks.context = &durable;
  hooks.flush_log = [](void* context, std::uint64_t position) {
    auto& end = *static_cast<std::uint64_t*>(context);
    end = std::max(end, position);
    return 0;
  };
  ASSERT_EQ(client.set_hooks(hooks), Status::ok);
  ASSERT_EQ(client.resize(kPool.buffers), Status::ok);
  for (std::uint32_t block = kBlocks; block-- > 0;) {
    expect_page(client, block);
  }
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(durable, log_position(kDirtyBlocks - 1));
  EXPECT_EQ(disk.written.size(), kDirtyBlocks);
  for (const auto& [block, value] : disk.written) {
    EXPECT_EQ(value, changed(block)) << block;
  }
}

// Release 0.2.0 keeps the boot in which a segment is in use at byte 32, and zero once it is closed.
TEST(LeftInUse, ByAnEarlierBootAPoolIsStale) {
  const bench::TempDirectory directory;
  copy_sample({"0.2.0", Reach::place_in_a_copy}, directory.c_str());
  const std::string path = directory / "aged.segment";
  ASSERT_TRUE(std::fstream(path).seekp(32).write("boot\1", 5).flush());
  Segment segment = *Segment::open(SegmentName::file(path.c_str()));
  Disk disk;
  EXPECT_EQ(segment.place<BufferPool>("pool", kPool)->attach(make_storage(disk)).status(),
            Status::stale);
}

}  // namespace
}  // namespace bufmap::test::sample::aged
