// Finding a buffer for a miss, in three stages that each try harder than the last.
//
// 1. The replacement policy offers victims. Their pages stay open to others while they are written,
//    so an eviction may lose to a new pin.
// 2. The client sweeps the pool. It sets kReserved on a victim, which bars new pins, so only a
//    failed write defeats it. The first sweep waits for nobody, and after a failed write takes only
//    clean pages. The pool remembers the last buffers that were found so. While a full disk or a
//    drop leaves few others, misses take turns in those, and each sweeps only a little for more.
//    The second sweep outwaits I/O and tries every write, and reports an error if none will do.
// 3. Pins move, so a sweep can meet the same few again and again. Under the reservation lock, the
//    client sets kReserved on each pinned buffer. Their pins can then only fall, so if a second
//    pass finds each still reserved and pinned, all were pinned at once. It neither waits nor does
//    I/O meanwhile.
//
// Progress: a search starts again only after another client's claim or write has ended.
#pragma once

#include "pool/cleaner.hpp"
#include "pool/placement.hpp"

namespace bufmap::detail::pool {

// How far a client goes for a victim.
enum class Effort {
  policy_only,  // It may write one, but waits for no other client.
  any,
};

template <class Design>
class Evictor {
 public:
  Evictor(Session<Design>& session, Frames<Design>& frames, Reads<Design>& reads,
          Writer<Design>& writer, Cleaner<Design>& cleaner, Placement<Design>& placement) noexcept
      : session_(session),
        frames_(frames),
        reads_(reads),
        writer_(writer),
        cleaner_(cleaner),
        placement_(placement) {}

  BufferId claim_victim(const Tag& tag, std::uint64_t hash, Effort effort) noexcept;
  BufferId claim_victim(const Tag& tag, Effort effort) noexcept;

  // The steps of stages 2 and 3, which a shrink takes too.
  Status await_pinned_or_idle(BufferId buffer) noexcept;
  Result<BufferId> reserve_idle_buffer() noexcept;
  bool try_evict(BufferId buffer, Word seen, Word bar, FirstError& failure) noexcept;
  bool try_evict_idle(BufferId buffer, Word obstacles, FirstError& failure) noexcept;
  template <Word kClaim>
  Word try_clean(BufferId buffer, FirstError& failure) noexcept;

 private:
  Result<BufferId> claim_any() noexcept;
  BufferId sweep_without_waiting(std::uint32_t count) noexcept;
  BufferId claim_fallback() noexcept;
  BufferId remember(BufferId buffer) noexcept;
  void remove_page(BufferId buffer, std::uint64_t hash) noexcept;

