// Everything that a release stored opens whole. The files in a release's folder never change.
#include "formats/sample.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <shared_mutex>
#include <string>

#include "formats/sample_copy.hpp"
#include "formats/table_checks.hpp"
#include "support/printers.hpp"
#include "support/shared_memory.hpp"

namespace bufmap::test::sample {
namespace {

class Sample : public SampleTest {
 protected:
  Sample() : SampleTest("segment") {}

  void TearDown() override {
    EXPECT_EQ(segment.stats()->regions, kRegions) << "a region was made anew";
  }

  void expect_pages(BufferPool::Client& client, std::uint32_t changed_blocks) {
    for (const Tag& fork : kForks) {
      EXPECT_EQ(*client.size(fork), kBlocks);
      for (std::uint32_t block = 0; block < kBlocks; ++block) {
        const Tag tag = page_of(fork, block);
        const std::byte value = (block < changed_blocks ? changed : flushed)(number_of(tag));
        EXPECT_TRUE(is_filled(client.get_shared(tag)->data(), value)) << tag;
      }
    }
  }

  // Reads the files through a pool that has nothing cached.
  void expect_stored_pages(std::uint32_t changed_blocks) {
    const FileStorage files = *FileStorage::open(relations.c_str(), kPageSize);
    Placed<BufferPool> fresh(kPool);
    BufferPool::Client client = *fresh->attach(files);
    expect_pages(client, changed_blocks);
  }

  static void expect_log(Slru::Client& client, bool with_change) {
    for (const std::uint64_t page : kLogPages) {
      const std::byte value = (with_change && page == kDirtyLogPage ? changed : flushed)(page);
      EXPECT_TRUE(is_filled(client.read_shared(page)->data(), value)) << page;
    }
  }

