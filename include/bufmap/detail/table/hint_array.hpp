// Dense hints: a word of four bytes for most entries, in an array an eighth of the buckets' size,
// so that far more of it stays in the processor's cache.
//
// A word is zero, or [the tag's fingerprint][the buffer id plus one]. A tag's set of words is its
// relation's hash plus its block number, so a run of blocks lies in a run of sets. An entry whose
// set is full has no word, and its bucket answers for it. No word displaces another, or the pages
// that stay longest would in time all lose theirs. Each set counts such overflows, so that most
// absent tags need no bucket. The first id that no word can hold puts the array out of use.
//
// Invariants
//   1. A word is stored only after its entry has taken effect, so it names an id that the table has
//      held.
//   2. A word that outlives its entry is about to be cleared, so churn leaves nothing behind.
//   3. While nobody writes, a set's words and its overflow count add up to at least its entries,
//      or the count has stuck at its highest.
//
// src/table/hint_upkeep.hpp says how writers keep them.
#pragma once

#include <bufmap/c/status.h>
#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/tag.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
#include <emmintrin.h>
#endif

namespace bufmap::detail {

// A full table fills half of the words. One entry in 29 then finds its set full, and with four ways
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

  // Eight bytes an entry, in whole lines: the sets, and then their counts. A table past the limit
  // has none.
  static constexpr std::size_t bytes(std::size_t capacity) noexcept {
    return capacity > kMaxCapacity ? 0 : align_up(2 * capacity * sizeof(std::uint32_t), kLineBytes);
  }

  // A tag's position is a fraction of the array. Only its fingerprint's bits above the id count.
  struct Hash {
    std::uint32_t position, fingerprint;
  };
  // Where a tag's word belongs.
  struct Place {
    WordSet* set;
    std::uint32_t fingerprint;
  };

  using Flag = Atomic<std::uint32_t>;

  // For a table with no array.
  explicit HintArray(Flag& never_set) noexcept : in_use_(&never_set) {}
  // A block lies one set after the one before, and a little more. After a lap of the array that
  // comes to a golden fraction of a set, so that no stride between blocks keeps to a few sets.
  HintArray(Flag& in_use, std::byte* memory, std::size_t capacity) noexcept
      : in_use_(&in_use),
        sets_(reinterpret_cast<WordSet*>(memory)),
        count_(bytes(capacity) / (sizeof(WordSet) + sizeof(Overflows))),
        overflows_(reinterpret_cast<Overflows*>(sets_ + count_)),
        stride_(static_cast<std::uint32_t>((UINT32_MAX + kGolden / count_) / count_) | 1),
        id_bits_(static_cast<unsigned>(std::bit_width(capacity | kLeastIdMask))),
        id_mask_((1U << id_bits_) - 1) {}

  BUFMAP_INLINE bool in_use() const noexcept { return !in_use_->equals(0); }
  void stop_using() const noexcept { in_use_->store(0, relaxed); }
  bool fits(BufferId buffer) const noexcept {
    return static_cast<std::uint32_t>(buffer) < id_mask_;
  }

  std::span<WordSet> sets() const noexcept { return {sets_, count_}; }
  using Overflows = Atomic<std::uint8_t>;
  Overflows& overflows(const WordSet& set) const noexcept { return overflows_[&set - sets_]; }

  // Each field's factor is the fraction of an irrational number, which spreads consecutive values
  // evenly. It needs no seed, since tags that collide here are left to their buckets. Runs that
  // overlap keep one distance between their positions, so a linear fingerprint would make them
  // collide at every block or at none.
  BUFMAP_INLINE Hash hash(const Tag& tag) const noexcept {
    const std::uint32_t position = tag.tablespace * 0x6A09E667 + tag.database * 0xBB67AE85 +
                                   static_cast<std::uint32_t>(tag.fork) * 0xA54FF53B +
                                   tag.relation * kGolden + tag.block * stride_;
    return {position, position * (position + tag.block)};
  }
  BUFMAP_INLINE Place place(Hash hash) const noexcept {
    return {&sets_[hash.position * count_ >> 32], hash.fingerprint};
  }
  BUFMAP_INLINE Place place(const Tag& tag) const noexcept { return place(hash(tag)); }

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
  // A small table may hold a few of a larger pool's ids, and 12 bits are fingerprint enough.
  static constexpr std::size_t kLeastIdMask = (1 << 20) - 1;

  Flag* in_use_;
  WordSet* sets_ = nullptr;
  std::size_t count_ = 0;
  Overflows* overflows_ = nullptr;
  std::uint32_t stride_ = 0;
  unsigned id_bits_ = 0;
  std::uint32_t id_mask_ = 0;
};

}  // namespace bufmap::detail
