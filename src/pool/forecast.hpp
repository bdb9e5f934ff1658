// What the replacement policy will do next, for those who write its victims ahead of time and for a
// shrink. It writes nothing shared, and its answers only advise.
#pragma once

#include <algorithm>
#include <cstddef>

#include "pool/replacement.hpp"

namespace bufmap::detail::pool {

inline constexpr unsigned kHighestWorth = 5;

// It takes the pool's size and the policy's clock as they are when it is made.
template <class Pool>
class Forecast {
 public:
  Forecast(const Pool& pool, Replacement& policy) noexcept : pool_(pool), policy_(policy) {
    policy.refresh(pool);
  }

  // Shows the pages at the fronts of each lane's queues to `bool visit(buffer, state)`, unless they
  // are in use or have earned another turn. It looks at a lane for each page of the caller's
  // `budget`, or at 16, and stops sooner if visit() returns false. It starts at `lane`, leaves that
  // where the next call should go on, and returns how many lanes it has finished with.
  template <class Visit>
  std::size_t for_each_next_victim(std::size_t& lane, Visit visit,
                                   std::size_t budget) const noexcept {
    return look_ahead(lane, std::max(budget, Replacement::kMostLanes), kDepth, visit);
  }

  // The same, for the pages that this client's own next `misses` are likely to take.
  template <class Visit>
  void for_each_own_victim(Visit visit, std::size_t misses) const noexcept {
    const std::size_t ring = policy_.ring_size(pool_);
    for (std::size_t step = 1; step < std::min(ring, misses); ++step) {
      const auto& load = policy_.ring_[(policy_.ring_next_ + step) % ring];
      const Word seen = pool_.descriptor(load.buffer).state();
      if (policy_.is_on_probation(pool_, load) && is_next(load.buffer, seen) &&
          !visit(load.buffer, seen)) {
        return;
      }
    }
    if (std::size_t lane = policy_.record_->lane.load(relaxed); ring == 0) {
      const auto depth = std::clamp<std::size_t>(misses / policy_.size_.lanes, 1, kDepth);
      look_ahead(lane, misses, static_cast<unsigned>(depth), visit);
    }
  }

  // A rank of how long the policy would keep the buffer's page. It is zero if there is none.
  unsigned worth(BufferId buffer) const noexcept {
    const Descriptor& descriptor = pool_.descriptor(buffer);
    if ((descriptor.state() & kValid) == 0) {
      return 0;
    }
    if (Replacement::was_reused(descriptor)) {
      return kHighestWorth;
    }
    const Mark mark = policy_.mark_of(buffer);
    const auto is_within = [&](Tick ticks) { return mark.is_within(ticks, policy_.tuning_.now()); };
    return mark.queue() == Queue::probation ? 1 : is_within(16) ? 4 : is_within(64) ? 3 : 2;
  }

 private:
  static constexpr unsigned kDepth = 8;  // The most pages that it shows of each queue.

  bool is_next(BufferId buffer, Word seen) const noexcept {
    const Descriptor& descriptor = pool_.descriptor(buffer);
    return (seen & kValid) != 0 && descriptor.is_idle(seen) && !Replacement::was_reused(descriptor);
  }

  // Visits `depth` pages in each queue of up to `lanes` lanes, and advances `lane` past them.
  template <class Visit>
  std::size_t look_ahead(std::size_t& lane, std::size_t lanes, unsigned depth,
                         Visit& visit) const noexcept {
    bool goes_on = true;
    const auto show = [&](BufferId buffer) {
      const Word seen = pool_.descriptor(buffer).state();
      const bool counts = is_next(buffer, seen);
      goes_on = goes_on && (!counts || visit(buffer, seen));
      return counts;
    };
    std::size_t done = 0;
    for (; done < std::min(lanes, policy_.size_.lanes); ++done, ++lane) {
      policy_.queues_of(pool_, lane %= policy_.size_.lanes).look_ahead(depth, show);
      if (!goes_on) {
        break;
      }
    }
    return done;
  }

  const Pool& pool_;
  const Replacement& policy_;
};

}  // namespace bufmap::detail::pool
