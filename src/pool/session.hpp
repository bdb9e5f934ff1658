// What every part of a client needs: its slot in the pool, its handles, and its way to wait.
//
// Every wait goes through wait(), so none outlasts the death of the client that it waits for. No
// lock, wait or table call changes errno, so a storage's reaches the caller.
#pragma once

#include <algorithm>
#include <cerrno>
#include <utility>

#include "pool/hooks.hpp"
#include "pool/lifeline.hpp"
#include "pool/recovery.hpp"
#include "storage/bound_storage.hpp"

namespace bufmap::detail::pool {

// An internal result: another client came between, and the caller looks its tag up again. No
// storage can give it, since storage_status() lets only errors through.
inline constexpr Status kLookAgain{1};

// The first of several errors, with its errno.
class FirstError {
 public:
  void note(Status status) noexcept {
    if (status_ == Status::ok) {
      status_ = status;
      cause_ = errno;
    }
  }
  bool any() const noexcept { return status_ != Status::ok; }
  Status report() const noexcept {
    errno = cause_;
    return status_;
  }

 private:
  Status status_ = Status::ok;
  int cause_ = 0;
};

template <class Design>
Result<ClientSlot> claim_slot(const Shared<Design>& pool) noexcept {
  Result<ClientSlot> slot = pool.clients.claim([&] { return recover_clients(pool); });
  fence(release);  // Whoever sees the new client's holds, in recovery, sees it own the slot.
  return slot;
}

template <class Design>
class Session {
 public:
  using Pool = Shared<Design>;

  // It is inline, since a forked child takes a page fault for each stretch of code that it runs.
  static Result<Session> attach(const Pool& pool, const Storage& storage) noexcept;

  Session(Session&&) noexcept = default;
  ~Session() {
    if (slot.is_ours()) {
      map.leave();
    }
  }

  // In a forked child the pins and locks are still the parent's, so every call checks this.
  BUFMAP_INLINE bool is_inherited() const noexcept { return slot.is_inherited(); }

  [[gnu::noinline]] BufferId lookup(const Tag& tag) noexcept {
    const Key key = Key::of(tag);
    return map.lookup(key, pool.hash(key));
  }

  // Calls `bool attempt(Instant until)` until it is true. Fails with timed_out or client_died.
  template <class Attempt>
  Status wait(Instant deadline, Attempt attempt, bool bars_others = false) noexcept;
  // For a call that another client has defeated, and that does not wait. A caller that keeps trying
  // is a waiter, and after a period takes its turns to look. True if that recovered a client.
  bool after_refusal() noexcept;
  Status await_lock(SignedLock& lock) noexcept {
    return lock.lock(self, kAtOnce)
               ? Status::ok
               : wait(kNever, [&](Instant until) { return lock.lock(self, until); });
  }
  // Waits for another client's claim or write, until `bool done(Word)` holds.
  template <class Done>
  Status await_io(Descriptor& descriptor, Done done) noexcept {
    record.io_waits.add();
    return wait(kNever, [&](Instant until) { return descriptor.await(until, done); });
  }

  const Pool pool;
  ClientSlot slot;
  typename Design::MapClient map{pool.map, slot.index()};
  ClientRecord& record = pool.records[slot.index()];
  const Signature self{slot.index()};
  Replacement replacement{pool, record};
  BoundStorage storage;
  Hooks hooks{pool.control->io.hooks};
  Lifeline lifeline;

 private:
  BUFMAP_INLINE Session(const Pool& shared, ClientSlot claimed, BoundStorage bound) noexcept
      : pool(shared), slot(std::move(claimed)), storage(std::move(bound)) {
    record.views().store(kHasNoViews, relaxed);
  }

  DeathWatch retries_{pool.control->looks};
  Instant retried_by_ = kAtOnce;  // A later refusal is the first of a new series.
};

template <class Design>
BUFMAP_INLINE Result<Session<Design>> Session<Design>::attach(const Pool& pool,
                                                              const Storage& storage) noexcept {
  Result<BoundStorage> bound =
      BoundStorage::bind(storage, pool.config.page_size, pool.header->identity, pool.control->tie);
  if (!bound) {
    return bound.status();
  }
  Result<ClientSlot> slot = claim_slot(pool);
  if (!slot) {
    return slot.status();
  }
  Session session(pool, std::move(*slot), std::move(*bound));
  if (session.lifeline.is_cut()) {
    return Status::out_of_memory;
  }
  return session;
}

template <class Design>
template <class Attempt>
Status Session<Design>::wait(Instant deadline, Attempt attempt, bool bars_others) noexcept {
  DeathWatch watch(pool.control->looks);
  if (bars_others) {
    watch.bar_others();
  }
  while (!attempt(std::min(deadline, watch.deadline()))) {
    const bool is_late = has_passed(deadline);
    if (!pool.is_abandoned() && watch.is_my_turn()) {
      recover_clients(pool);
    } else if (is_late && !bars_others) {
      after_refusal();
    }
    if (pool.is_abandoned() || is_late) {
      return pool.is_abandoned() ? Status::client_died : Status::timed_out;
    }
  }
  return Status::ok;
}

template <class Design>
[[gnu::noinline]] bool Session<Design>::after_refusal() noexcept {
  if (has_passed(std::exchange(retried_by_, os::now() + DeathWatch::kPeriod))) {
    retries_ = DeathWatch(pool.control->looks);
  }
  return retries_.is_my_turn() && !pool.is_abandoned() && recover_clients(pool) != 0;
}

}  // namespace bufmap::detail::pool
