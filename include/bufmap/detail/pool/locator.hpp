// The first steps of every hit: from a tag to the buffer that probably holds its page. They are in
// a public header so that a C++ program inlines its optimistic reads.
//
// A hint names the buffer. In a large pool the hint and the page are each a cache miss, so the
// page's two preferred buffers are fetched meanwhile. src/pool/placement.hpp keeps pages in those.
// While the first of them is usually right, as it is for runs of blocks, a hit goes straight there.
//
// The descriptor alone decides what a buffer holds, so a wrong guess costs only time.
//
// Progress: wait-free.
#pragma once

#include <bufmap/c/pool.h>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/origin.hpp>
#include <bufmap/detail/pool/hints.hpp>
#include <bufmap/detail/pool/label.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::detail::pool {

// A page's two preferred buffers, which may be the same. The first is a fixed stride from that of
// the block before, so a run of blocks has no collisions, up to the size of the pool.
struct Homes {
  BUFMAP_INLINE Homes(const Tag& tag, std::uint64_t stride, std::uint64_t buffers) noexcept
      : first(at(Position(tag).of_fork + static_cast<std::uint32_t>(tag.block * stride >> 32),
                 buffers)),
        second(at(Position(tag).fingerprint, buffers)) {}

  BUFMAP_INLINE static BufferId at(std::uint32_t fraction, std::uint64_t buffers) noexcept {
    return static_cast<BufferId>(fraction * buffers >> 32);
  }

  bool has(BufferId buffer) const noexcept { return buffer == first || buffer == second; }

  BufferId first, second;
};

// A view, with the addresses that an inline reader would otherwise compute again.
struct Viewed {
  bufmap_page_view view;
  const Label* label;
  const std::byte* page;
};

// One for each client.
struct Locator {
  BUFMAP_INLINE Label& label(BufferId buffer) const noexcept {
    return *reinterpret_cast<Label*>(descriptors +
                                     static_cast<std::uint32_t>(buffer) * kDescriptorBytes);
  }
  BUFMAP_INLINE std::byte* page(BufferId buffer) const noexcept {
    return pages + static_cast<std::uint32_t>(buffer) * page_size;
  }
  BUFMAP_INLINE bool predicts() const noexcept { return hits->load(relaxed) >= predicts_from; }

  // One comparison tells a small pool's client from a large one's, and both from one that has no
  // quick way: a forked child's copy, or any under ThreadSanitizer. See origin.hpp.
  BUFMAP_INLINE bool is_in(const std::uint64_t& generation) const noexcept {
    return process->generation.load(std::memory_order_relaxed) == generation;
  }
  BUFMAP_INLINE bool is_quick() const noexcept { return is_in(quick_generation); }
  BUFMAP_INLINE bool is_quick_and_small() const noexcept { return is_in(small_generation); }

  // These two are false if the page must be looked up. The caller checks the buffer's tag.
  BUFMAP_INLINE bool guess_in_small_pool(const Tag& tag, BufferId& buffer) const noexcept {
    return hints.find(Position(tag), buffer);
  }
  BUFMAP_INLINE bool guess_in_large_pool(const Tag& tag, BufferId& buffer) noexcept {
    if (trusts_first() && label(buffer = fetch_first(tag)).holds(tag)) [[likely]] {
      return true;
    }
    return guess_again(tag, buffer);
  }

