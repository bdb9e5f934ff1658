// What bufmap assumes of the processor.
#pragma once

#include <cstddef>

namespace bufmap::detail {

static_assert(sizeof(void*) == 8, "bufmap needs a 64-bit target");

// How far apart data with different writers lies. It is POWER's line and the pair of lines that
// Intel prefetches together, and it is the same everywhere so that layouts are too.
inline constexpr std::size_t kLineBytes = 128;

// This and its wrappers must be inlined: GCC takes a function that only prefetches for one
// without effect, and drops its calls.
[[gnu::always_inline]] inline void prefetch_for_read(const void* address) noexcept {
  __builtin_prefetch(address, 0);
}

// It asks to own the line, which spares the write a second trip to the core that had it.
[[gnu::always_inline]] inline void prefetch_for_write(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin needs a flag for this, though processors that lack it take it for a no-op.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

// For one of many lines asked for at once. It stops at the second-level cache, which doubles the
// rate of a batch of lookups that miss the cache on Zen 5.
[[gnu::always_inline]] inline void prefetch_in_bulk(const void* address) noexcept {
  __builtin_prefetch(address, 0, 2);
}

// `alignment` is a power of two.
constexpr std::size_t align_up(std::size_t size, std::size_t alignment) noexcept {
  return (size + alignment - 1) & ~(alignment - 1);
}

}  // namespace bufmap::detail
