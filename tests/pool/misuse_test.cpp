// A caller's slip stops its process with a message, and changes nothing that others share.
#include <bufmap/bufmap.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "fixture.hpp"

namespace bufmap::test {
namespace {

constexpr const char* kNotHeld = "not one that this client holds";

// Whether pages are hot, so that their pins are in slots.
class PoolMisuse : public testing::TestWithParam<bool> {
 protected:
  static constexpr std::uint32_t kBlocks = 4;

  void SetUp() override {
    ASSERT_EQ(bufmap_pool_create(memory.data(), memory.size(), kBlocks, 4, &options), BUFMAP_OK);
    for (std::uint32_t i = 0; i < kBlocks; ++i) {
      bufmap_pool_client* const maker = attach();
      bufmap_tag tag = block(0);
      bufmap_page page;
      ASSERT_EQ(bufmap_pool_truncate(maker, &tag, i), BUFMAP_OK);
      ASSERT_EQ(bufmap_pool_extend(maker, &tag, &page), BUFMAP_OK);
      bufmap_page_release(maker, &page);
      page = get(maker, i, BUFMAP_LOCK_SHARED);
      bufmap_page_release(maker, &page);
      bufmap_pool_detach(maker);
    }
    ASSERT_EQ(stats().hot, GetParam() ? kBlocks : 0);
  }

  // A forked child's copy of a client does nothing, so each death test attaches its own.
  bufmap_pool_client* attach() {
    bufmap_pool_client* client = nullptr;
    EXPECT_EQ(bufmap_pool_attach(memory.data(), memory.size(), &storage, &client), BUFMAP_OK);
    return client;
  }
  static bufmap_page get(bufmap_pool_client* client, std::uint32_t number, int lock) {
    const bufmap_tag tag = block(number);
    bufmap_page page;
    EXPECT_EQ(bufmap_pool_get(client, &tag, lock, &page), BUFMAP_OK);
    return page;
  }
  bufmap_pool_stats stats() const {
    bufmap_pool_stats result;
    EXPECT_EQ(bufmap_pool_get_stats(memory.data(), memory.size(), &result), BUFMAP_OK);
    return result;
  }
  bufmap_cached_page listed(std::uint32_t number) const {
    bufmap_cached_page pages[kBlocks];
    EXPECT_EQ(bufmap_pool_list(memory.data(), memory.size(), 0, pages, kBlocks), int{kBlocks});
    return *std::ranges::find(pages, block(number), &bufmap_cached_page::tag);
  }

