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
// Three bits of the state say when to look beyond the seats. A holder is in once it has seen or set
// those of its place:
//   kSlotted       a slot or the overflow may hold a pin; the other two are never set without it
//   kHot           a slot may hold the shared lock
//   kOverflowRead  the overflow may hold the shared lock
//
// Invariants
//   1. Only a client that has a pin or the claim, or sees the buffer open, sets those bits. It sets
//      the last two only while no other client has kWriter.
//   2. Only a writer that found no reader clears the last two alone. Only a claimer that found no
//      pin clears all three.
//   3. A pin changes its place only from the lock to another, which it fills first. A pin in the
//      lock has its name in a slot, so that an unlock always finds a place.
//
// Reading the slots costs a line for each client. A page becomes hot after about as many reads in a
// row, so that costs no more than those reads did.
//
// Progress: filling a place and leaving it are lock-free.
#pragma once

#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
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

// Calls `bool found(Slot&)` for each slot that may be filled, until one is found.
template <class Found>
bool find_slot(const HazardSlots& clients, Found found) noexcept {
  HazardSlots::begin_scan();
  bool any = false;
  clients.for_each_active([&](std::uint32_t client) {
    any = any || std::ranges::any_of(slots_of(clients, client), found);
  });
  return any;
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

// The bits of the state that a pin needs in that place.
constexpr Word flags_of(Place place, LockMode mode) noexcept {
  const Word reader = place == kInSlot ? kHot : kOverflowRead;
  return place == kInSlot || place == kInOverflow
             ? kSlotted | (mode == LockMode::shared ? reader : 0)
             : 0;
}

// The holders of one buffer, but for the one in the lock, and for the caller's own pin.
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
  // deadline. The first is for a writer.
  bool await_readers(Instant deadline) const noexcept {
    const auto reads = [](PinName name) { return name.mode() == LockMode::shared; };
    return await(deadline, [&](Word seen) { return (seen & kCopying) == 0 && !has_seated(1); }) &&
           (lacks(kHot) || await_slots(deadline, reads)) &&
           (lacks(kOverflowRead) || await_overflow(deadline, kReadBit));
  }
  [[gnu::noinline]] bool await_pins(Instant deadline) const noexcept {
    return await(deadline, [&](Word) { return !has_seated(~0U); }) &&
           (lacks(kSlotted) || (await_overflow(deadline, kPinBit) &&
                                await_slots(deadline, [](PinName) { return true; })));
  }

 private:
  bool lacks(Word flag) const noexcept { return (descriptor_.state() & flag) == 0; }
  template <class Done>
  bool await(Instant deadline, Done done) const noexcept {
    return descriptor_.await(deadline, done, kDrainers);
  }
  bool has_seated(std::uint32_t bits) const noexcept {
    for (unsigned i = 0; i < kSeats; ++i) {
      if (in_seat(i) != own_.place && (descriptor_.seat(i) & bits) != 0) {
        return true;
      }
    }
    return false;
  }
  template <class Counts>
  bool await_slots(Instant deadline, Counts counts) const noexcept {
    const auto stays = [&](PinName name) {
      return name.buffer() == buffer_ && name.has(kInSlot) && counts(name);
    };
    return !find_slot(clients_, [&](Slot& slot) {
      const auto has_left = [&](Word) {
        PinName name{HazardSlots::read(slot)};
        while (stays(name) && (name.bits & PinName::kMarked) == 0 &&
               !slot.compare_exchange(name.bits, name.bits | PinName::kMarked, acquire, acquire)) {
        }
        return !stays(name);
      };
      return stays({HazardSlots::read(slot)}) && &slot != own_.slot &&
             (deadline == kAtOnce || !await(deadline, has_left));
    });
  }
  [[gnu::noinline]] bool await_overflow(Instant deadline, PinBits bit) const noexcept {
    for (std::uint32_t client = 0, end = overflow_.clients(); client < end; ++client) {
      const auto has_left = [&](Word) { return (overflow_.bits(client, buffer_) & bit) == 0; };
      if (client != own_.client && !await(deadline, has_left)) {
        return false;
      }
    }
    return true;
  }

  const HazardSlots& clients_;
  const Overflow& overflow_;
  Descriptor& descriptor_;
  BufferId buffer_;
  Own own_;
};

// Whether anything but kWriter pins a buffer whose state is `seen`.
template <class Pool>
BUFMAP_INLINE bool is_pinned(const Pool& pool, const Descriptor& descriptor, BufferId buffer,
                             Word seen) noexcept {
  return descriptor.is_held() ||
         ((seen & kSlotted) != 0 && !Holders(pool, buffer).await_pins(kAtOnce));
}

}  // namespace bufmap::detail::pool
