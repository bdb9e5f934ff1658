// The buffers in whose crowds a client may be counted, as a Bloom filter that others can read.
//
// It has a word for each of four digits of the buffer's hash. So it is exact for one buffer, in a
// pool of up to 2^24, and with k of them it claims fewer than (k / 64)^4 of the others.
//
// Progress: wait-free.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/tag.hpp>

#include <cstdint>

namespace bufmap::detail::pool {

class CrowdFilter {
 public:
  static constexpr unsigned kWords = 4;
  // How many of the client's counts need each bit. It is private.
  using Uses = std::uint32_t[kWords][64];

  explicit CrowdFilter(Atomic<std::uint64_t>* words) noexcept : words_(words) {}

  // The first of a client's counts overwrites what the slot's last holder left.
  void add(BufferId buffer, Uses& uses, bool is_first) const noexcept {
    for (unsigned i = 0; i < kWords; ++i) {
      if (uses[i][digit(buffer, i)]++ == 0) {
        words_[i].store((is_first ? 0 : words_[i].load(relaxed)) | bit(buffer, i), release);
      }
    }
  }
  void remove(BufferId buffer, Uses& uses) const noexcept {
    for (unsigned i = 0; i < kWords; ++i) {
      if (--uses[i][digit(buffer, i)] == 0) {
        words_[i].store(words_[i].load(relaxed) & ~bit(buffer, i), release);
      }
    }
  }
  bool may_have(BufferId buffer) const noexcept {
    for (unsigned i = 0; i < kWords; ++i) {
      if ((words_[i].load(acquire) & bit(buffer, i)) == 0) {  // Pairs with the stores above.
        return false;
      }
    }
    return true;
  }

 private:
  static unsigned digit(BufferId buffer, unsigned index) noexcept {
    return static_cast<std::uint32_t>(buffer) * 0x9E3779 >> 6 * index & 63;
  }
  static std::uint64_t bit(BufferId buffer, unsigned index) noexcept {
    return std::uint64_t{1} << digit(buffer, index);
  }

  Atomic<std::uint64_t>* words_;
};

}  // namespace bufmap::detail::pool