  TempDirectory directory;
  FileStorage files = *FileStorage::open(directory.c_str(), kPageSize);
  bufmap_storage storage = files;
  bufmap_pool_options options{kPageSize, GetParam() ? 1 : BUFMAP_POOL_NEVER_HOT, 0, 0, {}};
  SharedMemory memory{bufmap_pool_bytes(kBlocks, 4, &options)};
};

INSTANTIATE_TEST_SUITE_P(ColdAndHot, PoolMisuse, testing::Bool());

TEST_P(PoolMisuse, ASecondReleaseTakesNothingFromAnotherClient) {
  bufmap_pool_client* const reader = attach();
  bufmap_page held = get(reader, 0, BUFMAP_LOCK_SHARED);
  for (const int lock : {BUFMAP_LOCK_NONE, BUFMAP_LOCK_SHARED}) {
    const auto release_twice = [&] {
      bufmap_pool_client* const client = attach();
      bufmap_page page = get(client, 0, lock), copy = page;
      bufmap_page_release(client, &page);
      bufmap_page_release(client, &copy);
    };
    EXPECT_DEATH(release_twice(), kNotHeld);
    EXPECT_EQ(listed(0).pins, 1U);
    EXPECT_EQ(listed(0).readers, 1U);
  }
  bufmap_page_release(reader, &held);
  bufmap_pool_detach(reader);
}

TEST_P(PoolMisuse, AnOldCopyDoesNotPassForANewPinOfTheSamePage) {
  const auto release_old_copy = [&] {
    bufmap_pool_client* const client = attach();
    bufmap_page page = get(client, 0, BUFMAP_LOCK_SHARED), copy = page;
    bufmap_page_release(client, &page);
    get(client, 0, BUFMAP_LOCK_SHARED);
    bufmap_page_release(client, &copy);
  };
  EXPECT_DEATH(release_old_copy(), kNotHeld);
  EXPECT_EQ(listed(0).readers, 1U);
}

TEST_P(PoolMisuse, TheWrongClientKeepsItsOwnPage) {
  const auto release_through_other = [&] {
    bufmap_pool_client *const owner = attach(), *const other = attach();
    bufmap_page page = get(owner, 0, BUFMAP_LOCK_SHARED);
    get(other, 1, BUFMAP_LOCK_SHARED);
    bufmap_page_release(other, &page);
  };
  EXPECT_DEATH(release_through_other(), kNotHeld);
  EXPECT_EQ(listed(0).readers, 1U);
  EXPECT_EQ(listed(1).readers, 1U);
}

TEST_P(PoolMisuse, EveryCallRefusesACopyFromBeforeTheLockChanged) {
  struct Call {
    int needs;
    void (*make)(bufmap_pool_client*, bufmap_page*);
  };
  const Call calls[] = {
      {BUFMAP_LOCK_NONE, [](auto* c, auto* p) { bufmap_page_lock(c, p, BUFMAP_LOCK_SHARED); }},
      {BUFMAP_LOCK_NONE, [](auto* c, auto* p) { bufmap_page_lock_for_cleanup(c, p, 0); }},
      {BUFMAP_LOCK_SHARED, [](auto* c, auto* p) { bufmap_page_try_upgrade(c, p); }},
      {BUFMAP_LOCK_SHARED, [](auto* c, auto* p) { bufmap_page_unlock(c, p); }},
      {BUFMAP_LOCK_SHARED, [](auto* c, auto* p) { bufmap_page_mark_hint(c, p); }},
      {BUFMAP_LOCK_SHARED, [](auto* c, auto* p) { bufmap_page_release(c, p); }},
      {BUFMAP_LOCK_EXCLUSIVE, [](auto* c, auto* p) { bufmap_page_downgrade(c, p); }},
      {BUFMAP_LOCK_EXCLUSIVE, [](auto* c, auto* p) { bufmap_page_mark_dirty(c, p); }},
      {BUFMAP_LOCK_EXCLUSIVE, [](auto* c, auto* p) { bufmap_page_set_log_position(c, p, 1); }}};
  for (const Call& call : calls) {
    const auto use_old_copy = [&] {
      bufmap_pool_client* const client = attach();
      bufmap_page page = get(client, 0, call.needs), copy = page;
      if (call.needs == BUFMAP_LOCK_NONE) {
        bufmap_page_lock(client, &page, BUFMAP_LOCK_SHARED);
      } else {
        bufmap_page_unlock(client, &page);
      }
      call.make(client, &copy);
    };
    EXPECT_DEATH(use_old_copy(), kNotHeld) << "call " << &call - calls;
    EXPECT_EQ(listed(0).readers, call.needs == BUFMAP_LOCK_NONE ? 1U : 0U);
    SetUp();  // The child died with its pin, so the next needs a new pool.
  }
}

// The client's list of pins grows several times meanwhile.
TEST_P(PoolMisuse, TruePinsPassInAnyOrderAndWhereverTheyAreCopied) {
  bufmap_pool_client* const client = attach();
  std::vector<bufmap_page> pages;
  std::mt19937 random(1);
  for (int step = 0; step < 3000; ++step) {
    pages.push_back(get(client, static_cast<std::uint32_t>(random() % kBlocks), BUFMAP_LOCK_NONE));
    if (step % 3 == 0) {
      std::swap(pages[random() % pages.size()], pages.back());
      bufmap_page_release(client, &pages.back());
      pages.pop_back();
    }
  }
  EXPECT_EQ(stats().pins, pages.size());
  std::ranges::shuffle(pages, random);
  for (bufmap_page& page : pages) {
    bufmap_page_release(client, &page);
  }
  EXPECT_EQ(stats().pins, 0U);
  bufmap_pool_detach(client);
}

// A hot page has pins in slots and seats. The rest share one bit of the overflow.
class PoolPinLimit : public PoolMisuse {};
INSTANTIATE_TEST_SUITE_P(Hot, PoolPinLimit, testing::Values(true));

TEST_P(PoolPinLimit, AClientHoldsItsLimitOfPinsAndNoMore) {
  bufmap_pool_client* const client = attach();
  const bufmap_tag tag = block(0);
  std::vector<bufmap_page> pages(BUFMAP_POOL_MAX_PINS);
  for (bufmap_page& page : pages) {
    ASSERT_EQ(bufmap_pool_get(client, &tag, BUFMAP_LOCK_NONE, &page), BUFMAP_OK);
  }
  bufmap_page extra;
  EXPECT_EQ(bufmap_pool_get(client, &tag, BUFMAP_LOCK_NONE, &extra), BUFMAP_E_TOO_MANY_PINS);
  for (bufmap_page& page : pages) {
    bufmap_page_release(client, &page);
  }
  EXPECT_EQ(stats().pins, 0U);
  bufmap_pool_detach(client);
}

TEST_P(PoolMisuse, AClientMayChangeThreadsWhileItHoldsLocks) {
  bufmap_pool_client* const client = attach();
  for (const int lock : {BUFMAP_LOCK_SHARED, BUFMAP_LOCK_EXCLUSIVE}) {
    for (int round = 0; round < 2; ++round) {  // In the second, no thread believes it has the lock.
      bufmap_page page = get(client, 0, lock);
      std::thread([&] { bufmap_page_release(client, &page); }).join();
      EXPECT_EQ(stats().pins, 0U);
    }
  }
  bufmap_pool_detach(client);
}

TEST_P(PoolMisuse, DebugChecksFindAClientThatWaitsForItself) {
  if (!detail::kDebugChecks) {
    GTEST_SKIP() << "debug checks are off";
  }
  const auto lock_twice = [&] {
    bufmap_pool_client* const client = attach();
    get(client, 0, BUFMAP_LOCK_EXCLUSIVE);
    get(client, 0, BUFMAP_LOCK_SHARED);
  };
  EXPECT_DEATH(lock_twice(), "self-deadlock");
}

TEST_P(PoolMisuse, AStreamAndACheckpointMayEndAfterTheirClientButDoNothingElse) {
  bufmap_pool_client* const client = attach();
  bufmap_read_stream* stream = nullptr;
  bufmap_checkpoint* checkpoint = nullptr;
  const bufmap_tag tag = block(0);
  ASSERT_EQ(bufmap_read_stream_open(client, 0, &stream), BUFMAP_OK);
  ASSERT_EQ(bufmap_read_stream_add(stream, &tag, kBlocks), BUFMAP_OK);
  ASSERT_EQ(bufmap_checkpoint_begin(client, &checkpoint), BUFMAP_OK);
  bufmap_pool_detach(client);
  EXPECT_EQ(stats().clients, 0U);

  constexpr const char* kDetached = "after its client was detached";
  bufmap_page page;
  std::size_t remaining = 0;
  EXPECT_DEATH(bufmap_read_stream_add(stream, &tag, 1), kDetached);
  EXPECT_DEATH(bufmap_read_stream_next(stream, BUFMAP_LOCK_NONE, nullptr, &page), kDetached);
  EXPECT_DEATH(bufmap_checkpoint_step(checkpoint, 1, &remaining), kDetached);
  bufmap_read_stream_close(stream);
  bufmap_checkpoint_end(checkpoint);
}

}  // namespace
}  // namespace bufmap::test
