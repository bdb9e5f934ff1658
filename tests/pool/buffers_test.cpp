// The buffers themselves: finding one for a miss, their alignment, their number, and their list.
#include <sys/mman.h>

#include <algorithm>

#include "fixture.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

class PoolBuffers : public PoolTest {
 protected:
  PoolClient attach_blank() { return *pool().attach(make_storage(blank)); }

  FakeStorage blank{kPageSize, 1U << 20};
};

TEST_F(PoolBuffers, AMissEndsThoughAnotherClientPinsEveryVictim) {
  start(4, BufferPool::kNeverHot);
  PoolClient client = attach_blank(), rival = attach_blank();
  for (std::uint32_t i = 0; i < 4; ++i) {
    set_value(rival, block(i), 1);
  }
  // Each write lasts until the rival has moved its one pin to that page, or has been made to wait.
  const std::thread::id missing = std::this_thread::get_id();
  Page held;
  std::atomic<bool> has_pinned = false;
  std::jthread mover;
  blank.write = [&](const Tag& tag, auto /*page*/) {
    if (std::this_thread::get_id() == missing) {
      mover = {};
      has_pinned = false;
      const std::uint64_t waits = pool().counters()->io_waits;
      mover = std::jthread([&, tag] {
        if (held) {
          held.lock();
          held.modify();
          held.release();
        }
        held = *rival.get(tag);
        has_pinned = true;
      });
      await([&] { return has_pinned || pool().counters()->io_waits > waits; });
    }
    return Status::ok;
  };
  EXPECT_EQ(client.get(block(4)).status(), Status::ok);
}

TEST_F(PoolBuffers, AVictimThatCannotBeWrittenIsPassedOver) {
  start(12);
  PoolClient client = attach_blank();
  blank.write = [](const Tag& tag, auto /*page*/) {
    errno = ENOSPC;
    return tag.relation == 7 ? Status::no_space : Status::ok;
  };
  for (std::uint32_t i = 0; i < 11; ++i) {
    set_value(client, block(i), i);
  }
  for (std::uint32_t i = 0; i < 50; ++i) {
    Result<Page> page = client.get_exclusive(block(i, 8));
    ASSERT_EQ(page.status(), Status::ok) << i;
    if (i % 2 == 0) {
      page->modify();
    }
  }
  set_value(client, block(11), 11);
  EXPECT_EQ(client.get(block(0, 8)).status(), Status::no_space);
  EXPECT_EQ(errno, ENOSPC);
  for (std::uint32_t i = 0; i < 12; ++i) {
    EXPECT_EQ(value_of(client, block(i)), i);
  }
}

TEST_F(PoolBuffers, PagesAreAlignedForDirectIoWhereverThePoolLies) {
  for (const auto& [buffers, page_size] : {std::pair(1UL, 8192U), {3, 512}, {130, 4096}}) {
    const BufferPool::Config config{buffers, 1, page_size};
    const std::size_t bytes = *BufferPool::bytes(config);
    const SharedMemory room(bytes + 4096);
    FakeStorage pages(page_size);
    for (std::size_t offset = 0; offset < 4096; offset += kAlignment) {
      room.span()[offset + bytes] = std::byte{0x5A};
      const Memory memory = room.span().subspan(offset, bytes);
      PoolClient client = *BufferPool::create(memory, config)->attach(make_storage(pages));
      for (std::uint32_t i = 0; i <= buffers; ++i) {
        const auto address = reinterpret_cast<std::uintptr_t>(client.get(block(i))->data().data());
        ASSERT_EQ(address % std::min(page_size, 4096U), 0U) << offset;
      }
      EXPECT_EQ(room.span()[offset + bytes], std::byte{0x5A});
    }
  }
}

TEST_F(PoolBuffers, ABufferCostsItsPageAnd192Bytes) {
  constexpr std::size_t kBuffers = 3 << 20;
  EXPECT_LE(*BufferPool::bytes({2 * kBuffers, 1}) - *BufferPool::bytes({kBuffers, 1}),
            kBuffers * (8192 + 192));
}

TEST_F(PoolBuffers, AShrinkKeepsDirtyPagesAndGivesMemoryBack) {
#ifdef BUFMAP_EMULATED
  GTEST_SKIP() << "qemu-user ignores MADV_REMOVE";
#endif
  constexpr std::uint32_t kBuffers = 1024;
  make_relation(kBuffers);
  PoolClient client = start(kBuffers);
  const auto system_page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto resident_bytes = [&] {
    std::vector<unsigned char> flags(memory().size() / system_page + 1);
    EXPECT_EQ(mincore(memory().data(), memory().size(), flags.data()), 0);
    return system_page * static_cast<std::size_t>(std::ranges::count(flags, 1));
  };
  for (std::uint32_t i = 0; i < kBuffers; ++i) {
    set_value(client, block(i), i);
  }
  const std::size_t full = resident_bytes();
  ASSERT_EQ(client.resize(8), Status::ok);
  EXPECT_EQ(stats().buffers, 8U);
  for (std::uint32_t i = 0; i < kBuffers; ++i) {
    ASSERT_EQ(value_of(client, block(i)), i);
  }
  EXPECT_EQ(stats().used, 8U);
  EXPECT_LE(resident_bytes(), full - std::size_t{kBuffers - 8} * kPageSize + 2 * system_page);

  EXPECT_EQ(client.resize(0), Status::bad_capacity);
  EXPECT_EQ(client.resize(kBuffers + 1), Status::bad_capacity);
  ASSERT_EQ(client.resize(kBuffers), Status::ok);
  const std::uint64_t evictions = stats().evictions;
  for (std::uint32_t i = 0; i < kBuffers; ++i) {
    ASSERT_EQ(value_of(client, block(i)), i);
  }
  EXPECT_EQ(stats().evictions, evictions);
}

