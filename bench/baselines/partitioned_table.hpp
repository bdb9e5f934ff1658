// The design that bufmap replaces: PostgreSQL's buffer table, a dynahash under partition locks.
//
// It has dynahash's shape: a directory of 256-bucket segments, at most one entry to a bucket on
// average, 40-byte chained elements that keep their hash, and free lists under spinlocks that count
// the entries. The hash's low bits choose the bucket, the partition lock and the free list.
// It departs only where that favours it: hashing and comparing are inline, not function pointers.
//
// Links are byte offsets, and 0 ends a chain. A chain is guarded by its partition's lock.
// Every operation blocks. As in PostgreSQL, the caller computes the tag's hash, once.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/stamp.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>

namespace bufmap::bench {

// A spinlock that yields where PostgreSQL's would sleep, which favours it on few cores.
class YieldingSpinlock {
 public:
  void lock() noexcept {
    for (unsigned spins = 1; held_.exchange(1, detail::acquire) != 0;) {  // Pairs with unlock().
      while (held_.load(detail::relaxed) != 0) {
        ++spins % 100 == 0 ? detail::os::yield() : detail::os::pause();
      }
    }
  }
  void unlock() noexcept { held_.store(0, detail::release); }

 private:
  detail::Atomic<std::uint32_t> held_{0};
};

// `Lock` is plain data, free when value-initialised, with the members of std::shared_mutex.
template <class Lock, class FreeListLock = YieldingSpinlock>
class PartitionedTable {
 public:
  struct Config {
    std::size_t capacity = 0;
    std::uint32_t partitions = 128;  // A power of two. PostgreSQL had 16 until 9.5.
    std::uint32_t free_lists = 32;   // A power of two. PostgreSQL had 1 until 9.6.
  };

  static Result<std::size_t> bytes(const Config& config) noexcept {
    if (config.capacity == 0 || config.capacity > std::size_t{1} << 31) {
      return Status::bad_capacity;
    }
    if (!std::has_single_bit(config.partitions) || !std::has_single_bit(config.free_lists)) {
      return Status::bad_option;
    }
    return Layout(config).end;
  }

  static Result<PartitionedTable> create(Memory memory, const Config& config) noexcept {
    const Result<std::size_t> needed = bytes(config);
    const Status status = needed ? detail::check_memory(memory, *needed) : needed.status();
    if (status != Status::ok) {
      return status;
    }
    auto* header = new (memory.data()) Header{{}, config};
    PartitionedTable table(memory.data(), config);
    table.format();
    header->stamp.seal(kFormat);
    return table;
  }

  static Result<PartitionedTable> open(Memory memory) noexcept {
    const Result<Header*> header = detail::open_header<Header>(memory, kFormat);
    if (!header) {
      return header.status();
    }
    if (memory.size() < Layout((*header)->config).end) {
      return Status::short_memory;
    }
    return PartitionedTable(memory.data(), (*header)->config);
  }

  // These take the partition's lock themselves, and answer as bufmap::Table's do.
  BUFMAP_INLINE std::optional<BufferId> lookup(const Tag& tag, std::uint64_t hash) const noexcept {
    const std::shared_lock guard(partition_lock(hash));
    return lookup_locked(tag, hash);
  }
  Result<std::optional<BufferId>> insert(const Tag& tag, std::uint64_t hash,
                                         BufferId buffer) const noexcept {
    const std::lock_guard guard(partition_lock(hash));
    return insert_locked(tag, hash, buffer);
  }
  std::optional<BufferId> erase(const Tag& tag, std::uint64_t hash) const noexcept {
    const std::lock_guard guard(partition_lock(hash));
    return erase_locked(tag, hash);
  }

  std::optional<BufferId> replace(const Tag& tag, std::uint64_t hash, BufferId expected,
                                  BufferId desired) const noexcept {
    const std::lock_guard guard(partition_lock(hash));
    const std::optional<BufferId> mapped = lookup_locked(tag, hash);
    if (mapped == expected) {
      write(at<Element>(*find(tag, hash))->buffer) = desired;
    }
    return mapped;
  }

  // Starts loading the head of the hash's chain.
  BUFMAP_INLINE void prefetch(std::uint64_t hash) const noexcept {
    detail::prefetch_for_read(bucket(hash));
  }

  // For a buffer manager that pins under the lock, and so calls the ..._locked forms.
  Lock& partition_lock(std::uint64_t hash) const noexcept {
    return at<Partition>(layout_.partitions)[hash & (config_.partitions - 1)].lock;
  }

  std::optional<BufferId> lookup_locked(const Tag& tag, std::uint64_t hash) const noexcept {
    const Link found = *find(tag, hash);
    return found == 0 ? std::nullopt : std::optional(at<Element>(found)->buffer);
  }

  Result<std::optional<BufferId>> insert_locked(const Tag& tag, std::uint64_t hash,
                                                BufferId buffer) const noexcept {
    Link* link = find(tag, hash);
    if (*link != 0) {
      return std::optional(at<Element>(*link)->buffer);
    }
    const Link fresh = allocate(hash);
    if (fresh == 0) {
      return Status::table_full;
    }
    write(*at<Element>(fresh)) = {0, static_cast<std::uint32_t>(hash), tag, buffer};
    write(*link) = fresh;
    return std::optional<BufferId>();
  }

