// Writes a sample of every stored format into sample::kHome, which must not exist.
//
// Each release's folder holds what this program wrote when linked with that release. Its result
// files came from that release's `bufmap-bench`, and give their own arguments. `reviewed.json` is
// what its `patch.py --checksums` printed for the made-up tree of tests/postgres/test_patch.py.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <new>

#include "sample.hpp"

namespace bufmap::test::sample {
namespace {

void require(Status status) {
  if (status != Status::ok) {
    std::fprintf(stderr, "write_sample: %s\n", message(status));
    std::abort();
  }
}

void write_table(Segment& segment) {
  Table::Client table = *segment.place<Table>("table", kTable)->attach();
  for (std::uint32_t i = 0; i < kTable.capacity; ++i) {
    require(table.insert(key(i), static_cast<BufferId>(i)).status());
  }
  for (std::uint32_t i = 0; i < kTable.capacity; ++i) {
    if (is_erased(i)) {
      table.erase(key(i));
    }
  }
}

void write_pool(Segment& segment) {
  const FileStorage files = *FileStorage::open("relations", kPageSize);
  BufferPool::Client pool = *segment.place<BufferPool>("pool", kPool)->attach(files);
  for (const Tag& fork : kForks) {
    for (std::uint32_t block = 0; block < kBlocks; ++block) {
      BufferPool::Page page = *pool.extend(fork);
      std::ranges::fill(page.modify(), flushed(number_of(page.tag())));
    }
  }
  require(pool.flush());

  std::vector<BufferPool::Page> pinned;  // So that none is evicted, and thereby written.
  for (const Tag& fork : kForks) {
    for (std::uint32_t block = 0; block < kDirtyBlocks; ++block) {
      BufferPool::Page& page = pinned.emplace_back(*pool.get_exclusive(page_of(fork, block)));
      std::ranges::fill(page.modify(), changed(number_of(page.tag())));
      page.unlock();
    }
  }
  pinned.clear();
  for (int read = 0; read < 10; ++read) {  // One dirty page becomes hot.
    require(pool.get_shared(kForks[0]).status());
  }
}

void write_log(Segment& segment) {
  const auto flush_log = [](void*, std::uint64_t) { return 0; };
  Slru::Client log = *segment.place<Slru>("slru", {"slru", 8, kPageSize})->attach(flush_log);
  for (const std::uint64_t page : kLogPages) {
    std::ranges::fill(log.zero(page)->data(), flushed(page));
  }
  require(log.flush());
  Slru::ExclusivePage page = *log.read_exclusive(kDirtyLogPage);
  std::ranges::fill(page.data(), changed(kDirtyLogPage));
  page.mark_dirty(kDirtyLsn);
}

void write_transactions(Segment& segment) {
  const SubtransMap parents = *segment.place<SubtransMap>("subtrans", {"subtrans", 8});
  ProcArray::Client backend = *segment.place<ProcArray>("procs", kProcs)->join(&parents);
  require(backend.begin());
  require(backend.begin_sub());
  require(backend.begin_sub());
  require(backend.assign_xid().status());
  require(backend.commit());
}

void write_root(Segment& segment) {
  const Heap heap = *segment.place<Heap>("heap", kHeap);
  Root& root = *new (segment.region("root", sizeof(Root))->data()) Root();
  root.small_block = heap.offset_of(*heap.allocate(100));
  root.large_block = heap.offset_of(*heap.allocate(5000));
  std::memset(heap.address_of(root.small_block), 's', 100);
  std::memset(heap.address_of(root.large_block), 'l', 5000);
  root.numbers = new (*heap.allocate(sizeof(Numbers))) Numbers({2, 3, 5, 7}, heap);
  root.read_locked.lock_shared();
  root.write_locked.lock();
  root.write_locked.update_variable(root.progress, 42);
}

void write_all() {
  Segment segment = *Segment::create(SegmentName::file("segment"), {176 << 10, 12});
  write_table(segment);
  write_pool(segment);
  write_log(segment);
  write_transactions(segment);
  require(segment.place<HazardDomain>("hazards", {3}).status());
  ScalableLWLock::Client lock = *segment.place<ScalableLWLock>("lock", {3})->attach();
  lock.lock_shared();
  lock.unlock_shared();
  write_root(segment);
}

void age_table(Segment& segment) {
  Table::Client table = *segment.place<Table>("table", aged::kTable)->attach();
  for (std::uint32_t first = 0; first <= aged::kFirstEntry; first += aged::kEntries) {
    for (std::uint32_t i = 0; i < aged::kEntries; ++i) {
      // The stride has no factor in common with kEntries, and differs for each generation.
      const std::uint32_t entry = first + i * (first / 100 + 7) % aged::kEntries;
      if (first != 0) {
        table.erase(aged::key(entry - aged::kEntries));
      }
      require(table.insert(aged::key(entry), aged::id(entry)).status());
    }
  }
}

void age_pool(Segment& segment) {
  aged::Disk disk;
  BufferPool::Client pool =
      *segment.place<BufferPool>("pool", aged::kPool)->attach(make_storage(disk));
  PoolHooks hooks{};
  hooks.flush_log = [](void*, std::uint64_t) { return 0; };
  require(pool.set_hooks(hooks));
  require(pool.resize(aged::kBuffersInUse));
  for (std::uint32_t block = 0; block < aged::kBlocks; ++block) {
    for (const std::uint32_t read : {block, block / 2, block / 16}) {
      require(pool.get_shared(page_of(aged::kFork, read)).status());
    }
  }
  std::vector<BufferPool::Page> pinned(aged::kDirtyBlocks);
  require(pool.get_range(aged::kFork, pinned));
  for (BufferPool::Page& page : pinned) {
    page.lock();
    std::ranges::fill(page.modify(), changed(page.tag().block));
    page.set_log_position(aged::log_position(page.tag().block));
  }
}

void write_aged() {
  Segment segment = *Segment::create(SegmentName::file("aged.segment"), aged::segment_config());
  age_table(segment);
  age_pool(segment);
}

}  // namespace
}  // namespace bufmap::test::sample

int main() {
  using bufmap::test::sample::kHome;
  std::error_code error;
  if (!std::filesystem::create_directory(kHome, error) || chdir(kHome) != 0) {
    std::fprintf(stderr, "write_sample: cannot make %s; remove it if it exists\n", kHome);
    return 1;
  }
  bufmap::test::sample::write_all();
  bufmap::test::sample::write_aged();
}
