// The choice of a victim: S3-FIFO in lanes, with a probation queue whose length adapts.
//
// A new page joins the probation queue. If it is used again before it reaches the front, it joins
// the main queue; otherwise it is evicted, and leaves a ghost. The main queue is a clock. A hit
// only raises its page's usage count. docs/replacement.md gives the reasons for these rules:
//   1. A page that has a ghost joins the main queue at once, if it can displace a page there that
//      has been idle for longer than itself. So a loop that is too long keeps a part of its pages.
//   2. A young ghost argues for a longer queue of the kind that evicted it, and moves the target.
//   3. Probation grows toward its target only while ghosts argue for that. A scan meets none.
//   4. What a client does with a page before its next miss, if that is soon, counts as one use.
//   5. A page that was lately read ahead, and is still unused, is *awaited*. Probation spares such
//      pages, and grows to a quarter of the pool for them. No read ahead evicts one.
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
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "pool/client_record.hpp"
#include "pool/descriptor.hpp"
#include "pool/free_buffers.hpp"
#include "pool/ghosts.hpp"
#include "pool/lane_queues.hpp"
#include "pool/tuning.hpp"

namespace bufmap::detail::pool {

// One for each client. `Pool` is Shared<Design>.
class Replacement {
 public:
  // The size of its shared area: at most 768 bytes and 12 for each buffer.
  static constexpr std::size_t bytes(std::size_t buffers) noexcept { return Area(buffers).end; }

  template <class Pool>
  Replacement(const Pool& pool, ClientRecord& record) noexcept
      : Replacement(pool.replacement, pool.config.buffers, Area(pool.config.buffers), record) {}

  // A hit adds one to a usage count that is below this.
  std::uint8_t most_usage() const noexcept {
    return static_cast<std::uint8_t>(has_ring() ? Usage::kOnce : Usage::kAgain);
  }

  static bool was_reused(const Descriptor& descriptor) noexcept {
    return Usage::of(descriptor) > Usage::kOnce;
  }

  // The usage count of a page that has just been loaded. One that was read `ahead` is yet to have
  // its first use.
  static unsigned admitted(bool ahead = false) noexcept { return ahead ? 0 : Usage::kOnce; }

  // Offers buffers to `bool try_evict(buffer, state)` until it takes one, which is returned, for
  // the page with `hash`. After a bounded number of steps the result is BUFMAP_NONE. A buffer that
  // was taken keeps its old key. `ahead` says that nobody waits for the page yet.
  template <class Pool, class TryEvict>
  BufferId choose(const Pool& pool, std::uint64_t hash, TryEvict try_evict, bool ahead) noexcept {
    refresh(pool);
    if (has_ring()) [[unlikely]] {
      return choose_with_ring(pool, hash, try_evict, ahead);
    }
    forget_first_uses(pool);
    last_.hash = hash;
    const BufferId victim =
        choose_in_lanes(pool, hash, ghosts_of(hash).take(hash), try_evict, ahead);
    last_.buffer = std::max(victim, 0);
    last_tick_ = tuning_.now();  // This miss may have ticked, and so learnt of others' ticks.
    return victim;
  }

  // Of the page in the buffer that choose() last returned, if that had one.
  std::uint64_t victim_hash() const noexcept { return victim_hash_; }

  bool may_have_free_buffers() const noexcept { return !free_.is_empty(); }

  // The caller has claimed a free buffer for a page. As that displaces none, it has nothing to
  // prove, and joins the main queue. The last few in a lane make up the probation queue.
  void filled(BufferId buffer) noexcept {
    const bool on_probation = free_.remove(buffer) < kLeastProbation || has_ring();
    join(buffer, on_probation ? Queue::probation : Queue::main);
  }

  // A page whose read was queued has arrived. It is awaited from now.
  void arrived(BufferId buffer) noexcept { join(buffer, mark_of(buffer).queue()); }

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

