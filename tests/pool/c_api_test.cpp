#include <bufmap/bufmap.h>

#include "fixture.hpp"
#include "support/queued_storage.hpp"

namespace bufmap::test {
namespace {

class PoolInC : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(bufmap_file_storage_open(directory.c_str(), kPageSize, &storage), BUFMAP_OK);
    ASSERT_EQ(bufmap_pool_create(memory.data(), memory.size(), 4, 2, &options), BUFMAP_OK);
    ASSERT_EQ(bufmap_pool_attach(memory.data(), memory.size(), &storage, &client), BUFMAP_OK);
  }
  void TearDown() override {
    bufmap_page_release(client, &page);
    bufmap_pool_detach(client);
    bufmap_file_storage_close(&storage);
    bufmap_file_storage_close(&storage);
  }

  TempDirectory directory;
  bufmap_pool_options options{kPageSize, 0, 0, 0, {}};
  SharedMemory memory{bufmap_pool_bytes(4, 2, &options)};
  bufmap_storage storage{};
  bufmap_pool_client* client = nullptr;
  bufmap_tag tag = block(0);
  bufmap_page page{};
};

TEST_F(PoolInC, APageIsLockedViewedAndListed) {
  ASSERT_EQ(bufmap_pool_extend(client, &tag, &page), BUFMAP_OK);
  static_cast<char*>(page.data)[9] = 'x';
  EXPECT_EQ(bufmap_page_try_upgrade(client, &page), BUFMAP_E_LOCK_STATE);
  EXPECT_EQ(bufmap_page_downgrade(client, &page), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_downgrade(client, &page), BUFMAP_E_LOCK_STATE);
  EXPECT_EQ(bufmap_page_mark_hint(client, &page), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_lock_for_cleanup(client, &page, 0), BUFMAP_E_LOCK_STATE);

  bufmap_page_view view;
  char letter = 0;
  ASSERT_EQ(bufmap_pool_view(client, &tag, &view), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_view_read(client, &view, 9, &letter, 1), BUFMAP_OK);
  EXPECT_EQ(letter, 'x');
  EXPECT_EQ(bufmap_page_try_upgrade(client, &page), 1);
  EXPECT_EQ(bufmap_page_view_read(client, &view, 0, nullptr, 0), BUFMAP_E_PAGE_CHANGED);

  bufmap_page other;
  ASSERT_EQ(bufmap_pool_get_batch(client, &tag, 1, &other), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_mark_hint(client, &other), BUFMAP_E_LOCK_STATE);
  EXPECT_EQ(bufmap_page_lock_for(client, &other, BUFMAP_LOCK_SHARED, 1000), BUFMAP_E_TIMED_OUT);
  bufmap_page_release(client, &page);
  EXPECT_EQ(bufmap_page_lock_for_cleanup(client, &other, INT64_MAX), BUFMAP_OK);
  bufmap_page_release(client, &other);

  ASSERT_EQ(bufmap_pool_get_recent(client, &tag, view.buffer, BUFMAP_LOCK_SHARED, &page), 0);
  bufmap_cached_page listed[4];
  ASSERT_EQ(bufmap_pool_list(memory.data(), memory.size(), 0, listed, 4), 1);
  EXPECT_EQ(listed[0].readers, 1U);
  bufmap_pool_counters counters;
  ASSERT_EQ(bufmap_pool_get_counters(memory.data(), memory.size(), &counters), BUFMAP_OK);
  EXPECT_EQ(counters.lock_waits, 1U);
  bufmap_page_release(client, &page);
  EXPECT_EQ(bufmap_pool_resize(client, 1), BUFMAP_OK);
}

