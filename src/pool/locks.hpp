// Taking and changing the content lock of a pinned page. It joins the two kinds of reader: those
// that content_lock.hpp counts, and those in the slots of hot_pins.hpp.
//
// A wait is a series of attempts, between which the waiter looks for a dead holder. One that fails
// leaves nothing behind.
#pragma once

#include "pool/pins.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Locks {
 public:
  Locks(Session<Design>& session, Pins<Design>& pins) noexcept : session_(session), pins_(pins) {}

  // A lock that is not granted by the deadline gives timed_out.
  Status lock(Pin& pin, LockMode mode, Instant deadline = kNever) noexcept;
  Status lock_for_cleanup(Pin& pin, Instant deadline) noexcept;
  Status lock_or_release(Pin& pin, LockMode mode) noexcept;
  bool try_upgrade(Pin& pin) noexcept;
  void downgrade(Pin& pin) noexcept;

 private:
  bool share(Pin& pin, Instant deadline) noexcept;
  bool try_exclude(Pin& pin) noexcept;
  Status await_exclusion(Pin& pin, Instant deadline) noexcept;
  bool finish_exclusion(Pin& pin, Instant deadline) noexcept;
  bool await_hot_readers(const Pin& pin, Instant deadline) noexcept;
  bool await_sole_pin(const Pin& pin, Instant deadline) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
Status Locks<Design>::lock(Pin& pin, LockMode mode, Instant deadline) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::none && mode != LockMode::none &&
                !session_.is_inherited());
  pins_.check(pin);
  if (deadline == kNever) {
    pins_.will_wait_for_lock(pin.buffer);
  }
  if (mode == LockMode::shared ? share(pin, kAtOnce) : try_exclude(pin)) [[likely]] {
    return Status::ok;
  }
  if (deadline == kAtOnce) {
    return Status::timed_out;
  }
  session_.record.lock_waits.add();
  return mode == LockMode::shared
             ? session_.wait(deadline, [&](Instant until) { return share(pin, until); })
             : await_exclusion(pin, deadline);
}

template <class Design>
[[gnu::noinline]] Status Locks<Design>::lock_or_release(Pin& pin, LockMode mode) noexcept {
  const Status status = lock(pin, mode);
  if (status != Status::ok) [[unlikely]] {
    pins_.release(pin);
  }
  return status;
}

template <class Design>
bool Locks<Design>::share(Pin& pin, Instant deadline) noexcept {
  auto& descriptor = pool_.descriptor(pin.buffer);
  if (HeldPin& held = pins_.held(pin);
      held.slot != nullptr && admits_hot_reader(descriptor.state())) {
    PinSlot slot(*held.slot);
    slot.start_reading(pin.buffer);
    if (admits_hot_reader(descriptor.state())) [[likely]] {
      held.reads_in_slot = true;
      pins_.took_lock(pin, LockMode::shared);
      return true;
    }
    slot.stop_reading(pin.buffer);
  }
  const Holding holding(session_.record);
  if (!descriptor.share(deadline)) {
    return false;
  }
  pins_.took_lock(pin, LockMode::shared);
  return true;
}

// If the caller has the shared lock, it exchanges that for the exclusive one, or keeps it.
template <class Design>
bool Locks<Design>::try_exclude(Pin& pin) noexcept {
  auto& descriptor = pool_.descriptor(pin.buffer);
  const HeldPin& held = pins_.held(pin);
  const bool upgrades = lock_mode(pin) == LockMode::shared;
  const Holding holding(session_.record);
  if (!descriptor.exclude(kAtOnce, upgrades && !held.reads_in_slot ? kSharer : 0)) {
    return false;
  }
  if (!finish_exclusion(pin, kAtOnce)) [[unlikely]] {
    descriptor.end_exclusion();
    return false;
  }
  return true;
}

