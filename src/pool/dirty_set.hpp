// Which buffers may have unwritten changes, so that finding them costs what they number.
//
// Each buffer has a bit, and so has each line of those bits. A client that makes a page dirty sets
// both, unless they are set. Only a walk clears them, as it finds pages clean or temporary. So
// writes and evictions cost nothing here, and between two walks each bit is written once at most.
//
// A marker sets kDirty, fences, and reads the bit. A walker clears the bit, fences, reads the state
// again, and sets the bit back if need be. The two levels pair in the same way.
//
// Invariants
//   1. A buffer with kDirty or kWriting has both bits, unless its page is temporary, the client
//      that dirtied it still has its content lock, or some client has the lock of the moves.
//   2. A walker has the lock of the moves. So nobody sees a bit that is about to be set back.
//   3. Recovery adds each dirty buffer before it releases a dead client's locks.
//
// Progress: adding is wait-free.
#pragma once

#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "pool/descriptor.hpp"

namespace bufmap::detail::pool {

inline constexpr Word kUnwritten = kDirty | kWriting;

class DirtySet {
 public:
  static constexpr std::size_t bytes(std::size_t buffers) noexcept {
    return (words_for(buffers) + words_for(lines_for(buffers))) * sizeof(Bits);
  }

  DirtySet(std::byte* area, std::size_t buffers) noexcept
      : of_buffers_(reinterpret_cast<Bits*>(area)),
        of_lines_(of_buffers_ + words_for(buffers)),
        buffers_(buffers) {}

  // These two follow the change of the state that set kDirty.
  BUFMAP_INLINE bool has(BufferId buffer) const noexcept {
    fence_after_modify();  // Pairs with the fence in clear().
    const auto index = static_cast<std::uint32_t>(buffer);
    return test(of_buffers_, index) && test(of_lines_, index / kPerLine);
  }
  BUFMAP_INLINE void add(BufferId buffer) const noexcept {
    if (!has(buffer)) [[unlikely]] {
      insert(static_cast<std::uint32_t>(buffer));
    }
  }

  // An estimate, which costs no more than a walk of that many.
  bool has_more_than(std::size_t most) const noexcept {
    std::size_t count = 0;
    for_each_line([&](std::size_t line) {
      for (const Bits& word : words_in(line)) {
        count += static_cast<std::size_t>(std::popcount(word.load(relaxed)));
      }
      return count <= most;
    });
    return count > most;
  }

  // Calls visit(buffer) for each of which `bool belongs(buffer)` holds throughout, and perhaps for
  // others. That must read the buffer's state before its tag.
  template <class Belongs, class Visit>
  void walk(Belongs belongs, Visit visit) const noexcept {
    for_each_line([&](std::size_t line) {
      const std::span words = words_in(line);
      for (std::size_t i = 0; i < words.size(); ++i) {
        walk_word(words[i], line * kPerLine + i * kPerWord, belongs, visit);
      }
      const auto is_empty = [&] {
        return std::ranges::all_of(words, [](const Bits& word) { return word.load(seq_cst) == 0; });
      };
      if (is_empty()) {
        clear(of_lines_[line / kPerWord], bit(line));
        if (!is_empty()) {
          set(of_lines_, line);
        }
      }
      return true;
    });
  }

 private:
  using Bits = Atomic<std::uint64_t>;

  static constexpr std::uint32_t kPerWord = 64, kPerLine = kLineBytes * 8;

  static constexpr std::size_t lines_for(std::size_t bits) noexcept {
    return (bits + kPerLine - 1) / kPerLine;
  }
  static constexpr std::size_t words_for(std::size_t bits) noexcept {
    return (bits + kPerWord - 1) / kPerWord;
  }
  static std::uint64_t bit(std::size_t index) noexcept {
    return std::uint64_t{1} << index % kPerWord;
  }
  BUFMAP_INLINE static bool test(const Bits* bits, std::size_t index) noexcept {
    return (bits[index / kPerWord].load(seq_cst) >> index % kPerWord & 1) != 0;
  }
  static void set(Bits* bits, std::size_t index) noexcept {
    if (!test(bits, index)) {
      bits[index / kPerWord].fetch_or(bit(index), seq_cst);
    }
  }
  static void clear(Bits& word, std::uint64_t bits) noexcept {
    word.fetch_and(~bits, seq_cst);
    fence_after_modify();  // Pairs with the fence in has().
  }
  [[gnu::noinline]] void insert(std::size_t index) const noexcept {
    set(of_buffers_, index);
    set(of_lines_, index / kPerLine);
  }

  // Calls `bool visit(index)` for each bit of a word whose first has that index, while it is true.
  // Damaged memory could have bits from `end` on.
  template <class Visit>
  static bool for_each_bit(std::uint64_t bits, std::size_t first, std::size_t end,
                           Visit visit) noexcept {
    for (; bits != 0; bits &= bits - 1) {
      const std::size_t index = first + static_cast<unsigned>(std::countr_zero(bits));
      if (index < end && !visit(index)) {
        return false;
      }
    }
    return true;
  }
  template <class Visit>
  void for_each_line(Visit visit) const noexcept {
    const std::size_t lines = lines_for(buffers_);
    for (std::size_t first = 0;
         first < lines &&
         for_each_bit(of_lines_[first / kPerWord].load(seq_cst), first, lines, visit);
         first += kPerWord) {
    }
  }
  std::span<Bits> words_in(std::size_t line) const noexcept {
    const std::size_t first = line * kPerLine;
    return {of_buffers_ + first / kPerWord,
            words_for(std::min<std::size_t>(buffers_ - first, kPerLine))};
  }

  template <class Belongs, class Visit>
  void walk_word(Bits& word, std::size_t first, Belongs& belongs, Visit& visit) const noexcept {
    std::uint64_t clean = 0;
    for_each_bit(word.load(seq_cst), first, buffers_, [&](std::size_t index) {
      if (const auto buffer = static_cast<BufferId>(index); belongs(buffer)) {
        visit(buffer);
      } else {
        clean |= bit(index);
      }
      return true;
    });
    if (clean != 0) {
      clear(word, clean);
    }
    for_each_bit(clean, first, buffers_, [&](std::size_t index) {
      if (belongs(static_cast<BufferId>(index))) {
        set(of_buffers_, index);
      }
      return true;
    });
  }

  Bits* of_buffers_;
  Bits* of_lines_;
  std::size_t buffers_;
};

}  // namespace bufmap::detail::pool
