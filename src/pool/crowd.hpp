// The pins that name nobody, and how a dead client's are taken back all the same.
//
// Any client may pin any set of pages, and no memory of the pool's size can record that. So a pin
// that finds neither a seat nor a slot is only counted, and its holder alone knows where. After a
// death the survivors count theirs again, as in sleepable RCU, and what is left was the dead one's.
//
// A descriptor counts pins in one word and shared locks in another. Each kind is recounted by
// itself, so an idle client's pins hold up no writer. A word has two halves, and a client's record
// says in which half it counts, if at all.
//
//   settled -> a counted client dies: owed -> the halves swap: draining -> the old half is zeroed
//
// An idle survivor holds that up, and may be waiting for whoever waits for the dead client's page.
// So each client also has a CrowdFilter of its buffers. Meanwhile each look for the dead probes the
// crowds, and zeroes every half that no client's filter claims. A waiter knows its own counts, so
// its own filter never holds it up.
//
// Invariants
//   1. A client's record names a half before it counts there, and until it has stopped.
//   2. It publishes the name, fences, and checks that the half is still the current one. A sweeper
//      swaps the halves, fences, and reads the records. So one of the two sees the other.
//   3. The old half is zeroed only when no record names it, and before the halves swap again.
//   4. A count changes halves in one step, so the word never shows too few.
//   5. A client's filter has a buffer before it counts there, and until it has stopped.
//   6. A count that leaves a half takes the word's probe away in the same step. So if a probe
//      lasts, the filters that were read meanwhile show all who were counted when it was put there.
//
// Progress. Counting is lock-free, and nobody waits for a sweep. A survivor recounts when it waits,
// or gets a page other than the quick way. Until then it keeps a dead client's counts only in the
// buffers that its filter claims.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "pool/client_record.hpp"
#include "pool/crowd_filter.hpp"
#include "pool/pin_table.hpp"
#include "pool/signed_lock.hpp"

namespace bufmap::detail::pool {

// The state of the recounts, for the whole pool.
class Crowds {
 public:
  // Pairs with the changes in sweep().
  unsigned half(Crowd kind) const noexcept { return rounds_[kind].load(acquire) & kHalf; }

  bool is_settled(Crowd kind) const noexcept {
    return (rounds_[kind].load(acquire) & (kDraining | kOwed)) == 0;
  }

  // For the recoverer of a client. It can be repeated.
  template <class Pool>
  void forget(const Pool& pool, ClientRecord& dead, const Signature& name) noexcept {
    for (const Crowd kind : {kPinCrowd, kReaderCrowd}) {
      if (dead.crowds[kind].load(relaxed) != 0) {
        rounds_[kind].fetch_or(kOwed, acq_rel);
        dead.crowds[kind].store(0, release);
      }
    }
    if (sweeper_.is_held_by(name)) {
      sweeper_.unlock();
    }
    sweep_if_due(pool, name);
  }

  // For whoever has changed a record. If another client is sweeping, that one looks again.
  template <class Pool>
  void sweep_if_due(const Pool& pool, const Signature& self) noexcept {
    const auto any_is_due = [&] {
      fence(seq_cst);  // Pairs with itself, and with the fence in CrowdMember::join().
      return is_due(pool, kPinCrowd) || is_due(pool, kReaderCrowd);
    };
    while (any_is_due() && sweeper_.lock(self, kAtOnce)) {
      for (const Crowd kind : {kPinCrowd, kReaderCrowd}) {
        fence(seq_cst);
        if (is_due(pool, kind)) {
          sweep(pool, kind);
        }
      }
      sweeper_.unlock();
    }
  }

  // For anybody, client or not. It reads every descriptor, unless no recount is under way.
  template <class Pool>
  void clear_unclaimed(const Pool& pool) noexcept {
    for (const Crowd kind : {kPinCrowd, kReaderCrowd}) {
      if (!is_settled(kind)) {
        const std::uint64_t probe = next_probe();
        for (BufferId buffer = 0; buffer < pool.buffers; ++buffer) {
          if (const std::uint64_t probed = pool.descriptor(buffer).probe_crowd(kind, probe)) {
            pool.descriptor(buffer).try_clear_crowd(kind, probed,
                                                    probed & claimed(pool, kind, buffer));
          }
        }
      }
    }
  }

  // For a client that has `own` in that crowd. It leaves only those, unless another has a claim.
  // The first look at the claims saves probes, whose values wrap.
  template <class Pool>
  void clear_but_own(const Pool& pool, Crowd kind, BufferId buffer, std::uint32_t slot,
                     std::uint64_t own) noexcept {
    if (claimed(pool, kind, buffer, slot) == 0) {
      const std::uint64_t probed = pool.descriptor(buffer).probe_crowd(kind, next_probe());
      if (probed != 0) {
        const bool is_alone = claimed(pool, kind, buffer, slot) == 0;
        pool.descriptor(buffer).try_clear_crowd(kind, probed, is_alone ? own : probed % kProbeUnit);
      }
    }
  }

 private:
  static constexpr std::uint32_t kNobody = ~0U;
  static constexpr std::uint32_t kHalf = 1, kDraining = 2, kOwed = 4;
  static constexpr std::uint64_t kProbes = ~std::uint64_t{0} / kProbeUnit;  // That differ.

  std::uint64_t next_probe() noexcept {
    return (probes_.fetch_add(1, relaxed) % kProbes + 1) * kProbeUnit;
  }