// New readers stay barred between attempts, or slow ones could take turns for ever.
template <class Design>
[[gnu::noinline]] Status Locks<Design>::await_exclusion(Pin& pin, Instant deadline) noexcept {
  auto& descriptor = pool_.descriptor(pin.buffer);
  const Holding holding(session_.record);
  const auto is_unshared = [](Word seen) { return (seen & kSharers) == 0; };
  bool barred = false;
  const Status status = session_.wait(deadline, [&](Instant until) {
    barred = barred || descriptor.bar_readers(until);
    return barred && descriptor.await(until, is_unshared) && finish_exclusion(pin, until);
  });
  if (status != Status::ok && barred) {
    descriptor.end_exclusion();
  }
  return status;
}

// For a writer that has outwaited the counted readers. False if one in a slot outlasts the
// deadline.
template <class Design>
BUFMAP_INLINE bool Locks<Design>::finish_exclusion(Pin& pin, Instant deadline) noexcept {
  Descriptor& descriptor = pool_.descriptor(pin.buffer);
  if ((descriptor.state() & kHot) != 0) [[unlikely]] {
    if (!await_hot_readers(pin, deadline)) {
      return false;
    }
    descriptor.clear(kHot);
  }
  if (lock_mode(pin) == LockMode::shared) {
    pins_.unlock(pin);
  }
  descriptor.set_reads(0);
  descriptor.begin_change();
  pins_.took_lock(pin, LockMode::exclusive);
  return true;
}

template <class Design>
[[gnu::noinline]] bool Locks<Design>::await_hot_readers(const Pin& pin, Instant deadline) noexcept {
  const HeldPin& held = pins_.held(pin);
  return !find_slot(pool_.clients, [&](PinSlot slot) {
    return !held.is_in(slot) && !slot.await(deadline, [&] { return !slot.reads(pin.buffer); });
  });
}

template <class Design>
bool Locks<Design>::try_upgrade(Pin& pin) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::shared);
  return try_exclude(pin);
}

template <class Design>
void Locks<Design>::downgrade(Pin& pin) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::exclusive);
  pins_.check(pin);
  const Holding holding(session_.record);
  pool_.descriptor(pin.buffer).add(kSharer);
  pins_.unlock(pin);
  pins_.took_lock(pin, LockMode::shared);
}

// As in PostgreSQL, others may pin the page once the lock is granted, and the waiter holds no lock
// while it sleeps. Two waiters would each wait for the other's pin, so the second is refused.
template <class Design>
Status Locks<Design>::lock_for_cleanup(Pin& pin, Instant deadline) noexcept {
  pins_.check(pin);
  Descriptor& descriptor = pool_.descriptor(pin.buffer);
  const Holding holding(session_.record);
  if ((descriptor.set(kCleanupWaiter) & kCleanupWaiter) != 0) {
    return Status::page_pinned;
  }
  Status status = Status::ok;
  while ((status = lock(pin, LockMode::exclusive, deadline)) == Status::ok &&
         !await_sole_pin(pin, kAtOnce)) {
    pins_.unlock(pin);
    if (has_passed(deadline)) {
      status = Status::timed_out;
      break;
    }
    session_.record.lock_waits.add();
    status = session_.wait(deadline, [&](Instant until) { return await_sole_pin(pin, until); });
    if (status != Status::ok) {
      break;
    }
  }
  descriptor.clear(kCleanupWaiter);
  return status;
}

// kCleanupWaiter keeps new pins out of the slots.
template <class Design>
bool Locks<Design>::await_sole_pin(const Pin& pin, Instant deadline) noexcept {
  Descriptor& descriptor = pool_.descriptor(pin.buffer);
  const HeldPin& held = pins_.held(pin);
  const auto stays = [&](PinSlot slot) {
    return !held.is_in(slot) && !slot.await(deadline, [&] { return slot.buffer() != pin.buffer; });
  };
  const auto is_alone = [&](Word seen) {
    return (seen & kPins) == (held.slot != nullptr ? 0 : kPin);
  };
  return ((descriptor.state() & kSlotted) == 0 || !find_slot(pool_.clients, stays)) &&
         descriptor.await(deadline, is_alone);
}

}  // namespace bufmap::detail::pool
