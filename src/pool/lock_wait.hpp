// Waiting for a content lock. The waiter need hold nothing, so it takes no seat from the readers.
//
// A release wakes every waiting reader and one writer. Running clients overtake sleeping ones,
// which avoids convoys, and a new waiter first backs off, which leaves them the page's lines. One
// that has lost too often sets kStarving, and then only others like it take the exclusive lock,
// until one of them has had its turn.
//
// Invariants
//   1. A writer that may have been woken sets kWritersSleep again before it stops waiting. If the
//      lock is free it wakes the next, and if the page has left its buffer it wakes them all.
//   2. kStarving only advises. A waiter whose sleep times out ignores it, so a starving client that
//      is stopped or dead delays the others by one period.
#pragma once

#include <bufmap/lock_mode.hpp>

#include "pool/session.hpp"

namespace bufmap::detail::pool {

// Calls `bool attempt(Word bars)` until it is true, which means that the caller need not wait. A
// writer does not take a lock whose state has one of `bars`. Unless
// the caller has a pin, the page may leave meanwhile. Fails with timed_out or client_died.
template <class Design, class Try>
Status contend(Session<Design>& session, Descriptor& descriptor, const Key& key, LockMode mode,
               Instant deadline, bool has_pin, Try attempt) noexcept {
  constexpr unsigned kMostLosses = 16;
  const bool writes = mode == LockMode::exclusive;
  unsigned losses = 0;
  bool has_slept = false;
  const auto bars = [&] { return kWriter | (writes && losses < kMostLosses ? kStarving : 0); };
  const auto may_retry = [&](Word seen) {
    has_slept |= (seen & kWritersSleep) != 0;
    return (seen & bars()) == 0 || (!has_pin && ((seen & kValid) == 0 || !descriptor.holds(key)));
  };
  const Status status = session.wait(deadline, [&](Instant until) {
    for (; !attempt(bars()); ++losses) {
      const bool starves = losses >= kMostLosses;
      if (starves) {
        descriptor.set(kStarving);
      }
      const Spin spin(losses == 0 ? Spin::kBackOff : Spin::kBrief);
      if (!descriptor.sleep(until, writes && !starves ? kWritersSleep : kSleepers, may_retry,
                            spin)) {
        losses = kMostLosses;
        return attempt(bars());
      }
    }
    return true;
  });
  if (losses >= kMostLosses) {
    descriptor.wake_after_unlock(descriptor.clear(kStarving));
  }
  if (writes && has_slept) {
    const Word seen = descriptor.set(kWritersSleep) | kWritersSleep;
    descriptor.holds(key) ? descriptor.wake_after_unlock(seen) : descriptor.wake_if_awaited(seen);
  }
  return status;
}

}  // namespace bufmap::detail::pool
