// A lane: 64 neighbouring buffers, among which a miss chooses its victim. They are named by their
// offsets in it.
//
// The probation queue is a circular array of offsets. The main queue is all the other buffers, and
// its clock hand is a mask of those that it has yet to pass in this round. No step searches.
//
// Any contents are valid, since each round of the hand takes in every buffer that the array lacks.
// Clients that race or die can at worst put a page in the wrong queue, or in two places until it
// next joins the main queue.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/cpu.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>

namespace bufmap::detail::pool {

inline std::size_t lowest_bit(std::uint64_t bits) noexcept {
  return static_cast<unsigned>(std::countr_zero(bits));
}

// It counts rounds of the lanes, so a pool's worth of misses takes about 64 ticks. It wraps.
using Tick = std::uint32_t;

enum class Queue : std::uint32_t { main, probation };

// A page's queue, and the time at which it joined or the hand last spared it.
class Mark {
 public:
  explicit Mark(std::uint32_t bits) noexcept : bits_(bits) {}
  Mark(Queue queue, Tick time) noexcept : bits_(time * 2 + static_cast<std::uint32_t>(queue)) {}

  std::uint32_t bits() const noexcept { return bits_; }
  Queue queue() const noexcept { return Queue{bits_ & 1}; }
  Tick time() const noexcept { return bits_ / 2; }
  // Whether it is at most `ticks` old, or from a client whose clock is ahead. A lane keeps 16 bits
  // of it, so it looks young again for a moment after about 500 times a pool's worth of misses.
  bool is_within(Tick ticks, Tick now) const noexcept {
    return static_cast<std::uint16_t>(bits_ - (now - ticks) * 2) <
           static_cast<std::uint16_t>((ticks + kSkew) * 2);
  }

 private:
  static constexpr Tick kSkew = 64;

  std::uint32_t bits_;
};

class alignas(kLineBytes) Lane {
 public:
  static constexpr unsigned kBuffers = 64;

  static constexpr std::size_t count_for(std::size_t buffers) noexcept {
    return (buffers + kBuffers - 1) / kBuffers;
  }
  // The buffers of a pool that lie in lane `index`. Only the last lane can have fewer than 64.
  static constexpr unsigned size_of(std::size_t index, std::size_t buffers) noexcept {
    const std::size_t rest = buffers - index * kBuffers;
    return rest < kBuffers ? static_cast<unsigned>(rest) : kBuffers;
  }
  // A bit for each buffer of a lane that has `size`, which is not zero.
  static constexpr std::uint64_t all_of(unsigned size) noexcept {
    return ~std::uint64_t{0} >> (kBuffers - size);
  }

  [[gnu::always_inline]] void prefetch() const noexcept {
#pragma GCC unroll 4
    for (std::size_t at = 0; at < sizeof *this; at += 64) {
      prefetch_for_read(reinterpret_cast<const std::byte*>(this) + at);
    }
  }

  Mark mark(std::size_t offset) const noexcept { return Mark(marks_[offset].load(relaxed)); }
  void set_mark(std::size_t offset, Mark mark) noexcept {
    marks_[offset].store(static_cast<std::uint16_t>(mark.bits()), relaxed);
  }

  // Where the probation queue lay in its array, at one moment.
  class Span {
   public:
    unsigned length() const noexcept { return word_ % (2 * kBuffers); }

   private:
    friend Lane;
    static constexpr unsigned kFrontUnit = (1 << 16) / kBuffers;

    explicit Span(unsigned word) noexcept : word_(word) {}
    std::size_t slot(unsigned rank) const noexcept {
      return (word_ / kFrontUnit + rank) % kBuffers;
    }

    unsigned word_;
  };

  Span probation() const noexcept { return Span(probation_.load(relaxed)); }
  // The buffer that is `rank` from the front. It has left the queue if its mark says so, or if
  // the pool has shrunk past it.
  std::size_t at(Span span, unsigned rank) const noexcept {
    return std::size_t{slots_[span.slot(rank)].load(relaxed)} % kBuffers;
  }
  std::size_t front() const noexcept { return at(probation(), 0); }
  // `span` is not empty, and loses its front too.
  std::size_t pop(Span& span) noexcept {
    const std::size_t offset = at(span, 0);
    span.word_ += Span::kFrontUnit - 1;
    probation_.store(static_cast<std::uint16_t>(span.word_), relaxed);
    return offset;
  }
  void push(std::size_t offset) noexcept {
    if (const Span span = probation(); span.length() < kBuffers) [[likely]] {
      slots_[span.slot(span.length())].store(static_cast<std::uint8_t>(offset), relaxed);
      probation_.store(static_cast<std::uint16_t>(span.word_ + 1), relaxed);
    }
  }

  // The hand goes from the lowest bit to the highest.
  std::uint64_t hand() const noexcept { return hand_.load(relaxed); }
  void set_hand(std::uint64_t rest) noexcept { hand_.store(rest, relaxed); }
  [[gnu::noinline]] std::uint64_t main_queue(unsigned size) const noexcept {
    const Span span = probation();
    std::uint64_t members = all_of(size);
    for (unsigned rank = 0; rank < span.length(); ++rank) {
      members &= ~(std::uint64_t{1} << at(span, rank));
    }
    return members;
  }

  // For a buffer that got its page out of turn. If it stays on probation, it keeps its place.
  void join(std::size_t offset, Mark joined) noexcept {
    if (joined.queue() == Queue::probation && mark(offset).queue() != Queue::probation) {
      push(offset);
    }
    set_mark(offset, joined);
    set_hand(hand() & ~(std::uint64_t{1} << offset));
  }

  Atomic<std::uint64_t>& occupied() noexcept { return occupied_; }  // See free_buffers.hpp.

 private:
  Atomic<std::uint64_t> occupied_;
  Atomic<std::uint64_t> hand_;
  Atomic<std::uint16_t> probation_;
  Atomic<std::uint8_t> slots_[kBuffers];
  Atomic<std::uint16_t> marks_[kBuffers];
};

}  // namespace bufmap::detail::pool