  // Two closed buffers have exchanged their pages and usage counts. Each page keeps its queue.
  void swapped(BufferId from, BufferId to) noexcept {
    const Queue queue = mark_of(from).queue();
    join(from, mark_of(to).queue());
    join(to, queue);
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
    return Status::ok;
  }
  bool has_ring() const noexcept { return ring_.size() != 0; }
  // Zero if there is no ring.
  template <class Pool>
  std::size_t ring_size(const Pool& pool) const noexcept {
    return std::min(ring_.size(), largest_ring(static_cast<std::size_t>(pool.active())));
  }

 private:
  template <class Pool>
  friend class Forecast;

  static constexpr unsigned kMostAwaited = 16;  // The length to which rule 5 grows probation.
  static constexpr Tick kAwaitedTicks = 64;
  // A smaller pool keeps all but its pages in the processor's cache, unless other clients miss too.
  static constexpr std::size_t kFewestForeseen = 8192;
  static constexpr std::size_t kMostLanes = 16;  // That one miss tries.

  struct Control {
    Tuning::Stored tuning;
    FreeBuffers::Bits full;
  };

  // Offsets in the shared area, which starts with the Control.
  struct Area {
    explicit constexpr Area(std::size_t buffers) noexcept
        : lanes(align_up(lane_bits + FreeBuffers::lane_words(buffers) * 8, kLineBytes)),
          ghosts(lanes + Lane::count_for(buffers) * sizeof(Lane)),
          end(ghosts + buffers * sizeof(GhostPair)) {}

    std::size_t lane_bits = sizeof(Control), lanes, ghosts, end;
  };

  // A page that this client has loaded. It is in its buffer only if the key there has that hash.
  struct Load {
    std::uint64_t hash;
    BufferId buffer;
  };

  // The pool's size as a miss last saw it, and what follows from that.
  struct Size {
    std::size_t buffers, lanes, whole_lanes;
    std::size_t lanes_foreseen;  // A miss in one of these first lanes fetches for the next misses.
  };

  Replacement(std::byte* base, std::size_t buffers, const Area& area, ClientRecord& record) noexcept
      : tuning_(&reinterpret_cast<Control*>(base)->tuning),
        lanes_(reinterpret_cast<Lane*>(base + area.lanes)),
        ghosts_(reinterpret_cast<GhostPair*>(base + area.ghosts)),
        free_(&reinterpret_cast<Control*>(base)->full,
              reinterpret_cast<FreeBuffers::Bits*>(base + area.lane_bits), lanes_, buffers),
        record_(&record) {}

  static bool is_in_use(Word seen) noexcept { return (seen & kInUse) != 0; }
  static bool has_page(Word seen) noexcept { return (seen & kValid) != 0; }

  static std::size_t largest_ring(std::size_t buffers) noexcept {
    return std::max<std::size_t>(buffers / 8, 1);
  }
  static std::size_t offset_of(BufferId buffer) noexcept {
    return static_cast<std::size_t>(buffer) % Lane::kBuffers;
  }
  template <class Pool>
  LaneQueues<Pool> queues_of(const Pool& pool, std::size_t index) const noexcept {
    return {pool, tuning_, lanes_[index], index, Lane::size_of(index, size_.buffers)};
  }
  Lane& lane_of(BufferId buffer) const noexcept {
    return lanes_[static_cast<std::size_t>(buffer) / Lane::kBuffers];
  }
  Mark mark_of(BufferId buffer) const noexcept { return lane_of(buffer).mark(offset_of(buffer)); }
  void join(BufferId buffer, Queue queue) noexcept {
    tuning_.refresh();
    lane_of(buffer).join(offset_of(buffer), Mark(queue, tuning_.now()));
  }
  // A change of size loses the ghosts, and is rare.
  GhostPair& ghosts_of(std::uint64_t hash) const noexcept {
    return ghosts_[(hash >> 32) * size_.buffers >> 32];
  }