TEST_F(PoolInC, LocksViewsAndListsNameBadArguments) {
  bufmap_page_view view{1, 4, 0};
  for (const int code :
       {bufmap_pool_get_recent(client, nullptr, 0, BUFMAP_LOCK_NONE, &page),
        bufmap_pool_get_batch(client, nullptr, 1, &page), bufmap_pool_view(client, &tag, nullptr),
        bufmap_page_view_read(client, &view, 0, nullptr, 1), bufmap_page_downgrade(client, &page),
        bufmap_page_lock_for(client, &page, BUFMAP_LOCK_SHARED, 0),
        bufmap_page_lock_for_cleanup(nullptr, &page, 0), bufmap_page_try_upgrade(client, nullptr),
        bufmap_page_mark_hint(client, &page), bufmap_pool_resize(nullptr, 1),
        bufmap_pool_get_counters(memory.data(), memory.size(), nullptr),
        bufmap_pool_list(memory.data(), memory.size(), 0, nullptr, 1)}) {
    EXPECT_EQ(code, BUFMAP_E_NULL_ARGUMENT);
  }
  EXPECT_EQ(bufmap_page_view_read(client, &view, 0, nullptr, 0), BUFMAP_E_NOT_CACHED);
  EXPECT_EQ(bufmap_pool_get_recent(client, &tag, 0, 9, &page), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_pool_get_batch(client, &tag, SIZE_MAX, &page), BUFMAP_E_TOO_MANY_PINS);
  EXPECT_EQ(bufmap_pool_list(memory.data(), 64, 0, nullptr, 0), BUFMAP_E_SHORT_MEMORY);
}

TEST_F(PoolInC, AViewIsReadInPlaceCheckedAndLocked) {
  ASSERT_EQ(bufmap_pool_extend(client, &tag, &page), BUFMAP_OK);
  char* const data = static_cast<char*>(page.data);
  data[9] = 'x';
  bufmap_page_release(client, &page);

  bufmap_page_view view;
  ASSERT_EQ(bufmap_pool_view(client, &tag, &view), BUFMAP_OK);
  ASSERT_EQ(bufmap_page_view_data(client, &view), data);
  char letter = 0;
  bufmap_page_peek(&letter, data + 9, 1);
  EXPECT_EQ(letter, 'x');
  for (const int lock : {BUFMAP_LOCK_NONE, BUFMAP_LOCK_SHARED, BUFMAP_LOCK_EXCLUSIVE}) {
    EXPECT_EQ(bufmap_page_view_check(client, &view), BUFMAP_OK);
    ASSERT_EQ(bufmap_page_view_lock(client, &view, lock, &page), BUFMAP_OK);
    EXPECT_EQ(page.data, data);
    EXPECT_EQ(page.lock, lock);
    bufmap_page_release(client, &page);
  }
  EXPECT_EQ(bufmap_page_view_check(client, &view), BUFMAP_E_PAGE_CHANGED);
  EXPECT_EQ(bufmap_page_view_lock(client, &view, BUFMAP_LOCK_SHARED, &page), BUFMAP_E_PAGE_CHANGED);
  EXPECT_EQ(page.data, nullptr);
  EXPECT_EQ(bufmap_page_view_data(client, &view), data) << "an ended view can still be read";
}

// The twin has a page in the same buffer, with the same version.
TEST_F(PoolInC, AnotherPoolsViewIsRefused) {
  const TempDirectory elsewhere;
  const FileStorage files = *FileStorage::open(elsewhere.c_str(), kPageSize);
  const Storage twins = files;
  const SharedMemory twin{memory.size()};
  bufmap_pool_client *stranger = nullptr, *neighbour = nullptr;
  ASSERT_EQ(bufmap_pool_create(twin.data(), twin.size(), 4, 2, &options), BUFMAP_OK);
  ASSERT_EQ(bufmap_pool_attach(twin.data(), twin.size(), &twins, &stranger), BUFMAP_OK);
  ASSERT_EQ(bufmap_pool_attach(twin.data(), twin.size(), &twins, &neighbour), BUFMAP_OK);
  bufmap_page_view own{}, view{};
  for (const auto& [viewer, found] : {std::pair(client, &own), std::pair(stranger, &view)}) {
    ASSERT_EQ(bufmap_pool_extend(viewer, &tag, &page), BUFMAP_OK);
    bufmap_page_release(viewer, &page);
    ASSERT_EQ(bufmap_pool_view(viewer, &tag, found), BUFMAP_OK);
  }
  ASSERT_TRUE(view.buffer == own.buffer && view.version == own.version);
  EXPECT_EQ(bufmap_page_view_check(neighbour, &view), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_view_check(client, &view), BUFMAP_E_NOT_CACHED);
  EXPECT_EQ(bufmap_page_view_read(client, &view, 0, nullptr, 0), BUFMAP_E_NOT_CACHED);
  EXPECT_EQ(bufmap_page_view_lock(client, &view, BUFMAP_LOCK_SHARED, &page), BUFMAP_E_NOT_CACHED);
  EXPECT_EQ(bufmap_page_view_data(client, &view), nullptr);
  bufmap_pool_detach(neighbour);
  bufmap_pool_detach(stranger);
}