  const std::string relations = home + "/relations", slru = home + "/slru",
                    subtrans = home + "/subtrans";
};

INSTANTIATE_TEST_SUITE_P(Of, Sample,
                         testing::Values(Way{"0.1.0", Reach::open}, Way{"0.1.0", Reach::place},
                                         Way{"0.2.0", Reach::open}, Way{"0.2.0", Reach::place},
                                         Way{"0.2.0", Reach::place_in_a_copy}),
                         name_of);

TEST_P(Sample, TheTableHasItsEntriesAndTakesMore) {
  Entries stored;
  for (std::uint32_t i = 0; i < kTable.capacity; ++i) {
    if (!is_erased(i)) {
      stored.push_back({key(i), static_cast<BufferId>(i)});
    }
  }
  expect_working_table(segment, reach<Table>("table", kTable), kTable, stored);
}

TEST_P(Sample, ThePoolKeepsItsDirtyPagesAndWritesThem) {
  {
    const FileStorage files = *FileStorage::open(relations.c_str(), kPageSize);
    const BufferPool pool = reach<BufferPool>("pool", kPool);
    EXPECT_EQ(pool.config(), kPool);
    EXPECT_EQ(pool.stats().dirty, std::size(kForks) * kDirtyBlocks);
    BufferPool::Client client = *pool.attach(files);
    expect_pages(client, kDirtyBlocks);
    EXPECT_TRUE(client.get_exclusive(kForks[0]).ok());  // The hot page.
    EXPECT_EQ(client.flush(), Status::ok);
    EXPECT_EQ(pool.stats().dirty, 0U);
  }
  expect_stored_pages(kDirtyBlocks);
}

TEST_P(Sample, ThePoolIsStaleOnlyOnceAnotherHasChangedItsFiles) {
  expect_stored_pages(0);
  const FileStorage files = *FileStorage::open(relations.c_str(), kPageSize);
  const BufferPool pool = reach<BufferPool>("pool", kPool);
  EXPECT_EQ(pool.attach(files).status(), Status::ok);
  ASSERT_EQ(Placed<BufferPool>(kPool)->attach(files)->drop(Range::fork(kForks[0])), Status::ok);
  EXPECT_EQ(pool.attach(files).status(), Status::stale);
}

TEST_P(Sample, SoIsOneThatHasNotAttachedSinceTheUpgrade) {
  const FileStorage files = *FileStorage::open(relations.c_str(), kPageSize);
  ASSERT_EQ(Placed<BufferPool>(kPool)->attach(files)->drop(Range::fork(kForks[0])), Status::ok);
  EXPECT_EQ(reach<BufferPool>("pool", kPool).attach(files).status(), Status::stale);
}

TEST_P(Sample, TheStorageDirectoryOpensAlone) { expect_stored_pages(0); }

TEST_P(Sample, TheSlruKeepsItsDirtyPageAndItsLsn) {
  std::uint64_t durable = 0;
  const auto flush_log = [](void* context, std::uint64_t lsn) {
    *static_cast<std::uint64_t*>(context) = lsn;
    return 0;
  };
  Slru::Client client =
      *reach<Slru>("slru", {slru.c_str(), 8, kPageSize}).attach(flush_log, &durable);
  expect_log(client, true);
  EXPECT_EQ(client.flush(), Status::ok);
  EXPECT_EQ(client.stats().writes, 1U);
  EXPECT_EQ(durable, kDirtyLsn);
}

TEST_P(Sample, TheSlruDirectoryOpensAlone) {
  Placed<Slru> fresh({slru.c_str(), 8, kPageSize});
  Slru::Client client = *fresh->attach();
  expect_log(client, false);
}

TEST_P(Sample, TransactionsGoOnFromTheLastXid) {
  const SubtransMap parents = reach<SubtransMap>("subtrans", {subtrans.c_str(), 8});
  EXPECT_EQ(*parents.attach()->topmost(kInnermostXid, kFirstXid), kTopXid);

  const ProcArray procs = reach<ProcArray>("procs", kProcs);
  EXPECT_EQ(procs.config().max_xid_age, kProcs.max_xid_age);
  ProcArray::Client backend = *procs.join(&parents);
  Snapshot snapshot;
  ASSERT_EQ(backend.begin(), Status::ok);
  ASSERT_EQ(backend.take_snapshot(snapshot), Status::ok);
  EXPECT_FALSE(*backend.is_running(snapshot, kInnermostXid));
  EXPECT_EQ(*backend.assign_xid(), kInnermostXid + 1);
}

TEST_P(Sample, TheHazardDomainAndTheScalableLockTakeClients) {
  int reclaimed = 0;
  const auto reclaim = [](void* context, std::uint64_t) { ++*static_cast<int*>(context); };
  HazardDomain::Client client = *reach<HazardDomain>("hazards", {3}).attach(reclaim, &reclaimed);
  EXPECT_EQ(client.retire(1), Status::ok);
  client.collect();
  EXPECT_EQ(reclaimed, 1);
  EXPECT_TRUE(reach<ScalableLWLock>("lock", {3}).attach()->try_lock());
}

TEST_P(Sample, TheHeapKeepsItsBlocksAndLocksStayHeld) {
  const Heap heap = reach<Heap>("heap", kHeap);
  Root& root = *reinterpret_cast<Root*>(segment.region("root", sizeof(Root))->data());
  EXPECT_EQ(heap.stats().blocks, 4U);
  root.numbers->push_back(11);
  EXPECT_TRUE(std::ranges::equal(*root.numbers, std::vector{2, 3, 5, 7, 11}));

  auto* small = static_cast<std::byte*>(heap.address_of(root.small_block));
  auto* large = static_cast<std::byte*>(heap.address_of(root.large_block));
  EXPECT_TRUE(is_filled({small, 100}, std::byte{'s'}) && is_filled({large, 5000}, std::byte{'l'}));
  heap.deallocate(small);
  heap.deallocate(large);
  EXPECT_EQ(heap.stats().blocks, 2U);
  EXPECT_EQ(heap.check(), Status::ok);

  EXPECT_FALSE(root.read_locked.try_lock() || root.write_locked.try_lock_shared());
  EXPECT_TRUE(std::shared_lock(root.read_locked, std::try_to_lock).owns_lock());
  EXPECT_EQ(root.write_locked.wait_for_variable(root.progress, 0), 42U);
}

TEST_P(Sample, AnotherConfigStillMismatches) {
  Table::Config table = kTable;
  ++table.seed;
  EXPECT_EQ(segment.place<Table>("table", table).status(), Status::region_mismatch);
  BufferPool::Config pool = kPool;
  ++pool.hot_after;
  EXPECT_EQ(segment.place<BufferPool>("pool", pool).status(), Status::region_mismatch);
  EXPECT_EQ(segment.place<ScalableLWLock>("hazards", {3}).status(), Status::region_mismatch);
}

TEST(Copied, AnSlruKnowsThatItHasMoved) {
  const bench::TempDirectory directory;
  copy_sample({"0.2.0", Reach::place_in_a_copy}, directory.c_str());
  const Segment segment = *Segment::open(SegmentName::file((directory / "segment").c_str()));
  EXPECT_EQ(segment.find<Slru>("slru")->attach().status(), Status::moved);
}

}  // namespace
}  // namespace bufmap::test::sample
