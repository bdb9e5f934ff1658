// A page's content lock.
//
// A reader marks its pin's place, if the state has no kWriter. A writer sets kWriter, which keeps
// new readers out, and waits for the others to leave. Only then does it advance the version, so
// until then its death needs no more repair than a reader's. lock_wait.hpp has the queue.
//
// A wait that fails leaves nothing behind.
#pragma once

#include "pool/lock_wait.hpp"
#include "pool/pins.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Locks {
 public:
  Locks(Session<Design>& session, Pins<Design>& pins) noexcept : session_(session), pins_(pins) {}

  // A flush or a drop waits for other clients, who may be waiting for the caller's locks.
  Status may_wait_for_pages() const noexcept;
  // Debug builds check the rule even when no wait turns out to be needed.
  BUFMAP_INLINE void will_wait_for_lock(BufferId buffer) const noexcept {
    BUFMAP_DEBUG_CHECK(!pins_.has_lock_of(buffer),
                       "self-deadlock: the client already holds the lock that it waits for");
  }

  // Pins and locks the page in one step. It gives kLookAgain if the buffer does not admit that
  // page, and timed_out if the lock is not granted by the deadline.
  BUFMAP_INLINE Status pin_and_lock(BufferId buffer, const Key& key, LockMode mode, Pin& pin,
                                    Instant deadline = kNever) noexcept {
    if (kDebugChecks && mode != LockMode::none && deadline == kNever &&
        pool_.descriptor(buffer).holds(key)) {
      will_wait_for_lock(buffer);
    }
    return mode == LockMode::exclusive ? pin_as_writer(buffer, key, pin, deadline)
                                       : pin_as_reader(buffer, key, mode, pin, deadline);
  }

  // A lock that is not granted by the deadline gives timed_out.
  Status lock(Pin& pin, LockMode mode, Instant deadline = kNever) noexcept;
  Status lock_for_cleanup(Pin& pin, Instant deadline) noexcept;
  bool try_upgrade(Pin& pin) noexcept;
  void downgrade(Pin& pin) noexcept;

 private:
  Status pin_as_reader(BufferId buffer, const Key& key, LockMode mode, Pin& pin,
                       Instant deadline) noexcept;
  Status pin_as_writer(BufferId buffer, const Key& key, Pin& pin, Instant deadline) noexcept;
  template <class Try>
  Status acquire_unpinned(BufferId buffer, const Key& key, LockMode mode, Instant deadline,
                          Try attempt) noexcept;
  template <class Try>
  Status acquire(BufferId buffer, const Key& key, LockMode mode, Instant deadline, bool has_pin,
                 Try attempt) noexcept;
  // These set kWriter unless the state has one of `bars`, and give the filter that they took.
  Status try_bar_readers(BufferId buffer, const Key& key, Word bars, Word& filter) noexcept;
  bool try_bar_readers(const Pin& pin, Word bars, Word& filter) noexcept;
  bool try_share(Pin& pin) noexcept;
  Status share(Pin& pin, Instant deadline) noexcept;
  Status await_share(Pin& pin, Instant deadline) noexcept;
  // These three are for a pin that has the lock kOld, which is none or shared.
  template <LockMode kOld>
  Status exclude(Pin& pin, Instant deadline) noexcept;
  template <LockMode kOld>
  Status await_exclusion(Pin& pin, Instant deadline) noexcept;
  template <LockMode kOld>
  Status finish_exclusion(Pin& pin, Word filter, Instant deadline) noexcept;
  Status drain(BufferId buffer, const Holders& others, Word filter, Instant deadline) noexcept;
  Status await_drain(BufferId buffer, const Holders& others, Word filter,
                     Instant deadline) noexcept;
  bool is_sole_pin(const Pin& pin) noexcept;
  Status await_sole_pin(const Pin& pin, Instant deadline) noexcept;
  Status become_cleanup_waiter(BufferId buffer) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
Status Locks<Design>::may_wait_for_pages() const noexcept {
  if (session_.is_inherited()) {
    return Status::inherited;
  }
  if (pins_.has_locks()) {
    return Status::lock_state;
  }
  return pool_.is_abandoned() ? Status::client_died : Status::ok;
}

