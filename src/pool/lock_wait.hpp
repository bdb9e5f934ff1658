// Waiting for a content lock. The waiter need hold nothing, so it takes no seat from the readers.
//
// Readers and writers sleep in two queues. A release wakes one writer and two readers, each of whom
// wakes two more: hundreds at once would preempt the next holder, and all go back to sleep.
//
// Running clients overtake sleeping ones, which avoids convoys, and a new waiter first backs off,
// which leaves them the page's lines. One that has lost too often sets kStarving, and then only
// writers like it take the lock, until one such waiter has had its turn.
//
// Invariants
//   1. A waiter that has slept in a queue may have had its wake-up. So it sets the flag again
//   before
//      it stops waiting. If the lock is free it wakes the next, and if the page has left its buffer
//      it wakes them all.
//   2. A starving writer leaves its queue, whose head kStarving would bar. A starving reader stays,
//      so those before it get in too.
//   3. kStarving only advises. A waiter whose sleep times out ignores it, so a client that is
//      stopped or dead, whether starving or just woken, delays the others by one period.
#pragma once

#include <bufmap/lock_mode.hpp>

#include "pool/session.hpp"

namespace bufmap::detail::pool {

// Calls `bool attempt(Word bars)` until it is true, which means that the caller need not wait. A
// writer does not take a lock whose state has one of `bars`. Unless
// the caller has a pin, the page may leave meanwhile. Fails with timed_out or client_died.
template <class Design, class Try>
[[gnu::noinline]] Status contend(Session<Design>& session, Descriptor& descriptor, const Key& key,
                                 LockMode mode, Instant deadline, bool has_pin,
                                 Try attempt) noexcept {
  constexpr unsigned kMostLosses = 16;
  const bool writes = mode == LockMode::exclusive;
  const Word queue = writes ? kWritersSleep : kReadersSleep;
  unsigned losses = 0;
  bool owes_wakeup = false;
  const auto bars = [&] { return kWriter | (writes && losses < kMostLosses ? kStarving : 0); };
  const auto may_retry = [&](Word seen) {
    return (seen & bars()) == 0 || (!has_pin && ((seen & kValid) == 0 || !descriptor.holds(key)));
  };
  const Status status = session.wait(deadline, [&](Instant until) {
    for (; !attempt(bars()); ++losses) {
      const bool starves = losses >= kMostLosses;
      if (starves) {
        descriptor.set(kStarving);
      }
      if (descriptor.spin(may_retry, losses == 0 ? Spin::kBackOff : Spin::kBrief)) {
        continue;
      }
      owes_wakeup = true;
      if (!descriptor.sleep(until, writes && starves ? kSleepers : queue, may_retry)) {
        losses = kMostLosses;
        return attempt(bars());
      }
      // A reader pays before it enters, since whoever it wakes may preempt it.
      if (!writes && (descriptor.state() & kWriter) == 0) {
        descriptor.hand_on(queue, key);
        owes_wakeup = false;
      }
    }
    return true;
  });
  if (losses >= kMostLosses) {
    descriptor.wake_after_unlock(descriptor.clear(kStarving));
  }
  if (owes_wakeup) {
    descriptor.hand_on(queue, key);
  }
  return status;
}

}  // namespace bufmap::detail::pool