  Session<Design>& session_;
  Frames<Design>& frames_;
  Reads<Design>& reads_;
  Writer<Design>& writer_;
  Cleaner<Design>& cleaner_;
  Placement<Design>& placement_;
  const Shared<Design>& pool_ = session_.pool;
  Fallbacks& fallbacks_ = pool_.control->io.fallbacks;
  FirstError failure_;  // Of the writes for the present miss.
};

// Returns a closed buffer with no mapping, or an error's code. With Effort::policy_only it may
// return BUFMAP_NONE. `hash` is the tag's.
template <class Design>
BUFMAP_INLINE BufferId Evictor<Design>::claim_victim(const Tag& tag, std::uint64_t hash,
                                                     Effort effort) noexcept {
  Session<Design>& session = session_;
  if (session.replacement.may_have_free_buffers()) [[unlikely]] {
    if (const BufferId buffer = placement_.claim_preferred(Key::load(tag)); buffer != BUFMAP_NONE) {
      return buffer;
    }
  }
  failure_ = {};
  const auto take = [this](BufferId buffer, Word seen) {
    return ((seen & kDirty) == 0 || (seen = try_clean<0>(buffer, failure_)) != 0) &&
           frames_.try_close(buffer, seen, kDirty);
  };
  const BufferId chosen =
      session.replacement.choose(session.pool, hash, take, effort == Effort::policy_only);
  if (chosen != BUFMAP_NONE) [[likely]] {
    remove_page(chosen, session.replacement.victim_hash());
    return chosen;
  }
  if (effort == Effort::policy_only) {
    return BUFMAP_NONE;
  }
  const Result<BufferId> any = claim_any();
  return any ? *any : static_cast<BufferId>(any.status());
}

template <class Design>
[[gnu::noinline, gnu::flatten]] BufferId Evictor<Design>::claim_victim(const Tag& tag,
                                                                       Effort effort) noexcept {
  return claim_victim(tag, pool_.hash(Key::of(tag)), effort);
}

template <class Design>
[[gnu::noinline]] Result<BufferId> Evictor<Design>::claim_any() noexcept {
  constexpr std::uint32_t kShortSweep = 256;
  reads_.complete_all();  // Their buffers are pinned, and only this client can let them go.
  const auto active = static_cast<std::uint32_t>(pool_.active());
  const std::uint32_t near = std::min(active, kShortSweep);
  if (BufferId buffer = sweep_without_waiting(near);
      buffer != BUFMAP_NONE || (buffer = claim_fallback()) != BUFMAP_NONE ||
      (buffer = sweep_without_waiting(active - near)) != BUFMAP_NONE) {
    return buffer;
  }
  for (;;) {
    FirstError failure;
    for (BufferId buffer = 0; buffer < pool_.active(); ++buffer) {
      if (const Status status = await_pinned_or_idle(buffer); status != Status::ok) {
        return status;
      }
      if (try_evict_idle(buffer, 0, failure)) {
        return remember(buffer);
      }
    }
    if (failure.any()) {
      return failure.report();
    }
    const Result<BufferId> idle = reserve_idle_buffer();
    if (!idle || (*idle != BUFMAP_NONE &&
                  try_evict(*idle, pool_.descriptor(*idle).state(), kReserved, failure))) {
      return idle;
    }
  }
}

// Looks at the `count` buffers after the last that any client swept.
template <class Design>
BufferId Evictor<Design>::sweep_without_waiting(std::uint32_t count) noexcept {
  const auto active = static_cast<std::uint32_t>(pool_.active());
  std::uint32_t at = fallbacks_.sweep.load(relaxed);
  bool is_taken = false;
  for (; count != 0 && !is_taken; --count) {
    at = at < active ? at : 0;
    is_taken = try_evict_idle(static_cast<BufferId>(at++), failure_.any() ? kDirty : 0, failure_);
  }
  fallbacks_.sweep.store(at, relaxed);
  return is_taken ? remember(static_cast<BufferId>(at - 1)) : BUFMAP_NONE;
}

// One whose write fails is forgotten.
template <class Design>
BufferId Evictor<Design>::claim_fallback() noexcept {
  const std::uint32_t first = fallbacks_.turn.load(relaxed);
  for (std::uint32_t turn = first; turn != first + Fallbacks::kCount; ++turn) {
    Atomic<std::uint32_t>& entry = fallbacks_.buffers[turn % Fallbacks::kCount];
    const auto buffer = static_cast<BufferId>(entry.load(relaxed) - 1);
    FirstError failure;
    if (pool_.has(buffer) && try_evict_idle(buffer, 0, failure)) {
      fallbacks_.turn.store(turn + 1, relaxed);
      return buffer;
    }
    if (failure.any()) {
      entry.store(0, relaxed);
    }
  }
  return BUFMAP_NONE;
}

// Each buffer has one entry that it may take, so none is there twice.
template <class Design>
BufferId Evictor<Design>::remember(BufferId buffer) noexcept {
  const auto name = static_cast<std::uint32_t>(buffer) + 1;
  fallbacks_.buffers[(name * 0x9E3779B9 >> 16) % Fallbacks::kCount].store(name, relaxed);
  return buffer;
}

// A claim or a write of an unpinned buffer ends without the caller's help.
template <class Design>
Status Evictor<Design>::await_pinned_or_idle(BufferId buffer) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const auto is_decided = [&](Word seen) {
    return (seen & kWriter) != 0 || descriptor.is_held() || (seen & (kClaimed | kWriting)) == 0;
  };
  return is_decided(descriptor.state()) ? Status::ok : session_.await_io(descriptor, is_decided);
}