// Calls `bool attempt(Word bars)` until it is true. A single try overtakes even a starving waiter.
template <class Design>
template <class Try>
BUFMAP_INLINE Status Locks<Design>::acquire(BufferId buffer, const Key& key, LockMode mode,
                                            Instant deadline, bool has_pin, Try attempt) noexcept {
  if (attempt(deadline == kAtOnce ? kWriter : kWriter | kStarving)) [[likely]] {
    return Status::ok;
  }
  if (deadline == kAtOnce) {
    return Status::timed_out;
  }
  session_.record.lock_waits.add();
  return contend(session_, pool_.descriptor(buffer), key, mode, deadline, has_pin, attempt);
}

// The same for a client that has no pin yet. Its `Status attempt(Word bars)` gives timed_out while
// it must wait.
template <class Design>
template <class Try>
BUFMAP_INLINE Status Locks<Design>::acquire_unpinned(BufferId buffer, const Key& key, LockMode mode,
                                                     Instant deadline, Try attempt) noexcept {
  Status last = kLookAgain;
  const Status status = acquire(buffer, key, mode, deadline, false, [&](Word bars) {
    return (last = attempt(bars)) != Status::timed_out;
  });
  return status == Status::ok ? last : status;
}

// The overflow may be full of dead clients' pins, so these two then recover them and try again.
template <class Design>
[[gnu::noinline]] Status Locks<Design>::pin_as_reader(BufferId buffer, const Key& key,
                                                      LockMode mode, Pin& pin,
                                                      Instant deadline) noexcept {
  const auto attempt = [&](Word) { return pins_.try_pin(buffer, key, mode, pin); };
  Status status = Status::ok;
  while ((status = acquire_unpinned(buffer, key, mode, deadline, attempt)) ==
             Status::too_many_pins &&
         (status = recover_when_full(pool_, status)) == Status::ok) {
  }
  return status;
}

template <class Design>
[[gnu::noinline]] Status Locks<Design>::pin_as_writer(BufferId buffer, const Key& key, Pin& pin,
                                                      Instant deadline) noexcept {
  constexpr LockMode kMode = LockMode::exclusive;
  Word filter = 0;
  const auto attempt = [&](Word bars) { return try_bar_readers(buffer, key, bars, filter); };
  for (;;) {
    Status status = acquire_unpinned(buffer, key, kMode, deadline, attempt);
    if (status != Status::ok ||
        (status = drain(buffer, {pool_, buffer}, filter, deadline)) != Status::ok) {
      return status;
    }
    if (Spot spot = kInLock; pins_.try_keep(buffer, kInLock, kMode, pin) ||
                             (status = pins_.keep(buffer, spot, kMode, pin)) == Status::ok) {
      return Status::ok;
    }
    pool_.descriptor(buffer).end_exclusion(session_.self);
    if (status != Status::too_many_pins ||
        (status = recover_when_full(pool_, status)) != Status::ok) {
      return status;
    }
  }
}

template <class Design>
BUFMAP_INLINE Status Locks<Design>::try_bar_readers(BufferId buffer, const Key& key, Word bars,
                                                    Word& filter) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  for (Word seen = 0; descriptor.is_open_with(key, seen) && (seen & kBarsPins) == 0;) {
    if ((seen & bars) != 0) {
      return Status::timed_out;
    }
    if (descriptor.try_begin_exclusion(seen, session_.self)) {
      filter = seen & kFilter;
      if (descriptor.holds(key)) {
        return Status::ok;
      }
      descriptor.end_exclusion(session_.self, filter);  // Another page left the word the same.
    }
  }
  return kLookAgain;
}

// A claimer may have closed the buffer. It will find the pin, and open it again.
template <class Design>
BUFMAP_INLINE bool Locks<Design>::try_bar_readers(const Pin& pin, Word bars,
                                                  Word& filter) noexcept {
  Descriptor& descriptor = pins_.descriptor(pin.buffer);
  for (Word seen = descriptor.state(); (seen & bars) == 0;) {
    if (descriptor.try_begin_exclusion(seen, session_.self)) {
      filter = seen & kFilter;
      return true;
    }
  }
  return false;
}

