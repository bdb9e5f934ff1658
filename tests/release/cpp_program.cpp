// With cpp_pool.cpp, this calls every function of the released C++ API. It works in the current
// directory, which is empty.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "check.h"
#include "constants.hpp"

namespace {

using namespace bufmap;
using namespace std::chrono_literals;

constexpr std::uint32_t kPage = 512;

alignas(kAlignment) std::byte room[1 << 20];

// Reaches a structure in each of the four ways, and returns the one in the segment.
template <Placeable T>
T place_every_way(Segment& segment, const char* name, const typename T::Config& in_room,
                  const typename T::Config& in_segment) {
  const Memory memory(room, *T::bytes(in_room));
  OK(T::create(memory, in_room).status());
  OK(T::open(memory).status());
  OK(segment.place<T>(name, in_segment).status());
  OK(segment.find<T>(name).status());
  return *segment.place<T>(name, in_segment);
}

template <Placeable T>
T place_every_way(Segment& segment, const char* name, const typename T::Config& config) {
  return place_every_way<T>(segment, name, config, config);
}

void use_results() {
  Result<Tag> tag = Tag{1, 2, 3, 0, 4};
  const Result<Tag> failed = Status::corrupt;
  CHECK(tag && tag.ok() && tag->block == 4 && (*tag).fork == 0 && std::as_const(tag)->fork == 0);
  CHECK(!failed && failed.status() == Status::corrupt);
  CHECK(std::strcmp(message(Status::corrupt), message(Status::exists)) != 0);
}

// A user's own structure. The segment compares its Config, which has padding.
struct Counter {
  struct Config {
    char start;
    std::size_t size;
    friend bool operator==(const Config&, const Config&) = default;
  };
  static Result<std::size_t> bytes(const Config& config) { return config.size; }
  static Result<Counter> create(Memory memory, const Config& config) {
    memory[0] = static_cast<std::byte>(config.start);
    return open(memory);
  }
  static Result<Counter> open(Memory memory) { return Counter{memory.data()}; }

