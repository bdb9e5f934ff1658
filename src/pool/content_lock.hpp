// A page's content lock, which shares the descriptor's word with the pins.
//
// A reader adds kSharer if kWriter is clear, often in the step that pins. A writer takes the gate,
// sets kWriter, and waits for the sharers to leave. It keeps the gate until it has cleared kWriter,
// so a reader that finds kWriter queues at the gate too. Readers of a hot page do not appear in the
// word: hot_pins.hpp has those.
//
// Invariants
//   1. Only the gate's exclusive holder sets or clears kWriter.
//   2. kSharer is added only to a word without kWriter, or by the writer itself.
//
// Progress: that of the gate, a CompactLock. Only a writer that waits for sharers sleeps on the
// descriptor.
#pragma once

#include <bufmap/detail/sync/compact_lock.hpp>

#include "pool/descriptor.hpp"

namespace bufmap::detail::pool {

// The calls that take a deadline are false at it. Those that give a lock up also give up `pin`,
// which is kPin or zero. None of them touches the version.
class alignas(64) LockableDescriptor : public Descriptor {
 public:
  // The benchmarks' designs keep the lock outside the word.
  static constexpr bool kLockInWord = true;

  bool try_share() noexcept {
    for (Word seen = state(); (seen & (kWriter | kSharersFull)) == 0;) {
      if (replace(seen, seen + kSharer)) {
        return true;
      }
    }
    return false;
  }
  bool share(Instant deadline) noexcept {
    if (try_share()) {
      return true;
    }
    if (deadline == kAtOnce || !gate_.lock_shared(deadline)) {
      return false;
    }
    const bool shared = try_share();
    gate_.unlock_shared();
    return shared;
  }
  BUFMAP_INLINE void unshare(Word pin = 0) noexcept { leave(kSharer + pin); }

  // `own` is kSharer if the caller is one, which it then remains, and otherwise zero.
  BUFMAP_INLINE bool exclude(Instant deadline, Word own = 0) noexcept {
    BUFMAP_ASSERT(own == 0 || deadline == kAtOnce);
    const auto is_alone = [own](Word seen) { return (seen & kSharers) == own; };
    if ((deadline == kAtOnce && !is_alone(state())) || !gate_.lock(deadline)) {
      return false;
    }
    if (is_alone(add(kWriter)) || (deadline != kAtOnce && await(deadline, is_alone))) [[likely]] {
      return true;
    }
    end_exclusion();
    return false;
  }
  // The first half of exclude(), for a writer that waits for the sharers itself.
  bool bar_readers(Instant deadline) noexcept {
    if (!gate_.lock(deadline)) {
      return false;
    }
    add(kWriter);
    return true;
  }
  BUFMAP_INLINE void end_exclusion(Word pin = 0) noexcept {
    leave(kWriter + pin);
    gate_.unlock();
  }

 private:
  CompactLock gate_;
};

static_assert(sizeof(LockableDescriptor) == 64);

}  // namespace bufmap::detail::pool