TEST_F(PoolInC, WhatIsNoViewIsRefused) {
  bufmap_page_view failed{1, 0, 0};
  ASSERT_EQ(bufmap_pool_view(client, &tag, &failed), BUFMAP_E_NOT_CACHED);
  ASSERT_EQ(bufmap_pool_extend(client, &tag, &page), BUFMAP_OK);
  bufmap_page_release(client, &page);
  bufmap_page_view good{};
  ASSERT_EQ(bufmap_pool_view(client, &tag, &good), BUFMAP_OK);
  for (const bufmap_page_view view : {failed, {1, 4, good.pool}, {1, -1, good.pool}, {2, 0, 0}}) {
    page.data = &page;
    EXPECT_EQ(bufmap_page_view_lock(client, &view, BUFMAP_LOCK_NONE, &page), BUFMAP_E_NOT_CACHED);
    EXPECT_EQ(page.data, nullptr);
    EXPECT_EQ(bufmap_page_view_check(client, &view), BUFMAP_E_NOT_CACHED);
    EXPECT_EQ(bufmap_page_view_data(client, &view), nullptr);
  }
  // Of a buffer that has never had a page.
  const bufmap_page_view view{1, good.buffer ^ 1, good.pool};
  EXPECT_EQ(bufmap_page_view_lock(client, &view, BUFMAP_LOCK_NONE, &page), BUFMAP_E_PAGE_CHANGED);
  EXPECT_EQ(bufmap_page_view_lock(client, &view, 9, &page), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_page_view_data(nullptr, &view), nullptr);
  EXPECT_EQ(bufmap_page_view_data(client, nullptr), nullptr);
  for (const int code :
       {bufmap_page_view_check(nullptr, &view), bufmap_page_view_check(client, nullptr),
        bufmap_page_view_lock(nullptr, &view, BUFMAP_LOCK_NONE, &page),
        bufmap_page_view_lock(client, nullptr, BUFMAP_LOCK_NONE, &page),
        bufmap_page_view_lock(client, &view, BUFMAP_LOCK_NONE, nullptr)}) {
    EXPECT_EQ(code, BUFMAP_E_NULL_ARGUMENT);
  }
}

TEST_F(PoolInC, APageGoesThroughItsWholeLife) {
  for (std::uint32_t i = 0; i < 6; ++i) {
    ASSERT_EQ(bufmap_pool_extend(client, &tag, &page), BUFMAP_OK);
    EXPECT_EQ(tag.block, i);
    std::memcpy(page.data, &i, sizeof i);
    EXPECT_EQ(bufmap_page_mark_dirty(client, &page), BUFMAP_OK);
    bufmap_page_release(client, &page);
  }
  ASSERT_EQ(bufmap_pool_flush(client), BUFMAP_OK);

  bufmap_page pages[3];
  tag.block = 0;
  ASSERT_EQ(bufmap_pool_get_range(client, &tag, 3, pages), BUFMAP_OK);
  for (std::uint32_t i = 0; i < 3; ++i) {
    EXPECT_EQ(bufmap_page_lock(client, &pages[i], BUFMAP_LOCK_SHARED), BUFMAP_OK);
    EXPECT_EQ(std::memcmp(pages[i].data, &i, sizeof i), 0);
    bufmap_page_release(client, &pages[i]);
  }

  std::uint32_t blocks = 0;
  EXPECT_EQ(bufmap_pool_truncate(client, &tag, 2), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_size(client, &tag, &blocks), BUFMAP_OK);
  EXPECT_EQ(blocks, 2U);
  const bufmap_range relation{BUFMAP_SCOPE_RELATION, tag, 0};
  EXPECT_EQ(bufmap_pool_drop(client, &relation), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_get(client, &tag, BUFMAP_LOCK_NONE, &page), BUFMAP_E_NO_SUCH_PAGE);

  bufmap_pool_stats stats;
  ASSERT_EQ(bufmap_pool_get_stats(memory.data(), memory.size(), &stats), BUFMAP_OK);
  EXPECT_EQ(stats.used, 0U);
  EXPECT_EQ(stats.clients, 1U);
  EXPECT_EQ(bufmap_pool_recover(memory.data(), memory.size()), 0);
}

