// A bucket's 128 bytes, and every access to them. table_core.hpp has the algorithm.
//
// The step at which an operation takes effect is seq_cst, because acquire and release alone would
// let two clients each miss the other's finished insert. A search needs only acquire for its other
// loads, and each of those spares POWER a sync. Keys are read as under a seqlock: relaxed loads, a
// fence, and then the words that validate them.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/table/hash.hpp>
#include <bufmap/detail/table/words.hpp>

#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
#include <emmintrin.h>
#endif

namespace bufmap::detail {

// Returns the lowest node in `mask`, which must not be empty.
BUFMAP_INLINE std::size_t first_node(unsigned mask) noexcept {
#if defined(__x86_64__)
  std::size_t index;  // GCC would clear this first, and widen the builtin's result afterwards.
  asm("rep bsf %k0, %k0" : "=r"(index) : "0"(mask) : "cc");
  return index;
#else
  return static_cast<unsigned>(__builtin_ctz(mask));
#endif
}

BUFMAP_INLINE bool is_one_node(unsigned mask) noexcept { return (mask ^ (mask - 1)) > mask - 1; }

// Returns `object` at an address that depends on `loaded`. Processors keep a load through that
// address behind the load that gave `loaded`, with no barrier. This is memory_order_consume, which
// compilers would strengthen to an acquire.
template <class T>
BUFMAP_INLINE T& dependent_on([[maybe_unused]] std::uint64_t loaded, T& object) noexcept {
  T* address = &object;
#if defined(BUFMAP_OBSERVED)
  fence(acquire);  // The model checker knows no dependencies.
#elif defined(__x86_64__)
  asm("" : "+r"(address) : "r"(loaded));  // Only the compiler could reorder two loads.
#else
  std::uint64_t copy = loaded;
  asm("" : "+r"(copy));  // The compiler must not know that the offset is zero.
  address += copy ^ loaded;
#endif
  return *address;
}

class alignas(kLineBytes) Bucket {
 public:
  // Where cache lines are 64 bytes, the keys lie in the second, whose miss can overlap the first's.
  BUFMAP_INLINE void prefetch_keys() const noexcept { prefetch_for_read(databases_); }
  // These two take an address, which may lie just past the last bucket.
  BUFMAP_INLINE static void prefetch(const Bucket* bucket) noexcept {
    prefetch_for_read(bucket);
    prefetch_for_read(reinterpret_cast<const std::byte*>(bucket) + offsetof(Bucket, databases_));
  }
  BUFMAP_INLINE static void prefetch_for_writer(const Bucket* bucket) noexcept {
    prefetch_for_write(bucket);
    prefetch_for_write(reinterpret_cast<const std::byte*>(bucket) + offsetof(Bucket, databases_));
  }
  BUFMAP_INLINE void prefetch_for_batch() const noexcept {
    prefetch_in_bulk(this);
    prefetch_in_bulk(databases_);
  }

  // Pairs with replace_control() and advance_version().
  BUFMAP_INLINE Control control() const noexcept { return {control_.load(seq_cst)}; }

  // A search starts with this load. A hit takes effect later, at the load of its state. A miss
  // takes effect at the control word, so it must confirm() what it saw. So must a hit on the chain,
  // since the entry may have moved home and been erased there.
  BUFMAP_INLINE Control acquire_control() const noexcept { return {control_.load(acquire)}; }
  BUFMAP_INLINE bool confirm([[maybe_unused]] Control seen) const noexcept {
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
    return true;  // An acquire load is the same instruction as a seq_cst one.
#else
    return control() == seen;
#endif
  }

  // The peek_ functions are relaxed loads, for hint lookups.
  BUFMAP_INLINE Control peek_control() const noexcept { return {control_.load(relaxed)}; }

  // Validates every Node::read() since `seen` was loaded.
  BUFMAP_INLINE bool unchanged(Control seen) const noexcept {
    return control_.load(relaxed) == seen.bits;
  }

  BUFMAP_INLINE bool replace_control(Control from, Control to) noexcept {
    std::uint64_t seen = from.bits;
    return control_.compare_exchange(seen, to.bits, seq_cst, relaxed);
  }

  void advance_version() noexcept { control_.fetch_add(Control::kNextVersion, seq_cst); }
  bool advance_version_from(Control seen) noexcept {
    return replace_control(seen, seen.next_version());
  }

  // Returns a bit for each node with this block number. A clear bit is valid only after a fence.
  BUFMAP_INLINE unsigned candidates(std::uint32_t block) const noexcept {
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
    // One instruction makes four relaxed loads, since x86 never tears an aligned element.
    __m128i equal = _mm_set1_epi32(static_cast<int>(block));
    asm volatile("pcmpeqd {%1, %0|%0, %1}" : "+x"(equal) : "m"(blocks_));
    return static_cast<unsigned>(_mm_movemask_ps(_mm_castsi128_ps(equal)));
#else
    unsigned mask = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < kBucketNodes; ++i) {
      mask |= unsigned{blocks_[i].load(relaxed) == block} << i;
    }
    return mask;
#endif
  }

