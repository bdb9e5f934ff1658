// Hooks, log positions, the cleaner and new pages.
#include <csignal>

#include "recorded.hpp"
#include "support/clients.hpp"

namespace bufmap::test {
namespace {

class PoolWriting : public RecordedPoolTest {
 protected:
  PoolWriting() { make_relation(64); }

  PoolHooks log_hook() {
    PoolHooks hooks{};
    hooks.context = &disk;
    hooks.flush_log = [](void* context, std::uint64_t position) {
      return static_cast<int>(
          static_cast<RecordedStorage*>(context)->record("log " + std::to_string(position)));
    };
    return hooks;
  }

  // The clients set a page's first word, and the checksum is all the rest.
  static PoolHooks checksum_hooks() {
    PoolHooks hooks{};
    hooks.checksum = [](void* /*context*/, const Tag* tag, void* copy) {
      put({static_cast<std::byte*>(copy), kPageSize}, *tag, *static_cast<std::uint64_t*>(copy));
    };
    hooks.verify = [](void* /*context*/, const Tag* tag, const void* page) {
      return value_in({static_cast<const std::byte*>(page), kPageSize}, *tag) ? 0 : 1;
    };
    return hooks;
  }

  void log_change(PoolClient& client, std::uint32_t number, std::uint64_t position) {
    Page page = *client.get_exclusive(block(number));
    put(page.modify(), block(number), position);
    page.set_log_position(position);
    disk.take_calls();
  }

  static bool is_zeros(const Page& page) {
    return std::ranges::count(page.data(), std::byte{0}) == kPageSize;
  }
};

TEST_F(PoolWriting, TheLogIsFlushedAheadOfEveryKindOfWrite) {
  PoolClient client = start(1);
  ASSERT_EQ(client.set_hooks(log_hook()), Status::ok);
  log_change(client, 0, 10);
  log_change(client, 0, 11);
  ASSERT_TRUE(client.get(block(1)));
  EXPECT_EQ(disk.take_calls(), (Calls{"log 11", "write 7:0", "read 7:1"}));
  change(client, {1});  // The buffer has forgotten its last page's position.
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.take_calls(), (Calls{"write 7:1", "sync"}));
  log_change(client, 2, 12);
  EXPECT_EQ(*client.clean(1), 1U);
  EXPECT_EQ(disk.take_calls(), (Calls{"log 12", "write 7:2"}));
}

TEST_F(PoolWriting, JoinedPagesFlushTheLogOnceToTheirNewestPosition) {
  PoolClient client = start(4);
  ASSERT_EQ(client.set_hooks(log_hook()), Status::ok);
  log_change(client, 0, 10);
  log_change(client, 2, 11);
  log_change(client, 1, 12);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.take_calls(), (Calls{"log 12", "write 7:0+3", "sync"}));
}

TEST_F(PoolWriting, AFailedLogFlushStopsTheWrite) {
  PoolClient client = start(1);
  ASSERT_EQ(client.set_hooks(log_hook()), Status::ok);
  log_change(client, 0, 10);
  fail("log", Status::log_flush_failed);
  EXPECT_EQ(client.get(block(1)).status(), Status::log_flush_failed);
  EXPECT_EQ(client.clean(1).status(), Status::log_flush_failed);
  EXPECT_EQ(client.flush(), Status::log_flush_failed);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(disk.value(block(0)), 0U);
  EXPECT_EQ(*client.oldest_log_position(), 10U);
  heal();
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.value(block(0)), 10U);
}

TEST_F(PoolWriting, TheOldestPositionIsEachPagesFirstSinceItWasWritten) {
  PoolClient client = start(4);
  PoolClient other = attach();
  change(client, {3});
  EXPECT_EQ(*client.oldest_log_position(), 0U);
  log_change(client, 0, 10);
  log_change(client, 1, 11);
  log_change(client, 0, 12);
  EXPECT_EQ(*client.oldest_log_position(), 10U);
  during("write", [&] { log_change(other, 0, 13); });
  ASSERT_EQ(client.flush(Range::blocks(block(0), 0)), Status::ok);
  EXPECT_EQ(*client.oldest_log_position(), 11U);
  ASSERT_EQ(client.truncate(block(0), 1), Status::ok);
  EXPECT_EQ(*client.oldest_log_position(), 13U);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(*client.oldest_log_position(), 0U);
}

TEST_F(PoolWriting, AChecksumGoesOnACopy) {
  PoolClient client = start(1);
  ASSERT_EQ(client.set_hooks(checksum_hooks()), Status::ok);
  client.get_exclusive(block(0))->modify()[0] = std::byte{5};
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.value(block(0)), 5U);
  EXPECT_EQ(value_of(client, block(0)), std::nullopt);
  client.get_exclusive(block(0))->modify()[0] = std::byte{6};
  EXPECT_EQ(value_of(client, block(1)), 0U);
  EXPECT_EQ(value_of(client, block(0)), 6U);
}

