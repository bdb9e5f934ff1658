// What one client sees.
#include <bufmap/table.hpp>

#include <algorithm>
#include <fstream>
#include <mutex>

#include "fixture.hpp"

namespace bufmap::test {
namespace {

using PoolPages = PoolTest;

TEST_F(PoolPages, ReadsAPageOnceAndThenHits) {
  make_relation(2);
  PoolClient client = start(4);
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(value_of(client, block(1)), 0U);
  }
  EXPECT_EQ(stats().reads, 1U);
  EXPECT_EQ(stats().hits, 4U);
  EXPECT_EQ(stats().used, 1U);
  EXPECT_EQ(stats().pins, 0U);
  EXPECT_EQ(client.get(block(2)).status(), Status::no_such_page);
  EXPECT_EQ(client.get(block(0, 8)).status(), Status::no_such_page);
  EXPECT_EQ(stats().used, 1U);
}

TEST_F(PoolPages, AFileThatWasReplacedIsReadAnewOnceItIsForgotten) {
  make_relation(64);
  start(8);
  PoolClient client = *pool().attach(files);
  std::filesystem::copy_file(directory / "1_2_7_0", directory / "backup");
  for (std::uint32_t i = 0; i < 64; ++i) {  // So the storage stops checking the file's name.
    set_value(client, block(i), 1);
  }
  std::filesystem::rename(directory / "backup", directory / "1_2_7_0");
  ASSERT_EQ(client.forget(Range::fork(block(0))), Status::ok);
  EXPECT_EQ(value_of(client, block(0)), 0U);
  EXPECT_EQ(value_of(client, block(63)), 0U);
}

TEST_F(PoolPages, EvictionWritesDirtyPagesBack) {
  make_relation(20);
  PoolClient client = start(3);
  for (std::uint32_t i = 0; i < 20; ++i) {
    set_value(client, block(i), i + 100);
  }
  EXPECT_EQ(stats().evictions, 17U);
  EXPECT_EQ(stats().writes, 17U);
  EXPECT_EQ(stored(block(19)), 0U);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stats().dirty, 0U);
  for (std::uint32_t i = 0; i < 20; ++i) {
    EXPECT_EQ(stored(block(i)), i + 100);
  }
}

TEST_F(PoolPages, TheClockSparesAPageThatIsInUse) {
  make_relation(200);
  for (const std::uint32_t hot_after : {2U, BufferPool::kNeverHot}) {
    PoolClient client = start(8, hot_after);
    for (std::uint32_t i = 1; i < 200; ++i) {
      ASSERT_TRUE(value_of(client, block(0)) && value_of(client, block(i)));
    }
    EXPECT_EQ(stats().reads, 200U);
    EXPECT_EQ(stats().hot, hot_after == 2 ? 1U : 0U);
  }
}

TEST_F(PoolPages, EveryBufferIsUsedWhateverTheirNumber) {
  make_relation(101);
  PoolClient client = start(101);  // The hand's batches do not divide it.
  for (std::uint32_t i = 0; i < 101; ++i) {
    ASSERT_TRUE(value_of(client, block(i)));
  }
  EXPECT_EQ(stats().evictions, 0U);
}

TEST_F(PoolPages, AllPinnedIsAnErrorUntilOneIsReleased) {
  make_relation(13);
  for (const bool hot : {false, true}) {
    PoolClient client = start(12);  // More than a client has slots.
    std::vector<Page> pages;
    for (std::uint32_t i = 0; i < 12; ++i) {
      if (hot) {
        heat(client, block(i));
      }
      pages.push_back(*client.get(block(i)));
    }
    EXPECT_EQ(stats().pins, 12U);
    EXPECT_EQ(client.get(block(12)).status(), Status::all_pinned);
    EXPECT_EQ(client.extend(block(0)).status(), Status::all_pinned);
    EXPECT_EQ(*client.size(block(0)), 13U);
    const BufferId freed = pages[3].buffer();
    pages[3].release();
    EXPECT_EQ(client.get(block(12))->buffer(), freed);
  }
}

TEST_F(PoolPages, AHotPageIsReadWithoutChangingItsDescriptor) {
  make_relation(1);
  PoolClient client = start(1);
  heat(client, block(0));
  const std::vector<std::byte> before(memory().begin(), memory().end());
  const Page page = *client.get_shared(block(0));
  std::size_t changed_lines = 0;
  for (std::size_t at = 0; at < before.size(); at += kAlignment) {
    changed_lines += std::memcmp(&before[at], &memory()[at], kAlignment) != 0;
  }
  EXPECT_EQ(changed_lines, 2U);  // The client's slots and its record.
}

