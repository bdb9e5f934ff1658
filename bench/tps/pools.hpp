// The library's pool over other mappings and locks. It needs src/ on the include path.
#pragma once

#include "baselines/cas_lwlock.hpp"
#include "baselines/partitioned_table.hpp"
#include "baselines/spinlock_lwlock.hpp"
#include "pool/instance.hpp"

#include <bufmap/lwlock.hpp>
#include <bufmap/table.hpp>

#include <algorithm>
#include <type_traits>

namespace bufmap::bench::tps {

// The partitioned table, with the interface of BareTable and BareClient. PostgreSQL pins under
// the partition's lock; here the lock is released first, which can only favour it.
template <class Lock, std::uint32_t kFreeLists = 32>
class PartitionedMap {
  using Baseline = PartitionedTable<Lock>;
  using Key = detail::Key;

 public:
  using Config = Table::Config;

  class Client {
   public:
    Client(const PartitionedMap& map, std::uint32_t /*slot*/) : table_(map.table_) {}
    static void repair() {}
    static void leave() {}

    BUFMAP_INLINE BufferId lookup(const Key& key, std::uint64_t hash) {
      return table_.lookup(key.tag(), folded(hash)).value_or(BUFMAP_NONE);
    }
    std::int32_t insert(const Key& key, std::uint64_t hash, BufferId buffer) {
      const auto rival = table_.insert(key.tag(), folded(hash), buffer);
      return rival ? rival->value_or(BUFMAP_NONE) : static_cast<std::int32_t>(rival.status());
    }
    void erase(const Key& key, std::uint64_t hash) { table_.erase(key.tag(), folded(hash)); }
    // The benchmarks give the pool no seed.
    void replace(const Key& key, BufferId expected, BufferId desired) {
      static_cast<void>(table_.replace(key.tag(), detail::hash(key.tag()), expected, desired));
    }

   private:
    Baseline table_;
  };

  // The table follows a line for each client, which the pool borrows.
  static Result<std::size_t> bytes(const Config& config) {
    const Result<std::size_t> table = Baseline::bytes(own(config));
    return table ? Result<std::size_t>(config.max_clients * detail::kLineBytes + *table) : table;
  }
  static Result<PartitionedMap> create(Memory memory, const Config& config) {
    std::ranges::fill(memory.first(config.max_clients * detail::kLineBytes), std::byte{0});
    const Result<Baseline> table =
        Baseline::create(memory.subspan(config.max_clients * detail::kLineBytes), own(config));
    return table ? Result<PartitionedMap>(PartitionedMap(memory.data(), *table)) : table.status();
  }
  detail::Atomic<std::uint64_t>* spare_words(std::uint32_t slot) const {
    return reinterpret_cast<detail::Atomic<std::uint64_t>*>(lines_ + slot * detail::kLineBytes);
  }

  BUFMAP_INLINE void prefetch(std::uint64_t hash) const { table_.prefetch(folded(hash)); }

 private:
  // The partitioned table chooses by the low bits, and the high ones are the best.
  static std::uint64_t folded(std::uint64_t hash) { return hash ^ hash >> 32; }

  PartitionedMap(std::byte* lines, const Baseline& table) : lines_(lines), table_(table) {}

  // With a spare element for each partition, as in PostgreSQL, and one for each client.
  static typename Baseline::Config own(const Config& config) {
    typename Baseline::Config sizes;
    sizes.free_lists = kFreeLists;
    sizes.capacity = config.capacity + sizes.partitions + config.max_clients;
    return sizes;
  }

  std::byte* lines_;
  Baseline table_;
};

// A descriptor whose content lock is a `Lock` beside the pins, as in PostgreSQL before version 19.
// Its pins are only counted, in the first seat. Its reads are not, so no page becomes hot.
template <class Lock>
struct alignas(detail::kLineBytes) DescriptorWith : detail::pool::Descriptor {
  static bool is_full() { return false; }
  static bool has_room_in(std::size_t /*index*/) { return true; }
  BUFMAP_INLINE bool try_sit(std::size_t /*index*/, detail::pool::Seat /*holder*/) {
    return count(kPin), true;
  }
  BUFMAP_INLINE void leave_seat(std::size_t /*index*/) { count(-kPin); }
  static std::uint32_t reads() { return 0; }
  static void set_reads(std::uint32_t /*count*/) {}

  Lock lock;

 private:
  static constexpr int kPin = 2;  // A seat's lowest bit is the pool's shared lock.

  BUFMAP_INLINE void count(int change) {
    seats_[0].fetch_add(static_cast<detail::pool::Seat>(change), detail::seq_cst);
    detail::fence_after_modify();
  }
};

// It pins through the pool, and locks that `Lock`. It holds one page at a time.
template <class Design>
class LockingClient : public detail::pool::Client<Design> {
  using Base = detail::pool::Client<Design>;

 public:
  using Base::Base;

  BUFMAP_INLINE BUFMAP_NO_ANALYSIS Status get(const Tag& tag, LockMode mode, bufmap_page& pin) {
    const Status status = Base::template get<LockMode::none>(tag, pin);
    if (status == Status::ok) [[likely]] {
      writes_ = mode == LockMode::exclusive;
      writes_ ? lock_of(pin).lock() : lock_of(pin).lock_shared();
    }
    return status;
  }
  // The pool's writers do not take that lock, so a page is marked after its change.
  static void mark_dirty(const bufmap_page& /*pin*/) {}
  BUFMAP_INLINE BUFMAP_NO_ANALYSIS void release(bufmap_page& pin) {
    if (writes_) {
      Base::mark_dirty(pin);
    }
    writes_ ? lock_of(pin).unlock() : lock_of(pin).unlock_shared();
    Base::release(pin);
  }

 private:
  auto& lock_of(const bufmap_page& pin) { return this->session().pool.descriptor(pin.buffer).lock; }

  bool writes_ = false;
};

template <class MapType, class Lock>
struct Design {
  using Map = MapType;
  using MapClient =
      std::conditional_t<std::is_base_of_v<Table, Map>, detail::BareClient, typename Map::Client>;
  using Descriptor = DescriptorWith<Lock>;
  static constexpr bool kHasHints = std::is_base_of_v<Table, Map>;
  using Pool = detail::pool::Shared<Design>;
  using Client = LockingClient<Design>;
};

// What BufferPool is.
struct Bufmap {
  using Pool = detail::SharedPool;
  using Client = detail::PoolClient;
};

// The same with only its table replaced.
struct BufmapPartitioned {
  using Map = PartitionedMap<LWLock>;
  using MapClient = Map::Client;
  using Descriptor = detail::PoolDesign::Descriptor;
  static constexpr bool kHasHints = false;
  using Pool = detail::pool::Shared<BufmapPartitioned>;
  using Client = detail::pool::Client<BufmapPartitioned>;
};

// One lock type serves for the partitions and the contents.
template <class Lock>
using Partitioned = Design<PartitionedMap<Lock>, Lock>;

}  // namespace bufmap::bench::tps
