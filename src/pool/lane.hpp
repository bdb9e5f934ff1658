// A lane: 64 neighbouring buffers, among which a miss chooses its victim.
//
// A lane has no lists. Each buffer has an entry that names its queue and the time at which it
// joined the back, and a queue's order is that of the times. So any contents are valid, and clients
// that race or die can at worst put a page in the wrong place in a queue.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "pool/quads.hpp"

namespace bufmap::detail::pool {

inline unsigned lowest_bit(std::uint64_t bits) noexcept {
  return static_cast<unsigned>(std::countr_zero(bits));
}

// It counts rounds of the lanes, so a pool's worth of misses takes about 64 ticks. It wraps.
using Tick = std::uint32_t;

enum class Queue : std::uint32_t { main, probation };

struct Lane {
  static constexpr unsigned kBuffers = 64;

  static constexpr std::size_t count_for(std::size_t buffers) noexcept {
    return (buffers + kBuffers - 1) / kBuffers;
  }
  // The buffers of a pool that lie in lane `index`. Only the last lane can have fewer than 64.
  static constexpr unsigned size_of(std::size_t index, std::size_t buffers) noexcept {
    const std::size_t rest = buffers - index * kBuffers;
    return rest < kBuffers ? static_cast<unsigned>(rest) : kBuffers;
  }

  // An entry's time has fractions of a tick, which order the pages that join in the same one.
  static constexpr std::uint32_t kFractions = 64;
  static constexpr std::uint32_t entry(Queue queue, Tick joined) noexcept {
    return joined * kFractions << 1 | static_cast<std::uint32_t>(queue);
  }
  static constexpr Queue queue_of(std::uint32_t entry) noexcept { return Queue{entry & 1}; }

  [[gnu::always_inline]] void prefetch() const noexcept {
#pragma GCC unroll 8
    for (std::size_t at = 0; at < sizeof *this; at += 64) {
      prefetch_for_read(reinterpret_cast<const std::byte*>(this) + at);
    }
  }

  Atomic<std::uint64_t> occupied;  // See free_buffers.hpp.
  Atomic<std::uint32_t> fronts;    // LaneQueues::fronts() after an eviction, to guide prefetches.
  Atomic<std::uint32_t> entries[kBuffers];
};

// One client's copy of a lane's two queues. Buffers are named by their offsets in the lane.
//
// Every miss makes one, so it works on four buffers at a time, with no branch. A buffer's rank is a
// float that orders it by age and then by offset. It is negative for those on probation, so the two
// queues' fronts have the highest rank and the lowest.
class LaneQueues {
 public:
  BUFMAP_INLINE LaneQueues(const Lane& lane, unsigned size, Tick now) noexcept
      : horizon_(now * Lane::kFractions + kSkew) {
    if (size == Lane::kBuffers) [[likely]] {
      decode([&](unsigned offset) { return load_quad(&lane.entries[offset]); });
    } else {
      decode_short(lane, size);
    }
    left_[kProbation] = on_probation_;
    left_[kMain] = size - on_probation_;
  }

  // It includes those that were passed over.
  unsigned on_probation() const noexcept { return on_probation_; }
  bool has_any(Queue queue) const noexcept { return left_[static_cast<unsigned>(queue)] != 0; }

  // The result is the last offset if the queue is empty.
  BUFMAP_INLINE unsigned oldest(Queue queue) const noexcept {
    return ~(queue == Queue::main ? choose_rank(kGreater) : choose_rank(kLesser)) % Lane::kBuffers;
  }
  BUFMAP_INLINE std::uint32_t fronts() const noexcept {
    return oldest(Queue::main) * Lane::kBuffers + oldest(Queue::probation);
  }
  // The ticks since it joined its queue, or 0 if that was after `now`.
  Tick age(unsigned offset) const noexcept {
    const std::uint32_t age = age_in(ranks_[offset]);
    return age > kSkew ? (age - kSkew + Lane::kFractions - 1) / Lane::kFractions : 0;
  }

