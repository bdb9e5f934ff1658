// Waiting for a content lock. The waiter need hold nothing, so it takes no seat from the readers.
//
// Readers and writers sleep in two queues. A release wakes one writer and two readers, each of whom
// wakes two more: hundreds at once would preempt the next holder, and all go back to sleep.
//
// Running clients overtake sleeping ones, which avoids convoys, and a new waiter first backs off,
// which leaves them the page's lines. One that has lost too often sets kStarving. Writers that are
// not starving then hold back, until one such waiter has had its turn.
//
// Invariants
//   1. A wake-up clears a queue's flag, though others may still sleep there. So a waiter that has
//      slept sets it again before it stops waiting. If the lock is free it wakes the next, and if
//      the page has left its buffer it wakes them all.
//   2. A starving writer leaves its queue, or a release would wake another writer in its place,
//      who would hold back. A starving reader stays, so those before it get in too.
//   3. kStarving only advises. A waiter whose sleep times out ignores it, and clears it if it then
//      wins. So a client that is stopped or dead, whether starving or just woken, delays the others
//      by one period. A waiter that only gives up leaves the flag, since its owner may be asleep.
#pragma once

#include <bufmap/lock_mode.hpp>

#include "pool/session.hpp"

namespace bufmap::detail::pool {

// Calls `bool attempt(Word bars)` until it is true, which means that the caller need not wait. A
// writer does not take a lock whose state has one of `bars`. Unless the caller has a pin, the page
// may leave meanwhile. Fails with timed_out or client_died.
template <class Design, class Try>
[[gnu::noinline]] Status contend(Session<Design>& session, Descriptor& descriptor, const Key& key,
                                 LockMode mode, Instant deadline, bool has_pin,
                                 Try attempt) noexcept {
  constexpr unsigned kMostLosses = 16;
  const bool writes = mode == LockMode::exclusive;
  const Word queue = writes ? kWritersSleep : kReadersSleep;
  unsigned losses = 0;
  bool starves = false, owes_wakeup = false;
  const auto bars = [&] { return kWriter | (writes && losses < kMostLosses ? kStarving : 0); };
  const auto may_retry = [&](Word seen) {
    return (seen & bars()) == 0 || (!has_pin && ((seen & kValid) == 0 || !descriptor.holds(key)));
  };
  const Status status = session.wait(deadline, [&](Instant until) {
    for (; !attempt(bars()); ++losses) {
      starves = losses >= kMostLosses;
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
  if (starves || (status == Status::ok && losses >= kMostLosses)) {
    descriptor.wake_after_unlock(descriptor.clear(kStarving));
  }
  if (owes_wakeup) {
    descriptor.hand_on(queue, key);
  }
  return status;
}

}  // namespace bufmap::detail::pool
