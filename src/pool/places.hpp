// A client's side of the places that holders.hpp describes: entering one, and leaving it.
//
// Its slots take turns, so up to sixteen pins in a row never meet. A slot has either a pin, or the
// name of one that is in a seat or the lock.
#pragma once

#include "pool/holders.hpp"
#include "pool/pin_table.hpp"

namespace bufmap::detail::pool {

// `Held` is a Design's descriptor, which may have seats of its own kind.
class Places {
 public:
  Places(const Places&) = delete;

  // What the buffer's state must have for a pin in that place.
  BUFMAP_INLINE Word flags_of(Place place, LockMode mode) const noexcept {
    return place == kInSlot || place == kInOverflow
               ? kSlotted | (mode == LockMode::shared ? self_.reader : 0)
               : 0;
  }
  // Fills a seat, or else one of so many slots, which `name` then names, or else the overflow. Only
  // that can fail.
  template <class Held>
  BUFMAP_INLINE Status enter(Held& held, BufferId buffer, LockMode mode, std::size_t slots,
                             Spot& spot, PinName& name) noexcept {
    if (const Place seat = try_sit(held, mode); seat != kNowhere) {
      return spot = seat, Status::ok;
    }
    if (slots != 0 && try_slot(buffer, mode, slots, name)) {
      return spot = kInSlot, Status::ok;
    }
    OverflowPins::Hint hint = 0;
    const Status status = overflow_.add(buffer, bits_of(mode), hint);
    spot = {kInOverflow, hint};
    return status;
  }
  // Ends a pin and its lock. The caller has emptied its slot. A writer's last pin is kWriter.
  template <class Held>
  BUFMAP_INLINE void leave(Held& held, BufferId buffer, Spot spot, LockMode mode) noexcept {
    if (is_seat(spot.place())) [[likely]] {
      mode == LockMode::exclusive ? held.note_in_seat(seat_of(spot.place()), 0)
                                  : held.leave_seat(seat_of(spot.place()));
    } else if (spot.place() == kInOverflow) {
      overflow_.remove(buffer, bits_of(mode), spot.hint());
    }
    if (mode == LockMode::exclusive) {
      held.end_exclusion(self_);
    }
    held.wake_drainers();
  }

 protected:
  template <class Pool>
  Places(const Pool& pool, std::uint32_t client) noexcept
      : slots_(slots_of(pool.clients, client)), self_(client), overflow_(pool.overflow, client) {}
  ~Places() = default;

  // Of these bits, a buffer that admits such a pin has only kValid.
  static constexpr Word tested_by(LockMode mode) noexcept {
    return kValid | kBarsPins | (mode != LockMode::none ? kWriter : 0);
  }

  bool has_seats() const noexcept { return self_.id <= kMostSeated; }
  BUFMAP_INLINE Seat seat_word(LockMode mode) const noexcept {
    return seat_words_[mode == LockMode::shared];
  }
  // It gives kNowhere if no seat is free. A look first saves a failed swap, where that is likely.
  template <bool kLooksFirst = true, class Held>
  BUFMAP_INLINE Place try_sit(Held& held, LockMode mode) const noexcept {
    if ((kLooksFirst && held.is_full()) || __builtin_expect(!has_seats(), false)) {
      return kNowhere;
    }
#pragma GCC unroll 4
    for (unsigned seat = 0; seat < kSeats; ++seat) {
      if ((!kLooksFirst || held.has_room_in(seat)) && held.try_sit(seat, seat_word(mode)))
          [[likely]] {
        return in_seat(seat);
      }
    }
    return kNowhere;
  }

  BUFMAP_INLINE Slot& slot_of(PinName name) const noexcept { return slots_[name.slot()]; }
  BUFMAP_INLINE bool has_free_slot() const noexcept {
#pragma GCC unroll 16
    for (const Slot& slot : slots_) {
      if (slot.equals(0)) {
        return true;
      }
    }
    return false;
  }
  // A name for the next slot in turn, with no place and no lock.
  BUFMAP_INLINE PinName next_name(BufferId buffer) noexcept {
    return PinName::of(ticket_ += ticket_step_, LockMode::none, buffer);
  }
  BUFMAP_INLINE void take_turn_again() noexcept { ticket_ -= ticket_step_; }
  // It takes one serial number, since a carry from that would skip a slot.
  BUFMAP_INLINE bool find_free_slot(BufferId buffer, std::size_t tries, PinName& name) noexcept {
    constexpr std::uint64_t kNextSlot = std::uint64_t{1} << PinName::kSlotShift;
    name = next_name(buffer);
    for (; !slot_of(name).equals(0); name.bits += kNextSlot, ticket_ += kNextSlot) {
      if (--tries == 0) {
        return false;
      }
    }
    return true;
  }
  BUFMAP_INLINE bool try_slot(BufferId buffer, LockMode mode, std::size_t tries,
                              PinName& name) noexcept {
    return find_free_slot(buffer, tries, name) &&
           (set_slot(slot_of(name), name.with(kInSlot, mode)), true);
  }
  BUFMAP_INLINE static void set_slot(Slot& slot, PinName name) noexcept {
    slot.exchange(name.bits, seq_cst);  // Pairs with the acquire in HazardSlots::read().
    fence_after_modify();               // Pairs with the fence in Descriptor::replace().
  }
  // For a change that needs no fence. Recovery looks here for an exclusive lock.
  BUFMAP_INLINE static void note_in_slot(Slot& slot, PinName name) noexcept {
    std::atomic_signal_fence(seq_cst);
    slot.store(name.bits, detail::release);
    std::atomic_signal_fence(seq_cst);
  }

  const std::span<Slot, kSlots> slots_;
  const Signature self_;
  OverflowPins overflow_;

 private:
  const Seat seat_words_[2] = {static_cast<Seat>(self_.seat), static_cast<Seat>(self_.seat + 1)};
  // The serial number starts at random, in the lower half. So every run takes the same slots.
  std::uint64_t ticket_ = random_ticket(this) % (1ULL << (PinName::kSlotShift - 1)) >>
                          PinName::kSerialShift << PinName::kSerialShift;
  std::uint64_t ticket_step_ = PinName::kNextTicket;  // As a constant it would cost an instruction.
};

}  // namespace bufmap::detail::pool