TEST_F(PoolInC, TriesShareWithReadersAlone) {
  ASSERT_EQ(bufmap_pool_extend(client, &tag, &page), BUFMAP_OK);
  bufmap_page second;
  ASSERT_EQ(bufmap_pool_get(client, &tag, BUFMAP_LOCK_NONE, &second), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_try_lock(client, &second, BUFMAP_LOCK_SHARED), 0);
  EXPECT_EQ(bufmap_page_unlock(client, &page), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_try_lock(client, &second, BUFMAP_LOCK_SHARED), 1);
  EXPECT_EQ(bufmap_page_try_lock(client, &page, BUFMAP_LOCK_EXCLUSIVE), 0);
  EXPECT_EQ(bufmap_page_try_lock(client, &page, BUFMAP_LOCK_SHARED), 1);
  bufmap_page_release(client, &second);
}

TEST_F(PoolInC, IsPlacedOnceInASegment) {
  bufmap_segment* segment = nullptr;
  ASSERT_EQ(bufmap_segment_anonymous(1 << 20, nullptr, &segment), BUFMAP_OK);
  void* first = nullptr;
  void* again = nullptr;
  std::size_t bytes = 0;
  EXPECT_EQ(bufmap_pool_place(segment, "pool", 4, 2, &options, &first, &bytes), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_recover(first, bytes), 0);
  EXPECT_EQ(bufmap_pool_place(segment, "pool", 4, 2, &options, &again, &bytes), BUFMAP_OK);
  EXPECT_EQ(again, first);
  EXPECT_EQ(bufmap_pool_place(segment, "pool", 5, 2, &options, &again, &bytes),
            BUFMAP_E_REGION_MISMATCH);
  bufmap_segment_close(segment);
}

TEST(RangeInC, TellsAStorageWhatToDrop) {
  const bufmap_tag kept = block(1), dropped = block(2);
  const bufmap_range tail{BUFMAP_SCOPE_BLOCKS, dropped, UINT32_MAX}, unknown{};
  EXPECT_EQ(bufmap_range_contains(&tail, &dropped), 1);
  EXPECT_EQ(bufmap_range_contains(&tail, &kept), 0);
  EXPECT_EQ(bufmap_range_contains(&unknown, &kept), BUFMAP_E_BAD_RANGE);
  EXPECT_EQ(bufmap_range_contains(&tail, nullptr), BUFMAP_E_NULL_ARGUMENT);
}

TEST_F(PoolInC, MisuseIsAnError) {
  ASSERT_EQ(bufmap_pool_extend(client, &tag, &page), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_lock(client, &page, BUFMAP_LOCK_SHARED), BUFMAP_E_LOCK_STATE);
  EXPECT_EQ(bufmap_page_unlock(client, &page), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_unlock(client, &page), BUFMAP_E_LOCK_STATE);
  EXPECT_EQ(bufmap_page_mark_dirty(client, &page), BUFMAP_E_LOCK_STATE);
  EXPECT_EQ(bufmap_page_lock(client, &page, BUFMAP_LOCK_NONE), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_page_try_lock(client, &page, BUFMAP_LOCK_NONE), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_page_try_lock(client, &page, BUFMAP_LOCK_EXCLUSIVE), 1);
  bufmap_page_release(client, &page);
  EXPECT_EQ(bufmap_page_unlock(client, &page), BUFMAP_E_NULL_ARGUMENT);

  EXPECT_EQ(bufmap_pool_get(client, &tag, 3, &page), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_pool_get(client, nullptr, 0, &page), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_pool_get_range(client, &tag, SIZE_MAX, &page), BUFMAP_E_TOO_MANY_PINS);
  EXPECT_EQ(bufmap_pool_flush(nullptr), BUFMAP_E_NULL_ARGUMENT);
  const bufmap_range unknown{};
  EXPECT_EQ(bufmap_pool_drop(client, &unknown), BUFMAP_E_BAD_RANGE);
  options.reserved[0] = 1;
  EXPECT_EQ(bufmap_pool_bytes(4, 2, &options), 0U);
}