TEST_F(PoolWriting, APageThatFailsVerificationIsNeverCachedButCanBeReplaced) {
  PoolClient client = start(4);
  ASSERT_EQ(client.set_hooks(checksum_hooks()), Status::ok);
  const std::byte damaged[kPageSize]{std::byte{1}};
  ASSERT_EQ(disk.write(block(1), damaged), Status::ok);
  EXPECT_EQ(client.get(block(1)).status(), Status::bad_page);
  EXPECT_EQ(client.get(block(1)).status(), Status::bad_page);
  EXPECT_EQ(stats().used, 0U);
  Page pages[3];
  EXPECT_EQ(client.get_range(block(0), pages), Status::bad_page);
  client.get_zeroed(block(1))->modify()[0] = std::byte{9};
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.value(block(1)), 9U);
}

TEST_F(PoolWriting, AClientThatLacksAHookRefusesTheWork) {
  PoolClient client = start(4);
  PoolClient bare = attach();
  ASSERT_EQ(client.set_hooks(log_hook()), Status::ok);
  log_change(client, 0, 10);
  EXPECT_EQ(bare.flush(), Status::missing_hook);
  EXPECT_EQ(disk.value(block(0)), 0U);
  ASSERT_EQ(client.flush(), Status::ok);

  ASSERT_EQ(client.set_hooks(checksum_hooks()), Status::ok);
  change(client, {1});
  EXPECT_EQ(bare.flush(Range::blocks(block(1))), Status::missing_hook);
  EXPECT_EQ(bare.get(block(2)).status(), Status::missing_hook);
  EXPECT_EQ(stats().dirty, 1U);
}

TEST_F(PoolWriting, ACleanerThatKeepsUpLeavesEvictionNoWrites) {
  PoolClient client = start(16);
  PoolClient cleaner = attach();
  std::size_t cleaned = 0;
  for (std::uint32_t i = 0; i < 640; ++i) {
    set_value(client, block(i % 64), i);
    const std::size_t written = *cleaner.clean(2);
    EXPECT_LE(written, 2U);
    cleaned += written;
  }
  EXPECT_GT(cleaned, 400U);
  EXPECT_LT(stats().writes - cleaned, cleaned / 20);
}

TEST_F(PoolWriting, TheCleanerWaitsForNoLockAndDoesNotSync) {
  PoolClient client = start(1);
  Page page = *client.get_exclusive(block(0));
  put(page.modify(), block(0), 1);
  disk.take_calls();
  EXPECT_EQ(*client.clean(1), 0U);
  page.release();
  EXPECT_EQ(*client.clean(0), 0U);
  EXPECT_EQ(*client.clean(~std::size_t{0}), 1U);
  EXPECT_EQ(*client.clean(1), 0U);
  EXPECT_EQ(disk.take_calls(), Calls{"write 7:0"});
}

TEST_F(PoolWriting, AFailedSyncLosesACleanedPageOnlyIfItHasLeft) {
  for (const bool evicted : {false, true}) {
    PoolClient client = start(1);
    change(client, {0});
    ASSERT_EQ(*client.clean(1), 1U);
    ASSERT_TRUE(client.get(block(evicted ? 1 : 0)));
    fail("sync", Status::sync_failed);
    EXPECT_EQ(client.flush(), evicted ? Status::writes_lost : Status::sync_failed);
    EXPECT_EQ(stats().dirty, evicted ? 0U : 1U);
    heal();
    EXPECT_EQ(client.flush(), evicted ? Status::writes_lost : Status::ok);
  }
}

TEST_F(PoolWriting, EachNewPageIsWrittenOnce) {
  PoolClient client = start(8);
  {
    Page pages[5];
    ASSERT_EQ(client.extend(block(0), pages), Status::ok);
    for (std::uint32_t i = 0; i < 5; ++i) {
      EXPECT_EQ(pages[i].tag(), block(64 + i));
      EXPECT_TRUE(is_zeros(pages[i]));
      put(pages[i].modify(), pages[i].tag(), 1);
    }
    EXPECT_EQ(client.extend(block(0))->tag(), block(69));
  }
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.take_calls(), (Calls{"grow 7:64+5", "grow 7:69", "write 7:64+6", "sync"}));
  EXPECT_EQ(disk.value(block(68)), 1U);
}