  std::optional<BufferId> erase_locked(const Tag& tag, std::uint64_t hash) const noexcept {
    Link* link = find(tag, hash);
    const Link found = *link;
    if (found == 0) {
      return std::nullopt;
    }
    Element& element = *at<Element>(found);
    const BufferId buffer = element.buffer;
    write(*link) = element.next;
    FreeList& list = free_list(hash);
    const std::lock_guard guard(list);
    --write(list.entries);
    write(element.next) = list.head;
    write(list.head) = found;
    return buffer;
  }

  // Calls visitor(tag, buffer) for each entry, under its lock: it must not use the table.
  template <class Visitor>
  void visit(Visitor visitor) const {
    for (std::size_t i = 0; i < layout_.buckets; ++i) {
      const std::shared_lock guard(partition_lock(i));
      for (Link link = read(*bucket(i)); link != 0; link = at<Element>(link)->next) {
        const Element& element = read(*at<Element>(link));
        visitor(element.tag, element.buffer);
      }
    }
  }

  std::size_t size() const noexcept {
    std::size_t entries = 0;
    for (std::size_t i = 0; i < config_.free_lists; ++i) {
      const std::lock_guard guard(free_list(i));
      entries += read(free_list(i).entries);
    }
    return entries;
  }

 private:
  using Link = std::uint64_t;
  static constexpr detail::Format kFormat{detail::magic("dynahash"), 1};
  static constexpr std::size_t kSegmentBuckets = 256;

  struct alignas(detail::kLineBytes) Header {
    detail::Stamp stamp;
    Config config;
  };

  struct alignas(detail::kLineBytes) Partition {
    Lock lock{};
  };

  // Unpadded, as dynahash's are.
  struct FreeList : FreeListLock {
    std::size_t entries = 0;  // It counts the tags that hash here, borrowed elements too.
    Link head = 0;
  };

  struct Element {
    Link next;
    std::uint32_t hash;
    alignas(8) Tag tag;
    BufferId buffer;
  };
  static_assert(sizeof(Element) == 40);

  struct Layout {
    explicit Layout(const Config& config) noexcept
        : buckets(std::max(
              {std::bit_ceil(config.capacity), std::size_t{config.partitions}, kSegmentBuckets})),
          free_lists(after<Partition>(partitions, config.partitions)),
          directory(after<FreeList>(free_lists, config.free_lists)),
          segments(after<Link>(directory, buckets / kSegmentBuckets)),
          elements(after<Link>(segments, buckets)),
          end(after<Element>(elements, config.capacity)) {}

    template <class T>
    static std::size_t after(std::size_t start, std::size_t count) noexcept {
      return detail::align_up(start + count * sizeof(T), detail::kLineBytes);
    }

    std::size_t buckets;
    std::size_t partitions = sizeof(Header), free_lists, directory, segments, elements, end;
  };

  PartitionedTable(std::byte* base, const Config& config) noexcept
      : base_(base), config_(config), layout_(config) {}

  template <class T>
  T* at(std::size_t offset) const noexcept {
    return reinterpret_cast<T*>(base_ + offset);
  }
  template <class T>
  static const T& read(T& value) noexcept {
    detail::os::note_read(&value, sizeof value);
    return value;
  }
  template <class T>
  static T& write(T& value) noexcept {
    detail::os::note_write(&value, sizeof value);
    return value;
  }

  void format() const noexcept {
    std::uninitialized_value_construct_n(at<Partition>(layout_.partitions), config_.partitions);
    std::uninitialized_value_construct_n(at<FreeList>(layout_.free_lists), config_.free_lists);
    std::fill_n(at<Link>(layout_.segments), layout_.buckets, 0);
    for (std::size_t i = 0; i < layout_.buckets / kSegmentBuckets; ++i) {
      at<Link>(layout_.directory)[i] = layout_.segments + i * kSegmentBuckets * sizeof(Link);
    }
    for (std::size_t i = 0; i < config_.capacity; ++i) {
      FreeList& list = free_list(i * config_.free_lists / config_.capacity);
      const Link element = layout_.elements + i * sizeof(Element);
      at<Element>(element)->next = std::exchange(list.head, element);
    }
  }

  FreeList& free_list(std::uint64_t hash) const noexcept {
    return at<FreeList>(layout_.free_lists)[hash & (config_.free_lists - 1)];
  }

  Link* bucket(std::uint64_t hash) const noexcept {
    const std::size_t index = hash & (layout_.buckets - 1);
    const Link segment = read(at<Link>(layout_.directory)[index / kSegmentBuckets]);
    return at<Link>(segment) + index % kSegmentBuckets;
  }

  // The link to the tag's element, or the 0 that ends its chain.
  Link* find(const Tag& tag, std::uint64_t hash) const noexcept {
    Link* link = bucket(hash);
    while (read(*link) != 0) {
      Element& element = *at<Element>(*link);
      if (read(element.hash) == static_cast<std::uint32_t>(hash) && read(element.tag) == tag) {
        break;
      }
      link = &element.next;
    }
    return link;
  }

  // Takes an element from the hash's own list, or from the next that has any. One pass can miss
  // those that others free behind it, so leave spare capacity: PostgreSQL adds one for each
  // partition.
  Link allocate(std::uint64_t hash) const noexcept {
    for (std::uint32_t i = 0; i < config_.free_lists; ++i) {
      FreeList& list = free_list(hash + i);
      std::unique_lock guard(list);
      if (const Link element = read(list.head); element != 0) {
        write(list.head) = read(at<Element>(element)->next);
        if (i != 0) {
          guard.unlock();
          guard = std::unique_lock(free_list(hash));
        }
        ++write(free_list(hash).entries);
        return element;
      }
    }
    return 0;
  }

  std::byte* base_;
  Config config_;
  Layout layout_;
};

}  // namespace bufmap::bench
