// Four words at a time, in the compilers' portable vectors, for the replacement policy's scans.
//
// Words are compared as floats, because x86-64's baseline has no minimum or maximum of 32-bit
// integers. Floats of one sign are in the order of their bits. Each must be zero or at
// least kLeastNormal, since a process may have told the processor to take the rest for zero.
#pragma once

#include <bufmap/detail/os/atomic.hpp>

#include <cstdint>

namespace bufmap::detail::pool {

using Quad [[gnu::vector_size(16)]] = std::uint32_t;
using FloatQuad [[gnu::vector_size(16)]] = float;

inline constexpr std::uint32_t kLeastNormal = std::uint32_t{1} << 23;

// Four relaxed loads. Compilers never join atomic loads, so it is one volatile load, hidden from
// ThreadSanitizer. That orders nothing and might tear a word, and the policy accepts any contents.
__attribute__((no_sanitize("thread"))) inline Quad load_quad(
    const Atomic<std::uint32_t>* words) noexcept {
#ifdef BUFMAP_OBSERVED
  return Quad{words[0].load(relaxed), words[1].load(relaxed), words[2].load(relaxed),
              words[3].load(relaxed)};
#else
  using Unaligned [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = std::uint32_t;
  return *reinterpret_cast<const volatile Unaligned*>(words);
#endif
}

BUFMAP_INLINE bool is_zero(Quad bits) noexcept {
  using Halves [[gnu::vector_size(16)]] = std::uint64_t;
  const auto halves = reinterpret_cast<Halves>(bits);
  return (halves[0] | halves[1]) == 0;
}

BUFMAP_INLINE FloatQuad as_floats(Quad bits) noexcept { return reinterpret_cast<FloatQuad>(bits); }

inline constexpr auto kGreater = [](FloatQuad a, FloatQuad b) { return a > b ? a : b; };
inline constexpr auto kLesser = [](FloatQuad a, FloatQuad b) { return a < b ? a : b; };

// The bits of the one of four that `choose` prefers.
template <class Choose>
BUFMAP_INLINE std::uint32_t choose_one(FloatQuad four, Choose choose) noexcept {
  const FloatQuad two = choose(four, FloatQuad{four[2], four[3], four[0], four[1]});
  return reinterpret_cast<Quad>(choose(two, FloatQuad{two[1], two[0], two[3], two[2]}))[0];
}

}  // namespace bufmap::detail::pool