TEST_F(PoolWriting, AFailedExtensionAddsNothing) {
  for (const char* failing : {"grow", "write 7:66"}) {
    PoolClient client = start(4);
    Page pages[4];
    fail(failing, Status::no_space, ENOSPC);
    EXPECT_EQ(client.extend(block(0), pages), Status::no_space);
    EXPECT_EQ(errno, ENOSPC);
    EXPECT_FALSE(pages[0]);
    EXPECT_EQ(*client.size(block(0)), 64U);
    EXPECT_EQ(stats().used + stats().pins, 0U);
    heal();
    ASSERT_EQ(client.extend(block(0), pages), Status::ok);
    EXPECT_EQ(pages[3].tag(), block(67));
    std::ranges::for_each(pages, &Page::release);
    ASSERT_EQ(client.truncate(block(0), 64), Status::ok);
    use_only_the_five_functions();
  }
}

TEST_F(PoolWriting, AnExtensionNeedsABufferForEachPage) {
  PoolClient client = start(4);
  const Page held = *client.get(block(0));
  Page pages[5];
  EXPECT_EQ(client.extend(block(0), pages), Status::all_pinned);
  EXPECT_EQ(client.extend(block(0), std::span(pages, 4)), Status::all_pinned);
  EXPECT_EQ(client.extend(block(0), std::span(pages, 0)), Status::ok);
  EXPECT_EQ(*client.size(block(0)), 64U);
  EXPECT_EQ(stats().pins, 1U);
  EXPECT_EQ(client.extend(block(0), std::span(pages, 3)), Status::ok);
}

TEST_F(PoolWriting, APageToOverwriteIsNotRead) {
  PoolClient client = start(2);
  ASSERT_TRUE(client.get(block(0)));
  disk.take_calls();
  for (const std::uint32_t number : {0U, 1U}) {
    const Page page = *client.get_zeroed(block(number));
    EXPECT_TRUE(is_zeros(page));
    EXPECT_FALSE(attach().get(block(number))->try_lock_shared());
    EXPECT_EQ(stats().dirty, number + 1);
  }
  EXPECT_EQ(disk.take_calls(), Calls{});
  EXPECT_EQ(client.get_zeroed(block(64)).status(), Status::no_such_page);
}

TEST_F(PoolWriting, AnInheritedClientDoesNothing) {
  PoolClient client = start(2);
  change(client, {0});
  BufferPool::Checkpoint checkpoint = *client.begin_checkpoint();
  Child child([&] {
    Page pages[1];
    for (const Status status :
         {client.set_hooks({}), client.clean(1).status(), client.flush(),
          client.flush(Range::fork(block(0))), client.begin_checkpoint().status(),
          checkpoint.step(1).status(), client.oldest_log_position().status(),
          client.extend(block(0)).status(), client.extend(block(0), pages),
          client.get_zeroed(block(0)).status(), client.truncate(block(0), 0)}) {
      EXPECT_EQ(status, Status::inherited);
    }
  });
  EXPECT_TRUE(child.succeeded());
  EXPECT_EQ(stats().dirty, 1U);
}

TEST_F(PoolWriting, ADeathBetweenACheckpointsStepsHarmsNobody) {
  PoolClient client = start(2);
  change(client, {0, 1});
  Child child([&] {
    PoolClient doomed = attach();
    BufferPool::Checkpoint checkpoint = *doomed.begin_checkpoint();
    EXPECT_EQ(*checkpoint.step(1), 1U);
    std::raise(SIGKILL);
  });
  ASSERT_TRUE(WIFSIGNALED(child.wait()));
  EXPECT_EQ(client.flush(), Status::ok);
}

TEST_F(PoolWriting, ADeathInTheStorageEndsEveryWaitForIt) {
  for (const std::string call : {"write", "sync", "grow", "drop"}) {
    PoolClient client = start(4);
    change(client, {0});
    BufferPool::Checkpoint checkpoint = *client.begin_checkpoint();
    Child child([&] {
      during(call, [] { std::raise(SIGKILL); });
      PoolClient doomed = attach();
      EXPECT_EQ(doomed.flush(), Status::ok);
      EXPECT_TRUE(doomed.extend(block(0)));
      EXPECT_EQ(doomed.truncate(block(0), 1), Status::ok);
    });
    ASSERT_TRUE(WIFSIGNALED(child.wait()));
    if (call == "write" || call == "sync") {
      // Nobody knows how the dead client's sync ended, so its page is dirty again.
      EXPECT_EQ(*checkpoint.step(1), call == "sync" ? 1U : 0U);
      EXPECT_EQ(stats().dirty, call == "sync" ? 1U : 0U);
      EXPECT_EQ(client.flush(), Status::ok);
      EXPECT_EQ(stats().dirty, 0U);
      continue;
    }
    EXPECT_EQ(client.extend(block(0)).status(), Status::client_died);
    EXPECT_EQ(client.clean(1).status(), Status::client_died);
    EXPECT_EQ(client.oldest_log_position().status(), Status::client_died);
  }
}