// For a client that has kWriter, which it gives up after an error. New readers stay barred
// throughout, or slow ones could take turns for ever.
template <class Design>
BUFMAP_INLINE Status Locks<Design>::drain(BufferId buffer, const Holders& others, Word filter,
                                          Instant deadline) noexcept {
  if (!others.await_readers(filter, kAtOnce)) [[unlikely]] {
    if (const Status status = await_drain(buffer, others, filter, deadline); status != Status::ok) {
      return status;
    }
  }
  if (Descriptor& descriptor = pool_.descriptor(buffer); (descriptor.state() & kHot) != 0) {
    descriptor.clear(kHot);
  }
  return Status::ok;
}

template <class Design>
[[gnu::noinline]] Status Locks<Design>::await_drain(BufferId buffer, const Holders& others,
                                                    Word filter, Instant deadline) noexcept {
  Status status = Status::timed_out;
  if (deadline != kAtOnce) {
    session_.record.lock_waits.add();
    const auto attempt = [&](Instant until) { return others.await_readers(filter, until); };
    status = session_.wait(deadline, attempt, /*bars_others=*/true);
  }
  if (status != Status::ok) {
    pool_.descriptor(buffer).end_exclusion(session_.self, filter);
    if (status == Status::timed_out && deadline != kAtOnce) {
      session_.after_refusal();
    }
  }
  return status;
}

template <class Design>
BUFMAP_INLINE bool Locks<Design>::try_share(Pin& pin) noexcept {
  PinRecord record = pins_.find(pin);
  Descriptor& descriptor = pins_.descriptor(pin.buffer);
  if ((descriptor.state() & kWriter) != 0) [[unlikely]] {
    return false;
  }
  const Word flags = pins_.flags_of(record.spot.place(), LockMode::shared);
  pins_.change_lock(pin, record, LockMode::none, LockMode::shared);
  if (!descriptor.admits(kWriter, 0, flags)) [[unlikely]] {
    pins_.change_lock(pin, LockMode::none);
    return false;
  }
  tsan::after_writers(&descriptor);
  return true;
}

template <class Design>
BUFMAP_INLINE Status Locks<Design>::lock(Pin& pin, LockMode mode, Instant deadline) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::none && mode != LockMode::none &&
                !session_.is_inherited());
  if (kDebugChecks && deadline == kNever) {
    static_cast<void>(pins_.find(pin));  // A false Pin is the likelier cause.
    will_wait_for_lock(pin.buffer);
  }
  if (mode == LockMode::shared) {
    return pins_.try_share_quickly(pin) ? Status::ok : share(pin, deadline);
  }
  return exclude<LockMode::none>(pin, deadline);
}

template <class Design>
[[gnu::noinline]] Status Locks<Design>::share(Pin& pin, Instant deadline) noexcept {
  return lock_mode(pin) == LockMode::none && try_share(pin) ? Status::ok
                                                            : await_share(pin, deadline);
}

template <class Design>
[[gnu::noinline]] Status Locks<Design>::await_share(Pin& pin, Instant deadline) noexcept {
  if (lock_mode(pin) != LockMode::none) {
    pins_.change_lock(pin, LockMode::none);  // A quick try met a writer.
  }
  return acquire(pin.buffer, pool_.descriptor(pin.buffer).key(), LockMode::shared, deadline, true,
                 [&](Word) { return try_share(pin); });
}

// A page that has no other reader, and only its seats to read, is one straight path.
template <class Design>
template <LockMode kOld>
[[gnu::noinline]] Status Locks<Design>::exclude(Pin& pin, Instant deadline) noexcept {
  PinRecord record = pins_.find(pin);
  Descriptor& descriptor = pins_.descriptor(pin.buffer);
  Word filter = 0;
  if (!try_bar_readers(pin, kWriter | kStarving | kCopying, filter)) [[unlikely]] {
    return await_exclusion<kOld>(pin, deadline);
  }
  // With no filter, the caller's own shared lock is in a seat.
  const std::uint64_t others =
      kOld == LockMode::shared ? but_seat(kReaderBits, seat_of(record.spot.place())) : kReaderBits;
  if (filter != 0 || descriptor.is_held(others)) [[unlikely]] {
    return finish_exclusion<kOld>(pin, filter, deadline);
  }
  pins_.change_lock(pin, record, kOld, LockMode::exclusive);
  return Status::ok;
}

