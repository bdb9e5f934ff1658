// Taking the proc array's locks so that a holder's death leaves nobody asleep.
//
// A lock does not name its holders. So whoever may hold one is marked: a backend by a bit beside
// its xmin, a recoverer by the slot that it adopted, and any other caller by a visitor's slot. The
// waiters take turns, by a DeathWatch, to look for a dead process's mark. If one is found, the
// array is abandoned for good, and every wait ends with client_died.
//
// A process that dies marked but outside the locks blocks nobody, and is recovered like any other.
#pragma once

#include "procarray/shared.hpp"

namespace bufmap::detail {

class MarkedCall {
 public:
  explicit MarkedCall(PublishedXmin& xmin) noexcept : xmin_(xmin) { xmin_.mark(); }
  MarkedCall(const MarkedCall&) = delete;
  MarkedCall& operator=(const MarkedCall&) = delete;
  ~MarkedCall() { xmin_.unmark(); }

 private:
  PublishedXmin& xmin_;
};

// Holds `lock` for a scope, unless the array is abandoned. The caller is marked.
template <LockMode kMode>
class ArrayLock {
 public:
  using Waiter = SharedProcArray::Waiter;

  ArrayLock(const SharedProcArray& array, LWLock& lock,
            Waiter waiter = Waiter::plain) noexcept BUFMAP_NO_ANALYSIS
      : lock_(lock),
        held_((kMode == LockMode::shared ? lock.try_lock_shared() : lock.try_lock()) ||
              array.wait_for(lock, kMode, waiter)) {}
  ArrayLock(const ArrayLock&) = delete;
  ArrayLock& operator=(const ArrayLock&) = delete;
  ~ArrayLock() BUFMAP_NO_ANALYSIS {
    if (held_) [[likely]] {
      kMode == LockMode::shared ? lock_.unlock_shared() : lock_.unlock();
    }
  }

  explicit operator bool() const noexcept { return held_; }

 private:
  LWLock& lock_;
  bool held_;
};

using SharedArrayLock = ArrayLock<LockMode::shared>;
using ExclusiveArrayLock = ArrayLock<LockMode::exclusive>;

}  // namespace bufmap::detail
