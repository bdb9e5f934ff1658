// What the lanes of the replacement policy share: the time, and the target length of probation.
//
// Every miss needs these, and they change about twice a tick. If every miss read them where they
// change, each change would send that line to every core. So misses watch a copy that is renewed
// only every tenth tick. A client that has just made a change knows better, and uses what it saw.
#pragma once

#include <bufmap/detail/os/cpu.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "pool/ghosts.hpp"

namespace bufmap::detail::pool {

// Lengths of the probation queue, in a lane of 64 buffers.
inline constexpr unsigned kLeastProbation = 4, kMostProbation = 56;

// One for each client.
class Tuning {
 public:
  struct Stored {
    alignas(kLineBytes) Atomic<std::uint64_t> original;
    alignas(kLineBytes) Atomic<std::uint64_t> copy;
  };

  explicit Tuning(Stored* stored) noexcept : stored_(stored) {}

  // What this client knows changes only here, and with its own changes.
  BUFMAP_INLINE void refresh() noexcept {
    if (const std::uint64_t copy = stored_->copy.load(relaxed); copy != copy_) [[unlikely]] {
      copy_ = copy;
      adopt(unpack(copy));
    }
  }

  Tick now() const noexcept { return now_; }
  // Each queue has a clock, which ticks as that queue evicts. Their sum is the time.
  Tick clock(Queue queue) const noexcept {
    return queue == Queue::main ? now_ - probation_clock_ : probation_clock_;
  }
  unsigned target() const noexcept { return target_; }
  // The length to which probation may take buffers from the main queue. It is the target only if
  // ghosts have lately argued for a longer queue.
  unsigned allowance() const noexcept { return allowance_; }

  // For the miss that ends a round of the lanes. `queue` gave its victim. Returns whether
  // another client has ticked, unknown to this one.
  bool tick(Queue queue) noexcept {
    bool is_behind = false;
    update([&](Values& values) {
      is_behind = values.now != now_;
      ++values.now;
      if (queue == Queue::probation) {
        ++values.probation_clock;
      }
      if (values.growth_ticks != 0) {
        values.growth_ticks = std::min(values.growth_ticks, kGrowthTicks);
        --values.growth_ticks;
      }
      values.extra = std::min(values.extra, kMostExtra);
    });
    return is_behind;
  }

  // A miss in lane `index` has found its ghost. Its weight is the number of lanes whose targets
  // should move by one. All share one target, so it moves only for a miss in the first that many
  // lanes, and in a large pool few ghosts write anything.
  BUFMAP_INLINE void adapt(Ghost ghost, std::size_t index, std::size_t lanes) noexcept {
    if (index < std::max(kProbationWeight, kMainWeight)) {
      move_target(ghost, index, lanes);
    }
  }

 private:
  static constexpr std::uint16_t kCopyTicks = 10;
  // Each step up of the target allows growth for a few more ticks, so one false ghost does little.
  static constexpr std::uint16_t kTicksPerStep = 3, kGrowthTicks = 14;
  static constexpr std::uint16_t kMostExtra = kMostProbation - kLeastProbation;
  // The weight of a ghost with no shortfall. It halves with every kHalfWeight ticks of shortfall.
  static constexpr std::size_t kProbationWeight = 16, kMainWeight = 20;
  static constexpr Tick kHalfWeight = 3;

  // The target is `extra` more than the least.
  struct Values {
    std::uint16_t now, probation_clock, extra, growth_ticks;
  };

  static Values unpack(std::uint64_t word) noexcept { return std::bit_cast<Values>(word); }

  void adopt(Values values) noexcept {
    now_ = values.now;
    probation_clock_ = values.probation_clock;
    target_ = kLeastProbation + values.extra;
    allowance_ = values.growth_ticks != 0 ? target_ : kLeastProbation;
  }

  [[gnu::noinline]] void move_target(Ghost ghost, std::size_t index, std::size_t lanes) noexcept {
    const bool grows = ghost.queue() == Queue::probation;
    const Tick halvings = std::min(ghost.shortfall(clock(ghost.queue())) / kHalfWeight, 63U);
    const std::size_t weight = (grows ? kProbationWeight : kMainWeight) >> halvings;
    if (index >= weight) {
      return;
    }
    const auto change = static_cast<int>((weight - index + lanes - 1) / lanes);
    update([&](Values& values) {
      const int extra = values.extra + (grows ? change : -change);
      values.extra = static_cast<std::uint16_t>(std::clamp<int>(extra, 0, kMostExtra));
      const int ticks = values.growth_ticks + (grows ? change * kTicksPerStep : 0);
      values.growth_ticks = static_cast<std::uint16_t>(std::min<int>(ticks, kGrowthTicks));
    });
  }

  // A change that loses a race is dropped.
  template <class Change>
  void update(Change change) noexcept {
    std::uint64_t before = stored_->original.load(relaxed);
    Values values = unpack(before);
    change(values);
    const auto after = std::bit_cast<std::uint64_t>(values);
    if (!stored_->original.compare_exchange(before, after, relaxed, relaxed)) {
      return;
    }
    adopt(values);
    copy_ = stored_->copy.load(relaxed);
    // Growth that will outlast a copy is published at once, or most clients would start late.
    if (const Values copy = unpack(copy_);
        static_cast<std::uint16_t>(values.now - copy.now) >= kCopyTicks ||
        (values.growth_ticks >= kCopyTicks && copy.growth_ticks == 0)) {
      copy_ = after;
      stored_->copy.store(after, relaxed);
    }
  }

  Stored* stored_;
  std::uint64_t copy_ = 0;  // As it was last seen.
  Tick now_ = 0, probation_clock_ = 0;
  unsigned target_ = kLeastProbation, allowance_ = kLeastProbation;
};

}  // namespace bufmap::detail::pool
