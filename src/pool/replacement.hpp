// The choice of a victim: S3-FIFO in lanes, with a probation queue whose length adapts.
//
// A new page joins the probation queue. If it is used again before it reaches the front, it joins
// the main queue; otherwise it is evicted, and leaves a ghost. The main queue is a clock over usage
// counts. A hit only raises its page's count. docs/replacement.md gives the reasons for these
// rules:
//   1. A page that has a ghost joins the main queue at once, if it can displace a page there that
//      has been idle for longer than itself. So a loop that is too long keeps a part of its pages.
//   2. A young ghost argues for a longer queue of the kind that evicted it, and moves the target.
//   3. Probation grows toward its target only while ghosts argue for that. A scan meets none.
//   4. What a client does with a page before its next miss, if that is soon, counts as one use.
//
// Each client takes its victims from the lanes in turn, so there is no shared hand, and no line is
// written much more often than a lane.
//
// The policy only advises. The client claims, writes and unmaps the buffers that it names, and
// searches the whole pool if it names none. So every access here is relaxed, nothing waits, and any
// contents are valid: those that a dead client leaves, and zeros, in a full pool too.
#pragma once

#include <bufmap/detail/os/cpu.hpp>
#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "pool/client_record.hpp"
#include "pool/descriptor.hpp"
#include "pool/free_buffers.hpp"
#include "pool/ghosts.hpp"
#include "pool/lane.hpp"
#include "pool/tuning.hpp"

namespace bufmap::detail::pool {

// One for each client. `Pool` is Shared<Design>.
class Replacement {
 public:
  // The size of its shared area: at most 1,024 bytes and 16 for each buffer.
  static constexpr std::size_t bytes(std::size_t buffers) noexcept { return Area(buffers).end; }

  template <class Pool>
  Replacement(const Pool& pool, ClientRecord& record) noexcept
      : Replacement(pool.replacement, pool.config.buffers, Area(pool.config.buffers), record) {}

  // The state word after a hit. The count saturates, so the hits of a hot page seldom change it.
  BUFMAP_INLINE Word on_hit(Word seen) const noexcept {
    return seen + ((seen & kPolicyBits) < most_usage_ ? kPolicyUnit : 0);
  }

  static bool was_reused(Word seen) noexcept { return (seen & kPolicyBits) > kUsedOnce; }

  // Offers buffers to `bool try_evict(buffer, state)` until it takes one, which is returned, for
  // the page with `hash`. After a bounded number of steps the result is BUFMAP_NONE. A buffer that
  // was taken keeps its old key.
  template <class Pool, class TryEvict>
  BufferId choose(const Pool& pool, std::uint64_t hash, TryEvict try_evict) noexcept {
    Ghosts(ghosts_, static_cast<std::size_t>(pool.active()), {}).prefetch(hash);
    forget_first_uses(pool);
    const std::size_t ring = ring_size(pool);
    ring_next_ = ring_next_ < ring ? ring_next_ : 0;
    BufferId victim = ring != 0 ? reuse(pool, ring_[ring_next_], try_evict) : BUFMAP_NONE;
    if (victim == BUFMAP_NONE) {
      victim = choose_in_lanes(pool, hash, try_evict);
    }
    last_ = {hash, victim, victim != BUFMAP_NONE};
    last_tick_ = now();
    if (ring != 0) {
      ring_[ring_next_++] = last_;
    }
    return victim;
  }

  bool may_have_free_buffers() const noexcept { return !free_.is_empty(); }

  // The policy bits of a page that has just been loaded. One that was read `ahead` is yet to have
  // its first use.
  static Word admitted(bool ahead = false) noexcept { return ahead ? 0 : kUsedOnce; }

  // The caller has claimed a free buffer for a page. As that displaces none, it has nothing to
  // prove, and joins the main queue. The last few in a lane make up the probation queue.
  void filled(BufferId buffer) const noexcept {
    const bool on_probation = free_.remove(buffer) < kLeastProbation || has_ring();
    entry_of(buffer).store(Lane::entry(on_probation ? Queue::probation : Queue::main, now()),
                           relaxed);
  }

  // A page whose read was queued has arrived. Its time in its queue starts only now.
  void arrived(BufferId buffer) const noexcept {
    Atomic<std::uint32_t>& entry = entry_of(buffer);
    entry.store(Lane::entry(Lane::queue_of(entry.load(relaxed)), now()), relaxed);
  }

  // `buffer` is free, and nobody has a claim on it.
  void freed(BufferId buffer) const noexcept { free_.add(buffer); }

  // The same, when this client took it for a page that a rival has loaded. In a full pool it keeps
  // the buffer for its next miss, since that spares the others a search, and it has the table's
  // credit for the entry. Others can still take it when its turn for eviction comes.
  void not_needed(BufferId buffer) noexcept {
    if (spare_ == BUFMAP_NONE && free_.is_empty()) {
      spare_ = buffer;
    } else {
      freed(buffer);
    }
  }