// Returns a buffer that is unpinned, claimed and reserved, but still open if it has a page. The
// result is BUFMAP_NONE if another client has such a buffer, so that the caller should wait for it.
template <class Design>
Result<BufferId> Evictor<Design>::reserve_idle_buffer() noexcept {
  SignedLock& reservation = pool_.control->reservation;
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
        fence_after_modify();  // Pairs with the fences in Descriptor::try_sit() and its kin.
        reserved_more = true;
      }
      if ((seen & kWriter) != 0 || !Holders(pool_, buffer).await_pins(kAtOnce)) {
        continue;
      }
      const bool claimed = (seen & (kClaimed | kWriting | kRetired)) == 0 &&
                           descriptor.replace(seen, seen | kClaimed | session_.self.claimer);
      result = claimed ? buffer : BUFMAP_NONE;
    }
  }
  for (BufferId buffer = 0; buffer < active; ++buffer) {
    pool_.descriptor(buffer).end_reservation();
  }
  reservation.unlock();
  if (result.ok()) {
    return result;
  }
  const Status status = recover_when_full(pool_, Status::all_pinned);
  return status == Status::ok ? Result<BufferId>(BUFMAP_NONE) : status;
}

// Closes and unmaps a buffer whose state, `seen`, has no write. It must have no claim either, but
// for the caller's own. `bar` is kReserved to keep new pins off meanwhile, or else zero.
template <class Design>
[[gnu::noinline]] bool Evictor<Design>::try_evict(BufferId buffer, Word seen, Word bar,
                                                  FirstError& failure) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  if ((seen & (kDirty | kWriter)) != 0) {
    if ((seen & kClaimed) == 0 &&
        !descriptor.replace(seen, seen | kClaimed | session_.self.claimer | bar)) {
      return false;
    }
    if ((seen = try_clean<kClaimed>(buffer, failure)) == 0) {
      descriptor.give_up_claim();
      return false;
    }
  }
  const bool closes = frames_.try_close(buffer, seen, kDirty);
  if (closes) {
    remove_page(buffer, pool_.hash(descriptor.key()));
  }
  return closes;
}

// The same for a buffer in any state. It leaves one that is in use, or has one of `obstacles`.
template <class Design>
bool Evictor<Design>::try_evict_idle(BufferId buffer, Word obstacles,
                                     FirstError& failure) noexcept {
  const Descriptor& descriptor = pool_.descriptor(buffer);
  const Word seen = descriptor.state();
  return (seen & obstacles) == 0 && descriptor.is_idle(seen) &&
         try_evict(buffer, seen, kReserved, failure);
}

// Empties a buffer that the caller has closed, if it has a page. `hash` is that page's.
template <class Design>
BUFMAP_INLINE void Evictor<Design>::remove_page(BufferId buffer, std::uint64_t hash) noexcept {
  Session<Design>& session = session_;
  Descriptor& descriptor = session.pool.descriptor(buffer);
  if (Descriptor::is_stable(descriptor.version())) [[likely]] {
    descriptor.begin_change();
    if ((descriptor.state() & kWritten) != 0) {
      forget_writes(session.pool.io[buffer], session.pool.control->io.syncs);
    }
    session.record.evictions.add();
    placement_.pause();
    Frames<Design>::unmap(session, descriptor, buffer, hash);
  }
}

// Writes a page, which stays open, and returns its state if it is then clean and idle, or else
// zero. `kClaim` is kClaimed for its claimer, and zero for a page that the policy offers. After one
// write has failed, more are likely to, so the policy's clean pages come first.
template <class Design>
template <Word kClaim>
[[gnu::noinline, gnu::flatten]] Word Evictor<Design>::try_clean(BufferId buffer,
                                                                FirstError& failure) noexcept {
  constexpr Word kTested = kDirty | kValid | (kClaim != 0 ? kClaimed | kWriter : kInUse);
  const Descriptor& descriptor = session_.pool.descriptor(buffer);
  if (kClaim == 0 && (failure.any() || descriptor.is_held())) [[unlikely]] {
    return 0;
  }
  if (const Status status =
          kClaim != 0 ? writer_.write_victim(buffer, kClaim) : cleaner_.write_victim(buffer);
      status != Status::ok) [[unlikely]] {
    failure.note(status);
  }
  const Word seen = descriptor.state();
  return (seen & kTested) == (kValid | kClaim) ? seen : 0;
}

}  // namespace bufmap::detail::pool
