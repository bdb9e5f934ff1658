// The usual pin, lock and release, each as one straight path with one atomic step. Whatever else
// happens, they are false, and pins.hpp takes over.
//
// A client's pins take turns in its slots, so up to sixteen in a row never meet. Further ones take
// a seat or the overflow, and are listed in its PinTable, by paths that are only a little longer. A
// Pin has the name that is recorded for it, so whatever is given a false one changes nothing.
#pragma once

#include "pool/pin_table.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

template <class Design>
class QuickPins {
 public:
  QuickPins(const QuickPins&) = delete;

  BUFMAP_INLINE Descriptor& descriptor(BufferId buffer) const noexcept {
    return reinterpret_cast<typename Design::Descriptor*>(
        locator.descriptors)[static_cast<std::uint32_t>(buffer)];
  }

  // `buffer` may have any page. After a failure the caller calls Pins::back_out(). Only a get
  // counts as a hit, and goes on to wait for the lock.
  template <LockMode kMode, bool kIsGet>
  bool try_pin_quickly(BufferId buffer, const Tag& tag, Pin& pin) noexcept;
  // These take any Pin. The first may fail with the lock recorded, which the caller then gives up.
  bool try_share_quickly(Pin& pin) noexcept;
  bool try_dirty_quickly(const Pin& pin) noexcept;
  bool try_release_quickly(Pin& pin) noexcept;

  // The same for pins that are listed. The first is for a `pin` that try_pin_quickly() has failed,
  // and leaves it so if it fails too. It takes no exclusive lock.
  bool try_pin_listed(const Tag& tag, LockMode mode, Pin& pin) noexcept;
  bool try_share_listed(Pin& pin) noexcept;
  bool try_release_listed(Pin& pin) noexcept;

  // For any place but a slot.
  void leave(BufferId buffer, Place place, LockMode mode) noexcept;

  Locator locator;

 protected:
  explicit QuickPins(Session<Design>& session) noexcept
      : locator(session.pool.locator(session.record, session.replacement.most_usage())),
        slots_(slots_of(session.pool.clients, session.slot.index())),
        self_(session.self),
        dirty_(session.pool.dirty),
        overflow_(session.pool.overflow, session.slot.index()),
        usual_seat_(session.slot.index() % kSeats),
        seated_reads_(has_seats() ? session.pool.hot_after : 0) {}
  ~QuickPins() = default;

  bool has_seats() const noexcept { return Design::kNamesHolders && self_.id <= kMostSeated; }
  BUFMAP_INLINE Seat seat_word(LockMode mode) const noexcept {
    return seat_words_[mode == LockMode::shared];
  }
  // It gives kNowhere if no seat is free. A look first saves a failed swap, where that is likely.
  template <bool kLooksFirst = true>
  BUFMAP_INLINE Place try_sit(Descriptor& held, LockMode mode) const noexcept {
    if constexpr (!Design::kNamesHolders) {
      BUFMAP_ASSERT(mode != LockMode::shared);
      return held.count_pins(1), kCounted;
    }
    if (!has_seats()) [[unlikely]] {
      return kNowhere;
    }
#pragma GCC unroll 4
    for (Place seat = 0; seat < kSeats; ++seat) {
      if ((!kLooksFirst || held.seat(seat) == 0) && held.try_sit(seat, seat_word(mode)))
          [[likely]] {
        return kFirstSeat + seat;
      }
    }
    return kNowhere;
  }
  BUFMAP_INLINE Slot& slot_of(PinName name) const noexcept { return slots_[name.slot()]; }
  // A name for the next slot in turn, with no place and no lock.
  BUFMAP_INLINE PinName next_name(BufferId buffer) noexcept {
    return PinName::of(ticket_ += ticket_step_, LockMode::none, buffer);
  }
  // For the name of a pin that is elsewhere. Recovery looks here for an exclusive lock.
  BUFMAP_INLINE static void note_in_slot(Slot& slot, PinName name) noexcept {
    std::atomic_signal_fence(seq_cst);
    slot.store(name.bits, detail::release);
    std::atomic_signal_fence(seq_cst);
  }

  const std::span<Slot, kSlots> slots_;
  const Signature self_;
  const DirtySet dirty_;
  OverflowPins overflow_;
  PinTable table_;

