// The scalable lock's waits, its bias and its dead readers. The invariants are in the header.
#include <bufmap/detail/sync/biased_lock.hpp>

#include <algorithm>
#include <optional>
#include <span>

#include "os/wait.hpp"

namespace bufmap::detail {
namespace {

// What turning the bias off and on again costs beside the lines, in reads of the compact lock.
constexpr std::uint32_t kFixedDebt = 16;

// If more writes come while a debt is repaid, the bias would not last until it was worth its cost.
constexpr std::uint32_t kMostWrites = 8;

// The most that a writer is delayed by a missed flag (invariant 4), or a dead reader's wake-up.
constexpr std::chrono::milliseconds kLongestSleep{10};

bool is_marked(const ReaderLine& line) {
  return line.mark.load(seq_cst) != 0;  // Pairs with the release in unmark().
}

// Skips the first lines, as far as it quickly finds none marked.
ReaderLine* skip_unmarked(ReaderLine* line, const ReaderLine* end) {
  constexpr int kAtATime = 8;
  for (; end - line >= kAtATime; line += kAtATime) {
    std::uint32_t marks = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kAtATime; ++i) {
      marks |= line[i].mark.load(seq_cst);  // As in is_marked().
    }
    if (marks != 0) {
      break;
    }
  }
  return line;
}

// The sum of the lines' counts, or nothing during a visit.
std::optional<std::uint32_t> count_visits(std::span<const ReaderLine> lines) {
  std::uint32_t sum = 0;
  for (const ReaderLine& line : lines) {
    const auto count = static_cast<std::uint32_t>(line.visits.load(acquire));
    if (count % 2 != 0) {
      return std::nullopt;
    }
    sum += count;
  }
  return sum;
}

}  // namespace

// Clients with equal phases would restore the bias late, and then all in a row.
void BiasedLock::cover(std::uint32_t index) noexcept {
  // Invariant 3 holds for the count as it does for a mark.
  for (std::uint32_t seen = covered_.load(seq_cst);
       seen <= index && !covered_.compare_exchange(seen, index + 1, seq_cst, seq_cst);) {
  }
  advance(lines()[index], (std::uint64_t{index} + 1) * 0x9E37'79B9 << 32);
}

// The caller has marked its line in vain, or has begun a visit and must back out of the count.
void BiasedLock::lock_counted(ReaderLine& line) noexcept {
  const bool is_marked = line.mark.load(relaxed) != 0;
  if (is_marked) {
    unmark(line);
    begin_visit(line);
  }
  if (!is_marked || !lock_.add_reader()) {
    lock_.unlock_shared();
    wait_as_reader(line, kNever);
  }
  repay(line);
}

bool BiasedLock::try_counted(ReaderLine& line, Instant deadline) noexcept {
  if (line.mark.load(relaxed) != 0) {
    unmark(line);
  }
  begin_visit(line);
  const bool has_entered = lock_.lock_shared(kAtOnce) || wait_as_reader(line, deadline);
  if (has_entered) {
    repay(line);
  }
  return has_entered;
}

void BiasedLock::repay(ReaderLine& line) noexcept {
  if (advance(line, share_of(bias_.load(relaxed)))) {
    restore_bias();
  }
}

void BiasedLock::restore_bias() noexcept {
  if (is_on(bias_.load(relaxed))) {
    return;
  }
  if (covered() <= 2) {
    return bias_.store(kLight, release);
  }
  const auto writes =
      static_cast<std::uint32_t>(lock_.state_.load(relaxed) / CompactLock::kDeparture);
  if (writes - writes_.load(relaxed) <= kMostWrites) {
    bias_.store(kOn, release);
  }
  writes_.store(writes, relaxed);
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
  const auto before = cut != 0 ? count_visits({lines(), covered()}) : std::nullopt;
  if (!before) {
    return;
  }
  // Pairs with the releases in begin_visit() and lock_shared().
  const CompactLock::Word dead = lock_.state_.load(acquire) & CompactLock::kReaders;
  if (count_visits({lines(), covered()}) == before) {
    lock_.state_.fetch_sub(dead, relaxed);
    cut_visits_.compare_exchange(cut, 0, relaxed, relaxed);
  }
}

std::size_t BiasedLock::recover(std::uint32_t count) noexcept {
  return clients(count).recover([&](std::uint32_t dead) {
    if (lines()[dead].visits.load(relaxed) % 2 != 0) {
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
  const std::uint32_t count = covered();
  const std::uint32_t share = count > 2 ? ~(~0U / (kFixedDebt + count)) & -kShareUnit : 0;
  bias_.store(share | kRevoking, seq_cst);
  const ReaderLine* const end = lines() + covered();  // A client may have come until that store.
  for (ReaderLine* line = lines(); (line = skip_unmarked(line, end)) != end; ++line) {
    if (is_marked(*line) && (deadline == kAtOnce || !wait_for_mark(*line, deadline))) [[unlikely]] {
      lock_.unlock();
      return false;
    }
  }
  bias_.store(share | kOff, relaxed);
  return true;
}

}  // namespace bufmap::detail
