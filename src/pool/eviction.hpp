// Finding a buffer for a miss, in three stages that each try harder than the last.
//
// 1. The replacement policy offers victims. Their pages stay open to others while they are written,
//    so an eviction may lose to a new pin.
// 2. The client sweeps the whole pool. It sets kReserved on a victim, which bars new pins, so only
//    a failed write defeats it. It passes over such a victim, and reports the error if none will
//    do.
// 3. Pins move, so a sweep can meet the same few again and again. Under the reservation lock, the
//    client sets kReserved on each pinned buffer. Their pins can then only fall, so if a second
//    pass finds each still reserved and pinned, all were pinned at once. It neither waits nor does
//    I/O meanwhile.
//
// Progress: a search starts again only after another client's claim or write has ended.
#pragma once

#include "pool/placement.hpp"
#include "pool/writes.hpp"
#include "table/hashed_hints.hpp"

namespace bufmap::detail::pool {

// How far a client goes for a victim.
enum class Effort {
  policy_only,  // It may write one, but waits for no other client.
  any,
};

// Its caller counts a hold.
template <class Design>
class Evictor {
 public:
  Evictor(Session<Design>& session, Frames<Design>& frames, Reads<Design>& reads,
          Writer<Design>& writer, Placement<Design>& placement) noexcept
      : session_(session), frames_(frames), reads_(reads), writer_(writer), placement_(placement) {}

  Result<BufferId> claim_victim(const Key& key, Effort effort) noexcept;

  // The steps of stages 2 and 3, which a shrink takes too.
  Status await_pinned_or_idle(BufferId buffer) noexcept;
  Result<BufferId> reserve_idle_buffer() noexcept;
  bool try_evict(BufferId buffer, Word seen, Word bar, FirstError& failure) noexcept;

 private:
  Result<BufferId> claim_any(FirstError& failure) noexcept;

  Session<Design>& session_;
  Frames<Design>& frames_;
  Reads<Design>& reads_;
  Writer<Design>& writer_;
  Placement<Design>& placement_;
  const Shared<Design>& pool_ = session_.pool;
};

// Returns a closed buffer with no mapping. With Effort::policy_only it may return BUFMAP_NONE.
template <class Design>
[[gnu::flatten]] Result<BufferId> Evictor<Design>::claim_victim(const Key& key,
                                                                Effort effort) noexcept {
  if (const BufferId buffer = placement_.claim_preferred(key); buffer != BUFMAP_NONE) {
    return buffer;
  }
  placement_.pause();
  FirstError failure;
  const auto take = [&](BufferId buffer, Word seen) {
    // The erase and the read would otherwise wait for these one after the other.
    hashed(session_.map).prefetch(pool_.hash(pool_.descriptor(buffer).key()));
    prefetch_for_read(pool_.page(buffer));
    // After one write has failed, more are likely to, so clean pages come first.
    return (!failure.any() || (seen & kDirty) == 0) && try_evict(buffer, seen, 0, failure);
  };
  const BufferId chosen = session_.replacement.choose(pool_, pool_.hash(key), take);
  return chosen != BUFMAP_NONE || effort == Effort::policy_only ? chosen : claim_any(failure);
}

template <class Design>
[[gnu::noinline]] Result<BufferId> Evictor<Design>::claim_any(FirstError& failure) noexcept {
  reads_.complete_all();  // Their buffers are pinned, and only this client can let them go.
  for (;;) {
    bool has_failed = false;
    for (BufferId buffer = 0; buffer < pool_.active(); ++buffer) {
      if (const Status status = await_pinned_or_idle(buffer); status != Status::ok) {
        return status;
      }
      FirstError own;
      if (const Word seen = pool_.descriptor(buffer).state();
          (seen & kInUse) == 0 && try_evict(buffer, seen, kReserved, own)) {
        return buffer;
      }
      has_failed |= own.any();
      failure.note(own.report());
    }
    if (has_failed) {
      return failure.report();
    }
    const Result<BufferId> idle = reserve_idle_buffer();
    if (!idle) {
      return idle;
    }
    if (*idle != BUFMAP_NONE &&
        try_evict(*idle, pool_.descriptor(*idle).state(), kReserved, failure)) {
      return idle;
    }
  }
}

// A claim or a write of an unpinned buffer ends without the caller's help.
template <class Design>
Status Evictor<Design>::await_pinned_or_idle(BufferId buffer) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const auto is_decided = [](Word seen) {
    return (seen & kPins) != 0 || (seen & (kClaimed | kWriting)) == 0;
  };
  return is_decided(descriptor.state()) ? Status::ok : session_.await_io(descriptor, is_decided);
}