  // The mask of the halves in which a client may count. One that lags may be between the two.
  template <class Pool>
  std::uint64_t claimed(const Pool& pool, Crowd kind, BufferId buffer,
                        std::uint32_t exempt = kNobody) const noexcept {
    const unsigned current = half(kind);
    std::uint64_t halves = 0;
    for (std::uint32_t slot = 0; slot < pool.clients.count(); ++slot) {
      const unsigned named = pool.records[slot].crowds[kind].load(acquire);
      if (named != 0 && slot != exempt && pool.crowd_filter(slot, kind).may_have(buffer)) {
        halves |= crowd_mask(current) | crowd_mask(named - 1);
      }
    }
    return halves;
  }

  template <class Pool>
  bool is_due(const Pool& pool, Crowd kind) const noexcept {
    const std::uint32_t round = rounds_[kind].load(acquire);
    const auto lags = [&](const ClientRecord& record) {
      return record.crowds[kind].load(acquire) == 1 + (~round & kHalf);  // Pairs with its stores.
    };
    return (round & kDraining) != 0
               ? std::ranges::none_of(std::span(pool.records, pool.clients.count()), lags)
               : (round & kOwed) != 0;
  }

  template <class Pool>
  [[gnu::noinline]] void sweep(const Pool& pool, Crowd kind) noexcept {
    const std::uint32_t round = rounds_[kind].load(acquire);
    if ((round & kDraining) == 0) {
      rounds_[kind].exchange((~round & kHalf) | kDraining, acq_rel);
      return;
    }
    for (BufferId buffer = 0; buffer < pool.buffers; ++buffer) {
      pool.descriptor(buffer).clear_crowd(kind, ~round & kHalf);
    }
    rounds_[kind].fetch_and(~kDraining, acq_rel);
  }

  Atomic<std::uint32_t> rounds_[2];
  Atomic<std::uint32_t> probes_;
  SignedLock sweeper_;
};

// One client's counts. Each of its pins that has any is in its table.
template <class Pool>
class CrowdMember {
 public:
  CrowdMember(const Pool& pool, std::uint32_t slot, const PinTable& table) noexcept
      : pool_(pool), slot_(slot), table_(table) {}

  // The caller then checks the descriptor's state.
  [[gnu::noinline]] void enter(BufferId buffer, Crowd kind) noexcept {
    pool_.crowd_filter(slot_, kind).add(buffer, uses_[kind], counts_[kind] == 0);
    if (counts_[kind]++ == 0) {
      join(kind);
    }
    pool_.descriptor(buffer).add_to_crowd(kind, crowd_unit(half(kind)));
  }
  [[gnu::noinline]] void leave(BufferId buffer, Crowd kind) noexcept {
    pool_.descriptor(buffer).take_from_crowd(kind, crowd_unit(half(kind)));
    pool_.crowd_filter(slot_, kind).remove(buffer, uses_[kind]);
    if (--counts_[kind] == 0) {
      record_.crowds[kind].store(0, release);
      crowds_.sweep_if_due(pool_, self_);
    }
  }

  // Counts again if a death calls for it. No pin may be between its descriptor and the table.
  void recount() noexcept {
    for (const Crowd kind : {kPinCrowd, kReaderCrowd}) {
      while (counts_[kind] != 0 && half(kind) != crowds_.half(kind))
        [[unlikely]] { change_halves(kind); }
    }
  }

  // The same, for a client that wants the others to leave that crowd.
  void recount(BufferId buffer, Crowd kind) noexcept {
    recount();
    if (counts_[kind] != 0 && !crowds_.is_settled(kind)) [[unlikely]] {
      clear_but_own(buffer, kind);
    }
  }

 private:
  static bool is_counted(const HeldPin& held, Crowd kind) noexcept {
    return held.place == kInCrowd && (kind == kPinCrowd || held.name.mode() == LockMode::shared);
  }
  unsigned half(Crowd kind) const noexcept { return record_.crowds[kind].load(relaxed) - 1U; }
  void name_half(Crowd kind, unsigned next) noexcept {
    record_.crowds[kind].store(static_cast<std::uint8_t>(1 + next), release);
  }

  void join(Crowd kind) noexcept {
    for (bool is_first = true; is_first || half(kind) != crowds_.half(kind); is_first = false) {
      name_half(kind, crowds_.half(kind));
      if (!is_first) {
        crowds_.sweep_if_due(pool_, self_);  // The last name may have held up a sweep.
      }
      fence(seq_cst);  // Pairs with the fence in Crowds::sweep_if_due().
    }
  }

  [[gnu::noinline]] void change_halves(Crowd kind) noexcept {
    const unsigned old = half(kind);
    table_.for_each([&](const HeldPin& held) {
      if (is_counted(held, kind)) {
        pool_.descriptor(held.name.buffer())
            .take_from_crowd(kind, crowd_unit(old) - crowd_unit(1 - old));
      }
    });
    name_half(kind, 1 - old);
    crowds_.sweep_if_due(pool_, self_);
  }

  [[gnu::noinline]] void clear_but_own(BufferId buffer, Crowd kind) noexcept {
    if (const std::uint32_t all = pool_.descriptor(buffer).crowd(kind); all != 0) {
      std::uint32_t own = 0;
      table_.for_each([&](const HeldPin& held) {
        own += held.name.buffer() == buffer && is_counted(held, kind);
      });
      if (all != own) {
        crowds_.clear_but_own(pool_, kind, buffer, slot_, own * crowd_unit(half(kind)));
      }
    }
  }

  const Pool& pool_;
  Crowds& crowds_ = pool_.control->crowds;
  const std::uint32_t slot_;
  ClientRecord& record_ = pool_.records[slot_];
  const Signature self_{slot_};
  const PinTable& table_;
  std::uint32_t counts_[2] = {};
  CrowdFilter::Uses uses_[2] = {};
};

}  // namespace bufmap::detail::pool
