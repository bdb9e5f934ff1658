// The constants, defaults and type properties of the released C++ API.
#pragma once

#include <bufmap/allocator.hpp>
#include <bufmap/hazard.hpp>
#include <bufmap/heap.hpp>
#include <bufmap/held_locks.hpp>
#include <bufmap/lock_mode.hpp>
#include <bufmap/lwlock.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/offset_ptr.hpp>
#include <bufmap/pool.hpp>
#include <bufmap/pool_io.hpp>
#include <bufmap/procarray.hpp>
#include <bufmap/process.hpp>
#include <bufmap/read_stream.hpp>
#include <bufmap/scalable_lwlock.hpp>
#include <bufmap/segment.hpp>
#include <bufmap/slru.hpp>
#include <bufmap/status.hpp>
#include <bufmap/storage.hpp>
#include <bufmap/subtrans.hpp>
#include <bufmap/table.hpp>
#include <bufmap/tag.hpp>
#include <bufmap/xid.hpp>

#include <concepts>
#include <iterator>
#include <type_traits>

namespace bufmap::released {

using std::same_as;

static_assert(Status::ok == Status{0});
static_assert(Status::null_argument == Status{-2});
static_assert(Status::short_memory == Status{-3});
static_assert(Status::misaligned == Status{-4});
static_assert(Status::foreign_memory == Status{-5});
static_assert(Status::layout_version == Status{-6});
static_assert(Status::corrupt == Status{-7});
static_assert(Status::size_overflow == Status{-8});
static_assert(Status::bad_capacity == Status{-9});
static_assert(Status::bad_max_clients == Status{-10});
static_assert(Status::too_many_clients == Status{-11});
static_assert(Status::bad_option == Status{-12});
static_assert(Status::out_of_memory == Status{-13});
static_assert(Status::system == Status{-14});
static_assert(Status::permission == Status{-15});
static_assert(Status::short_buffer == Status{-16});
static_assert(Status::negative_id == Status{-20});
static_assert(Status::table_full == Status{-21});
static_assert(Status::bad_range == Status{-22});
static_assert(Status::too_many_guards == Status{-25});
static_assert(Status::bad_handle == Status{-26});
static_assert(Status::bad_name == Status{-30});
static_assert(Status::exists == Status{-31});
static_assert(Status::not_found == Status{-32});
static_assert(Status::half_built == Status{-33});
static_assert(Status::truncated == Status{-34});
static_assert(Status::no_space == Status{-35});
static_assert(Status::no_huge_pages == Status{-36});
static_assert(Status::segment_full == Status{-37});
static_assert(Status::bad_alignment == Status{-38});
static_assert(Status::region_mismatch == Status{-39});
static_assert(Status::too_many_regions == Status{-40});
static_assert(Status::numa_unavailable == Status{-45});
static_assert(Status::bad_layout == Status{-46});
static_assert(Status::bad_node == Status{-47});
static_assert(Status::too_many_locks == Status{-50});
static_assert(Status::read_failed == Status{-55});
static_assert(Status::short_read == Status{-56});
static_assert(Status::write_failed == Status{-57});
static_assert(Status::sync_failed == Status{-58});
static_assert(Status::log_flush_failed == Status{-59});
static_assert(Status::bad_page_size == Status{-60});
static_assert(Status::no_such_page == Status{-61});
static_assert(Status::file_format == Status{-62});
static_assert(Status::writes_lost == Status{-63});
static_assert(Status::lock_state == Status{-64});
static_assert(Status::all_pinned == Status{-65});
static_assert(Status::page_pinned == Status{-66});
static_assert(Status::too_many_pins == Status{-67});
static_assert(Status::relation_full == Status{-68});
static_assert(Status::client_died == Status{-69});
static_assert(Status::bad_banks == Status{-70});
static_assert(Status::page_not_held == Status{-71});
static_assert(Status::in_transaction == Status{-75});
static_assert(Status::no_transaction == Status{-76});
static_assert(Status::bad_xid == Status{-77});
static_assert(Status::xid_wraparound == Status{-78});
static_assert(Status::no_parent_map == Status{-79});
static_assert(Status::inherited == Status{-17});
static_assert(Status::busy == Status{-18});
static_assert(Status::bad_process == Status{-19});
static_assert(Status::in_use == Status{-80});
static_assert(Status::read_only == Status{-81});
static_assert(Status::stale == Status{-82});
static_assert(Status::moved == Status{-83});
static_assert(Status::no_direct_io == Status{-84});
static_assert(Status::uring_unavailable == Status{-85});
static_assert(Status::timed_out == Status{-90});
static_assert(Status::page_changed == Status{-91});
static_assert(Status::not_cached == Status{-92});
static_assert(Status::bad_page == Status{-93});
static_assert(Status::missing_hook == Status{-94});

static_assert(kAlignment == 128 && kNoXid == 0 && kFirstXid == 3);
static_assert(Table::kMaxCapacity == 3 << 27 && Table::kMaxClients == 1 << 18);
static_assert(HazardDomain::kMaxClients == 1 << 18 && HazardDomain::kGuardsPerClient == 8 &&
              HazardDomain::kGarbagePerClient == 64);
static_assert(Heap::kMaxCapacity == 1ULL << 40 && Heap::kMaxAlignment == 4096 &&
              Heap::kLeakBytes == 16384);
static_assert(HeldLocks::kMaxLocks == 200 && ScalableLWLock::kMaxClients == 1 << 18);
static_assert(BufferPool::kMaxPins == 1 << 21 && BufferPool::kMaxHotAfter == 1023 &&
              BufferPool::kNeverHot == UINT32_MAX);
static_assert(BufferPool::ReadStream::kMaxDepth == 64);
static_assert(ProcArray::kMaxClients == 1 << 18 && ProcArray::kMaxCachedSubxids == 255 &&
              ProcArray::kMaxXidAge == (1ULL << 31) - 1024);
static_assert(Slru::kMaxBuffers == 1 << 20 && Slru::kMaxPage == UINT64_MAX - 1 &&
              Slru::kBankBuffers == 8 && Slru::kSegmentPages == 32);

static_assert(LockMode::none == LockMode{0} && LockMode::shared == LockMode{1} &&
              LockMode::exclusive == LockMode{2});
static_assert(HugePages::off == HugePages{BUFMAP_HUGE_PAGES_OFF} &&
              HugePages::tried == HugePages{1} && HugePages::required == HugePages{2});
static_assert(SegmentName::Kind::posix == SegmentName::Kind{1} &&
              SegmentName::Kind::file == SegmentName::Kind{2});
static_assert(ProcArray::Flags::none == ProcArray::Flags{0} &&
              ProcArray::Flags::vacuum == ProcArray::Flags{1});

static_assert(same_as<Tag, bufmap_tag> && same_as<BufferId, std::int32_t> &&
              same_as<Xid, std::uint64_t> && same_as<Memory, std::span<std::byte>> &&
              same_as<Region, bufmap_region> && same_as<Storage, bufmap_storage>);
static_assert(same_as<Table::Stats, bufmap_table_stats> &&
              same_as<Heap::Stats, bufmap_heap_stats> &&
              same_as<Segment::Stats, bufmap_segment_stats> &&
              same_as<BufferPool::Stats, bufmap_pool_stats> &&
              same_as<Slru::Stats, bufmap_slru_stats>);
static_assert(same_as<BufferPool::Counters, bufmap_pool_counters> &&
              same_as<BufferPool::CachedPage, bufmap_cached_page> &&
              same_as<PoolHooks, bufmap_pool_hooks> &&
              same_as<StorageExtensions, bufmap_storage_extensions>);
static_assert(same_as<HazardDomain::Object, std::uint64_t> &&
              same_as<HazardDomain::Reclaimer, void (*)(void*, std::uint64_t)> &&
              same_as<Slru::LogHook, int (*)(void*, std::uint64_t)>);
static_assert(same_as<Allocator<int>::value_type, int> &&
              same_as<Allocator<int>::pointer, OffsetPtr<int>> &&
              same_as<OffsetPtr<const int>::element_type, const int> &&
              same_as<std::iterator_traits<OffsetPtr<const int>>::value_type, int> &&
              std::random_access_iterator<OffsetPtr<int>>);

// Users keep these in shared memory.
static_assert(sizeof(LWLock) == 16 && alignof(LWLock) == 8 && sizeof(LWLock::Variable) == 8 &&
              sizeof(OffsetPtr<int>) == 8 && sizeof(Allocator<int>) == 8);
static_assert(std::is_trivially_destructible_v<HeldLocks>);

template <class... T>
constexpr bool kAreHandles = ((Placeable<T> && std::copyable<T>)&&...);
static_assert(kAreHandles<Table, HazardDomain, Heap, ScalableLWLock, BufferPool, ProcArray, Slru,
                          SubtransMap>);

template <class... T>
constexpr bool kAreMovable = ((std::movable<T> && std::is_nothrow_move_constructible_v<T>)&&...);
static_assert(kAreMovable<Segment, FileStorage, Snapshot, Table::Client, HazardDomain::Client,
                          HazardDomain::Guard, ScalableLWLock::Client, BufferPool::Client,
                          BufferPool::Page, ProcArray::Client, Slru::Client, Slru::SharedPage,
                          Slru::ExclusivePage, SubtransMap::Client, BufferPool::View,
                          BufferPool::Checkpoint, BufferPool::ReadStream>);

// Each Config keeps the names, the order and the defaults of its fields.
static_assert(Table::Config{1, 2, 3} == Table::Config{.capacity = 1, .max_clients = 2, .seed = 3});
static_assert(Table::Config{} == Table::Config{0, 0, 0});
static_assert(HazardDomain::Config{1} == HazardDomain::Config{.max_clients = 1});
static_assert(ScalableLWLock::Config{1} == ScalableLWLock::Config{.max_clients = 1});
static_assert(Heap::Config{1} == Heap::Config{.capacity = 1});
static_assert(BufferPool::Config{1, 2, 3, 4, 5} ==
              BufferPool::Config{
                  .buffers = 1, .max_clients = 2, .page_size = 3, .hot_after = 4, .seed = 5});
static_assert(BufferPool::Config{} == BufferPool::Config{0, 0, 8192, 0, 0});

constexpr ProcArray::Config kProcs{1, 2, 3, 4}, kUsualProcs;
static_assert(kProcs.max_clients == 1 && kProcs.first_xid == 2 && kProcs.cached_subxids == 3 &&
              kProcs.max_xid_age == 4);
static_assert(kUsualProcs.first_xid == 3 && kUsualProcs.cached_subxids == 64 &&
              kUsualProcs.max_xid_age == ProcArray::kMaxXidAge);

constexpr Slru::Config kSlru{"d", 1, 2, true}, kUsualSlru;
static_assert(*kSlru.directory == 'd' && kSlru.buffers == 1 && kSlru.page_size == 2 &&
              kSlru.scratch && kUsualSlru.page_size == 8192 && !kUsualSlru.scratch);

constexpr SubtransMap::Config kSubtrans{"d", 1};
static_assert(*kSubtrans.directory == 'd' && kSubtrans.buffers == 1);

constexpr FileStorageOptions kFiles{1, true, false}, kUsualFiles;
static_assert(kFiles.open_files == 1 && kFiles.direct_io && !kFiles.read_only &&
              kUsualFiles.open_files == 64 && !kUsualFiles.direct_io && !kUsualFiles.read_only);

constexpr Segment::Config kSegment{1, 2};
static_assert(kSegment.capacity == 1 && kSegment.max_regions == 2 &&
              Segment::Config{}.max_regions == 64);

constexpr SegmentOptions kOptions{HugePages::tried, 0640, true, false, std::chrono::seconds(1)};
static_assert(kOptions.huge_pages == HugePages::tried && kOptions.permissions == 0640 &&
              kOptions.read_only && !kOptions.first_touch && kOptions.timeout.count() == 1000);
constexpr SegmentOptions kUsualOptions;
static_assert(kUsualOptions.huge_pages == HugePages{0} && kUsualOptions.permissions == 0600 &&
              !kUsualOptions.read_only && !kUsualOptions.first_touch &&
              kUsualOptions.timeout == std::chrono::seconds(10));

constexpr Tag kTag{.tablespace = 1, .database = 2, .relation = 3, .fork = 4, .block = 5};
static_assert(kTag == Tag{1, 2, 3, 4, 5});
static_assert(Range::database(2).contains(kTag) && Range::relation(kTag).valid() &&
              Range::fork(kTag).fields().scope == BUFMAP_SCOPE_FORK &&
              Range::blocks(kTag).contains(kTag) && !Range::blocks(kTag, 4).valid() &&
              !Range(bufmap_range{}).valid());
static_assert(widen_xid(5, 1ULL << 32) == (1ULL << 32) + 5);

}  // namespace bufmap::released
