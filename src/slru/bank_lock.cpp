// How clients wait for a bank's lock. Its invariants are in the header.
#include "slru/bank_lock.hpp"

#include <bufmap/detail/os/fatal.hpp>

#include <algorithm>
#include <chrono>
#include <optional>

namespace bufmap::detail {
namespace {

constexpr unsigned kMaxSleeps = 3;

// The most that a missed wake-up delays the holder (invariant 3).
constexpr std::chrono::milliseconds kSleepOnReaders{10};

}  // namespace

bool take_from_dead(Owner& owner, ProcessId self) noexcept {
  const Owner::State seen = owner.state();
  return !seen.is_free() && seen.holder() != self && os::is_dead(seen.holder(), &owner) &&
         owner.try_adopt(seen, self);
}

bool BankLock::sign_any(ProcessId self, Slot& slot) noexcept {
  for (Slot each = 0; each < kSlots; ++each) {
    if (readers_[each].state().is_free() && readers_[each].try_claim(self)) {
      slot = each;
      return true;
    }
  }
  return false;
}

bool BankLock::spin_to_lock_shared(ProcessId self, Slot& slot) noexcept {
  // A holder that sleeps on the readers has already found that spinning is no use.
  for (Spin spin(Spin::kBackOff); holder_sleeps_.load(relaxed) == 0 && spin.pause();) {
    if (try_lock_shared(self, slot)) {
      return true;
    }
  }
  return false;
}

void BankLock::wait_for_mutex(ProcessId self) noexcept {
  bool is_next = false, won = false;
  const auto attempt = [&] {
    won = (is_next || next_.state().is_free()) && holder_.state().is_free() &&
          holder_.try_claim(self);
    return won;
  };

  unsigned sleeps = 0;
  for (DeathWatch watch(looks_);; ++sleeps) {
    Spin spin(sleeps == 0 ? Spin::kBackOff : Spin::kBrief);
    while (!attempt() && holder_sleeps_.load(relaxed) == 0 && spin.pause()) {
    }
    if (won) {
      break;
    }
    if (!is_next && sleeps >= kMaxSleeps && next_.try_claim(self)) {
      is_next = true;
      watch.bar_others();
    }
    const std::uint32_t flag = is_next ? kNextSleeps : kOthersSleep;
    // Pairs with the exchange in unlock(): either that sees the flag, or we see the mutex free.
    const std::uint32_t flags = sleepers_.fetch_or(flag, acq_rel) | flag;
    if (attempt()) {
      break;
    }
    fence(seq_cst);  // This makes up for a wake-up that the last reader missed (invariant 3).
    if (no_slot_is_held() && no_reader_is_counted()) {
      wake_holder();
    }
    sleep_on(&sleepers_, flags, watch.deadline(), flag);
    if (watch.is_my_turn()) {
      recover(self);
    }
  }
  if (sleeps != 0) {
    sleepers_.fetch_or(kOthersSleep, relaxed);  // Invariant 2.
  }
  if (is_next) {
    next_.give_up();
  }
}

// The next holder of the mutex repairs what a dead one left: see SlruBank::lock().
void BankLock::recover(ProcessId self) noexcept {
  for (Owner& reader : readers_) {
    if (take_from_dead(reader, self)) {
      reader.give_up();
    }
  }
  if (take_from_dead(next_, self)) {
    next_.give_up();
  }
  if (take_from_dead(holder_, self)) {
    holder_sleeps_.store(0, relaxed);
    unlock();
  }
}

// Returns false at the deadline.
template <class Done>
bool BankLock::wait_for_readers(Instant deadline, Done done) noexcept {
  const auto announce = [&] {
    holder_sleeps_.store(1, relaxed);
    fence(seq_cst);
    return done() ? std::nullopt : std::optional(1U);
  };
  bool finished = done();
  for (; !finished && !has_passed(deadline); finished = done()) {
    spin_then_sleep(&holder_sleeps_, os::now() + kSleepOnReaders, done, announce);
  }
  holder_sleeps_.store(0, relaxed);
  return finished;
}

bool BankLock::wait_to_drain(ProcessId self) noexcept {
  DeathWatch watch(looks_);
  watch.bar_others();
  while (!wait_for_readers(watch.deadline(), [this] { return no_slot_is_held(); })) {
    if (watch.is_my_turn()) {
      recover(self);
    }
  }
  return no_reader_is_counted() ||
         wait_for_readers(os::now() + kSleepOnReaders, [this] { return no_reader_is_counted(); });
}

bool BankLock::add_reader(ProcessId self, Slot& slot) noexcept {
  BUFMAP_ASSERT(holder_.holder() == self);
  for (Spin spin; !sign(self, slot);) {
    if (!spin.pause()) {
      return false;
    }
  }
  return true;
}

}  // namespace bufmap::detail