  // These two are for a buffer that is still in a queue.
  void pass_over(unsigned offset) noexcept {
    --left_[ranks_[offset] >> kQueueShift];
    ranks_[offset] = 0;
  }
  // It changes the lane too.
  BUFMAP_INLINE void move_to_back(Lane& lane, unsigned offset, Queue queue) noexcept {
    const std::uint32_t from = ranks_[offset] >> kQueueShift;
    const auto to = static_cast<std::uint32_t>(queue);
    --left_[from];
    ++left_[to];
    on_probation_ += to - from;
    youngest_ = std::max(youngest_, kSkew / 2) - 1;
    ranks_[offset] = (youngest_ * Lane::kBuffers + least_rank(offset)) | to << kQueueShift;
    lane.entries[offset].store((horizon_ - youngest_) << 1 | to, relaxed);
  }

 private:
  static constexpr auto kMain = static_cast<unsigned>(Queue::main);
  static constexpr auto kProbation = static_cast<unsigned>(Queue::probation);
  static constexpr int kQueueShift = 31;
  // Ages are in fractions of a tick. They wrap after about 4,000 times a pool's worth of misses.
  static constexpr std::uint32_t kAgeMask = (std::uint32_t{1} << 24) - 1;
  // Another client's clock may be ahead, so ages count from this far in the future.
  static constexpr std::uint32_t kSkew = 64 * Lane::kFractions;

  static constexpr std::uint32_t least_rank(unsigned offset) noexcept {
    return kLeastNormal + Lane::kBuffers - 1 - offset;
  }
  static std::uint32_t age_in(std::uint32_t rank) noexcept {
    return (rank - kLeastNormal) / Lane::kBuffers & kAgeMask;
  }

  // `Quad load(offset)` gives four entries.
  template <class Load>
  BUFMAP_INLINE void decode(Load load) noexcept {
    // The odd horizon absorbs an entry's queue, which is its lowest bit.
    constexpr std::uint32_t kScale = Lane::kBuffers / 2;
    const Quad horizon = Quad{} + (horizon_ << 1 | 1) * kScale;
    FloatQuad youngest = as_floats(Quad{} + ((kSkew + 1) * Lane::kBuffers + kLeastNormal));
    Quad on_probation{};
#pragma GCC unroll 16
    for (unsigned i = 0; i < Lane::kBuffers; i += 4) {
      const Quad entries = load(i);
      const Quad ages = (horizon - entries * kScale) & kAgeMask * Lane::kBuffers;
      const Quad ranks = ages + (least_rank(i) - Quad{0, 1, 2, 3});
      const Quad queues = entries & 1;
      youngest = kLesser(youngest, as_floats(ranks));
      on_probation += queues;
      const Quad signed_ranks = ranks | queues << kQueueShift;
      std::memcpy(&ranks_[i], &signed_ranks, sizeof signed_ranks);
    }
    youngest_ = age_in(choose_one(youngest, kLesser));
    on_probation_ = on_probation[0] + on_probation[1] + on_probation[2] + on_probation[3];
  }

  // It fills the lane out with entries that count for nothing.
  [[gnu::noinline]] void decode_short(const Lane& lane, unsigned size) noexcept {
    const Quad filler = Quad{} + ((horizon_ - kSkew - 1) << 1);
    decode([&](unsigned offset) {
      return offset + Quad{0, 1, 2, 3} < size ? load_quad(&lane.entries[offset]) : filler;
    });
    std::fill(ranks_ + size, ranks_ + Lane::kBuffers, 0);
  }

  template <class Choose>
  BUFMAP_INLINE std::uint32_t choose_rank(Choose choose) const noexcept {
    FloatQuad chosen[2] = {};  // Two chains, whose steps overlap.
#pragma GCC unroll 16
    for (unsigned i = 0; i < Lane::kBuffers; i += 4) {
      FloatQuad ranks;
      std::memcpy(&ranks, &ranks_[i], sizeof ranks);
      chosen[i / 4 % 2] = choose(chosen[i / 4 % 2], ranks);
    }
    return choose_one(choose(chosen[0], chosen[1]), choose);
  }

  // Zero for a buffer that is absent or was passed over.
  alignas(Quad) std::uint32_t ranks_[Lane::kBuffers];
  std::uint32_t horizon_;
  std::uint32_t youngest_;
  unsigned on_probation_;
  unsigned left_[2];  // In each queue, but for those that were passed over.
};

}  // namespace bufmap::detail::pool
