// A bound on the pages of a relation that the pool may hold, so that a small drop or flush can look
// its pages up instead of scanning every buffer.
//
// An extent covers each page that was ever loaded, of every relation that hashes to it. It only
// grows, so a miss seldom writes it. There is one for every four buffers, so a small relation
// seldom shares one with a large relation, and then only pays for a longer search.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <cstdint>

namespace bufmap::detail::pool {

class Extent {
 public:
  // Forks 0 to 30 have a bit each, and all others share the last.
  static constexpr std::uint32_t kOtherForks = 1U << 31;
  static std::uint32_t fork_bit(std::int32_t fork) noexcept {
    return 1U << std::min(static_cast<std::uint32_t>(fork), 31U);
  }

  struct Bounds {
    std::uint32_t forks, last_block;
  };

  // The fences in range_locks.hpp order these two for a drop, and content locks do for a flush.
  Bounds bounds() const noexcept { return unpack(word_.load(relaxed)); }
  BUFMAP_INLINE void cover(const Tag& tag) noexcept {
    if (const Bounds seen = bounds();
        tag.block > seen.last_block || (seen.forks & fork_bit(tag.fork)) == 0) [[unlikely]] {
      raise(tag);
    }
  }

 private:
  [[gnu::noinline]] void raise(const Tag& tag) noexcept {
    constexpr std::uint32_t kStride = 256;  // So a scan raises it once in this many blocks.
    const std::uint32_t block = tag.block < kStride ? tag.block : tag.block | (kStride - 1);
    for (std::uint64_t seen = word_.load(relaxed);;) {
      const auto [forks, last_block] = unpack(seen);
      const std::uint64_t next =
          std::uint64_t{forks | fork_bit(tag.fork)} << 32 | std::max(last_block, block);
      if (next == seen || word_.compare_exchange(seen, next, relaxed, relaxed)) {
        return;
      }
    }
  }
  static Bounds unpack(std::uint64_t word) noexcept {
    return {static_cast<std::uint32_t>(word >> 32), static_cast<std::uint32_t>(word)};
  }

  Atomic<std::uint64_t> word_;
};

}  // namespace bufmap::detail::pool