  std::byte* value;
};

void use_segments() {
  const SegmentName name = SegmentName::file("segment");
  CHECK(name.kind == SegmentName::Kind::file && *SegmentName::posix("p").text == 'p');
  Segment first = *Segment::create(name, {4096, 8}, {.timeout = 1s});
  OK(first.region("zeros", 8).status());
  OK(first
         .region("marked", 8,
                 [](Memory memory) {
                   memory[0] = std::byte{1};
                   return Status::ok;
                 })
         .status());
  CHECK(*first.place<Counter>("counter", {5, 8})->value == std::byte{5});
  CHECK(first.place<Counter>("counter", {6, 8}).status() == Status::region_mismatch);

  const Segment second = *Segment::open(name, {.read_only = true});
  std::array<Region, 3> regions{};
  CHECK((*second.find("marked"))[0] == std::byte{1} && *second.list(regions) == 3);
  CHECK(second.stats()->bytes == second.memory().size());
  CHECK(Segment::create_or_open(name, {4096, 8})->stats()->created == 0);
  OK(Segment::remove(name));

  const Memory memory(room, *Segment::bytes({4096}));
  OK(Segment::create(memory, {4096}).status());
  OK(Segment::open(memory).status());
}

void use_heap(Segment& segment) {
  const Heap heap = place_every_way<Heap>(segment, "heap", {65536});
  void* block = *heap.allocate(100, 64);
  CHECK(heap.address_of(heap.offset_of(block)) == block && heap.stats().blocks == 1);
  heap.deallocate(block);
  heap.deallocate(*heap.allocate(1));
  OK(heap.check());

  const Allocator<int> allocator(heap);
  CHECK(Allocator<char>(allocator) == allocator && allocator.heap() == heap);
  allocator.deallocate(allocator.allocate(3), 3);
  std::vector<int, Allocator<int>> numbers({1, 2, 3}, allocator);
  OffsetPtr<int> at = OffsetPtr<int>::pointer_to(numbers[0]);
  CHECK(*++at == 2 && *at++ == 2 && *--at == 2 && *at-- == 2 && *(at += 2) == 3);
  CHECK(*(at -= 1) == 2 && *(at + 1) == 3 && *(1 + at) == 3 && (at - 1).get() == numbers.data());
  CHECK(OffsetPtr<int>(OffsetPtr<void>(at)) == at && OffsetPtr<int>() == nullptr);
}

void use_table(Segment& segment) {
  const Table table = place_every_way<Table>(segment, "table", {16, 2, 7});
  Table::Client client = *table.attach();
  const Tag tags[] = {{1, 2, 3, 0, 4}, {1, 2, 3, 0, 5}};
  BufferId buffers[2], sum = 0;
  CHECK(*client.insert(tags[0], 10) == std::nullopt && *client.insert(tags[0], 11) == 10);
  OK(client.lookup_batch(tags, buffers));
  CHECK(client.lookup(tags[0]) == 10 && buffers[0] == 10 && buffers[1] == BUFMAP_NONE);
  OK(client.lookup_hint_batch(std::span(tags).first(1), buffers));
  CHECK(buffers[0] == 10 && std::as_const(client).lookup_hint(tags[0]) == 10);
  CHECK(*client.replace(tags[0], 10, 12) == 10 && *client.replace(tags[0], 10, 13) == 12);
  CHECK(*client.replace(tags[0], 12, 10) == 12);
  OK(client.insert(tags[1], 20).status());
  client.visit([&](const Tag&, BufferId buffer) { sum += buffer; });
  client.visit([&](const Tag&, BufferId) { return ++sum == 0; });
  CHECK(sum == 31 && table.stats().size == 2 && table.config().seed == 7);
  CHECK(*client.erase_range(Range::blocks(tags[1])) == 1);
  CHECK(!client.erase_if(tags[0], 11) && client.erase(tags[0]) == 10);
  const char* problem = nullptr;
  CHECK(table.check() == Status::ok && table.check(&problem) == Status::ok && table.recover() == 0);
}

void use_hazards(Segment& segment) {
  const HazardDomain domain = place_every_way<HazardDomain>(segment, "hazards", {2});
  std::uint64_t reclaimed = 0;
  const auto reclaim = [](void* sum, std::uint64_t object) {
    *static_cast<std::uint64_t*>(sum) += object;
  };
  HazardDomain::Client client = *domain.attach(reclaim, &reclaimed);
  HazardDomain::Guard guard = *client.acquire_guard();
  const std::atomic<HazardDomain::Object> source = 5;
  guard.set(6);
  CHECK(guard.protect([&] { return source.load(); }) == 5 && guard.protect(source) == 5);
  OK(client.retire(5));
  client.collect();
  CHECK(domain.retired() == 1 && domain.config().max_clients == 2);
  guard.reset();
  client.collect();
  CHECK(reclaimed == 5 && *domain.recover(reclaim, &reclaimed) == 0);
}

// What the two locks have in common.
void use_as_mutex(auto& lock) {
  const auto soon = std::chrono::steady_clock::now() + 1s;
  CHECK(std::unique_lock(lock).owns_lock());
  CHECK(std::shared_lock(lock).owns_lock());
  CHECK(std::unique_lock(lock, std::try_to_lock).owns_lock());
  CHECK(std::shared_lock(lock, std::try_to_lock).owns_lock());
  CHECK(std::unique_lock(lock, 1ms).owns_lock());
  CHECK(std::shared_lock(lock, 0.5s).owns_lock());
  CHECK(std::unique_lock(lock, soon).owns_lock());
  CHECK(std::shared_lock(lock, soon).owns_lock());
  lock.lock();
  lock.downgrade();
  lock.unlock_shared();
}

void use_locks(Segment& segment) {
  LWLock lock;
  LWLock::Variable variable;
  use_as_mutex(lock);
  CHECK(lock.lock_shared_or_wait());
  lock.unlock_shared();
  CHECK(lock.wait_for_variable(variable, 0) == std::nullopt && lock.lock_or_wait());
  lock.update_variable(variable, 3);

  HeldLocks held;
  OK(held.adopt(lock, LockMode::exclusive));
  held.downgrade(lock);
  CHECK(held.mode(lock) == LockMode::shared && variable.load() == 3);
  held.unlock(lock);
  OK(held.lock(lock, LockMode::exclusive));
  CHECK(held.size() == 1 && held.release_all() == 1);

  const ScalableLWLock scalable = place_every_way<ScalableLWLock>(segment, "lock", {2});
  ScalableLWLock::Client client = *scalable.attach();
  use_as_mutex(client);
  client.lock();
  CHECK(client.mode() == LockMode::exclusive && scalable.config().max_clients == 2);
  client.release();
  CHECK(client.mode() == LockMode::none);
}

// A host's storage of one fork, with only the five functions that it needs.
class OneFork {
 public:
  std::size_t page_size() const { return kPage; }
  Status read(const Tag& tag, std::span<std::byte> page) {
    if (tag.block >= blocks_) {
      return Status::no_such_page;
    }
    std::memcpy(page.data(), pages_[tag.block], kPage);
    return Status::ok;
  }
  Status write(const Tag& tag, std::span<const std::byte> page) {
    std::memcpy(pages_[tag.block], page.data(), kPage);
    blocks_ = std::max(blocks_, tag.block + 1);
    return Status::ok;
  }
  Result<std::uint32_t> size(const Tag&) const { return blocks_; }
  Status drop(const Range& range) {
    blocks_ = range.fields().scope == BUFMAP_SCOPE_BLOCKS ? range.fields().first.block : 0;
    return Status::ok;
  }
  Status sync() { return Status::ok; }

