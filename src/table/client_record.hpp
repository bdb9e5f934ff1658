// What a client slot has done and is doing, in enough detail for another process to finish the job.
//
// The counts outlive the slot's holder: over all slots, inserts less erases is the table's size.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/table/words.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace bufmap::detail {

// A word that only the slot's holder writes, so it needs no read-modify-write. The holder may die
// at any instruction, so its stores stay in program order.
template <class T>
class SingleWriter {
 public:
  // The holder calls get(), and other clients call read().
  T get() const noexcept { return word_.load(relaxed); }
  T read() const noexcept { return word_.load(acquire); }  // Pairs with publish().

  // A process's exit drains its stores, so only the compiler could reorder them.
  BUFMAP_INLINE void set(T value) noexcept { store<relaxed>(value); }
  BUFMAP_INLINE void publish(T value) noexcept { store<release>(value); }

 private:
  template <std::memory_order kOrder>
  BUFMAP_INLINE void store(T value) noexcept {
    std::atomic_signal_fence(seq_cst);
    word_.store(value, kOrder);
    std::atomic_signal_fence(seq_cst);
  }

  Atomic<T> word_;
};

// A count of finished operations, and a low bit that is set while one is pending. They share a word
// so that one store both counts the operation and ends it.
class OperationCount {
 public:
  struct Reading {
    std::uint64_t done;
    bool pending;
  };

  std::uint64_t done() const noexcept { return word_.get() / 2; }
  bool pending() const noexcept { return word_.get() % 2 != 0; }
  Reading read() const noexcept {
    const std::uint64_t word = word_.read();
    return {word / 2, word % 2 != 0};
  }

  // The operation takes effect at a release, so whoever sees its effect also sees it pending.
  void begin() noexcept { word_.set(word_if(false) + 1); }
  void commit() noexcept { word_.publish(word_if(true) + 1); }
  BUFMAP_INLINE void cancel() noexcept { word_.publish(word_if(true) - 1); }

 private:
  std::uint64_t word_if(bool is_pending) const noexcept {
    const std::uint64_t word = word_.get();
    BUFMAP_ASSERT((word % 2 != 0) == is_pending);
    return word;
  }

  SingleWriter<std::uint64_t> word_;
};

class alignas(kLineBytes) TableClientRecord {
 public:
  BUFMAP_INLINE void count_retry() noexcept { retries.publish(retries.get() + 1); }
  void name_guarded(Link link) noexcept {
    guarded.publish(link);
    guards.publish(guards.get() + 1);
  }

  OperationCount inserts;
  OperationCount erases;
  Atomic<std::uint64_t> share;                // Its part of TableHeader::granted.
  SingleWriter<std::uint64_t> retries;        // Times that an operation started again.
  SingleWriter<std::uint64_t> guards;         // Times that `guarded` was set.
  SingleWriter<std::uint64_t> pending_state;  // What a pending insert or move stores in `node`.

  // These two are published, so that a check that sees the next node also sees the last one freed.
  SingleWriter<Link> node;     // The node that the client last tried to claim or erase.
  SingleWriter<Link> guarded;  // The node that it last guarded, or tried to move home.

  // Until it has done this many erases, the client keeps no credit. See admission.hpp.
  Atomic<std::uint64_t> keeps_credit_from;

  // These two count those that were given up too.
  OperationCount moves;
  OperationCount replaces;

  SingleWriter<std::uint32_t> hint_position, hint_fingerprint;  // Of the tag that it last wrote.
};

static_assert(sizeof(TableClientRecord) == 128 && offsetof(TableClientRecord, node) == 48 &&
              offsetof(TableClientRecord, keeps_credit_from) == 56 &&
              offsetof(TableClientRecord, moves) == 64);

}  // namespace bufmap::detail
