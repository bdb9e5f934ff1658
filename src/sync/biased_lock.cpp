// The scalable lock's waits, its bias and its dead readers. The invariants are in the header.
#include <bufmap/detail/sync/biased_lock.hpp>

#include <optional>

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

// Nothing if a visit is under way. Otherwise a sum that every later visit changes.
std::optional<std::uint64_t> count_visits(const ReaderLine* lines, std::uint32_t count) {
  std::uint64_t sum = 0;
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint32_t visits = lines[i].visits.load(acquire);  // Pairs with end_visit().
    if (visits % 2 != 0) {
      return std::nullopt;
    }
    sum += visits;
  }
  return sum;
}

}  // namespace

bool BiasedLock::lock_counted(ReaderLine& line, bool marked, Instant deadline) noexcept {
  if (marked) {
    unmark(line);
  }
  begin_visit(line);
  const bool entered = deadline == kNever ? lock_.add_reader() || lock_.back_out_and_wait(kAtOnce)
                                          : lock_.lock_shared(kAtOnce);
  if (!entered && !wait_as_reader(line, deadline)) [[unlikely]] {
    return false;
  }
  repay();
  return true;
}

void BiasedLock::unlock_counted(ReaderLine& line) noexcept {
  lock_.unlock_shared();
  end_visit(line);
}

// Readers may overwrite each other's payments, which only delays the bias.
inline void BiasedLock::repay() noexcept {
  if (const std::uint32_t debt = debt_.load(relaxed); debt != 0) {
    debt_.store(debt - 1, relaxed);
  } else if (bias_.load(relaxed) != kOn) {
    bias_.store(kOn, release);
  }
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
bool BiasedLock::wait_as_writer(Instant deadline) noexcept {
  if ((deadline == kAtOnce && cut_visits_.load(relaxed) == 0) || !lock_.bar_readers(deadline)) {
    return false;
  }
  DeathWatch watch(looks_);
  for (watch.bar_others();; keep_watch(watch)) {
    recount();
    if (lock_.drain(std::min(deadline, os::now() + kLongestSleep))) {
      return true;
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
  const std::optional<std::uint64_t> before =
      cut != 0 ? count_visits(lines(), covered()) : std::nullopt;
  if (!before) {
    return;
  }
  // Pairs with the fence in begin_visit().
  const CompactLock::Word dead = lock_.state_.load(acquire) & CompactLock::kReaders;
  if (count_visits(lines(), covered()) == before) {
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
bool BiasedLock::wait_for_mark(ReaderLine& line, Instant deadline) noexcept {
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

bool BiasedLock::revoke(Instant deadline) noexcept {
  bias_.store(kRevoking, seq_cst);
  const std::uint32_t count = covered();
  debt_.store(kFixedDebt + count, relaxed);
  for (std::uint32_t i = 0; i < count; ++i) {
    if (is_marked(lines()[i]) && (deadline == kAtOnce || !wait_for_mark(lines()[i], deadline))) {
      lock_.unlock();
      return false;
    }
  }
  bias_.store(kOff, relaxed);
  return true;
}

}  // namespace bufmap::detail
