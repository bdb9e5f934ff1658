// Allocating and freeing. heap_core.hpp describes the algorithm.
#include "memory/heap_core.hpp"

namespace bufmap::detail {
namespace {

[[noreturn]] void foreign_free() { fatal("the pointer to free is no allocated block of the heap"); }

}  // namespace

// Takes a block from the slab at `page`, if it still has this class and a free block.
BUFMAP_INLINE void* HeapCore::take_block(std::size_t page, std::size_t size_class,
                                         std::uint64_t flags) const {
  Word& word = extent(page);
  for (Extent seen{word.load(relaxed)}; seen.has_room_for(size_class);) {
    const std::uint64_t taken = (seen.word & (seen.word - 1)) | flags;
    // Pairs with the releases in try_update() and take_new_slab().
    if (word.compare_exchange(seen.word, taken, acquire, relaxed)) {
      return page_address(page) + lowest_bit(seen.word) * kShapes[size_class].bytes;
    }
  }
  return nullptr;
}

// Frees a block, or clears a slab's in-use flag. If the slab is then empty and not in use, the same
// step removes it, so that nobody can take a block from pages that are being given back.
BUFMAP_INLINE bool HeapCore::try_update(std::size_t page, Extent& seen, Extent next) const {
  BUFMAP_ASSERT(seen.is_slab() && next.kind() == seen.kind());
  const bool remove = !next.in_use() && next.is_empty();
  // This releases the block to take_block(). A removal also acquires the blocks that others freed.
  if (!extent(page).compare_exchange(seen.word, remove ? 0 : next.word, seq_cst, relaxed)) {
    return false;
  }
  if (remove) {
    page_map().give_back(page, next.pages());
  } else if (!next.in_use() && next.payload() != 0) {
    const std::size_t before = seen.in_use() ? 0 : seen.free_count();
    if (before == 0 || before + 1 == next.shape().roomy) {
      advertise(page, next);
    }
  }
  return true;
}

void* HeapCore::allocate(std::size_t cpu, std::size_t size, std::size_t alignment) const {
  if (size > capacity()) [[unlikely]] {
    return nullptr;
  }
  Lane& lane = lane_of(cpu);
  size = std::max<std::size_t>(size, 1);
  const std::size_t rounded = align_up(size, std::max(alignment, kMinBlockBytes));
  if (rounded > kMaxSmallBytes || alignment > kHeapPageBytes) [[unlikely]] {
    return allocate_large(lane, {pages_for(size), pages_for(alignment)});
  }
  const std::size_t size_class = kClassOfSize[rounded / kMinBlockBytes];
  const std::size_t page = std::size_t{lane.slabs[size_class].load(relaxed)} - 1;
  void* block = page < layout_.pages ? take_block(page, size_class, 0) : nullptr;
  return block != nullptr ? block : allocate_small(lane, size_class);
}

void HeapCore::deallocate(void* block) const {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(block) - reinterpret_cast<std::uintptr_t>(page_address(0));
  if (offset >= capacity()) [[unlikely]] {
    foreign_free();
  }
  // A relaxed load will do, since the block's allocation saw this value and precedes its free.
  const std::size_t page = offset / kHeapPageBytes - head(offset / kHeapPageBytes).load(relaxed);
  if (page >= layout_.pages) [[unlikely]] {
    foreign_free();
  }
  const std::size_t within = offset - page * kHeapPageBytes;
  Extent seen{extent(page).load(relaxed)};
  while (seen.is_slab()) {
    const SlabShape& shape = seen.shape();
    const std::size_t index = within * shape.reciprocal >> 32;
    if (index >= kMaxSlabBlocks || shape.all_blocks >> index == 0 || index * shape.bytes != within)
        [[unlikely]] {
      foreign_free();
    }
    if ((seen.word & bit_at(index)) != 0) [[unlikely]] {
      fatal("a block of the heap was freed twice");
    }
    if (try_update(page, seen, {seen.word | bit_at(index)})) {
      return;
    }
  }
  if (!seen.is_large() || within != 0 || page + seen.pages() > layout_.pages ||
      !extent(page).compare_exchange(seen.word, 0, relaxed, relaxed)) {
    foreign_free();
  }
  page_map().give_back(page, seen.pages());
}

// Replaces a lane's full slab. A slab with little room, or a short one, would soon be full again,
// so those come late among the sources.
[[gnu::noinline]] void* HeapCore::allocate_small(Lane& lane, std::size_t size_class) const {
  CurrentSlab& current = lane.slabs[size_class];
  if (const std::size_t page = std::size_t{current.exchange(0, relaxed)} - 1;
      page < layout_.pages) {
    stop_using(page, size_class);
  }
  const std::size_t short_shape = size_class + kShortShape;
  void* block = take_hinted(current, size_class, kMuchRoom);
  block = block != nullptr ? block : take_new_slab(lane, size_class, Effort::quick);
  block = block != nullptr ? block : take_hinted(current, size_class, kSomeRoom);
  block = block != nullptr ? block : take_new_slab(lane, short_shape, Effort::hinted);
  block = block != nullptr ? block : take_swept(current, size_class);
  return block != nullptr ? block : take_new_slab(lane, short_shape, Effort::thorough);
}

[[gnu::noinline]] void* HeapCore::allocate_large(Lane& lane, PageMap::Request request) const {
  std::optional<std::size_t> first = page_map().claim(request, Effort::hinted, lane.rovers);
  if (!first) {
    sweep([](std::size_t, Extent) { return false; });
    first = page_map().claim(request, Effort::thorough, lane.rovers);
  }
  if (!first) {
    return nullptr;
  }
  BUFMAP_ASSERT(extent(*first).load(relaxed) == 0);
  head(*first).store(0, relaxed);
  extent(*first).store(Extent::large(request.pages).word, relaxed);
  return page_address(*first);
}

void* HeapCore::take_hinted(CurrentSlab& current, std::size_t size_class, Room room) const {
  const HintSet hints = slabs_with(room, size_class);
  for (std::size_t page = hints.next(0); page < layout_.pages; page = hints.next(page + 1)) {
    const auto qualifies = [&] {
      const Extent seen{extent(page).load(seq_cst)};
      return seen.has_room_for(size_class) && !seen.in_use() &&
             (room == kSomeRoom || seen.is_roomy());
    };
    void* block = qualifies() ? take_block(page, size_class, Extent::kInUse) : nullptr;
    hints.drop_unless(page, qualifies);
    if (block != nullptr) {
      make_current(current, page, size_class);
      return block;
    }
  }
  return nullptr;
}

void* HeapCore::take_new_slab(Lane& lane, std::size_t shape, Effort effort) const {
  const std::size_t pages = kShapes[shape].pages;
  const std::optional<std::size_t> first = page_map().claim({pages}, effort, lane.rovers);
  if (!first) {
    return nullptr;
  }
  for (std::size_t distance = 0; distance < pages; ++distance) {
    head(*first + distance).store(static_cast<std::uint8_t>(distance), relaxed);
  }
  // This releases the heads, and the pages that the claim acquired, to take_block().
  extent(*first).store((Extent::empty_slab(shape).word - 1) | Extent::kInUse, release);
  const std::size_t size_class = shape % kShortShape;
  make_current(lane.slabs[size_class], *first, size_class);
  return page_address(*first);
}

void* HeapCore::take_swept(CurrentSlab& current, std::size_t size_class) const {
  void* block = nullptr;
  sweep([&](std::size_t page, Extent slab) {
    if (slab.has_room_for(size_class)) {
      block = take_block(page, size_class, Extent::kInUse);
    }
    if (block != nullptr) {
      make_current(current, page, size_class);
    }
    return block != nullptr;
  });
  return block;
}

// Calls visit(page, slab) until it returns true, and removes the empty slabs that it passes.
template <class Visit>
void HeapCore::sweep(Visit visit) const {
  const std::size_t lines = bit_at(layout_.extent_lines_log2);
  for (std::size_t line = 0; line < lines; ++line) {
    for (std::size_t page = line; page < layout_.pages; page += lines) {
      const Extent seen{extent(page).load(seq_cst)};
      if (!seen.is_slab() || seen.payload() == 0) {
        continue;
      }
      if (visit(page, seen)) {
        return;
      }
      if (seen.is_empty()) {
        stop_using(page, seen.size_class());
      }
    }
  }
}

// Makes the slab a lane's current one, unless a rival was first. The caller holds one of its
// blocks, so giving it up here cannot remove it.
void HeapCore::make_current(CurrentSlab& current, std::size_t page, std::size_t size_class) const {
  std::uint32_t none = 0;
  if (!current.compare_exchange(none, static_cast<std::uint32_t>(page + 1), relaxed, relaxed)) {
    stop_using(page, size_class);
  }
}

void HeapCore::stop_using(std::size_t page, std::size_t size_class) const {
  Extent seen{extent(page).load(relaxed)};
  while (seen.size_class() == size_class && seen.in_use() &&
         !try_update(page, seen, {seen.word & ~Extent::kInUse})) {
  }
}

[[gnu::noinline]] void HeapCore::advertise(std::size_t page, Extent slab) const {
  slabs_with(kSomeRoom, slab.size_class()).add(page);
  if (slab.is_roomy()) {
    slabs_with(kMuchRoom, slab.size_class()).add(page);
  }
}

}  // namespace bufmap::detail
