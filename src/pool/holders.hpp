// Where a pin is recorded, and how another client finds it. The same word holds the shared lock.
//
// Every place shows whose pin it is, so a dead client's can be taken back:
//   a seat        one of four words in the descriptor: the usual place.
//   a slot        one of sixteen words in the client's own line, as a hazard pointer is. It is for
//                 a hot page, whose readers then write nothing shared, and for a page whose seats
//                 are all taken. A client also keeps the names of its other pins in slots, and
//                 nobody else heeds those.
//   the lock      the name beside kWriter, for a client that got the page with its exclusive lock.
//   the overflow  a table for the pins that find neither a seat nor a slot: see overflow.hpp.
//
// A holder fills its place, fences, and checks that the state admits it. A writer sets kWriter, or
// a claimer closes the buffer, and then fences and reads the places. The fences are totally
// ordered, so one of the two sees the other. Leaving and waiting for a holder pair in the same way.
// A holder leaves its slot without a look at the descriptor, unless a waiter has marked the slot.
//
// A client that has kWriter changes its place with no fence, then gives kWriter up, and then wakes
// the drainers. A waiter sets its flag in that same word, so it sees the place or is woken.
//
// The state says when to look beyond the seats. A holder that is elsewhere is in once it has seen
// or set what covers it:
//   kSlotted     a slot or the overflow may hold a pin.
//   the filter   a Bloom filter of the clients that may hold the shared lock there, so a writer
//                reads only their lines: see client_filter.hpp.
//   kHot         readers take a slot even if a seat is free. It comes with a full filter.
//
// Invariants
//   1. Only a client that has a pin or the claim, or sees the buffer open, sets those. The last two
//      never come without kSlotted, and are set only while no other client has kWriter.
//   2. A writer takes the filter with kWriter. If it gives up before the readers have left, it puts
//      that back, and if it dies, recovery lets everyone pass. Otherwise it clears kHot.
//   3. Only a claimer that found no pin clears kSlotted, and with it the other two. So an empty
//      buffer has no filter, and a loader can add its name to the word.
//   4. A pin changes its place only from the lock to another, which it fills first. A pin in the
//      lock has its name in a slot, so that an unlock always finds a place.
//
// A hot page's writer reads a line for each client. The page became hot after about as many reads
// in a row, so that costs no more than those reads did.
//
// Progress: filling a place and leaving it are lock-free.
#pragma once

#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/tag.hpp>

#include <cstdint>
#include <new>
#include <span>

#include "pool/overflow.hpp"
#include "pool/pin_name.hpp"

namespace bufmap::detail::pool {

using Slot = HazardSlots::Hazard;
inline constexpr std::size_t kSlots = kLineBytes / sizeof(Slot);
static_assert(kSlots == 1 << (64 - PinName::kSlotShift));

// They fill the line of which other structures use only the first half.
inline std::span<Slot, kSlots> slots_of(const HazardSlots& clients, std::uint32_t client) noexcept {
  return std::span<Slot, kSlots>(std::launder(&clients.hazard(client, 0)), kSlots);
}

// A pin's place, with a hint if that is the overflow.
class Spot {
 public:
  Spot(Place place = kNowhere, OverflowPins::Hint hint = 0) noexcept : bits_(hint << 8 | place) {}

  Place place() const noexcept { return static_cast<std::uint8_t>(bits_); }
  OverflowPins::Hint hint() const noexcept { return bits_ >> 8; }

 private:
  std::int64_t bits_;
};

// The holders of one buffer, but for the one in the lock, and for the caller's own pin. To miss
// none, the caller first bars new ones in the state, and fences.
class Holders {
 public:
  static constexpr std::uint32_t kNobody = ~0U;
  struct Own {
    Place place;
    const Slot* slot;
    std::uint32_t client;  // The caller, if its bit in the overflow stands for this pin alone.
  };

  template <class Pool>
  Holders(const Pool& pool, BufferId buffer, Own own = {kNowhere, nullptr, kNobody}) noexcept
      : clients_(pool.clients),
        overflow_(pool.overflow),
        descriptor_(pool.descriptor(buffer)),
        buffer_(buffer),
        own_(own) {}

  // These wait until each holder that was there has been seen to leave, and are false at the
  // deadline. The first is for a writer, with the filter that it took.
  BUFMAP_INLINE bool await_readers(Word filter, Instant deadline) const noexcept {
    return await(deadline,
                 [&](Word seen) { return (seen & kCopying) == 0 && !has_seated(kReaderBits); }) &&
           (filter == 0 || await_unseated<LockMode::shared>(filter, deadline));
  }
  [[gnu::noinline]] bool await_pins(Instant deadline) const noexcept {
    return await(deadline, [&](Word) { return !has_seated(kSeatBits); }) &&
           ((descriptor_.state() & kSlotted) == 0 ||
            await_unseated<LockMode::none>(kFilter, deadline));
  }

 private:
  template <class Done>
  BUFMAP_INLINE bool await(Instant deadline, Done done) const noexcept {
    return descriptor_.await(deadline, done, kDrainers);
  }
  BUFMAP_INLINE bool has_seated(std::uint64_t bits) const noexcept {
    return descriptor_.is_held(is_seat(own_.place) ? but_seat(bits, seat_of(own_.place)) : bits);
  }
  // For the pins that have at least the lock kMode, which is none or shared.
  template <LockMode kMode>
  [[gnu::noinline, gnu::flatten]] bool await_unseated(Word filter,
                                                      Instant deadline) const noexcept {
    return client_filter::all_passing(
        static_cast<std::uint32_t>(filter / kWriterUnit), clients_,
        [&](std::uint32_t client) { return await_client(client, kMode, deadline); });
  }
  bool await_client(std::uint32_t client, LockMode mode, Instant deadline) const noexcept {
    const std::uint64_t kind = PinName::kind(kInSlot, mode);
    const BufferId buffer = buffer_;  // Or it would be loaded again after each acquire.
#pragma GCC unroll 16
    for (Slot& slot : slots_of(clients_, client)) {
      if (const PinName name{HazardSlots::read(slot)};
          __builtin_expect(name.buffer() == buffer, false) && (name.bits & kind) == kind &&
          &slot != own_.slot && !await_slot(slot, kind, deadline)) {
        return false;
      }
    }
    const PinBits bit = mode == LockMode::shared ? kReadBit : kPinBit;
    return client >= overflow_.clients() || client == own_.client ||
           await_overflow(client, bit, deadline);
  }
  [[gnu::noinline]] bool await_overflow(std::uint32_t client, PinBits bit,
                                        Instant deadline) const noexcept {
    return await(deadline, [&](Word) { return (overflow_.bits(client, buffer_) & bit) == 0; });
  }
  [[gnu::noinline]] bool await_slot(Slot& slot, std::uint64_t kind,
                                    Instant deadline) const noexcept {
    const auto stays = [&](PinName name) {
      return name.buffer() == buffer_ && (name.bits & kind) == kind;
    };
    return await(deadline, [&](Word) {
      PinName name{HazardSlots::read(slot)};
      while (stays(name) && (name.bits & PinName::kMarked) == 0 && deadline != kAtOnce &&
             !slot.compare_exchange(name.bits, name.bits | PinName::kMarked, acquire, acquire)) {
      }
      return !stays(name);
    });
  }

  const HazardSlots& clients_;
  const Overflow& overflow_;
  Descriptor& descriptor_;
  BufferId buffer_;
  Own own_;
};

}  // namespace bufmap::detail::pool