  template <class Pool>
  BUFMAP_INLINE void refresh(const Pool& pool) noexcept {
    tuning_.refresh();
    if (!pool.has_active(size_.buffers)) [[unlikely]] {
      set_size(static_cast<std::uint32_t>(pool.active()));
    }
  }
  [[gnu::noinline]] void set_size(std::size_t buffers) noexcept {
    size_ = {buffers, Lane::count_for(buffers), buffers / Lane::kBuffers, 0};
    set_foresight(/*others_miss=*/false);
  }
  void set_foresight(bool others_miss) noexcept {
    const bool pays = others_miss || size_.buffers >= kFewestForeseen;
    size_.lanes_foreseen = pays && size_.whole_lanes > 3 ? size_.whole_lanes - 3 : 0;
  }

  template <class Pool>
  bool is_on_probation(const Pool& pool, const Load& load) const noexcept {
    return mark_of(load.buffer).queue() == Queue::probation &&
           pool.hash(pool.descriptor(load.buffer).key()) == load.hash;
  }
  template <class Pool>
  BUFMAP_INLINE bool is_awaited(const Pool& pool, BufferId buffer) const noexcept {
    const Descriptor& descriptor = pool.descriptor(buffer);
    return Usage::of(descriptor) == 0 && has_page(descriptor.state()) &&
           mark_of(buffer).is_within(kAwaitedTicks, tuning_.now());
  }

  // Rule 4. Without it, a scan that gets a page for each of its rows would look like reuse.
  template <class Pool>
  void forget_first_uses(const Pool& pool) const noexcept {
    Descriptor& descriptor = pool.descriptor(last_.buffer);
    // If the load is long past, the reuse may well have been by others.
    if (Usage::of(descriptor) >= Usage::kAgain && tuning_.now() - last_tick_ <= 1 &&
        is_on_probation(pool, last_)) {
      Usage::reset(descriptor);
    }
  }

  // A page that is in use, or that another client has used, leaves the ring. The others leave no
  // ghosts, since those would crowd out the ghosts of pages that matter.
  template <class Pool, class TryEvict>
  [[gnu::noinline]] BufferId choose_with_ring(const Pool& pool, std::uint64_t hash,
                                              TryEvict try_evict, bool ahead) noexcept {
    ring_next_ = ring_next_ < ring_size(pool) ? ring_next_ : 0;
    Load& load = ring_[ring_next_];
    BufferId victim = take_free(pool, (hash >> 32) % size_.lanes, try_evict);
    if (victim == BUFMAP_NONE && is_on_probation(pool, load)) {
      if (ahead && is_awaited(pool, load.buffer)) {
        return BUFMAP_NONE;
      }
      const Descriptor& descriptor = pool.descriptor(load.buffer);
      if (const Word seen = descriptor.state(); !is_in_use(seen) &&
                                                Usage::of(descriptor) < Usage::kAgain &&
                                                try_evict(load.buffer, seen)) {
        victim = load.buffer;
        victim_hash_ = pool.hash(descriptor.key());
        join(victim, Queue::probation);
      }
    }
    if (victim == BUFMAP_NONE) {
      victim = choose_in_lanes(pool, hash, Ghost(), try_evict, ahead);
    }
    load = {hash, std::max(victim, 0)};
    ++ring_next_;
    return victim;
  }

