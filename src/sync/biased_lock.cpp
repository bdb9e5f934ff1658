// The scalable lock's waits, its bias and its dead readers. The invariants are in the header.
#include <bufmap/detail/sync/biased_lock.hpp>

#include <algorithm>

#include "os/wait.hpp"

namespace bufmap::detail {
namespace {

// What turning the bias off and on again costs beside the lines, in reads of the compact lock.
constexpr std::uint32_t kFixedDebt = 16;

// The most that a writer is delayed by a missed flag (invariant 4), or a dead reader's wake-up.
constexpr std::chrono::milliseconds kLongestSleep{10};

bool is_marked(const ReaderLine& line) {
  return line.mark.load(seq_cst) != 0;  // Pairs with the release in unmark().
}

// False during a visit. It pairs with the release in end_visit().
bool try_probe(ReaderLine& line) {
  std::uint32_t seen = ReaderLine::kIdle;
  return line.visit.compare_exchange(seen, ReaderLine::kProbed, acquire, acquire) ||
         seen == ReaderLine::kProbed;
}

bool has_probe(const ReaderLine& line) { return line.visit.load(relaxed) == ReaderLine::kProbed; }

}  // namespace

// The caller has marked its line in vain, or has failed try_visit().
void BiasedLock::lock_counted(ReaderLine& line) noexcept {
  const bool is_marked = line.mark.load(relaxed) != 0;
  if (is_marked) {
    unmark(line);
  }
  if (!is_marked || !try_visit(line)) {
    lock_.unlock_shared();
    wait_as_reader(line, kNever);
  }
  repay();
}

bool BiasedLock::try_counted(ReaderLine& line, Instant deadline) noexcept {
  if (line.mark.load(relaxed) != 0) {
    unmark(line);
  }
  begin_visit(line);
  const bool has_entered = lock_.lock_shared(kAtOnce) || wait_as_reader(line, deadline);
  if (has_entered) {
    repay();
  }
  return has_entered;
}

void BiasedLock::restore_bias() noexcept {
  if (!is_on(bias_.load(relaxed))) {
    bias_.store(covered() > 2 ? kOn : kLight, release);
  }
}

void BiasedLock::wake_writer(ReaderLine& line) noexcept {
  os::futex_wake(&line.mark, 1, kAnyWaiter);
}

// The caller's visit has begun, and ends if this fails. A reader that writers have overtaken for a
// whole period stays counted, as it would have in one long wait.
[[gnu::noinline]] bool BiasedLock::wait_as_reader(ReaderLine& line, Instant deadline) noexcept {
  if (deadline == kAtOnce) {
    end_visit(line);
    return false;
  }
  const auto events = [this] { return lock_.state_.load(relaxed) & CompactLock::kEvents; };
  const CompactLock::Word first_events = events();
  bool overtaken = false;
  for (DeathWatch watch(looks_);; begin_visit(line)) {
    const Instant until = std::min(deadline, watch.deadline());
    if (!is_recounting() &&
        (overtaken ? lock_.wait_while_counted(deadline) : lock_.wait_as_reader(until))) {
      return true;
    }
    end_visit(line);
    while (is_recounting() && !has_passed(until)) {
      sleep_until(std::min(until, os::now() + kLongestSleep));
    }
    if (has_passed(deadline)) {
      return false;
    }
    keep_watch(watch);
    overtaken = events() != first_events;
  }
}

// Even a single try recounts, or dead readers would fail every try for good.
bool BiasedLock::lock_slowly(Instant deadline) noexcept {
  if ((deadline == kAtOnce && cut_visits_.load(relaxed) == 0) || !lock_.bar_readers(deadline)) {
    return false;
  }
  DeathWatch watch(looks_);
  for (watch.bar_others();; keep_watch(watch)) {
    recount();
    // Usually no reader is in, and a look at the clock would lengthen the hold.
    if ((lock_.state_.load(relaxed) & CompactLock::kHeld) != 0 ||
        lock_.drain(std::min(deadline, os::now() + kLongestSleep))) {
      return end_bias(deadline);
    }
    if (has_passed(deadline)) {
      lock_.withdraw();
      return false;
    }
  }
}

// Waiting readers then pause their visits, which would fail the recount.
bool BiasedLock::is_recounting() const noexcept {
  return cut_visits_.load(relaxed) != 0 &&
         (lock_.state_.load(relaxed) & CompactLock::kExclusive) == CompactLock::kWriter;
}

// Invariant 6. The caller has barred the readers, so nobody else recounts.
void BiasedLock::recount() noexcept {
  std::uint32_t cut = cut_visits_.load(acquire);  // Pairs with the release in recover().
  if (cut == 0 || !std::all_of(lines(), lines() + covered(), try_probe)) {
    return;
  }
  // Pairs with the releases in begin_visit() and try_visit().
  const CompactLock::Word dead = lock_.state_.load(acquire) & CompactLock::kReaders;
  if (std::all_of(lines(), lines() + covered(), has_probe)) {
    lock_.state_.fetch_sub(dead, relaxed);
    cut_visits_.compare_exchange(cut, 0, relaxed, relaxed);
  }
}

std::size_t BiasedLock::recover(std::uint32_t count) noexcept {
  return clients(count).recover([&](std::uint32_t dead) {
    if (lines()[dead].visit.load(relaxed) == ReaderLine::kVisiting) {
      cut_visits_.fetch_add(1, release);
      end_visit(lines()[dead]);
    }
    unmark(lines()[dead]);
  });
}

void BiasedLock::keep_watch(DeathWatch& watch) noexcept {
  if (watch.is_my_turn()) {
    recover(covered());
  }
}

// Returns false at the deadline.
[[gnu::noinline]] bool BiasedLock::wait_for_mark(ReaderLine& line, Instant deadline) noexcept {
  const auto has_left = [&] { return !is_marked(line); };
  const auto announce = [&] {
    line.flag.store(1, relaxed);  // The kernel orders it before its own look at the mark.
    return 1U;
  };
  DeathWatch watch(looks_);
  watch.bar_others();
  bool marked = true;
  for (; marked && !has_passed(deadline); marked = is_marked(line)) {
    spin_then_sleep(&line.mark, std::min(deadline, os::now() + kLongestSleep), has_left, announce);
    if (!has_left()) {
      keep_watch(watch);
    }
  }
  line.flag.store(0, relaxed);
  return !marked;
}

// Two lines leave no debt, so it comes here as often as a write follows a read.
bool BiasedLock::revoke(Instant deadline) noexcept {
  fence_after_modify();  // Follows the step that set kWriter, and pairs with try_mark().
  const std::uint32_t count = covered();
  if (bias_.load(relaxed) != kLight || count > 2 || is_marked(lines()[0]) ||
      (count > 1 && is_marked(lines()[1]))) {
    return revoke_slowly(deadline);
  }
  bias_.store(kOff, relaxed);
  return true;
}

[[gnu::noinline]] bool BiasedLock::revoke_slowly(Instant deadline) noexcept {
  bias_.store(kRevoking, seq_cst);
  const std::uint32_t count = covered();  // A client may have come until that store.
  debt_.store(count > 2 ? kFixedDebt + count : 0, relaxed);
  ReaderLine* const end = lines() + count;
#pragma GCC unroll 4
  for (ReaderLine* line = lines(); line != end; ++line) {
    if (is_marked(*line) && (deadline == kAtOnce || !wait_for_mark(*line, deadline))) [[unlikely]] {
      lock_.unlock();
      return false;
    }
  }
  bias_.store(kOff, relaxed);
  return true;
}

}  // namespace bufmap::detail
