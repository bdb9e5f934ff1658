// The one atomic type. It has the size and representation of its value, so zeroed memory holds
// zeros, it works at any address in any process, and every operation must state its order.
//
// A word is always accessed at one size: the C++ memory model says nothing of mixed sizes.
#pragma once

#include <bufmap/detail/os/seam.hpp>

#include <atomic>
#include <concepts>
#include <cstdint>

namespace bufmap::detail {

inline constexpr std::memory_order relaxed = std::memory_order_relaxed;
inline constexpr std::memory_order acquire = std::memory_order_acquire;
inline constexpr std::memory_order release = std::memory_order_release;
inline constexpr std::memory_order acq_rel = std::memory_order_acq_rel;
inline constexpr std::memory_order seq_cst = std::memory_order_seq_cst;

template <std::unsigned_integral T>
class Atomic {
  static_assert(__atomic_always_lock_free(sizeof(T), nullptr));
  using Order = std::memory_order;

 public:
  Atomic() = default;
  constexpr explicit Atomic(T value) noexcept : value_(value) {}
  Atomic(const Atomic&) = delete;
  Atomic& operator=(const Atomic&) = delete;

#ifndef BUFMAP_OBSERVED
  BUFMAP_INLINE T load(Order order, Site = Site()) const noexcept {
    return __atomic_load_n(&value_, static_cast<int>(order));
  }
  BUFMAP_INLINE void store(T value, Order order, Site = Site()) noexcept {
    __atomic_store_n(&value_, value, static_cast<int>(order));
  }
  BUFMAP_INLINE T exchange(T value, Order order, Site = Site()) noexcept {
    return __atomic_exchange_n(&value_, value, static_cast<int>(order));
  }
  BUFMAP_INLINE T fetch_add(T operand, Order order, Site = Site()) noexcept {
    return __atomic_fetch_add(&value_, operand, static_cast<int>(order));
  }
  BUFMAP_INLINE T fetch_and(T operand, Order order, Site = Site()) noexcept {
    return __atomic_fetch_and(&value_, operand, static_cast<int>(order));
  }
  BUFMAP_INLINE T fetch_or(T operand, Order order, Site = Site()) noexcept {
    return __atomic_fetch_or(&value_, operand, static_cast<int>(order));
  }
  // Strong: it fails only if the value differs, and then updates `expected`.
  BUFMAP_INLINE bool compare_exchange(T& expected, T desired, Order success, Order failure,
                                      Site = Site()) noexcept {
    return __atomic_compare_exchange_n(&value_, &expected, desired, false,
                                       static_cast<int>(success), static_cast<int>(failure));
  }
#else
  T load(Order order, Site site = Site()) const noexcept {
    return static_cast<T>(observed::load(access(order, site)));
  }
  void store(T value, Order order, Site site = Site()) noexcept {
    observed::store(access(order, site), value);
  }
  T exchange(T value, Order order, Site site = Site()) noexcept {
    return modify(observed::Modify::exchange, value, order, site);
  }
  T fetch_add(T operand, Order order, Site site = Site()) noexcept {
    return modify(observed::Modify::add, operand, order, site);
  }
  T fetch_and(T operand, Order order, Site site = Site()) noexcept {
    return modify(observed::Modify::bit_and, operand, order, site);
  }
  T fetch_or(T operand, Order order, Site site = Site()) noexcept {
    return modify(observed::Modify::bit_or, operand, order, site);
  }
  bool compare_exchange(T& expected, T desired, Order success, Order failure,
                        Site site = Site()) noexcept {
    std::uint64_t seen = expected;
    const bool swapped = observed::compare_exchange(access(success, site), seen, desired, failure);
    expected = static_cast<T>(seen);
    return swapped;
  }
#endif

  // A relaxed load and a comparison, which compilers never make one instruction.
  BUFMAP_INLINE bool equals(T value, [[maybe_unused]] Site site = Site()) const noexcept {
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
    bool same;
    static_assert(sizeof(T) >= 2);
    if constexpr (sizeof(T) == 2) {  // NOLINT(bugprone-branch-clone): their widths differ.
      asm volatile("cmp{w %2, %1| %1, %2}" : "=@cce"(same) : "m"(value_), "re"(value));
    } else if constexpr (sizeof(T) == 4) {
      asm volatile("cmp{l %2, %1| %1, %2}" : "=@cce"(same) : "m"(value_), "re"(value));
    } else {
      asm volatile("cmp{q %2, %1| %1, %2}" : "=@cce"(same) : "m"(value_), "re"(value));
    }
    return same;
#else
    return load(relaxed, site) == value;
#endif
  }
  BUFMAP_INLINE T fetch_sub(T operand, Order order, Site site = Site()) noexcept {
    return fetch_add(static_cast<T>(T{0} - operand), order, site);
  }

 private:
#ifdef BUFMAP_OBSERVED
  observed::Access access(Order order, Site site) const noexcept {
    return {const_cast<T*>(&value_), sizeof(T), order, site};
  }
  T modify(observed::Modify how, T operand, Order order, Site site) noexcept {
    return static_cast<T>(observed::modify(access(order, site), how, operand));
  }
#endif

  alignas(sizeof(T)) T value_;
};

BUFMAP_INLINE void fence(std::memory_order order, Site site = Site()) noexcept {
  os::fence(order, site);
}

// A seq_cst fence that directly follows a seq_cst read-modify-write. On x86 that was one already.
BUFMAP_INLINE void fence_after_modify([[maybe_unused]] Site site = Site()) noexcept {
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
  std::atomic_signal_fence(seq_cst);
#else
  os::fence(seq_cst, site);
#endif
}

}  // namespace bufmap::detail
