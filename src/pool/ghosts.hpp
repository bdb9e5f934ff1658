// A memory of the pages that were evicted lately: two for each buffer.
//
// A page's hash names a word that holds two ghosts, and a new one pushes the older out. A race can
// only lose a ghost or bring one back. About 1 search in 4,000 finds another page's.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pool/lane.hpp"

namespace bufmap::detail::pool {

// From the lowest bit: 10 of the page's mark, 9 of its queue's clock, and 13 of its hash.
class Ghost {
 public:
  // An older mark would soon look young, as its time wraps.
  static constexpr Tick kOldest = 256;

  Ghost() = default;  // None.
  explicit Ghost(std::uint32_t bits) noexcept : bits_(bits) {}
  Ghost(std::uint64_t hash, Mark mark, Tick clock) noexcept
      : bits_(static_cast<std::uint32_t>(hash) >> kHashShift << kHashShift |
              clock % kPeriod << kClockShift | mark.bits() % (2 * kPeriod)) {}

  explicit operator bool() const noexcept { return bits_ != 0; }
  std::uint32_t bits() const noexcept { return bits_; }
  bool is_of(std::uint64_t hash) const noexcept {
    return (bits_ ^ static_cast<std::uint32_t>(hash)) >> kHashShift == 0;
  }
  // The one that evicted it.
  Queue queue() const noexcept { return Mark(bits_).queue(); }
  // By that queue's `clock`. With this many more buffers a lane, it would have hit.
  Tick shortfall(Tick clock) const noexcept { return since(bits_ >> kClockShift, clock); }
  // The ticks since its mark, which is about when it was last used.
  Tick age(Tick now) const noexcept { return since(Mark(bits_).time(), now); }

 private:
  static constexpr Tick kPeriod = 2 * kOldest;
  static constexpr int kClockShift = 10, kHashShift = 19;
  static constexpr Tick kSkew = 16;  // Another client may have read the clocks later.

  static Tick since(Tick then, Tick now) noexcept {
    const Tick skewed = (now + kSkew - then) % kPeriod;
    return skewed > kSkew ? skewed - kSkew : 0;
  }

  std::uint32_t bits_ = 0;
};

class GhostPair {
 public:
  void add(Ghost ghost) noexcept { word_.store(word_.load(relaxed) << 32 | ghost.bits(), relaxed); }

  // Removes the page's ghost, if it has one.
  BUFMAP_INLINE Ghost take(std::uint64_t hash) noexcept {
    const std::uint64_t word = word_.load(relaxed);
    const Ghost younger(static_cast<std::uint32_t>(word));
    const Ghost older(static_cast<std::uint32_t>(word >> 32));
    const bool is_younger = younger.is_of(hash);
    const Ghost found = is_younger ? younger : older, other = is_younger ? older : younger;
    if (!found.is_of(hash)) {
      return {};
    }
    word_.store(other.bits(), relaxed);
    return found;
  }

 private:
  Atomic<std::uint64_t> word_;
};

}  // namespace bufmap::detail::pool
