// Read streams, prefetches and try_get. Most of these tests have one thread, so one in which a
// client waited for another's read would never end.
#include <bufmap/read_stream.hpp>

#include <random>

#include "fixture.hpp"
#include "support/clients.hpp"
#include "support/queued_storage.hpp"
#include "support/scale.hpp"

namespace bufmap::test {
namespace {

using ReadStream = BufferPool::ReadStream;
using Lengths = std::vector<std::uint32_t>;

class PoolReading : public PoolTest {
 protected:
  PoolReading() { queue.records = true; }

  PoolClient start_queued(std::size_t buffers, std::uint32_t blocks) {
    make_relation(blocks);
    start(buffers);
    return attach_queued();
  }
  PoolClient attach_queued() { return *pool().attach(queue.storage()); }

  static void expect_next(ReadStream& stream, std::uint32_t number, std::uint64_t value = 0) {
    ASSERT_EQ(stream.peek(), block(number));
    const Result<Page> page = stream.next_shared();
    ASSERT_EQ(page.status(), Status::ok) << "block " << number;
    EXPECT_EQ(value_in(page->data(), block(number)), value) << "block " << number;
  }

  static void expect_scan(PoolClient& client, std::uint32_t blocks, std::uint32_t depth = 0) {
    ReadStream stream = *client.open_stream(depth);
    ASSERT_EQ(stream.add(block(0), blocks), Status::ok);
    for (std::uint32_t number = 0; number < blocks; ++number) {
      ASSERT_NO_FATAL_FAILURE(expect_next(stream, number));
    }
    EXPECT_FALSE(stream.peek());
    EXPECT_FALSE(*stream.next());
  }