TEST_F(PoolPages, TryLockRespectsEveryKindOfReader) {
  make_relation(1);
  for (const bool hot : {false, true}) {
    PoolClient reader = start(2, hot ? 2 : BufferPool::kNeverHot);
    PoolClient writer = attach();
    if (hot) {
      heat(reader, block(0));
    }
    Page read = *reader.get(block(0));
    Page written = *writer.get(block(0));
    read.lock_shared();
    EXPECT_FALSE(written.try_lock());
    EXPECT_FALSE(written.try_lock());
    read.unlock_shared();
    const std::unique_lock guard(written, std::try_to_lock);
    EXPECT_TRUE(guard);
    EXPECT_EQ(stats().hot, 0U);
  }
}

TEST_F(PoolPages, PagesSurviveMovesOfThemselvesAndTheirClient) {
  make_relation(2);
  PoolClient client = start(2);
  std::optional<PoolClient> moved;
  Page page = *client.get_shared(block(0));
  moved.emplace(std::move(client));
  page = *moved->get_shared(block(1));
  EXPECT_EQ(stats().pins, 1U);
  EXPECT_EQ(page.tag(), block(1));
  page.release();
  EXPECT_FALSE(page);
  EXPECT_TRUE(page.data().empty());
  EXPECT_EQ(stats().pins, 0U);
}

TEST_F(PoolPages, ExtendAddsLockedPagesOfZeros) {
  PoolClient client = start(2);
  EXPECT_EQ(*client.size(block(0)), 0U);
  for (std::uint32_t i = 0; i < 5; ++i) {
    Page page = *client.extend(block(99));
    EXPECT_EQ(page.tag(), block(i));
    EXPECT_EQ(std::ranges::count(page.data(), std::byte{0}), kPageSize);
    put(page.modify(), block(i), i);
  }
  EXPECT_EQ(*client.size(block(0)), 5U);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(stored(block(4)), 4U);
}

TEST_F(PoolPages, GetRangePinsAllOrNone) {
  make_relation(150);
  PoolClient client = start(140);
  set_value(client, block(70), 5);
  std::vector<Page> pages(130);
  ASSERT_EQ(client.get_range(block(10), pages), Status::ok);
  for (std::uint32_t i = 0; i < 130; ++i) {
    const std::lock_guard guard(pages[i]);
    EXPECT_EQ(value_in(pages[i].data(), block(10 + i)), i == 60 ? 5U : 0U);
  }
  EXPECT_EQ(stats().reads, 130U);

  EXPECT_EQ(client.get_range(block(21), pages), Status::no_such_page);
  EXPECT_EQ(stats().pins, 0U);
  EXPECT_EQ(client.get_range(block(~0U - 128), pages), Status::bad_range);
  pages.resize(141);
  EXPECT_EQ(client.get_range(block(0), pages), Status::all_pinned);
  EXPECT_EQ(client.get_range(block(0), {}), Status::ok);
}

TEST_F(PoolPages, TruncateForgetsTheTailOnly) {
  make_relation(6);
  make_relation(6, 8);
  PoolClient client = start(16);
  set_value(client, block(2), 1);
  set_value(client, block(3), 1);
  set_value(client, block(3, 8), 1);
  heat(client, block(4));
  ASSERT_EQ(client.truncate(block(0), 3), Status::ok);
  ASSERT_EQ(client.truncate(block(0), 50), Status::ok);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(*client.size(block(0)), 3U);
  EXPECT_EQ(client.get(block(3)).status(), Status::no_such_page);
  EXPECT_EQ(client.get(block(4)).status(), Status::no_such_page);
  EXPECT_EQ(stored(block(2)), 1U);
  EXPECT_EQ(stored(block(3, 8)), 1U);
  EXPECT_EQ(client.extend(block(0))->tag(), block(3));
  EXPECT_EQ(client.drop(Range::blocks(block(0), 1)), Status::bad_range);
}

TEST_F(PoolPages, DropRemovesExactlyItsScope) {
  const Tag forks[] = {{1, 2, 7, 0, 0}, {1, 2, 7, -1, 0}, {9, 2, 8, 0, 0}, {1, 3, 7, 0, 0}};
  const Range ranges[] = {Range::fork(forks[0]), Range::relation(forks[0]), Range::database(2)};
  PoolClient client = start(8);
  for (const Tag& fork : forks) {
    ASSERT_TRUE(client.extend(fork));
  }
  std::ofstream(directory / "1_2_7_0.copy") << "not ours";
  for (std::size_t dropped = 0; dropped < std::size(ranges); ++dropped) {
    ASSERT_EQ(client.drop(ranges[dropped]), Status::ok);
    ASSERT_EQ(client.flush(), Status::ok);
    for (std::size_t i = 0; i < std::size(forks); ++i) {
      EXPECT_EQ(client.get(forks[i]).ok(), i > dropped) << dropped << ' ' << i;
      EXPECT_EQ(*client.size(forks[i]), i > dropped ? 1U : 0U);
    }
  }
  EXPECT_FALSE(std::filesystem::exists(directory / "1_2_7_0"));
  EXPECT_TRUE(std::filesystem::exists(directory / "1_2_7_0.copy"));
}