  // Two closed buffers have exchanged their pages and policy bits.
  void swapped(BufferId from, BufferId to) const noexcept {
    entry_of(from).store(entry_of(to).exchange(entry_of(from).load(relaxed), relaxed), relaxed);
  }

  // Shows the pages at the fronts of each lane's queues to `bool visit(buffer, state)`, unless they
  // are pinned or have earned another turn. It ends after one round of the lanes, or when visit()
  // returns false, and the next call starts in that lane. It writes nothing shared.
  template <class Pool, class Visit>
  void for_each_next_victim(const Pool& pool, Visit visit) noexcept {
    const auto buffers = static_cast<std::size_t>(pool.active());
    const std::size_t lanes = Lane::count_for(buffers);
    for (std::size_t step = 0; step < lanes; ++step, ++lane_ahead_) {
      lane_ahead_ %= lanes;
      LaneQueues queues(lanes_[lane_ahead_], Lane::size_of(lane_ahead_, buffers), now());
      for (const Queue queue : {Queue::probation, Queue::main}) {
        for (unsigned found = 0; found < kLookAhead && queues.has_any(queue);) {
          const unsigned offset = queues.oldest(queue);
          queues.pass_over(offset);
          const BufferId buffer = buffer_at(lane_ahead_, offset);
          const Word seen = pool.descriptor(buffer).state();
          if ((seen & (kValid | kPins | kClaimed)) == kValid && !was_reused(seen)) {
            if (!visit(buffer, seen)) {
              return;
            }
            ++found;
          }
        }
      }
    }
  }

  // From now on this client's misses take turns in `buffers` buffers. Zero ends that.
  template <class Pool>
  Status set_ring(const Pool& pool, std::size_t buffers) noexcept {
    PrivateArray<Load> ring;
    if (buffers != 0) {
      ring = PrivateArray<Load>(std::min(buffers, largest_ring(pool.config.buffers)));
      if (!ring) {
        return Status::out_of_memory;
      }
    }
    ring_ = std::move(ring);
    most_usage_ = buffers != 0 ? kUsedOnce : kMostUsage;
    return Status::ok;
  }
  bool has_ring() const noexcept { return ring_.size() != 0; }
  // Zero if there is no ring.
  template <class Pool>
  std::size_t ring_size(const Pool& pool) const noexcept {
    return std::min(ring_.size(), largest_ring(static_cast<std::size_t>(pool.active())));
  }

 private:
  static constexpr Word kUsedOnce = kPolicyUnit, kMostUsage = 3 * kPolicyUnit;

  static constexpr unsigned kLongProbation = 12;  // Past it, recency matters more than frequency.
  static constexpr unsigned kLookAhead = 8;       // In each queue, for the cleaner.
  static constexpr std::size_t kMostLanes = 16;   // That one miss tries.
  // A smaller pool's lanes and descriptors stay in the processor's cache.
  static constexpr std::size_t kFewestPrefetched = 1024;

  struct Control {
    Tuning::Stored tuning;
    FreeBuffers::Bits full;
  };

  // Offsets in the shared area, which starts with the Control.
  struct Area {
    explicit constexpr Area(std::size_t buffers) noexcept
        : lanes(align_up(lane_bits + FreeBuffers::lane_words(buffers) * 8, kLineBytes)),
          ghosts(align_up(lanes + Lane::count_for(buffers) * sizeof(Lane), kLineBytes)),
          end(ghosts + Ghosts::buckets_for(buffers) * sizeof(Ghosts::Bucket)) {}

    std::size_t lane_bits = sizeof(Control), lanes, ghosts, end;
  };

  // A page that this client has loaded. It may have left its buffer since.
  struct Load {
    std::uint64_t hash;
    BufferId buffer;
    bool happened;
  };

  // What one miss knows as it searches.
  struct Miss {
    std::size_t buffers;
    Tuning::Values tuning;
    std::optional<Ghost> ghost;
  };

  // A buffer that a miss has taken.
  struct Victim {
    BufferId buffer = BUFMAP_NONE;
    Queue left = Queue::probation;
  };

  Replacement(std::byte* base, std::size_t buffers, const Area& area, ClientRecord& record) noexcept
      : tuning_(&reinterpret_cast<Control*>(base)->tuning),
        lanes_(reinterpret_cast<Lane*>(base + area.lanes)),
        ghosts_(reinterpret_cast<Ghosts::Bucket*>(base + area.ghosts)),
        free_(&reinterpret_cast<Control*>(base)->full,
              reinterpret_cast<FreeBuffers::Bits*>(base + area.lane_bits), lanes_, buffers),
        record_(&record) {}

