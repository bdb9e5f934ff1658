// The pool's dense hints: for most cached pages, a word of four bytes that names the buffer.
//
// A word is the buffer's id XOR the tag's fingerprint, in one of the two ways of the tag's set. So
// XOR with the right fingerprint gives a small number, and one comparison is both the test of the
// match and the check of the id. The pool checks every hint against the buffer's tag, which is why
// these can be cheaper than the table's own.
//
// Any contents are valid. Writers use plain stores, and whoever finds a page that the hints could
// not mends its set, so what a race or a death leaves does not last.
//
// Progress: wait-free.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/tag.hpp>

#include <cstddef>
#include <cstdint>

namespace bufmap::detail::pool {

// A tag's position, as a fraction. Each field is multiplied by the fraction of an irrational
// number, which spreads consecutive values evenly. It needs no seed, since tags that collide here
// are left to the table.
struct Position {
  BUFMAP_INLINE static std::uint32_t of_relation(const Tag& tag) noexcept {
    return tag.tablespace * 0x3C6EF373 + tag.database * 0xBB67AE85 + tag.relation * 0x6A09E667;
  }

  Position() = default;
  BUFMAP_INLINE explicit Position(const Tag& tag) noexcept
      : of_fork(of_relation(tag) + static_cast<std::uint32_t>(tag.fork) * 0xA54FF53B),
        of_page(of_fork + tag.block * 0x9E3779B9),
        fingerprint(of_page * (of_page + tag.block)) {}

  std::uint32_t of_fork, of_page;
  std::uint32_t fingerprint;  // If it were linear, two runs would collide at every block or none.
};

class Hints {
 public:
  struct alignas(8) Set {
    Atomic<std::uint32_t> ways[2];
  };

  Hints(Set* sets, std::size_t count, std::size_t buffers) noexcept
      : sets_(sets), count_(count), buffers_(static_cast<std::uint32_t>(buffers)) {}

  BUFMAP_INLINE Set& set_of(Position position) const noexcept {
    return sets_[position.of_page * count_ >> 32];
  }

  // False if there is no hint. Otherwise `buffer` is one of the pool's.
  BUFMAP_INLINE bool find(Position position, BufferId& buffer) const noexcept {
    const Set& set = set_of(position);
    const std::uint32_t first = set.ways[0].load(relaxed) ^ position.fingerprint;
    const std::uint32_t second = set.ways[1].load(relaxed) ^ position.fingerprint;
    const std::uint32_t least = first < second ? first : second;
    buffer = static_cast<BufferId>(least);
    return least < buffers_;
  }

  // A page whose set is full goes without.
  BUFMAP_INLINE bool add(Position position, BufferId buffer) const noexcept {
    Set& set = set_of(position);
    Atomic<std::uint32_t>& way = set.ways[set.ways[0].load(relaxed) != 0];
    if (way.load(relaxed) != 0) [[unlikely]] {
      return false;
    }
    way.store(word(position, buffer), relaxed);
    return true;
  }
  BUFMAP_INLINE void remove(Position position, BufferId buffer) const noexcept {
    Set& set = set_of(position);
    Atomic<std::uint32_t>& way = set.ways[set.ways[0].load(relaxed) != word(position, buffer)];
    if (way.load(relaxed) == word(position, buffer)) [[likely]] {
      way.store(0, relaxed);
    }
  }

  // For a page that is in `buffer`, and was not found there. `turn` counts the caller's calls. Few
  // of them displace another page's word, so a popular page soon has one and its set stays cool.
  void mend(Position position, BufferId buffer, std::uint32_t turn) const noexcept {
    Set& set = set_of(position);
    for (Atomic<std::uint32_t>& way : set.ways) {
      if ((way.load(relaxed) ^ position.fingerprint) < buffers_) {
        way.store(0, relaxed);
      }
    }
    if (!add(position, buffer) && turn % kTurnsToDisplace == 0) {
      set.ways[turn / kTurnsToDisplace % 2].store(word(position, buffer), relaxed);
    }
  }

 private:
  static constexpr std::uint32_t kTurnsToDisplace = 17;  // A prime, so that no loop keeps step.

  BUFMAP_INLINE static std::uint32_t word(Position position, BufferId buffer) noexcept {
    return position.fingerprint ^ static_cast<std::uint32_t>(buffer);
  }

  Set* sets_;
  std::size_t count_;
  std::uint32_t buffers_;
};

}  // namespace bufmap::detail::pool