  QueuedStorage queue{make_storage(hooks)};
};

TEST_F(PoolReading, AStreamJoinsNeighboursAndSkipsCachedPages) {
  PoolClient client = start_queued(2048, 200);
  ASSERT_TRUE(value_of(client, block(70)));
  expect_scan(client, 200);
  EXPECT_EQ(queue.lengths, (Lengths{64, 6, 64, 64, 1}));
  EXPECT_EQ(queue.most_in_flight, 5U);
  EXPECT_EQ(stats().reads, 200U);
  EXPECT_EQ(stats().hits, 1U);
  EXPECT_EQ(stats().pins, 0U);
}

TEST_F(PoolReading, BlocksThatAreNamedOneByOneAreJoinedToo) {
  PoolClient client = start_queued(2048, 256);
  ReadStream stream = *client.open_stream();
  for (std::uint32_t number = 0; number < 256 + 100; ++number) {
    if (number < 256) {
      ASSERT_EQ(stream.add(block(number)), Status::ok);
    }
    if (number >= 100) {
      expect_next(stream, number - 100);
    }
  }
  EXPECT_EQ(queue.lengths, (Lengths{64, 64, 64, 64}));
}

TEST_F(PoolReading, ScatteredBlocksKeepTheDepthInFlightAndComeInOrder) {
  PoolClient client = start_queued(512, 400);
  queue.newest_first = true;
  ReadStream stream = *client.open_stream(32);
  const auto scattered = [](std::uint32_t i) {
    return i * 37 % 400;
  };  // It wraps, so blocks recur.
  for (std::uint32_t i = 0; i < 600 + 50; ++i) {
    if (i < 600) {
      ASSERT_EQ(stream.add(block(scattered(i))), Status::ok);
    }
    if (i >= 50) {
      expect_next(stream, scattered(i - 50));
    }
  }
  EXPECT_EQ(queue.most_in_flight, 32U);
  EXPECT_EQ(stats().reads, 400U);
}

TEST_F(PoolReading, AScanReadsEachPageOnceInAPoolOfAnySizeWithAnyStorage) {
  make_relation(300);
  for (const std::size_t buffers : {1U, 2U, 5U, 16U, 100U}) {
    for (const Storage& storage : {make_storage(hooks), make_storage(queue), queue.storage()}) {
      start(buffers);
      PoolClient client = *pool().attach(storage);
      expect_scan(client, 300, ReadStream::kMaxDepth);
      EXPECT_EQ(stats().reads, 300U) << buffers << " buffers";
    }
  }
}

TEST_F(PoolReading, TheFileStorageJoinsReadsWithNoQueue) {
  make_relation(256);
  start(1024);
  PoolClient client = *pool().attach(files);
  const FileFaults faults;
  expect_scan(client, 256);
  EXPECT_EQ(faults.read.count, 4);
}

TEST_F(PoolReading, AStreamWritesDirtyVictimsAndSeesChangesMadeAheadOfIt) {
  PoolClient client = start_queued(32, 100);
  ReadStream stream = *client.open_stream();
  ASSERT_EQ(stream.add(block(0), 100), Status::ok);
  ASSERT_EQ(stream.add(block(0), 100), Status::ok);
  for (std::uint32_t number = 0; number < 100; ++number) {
    put(stream.next_exclusive()->modify(), block(number), 5);
  }
  for (std::uint32_t number = 0; number < 100; ++number) {
    expect_next(stream, number, 5);
  }
}

TEST_F(PoolReading, EachBlockGetsItsOwnErrorAndTheStreamGoesOn) {
  make_relation(10);
  for (const Storage& storage : {make_storage(hooks), Storage(files), queue.storage()}) {
    start(256);
    PoolClient client = *pool().attach(storage);
    ReadStream stream = *client.open_stream();
    ASSERT_EQ(stream.add(block(8), 4), Status::ok);
    ASSERT_EQ(stream.add(block(0), 4), Status::ok);
    expect_next(stream, 8);
    expect_next(stream, 9);
    EXPECT_EQ(stream.next().status(), Status::no_such_page);
    EXPECT_EQ(stream.next().status(), Status::no_such_page);
    {
      FileFaults faults;
      faults.read.error = EIO;
      EXPECT_EQ(stream.next().status(), Status::read_failed);
      EXPECT_EQ(errno, EIO);
    }
    expect_next(stream, 1);
    EXPECT_EQ(client.try_get(block(0)).status(), Status::not_cached);
    EXPECT_EQ(stats().pins, 0U);
  }
}

TEST_F(PoolReading, APageThatFailsVerificationIsNeverCached) {
  make_relation(8);
  PoolHooks checks{};
  checks.verify = [](void*, const Tag* tag, const void*) -> int {
    return tag->block == 3 ? BUFMAP_E_BAD_PAGE : BUFMAP_OK;
  };
  for (const Storage& storage : {make_storage(hooks), make_storage(queue), queue.storage()}) {
    start(256);
    PoolClient client = *pool().attach(storage), unhooked = *pool().attach(storage);
    ASSERT_EQ(client.set_hooks(checks), Status::ok);
    ASSERT_EQ(unhooked.prefetch(block(0), 8), Status::ok);
    EXPECT_EQ(unhooked.get(block(0)).status(), Status::missing_hook);
    EXPECT_EQ(stats().used, 0U);

    ReadStream stream = *client.open_stream();
    ASSERT_EQ(stream.add(block(2), 3), Status::ok);
    expect_next(stream, 2);
    EXPECT_EQ(stream.next().status(), Status::bad_page);
    expect_next(stream, 4);
    ASSERT_EQ(client.prefetch(block(3)), Status::ok);
    EXPECT_EQ(client.get(block(3)).status(), Status::bad_page);
    EXPECT_EQ(stats().used, 2U);
  }
}

// The working set is half of the pool. A stream may push out as much of it as it reads ahead.
TEST_F(PoolReading, AStreamedScanLeavesTheWorkingSetAloneAndReadsEachPageOnce) {
  constexpr std::uint32_t kBuffers = 256, kScanned = 4 * kBuffers;
  make_relation(kScanned);
  make_relation(kBuffers / 2, 8);
  for (const std::size_t ring : {0U, 16U}) {
    for (const Storage& storage : {make_storage(queue), queue.storage()}) {
      PoolClient worker = start(kBuffers), scanner = *pool().attach(storage);
      const auto work = [&] {
        const std::uint64_t before = stats().reads;
        for (std::uint32_t number = 0; number < kBuffers / 2; ++number) {
          EXPECT_TRUE(value_of(worker, block(number, 8)));
        }
        return stats().reads - before;
      };
      work();
      work();
      ASSERT_EQ(scanner.set_ring(ring), Status::ok);
      expect_scan(scanner, kScanned);
      EXPECT_EQ(stats().reads, kBuffers / 2 + kScanned);
      EXPECT_EQ(stats().used, kBuffers);
      EXPECT_LE(work(), ring != 0 ? 0 : kBuffers / 8);
    }
  }
}

TEST_F(PoolReading, AQueueThatRefusesAReadCostsOnlyTime) {
  PoolClient client = start_queued(256, 100);
  queue.starting = Status::out_of_memory;
  expect_scan(client, 100);
  EXPECT_EQ(stats().reads, 100U);
}

TEST_F(PoolReading, AQueueThatCannotBeOpenedIsAnError) {
  PoolClient client = start_queued(64, 4);
  queue.opening = Status::uring_unavailable;
  EXPECT_EQ(client.open_stream().status(), Status::uring_unavailable);
  EXPECT_EQ(client.prefetch(block(0)), Status::uring_unavailable);
  EXPECT_TRUE(value_of(client, block(0)));
  queue.opening = Status::ok;
  expect_scan(client, 4);
}

TEST_F(PoolReading, TryGetNeitherReadsNorWaits) {
  PoolClient client = start_queued(64, 8), other = attach();
  EXPECT_EQ(client.try_get(block(1)).status(), Status::not_cached);
  EXPECT_EQ(stats().reads, 0U);

  hooks.before_read = [&] { EXPECT_EQ(client.try_get(block(1)).status(), Status::not_cached); };
  const Page locked = *other.get_exclusive(block(1));
  hooks.before_read = [] {};
  EXPECT_EQ(client.try_get(block(1))->tag(), block(1));

  ASSERT_EQ(client.prefetch(block(2), 2), Status::ok);
  EXPECT_EQ(client.try_get(block(2)).status(), Status::not_cached);
  queue.ends_unasked = true;
  EXPECT_EQ(value_in(client.try_get(block(3))->data(), block(3)), 0U);
  EXPECT_EQ(queue.waits, 0U);
}

TEST_F(PoolReading, APrefetchStopsAtTheEndOfTheForkAndItsOwnerReadsNothingTwice) {
  make_relation(20);
  for (const Storage& storage : {make_storage(hooks), Storage(files), queue.storage()}) {
    start(256);
    PoolClient client = *pool().attach(storage);
    ASSERT_EQ(client.prefetch(block(5), 1000), Status::ok);
    ASSERT_EQ(client.prefetch(block(0, 99), 10), Status::ok);
    EXPECT_EQ(stats().reads, 15U);
    for (std::uint32_t number = 19; number >= 5; --number) {
      EXPECT_EQ(value_of(client, block(number)), 0U);
    }
    EXPECT_EQ(stats().reads, 15U);
  }
}

TEST_F(PoolReading, NobodyWaitsForAnIdleClientsReadAndItsStalePageIsNeverCached) {
  for (const auto copy : {QueuedStorage::Copy::at_start, QueuedStorage::Copy::at_finish}) {
    queue.copy = copy;
    PoolClient idle = start_queued(16, 100), other = attach();
    ASSERT_EQ(idle.prefetch(block(0), 2), Status::ok);
    set_value(other, block(0), 1);
    for (std::uint32_t number = 2; number < 100; ++number) {
      set_value(other, block(number), 2);  // These push the changed page out.
    }
    static_cast<void>(idle.open_stream());  // Closing it takes the reads in.
    EXPECT_EQ(idle.try_get(block(1)).status(), Status::ok);
    EXPECT_EQ(value_of(idle, block(0)), 1U);
    for (std::uint32_t number = 99; number >= 2; --number) {
      EXPECT_EQ(value_of(idle, block(number)), 2U);
    }
    EXPECT_EQ(stats().pins, 0U);
  }
}

TEST_F(PoolReading, ADropEndsTheReadsOfItsPagesWhoeverStartedThem) {
  queue.copy = QueuedStorage::Copy::at_start;
  for (const Range& range :
       {Range::blocks(block(1)), Range::relation(block(0)), Range::database(2)}) {
    for (const bool is_own : {false, true}) {
      PoolClient reader = start_queued(64, 8), other = attach();
      ReadStream stream = *reader.open_stream();
      ASSERT_EQ(stream.add(block(0)), Status::ok);
      ASSERT_EQ(stream.add(block(4), 2), Status::ok);
      expect_next(stream, 0);
      ASSERT_EQ(stats().pins, 2U);
      ASSERT_EQ((is_own ? reader : other).drop(range), Status::ok);
      EXPECT_EQ(stream.next().status(), Status::no_such_page);
      EXPECT_EQ(stream.next().status(), Status::no_such_page);
    }
  }
}

TEST_F(PoolReading, AnExtensionTakesOverABlockThatWasPrefetchedBeforeItExisted) {
  for (const bool is_own : {false, true}) {
    ASSERT_EQ(hooks.drop(Range::relation(block(0))), Status::ok);
    PoolClient reader = start_queued(64, 2), other = attach();
    ASSERT_EQ(reader.prefetch(block(2)), Status::ok);
    put((is_own ? reader : other).extend(block(0))->modify(), block(2), 3);
    EXPECT_EQ(value_of(reader, block(2)), 3U);
  }
}

TEST_F(PoolReading, AnOverwriteTakesOverABlockThatIsBeingRead) {
  queue.copy = QueuedStorage::Copy::at_start;
  PoolClient reader = start_queued(64, 2), other = attach();
  ASSERT_EQ(reader.prefetch(block(1)), Status::ok);
  put(other.get_zeroed(block(1))->modify(), block(1), 3);
  EXPECT_EQ(value_of(reader, block(1)), 3U);
}

TEST_F(PoolReading, IdleClientsKeepAQuarterOfTheBuffersAtMostAndNoneFromThemselves) {
  PoolClient first = start_queued(16, 64), second = attach_queued(), third = attach_queued();
  ASSERT_EQ(first.prefetch(block(32), 16), Status::ok);
  ASSERT_EQ(second.prefetch(block(48), 16), Status::ok);
  EXPECT_EQ(stats().pins, 4U);
  expect_scan(third, 32);
  std::vector<Page> pages(16);
  EXPECT_EQ(first.get_range(block(0), pages), Status::ok);
}

TEST_F(PoolReading, AShrinkEndsItsOwnClientsReads) {
  PoolClient client = start_queued(16, 16);
  expect_scan(client, 12);
  ASSERT_EQ(client.prefetch(block(12), 4), Status::ok);
  EXPECT_EQ(client.resize(1), Status::ok);
  expect_scan(client, 16);
}

TEST_F(PoolReading, AStreamWithNoBufferLeftSaysSo) {
  PoolClient client = start_queued(8, 16);
  std::vector<Page> pages(8);
  ASSERT_EQ(client.get_range(block(0), pages), Status::ok);
  EXPECT_EQ(client.prefetch(block(8), 8), Status::ok);
  ReadStream stream = *client.open_stream();
  ASSERT_EQ(stream.add(block(8), 8), Status::ok);
  EXPECT_EQ(stream.next().status(), Status::all_pinned);
  pages.pop_back();
  expect_next(stream, 9);
}

TEST_F(PoolReading, ClosingAStreamOrDetachingLeavesNoReadInFlight) {
  {
    PoolClient client = start_queued(256, 100);
    {
      ReadStream stream = *client.open_stream();
      ASSERT_EQ(stream.add(block(0), 50), Status::ok);
      expect_next(stream, 0);
      ASSERT_GT(stats().pins, 0U);
    }
    EXPECT_EQ(stats().pins, 0U);
    ASSERT_EQ(client.prefetch(block(60), 10), Status::ok);
    ASSERT_EQ(stats().pins, 10U);
  }
  EXPECT_EQ(stats().pins, 0U);
  EXPECT_EQ(stats().used, stats().reads);
}

TEST_F(PoolReading, AForkedChildIsRefusedAndLeavesItsParentsReadsAlone) {
  std::optional client = start_queued(256, 100);
  std::optional stream = *client->open_stream();
  ASSERT_EQ(stream->add(block(0), 100), Status::ok);
  expect_next(*stream, 0);
  const std::uint64_t in_flight = stats().pins;
  EXPECT_TRUE(Child([&] {
                EXPECT_EQ(client->try_get(block(0)).status(), Status::inherited);
                EXPECT_EQ(client->prefetch(block(99)), Status::inherited);
                EXPECT_EQ(client->open_stream().status(), Status::inherited);
                EXPECT_EQ(stream->add(block(0)), Status::inherited);
                EXPECT_EQ(stream->next().status(), Status::inherited);
                stream.reset();
                client.reset();
              }).succeeded());
  EXPECT_EQ(stats().pins, in_flight);
  for (std::uint32_t number = 1; number < 100; ++number) {
    expect_next(*stream, number);
  }
}

TEST_F(PoolReading, ADeadClientsReadInFlightKeepsItsBufferAndBlocksNoReader) {
  PoolClient client = start_queued(64, 8);
  const auto prefetch_and_die = [&](std::uint32_t number, bool finishes) {
    Child([&] {
      PoolClient doomed = attach_queued();
      ASSERT_EQ(doomed.prefetch(block(number)), Status::ok);
      ASSERT_TRUE(!finishes || value_of(doomed, block(number)));
      raise(SIGKILL);
    }).wait();
  };
  prefetch_and_die(0, true);
  EXPECT_EQ(pool().recover().status(), Status::ok);
  prefetch_and_die(1, false);
  expect_scan(client, 8);
  EXPECT_EQ(pool().recover().status(), Status::ok);
  EXPECT_EQ(stats().pins, 1U);
}

// Each value only grows, so a stale page would lose an increment.
TEST_F(PoolReading, StreamsPrefetchesAndWritersRace) {
  constexpr std::uint32_t kBlocks = 96, kThreads = 4, kRun = 12, kRounds = scaled(400);
  make_relation(kBlocks);
  queue.records = false;
  queue.copy = QueuedStorage::Copy::at_start;
  PoolClient checker = start(48);
  run_threads(kThreads, [&](unsigned thread) {
    PoolClient client = *pool().attach(thread == 0 ? Storage(files) : queue.storage());
    ReadStream stream = *client.open_stream();
    std::mt19937 random(thread);
    const auto any_run = [&] {
      return block(static_cast<std::uint32_t>(random() % (kBlocks - kRun)));
    };
    for (unsigned round = 0; round < kRounds; ++round) {
      ASSERT_EQ(client.prefetch(any_run(), 2), Status::ok);
      ASSERT_EQ(stream.add(any_run(), kRun), Status::ok);
      while (const std::optional<Tag> tag = stream.peek()) {
        Page page = *stream.next_exclusive();
        put(page.modify(), *tag, value_in(page.data(), *tag).value() + 1);
      }
    }
  });
  std::uint64_t sum = 0;
  for (std::uint32_t number = 0; number < kBlocks; ++number) {
    sum += value_of(checker, block(number)).value();
  }
  EXPECT_EQ(sum, kThreads * kRounds * kRun);
  EXPECT_EQ(stats().pins, 0U);
}

}  // namespace
}  // namespace bufmap::test