TEST_F(PoolInC, AStorageCannotMakeAnErrorLookLikeSuccess) {
  bufmap_storage odd = storage;
  odd.read = [](void*, const bufmap_tag*, void*) { return -1; };
  odd.size = [](void*, const bufmap_tag*, std::uint32_t* blocks) {
    *blocks = UINT32_MAX;
    return 0;
  };
  bufmap_pool_client* other = nullptr;
  ASSERT_EQ(bufmap_pool_attach(memory.data(), memory.size(), &odd, &other), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_get(other, &tag, BUFMAP_LOCK_NONE, &page), BUFMAP_E_READ_FAILED);
  EXPECT_EQ(bufmap_pool_extend(other, &tag, &page), BUFMAP_E_RELATION_FULL);
  bufmap_pool_detach(other);
}

using PoolReadingInC = PoolTest;

TEST_F(PoolReadingInC, AStreamReadsAndRefusesBadArguments) {
  QueuedStorage queue{make_storage(hooks)};
  make_relation(8);
  start(64);
  const Storage storage = queue.storage();
  bufmap_pool_client* client = nullptr;
  ASSERT_EQ(bufmap_pool_attach(memory().data(), memory().size(), &storage, &client), BUFMAP_OK);
  const Tag first = block(7), last = block(~0U);
  Tag tag{};
  bufmap_page page{};
  bufmap_read_stream* stream = nullptr;

  EXPECT_EQ(bufmap_read_stream_open(nullptr, 0, &stream), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_read_stream_open(client, 0, nullptr), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_read_stream_open(client, BUFMAP_READ_STREAM_MAX_DEPTH + 1, &stream),
            BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(stream, nullptr);
  EXPECT_EQ(bufmap_pool_try_get(client, nullptr, &page), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_pool_prefetch(nullptr, &first, 1), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_pool_prefetch(client, &last, 2), BUFMAP_E_BAD_RANGE);
  EXPECT_EQ(bufmap_pool_prefetch(client, &first, 0), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_try_get(client, &first, &page), BUFMAP_E_NOT_CACHED);

  ASSERT_EQ(bufmap_read_stream_open(client, 0, &stream), BUFMAP_OK);
  EXPECT_EQ(bufmap_read_stream_add(stream, nullptr, 1), BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_read_stream_add(stream, &first, SIZE_MAX), BUFMAP_E_BAD_RANGE);
  EXPECT_EQ(bufmap_read_stream_add(stream, &first, 0), BUFMAP_OK);
  EXPECT_EQ(bufmap_read_stream_next(stream, BUFMAP_LOCK_NONE, &tag, &page), BUFMAP_NONE);
  EXPECT_EQ(bufmap_read_stream_add(stream, &last, 1), BUFMAP_OK);
  EXPECT_EQ(bufmap_read_stream_add(stream, &first, 1), BUFMAP_OK);
  EXPECT_EQ(bufmap_read_stream_next(stream, 99, &tag, &page), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_read_stream_next(stream, BUFMAP_LOCK_NONE, &tag, nullptr),
            BUFMAP_E_NULL_ARGUMENT);
  EXPECT_EQ(bufmap_read_stream_next(stream, BUFMAP_LOCK_NONE, &tag, &page), BUFMAP_E_NO_SUCH_PAGE);
  EXPECT_EQ(tag, last);
  ASSERT_EQ(bufmap_read_stream_next(stream, BUFMAP_LOCK_SHARED, nullptr, &page), BUFMAP_OK);
  bufmap_read_stream_close(stream);
  bufmap_read_stream_close(nullptr);
  EXPECT_EQ(page.lock, BUFMAP_LOCK_SHARED);
  EXPECT_EQ(value_in({static_cast<std::byte*>(page.data), kPageSize}, first), 0U);
  bufmap_page_release(client, &page);
  EXPECT_EQ(bufmap_pool_try_get(client, &first, &page), BUFMAP_OK);
  bufmap_page_release(client, &page);
  bufmap_pool_detach(client);
}

}  // namespace
}  // namespace bufmap::test
