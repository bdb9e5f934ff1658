// The heap: pages of 1 KiB, claimed in runs that are each one large block or one slab.
//
// All the state of a run is its Extent word, which lies outside the blocks, and each change to it
// is one compare-and-swap. A stale or recurring value is thus as good as a fresh one, there is no
// ABA, and no client owns anything but the blocks and pages that it has taken.
//
//   free pages -> claimed -> large block or slab -> claimed -> free pages
//
// Invariants: a run's pages are claimed before its word is set and given back after it is cleared,
// by the one client that cleared it. A slab's word is cleared only when all its blocks are free.
//
// Everything else only speeds the search, and may be stale or lost. A lane, chosen by CPU, holds a
// current slab for each class, and hint sets name the slabs with room. Before it refuses, an
// allocation ignores both and sweeps every word.
//
// Progress: lock-free. A client holds one claimed run or one block at a time, so that is the most
// that its death loses.
#pragma once

#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/stamp.hpp>

#include "memory/extent.hpp"
#include "memory/page_map.hpp"

namespace bufmap::detail {

// The offsets of a heap's parts from its header. They follow from the capacity.
struct HeapLayout {
  static HeapLayout of(std::size_t page_count);

  bool operator==(const HeapLayout&) const = default;

  std::uint64_t pages;
  std::uint64_t lane_mask;
  std::uint64_t extent_lines_log2;
  std::uint64_t hint_set_words;
  std::uint64_t extents, heads, page_map, slab_hints, end;
};

static_assert(sizeof(HeapLayout) == 72);

// The header in shared memory. It is constant once sealed.
class alignas(kLineBytes) HeapCore {
 public:
  static constexpr Format kFormat{magic("bufmapHP"), 1};

  static Result<HeapCore*> create(Memory memory, const Heap::Config& config);
  static Result<HeapCore*> open(Memory memory);

  // Returns null if there is no room. Any `cpu` is correct, but different ones contend less.
  void* allocate(std::size_t cpu, std::size_t size, std::size_t alignment) const;
  void deallocate(void* block) const;

  std::size_t capacity() const { return layout_.pages * kHeapPageBytes; }
  std::byte* page_address(std::size_t page) const {
    return at<std::byte>(blocks_ + page * kHeapPageBytes);
  }

  struct Audit {
    Heap::Stats stats;
    bool sound;
  };
  Audit audit() const;

  Stamp stamp;

 private:
  friend struct HeapLayout;

  using CurrentSlab = Atomic<std::uint32_t>;  // A slab's first page plus one, or zero.
  struct alignas(kLineBytes) Lane {
    CurrentSlab slabs[kSizeClasses];
    PageMap::Rovers rovers;
  };
  static_assert(sizeof(Lane) == 128);
  enum Room : std::size_t { kSomeRoom, kMuchRoom, kRoomKinds };

  static constexpr std::size_t kExtentsPerLine = kLineBytes / sizeof(Word);

  template <class T>
  T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(this) + offset);
  }
  Lane& lane_of(std::size_t cpu) const {
    return at<Lane>(sizeof(HeapCore))[cpu & layout_.lane_mask];
  }
  // Neighbouring slabs often serve different CPUs, so their words lie in different lines.
  Word& extent(std::size_t page) const {
    const std::size_t line = page & (bit_at(layout_.extent_lines_log2) - 1);
    return at<Word>(layout_.extents)[line * kExtentsPerLine + (page >> layout_.extent_lines_log2)];
  }
  // For a page in which a block starts, this is its distance from the first page of its run.
  Atomic<std::uint8_t>& head(std::size_t page) const {
    return at<Atomic<std::uint8_t>>(layout_.heads)[page];
  }
  PageMap page_map() const { return {at<Word>(layout_.page_map), layout_.pages}; }
  HintSet slabs_with(Room room, std::size_t size_class) const {
    const std::size_t set = size_class * kRoomKinds + room;
    return {at<Word>(layout_.slab_hints) + set * layout_.hint_set_words, layout_.pages};
  }

  void* take_block(std::size_t page, std::size_t size_class, std::uint64_t flags) const;
  void* allocate_small(Lane& lane, std::size_t size_class) const;
  void* allocate_large(Lane& lane, PageMap::Request request) const;
  void* take_hinted(CurrentSlab& current, std::size_t size_class, Room room) const;
  void* take_new_slab(Lane& lane, std::size_t shape, Effort effort) const;
  void* take_swept(CurrentSlab& current, std::size_t size_class) const;
  template <class Visit>
  void sweep(Visit visit) const;
  void make_current(CurrentSlab& current, std::size_t page, std::size_t size_class) const;
  void stop_using(std::size_t page, std::size_t size_class) const;
  bool try_update(std::size_t page, Extent& seen, Extent next) const;
  void advertise(std::size_t page, Extent slab) const;

  std::uint64_t blocks_;  // The offset of page 0, which is aligned wherever the heap is mapped.
  HeapLayout layout_;
};

static_assert(sizeof(HeapCore) == 128);

}  // namespace bufmap::detail
