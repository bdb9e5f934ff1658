// Writing pages ahead of their eviction: for a cleaner, and for a miss whose victim is dirty.
//
// A cleaner that has been round the lanes and found nothing naps, each time for longer, and at last
// sleeps. A miss that meets a dirty victim wakes it. So it keeps ahead of steady misses, and costs
// nothing beside a pool that evicts only clean pages. The bell only advises: a wake-up that is
// lost costs a miss one more write, and a dead sleeper one futile wake-up. Nobody rings once a
// death has ended the pool, so a sleeper looks for that each second.
#pragma once

#include <algorithm>
#include <chrono>

#include "pool/forecast.hpp"
#include "pool/writes.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Cleaner {
 public:
  Cleaner(Session<Design>& session, Writer<Design>& writer) noexcept
      : session_(session), writer_(writer) {}

  // It returns once it has written a page, or has failed to, or at the deadline.
  Status clean(std::size_t budget, Instant deadline, std::size_t& written) noexcept;

  // For a miss. If the storage queues writes, the client's next victims go with this one.
  BUFMAP_INLINE Status write_victim(BufferId buffer) noexcept {
    if (bell_.load(relaxed) != 0) [[unlikely]] {
      ring_for(buffer);
    }
    return writer_.queues_writes() ? write_victims(buffer) : writer_.write_victim(buffer, 0);
  }

 private:
  static constexpr std::chrono::microseconds kFirstNap{100}, kLongestNap{25'600};
  static constexpr std::chrono::seconds kLongestSleep{1};

  Tag tag_in(BufferId buffer) const noexcept { return pool_.descriptor(buffer).key().tag(); }
  Status step(std::size_t budget, std::size_t& written) noexcept;
  void rest(Instant deadline) noexcept;
  void ring_for(BufferId buffer) noexcept;
  Status write_victims(BufferId buffer) noexcept;

  Session<Design>& session_;
  Writer<Design>& writer_;
  const Shared<Design>& pool_ = session_.pool;
  Atomic<std::uint32_t>& bell_ = pool_.control->io.cleaners_sleep;
  std::size_t lane_ = 0;        // Where its next step looks first.
  std::size_t idle_lanes_ = 0;  // Those that it has seen since it last had work or a nap.
  Instant nap_ = kNever;
  bool has_failed_ = false;  // Until a victim's write succeeds, each goes alone.
};

template <class Design>
Status Cleaner<Design>::clean(std::size_t budget, Instant deadline, std::size_t& written) noexcept {
  for (written = 0;;) {
    if (session_.is_inherited() || pool_.is_abandoned()) {
      return session_.is_inherited() ? Status::inherited : Status::client_died;
    }
    if (budget == 0) {
      return Status::ok;
    }
    if (const Status status = step(budget, written); status != Status::ok || written != 0) {
      idle_lanes_ = 0;
      nap_ = kFirstNap;
      return status;
    }
    if (deadline == kAtOnce || has_passed(deadline)) {
      return Status::ok;
    }
    if (idle_lanes_ >= Lane::count_for(static_cast<std::size_t>(pool_.active()))) {
      rest(deadline);
    }
  }
}

template <class Design>
Status Cleaner<Design>::step(std::size_t budget, std::size_t& written) noexcept {
  WriteReport report{session_.record.cleaner_writes};
  PageList list;
  const auto visit = [&](BufferId buffer, Word seen) {
    if ((seen & (kDirty | kStarving)) == kDirty && !session_.storage.is_temporary(tag_in(buffer))) {
      report.error.note(list.add(tag_in(buffer), buffer));
    }
    return list.size() < budget && !report.error.any();
  };
  idle_lanes_ += Forecast(pool_, session_.replacement).for_each_next_victim(lane_, visit, budget);
  list.sort_in_file_order();
  writer_.write_cold(list.pages(), report);
  written = report.written;
  return report.error.report();
}

template <class Design>
void Cleaner<Design>::rest(Instant deadline) noexcept {
  const bool naps = nap_ <= kLongestNap;
  bell_.store(1, relaxed);
  sleep_on(&bell_, 1, std::min(deadline, os::now() + (naps ? nap_ : kLongestSleep)));
  if (const bool was_woken = bell_.load(relaxed) == 0; was_woken || naps) {
    idle_lanes_ = 0;
    nap_ = was_woken ? kFirstNap : 2 * nap_;
  }
}

template <class Design>
[[gnu::noinline]] void Cleaner<Design>::ring_for(BufferId buffer) noexcept {
  if (!session_.storage.is_temporary(tag_in(buffer)) && bell_.exchange(0, relaxed) != 0) {
    os::futex_wake(&bell_, kAllSleepers, kAnyWaiter);
  }
}

template <class Design>
[[gnu::noinline]] Status Cleaner<Design>::write_victims(BufferId buffer) noexcept {
  constexpr std::size_t kMostPages = 128, kMissesAhead = 4 * kMostPages;
  WriteReport report{session_.record.eviction_writes};
  if (PageList list; has_failed_ || list.add(tag_in(buffer), buffer) != Status::ok) {
    report.error.note(writer_.write_victim(buffer, 0));
  } else {
    const auto visit = [&](BufferId next, Word seen) {
      return (seen & kDirty) == 0 ||
             (list.add(tag_in(next), next) == Status::ok && list.size() < kMostPages);
    };
    Forecast(pool_, session_.replacement).for_each_own_victim(visit, kMissesAhead);
    list.sort_in_file_order();
    writer_.write_cold(list.pages(), report);
  }
  has_failed_ = report.error.any();
  return report.error.report();
}

}  // namespace bufmap::detail::pool