TEST_F(PoolPages, APinnedPageFailsADropAndNothingIsLost) {
  make_relation(3);
  for (const bool hot : {false, true}) {
    PoolClient client = start(4);
    set_value(client, block(0), 9);
    if (hot) {
      heat(client, block(2));
    }
    Page page = *client.get_shared(block(2));
    EXPECT_EQ(client.drop(Range::fork(block(0))), Status::lock_state);
    EXPECT_EQ(client.flush(), Status::lock_state);
    page.unlock();
    EXPECT_EQ(client.drop(Range::fork(block(0))), Status::page_pinned);
    EXPECT_EQ(value_of(client, block(0)), 9U);
    EXPECT_EQ(stats().dirty, 1U);
  }
}

TEST_F(PoolPages, AStorageNoticesThatAnotherDroppedItsOpenFile) {
  make_relation(2);
  PoolClient client = start(1);
  const FileStorage other_files = *FileStorage::open(directory.c_str(), kPageSize);
  PoolClient other = *pool().attach(other_files);
  for (const bool reads : {true, false}) {
    ASSERT_EQ(other.drop(Range::relation(block(0))), Status::ok);
    put(other.extend(block(0))->modify(), block(0), 1);
    put(other.extend(block(0))->modify(), block(1), 2);
    if (reads) {
      ASSERT_EQ(other.flush(), Status::ok);
      EXPECT_EQ(value_of(client, block(0)), 1U);
    }
    ASSERT_EQ(client.flush(), Status::ok);
    EXPECT_EQ(stored(block(1)), 2U);
  }
}

TEST_F(PoolPages, MoreForksThanTheStorageKeepsOpen) {
  PoolClient client = start(4);
  for (std::uint32_t relation = 0; relation < 150; ++relation) {
    put(client.extend(block(0, relation))->modify(), block(0, relation), relation);
  }
  for (std::uint32_t relation = 0; relation < 150; ++relation) {
    EXPECT_EQ(value_of(client, block(0, relation)), relation);
  }
}

TEST_F(PoolPages, BadConfigurationsAreNamed) {
  EXPECT_EQ(BufferPool::bytes({0, 1}).status(), Status::bad_capacity);
  EXPECT_EQ(BufferPool::bytes({Table::kMaxCapacity + 1, 1}).status(), Status::bad_capacity);
  EXPECT_EQ(BufferPool::bytes({1, 0}).status(), Status::bad_max_clients);
  EXPECT_EQ(BufferPool::bytes({1, 1, 1000}).status(), Status::bad_page_size);
  EXPECT_EQ(BufferPool::bytes({1, 1, 512, 1024}).status(), Status::bad_option);
  EXPECT_EQ(FileStorage::open(directory.c_str(), 256).status(), Status::bad_page_size);
  EXPECT_EQ(FileStorage::open(directory.c_str(), 1024).status(), Status::file_format);

  Placed<BufferPool> larger_pages({1, 1, 1024});
  EXPECT_EQ(larger_pages->attach(files).status(), Status::file_format);
  EXPECT_EQ(larger_pages->attach(Storage{}).status(), Status::null_argument);
  Placed<BufferPool> single({1, 1, kPageSize});
  const PoolClient only = *single->attach(files);
  EXPECT_EQ(single->attach(files).status(), Status::too_many_clients);
}

TEST_F(PoolPages, OpenChecksTheMemory) {
  start(4);
  EXPECT_EQ(BufferPool::open(memory())->config(), pool().config());
  EXPECT_EQ(BufferPool::open(memory().first(memory().size() - 1)).status(), Status::short_memory);
  EXPECT_EQ(BufferPool::open(memory().subspan(8)).status(), Status::misaligned);
  const std::pair<std::size_t, Status> damages[] = {
      {0, Status::foreign_memory}, {8, Status::layout_version}, {16, Status::corrupt}};
  for (const auto& [offset, status] : damages) {
    memory()[offset] ^= std::byte{4};
    EXPECT_EQ(BufferPool::open(memory()).status(), status);
    memory()[offset] ^= std::byte{4};
  }
}

TEST_F(PoolPages, MisuseAbortsWithItsCause) {
  make_relation(1);
  std::optional<PoolClient> client = start(2);
  Page page = *client->get_shared(block(0));
  EXPECT_DEATH(page.modify(), "exclusive lock");
  EXPECT_DEATH(page.lock(), "already locked");
  EXPECT_DEATH(attach().get(block(0))->unlock(), "not locked");
  EXPECT_DEATH(Page().lock(), "empty");
  EXPECT_DEATH(
      {
        std::optional<PoolClient> own = attach();
        const Page held = *own->get(block(0));
        own.reset();
      },
      "before its pages");
}

}  // namespace
}  // namespace bufmap::test