// Returns a buffer that is unpinned, claimed and reserved, but still open if it has a page. The
// result is BUFMAP_NONE if another client has such a buffer, so that the caller should wait for it.
template <class Design>
Result<BufferId> Evictor<Design>::reserve_idle_buffer() noexcept {
  CompactLock& reservation = pool_.control->reservation;
  if (const Status status = session_.await_lock(reservation); status != Status::ok) {
    return status;
  }
  const BufferId active = pool_.active();
  Result<BufferId> result = Status::all_pinned;
  for (bool reserved_more = true; std::exchange(reserved_more, false);) {
    for (BufferId buffer = 0; buffer < active && !result.ok(); ++buffer) {
      Descriptor& descriptor = pool_.descriptor(buffer);
      Word seen = descriptor.state();
      if ((seen & kReserved) == 0) {
        seen = descriptor.set(kReserved) | kReserved;
        reserved_more = true;
      }
      if ((seen & kPins) != 0 ||
          ((seen & kSlotted) != 0 && is_pinned_in_slot(pool_.clients, buffer))) {
        continue;
      }
      const bool claimed = (seen & (kClaimed | kWriting | kRetired)) == 0 &&
                           descriptor.replace(seen, seen | kClaimed);
      result = claimed ? buffer : BUFMAP_NONE;
    }
  }
  for (BufferId buffer = 0; buffer < active; ++buffer) {
    Descriptor& descriptor = pool_.descriptor(buffer);
    for (Word seen = descriptor.state(); (seen & (kReserved | kClaimed)) == kReserved;) {
      if (descriptor.replace(seen, seen & ~kReserved)) {
        descriptor.wake_if_awaited(seen);
        break;
      }
    }
  }
  reservation.unlock();
  if (result.ok()) {
    return result;
  }
  const Status status = pool_.recover_after(Status::all_pinned);
  return status == Status::ok ? Result<BufferId>(BUFMAP_NONE) : status;
}

// Closes and unmaps a buffer whose state, `seen`, has no pin. It must have no claim either, but for
// the caller's own. `bar` is kReserved to keep new pins off meanwhile, or else zero.
template <class Design>
bool Evictor<Design>::try_evict(BufferId buffer, Word seen, Word bar,
                                FirstError& failure) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const bool is_claimed = (seen & kClaimed) != 0;
  if (!is_claimed && (seen & (kDirty | kSlotted)) == 0) {
    if (!descriptor.try_close(seen)) {  // A clean, cold page is closed in the step that claims it.
      return false;
    }
  } else {
    if (!is_claimed && !descriptor.replace(seen, seen | kClaimed | bar)) {
      return false;
    }
    const bool is_cold = frames_.try_cool(buffer);
    const Status status = is_cold ? writer_.write_victim(buffer) : Status::ok;
    failure.note(status);
    if (!is_cold || status != Status::ok || !descriptor.close_if_unpinned(kDirty)) {
      descriptor.give_up_claim();
      return false;
    }
  }
  if ((seen & kValid) != 0) {
    forget_writes(pool_, buffer);
    session_.map.erase(descriptor.key().tag());
    session_.record.evictions.add();
  }
  return true;
}

}  // namespace bufmap::detail::pool
