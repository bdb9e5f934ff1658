// A client's private counts of the pins and shared locks that it has in the overflow, past its
// first of each page. It is a hash table whose idle entries go only when it is rebuilt.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/lock_mode.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace bufmap::detail::pool {

// What a client has of one buffer.
using PinBits = unsigned;
inline constexpr PinBits kPinBit = 1, kReadBit = 2;
constexpr PinBits bits_of(LockMode mode) noexcept {
  return kPinBit + static_cast<PinBits>(mode) % 2 * kReadBit;
}
static_assert(bits_of(LockMode::shared) == (kPinBit | kReadBit) &&
              bits_of(LockMode::exclusive) == kPinBit);

class Repeats {
 public:
  bool has(BufferId buffer, PinBits bit) const noexcept {
    return (total_ & half_of(bit)) != 0 && (entry_of(buffer).counts & half_of(bit)) != 0;
  }
  // It fails only if memory is short, which cannot happen to a buffer that has a count.
  BUFMAP_INLINE bool add(BufferId buffer, PinBits bits) noexcept {
    Entry* entry = entries_ ? &entry_of(buffer) : nullptr;
    if (entry == nullptr || entry->name == 0) [[unlikely]] {
      if (entry = insert(buffer); entry == nullptr) {
        return false;
      }
    }
    entry->counts += units_of(bits);
    total_ += units_of(bits);
    return true;
  }
  // Counts down those of the bits that are repeated, and returns the others.
  BUFMAP_INLINE PinBits remove(BufferId buffer, PinBits bits) noexcept {
    if ((total_ & half_of(bits)) == 0) [[likely]] {
      return bits;
    }
    std::uint64_t& counts = entry_of(buffer).counts;
    const PinBits repeated = bits & ((counts % units_of(kReadBit) != 0 ? kPinBit : 0) |
                                     (counts >= units_of(kReadBit) ? kReadBit : 0));
    counts -= units_of(repeated);
    total_ -= units_of(repeated);
    return bits - repeated;
  }

 private:
  struct Entry {
    std::uint64_t counts;  // Shared locks in the upper half, and pins in the lower.
    std::uint32_t name;    // One more than the buffer, or zero.
  };

  BUFMAP_INLINE static std::uint64_t units_of(PinBits bits) noexcept {
    return std::uint64_t{bits / kReadBit} << 32 | (bits & kPinBit);
  }
  BUFMAP_INLINE static std::uint64_t half_of(PinBits bits) noexcept {
    return units_of(bits) * UINT32_MAX;
  }
  // It is an unused one, whose counts are zero, if the buffer has none.
  BUFMAP_INLINE Entry& entry_of(BufferId buffer) const noexcept {
    const std::uint32_t name = static_cast<std::uint32_t>(buffer) + 1, hash = name * 0x9E3779B9;
    std::size_t at = hash * entries_.size() >> 32;
    while (__builtin_expect(entries_[at].name != name, false) && entries_[at].name != 0) {
      at = at + 1 < entries_.size() ? at + 1 : 0;
    }
    return entries_[at];
  }
  [[gnu::noinline]] Entry* insert(BufferId buffer) noexcept {
    if (2 * used_ >= entries_.size() && !rebuild()) {
      return nullptr;
    }
    ++used_;
    return &(entry_of(buffer) = {0, static_cast<std::uint32_t>(buffer) + 1});
  }
  bool rebuild() noexcept {
    const auto is_live = [](const Entry& entry) { return entry.counts != 0; };
    const auto live = static_cast<std::size_t>(std::ranges::count_if(entries_.span(), is_live));
    PrivateArray<Entry> other(3 * live + 64);
    if (!other) {
      return false;
    }
    std::swap(entries_, other);
    used_ = live;
    for (const Entry& entry : other.span()) {
      if (is_live(entry)) {
        entry_of(static_cast<BufferId>(entry.name - 1)) = entry;
      }
    }
    return true;
  }

  std::uint64_t total_ = 0;  // Of all the counts.
  PrivateArray<Entry> entries_;
  std::size_t used_ = 0;
};

}  // namespace bufmap::detail::pool
