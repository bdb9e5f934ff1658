// A mutex that names its holder, so that recovery can release a dead client's. The pool uses it
// only off the paths of a hit and a miss. CompactLock would not do: its word has no room for a
// name, and a waiter that dies in its queue stops the others.
//
// The word is zero, or the holder's id and a flag for sleepers. An unlock wakes one, which sets the
// flag again whatever it does next. If that one dies, the others wake at their deadlines.
//
// Progress: some waiter gets the lock once it is free, but not the oldest.
#pragma once

#include <bufmap/detail/os/atomic.hpp>

#include <cstdint>
#include <optional>

#include "pool/descriptor.hpp"

namespace bufmap::detail::pool {

class SignedLock {
 public:
  // False at the deadline.
  bool lock(const Signature& self, Instant deadline) noexcept {
    std::uint32_t flag = 0;
    const auto is_free = [&] { return word_.load(relaxed) == 0; };
    const auto announce = [&]() -> std::optional<std::uint32_t> {
      flag = kAwaited;
      std::uint32_t seen = word_.load(relaxed);
      const bool flagged =
          seen != 0 && word_.compare_exchange(seen, seen | kAwaited, relaxed, relaxed);
      return flagged ? std::optional(seen | kAwaited) : std::nullopt;
    };
    for (;;) {
      // Pairs with the release in unlock().
      if (std::uint32_t seen = 0;
          word_.compare_exchange(seen, self.seat | flag, acquire, relaxed)) {
        return true;
      }
      // One that gives up has just set the flag, or has consumed no wake-up.
      if (deadline == kAtOnce || !spin_then_sleep(&word_, deadline, is_free, announce)) {
        return false;
      }
    }
  }
  void unlock() noexcept {
    if ((word_.exchange(0, release) & kAwaited) != 0) {
      os::futex_wake(&word_, 1, kAnyWaiter);
    }
  }
  bool is_held_by(const Signature& client) const noexcept {
    return (word_.load(acquire) & ~kAwaited) == client.seat;  // Pairs as lock() does.
  }

 private:
  static constexpr std::uint32_t kAwaited = 1;

  Atomic<std::uint32_t> word_;
};

}  // namespace bufmap::detail::pool