  static Word used_once(Word seen) noexcept { return (seen & ~kPolicyBits) | kUsedOnce; }
  static std::size_t largest_ring(std::size_t buffers) noexcept {
    return std::max<std::size_t>(buffers / 8, 1);
  }
  static BufferId buffer_at(std::size_t lane, unsigned offset) noexcept {
    return static_cast<BufferId>(lane * Lane::kBuffers + offset);
  }
  // A length for a whole lane, as one for a lane of `size` buffers.
  static unsigned scaled(unsigned length, unsigned size) noexcept {
    return std::max((length * size + Lane::kBuffers / 2) / Lane::kBuffers, 1U);
  }

  Atomic<std::uint32_t>& entry_of(BufferId buffer) const noexcept {
    const auto index = static_cast<std::size_t>(buffer);
    return lanes_[index / Lane::kBuffers].entries[index % Lane::kBuffers];
  }
  Tick now() const noexcept { return tuning_.read().now(); }

  // The state of the page's buffer, if the page is still there and on probation.
  template <class Pool>
  std::optional<Word> state_on_probation(const Pool& pool, const Load& load) const noexcept {
    if (load.happened && Lane::queue_of(entry_of(load.buffer).load(relaxed)) == Queue::probation) {
      const Descriptor& descriptor = pool.descriptor(load.buffer);
      const Word seen = descriptor.state();
      if ((seen & kValid) != 0 && pool.hash(descriptor.key()) == load.hash) {
        return seen;
      }
    }
    return std::nullopt;
  }

  // Rule 4. Without it, a scan that gets a page for each of its rows would look like reuse.
  template <class Pool>
  void forget_first_uses(const Pool& pool) const noexcept {
    // If the load is long past, or this client's hits do not count, the reuse was by others.
    if (has_ring() || !last_.happened || now() - last_tick_ > 1 ||
        !was_reused(pool.descriptor(last_.buffer).state())) {
      return;
    }
    std::optional<Word> seen = state_on_probation(pool, last_);
    if (seen && was_reused(*seen) && (*seen & kClaimed) == 0) {
      pool.descriptor(last_.buffer).replace(*seen, used_once(*seen));
    }
  }

  // A page that is in use, or that another client has used, leaves the ring instead. The others
  // leave no ghosts, since those would crowd out the ghosts of pages that matter.
  template <class Pool, class TryEvict>
  BufferId reuse(const Pool& pool, const Load& load, TryEvict& try_evict) const noexcept {
    const std::optional<Word> seen = state_on_probation(pool, load);
    if (!seen || (*seen & kInUse) != 0 || was_reused(*seen) || !try_evict(load.buffer, *seen)) {
      return BUFMAP_NONE;
    }
    entry_of(load.buffer).store(Lane::entry(Queue::probation, now()), relaxed);
    return load.buffer;
  }

  template <class Pool, class TryEvict>
  BufferId choose_in_lanes(const Pool& pool, std::uint64_t hash, TryEvict& try_evict) noexcept {
    Miss miss{static_cast<std::size_t>(pool.active()), tuning_.read(), std::nullopt};
    if (!has_ring()) {
      miss.ghost = Ghosts(ghosts_, miss.buffers, miss.tuning.clocks).take(hash);
    }
    const std::size_t lanes = Lane::count_for(miss.buffers);
    const std::size_t first = next_lane(miss, hash);
    Victim victim{take_free(pool, first, try_evict)};
    if (victim.buffer == BUFMAP_NONE && miss.ghost) {
      tuning_.adapt(*miss.ghost, lanes, hash);  // Rule 2.
      miss.tuning = tuning_.read();
    }
    const auto after = [&](std::size_t lane) { return lane + 1 < lanes ? lane + 1 : 0; };
    for (std::size_t step = 0, lane = first;
         step < std::min(lanes, kMostLanes) && victim.buffer == BUFMAP_NONE;
         ++step, lane = after(lane)) {
      victim = evict(pool, miss, lane, try_evict);
    }
    if (miss.buffers >= kFewestPrefetched) {  // For this client's next two misses.
      prefetch_fronts(pool, after(first), miss.buffers);
      lanes_[after(after(first))].prefetch();
    }
    if (first == 0) {  // The first lane stands for all.
      tuning_.tick(victim.left);
    }
    return victim.buffer;
  }

  template <class Pool>
  BUFMAP_INLINE void prefetch_fronts(const Pool& pool, std::size_t lane,
                                     std::size_t buffers) const noexcept {
    const unsigned fronts = lanes_[lane].fronts.load(relaxed);
    for (const unsigned offset : {fronts / Lane::kBuffers, fronts % Lane::kBuffers}) {
      const unsigned last = Lane::size_of(lane, buffers) - 1;
      prefetch_for_read(&pool.descriptor(buffer_at(lane, std::min(offset, last))));
    }
  }