  template <class Pool, class TryEvict>
  BUFMAP_INLINE BufferId choose_in_lanes(const Pool& pool, std::uint64_t hash, Ghost ghost,
                                         TryEvict& try_evict, bool ahead) noexcept {
    const LaneQueues<Pool> queues = next_lane(pool, hash);
    const std::size_t index = queues.index;
    if (spare_ != BUFMAP_NONE || !free_.is_empty()) [[unlikely]] {
      if (const BufferId buffer = take_free(pool, index, try_evict); buffer != BUFMAP_NONE) {
        count_miss(index, Queue::probation);
        return buffer;
      }
    }
    if (index < size_.lanes_foreseen) {
      foresee(pool, index);
    }
    if (ghost) {
      tuning_.adapt(ghost, index, size_.lanes);  // Rule 2.
    }
    const Candidate candidate =
        ghost ? queues.for_returning_page(ghost.age(tuning_.now())) : queues.for_new_page();
    count_miss(index, candidate.from);
    if (candidate) [[likely]] {
      const BufferId buffer = queues.buffer(candidate.offset);
      if (!is_awaited(pool, buffer) && offer(queues, candidate, try_evict)) [[likely]] {
        return buffer;
      }
      queues.put_back(candidate);
    }
    return search(pool, index, try_evict, ahead);
  }

  // A lane names the buffers at its two fronts, one of which is likely to be a miss's victim. So a
  // miss asks for the lane three misses ahead, and for those buffers two ahead.
  template <class Pool>
  BUFMAP_INLINE void foresee(const Pool& pool, std::size_t index) const noexcept {
    lanes_[index + 3].prefetch();
#pragma GCC unroll 2
    for (const BufferId buffer : fronts_of(index + 2)) {
      prefetch_for_write(&pool.descriptor(buffer));
      prefetch_for_write(pool.page(buffer));
    }
  }
  // For a whole lane.
  BUFMAP_INLINE std::array<BufferId, 2> fronts_of(std::size_t index) const noexcept {
    const Lane& lane = lanes_[index];
    const std::size_t first = index * Lane::kBuffers;
    return {static_cast<BufferId>(first + lane.front()),
            static_cast<BufferId>(first + lowest_bit(lane.hand() | std::uint64_t{1} << 63))};
  }

  // The turn outlasts the client, so clients that miss only once also spread over the lanes.
  template <class Pool>
  BUFMAP_INLINE LaneQueues<Pool> next_lane(const Pool& pool, std::uint64_t hash) const noexcept {
    std::size_t index = record_->lane.load(relaxed);
    unsigned size = Lane::kBuffers;
    if (index == 0 || index >= size_.whole_lanes) [[unlikely]] {
      index = (index != 0 ? index : hash >> 32) % size_.lanes;
      // A short last lane takes its turn in proportion to its size, and at even intervals. A page
      // that outstayed the others by chance would leave a ghost that argues for more probation.
      size = Lane::size_of(index, size_.buffers);
      index = tuning_.now() * size % Lane::kBuffers < size ? index : 0;
      size = Lane::size_of(index, size_.buffers);
    }
    record_->lane.store(static_cast<std::uint32_t>(index + 1), relaxed);
    return {pool, tuning_, lanes_[index], index, size};
  }

  BUFMAP_INLINE void count_miss(std::size_t index, Queue from) noexcept {
    if (index == 0) [[unlikely]] {  // The first lane stands for all.
      end_round(from);
    }
  }
  [[gnu::noinline]] void end_round(Queue from) noexcept {
    set_foresight(/*others_miss=*/tuning_.tick(from));
  }

  template <class Pool, class TryEvict>
  [[gnu::noinline]] BufferId take_free(const Pool& pool, std::size_t index,
                                       TryEvict try_evict) noexcept {
    const auto try_take = [&](BufferId buffer) {
      const Word seen = pool.descriptor(buffer).state();
      return !has_page(seen) && !is_in_use(seen) && try_evict(buffer, seen);
    };
    if (const BufferId spare = std::exchange(spare_, BUFMAP_NONE);
        spare != BUFMAP_NONE && try_take(spare)) {
      join(spare, Queue::probation);
      return spare;
    }
    const BufferId taken = free_.is_empty() ? BUFMAP_NONE : free_.take(index, try_take);
    if (taken != BUFMAP_NONE) {
      filled(taken);
    }
    return taken;
  }

