// The half of a buffer's descriptor that says which page it holds, and that optimistic readers
// need. src/pool/descriptor.hpp has the rest, and the invariants.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/table/hash.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::detail::pool {

inline constexpr std::size_t kDescriptorBytes = 64;

class Label {
 public:
  // It is stable under a pin or a claim. Otherwise it may be a mixture of two tags.
  Key key() const noexcept {
    return {database_.load(relaxed), fork_.load(relaxed), block_.load(relaxed)};
  }
  BUFMAP_INLINE std::uint32_t block() const noexcept { return block_.load(relaxed); }
  BUFMAP_INLINE bool holds(const Key& key) const noexcept {
    return block_.load(relaxed) == key.block && fork_.load(relaxed) == key.fork &&
           database_.load(relaxed) == key.database;
  }
  // It reads the tag in words, each only when it is needed.
  BUFMAP_INLINE bool holds(const Tag& tag) const noexcept {
    return __builtin_expect(block_.load(relaxed) == tag.block, 1) &&
           __builtin_expect(fork_.load(relaxed) == Key::load(tag).fork, 1) &&
           __builtin_expect(database_.load(relaxed) == Key::load(tag).database, 1);
  }
  // Whoever sees a part of the new tag, and fences, sees that the old page has been written.
  BUFMAP_INLINE void set_key(const Key& key) noexcept {
    fence(release);
    database_.store(key.database, relaxed);
    fork_.store(key.fork, relaxed);
    block_.store(key.block, relaxed);
  }

  // Pairs with the release in end_change().
  BUFMAP_INLINE std::uint64_t version() const noexcept { return version_.load(acquire); }
  // Whether nothing that was read since version() returned `seen` has changed.
  BUFMAP_INLINE bool is_unchanged(std::uint64_t seen) const noexcept {
    fence(acquire);  // Pairs with the fence in begin_change().
    return version_.equals(seen);
  }
  static bool is_stable(std::uint64_t version) noexcept { return version % 2 == 1; }
  // These two are for the exclusive holder, or the claimer of a closed buffer.
  BUFMAP_INLINE void begin_change() noexcept {
    version_.store(version_.load(relaxed) + 1, relaxed);
    fence(release);
  }
  BUFMAP_INLINE void end_change() noexcept { version_.store(version_.load(relaxed) | 1, release); }

  // The three counts below only advise, so racing clients may lose a change.

  // For the replacement policy. It saturates, so a popular page's hits write nothing.
  BUFMAP_INLINE std::uint8_t usage() const noexcept { return usage_.load(relaxed); }
  BUFMAP_INLINE void set_usage(unsigned count) noexcept {
    usage_.store(static_cast<std::uint8_t>(count), relaxed);
  }

  // The pins since the last writer, or since the page aged. Enough of them make it hot.
  BUFMAP_INLINE std::uint32_t reads() const noexcept { return reads_.load(relaxed); }
  BUFMAP_INLINE void set_reads(std::uint32_t count) noexcept {
    reads_.store(static_cast<std::uint16_t>(count), relaxed);
  }

  // The hits that are left until the page has its chance to move. Zero means that it stays.
  BUFMAP_INLINE std::uint8_t hits_to_move() const noexcept { return hits_to_move_.load(relaxed); }
  BUFMAP_INLINE void set_hits_to_move(unsigned count) noexcept {
    hits_to_move_.store(static_cast<std::uint8_t>(count), relaxed);
  }

 protected:
  Atomic<std::uint64_t> state_;  // It is Descriptor's, and comes first in the stored layout.

 private:
  Atomic<std::uint64_t> version_;
  Atomic<std::uint64_t> database_, fork_;
  Atomic<std::uint32_t> block_;
  Atomic<std::uint16_t> reads_;
  Atomic<std::uint8_t> usage_, hits_to_move_;
};

}  // namespace bufmap::detail::pool