  // Returns a bit for each node that was free when read. Another client may claim it first.
  BUFMAP_INLINE unsigned free_nodes() const noexcept {
#if defined(__x86_64__) && !defined(BUFMAP_OBSERVED)
    __m128 low_halves;  // A state's low half includes its kind, so it is zero only if free.
    asm volatile("movaps {%1, %0|%0, %1}\n\tshufps {$0x88, %2, %0|%0, %2, 0x88}"
                 : "=&x"(low_halves)
                 : "m"(*reinterpret_cast<const __m128*>(states_)),
                   "m"(*reinterpret_cast<const __m128*>(states_ + 2)));
    const __m128i is_free = _mm_cmpeq_epi32(_mm_castps_si128(low_halves), _mm_setzero_si128());
    return static_cast<unsigned>(_mm_movemask_ps(_mm_castsi128_ps(is_free)));
#else
    unsigned mask = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < kBucketNodes; ++i) {
      mask |= unsigned{states_[i].load(relaxed) == State::free().bits} << i;
    }
    return mask;
#endif
  }

 private:
  friend class Node;

  Atomic<std::uint64_t> control_;
  Atomic<std::uint64_t> guards_;
  Atomic<std::uint32_t> blocks_[kBucketNodes];
  Atomic<std::uint64_t> states_[kBucketNodes];
  Atomic<std::uint64_t> databases_[kBucketNodes];
  Atomic<std::uint64_t> forks_[kBucketNodes];
};

static_assert(sizeof(Bucket) == 128);
static_assert(alignof(Bucket) == 128);

// A reference to a node. Its host is the bucket that contains it, but it may be on another's chain.
class Node {
 public:
  struct Contents {
    Key key;
    State state;
  };

  Node(Bucket& host, std::size_t index) noexcept : host_(&host), index_(index) {}

  Bucket& host() const noexcept { return *host_; }
  unsigned index() const noexcept { return static_cast<unsigned>(index_); }

  // Pairs with set_state() and replace_state().
  BUFMAP_INLINE State state() const noexcept { return {host_->states_[index_].load(seq_cst)}; }

  BUFMAP_INLINE State peek_state() const noexcept { return {host_->states_[index_].load(relaxed)}; }
  BUFMAP_INLINE Key peek_key() const noexcept {
    return {host_->databases_[index_].load(relaxed), host_->forks_[index_].load(relaxed),
            host_->blocks_[index_].load(relaxed)};
  }

  // Only the client that holds the node may call this.
  BUFMAP_INLINE void set_state(State state) const noexcept {
    host_->states_[index_].store(state.bits, release);
  }

  BUFMAP_INLINE bool replace_state(State from, State to) const noexcept {
    std::uint64_t seen = from.bits;
    return host_->states_[index_].compare_exchange(seen, to.bits, seq_cst, relaxed);
  }

  // If any part of the key is a later entry's, the state is no older than that entry's claim. A
  // search passes the key that it seeks, since it cannot take effect at a node with another.
  BUFMAP_INLINE Contents read(const Key* sought = nullptr) const noexcept {
    const Key key = peek_key();
    fence(acquire);  // Pairs with the releases in write_key() and invalidate_block().
    if (sought != nullptr && key != *sought) {
      return {key, {host_->states_[index_].load(acquire)}};  // Pairs as state() does.
    }
    return {key, state()};
  }

  // Compares the rest of the key of a node whose block number has matched.
  BUFMAP_INLINE bool matches(const Key& key) const noexcept {
    if (host_->databases_[index_].load(relaxed) != key.database ||
        host_->forks_[index_].load(relaxed) != key.fork) [[unlikely]] {
      return false;
    }
    fence(acquire);  // Pairs as the fence in read() does.
    return true;
  }

  BUFMAP_INLINE void write_key(const Key& key) const noexcept {
    fence(release);
    host_->databases_[index_].store(key.database, relaxed);
    host_->forks_[index_].store(key.fork, relaxed);
    host_->blocks_[index_].store(key.block, relaxed);
  }

  // Keeps an erased node from being a candidate when its tag is looked up again.
  BUFMAP_INLINE void invalidate_block(std::uint32_t block) const noexcept {
    host_->blocks_[index_].store(~block, release);
  }

  // This count is never below the hazards on the host's nodes, so at zero no scan is needed.
  Atomic<std::uint64_t>& guards() const noexcept { return host_->guards_; }

 private:
  Bucket* host_;
  std::size_t index_;
};

}  // namespace bufmap::detail
