// Where a pin is recorded, and how another client finds it. The same word holds the shared lock.
//
// A pin's place is such that a dead client's can be taken back:
//   a seat     one of four words in the descriptor, which names the client: the usual place.
//   a slot     one of sixteen words in the client's own line, which names the buffer, as a
//              hazard pointer does. It is for a hot page, whose readers then write nothing
//              shared, and for a page whose seats are all taken. A client also keeps the names
//              of its other pins in slots, and nobody else heeds those.
//   the lock   the name beside kWriter, for a client that got the page with its exclusive lock.
//   the crowd  a count in the descriptor, when neither a seat nor a slot is free. It names nobody,
//              so after a death the survivors count again: see crowd.hpp.
//
// A holder fills its place, fences, and checks that the state admits it. A writer sets kWriter, or
// a claimer closes the buffer, and then fences and reads the places. The fences are totally
// ordered, so one of the two sees the other. Leaving and waiting for a holder pair in the same way.
// A holder leaves its slot without a look at the descriptor, unless a waiter has marked the slot.
//
// Two bits of the state say when the slots must be read:
//   kSlotted  a slot may hold a pin
//   kHot      a slot may hold the shared lock; it is never set without kSlotted
//
// Invariants
//   1. Only a client that has a pin, or sees the buffer open, sets the two bits. It sets kHot only
//      while no other client has kWriter.
//   2. Only a writer that found no reader in the slots clears kHot alone. Only a claimer that found
//      no pin there clears both.
//   3. A pin changes its place only from the lock to another, which it fills first.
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

// The holders of one buffer, but for the one in the lock, and for the caller's own pin.
class Holders {
 public:
  Holders(const HazardSlots& clients, Descriptor& descriptor, BufferId buffer, Place own = kNowhere,
          const Slot* own_slot = nullptr) noexcept
      : clients_(clients),
        descriptor_(descriptor),
        buffer_(buffer),
        own_(own),
        own_slot_(own_slot) {}

  // These wait until each holder that was there has been seen to leave, and are false at the
  // deadline. The first is for a writer, and `reads` is whether its own place has the shared lock.
  bool await_readers(Instant deadline, bool reads) const noexcept {
    const std::uint64_t own = own_ == kInCrowd && reads ? 1 : 0;
    const auto is_drained = [&](Word seen) {
      return (seen & kCopying) == 0 && !has_seated(1) && descriptor_.crowd(kReaderCrowd) == own;
    };
    return await(deadline, is_drained) &&
           ((descriptor_.state() & kHot) == 0 ||
            await_slots(deadline, [](PinName name) { return name.mode() == LockMode::shared; }));
  }
  [[gnu::noinline]] bool await_pins(Instant deadline) const noexcept {
    const std::uint64_t own = own_ == kInCrowd ? 1 : 0;
    const auto is_drained = [&](Word) {
      return !has_seated(~0U) && descriptor_.crowd(kPinCrowd) == own;
    };
    return await(deadline, is_drained) && ((descriptor_.state() & kSlotted) == 0 ||
                                           await_slots(deadline, [](PinName) { return true; }));
  }

 private:
  template <class Done>
  bool await(Instant deadline, Done done) const noexcept {
    return descriptor_.await(deadline, done, kDrainers);
  }
  bool has_seated(std::uint32_t bits) const noexcept {
    for (unsigned i = 0; i < kSeats; ++i) {
      if (kFirstSeat + i != own_ && (descriptor_.seat(i) & bits) != 0) {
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
      return stays({HazardSlots::read(slot)}) && &slot != own_slot_ &&
             (deadline == kAtOnce || !await(deadline, has_left));
    });
  }

  const HazardSlots& clients_;
  Descriptor& descriptor_;
  BufferId buffer_;
  Place own_;
  const Slot* own_slot_;
};

// Whether anything but kWriter pins a buffer whose state is `seen`.
BUFMAP_INLINE bool is_pinned(const HazardSlots& clients, Descriptor& descriptor, BufferId buffer,
                             Word seen) noexcept {
  return descriptor.is_held() ||
         ((seen & kSlotted) != 0 && !Holders(clients, descriptor, buffer).await_pins(kAtOnce));
}

}  // namespace bufmap::detail::pool