template <class Design>
template <LockMode kOld>
[[gnu::noinline]] Status Locks<Design>::await_exclusion(Pin& pin, Instant deadline) noexcept {
  Word filter = 0;
  const Status status =
      acquire(pin.buffer, pool_.descriptor(pin.buffer).key(), LockMode::exclusive, deadline, true,
              [&](Word bars) { return try_bar_readers(pin, bars, filter); });
  return status == Status::ok ? finish_exclusion<kOld>(pin, filter, deadline) : status;
}

// For a client that has kWriter.
template <class Design>
template <LockMode kOld>
[[gnu::noinline]] Status Locks<Design>::finish_exclusion(Pin& pin, Word filter,
                                                         Instant deadline) noexcept {
  PinRecord record = pins_.find(pin);
  const Status status = drain(pin.buffer, pins_.others(pin, record, kReadBit), filter, deadline);
  if (status == Status::ok) {
    pins_.change_lock(pin, record, kOld, LockMode::exclusive);
  }
  return status;
}

template <class Design>
bool Locks<Design>::try_upgrade(Pin& pin) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::shared);
  return exclude<LockMode::shared>(pin, kAtOnce) == Status::ok;
}

template <class Design>
void Locks<Design>::downgrade(Pin& pin) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::exclusive);
  pins_.change_lock(pin, pins_.find(pin), LockMode::exclusive, LockMode::shared);
}

// As in PostgreSQL, others may pin the page once the lock is granted, and the waiter holds no lock
// while it sleeps.
template <class Design>
Status Locks<Design>::lock_for_cleanup(Pin& pin, Instant deadline) noexcept {
  Status status = Status::ok;
  while (status == Status::ok &&
         (status = lock(pin, LockMode::exclusive, deadline)) == Status::ok && !is_sole_pin(pin)) {
    pins_.change_lock(pin, LockMode::none);
    status = await_sole_pin(pin, deadline);
  }
  session_.record.cleanup_buffer.store(0, relaxed);
  return status;
}

// For the exclusive holder. New pins are barred meanwhile, or a client that takes one before it
// releases another could be missed in both places.
template <class Design>
bool Locks<Design>::is_sole_pin(const Pin& pin) noexcept {
  Descriptor& descriptor = pool_.descriptor(pin.buffer);
  descriptor.set(kCounting);
  fence_after_modify();  // Pairs with the fences in Descriptor::try_sit() and its kin.
  const bool is_alone = pins_.others(pin, pins_.find(pin), kPinBit).await_pins(kAtOnce);
  descriptor.change(~kCounting);
  return is_alone;
}

template <class Design>
Status Locks<Design>::await_sole_pin(const Pin& pin, Instant deadline) noexcept {
  if (const Status status = become_cleanup_waiter(pin.buffer); status != Status::ok) {
    return status;
  }
  if (has_passed(deadline)) {
    return Status::timed_out;
  }
  session_.record.lock_waits.add();
  const Holders holders = pins_.others(pin, pins_.find(pin), kPinBit);
  return session_.wait(deadline, [&](Instant until) { return holders.await_pins(until); });
}

// Two waiters would each wait for the other's pin, so the second is refused.
template <class Design>
Status Locks<Design>::become_cleanup_waiter(BufferId buffer) noexcept {
  const auto name = static_cast<std::uint32_t>(buffer) + 1;
  if (session_.record.cleanup_buffer.load(relaxed) == name) {
    return Status::ok;
  }
  SignedLock& cleanups = pool_.control->cleanups;
  if (const Status status = session_.await_lock(cleanups); status != Status::ok) {
    return status;
  }
  const bool is_first = std::ranges::none_of(
      std::span(pool_.records, pool_.clients.count()),
      [&](const ClientRecord& other) { return other.cleanup_buffer.load(relaxed) == name; });
  session_.record.cleanup_buffer.store(is_first ? name : 0, relaxed);
  cleanups.unlock();
  return is_first ? Status::ok : Status::page_pinned;
}

}  // namespace bufmap::detail::pool