  // If try_evict() takes the buffer, its old page leaves a ghost, and it joins its queue.
  template <class Pool, class TryEvict>
  BUFMAP_INLINE bool offer(const LaneQueues<Pool>& queues, Candidate candidate,
                           TryEvict& try_evict) noexcept {
    const BufferId buffer = queues.buffer(candidate.offset);
    const Descriptor& descriptor = queues.pool.descriptor(buffer);
    const Word seen = descriptor.state();
    const std::uint64_t version = descriptor.version();
    const Key key = descriptor.key();
    std::uint64_t hash = queues.pool.hash(key);
    if (size_.lanes_foreseen != 0) {  // These cache misses overlap the close, and each other.
      prefetch_for_write(&ghosts_of(hash));
      queues.pool.prefetch_victim(buffer, key, hash);
    }
    if (is_in_use(seen) || !try_evict(buffer, seen)) [[unlikely]] {
      return false;
    }
    if (has_page(seen)) [[likely]] {
      if (!descriptor.is_unchanged(version)) [[unlikely]] {
        hash = queues.pool.hash(descriptor.key());
      }
      victim_hash_ = hash;
      Mark mark = queues.lane.mark(candidate.offset);
      if (candidate.from == Queue::main && !mark.is_within(Ghost::kOldest, tuning_.now())) {
        mark = Mark(Queue::main, tuning_.now() - Ghost::kOldest);
      }
      ghosts_of(hash).add(Ghost(hash, mark, tuning_.clock(candidate.from)));
    }
    queues.admit(candidate);
    return true;
  }

  // For a miss whose first candidate would not do. The new page joins probation.
  template <class Pool, class TryEvict>
  [[gnu::noinline]] BufferId search(const Pool& pool, std::size_t first, TryEvict try_evict,
                                    bool ahead) noexcept {
    BufferId victim = BUFMAP_NONE;
    for (std::size_t step = 0; step < std::min(size_.lanes, kMostLanes) && victim == BUFMAP_NONE;
         ++step) {
      victim = search_lane(queues_of(pool, (first + step) % size_.lanes), try_evict, ahead);
    }
    return victim;
  }

  // Tries all of probation, and then the main queue, under rule 5.
  template <class Pool, class TryEvict>
  BufferId search_lane(const LaneQueues<Pool>& queues, TryEvict& try_evict, bool ahead) noexcept {
    const unsigned length = queues.lane.probation().length();
    const bool may_grow = length < queues.scaled(kMostAwaited);
    bool met_awaited = false;
    for (unsigned passed = 0; const Candidate next = queues.from_probation(passed + 1); ++passed) {
      // A page that is wanted now may have the last one's buffer.
      if ((ahead || may_grow || passed + 1 < length) &&
          is_awaited(queues.pool, queues.buffer(next.offset))) {
        met_awaited = true;
      } else if (offer(queues, next, try_evict)) {
        return queues.buffer(next.offset);
      }
      queues.put_back(next);
    }
    if (ahead && met_awaited && !may_grow) {
      return BUFMAP_NONE;
    }
    for (unsigned passed = 0; passed < queues.size; ++passed) {
      const Candidate next = queues.from_main();
      if (!next || (ahead && is_awaited(queues.pool, queues.buffer(next.offset)))) {
        break;
      }
      if (offer(queues, next, try_evict)) {
        return queues.buffer(next.offset);
      }
    }
    return BUFMAP_NONE;
  }

  Tuning tuning_;
  Size size_{SIZE_MAX, 0, 0, 0};  // No header has that count, even in damaged memory.
  Lane* lanes_;
  GhostPair* ghosts_;
  FreeBuffers free_;
  ClientRecord* record_;
  BufferId spare_ = BUFMAP_NONE;
  std::uint64_t victim_hash_ = 0;
  Load last_{};
  Tick last_tick_ = 0;
  PrivateArray<Load> ring_;
  std::size_t ring_next_ = 0;
};

}  // namespace bufmap::detail::pool
