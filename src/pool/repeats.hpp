// A client's private counts of the pins and shared locks that it has in the overflow, past its
// first of each page. It is a hash table whose idle entries go only when it is rebuilt.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace bufmap::detail::pool {

class Repeats {
 public:
  struct Counts {
    std::uint32_t name;  // One more than the buffer, or zero.
    std::uint32_t pins, readers;
  };

  // It may be null if the counts are zero.
  Counts* find(BufferId buffer) const noexcept {
    Counts* const found = entries_ ? &place_of(name_of(buffer)) : nullptr;
    return found != nullptr && found->name != 0 ? found : nullptr;
  }
  // The same, but only for the buffer of the last insert(). It is null for any other.
  Counts* if_last(BufferId buffer) const noexcept {
    return buffer == last_buffer_ ? last_ : nullptr;
  }
  // It is null if memory is short, which cannot happen to a buffer that has a count.
  Counts* insert(BufferId buffer) noexcept {
    last_buffer_ = buffer;
    last_ = find(buffer);
    if (last_ == nullptr && (2 * used_ < entries_.size() || rebuild())) {
      last_ = &add({name_of(buffer), 0, 0});
    }
    return last_;
  }

 private:
  static std::uint32_t name_of(BufferId buffer) noexcept {
    return static_cast<std::uint32_t>(buffer) + 1;
  }
  Counts& place_of(std::uint32_t name) const noexcept {
    const std::uint32_t hash = name * 0x9E3779B9;
    std::size_t at = hash * entries_.size() >> 32;
    while (entries_[at].name != name && entries_[at].name != 0) {
      at = at + 1 < entries_.size() ? at + 1 : 0;
    }
    return entries_[at];
  }
  Counts& add(const Counts& counts) noexcept {
    ++used_;
    return place_of(counts.name) = counts;
  }
  [[gnu::noinline]] bool rebuild() noexcept {
    const auto is_live = [](const Counts& counts) { return counts.pins != 0; };
    const auto live = static_cast<std::size_t>(std::ranges::count_if(entries_.span(), is_live));
    PrivateArray<Counts> other(4 * live + 64);
    if (!other) {
      return false;
    }
    std::swap(entries_, other);
    used_ = 0;
    for (const Counts& counts : other.span()) {
      if (is_live(counts)) {
        add(counts);
      }
    }
    return true;
  }

  PrivateArray<Counts> entries_;
  std::size_t used_ = 0;
  BufferId last_buffer_ = 0;
  Counts* last_ = nullptr;
};

}  // namespace bufmap::detail::pool