 private:
  const std::size_t usual_seat_;
  const std::uint32_t seated_reads_;  // A page with so many reads goes the general way.
  const Seat seat_words_[2] = {static_cast<Seat>(self_.seat), static_cast<Seat>(self_.seat + 1)};
  // The serial number starts at random, in the lower half. So every run takes the same slots.
  std::uint64_t ticket_ = random_ticket(this) % (1ULL << (PinName::kSlotShift - 1)) >>
                          PinName::kSerialShift << PinName::kSerialShift;
  // As constants, these would each cost a register and an instruction.
  std::uint64_t ticket_step_ = PinName::kNextTicket;
  std::uint64_t in_slot_[2] = {PinName::kind(kInSlot, LockMode::none),
                               PinName::kind(kInSlot, LockMode::shared)};
  std::uint64_t in_seat_[2] = {PinName::kind(kFirstSeat + Place(usual_seat_), LockMode::none),
                               PinName::kind(kFirstSeat + Place(usual_seat_), LockMode::shared)};
  std::uint64_t reader_bits_ = kReaderBits;
  std::uint64_t in_lock_ = PinName::kind(kInLock, LockMode::exclusive);
};

// A stray pin could make another page's drop fail, so the block is compared first, which a wrong
// hint almost never passes. The name in `pin` says which place has been entered, for back_out().
template <class Design>
template <LockMode kMode, bool kIsGet>
BUFMAP_INLINE bool QuickPins<Design>::try_pin_quickly(BufferId buffer, const Tag& tag,
                                                      Pin& pin) noexcept {
  constexpr bool kReads = kMode == LockMode::shared;
  constexpr Word kTested =
      kValid | kHot | kWriter | kBarsPins |
      (kMode == LockMode::exclusive ? kStarving | kCopying | kOverflowRead : 0);
  Descriptor& found = descriptor(buffer);
  pin.data = locator.page(buffer);
  PinName name = next_name(buffer);
  Slot& slot = slot_of(name);
  const auto stay_out = [&] { return set_name(pin, name), false; };
  // In a long batch the slot is usually taken, so a plain pin looks there first.
  constexpr bool kSlotFirst = kMode == LockMode::none;
  if ((kSlotFirst && !slot.equals(0)) || found.block() != tag.block) [[unlikely]] {
    return stay_out();
  }
  Word seen = found.state();
  if (kMode != LockMode::exclusive && (seen & kTested) == (kValid | kHot)) [[likely]] {
    set_name(pin, name = {name.bits + in_slot_[kReads]});
    if (std::uint64_t empty = 0; !slot.compare_exchange(empty, name.bits, seq_cst, relaxed))
        [[unlikely]] {
      return forget_place(pin), false;
    }
    fence_after_modify();  // Pairs with the fence in find_slot().
    if ((found.state() & kTested) != (kValid | kHot) || !found.holds(tag)) [[unlikely]] {
      return false;
    }
  } else if ((seen & kTested) != kValid || (!kSlotFirst && !slot.equals(0))) [[unlikely]] {
    return stay_out();
  } else if constexpr (kMode == LockMode::exclusive) {
    if (!found.replace(seen, seen + self_.writer)) [[unlikely]] {
      return stay_out();
    }
    set_name(pin, name = {name.bits + in_lock_});
    if (found.is_read(reader_bits_) || !found.holds(tag)) [[unlikely]] {
      return false;
    }
    note_in_slot(slot, name);
    found.set_reads(0);
    found.begin_change();
  } else {
    if constexpr (Design::kNamesHolders) {
      const std::uint32_t reads = found.reads() + 1;
      if (reads >= seated_reads_) [[unlikely]] {
        return stay_out();
      }
      found.set_reads(reads);
      if (!found.try_sit(usual_seat_, seat_word(kMode))) [[unlikely]] {
        return stay_out();
      }
      set_name(pin, name = {name.bits + in_seat_[kReads]});
    } else {
      BUFMAP_ASSERT(!kReads);
      found.count_pins(1);
      set_name(pin, name = name.with(kCounted, kMode));
    }
    if ((found.state() & kTested) != kValid || !found.holds(tag)) [[unlikely]] {
      return false;
    }
    slot.store(name.bits, relaxed);
  }
  if constexpr (kIsGet) {
    locator.count_hit(found);
  }
  return true;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_share_quickly(Pin& pin) noexcept {
  const PinName name = name_of(pin);
  const PinName shared{name.bits + PinName::kind(kNowhere, LockMode::shared)};
  Slot& slot = slot_of(name);
  if (!locator.is_quick() || !slot.equals(name.bits)) [[unlikely]] {
    return false;
  }
  Descriptor& held = descriptor(name.buffer());
  if (is_in(pin, kInSlot)) {
    std::uint64_t seen = name.bits;
    if ((held.state() & (kHot | kWriter)) != kHot ||
        !slot.compare_exchange(seen, shared.bits, seq_cst, relaxed)) [[unlikely]] {
      return false;
    }
    fence_after_modify();  // Pairs with the fence in find_slot().
    set_name(pin, shared);
    return (held.state() & (kHot | kWriter)) == kHot;
  }
  if (!is_in(pin, kFirstSeat) || (held.state() & kWriter) != 0) [[unlikely]] {
    return false;
  }
  held.set_seat(seat_of(pin), seat_word(LockMode::shared));
  slot.store(shared.bits, relaxed);
  set_name(pin, shared);
  return (held.state() & kWriter) == 0;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_dirty_quickly(const Pin& pin) noexcept {
  const PinName name = name_of(pin);
  if (lock_mode(pin) != LockMode::exclusive || !locator.is_quick() ||
      !slot_of(name).equals(name.bits)) [[unlikely]] {
    return false;
  }
  if (Descriptor& held = descriptor(name.buffer()); (held.state() & kDirty) == 0) {
    held.set(kDirty);
    return dirty_.has(name.buffer());
  }
  return true;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_release_quickly(Pin& pin) noexcept {
  const PinName name = name_of(pin);
  Slot& slot = slot_of(name);
  if (!locator.is_quick()) [[unlikely]] {
    return false;
  }
  if (is_in(pin, kInSlot)) {
    // It checks the name too. It pairs with the acquire in HazardSlots::read().
    if (std::uint64_t seen = name.bits; !slot.compare_exchange(seen, 0, detail::release, relaxed))
        [[unlikely]] {
      return false;
    }
    pin = {};
    return true;
  }
  if (!slot.equals(name.bits)) [[unlikely]] {
    return false;
  }
  Descriptor& held = descriptor(name.buffer());
  if (is_in(pin, kInLock)) {
    pin = {};
    held.end_change();
    note_in_slot(slot, {});
    held.end_exclusion(self_);
  } else if (is_in(pin, kFirstSeat)) [[likely]] {
    const unsigned seat = seat_of(pin);
    pin = {};
    slot.store(0, relaxed);
    held.set_seat(seat, 0);
    held.wake_drainers();
  } else {
    return false;  // An empty Pin comes here too, since it matches an empty slot.
  }
  return true;
}

// A free slot is better, and a client with nothing listed probably has one.
template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_pin_listed(const Tag& tag, LockMode mode,
                                                     Pin& pin) noexcept {
  constexpr Word kTested = kValid | kWriter | kBarsPins;
  const BufferId buffer = pin.buffer;
  Descriptor& found = descriptor(buffer);
  Word seen = found.state();
  if (table_.size() == 0 || !table_.has_room(kSlots + 1) || name_of(pin).place() != kNowhere ||
      slot_of(name_of(pin)).equals(0) || found.block() != tag.block || (seen & kTested) != kValid)
      [[unlikely]] {
    return false;
  }
  Place place = try_sit(found, mode);
  Word flags = 0;
  if (place == kNowhere) [[unlikely]] {
    flags = flags_of(place = kInOverflow, mode);
    if (((seen & flags) != flags && !found.replace(seen, seen | flags)) ||
        overflow_.add(buffer, bits_of(mode)) != Status::ok) {
      return false;
    }
  }
  if ((found.state() & (kTested | flags)) != (kValid | flags) || !found.holds(tag)) [[unlikely]] {
    return set_name(pin, name_of(pin).with(place, mode)), false;
  }
  set_name(pin, table_.add(buffer, mode, place));
  locator.count_hit(found);
  return true;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_share_listed(Pin& pin) noexcept {
  HeldPin* const listed = table_.find(name_of(pin));
  if (listed == nullptr || !is_seat(listed->place) || !locator.is_quick()) {
    return false;
  }
  Descriptor& held = descriptor(pin.buffer);
  if ((held.state() & kWriter) != 0) [[unlikely]] {
    return false;
  }
  held.set_seat(listed->place % kSeats, seat_word(LockMode::shared));
  set_name(pin, table_.change(*listed, LockMode::shared, listed->place));
  return (held.state() & kWriter) == 0;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_release_listed(Pin& pin) noexcept {
  HeldPin* const listed = table_.find(name_of(pin));  // An empty Pin may match buffer 0's.
  const LockMode mode = lock_mode(pin);
  if (listed == nullptr || pin.data == nullptr || mode == LockMode::exclusive ||
      !locator.is_quick()) {
    return false;
  }
  const BufferId buffer = pin.buffer;
  const Place place = listed->place;
  table_.remove(*listed);
  pin = {};
  leave(buffer, place, mode);
  return true;
}

template <class Design>
BUFMAP_INLINE void QuickPins<Design>::leave(BufferId buffer, Place place, LockMode mode) noexcept {
  Descriptor& held = descriptor(buffer);
  if (is_seat(place)) [[likely]] {
    held.set_seat(place % kSeats, 0);
  } else if (place == kInLock) {
    held.end_exclusion(self_);
  } else if (place == kInOverflow) {
    overflow_.remove(buffer, bits_of(mode));
  } else if (!Design::kNamesHolders && place == kCounted) {
    held.count_pins(-1);
  }
  held.wake_drainers();
}

}  // namespace bufmap::detail::pool