  // The place outlasts the client, so clients that miss only once also spread over the lanes.
  std::size_t next_lane(const Miss& miss, std::uint64_t hash) const noexcept {
    const std::size_t lanes = Lane::count_for(miss.buffers);
    const std::uint32_t stored = record_->lane.load(relaxed);
    std::size_t lane = stored != 0 ? stored : hash >> 32;
    lane = lane < lanes ? lane : lane % lanes;  // The division is slow, and seldom needed.
    // A short last lane takes its turn in proportion to its size.
    if ((hash >> 32) % Lane::kBuffers >= Lane::size_of(lane, miss.buffers)) {
      lane = 0;
    }
    record_->lane.store(static_cast<std::uint32_t>(lane + 1), relaxed);
    return lane;
  }

  template <class Pool, class TryEvict>
  BufferId take_free(const Pool& pool, std::size_t lane, TryEvict& try_evict) noexcept {
    const auto try_take = [&](BufferId buffer) {
      const Word seen = pool.descriptor(buffer).state();
      return (seen & (kValid | kInUse)) == 0 && try_evict(buffer, seen);
    };
    if (const BufferId spare = std::exchange(spare_, BUFMAP_NONE);
        spare != BUFMAP_NONE && try_take(spare)) {
      entry_of(spare).store(Lane::entry(Queue::probation, now()), relaxed);
      return spare;
    }
    const BufferId taken = free_.is_empty() ? BUFMAP_NONE : free_.take(lane, try_take);
    if (taken != BUFMAP_NONE) {
      filled(taken);
    }
    return taken;
  }

  template <class Pool, class TryEvict>
  Victim evict(const Pool& pool, const Miss& miss, std::size_t index,
               TryEvict& try_evict) const noexcept {
    const unsigned size = Lane::size_of(index, miss.buffers);
    Lane& lane = lanes_[index];
    LaneQueues queues(lane, size, miss.tuning.now());
    const unsigned wanted = miss.tuning.target;
    const unsigned most = scaled(wanted, size);
    const unsigned least =
        miss.tuning.may_grow() ? most : scaled(kLeastProbation, size);  // Rule 3.
    Queue joins = miss.ghost ? Queue::main : Queue::probation;

    // These are enough to wear every count down, unless hits keep raising them.
    for (unsigned steps = (kMostUsage / kPolicyUnit + 1) * size; steps != 0; --steps) {
      const bool has_enough =
          joins == Queue::main ? queues.on_probation() > most : queues.on_probation() >= least;
      const bool from_main =
          queues.has_any(Queue::main) && (!has_enough || !queues.has_any(Queue::probation));
      const Queue queue = from_main ? Queue::main : Queue::probation;
      if (!queues.has_any(queue)) {
        break;
      }
      const unsigned offset = queues.oldest(queue);
      if (from_main && joins == Queue::main && queues.age(offset) <= miss.ghost->age) {
        joins = Queue::probation;  // Rule 1.
        continue;
      }
      const BufferId buffer = buffer_at(index, offset);
      Descriptor& descriptor = pool.descriptor(buffer);
      Word seen = descriptor.state();
      const Ghosts ghosts(ghosts_, miss.buffers, miss.tuning.clocks);
      const std::uint64_t hash = pool.hash(descriptor.key());
      ghosts.prefetch(hash);  // Its miss overlaps that of the table's erase.
      if ((seen & kInUse) == 0 && was_reused(seen)) {
        // If it fails, the page is in use, and may keep its count.
        descriptor.age(
            seen, from_main && wanted <= kLongProbation ? seen - kPolicyUnit : used_once(seen));
        queues.move_to_back(lane, offset, Queue::main);
      } else if ((seen & kInUse) == 0 && try_evict(buffer, seen)) {
        if ((seen & kValid) != 0) {
          ghosts.add(hash, queue, queues.age(offset));
        }
        queues.move_to_back(lane, offset, joins);
        if (miss.buffers >= kFewestPrefetched) {
          lane.fronts.store(queues.fronts(), relaxed);
        }
        return {buffer, queue};
      } else {
        queues.pass_over(offset);
      }
    }
    return {};
  }

  Word most_usage_ = kMostUsage;
  Tuning tuning_;
  Lane* lanes_;
  Ghosts::Bucket* ghosts_;
  FreeBuffers free_;
  ClientRecord* record_;
  BufferId spare_ = BUFMAP_NONE;
  Load last_{};
  Tick last_tick_ = 0;
  PrivateArray<Load> ring_;
  std::size_t ring_next_ = 0;
  std::size_t lane_ahead_ = 0;  // Where for_each_next_victim() goes on.
};

}  // namespace bufmap::detail::pool