TEST_F(PoolBuffers, AShrinkKeepsThePagesThatThePolicyWould) {
  constexpr std::uint32_t kBuffers = 4096, kHot = kBuffers / 8;
  for (const std::uint32_t cold : {0U, kBuffers - kHot, kBuffers}) {
    start(kBuffers);
    PoolClient client = attach_blank();
    for (std::uint32_t i = 0; i < cold; ++i) {
      ASSERT_TRUE(client.get(block(i, 8)));
    }
    for (std::uint32_t i = 0; i < 50 * kHot; ++i) {
      client.get_exclusive(block(i % kHot))->modify()[0] = static_cast<std::byte>(i % kHot);
    }
    const BufferPool::Stats before = stats();
    ASSERT_EQ(client.resize(2UL * kHot), Status::ok);
    for (std::uint32_t i = 0; i < kHot; ++i) {
      ASSERT_EQ(client.get_shared(block(i))->data()[0], static_cast<std::byte>(i));
    }
    EXPECT_EQ(stats().reads, before.reads);
    EXPECT_EQ(stats().used, cold != 0 ? 2 * kHot : kHot);
    ASSERT_EQ(client.flush(), Status::ok);
    EXPECT_EQ(stats().writes, before.writes + kHot);
  }
}

TEST_F(PoolBuffers, AShrinkStopsAtAPageThatIsPinnedOrCannotBeWritten) {
  start(8);
  PoolClient client = attach_blank();
  std::vector<Page> pages(8);
  ASSERT_EQ(client.get_range(block(0), pages), Status::ok);
  std::ranges::sort(pages, {}, &Page::buffer);
  const Tag dirty = pages[3].tag(), pinned = pages[5].tag();
  const Tag lowest[] = {pages[0].tag(), pages[1].tag()};
  pages.clear();
  for (const Tag& tag : {dirty, lowest[0], lowest[1]}) {  // So no page can make way for it.
    set_value(client, tag, 1);
  }
  blank.write = [](const Tag&, auto /*page*/) { return Status::write_failed; };
  {
    const Page page = *client.get(pinned);
    EXPECT_EQ(client.resize(2), Status::page_pinned);
    EXPECT_EQ(stats().buffers, 6U);
    EXPECT_TRUE(client.get(pinned));
  }
  EXPECT_EQ(client.resize(2), Status::write_failed);
  EXPECT_EQ(stats().buffers, 4U);
  EXPECT_EQ(value_of(client, dirty), 1U);
  pages.resize(5);
  EXPECT_EQ(client.get_range(block(20), pages), Status::all_pinned);
}

TEST_F(PoolBuffers, TheListHasEachPageWithItsState) {
  make_relation(3);
  PoolClient client = start(8);
  heat(client, block(0));
  const Page hot = *client.get_shared(block(0));
  Page written = *client.get_exclusive(block(1));
  written.modify();
  ASSERT_TRUE(client.get(block(2)));

  std::vector<BufferPool::CachedPage> listed;
  BufferPool::CachedPage part[2];
  for (std::size_t count = *pool().list(0, part); count != 0;
       count = *pool().list(listed.back().buffer + 1, part)) {
    listed.insert(listed.end(), part, part + count);
  }
  std::ranges::sort(listed, {}, [](const auto& page) { return page.tag.block; });
  ASSERT_EQ(listed.size(), 3U);
  const auto state = [&](std::size_t i) {
    return std::vector{listed[i].flags, listed[i].pins, listed[i].readers};
  };
  EXPECT_EQ(listed[1].tag, block(1));
  EXPECT_EQ(listed[1].buffer, written.buffer());
  EXPECT_EQ(state(0), (std::vector<std::uint32_t>{BUFMAP_PAGE_HOT, 1, 1}));
  EXPECT_EQ(state(1),
            (std::vector<std::uint32_t>{BUFMAP_PAGE_DIRTY | BUFMAP_PAGE_EXCLUSIVE, 1, 0}));
  EXPECT_EQ(state(2), (std::vector<std::uint32_t>{0, 0, 0}));
  EXPECT_EQ(pool().list(-1, part).status(), Status::negative_id);
  EXPECT_EQ(*pool().list(INT32_MAX, part), 0U);
}

TEST_F(PoolBuffers, CountersSayWhoWrote) {
  make_relation(3);
  PoolClient client = start(1);
  for (std::uint32_t i = 0; i < 3; ++i) {
    set_value(client, block(i), 1);
  }
  ASSERT_EQ(client.flush(), Status::ok);
  const BufferPool::Counters counters = *pool().counters();
  EXPECT_EQ(counters.reads, 3U);
  EXPECT_EQ(counters.eviction_writes, 2U);
  EXPECT_EQ(counters.checkpoint_writes, 1U);
  EXPECT_EQ(counters.lock_waits + counters.io_waits, 0U);
}

}  // namespace
}  // namespace bufmap::test
