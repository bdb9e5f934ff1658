// The compact lock's waiting and waking. Its states and invariants are in the header.
#include <bufmap/detail/os/fatal.hpp>
#include <bufmap/detail/sync/compact_lock.hpp>

#include <bit>
#include <utility>

#include "os/wait.hpp"

namespace bufmap::detail {
namespace {

// How many rounds of spinning and sleeping a waiter loses before others must let it in.
constexpr unsigned kMaxLosses = 2;

// How many sleeping readers a release wakes, and each of them in turn. Waking hundreds at once on a
// busy machine gets a holder preempted, which puts them all to sleep again.
constexpr int kFanOut = 2;

// The most spins for which the head of the writers' queue leaves the readers alone.
constexpr unsigned kMaxDeferrals = 32;

// A futex is 32 bits wide. Only the kernel reads half of the state.
const void* half_of(const Atomic<std::uint64_t>& word, bool high) {
  const bool second = high == (std::endian::native == std::endian::little);
  return reinterpret_cast<const std::byte*>(&word) + (second ? sizeof(std::uint32_t) : 0);
}
const void* low_half(const Atomic<std::uint64_t>& word) { return half_of(word, false); }
const void* high_half(const Atomic<std::uint64_t>& word) { return half_of(word, true); }

std::uint32_t low(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
std::uint32_t high(std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); }

std::uint32_t ticket_mask(std::uint32_t ticket) { return std::uint32_t{1} << (ticket % 32); }

}  // namespace

void CompactLock::after_reader(Word before) const noexcept {
  if ((before & kReaders) == 0) {
    fatal("unlock_shared of a lock that is not held shared");
  }
  if ((before & kReaders) == kReader) {
    os::futex_wake(low_half(state_), 1, kAnyWaiter);
  }
}

void CompactLock::after_writer(Word before) const noexcept {
  if ((before & kHeld) == 0) {
    fatal("unlock or downgrade of a lock that is not held exclusively");
  }
  wake(before);
}

void CompactLock::wake(Word flags) const noexcept {
  if (const Word all = flags & (kHandoff | kWatchersSleep); all != 0) {
    os::futex_wake(high_half(state_), kAllSleepers, high(all));
  }
  if ((flags & kReadersSleep) != 0) {
    os::futex_wake(high_half(state_), kFanOut, high(kReadersSleep));
  }
  if ((flags & kWritersSleep) != 0) {
    os::futex_wake(high_half(state_), 1, high(kWritersSleep));
  }
}

// Sleeps unless more has changed since `seen` than the reader count. False at the deadline.
bool CompactLock::sleep(Word seen, Word flag, Instant deadline) noexcept {
  if ((seen & flag) == 0) {
    state_.fetch_or(flag, relaxed);
  }
  return sleep_on(high_half(state_), high(seen | flag), deadline, high(flag));
}

// One round: spins, calling attempt(state) whenever no blocker is set, and then sleeps once.
template <class Attempt>
CompactLock::Round CompactLock::contend(Word blockers, Word flag, Instant deadline,
                                        Instant first_pause, Attempt attempt) noexcept {
  // A writer that has gone to sleep on the readers has already found that spinning is no use.
  const bool spins = (state_.load(relaxed) & kDrainerSleeps) == 0;
  for (Spin spin(first_pause);;) {
    const bool last = !spins || !spin.pause();
    const Word seen = state_.load(acquire);  // Pairs with the release in end_hold().
    const bool blocked = (seen & blockers) != 0;
    if (!blocked && attempt(seen)) {
      return Round::won;
    }
    if (last) {
      const bool in_time = blocked ? sleep(seen, flag, deadline) : !has_passed(deadline);
      return in_time ? Round::lost : Round::timed_out;
    }
  }
}

bool CompactLock::back_out_and_wait(Instant deadline) noexcept {
  unlock_shared();
  return deadline != kAtOnce && wait_as_reader(deadline);
}

bool CompactLock::wait_as_reader(Instant deadline) noexcept {
  Word events = state_.load(relaxed) & kEvents;
  Word owed_wakeup = 0;  // Invariant 3: after a sleep, other readers may depend on this one.
  const auto attempt = [&](Word) {
    wake(std::exchange(owed_wakeup, 0));  // Not while inside: whoever it wakes may preempt it.
    const bool entered = add_reader();
    if (!entered) {
      unlock_shared();
    }
    return entered;
  };
  Instant first_pause = Spin::kBackOff;
  Round round = Round::lost;
  for (unsigned losses = 0; losses < kMaxLosses; first_pause = Spin::kBrief) {
    round = contend(kBarsReaders, kReadersSleep, deadline, first_pause, attempt);
    if (round != Round::lost) {
      break;
    }
    owed_wakeup = kReadersSleep;
    // A round counts only if a writer got somewhere. Otherwise signals would let readers pass a
    // draining writer again and again.
    const Word now = state_.load(relaxed) & kEvents;
    losses += now != events ? 1 : 0;
    events = now;
  }
  wake(owed_wakeup);
  return round == Round::lost ? wait_while_counted(deadline) : round == Round::won;
}

// Stays counted, so that no writer after the present holder can get in first.
bool CompactLock::wait_while_counted(Instant deadline) noexcept {
  state_.fetch_add(kReader, relaxed);
  Round round = Round::lost;
  while (round == Round::lost) {
    round = contend(kHeld, kWatchersSleep, deadline, Spin::kBrief, [](Word) { return true; });
  }
  if (round == Round::timed_out) {
    unlock_shared();
  }
  return round == Round::won;
}

bool CompactLock::wait_as_writer(Instant deadline) noexcept {
  if (!bar_readers(deadline)) {
    return false;
  }
  const bool held = drain(deadline);
  if (!held) {
    withdraw();
  }
  return held;
}

// Sets kWriter, or returns false at the deadline.
bool CompactLock::bar_readers(Instant deadline) noexcept {
  Word owed_wakeup = 0;  // Invariant 3: after a sleep, other writers may depend on this one.
  // A timed writer cannot join the queue behind others, so it does not defer either.
  const bool defers = deadline == kNever;
  const auto attempt = [&](Word seen) {
    if (defers && readers_at_risk(seen) != 0 && has_queue()) {
      return false;
    }
    return claim(seen, (seen & ~kSleepers) | owed_wakeup);
  };
  for (unsigned losses = 0; losses < kMaxLosses || !queue_for_handoff(deadline); ++losses) {
    const Round round = contend(kWriter | kHandoff, kWritersSleep, deadline,
                                losses == 0 ? Spin::kBackOff : Spin::kBrief, attempt);
    if (round == Round::won) {
      return true;
    }
    if (round == Round::timed_out) {
      wake(owed_wakeup);
      return false;
    }
    owed_wakeup = kWritersSleep;
  }
  if (defers) {
    defer_to_readers();
  }
  return take_handoff(deadline);
}

// A stale answer costs only speed.
bool CompactLock::has_queue() const noexcept {
  return next_ticket_.load(relaxed) != serving_ticket_.load(relaxed);
}

// Barring a reader costs it a sleep and a wake-up, which is about one spin. So this waits for one
// spin for each reader at risk.
void CompactLock::defer_to_readers() const noexcept {
  for (Word spins = 0; spins < kMaxDeferrals && spins < readers_at_risk(state_.load(relaxed));
       ++spins) {
    for (Spin spin; spin.pause();) {
    }
  }
}

// Takes a ticket and waits for its turn. A ticket cannot be given back, so a timed waiter takes one
// only if its turn would be now.
bool CompactLock::queue_for_handoff(Instant deadline) noexcept {
  // Pairs with the release in take_handoff().
  const auto turn = [&] { return serving_ticket_.load(acquire); };
  if (deadline != kNever) {
    std::uint32_t ticket = turn();
    return next_ticket_.compare_exchange(ticket, ticket + 1, relaxed, relaxed);
  }
  const std::uint32_t ticket = next_ticket_.fetch_add(1, relaxed);
  for (std::uint32_t seen = turn(); seen != ticket; seen = turn()) {
    sleep_on(&serving_ticket_, seen, kNever, ticket_mask(ticket));
  }
  return true;
}

// Bars all newcomers and follows the present writer. Others may go to sleep on kHandoff alone, so
// this clears no flags.
bool CompactLock::take_handoff(Instant deadline) noexcept {
  // No stream of readers can fail this, as it could a compare-and-swap.
  state_.fetch_add(kHandoff, relaxed);
  Round round = Round::lost;
  while (round == Round::lost) {
    round = contend(kWriter, kHandoff, deadline, Spin::kBrief,
                    [&](Word seen) { return claim(seen, (seen & ~kHandoff) | kWritersSleep); });
  }
  if (round == Round::timed_out) {
    // This counts no departure, which a watcher would take for that of the present holder.
    wake((state_.fetch_add(kUpdate - kHandoff, relaxed) & kSleepers) | kWritersSleep);
  }
  const std::uint32_t next = serving_ticket_.fetch_add(1, release) + 1;
  os::futex_wake(&serving_ticket_, kAllSleepers, ticket_mask(next));
  return round == Round::won;
}

// The caller has set kWriter. Takes it on to kHeld, or returns false at the deadline.
bool CompactLock::drain(Instant deadline) noexcept {
  Spin spin;
  for (Word seen = state_.load(relaxed); (seen & kHeld) == 0; seen = state_.load(relaxed)) {
    if ((seen & kReaders) == 0) {
      claim(seen, seen & ~kDrainerSleeps);
    } else if (spin.pause()) {
      continue;
    } else if ((seen & kDrainerSleeps) == 0) {
      state_.fetch_or(kDrainerSleeps, relaxed);
    } else if (!sleep_on(low_half(state_), low(seen), deadline)) {
      return false;
    }
  }
  return true;
}

// Gives kWriter up, after drain() has failed.
void CompactLock::withdraw() noexcept {
  wake(state_.fetch_add(kDeparture - kWriter - kDrainerSleeps, relaxed));
}

bool CompactLock::wait_for_writer() noexcept {
  const Word first = state_.load(acquire);  // Both pair with the release in end_hold().
  Spin spin;
  for (Word seen = first; (seen & kBarsReaders) != 0 && ((seen ^ first) & kDepartures) == 0;
       seen = state_.load(acquire)) {
    if (!spin.pause()) {
      sleep(seen, kWatchersSleep, kNever);
    }
  }
  return (first & kBarsReaders) != 0;
}

// The state is read before the variable and written after it, so a watcher that misses an update
// also holds a state from before that update, and the kernel will not let it sleep on that.
std::optional<std::uint64_t> CompactLock::wait_for_variable(const Atomic<std::uint64_t>& variable,
                                                            std::uint64_t old) noexcept {
  for (Spin spin;;) {
    // Pairs with the releases in end_hold() and update_variable().
    const Word seen = state_.load(acquire);
    if ((seen & kHeld) == 0) {
      return std::nullopt;
    }
    // Pairs with the release in update_variable().
    if (const std::uint64_t value = variable.load(acquire); value != old) {
      return value;
    }
    if (!spin.pause()) {
      sleep(seen, kWatchersSleep, kNever);
    }
  }
}

void CompactLock::update_variable(Atomic<std::uint64_t>& variable, std::uint64_t value) noexcept {
  variable.store(value, release);
  const Word before = state_.fetch_add(kUpdate, release);
  if ((before & kHeld) == 0) {
    fatal("update_variable on a lock that is not held exclusively");
  }
  if ((before & kWatchersSleep) != 0) {
    state_.fetch_and(~kWatchersSleep, relaxed);
    wake(kWatchersSleep);
  }
}

}  // namespace bufmap::detail
