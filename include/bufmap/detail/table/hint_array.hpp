// Dense hints: a word of four bytes for most entries, in an array an eighth of the buckets' size,
// so that far more of it stays in the processor's cache.
//
// A word is zero, or [the tag's fingerprint][the buffer id plus one]. A tag's set of words is its
// relation's hash plus its block number, so a run of blocks lies in a run of sets. An entry whose
// set is full, or whose id does not fit, has no word, and its bucket answers for it. No word
// displaces another, or the pages that stay longest would in time all lose theirs.
//
// Invariants
//   1. A word is stored only after its entry has taken effect, so it names an id that the table has
//      held.
//   2. A word that outlives its entry is about to be cleared, so churn leaves nothing behind.
//      src/table/hint_upkeep.hpp says by whom, and has the one exception.
//
// Writers use plain stores. Two that choose one way together lose a word, which costs only time.
//
// Progress: wait-free.
#pragma once

#include <bufmap/c/status.h>
#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/tag.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
#include <emmintrin.h>
#endif

namespace bufmap::detail {

// A full table fills half of the words. One entry in 33 then finds its set full, and with four ways
// it would be one in ten.
struct alignas(32) WordSet {
  static constexpr unsigned kWays = 8;

  // Returns a bit for each way whose word equals `word` in all but its lowest `ignored` bits.
  BUFMAP_INLINE unsigned matches(std::uint32_t word, unsigned ignored = 0) const noexcept {
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
    const auto difference = [&](unsigned first) {
      // One instruction makes four relaxed loads, since x86 never tears an aligned element.
      __m128i bits = _mm_set1_epi32(static_cast<int>(word));
      asm volatile("pxor {%1, %0|%0, %1}"
                   : "+x"(bits)
                   : "m"(*reinterpret_cast<const __m128i*>(words + first)));
      return _mm_srli_epi32(bits, static_cast<int>(ignored));
    };
    // Packing saturates, so only a zero stays zero.
    const __m128i low = difference(0), zero = _mm_setzero_si128();
    const __m128i equal = _mm_cmpeq_epi16(_mm_packs_epi32(low, difference(4)), zero);
    return static_cast<unsigned>(_mm_movemask_epi8(_mm_packs_epi16(equal, zero)));
#else
    unsigned ways = 0;
#pragma GCC unroll 8
    for (unsigned way = 0; way < kWays; ++way) {
      ways |= unsigned{(words[way].load(relaxed) ^ word) >> ignored == 0} << way;
    }
    return ways;
#endif
  }

  Atomic<std::uint32_t> words[kWays];
};

class HintArray {
 public:
  // Larger ids would leave a fingerprint under 8 bits, and mislead over 0.5% of present tags.
  static constexpr std::size_t kMaxCapacity = (std::size_t{1} << 24) - 1;

  // Two words an entry, in whole lines. A table past the limit has none.
  static constexpr std::size_t bytes(std::size_t capacity) noexcept {
    return capacity > kMaxCapacity ? 0 : align_up(2 * capacity * sizeof(std::uint32_t), kLineBytes);
  }

  // Where a tag's word belongs. Only the fingerprint's bits above the id count.
  struct Place {
    WordSet* set;
    std::uint32_t fingerprint;
  };

  HintArray() = default;
  // A block lies one set after the one before, and a little more. After a lap of the array that
  // comes to a golden fraction of a set, so that no stride between blocks keeps to a few sets.
  HintArray(std::byte* memory, std::size_t capacity) noexcept
      : sets_(reinterpret_cast<WordSet*>(memory)),
        count_(bytes(capacity) / sizeof(WordSet)),
        stride_(static_cast<std::uint32_t>((UINT32_MAX + kGolden / count_) / count_) | 1),
        id_bits_(static_cast<unsigned>(std::bit_width(capacity))),
        id_mask_((1U << id_bits_) - 1) {}

  bool exists() const noexcept { return sets_ != nullptr; }
  bool fits(BufferId buffer) const noexcept {
    return static_cast<std::uint32_t>(buffer) < id_mask_;
  }

  // The position is a fraction of the array. Each field's factor is the fraction of an irrational
  // number, which spreads consecutive values evenly. It needs no seed, since tags that collide here
  // are left to their buckets. Runs that overlap keep one distance between their positions, so a
  // linear fingerprint would make them collide at every block or at none.
  BUFMAP_INLINE Place place(const Tag& tag) const noexcept {
    const std::uint32_t position = tag.tablespace * 0x6A09E667 + tag.database * 0xBB67AE85 +
                                   static_cast<std::uint32_t>(tag.fork) * 0xA54FF53B +
                                   tag.relation * kGolden + tag.block * stride_;
    return {&sets_[position * count_ >> 32], position * (position + tag.block)};
  }

  // Returns a bit for each way whose word has the fingerprint.
  BUFMAP_INLINE unsigned candidates(Place place) const noexcept {
    return place.set->matches(place.fingerprint, id_bits_);
  }
  // A word that has just been cleared gives BUFMAP_NONE.
  BUFMAP_INLINE std::int32_t buffer(Place place, std::size_t way) const noexcept {
    static_assert(BUFMAP_NONE == -1);
    return static_cast<std::int32_t>(place.set->words[way].load(relaxed) & id_mask_) - 1;
  }
  BUFMAP_INLINE std::uint32_t word(Place place, BufferId buffer) const noexcept {
    return (place.fingerprint & ~id_mask_) + static_cast<std::uint32_t>(buffer) + 1;
  }

 private:
  static constexpr std::uint32_t kGolden = 0x9E3779B9;

  WordSet* sets_ = nullptr;
  std::size_t count_ = 0;
  std::uint32_t stride_ = 0;
  unsigned id_bits_ = 0;
  std::uint32_t id_mask_ = 0;
};

}  // namespace bufmap::detail