TEST_F(PoolWriting, WorksFromC) {
  const PoolClient first = start(8);
  bufmap_pool_client* client = nullptr;
  ASSERT_EQ(bufmap_pool_attach(memory().data(), memory().size(), &storage, &client), BUFMAP_OK);
  bufmap_pool_hooks hooks = log_hook();
  ASSERT_EQ(bufmap_pool_set_hooks(client, &hooks), BUFMAP_OK);
  Tag tag = block(0);
  bufmap_page pages[3];
  ASSERT_EQ(bufmap_pool_get_zeroed(client, &tag, &pages[2]), BUFMAP_OK);
  ASSERT_EQ(bufmap_pool_extend_by(client, &tag, 2, pages), BUFMAP_OK);
  EXPECT_EQ(tag, block(64));
  EXPECT_EQ(bufmap_page_set_log_position(client, &pages[1], 5), BUFMAP_OK);
  ASSERT_EQ(bufmap_page_unlock(client, &pages[1]), BUFMAP_OK);
  EXPECT_EQ(bufmap_page_set_log_position(client, &pages[1], 6), BUFMAP_E_LOCK_STATE);
  for (bufmap_page& page : pages) {
    bufmap_page_release(client, &page);
  }
  std::uint64_t position = 0;
  EXPECT_EQ(bufmap_pool_oldest_log_position(client, &position), BUFMAP_OK);
  EXPECT_EQ(position, 5U);

  bufmap_checkpoint* checkpoint = nullptr;
  std::size_t count = 0;
  ASSERT_EQ(bufmap_checkpoint_begin(client, &checkpoint), BUFMAP_OK);
  EXPECT_EQ(bufmap_checkpoint_step(checkpoint, 1, &count), BUFMAP_OK);
  EXPECT_EQ(count, 2U);
  fail("sync", Status::busy);
  EXPECT_EQ(bufmap_checkpoint_step(checkpoint, 2, &count), BUFMAP_E_BUSY);
  EXPECT_NE(count, 0U);
  heal();
  EXPECT_EQ(disk.take_calls(),
            (Calls{"grow 7:64+2", "write 7:0", "log 5", "write 7:64+2", "sync"}));
  const bufmap_range range = Range::relation(tag).fields();
  EXPECT_EQ(bufmap_pool_flush_range(client, &range), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_clean(client, 8, &count), BUFMAP_OK);
  EXPECT_EQ(count, 0U);

  for (const int code : {bufmap_pool_set_hooks(nullptr, &hooks),
                         bufmap_pool_set_hooks(client, nullptr),
                         bufmap_page_set_log_position(nullptr, pages, 1),
                         bufmap_page_set_log_position(client, nullptr, 1),
                         bufmap_page_set_log_position(client, pages, 1),
                         bufmap_pool_oldest_log_position(nullptr, &position),
                         bufmap_pool_oldest_log_position(client, nullptr),
                         bufmap_pool_clean(nullptr, 1, &count),
                         bufmap_pool_clean(client, 1, nullptr),
                         bufmap_pool_flush_range(nullptr, &range),
                         bufmap_pool_flush_range(client, nullptr),
                         bufmap_checkpoint_begin(client, nullptr),
                         bufmap_checkpoint_step(nullptr, 1, &count),
                         bufmap_checkpoint_step(checkpoint, 1, nullptr),
                         bufmap_pool_extend_by(nullptr, &tag, 1, pages),
                         bufmap_pool_extend_by(client, nullptr, 1, pages),
                         bufmap_pool_extend_by(client, &tag, 1, nullptr),
                         bufmap_pool_get_zeroed(nullptr, &tag, pages),
                         bufmap_pool_get_zeroed(client, nullptr, pages),
                         bufmap_pool_get_zeroed(client, &tag, nullptr)}) {
    EXPECT_EQ(code, BUFMAP_E_NULL_ARGUMENT);
  }
  EXPECT_EQ(bufmap_pool_extend_by(client, &tag, ~std::size_t{0}, pages), BUFMAP_E_TOO_MANY_PINS);
  hooks.reserved[3] = 1;
  EXPECT_EQ(bufmap_pool_set_hooks(client, &hooks), BUFMAP_E_BAD_OPTION);
  bufmap_pool_detach(client);
  bufmap_checkpoint_end(checkpoint);
  EXPECT_EQ(bufmap_checkpoint_begin(nullptr, &checkpoint), BUFMAP_E_NULL_ARGUMENT);
  bufmap_checkpoint_end(checkpoint);
}

}  // namespace
}  // namespace bufmap::test
