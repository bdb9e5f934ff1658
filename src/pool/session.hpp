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
#include "pool/shared.hpp"
#include "storage/bound_storage.hpp"

namespace bufmap::detail::pool {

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
class Session {
 public:
  using Pool = Shared<Design>;
  using Map = typename Pool::Map;

  static Result<Session> attach(const Pool& pool, const Storage& storage) noexcept;

  // In a forked child the pins and locks are still the parent's, so every call checks this.
  BUFMAP_INLINE bool is_inherited() const noexcept { return slot.is_inherited(); }

  // Flattened, since a call would return the optional through memory and stall the load of it.
  [[gnu::flatten]] BufferId lookup(const Tag& tag) noexcept {
    return map.lookup(tag).value_or(BUFMAP_NONE);
  }

  // Calls `bool attempt(Instant until)` until it is true. Fails with timed_out or client_died.
  template <class Attempt>
  Status wait(Instant deadline, Attempt attempt) noexcept;
  Status await_lock(CompactLock& lock) noexcept {
    return wait(kNever, [&](Instant until) { return lock.lock(until); });
  }
  // Waits for another client's claim or write, until `bool done(Word)` holds.
  template <class Done>
  Status await_io(Descriptor& descriptor, Done done) noexcept {
    record.io_waits.add();
    return wait(kNever, [&](Instant until) { return descriptor.await(until, done); });
  }

  const Pool pool;
  ClientSlot slot;
  typename Map::Client map;
  ClientRecord& record = pool.records[slot.index()];
  Replacement replacement{pool, record};
  BoundStorage storage;
  Hooks hooks{pool.control->io.hooks};
  Lifeline lifeline;

 private:
  Session(const Pool& shared, ClientSlot claimed, typename Map::Client table,
          BoundStorage bound) noexcept
      : pool(shared), slot(std::move(claimed)), map(std::move(table)), storage(std::move(bound)) {}

  Instant next_recovery_ = kAtOnce;  // For waits that are shorter than a DeathWatch's period.
};

template <class Design>
Result<Session<Design>> Session<Design>::attach(const Pool& pool, const Storage& storage) noexcept {
  Result<BoundStorage> bound =
      BoundStorage::bind(storage, pool.config.page_size, pool.header->identity);
  if (!bound) {
    return bound.status();
  }
  Result<ClientSlot> slot = pool.claim_client();
  if (!slot) {
    return slot.status();
  }
  Result<typename Map::Client> map = pool.map.attach();
  if (!map) {
    return map.status();
  }
  Session session(pool, std::move(*slot), std::move(*map), std::move(*bound));
  return session.lifeline.is_cut() ? Status::out_of_memory : Result<Session>(std::move(session));
}

template <class Design>
template <class Attempt>
Status Session<Design>::wait(Instant deadline, Attempt attempt) noexcept {
  bool done = false;
  const auto sleep = [&](Instant until) { return done = attempt(std::min(until, deadline)); };
  const auto check = [&] {
    if (done) {
      return Status::ok;
    }
    if (!pool.is_abandoned() && (deadline == kNever || has_passed(next_recovery_))) {
      next_recovery_ = os::now() + DeathWatch::kPeriod;
      static_cast<void>(pool.recover());
    }
    if (pool.is_abandoned()) {
      return Status::client_died;
    }
    return has_passed(deadline) ? Status::timed_out : Status::ok;
  };
  Status status = Status::ok;
  for (DeathWatch watch; !done && status == Status::ok;) {
    status = watch.wait(sleep, check);
  }
  return status;
}

}  // namespace bufmap::detail::pool
