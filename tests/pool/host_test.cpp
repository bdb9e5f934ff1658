// What an engine with files of its own needs: forgetting, lesser syncs, temporary relations, bytes
// beside each page, and ways into its error paths and its event loop.
#include <bufmap/c/read_stream.h>

#include "recorded.hpp"
#include "support/clients.hpp"
#include "support/queued_storage.hpp"

namespace bufmap::test {
namespace {

using Sync = BufferPool::Sync;

constexpr std::uint32_t kTemporary = 9;

class PoolHost : public RecordedPoolTest {
 protected:
  PoolHost() {
    for (const std::uint32_t relation : {7U, 8U, kTemporary}) {
      make_relation(64, relation);
    }
    extensions.sync = storage.sync;
    extensions.sync_range = [](void* context, const bufmap_range* range, int wait) {
      return static_cast<int>(static_cast<RecordedStorage*>(context)->record(
          wait == 0 ? "write back" : "sync " + std::to_string(range->first.relation)));
    };
    extensions.is_temporary = [](void* /*context*/, const Tag* fork) {
      return fork->relation == kTemporary ? 1 : 0;
    };
    EXPECT_EQ(set_extensions(storage, &extensions), Status::ok);
  }

  StorageExtensions extensions = *storage.extensions;
};

std::uint64_t& last_word(const Page& page) {
  return *reinterpret_cast<std::uint64_t*>(page.host_data().last(8).data());
}

TEST_F(PoolHost, ForgettingDiscardsAnyRangeAndLeavesTheStorageAlone) {
  PoolClient client = start(8);
  change(client, {0, 1, 2, 3});
  client.get_exclusive(block(1))->set_log_position(5);
  const BufferPool::View view = *client.view(block(1));
  ASSERT_EQ(client.forget(Range::blocks(block(1), 2)), Status::ok);
  EXPECT_EQ(disk.take_calls(), Calls{});
  EXPECT_FALSE(view.is_current());
  EXPECT_EQ(*client.oldest_log_position(), 0U);
  EXPECT_EQ(value_of(client, block(1)), 0U);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.take_calls(), (Calls{"read 7:1", "write 7:0", "write 7:3", "sync"}));
  ASSERT_EQ(client.forget(Range::database(2)), Status::ok);
  EXPECT_EQ(stats().used, 0U);
}

TEST_F(PoolHost, ARefusedForgettingKeepsEveryPage) {
  PoolClient client = start(8);
  change(client, {0, 1, 2});
  Page held = *client.get(block(2));
  EXPECT_EQ(client.forget(Range::fork(block(0))), Status::page_pinned);
  EXPECT_EQ(client.forget(Range::blocks(block(1), 0)), Status::bad_range);
  extensions.forget = [](void* /*context*/, const bufmap_range* /*range*/) -> int {
    return BUFMAP_E_BUSY;
  };
  EXPECT_EQ(attach().forget(Range::fork(block(0))), Status::busy);
  held.lock_shared();
  EXPECT_EQ(client.forget(Range::blocks(block(0), 0)), Status::lock_state);
  EXPECT_EQ(stats().dirty, 3U);
  EXPECT_EQ(value_of(client, block(0)), 1U);
}

TEST_F(PoolHost, AForgottenPageLeavesNoPositionAndNoReadBehind) {
  PoolClient client = start(8);
  client.get_exclusive(block(0))->set_log_position(5);
  fail("write", Status::write_failed);
  ASSERT_EQ(client.flush(), Status::write_failed);
  heal();
  QueuedStorage queued(storage);
  queued.copy = QueuedStorage::Copy::at_start;
  PoolClient reader = *pool().attach(queued.storage());
  ASSERT_EQ(reader.prefetch(block(1)), Status::ok);
  std::byte changed[kPageSize];
  put(changed, block(1), 3);
  ASSERT_EQ(disk.write(block(1), changed), Status::ok);
  ASSERT_EQ(client.forget(Range::fork(block(0))), Status::ok);
  EXPECT_EQ(value_of(reader, block(1)), 3U);
  change(client, {2, 3, 4, 5, 6, 7, 8, 9});
  EXPECT_EQ(*client.oldest_log_position(), 0U);
}

TEST_F(PoolHost, AFailedSyncStillCountsTheWriteOfAForgottenPage) {
  PoolClient client = start(8);
  change(client, {0});
  ASSERT_EQ(client.flush(Range::fork(block(0)), Sync::none), Status::ok);
  ASSERT_EQ(client.forget(Range::fork(block(0))), Status::ok);
  fail("sync", Status::sync_failed);
  EXPECT_EQ(client.flush(), Status::writes_lost);
}

TEST_F(PoolHost, ItDoesSoAfterAQueuedWriteOfThatPageHasFailed) {
  start(8);
  QueuedStorage queued(storage);
  queued.queues_writes = true;
  PoolClient client = *pool().attach(queued.storage());
  change(client, {0});
  ASSERT_EQ(client.flush(Range::fork(block(0)), Sync::none), Status::ok);
  change(client, {0, 2});
  fail("write", Status::write_failed);
  ASSERT_EQ(client.flush(Range::fork(block(0)), Sync::none), Status::write_failed);
  ASSERT_EQ(client.forget(Range::fork(block(0))), Status::ok);
  fail("sync", Status::sync_failed);
  EXPECT_EQ(client.flush(), Status::writes_lost);
}

TEST_F(PoolHost, ARangeIsWrittenWithNoSyncOrWithThatOfItsOwnFiles) {
  PoolClient client = start(8);
  change(client, {0}, 8);
  change(client, {0, 1});
  ASSERT_EQ(client.flush(Range::relation(block(0)), Sync::none), Status::ok);
  EXPECT_EQ(disk.take_calls(), Calls{"write 7:0+2"});
  ASSERT_EQ(client.flush(Range::relation(block(0, 8)), Sync::range), Status::ok);
  EXPECT_EQ(disk.take_calls(), (Calls{"write 8:0", "sync 8"}));
  EXPECT_EQ(client.flush(Range::relation(block(0)), Sync{3}), Status::bad_option);

  // That sync proved nothing of the other relation, and this one's failure may concern it.
  fail("sync", Status::sync_failed);
  EXPECT_EQ(client.flush(Range::relation(block(0, 8)), Sync::range), Status::sync_failed);
  EXPECT_EQ(stats().dirty, 3U);
  heal();
  ASSERT_EQ(client.flush(Range::relation(block(0, 8)), Sync::range), Status::ok);
  EXPECT_EQ(stats().dirty, 2U);
  ASSERT_EQ(client.flush(Range::relation(block(0, 8))), Status::ok);
  EXPECT_EQ(stats().dirty, 0U);

  use_only_the_five_functions();
  disk.take_calls();
  ASSERT_EQ(attach().flush(Range::relation(block(0)), Sync::range), Status::ok);
  EXPECT_EQ(disk.take_calls(), Calls{"sync"});
}

TEST_F(PoolHost, APacedCheckpointStartsWriteBackAfterEachStep) {
  PoolClient client = start(8);
  change(client, {0, 1, 2, 3, 4});
  for (BufferPool::Checkpoint checkpoint = *client.begin_checkpoint(); *checkpoint.step(2) != 0;) {
  }
  EXPECT_EQ(disk.take_calls(),
            (Calls{"write 7:0+2", "write back", "write 7:2+2", "write back", "write 7:4", "sync"}));
}

TEST_F(PoolHost, ATemporaryPageIsWrittenOnlyWhenEvictedAndIsNeverLost) {
  PoolClient client = start(1);
  change(client, {0}, kTemporary);
  client.get_exclusive(block(0, kTemporary))->set_log_position(5);
  EXPECT_EQ(*client.oldest_log_position(), 0U);
  EXPECT_EQ(*client.clean(1), 0U);
  ASSERT_EQ(client.flush(), Status::ok);
  ASSERT_EQ(client.flush(Range::fork(block(0, kTemporary))), Status::ok);
  ASSERT_TRUE(client.get(block(0)));
  EXPECT_EQ(disk.take_calls(), (Calls{"sync", "sync", "write 9:0", "read 7:0"}));
  EXPECT_EQ(value_of(client, block(0, kTemporary)), 1U);
  fail("sync", Status::sync_failed);
  EXPECT_EQ(client.flush(), Status::sync_failed);
}

TEST_F(PoolHost, ItsBytesStartAsZerosAndStayWithAPageThatMoves) {
  for (const std::uint32_t bytes : {8U, BufferPool::kMaxHostBytes}) {
    Placed<BufferPool> placed({16, 2, kPageSize, 0, 0, bytes});
    EXPECT_EQ(BufferPool::open(placed.memory())->config().host_bytes, bytes);
    PoolClient client = *placed->attach(storage);
    for (std::uint32_t i = 0; i < 48; ++i) {
      const Page page = i % 3 == 0   ? *client.extend(block(0, 8))
                        : i % 3 == 1 ? *client.get_zeroed(block(i))
                                     : *client.get_exclusive(block(i));
      ASSERT_EQ(std::ranges::count(page.host_data(), std::byte{0}), bytes);
      std::ranges::fill(page.host_data(), std::byte{0xFF});
    }
    ASSERT_EQ(client.forget(Range::database(2)), Status::ok);
    for (std::uint32_t i = 0; i < 16; ++i) {
      last_word(*client.get_exclusive(block(i))) += i;
    }
    ASSERT_EQ(client.forget(Range::blocks(block(0), 11)), Status::ok);
    ASSERT_EQ(client.resize(4), Status::ok);
    EXPECT_NE(placed->counters()->moves, 0U);
    for (std::uint32_t i = 12; i < 16; ++i) {
      EXPECT_EQ(last_word(*client.get_shared(block(i))), i);
    }
    EXPECT_EQ(last_word(*client.get_zeroed(block(15))), 0U);
  }
  EXPECT_EQ(BufferPool::bytes({16, 2, kPageSize, 0, 0, 4}).status(), Status::bad_option);
  EXPECT_EQ(BufferPool::bytes({16, 2, kPageSize, 0, 0, 72}).status(), Status::bad_option);
  EXPECT_TRUE(start(1).get(block(0))->host_data().empty());
}

TEST_F(PoolHost, AnErrorPathReleasesAllThatItsClientHolds) {
  start(64);
  QueuedStorage queued(storage);
  PoolClient client = *pool().attach(queued.storage());
  union Lost {  // As after a longjmp, no destructor runs.
    Lost() : pages() {}
    ~Lost() {}
    Page pages[40];
  } lost;
  for (std::uint32_t i = 0; i < 40; ++i) {
    lost.pages[i] = *client.get_recent(block(i), 0, static_cast<LockMode>(i % 3));
  }
  put(lost.pages[2].modify(), block(2), 1);
  ASSERT_EQ(client.prefetch(block(50)), Status::ok);
  ASSERT_EQ(client.release_all(), Status::ok);
  EXPECT_EQ(stats().pins, 0U);
  ASSERT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(disk.value(block(2)), 1U);
  EXPECT_EQ(attach().drop(Range::database(2)), Status::ok);
}

TEST_F(PoolHost, AnEventLoopGetsTheDescriptorOfTheReadQueue) {
  EXPECT_EQ(start(64).poll_reads()->descriptor, -1);
  QueuedStorage queued(storage);
  Storage polled = queued.storage();
  StorageExtensions with_descriptor = *polled.extensions;
  with_descriptor.queue_descriptor = [](void* /*queue*/) { return 42; };
  ASSERT_EQ(set_extensions(polled, &with_descriptor), Status::ok);
  PoolClient client = *pool().attach(polled);
  queued.opening = Status::out_of_memory;
  EXPECT_EQ(client.poll_reads().status(), Status::out_of_memory);
  queued.opening = Status::ok;
  EXPECT_EQ(client.poll_reads()->descriptor, 42);

  for (const std::uint32_t number : {0U, 2U, 4U, 99U}) {  // The last is past the end.
    ASSERT_EQ(client.prefetch(block(number)), Status::ok);
  }
  EXPECT_EQ(client.poll_reads()->count, 4);
  ASSERT_TRUE(client.get(block(2)));  // Its wait takes the first read off the queue too.
  EXPECT_EQ(client.poll_reads()->count, 2);
  queued.ends_unasked = true;
  EXPECT_EQ(client.poll_reads()->count, 0);
  EXPECT_EQ(stats().used, 3U);
}

TEST_F(PoolHost, WorksFromC) {
  bufmap_pool_options options{};
  options.page_size = kPageSize;
  options.host_bytes = (std::uint64_t{1} << 32) + 8;
  EXPECT_EQ(bufmap_pool_bytes(8, 2, &options), 0U);
  options.host_bytes = 8;
  const SharedMemory area(bufmap_pool_bytes(8, 2, &options));
  const Memory bytes = area.span();
  EXPECT_EQ(bufmap_pool_create(bytes.data(), bytes.size() - 1, 8, 2, &options),
            BUFMAP_E_SHORT_MEMORY);
  ASSERT_EQ(bufmap_pool_create(bytes.data(), bytes.size(), 8, 2, &options), BUFMAP_OK);
  bufmap_pool_client* client = nullptr;
  EXPECT_EQ(bufmap_pool_attach(bytes.data(), bytes.size() - 1, &storage, &client),
            BUFMAP_E_SHORT_MEMORY);
  ASSERT_EQ(bufmap_pool_attach(bytes.data(), bytes.size(), &storage, &client), BUFMAP_OK);
  const Tag tag = block(0);
  const bufmap_range range = Range::fork(tag).fields();
  bufmap_page page{};
  std::size_t written = 0;
  int descriptor = 0;
  EXPECT_EQ(bufmap_page_host_data(client, &page), nullptr);
  ASSERT_EQ(bufmap_pool_get_zeroed(client, &tag, &page), BUFMAP_OK);
  EXPECT_NE(bufmap_page_host_data(client, &page), nullptr);
  EXPECT_EQ(bufmap_page_host_data(nullptr, &page), nullptr);
  EXPECT_EQ(bufmap_page_host_data(client, nullptr), nullptr);
  Child child([&] {
    EXPECT_EQ(bufmap_page_host_data(client, &page), nullptr);
    for (const int code : {bufmap_pool_forget(client, &range), bufmap_pool_release_all(client),
                           bufmap_pool_poll_reads(client, &descriptor),
                           bufmap_pool_write_range(client, &range, BUFMAP_SYNC_NONE),
                           bufmap_pool_clean_for(client, 1, INT64_MAX, &written)}) {
      EXPECT_EQ(code, BUFMAP_E_INHERITED);
    }
  });
  EXPECT_TRUE(child.succeeded());
  EXPECT_EQ(bufmap_pool_release_all(client), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_poll_reads(client, &descriptor), 0);
  EXPECT_EQ(descriptor, -1);
  EXPECT_EQ(bufmap_pool_write_range(client, &range, -1), BUFMAP_E_BAD_OPTION);
  EXPECT_EQ(bufmap_pool_write_range(client, &range, BUFMAP_SYNC_RANGE), BUFMAP_OK);
  EXPECT_EQ(disk.take_calls(), (Calls{"write 7:0", "sync 7"}));
  EXPECT_EQ(bufmap_pool_clean_for(client, 1, 1000, &written), BUFMAP_OK);
  EXPECT_EQ(bufmap_pool_forget(client, &range), BUFMAP_OK);
  EXPECT_EQ(BufferPool::open(bytes)->stats().used, 0U);
  for (const int code :
       {bufmap_pool_release_all(nullptr), bufmap_pool_poll_reads(nullptr, &descriptor),
        bufmap_pool_poll_reads(client, nullptr), bufmap_pool_forget(nullptr, &range),
        bufmap_pool_forget(client, nullptr),
        bufmap_pool_write_range(nullptr, &range, BUFMAP_SYNC_NONE),
        bufmap_pool_write_range(client, nullptr, BUFMAP_SYNC_NONE),
        bufmap_pool_clean_for(nullptr, 1, 0, &written),
        bufmap_pool_clean_for(client, 1, 0, nullptr)}) {
    EXPECT_EQ(code, BUFMAP_E_NULL_ARGUMENT);
  }
  bufmap_pool_detach(client);
}

}  // namespace
}  // namespace bufmap::test
