// S3-FIFO within one lane: which of its pages is next to go. replacement.hpp has the rules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "pool/descriptor.hpp"
#include "pool/lane.hpp"
#include "pool/tuning.hpp"

namespace bufmap::detail::pool {

// A page's usage count is zero if it was read ahead and has not been used.
struct Usage {
  static constexpr unsigned kOnce = 1, kAgain = 2;

  static unsigned of(const Descriptor& descriptor) noexcept { return descriptor.usage(); }
  static void reset(Descriptor& descriptor) noexcept {
    descriptor.set_usage(kOnce);
    descriptor.set_reads(0);
  }
};

// A buffer that has left a queue to be offered, and the queue that a new page in it would join.
struct Candidate {
  static constexpr std::size_t kNone = Lane::kBuffers;

  explicit operator bool() const noexcept { return offset != kNone; }

  std::size_t offset;
  Queue from, joins;
};

template <class Pool>
struct LaneQueues {
  BufferId buffer(std::size_t offset) const noexcept {
    return static_cast<BufferId>(index * Lane::kBuffers + offset);
  }
  // A length for a whole lane, as one for this.
  unsigned scaled(unsigned length) const noexcept {
    return (length * size + Lane::kBuffers - 1) / Lane::kBuffers;
  }

  BUFMAP_INLINE Candidate for_new_page() const noexcept {
    const Candidate front = from_probation(scaled(tuning.allowance()));  // Rule 3.
    return front ? front : from_main();
  }

  // For a page that was last used `age` ticks ago.
  BUFMAP_INLINE Candidate for_returning_page(Tick age) const noexcept {
    Candidate candidate = from_probation(scaled(tuning.target()) + 1);
    if (!candidate) {  // Rule 1.
      candidate =
          from_main([=, now = tuning.now()](Mark mark) { return mark.is_within(age, now); });
    }
    candidate.joins = Queue::main;
    return candidate ? candidate : for_new_page();
  }

  // Takes pages from probation while it has `enough`, which is not zero. Those that were used again
  // join the main queue, and the first other is returned.
  BUFMAP_INLINE Candidate from_probation(unsigned enough) const noexcept {
    for (Lane::Span span = lane.probation(); span.length() >= enough;) {
      const std::size_t offset = lane.pop(span);
      if (offset < size && lane.mark(offset).queue() == Queue::probation) [[likely]] {
        Descriptor& descriptor = pool.descriptor(buffer(offset));
        if (Usage::of(descriptor) < Usage::kAgain) {
          return {offset, Queue::probation, Queue::probation};
        }
        Usage::reset(descriptor);
        lane.set_mark(offset, Mark(Queue::main, tuning.now()));
      }
    }
    return {Candidate::kNone, Queue::probation, Queue::probation};
  }

  // Moves the hand past the next page that was not used again, and returns it. It gives up in front
  // of a page for which stops(mark) holds, or if hits outrun it for a round.
  template <class Stops = std::nullptr_t>
  BUFMAP_INLINE Candidate from_main(Stops stops = nullptr) const noexcept {
    auto* const descriptors = &pool.descriptor(buffer(0));
    const Mark spared(Queue::main, tuning.now());
    std::uint64_t rest = lane.hand() & Lane::all_of(size);
    for (unsigned rounds = 2;; rest = lane.main_queue(size)) {
      for (; rest != 0; rest &= rest - 1) {
        const std::size_t offset = lowest_bit(rest);
        if constexpr (!std::is_null_pointer_v<Stops>) {
          if (stops(lane.mark(offset))) {
            break;
          }
        }
        if (Usage::of(descriptors[offset]) < Usage::kAgain) {
          lane.set_hand(rest & (rest - 1));
          return {offset, Queue::main, Queue::probation};
        }
        Usage::reset(descriptors[offset]);
        lane.set_mark(offset, spared);
      }
      if (rest != 0 || rounds-- == 0) {
        lane.set_hand(rest);
        return {Candidate::kNone, Queue::main, Queue::probation};
      }
    }
  }

  // The candidate's buffer gets a new page.
  BUFMAP_INLINE void admit(Candidate candidate) const noexcept {
    lane.set_mark(candidate.offset, Mark(candidate.joins, tuning.now()));
    if (candidate.joins == Queue::probation) {
      lane.push(candidate.offset);
    }
  }
  // The candidate keeps its page until its next turn.
  void put_back(Candidate candidate) const noexcept {
    if (candidate.from == Queue::probation) {
      lane.push(candidate.offset);
    }
  }

  // Calls `bool counts(buffer)` from each queue's front, until `most` there have counted.
  template <class Counts>
  void look_ahead(unsigned most, Counts counts) const noexcept {
    const Lane::Span span = lane.probation();
    for (unsigned rank = 0, found = 0; rank < span.length() && found < most; ++rank) {
      const std::size_t offset = lane.at(span, rank);
      found += offset < size && counts(buffer(offset));
    }
    const std::uint64_t main = lane.main_queue(size), hand = lane.hand();
    for (unsigned found = 0; std::uint64_t rest : {main & hand, main & ~hand}) {
      for (; rest != 0 && found < most; rest &= rest - 1) {
        found += counts(buffer(lowest_bit(rest)));
      }
    }
  }

  const Pool& pool;
  const Tuning& tuning;
  Lane& lane;
  std::size_t index;
  unsigned size;  // How many of the pool's buffers the lane has.
};

}  // namespace bufmap::detail::pool