  BUFMAP_INLINE bool trusts_first() const noexcept {
    return hits->load(relaxed) >= trusts_first_from;
  }
  BUFMAP_INLINE BufferId fetch_first(const Tag& tag) const noexcept {
    const BufferId first = Homes(tag, block_stride, active).first;
    prefetch_for_read(page(first));
    return first;
  }
  // For a first choice that has failed, or is not trusted.
  BUFMAP_INLINE bool guess_again(const Tag& tag, BufferId& buffer) noexcept {
    const std::uint64_t now = hits->load(relaxed);  // First, or the tag would be hashed twice.
    const Position position(tag);
    if (now >= trusts_first_from) {
      doubt_first(now);
    } else if (now >= predicts_from) {
      const Homes homes(tag, block_stride, active);
      prefetch_for_read(page(homes.first));
      prefetch_for_read(&label(homes.first));
      prefetch_for_read(page(homes.second));
      prefetch_for_read(&label(homes.second));
    } else {
      return hint_and_fetch(position, buffer);
    }
    return hint_and_fetch(position, buffer) ? label(buffer).hits_to_move() == 0
                                            : (buffer = home_of(tag)) != BUFMAP_NONE;
  }
  // For the one page in thirty that has no hint. The exact lookup would be two more cache misses.
  BUFMAP_INLINE BufferId home_of(const Tag& tag) const noexcept {
    std::atomic_signal_fence(seq_cst);  // So the usual way keeps no register for this.
    const Homes homes(tag, block_stride, active);
    return label(homes.first).holds(tag)    ? homes.first
           : label(homes.second).holds(tag) ? homes.second
                                            : BUFMAP_NONE;
  }
  // The page's cache miss overlaps the descriptor's.
  BUFMAP_INLINE bool hint_and_fetch(Position position, BufferId& buffer) const noexcept {
    const bool is_found = hints.find(position, buffer);
    if (is_found) [[likely]] {
      prefetch_for_read(page(buffer));
    }
    return is_found;
  }
  // Each failure of the first choice must be made up by a few hits. If they fall behind, the client
  // fetches both choices for a while. The pool may also have changed its size.
  BUFMAP_INLINE void doubt_first(std::uint64_t now) noexcept {
    constexpr std::uint64_t kHitsPerFailure = 4, kSlack = 128, kDistrust = 8192;
    doubts_end = (doubts_end > now ? doubts_end : now) + kHitsPerFailure;
    if (doubts_end > now + kSlack) [[unlikely]] {
      trusts_first_from = now + kDistrust;
      read_size();
    }
  }
  void read_size() noexcept {
    const std::uint64_t count = shared_active->load(relaxed);
    active = count < buffers ? count : buffers;  // Damaged memory could hold any number.
    block_stride = shared_stride->load(relaxed);
  }
  void pause_prediction(std::uint64_t length) noexcept {
    trusts_first_from = predicts_from = hits->load(relaxed) + length;
  }

  BUFMAP_INLINE void count_use(Label& used) const noexcept {
    if (const std::uint8_t usage = used.usage(); usage < most_usage) [[unlikely]] {
      used.set_usage(usage + 1U);
    }
  }
  BUFMAP_INLINE void count_hit(Label& used) const noexcept {
    count_use(used);
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
    asm volatile("incq %0" : "+m"(*hits));  // Compilers never join a relaxed load and its store.
#else
    hits->store(hits->load(relaxed) + 1, relaxed);
#endif
  }

  // An optimistic read begins as in a sequence lock. The tag that it sees may be a mixture of two,
  // but then the version has changed, and the check afterwards fails.
  BUFMAP_INLINE bool try_view(BufferId buffer, const Tag& tag, Viewed& viewed) const noexcept {
    Label& found = label(buffer);
    const std::uint64_t version = found.version();
    if (!Label::is_stable(version) || !found.holds(tag)) [[unlikely]] {
      return false;
    }
    count_hit(found);
    viewed = {{version, buffer, pool_number}, &found, page(buffer)};
    return true;
  }
  BUFMAP_INLINE bool try_view(const Tag& tag, Viewed& viewed) noexcept {
    BufferId buffer = 0;
    if (is_in(small_view_generation)) [[likely]] {
      return guess_in_small_pool(tag, buffer) && try_view(buffer, tag, viewed);
    }
    return is_in(view_generation) && ((trusts_first() && try_view(fetch_first(tag), tag, viewed)) ||
                                      (guess_again(tag, buffer) && try_view(buffer, tag, viewed)));
  }

  const ProcessState* process;
  std::uint64_t quick_generation, small_generation;
  Hints hints;
  std::byte* descriptors;
  std::byte* pages;
  std::size_t page_size;
  Atomic<std::uint64_t>* hits;  // In the client's record.
  std::uint8_t most_usage;
  std::uint32_t pool_number = 0;  // Each view carries it.
  // A client's first view takes the slow way, which records that it has any.
  std::uint64_t view_generation = ~std::uint64_t{0}, small_view_generation = ~std::uint64_t{0};

  // These three are counts of hits.
  std::uint64_t predicts_from = 0, trusts_first_from = 0, doubts_end = 0;
  std::uint64_t block_stride = 0, active = 0;  // Copies of the next two, in the pool's header.
  const Atomic<std::uint64_t>* shared_stride;
  const Atomic<std::uint32_t>* shared_active;
  std::uint64_t buffers;
};

}  // namespace bufmap::detail::pool