 private:
  std::byte pages_[8][kPage] = {};
  std::uint32_t blocks_ = 0;
};
static_assert(StorageBackend<OneFork>);

void use_pool(Segment& segment, const char* name, const Storage& storage) {
  const BufferPool::Config config{4, 2, kPage};
  const BufferPool pool = place_every_way<BufferPool>(segment, name, config);
  BufferPool::Client client = *pool.attach(storage);
  Tag tag{1, 2, 3, 0, 0};
  for (std::uint32_t block = 0; block < 8; ++block) {
    BufferPool::Page page = *client.extend(tag);
    CHECK(page && page.tag().block == block && page.buffer() >= 0);
    page.modify()[0] = static_cast<std::byte>(block);
  }
  OK(client.flush());
  for (tag.block = 0; tag.block < 8; ++tag.block) {
    CHECK(client.get_shared(tag)->data()[0] == static_cast<std::byte>(tag.block));
  }
  CHECK(client.get(tag).status() == Status::no_such_page);

  tag.block = 0;
  client.get_exclusive(tag)->unlock();
  std::array<BufferPool::Page, 2> pages;
  OK(client.get_range(tag, pages));
  CHECK(std::unique_lock(pages[0]).owns_lock());
  CHECK(std::shared_lock(pages[0]).owns_lock());
  CHECK(pages[0].try_lock() && pages[1].try_lock_shared() && pool.stats().pins == 2);
  pages[0].release();
  pages[1] = {};
  OK(client.truncate(tag, 3));
  CHECK(*client.size(tag) == 3);
  OK(client.drop(Range::relation(tag)));
  CHECK(*client.size(tag) == 0 && pool.config() == config && *pool.recover() == 0);
}

void use_slru(Segment& segment) {
  const Slru::Config config{"slru", 8, kPage};
  const Slru slru = place_every_way<Slru>(segment, "slru", {"other-slru", 8}, config);
  CHECK(slru.matches(config) && slru.config().buffers == 8 && slru.attach().ok());
  Slru::Client client = *slru.attach([](void*, std::uint64_t) { return 0; }, nullptr);
  client.zero(1)->mark_dirty();
  {
    Slru::ExclusivePage page = *client.read_exclusive(1);
    page.data()[0] = std::byte{7};
    page.mark_dirty(9);
  }
  OK(client.write_back(1));
  OK(client.flush());
  CHECK(client.read_shared(1)->data()[0] == std::byte{7});
  std::byte first[1];
  OK(client.read(1, 0, first));
  CHECK(first[0] == std::byte{7} && client.recover() == Status::ok);
  OK(client.truncate(Slru::kSegmentPages));
  CHECK(client.read_shared(1).status() == Status::no_such_page && client.stats().writes == 1);
}

void use_transactions(Segment& segment) {
  const SubtransMap::Config config{"subtrans", 8};
  const SubtransMap parents =
      place_every_way<SubtransMap>(segment, "subtrans", {"other-subtrans", 8}, config);
  CHECK(parents.matches(config) && parents.config().buffers == 8);
  SubtransMap::Client map = *parents.attach();
  OK(map.set_parent(11, 10));
  CHECK(*map.parent(11) == 10 && *map.topmost(11, kFirstXid) == 10);
  OK(map.truncate(10));
  OK(map.recover());

  const ProcArray procs = place_every_way<ProcArray>(segment, "procs", {2, 100});
  ProcArray::Client writer = *procs.join(&parents), reader = *procs.join();
  CHECK(writer.index() + reader.index() == 1 && procs.config().first_xid == 100);
  OK(writer.begin());
  CHECK(*writer.assign_xid() == 100);
  OK(writer.begin_sub());
  OK(writer.commit_sub());
  OK(writer.begin_sub());
  CHECK(*writer.assign_xid() == 101);
  OK(writer.abort_sub());

  Snapshot snapshot;
  OK(reader.begin(ProcArray::Flags::none));
  OK(reader.take_snapshot(snapshot));
  OK(reader.take_snapshot(snapshot));
  OK(writer.commit());
  CHECK(snapshot.xmin() == 100 && snapshot.xmax() == 102 && snapshot.xids().size() == 1);
  CHECK(snapshot.reused() && !snapshot.overflowed() && *reader.is_running(snapshot, 100));
  reader.release_snapshots();
  OK(reader.abort());
  CHECK(procs.oldest_xmin() == 102 && procs.cached_oldest_xmin() == 102);
  CHECK(procs.oldest_xid_in_use() == 102 && procs.next_xid() == 102 && procs.recover() == 0);
  OK(procs.check());
}

}  // namespace

int main() {
  Segment segment = *Segment::anonymous({sizeof room});
  use_results();
  use_segments();
  use_heap(segment);
  use_table(segment);
  use_hazards(segment);
  use_locks(segment);
  OneFork backend;
  use_pool(segment, "own", make_storage(backend));
  const FileStorage files = *FileStorage::open("relations", kPage);
  use_pool(segment, "files", files);
  OK(FileStorage::open("usual").status());
  use_slru(segment);
  use_transactions(segment);
  CHECK(declare_dead(process_id()) == Status::bad_process);
}
