// The usual pin, lock and release, each as one straight path with one atomic step. Whatever else
// happens, they fail, and pins.hpp takes over.
//
// The usual pin has its name in the client's next slot, and is in the client's own seat, or in that
// slot if the page is hot. Two detours are only a little longer:
//   the seat is taken   the pin takes another, or else the slot.
//   the slot is taken   the pin takes a seat or the overflow, and is listed in the PinTable.
//
// A Pin has the name that is recorded for it, so whatever is given a false one changes nothing.
#pragma once

#include "pool/places.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

enum class Attempt { pinned, seat_taken, slot_taken, failed };

template <class Design>
class QuickPins : public Places {
 public:
  using Descriptor = typename Design::Descriptor;

  BUFMAP_INLINE Descriptor& descriptor(BufferId buffer) const noexcept {
    return reinterpret_cast<Descriptor*>(locator.descriptors)[static_cast<std::uint32_t>(buffer)];
  }

  // `buffer` may have any page. After a failure the caller takes its detour, or else calls
  // Pins::back_out(). Only a get counts as a hit, and goes on to wait for the lock.
  template <LockMode kMode, bool kIsGet = true>
  Attempt try_pin_quickly(BufferId buffer, const Tag& tag, Pin& pin) noexcept;
  // The detour, if any, of an attempt that gave `pin` that name. It takes no exclusive lock.
  BUFMAP_INLINE bool try_detour(Attempt attempt, const Tag& tag, PinName name, LockMode mode,
                                Pin& pin) noexcept {
    return attempt == Attempt::seat_taken
               ? try_other_seat(tag, name, mode, pin)
               : attempt == Attempt::slot_taken && try_listing(tag, name, mode, pin);
  }

  // These take any Pin. The first may fail with the lock recorded, which the caller then gives up.
  bool try_share_quickly(Pin& pin) noexcept;
  bool try_dirty_quickly(const Pin& pin) noexcept;
  bool try_release_quickly(Pin& pin) noexcept;
  bool try_release_listed(Pin& pin) noexcept;

  Locator locator;

 protected:
  explicit QuickPins(Session<Design>& session) noexcept
      : Places(session.pool, session.slot.index()),
        locator(session.pool.locator(session.record, session.replacement.most_usage())),
        dirty_(session.pool.dirty),
        usual_seat_(session.slot.index() % kSeats),
        seated_reads_(has_seats() ? static_cast<std::uint16_t>(session.pool.hot_after) : 0) {}
  ~QuickPins() = default;

  const DirtySet dirty_;
  PinTable table_;

 private:
  bool try_other_seat(const Tag& tag, PinName name, LockMode mode, Pin& pin) noexcept;
  bool try_listing(const Tag& tag, PinName name, LockMode wanted, Pin& pin) noexcept;
  BUFMAP_INLINE bool is_admitted(Descriptor& found, const Tag& tag, Place place,
                                 LockMode mode) const noexcept {
    return found.admits(tested_by(mode), kValid, flags_of(place, mode)) && found.holds(tag);
  }
  [[gnu::noinline]] void leave_as_writer(PinName name) noexcept {
    leave(descriptor(name.buffer()), name.buffer(), name.place() | kInSeat, LockMode::exclusive);
  }
  BUFMAP_INLINE void release_listed(HeldPin& listed, LockMode mode, Pin& pin) noexcept {
    const BufferId buffer = pin.buffer;
    Spot spot = listed.spot;
    table_.remove(listed, mode);
    pin = {};
    leave(descriptor(buffer), buffer, spot, mode);
  }

  const std::size_t usual_seat_;
  const std::uint16_t seated_reads_;  // A page with so many reads goes the slow way.
  // As constants, these would each cost a register and an instruction.
  std::uint64_t in_slot_[2] = {PinName::kind(kInSlot, LockMode::none),
                               PinName::kind(kInSlot, LockMode::shared)};
  std::uint64_t in_seat_[2] = {PinName::kind(in_seat(unsigned(usual_seat_)), LockMode::none),
                               PinName::kind(in_seat(unsigned(usual_seat_)), LockMode::shared)};
  Word tested_by_writer_ = tested_by(LockMode::exclusive) | kStarving | kCopying | kFilter;
  Word tested_by_reader_ = self_.reader | kWriter;
  std::uint64_t reader_bits_ = kReaderBits;
  std::uint64_t in_lock_ = PinName::kind(kInLock, LockMode::exclusive);
};

// A stray pin could make another page's drop fail, so the block is compared first, which a wrong
// hint almost never passes. The name in `pin` says which place has been entered, for back_out().
template <class Design>
template <LockMode kMode, bool kIsGet>
BUFMAP_INLINE Attempt QuickPins<Design>::try_pin_quickly(BufferId buffer, const Tag& tag,
                                                         Pin& pin) noexcept {
  constexpr bool kReads = kMode == LockMode::shared;
  constexpr Word kTested = tested_by(kMode) | kHot;
  Descriptor& found = descriptor(buffer);
  pin.data = locator.page(buffer);
  PinName name = next_name(buffer);
  Slot& slot = slot_of(name);
  const auto stay_out = [&](Attempt why = Attempt::failed) { return set_name(pin, name), why; };
  if (found.block() != tag.block) [[unlikely]] {
    return stay_out();
  }
  // In a long batch the slot is usually taken, so a plain pin looks there first.
  constexpr bool kSlotFirst = kMode == LockMode::none;
  if (kSlotFirst && !slot.equals(0)) [[unlikely]] {
    return stay_out(Attempt::slot_taken);
  }
  Word seen = found.state();
  if (kMode != LockMode::exclusive && (seen & kTested) == (kValid | kHot)) [[likely]] {
    set_name(pin, name = {name.bits + in_slot_[kReads]});
    if (std::uint64_t empty = 0; !slot.compare_exchange(empty, name.bits, seq_cst, relaxed))
        [[unlikely]] {
      return forget_place(pin), Attempt::slot_taken;
    }
    fence_after_modify();  // Pairs with the fence in Descriptor::replace().
    if ((found.state() & kTested) != (kValid | kHot) || !found.holds(tag)) [[unlikely]] {
      return Attempt::failed;
    }
  } else if (!kSlotFirst && !slot.equals(0)) [[unlikely]] {
    return stay_out(Attempt::slot_taken);
  } else if ((seen & (kMode == LockMode::exclusive ? tested_by_writer_ : kTested)) != kValid)
      [[unlikely]] {
    return stay_out();
  } else if constexpr (kMode == LockMode::exclusive) {
    if (!found.replace(seen, seen + self_.writer)) [[unlikely]] {
      return stay_out();
    }
    set_name(pin, name = {name.bits + in_lock_});
    if (found.is_held(reader_bits_) || !found.holds(tag)) [[unlikely]] {
      return Attempt::failed;
    }
    note_in_slot(slot, name);
    found.set_reads(0);
    found.begin_change();
  } else {
    const auto reads = static_cast<std::uint16_t>(found.reads() + 1);
    if (reads >= seated_reads_) [[unlikely]] {
      return stay_out();
    }
    found.set_reads(reads);
    if (!found.has_room_in(usual_seat_) || !found.try_sit(usual_seat_, seat_word(kMode)))
        [[unlikely]] {
      return stay_out(Attempt::seat_taken);
    }
    set_name(pin, name = {name.bits + in_seat_[kReads]});
    if ((found.state() & kTested) != kValid || !found.holds(tag)) [[unlikely]] {
      return Attempt::failed;
    }
    slot.store(name.bits, relaxed);
  }
  if constexpr (kIsGet) {
    locator.count_hit(found);
  }
  return Attempt::pinned;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_other_seat(const Tag& tag, PinName name, LockMode mode,
                                                     Pin& pin) noexcept {
  Descriptor& found = descriptor(name.buffer());
  Slot& slot = slot_of(name);
  if (const Place seat = try_sit(found, mode); seat != kNowhere) {
    set_name(pin, name = {name.bits + PinName::kind(seat, mode)});
    if (!is_admitted(found, tag, kInSeat, mode)) [[unlikely]] {
      return false;
    }
    slot.store(name.bits, relaxed);
  } else {
    set_name(pin, name = {name.bits + PinName::kind(kInSlot, mode)});
    set_slot(slot, name);
    if (!is_admitted(found, tag, kInSlot, mode)) [[unlikely]] {
      return false;
    }
  }
  locator.count_hit(found);
  return true;
}

// A free slot is better, but a client that lists pins probably has none. A writer that must wait
// goes the slow way, so as to wait with no pin.
template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_listing(const Tag& tag, PinName name, LockMode wanted,
                                                  Pin& pin) noexcept {
  const LockMode mode = wanted == LockMode::shared ? wanted : LockMode::none;
  const BufferId buffer = name.buffer();
  Descriptor& found = descriptor(buffer);
  Spot spot;
  if ((table_.size() == 0 && has_free_slot()) || !table_.has_spare() ||
      (found.state() & tested_by(wanted)) != kValid ||
      enter(found, buffer, mode, 0, spot, name) != Status::ok) [[unlikely]] {
    return false;
  }
  if (!(is_seat(spot.place()) ? is_admitted(found, tag, kInSeat, mode)
                              : is_admitted(found, tag, kInOverflow, mode))) [[unlikely]] {
    return set_name(pin, name_of(pin).with(spot.place(), mode)), false;
  }
  set_name(pin, table_.add(buffer, mode, spot));
  locator.count_hit(found);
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
    const auto admits_reader = [&] { return (held.state() & tested_by_reader_) == self_.reader; };
    std::uint64_t seen = name.bits;
    if (!admits_reader() || !slot.compare_exchange(seen, shared.bits, seq_cst, relaxed))
        [[unlikely]] {
      return false;
    }
    fence_after_modify();  // Pairs with the fence in Descriptor::replace().
    set_name(pin, shared);
    return admits_reader();
  }
  if (!is_in(pin, kInSeat) || (held.state() & kWriter) != 0) [[unlikely]] {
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
  if (lock_mode(pin) == LockMode::exclusive) {
    pin = {};
    held.end_change();
    note_in_slot(slot, {});
    name.has(kInSeat) ? leave_as_writer(name) : held.end_exclusion(self_);
  } else if (is_in(pin, kInSeat)) [[likely]] {
    const std::size_t seat = seat_of(pin);
    pin = {};
    slot.store(0, relaxed);
    held.leave_seat(seat);
    held.wake_drainers();
  } else {
    return false;  // An empty Pin comes here too, since it matches an empty slot.
  }
  return true;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_release_listed(Pin& pin) noexcept {
  HeldPin* const listed = table_.find(name_of(pin));  // An empty Pin may match buffer 0's.
  const LockMode mode = lock_mode(pin);
  if (listed == nullptr || pin.data == nullptr || mode == LockMode::exclusive ||
      !locator.is_quick()) {
    return false;
  }
  mode == LockMode::shared ? release_listed(*listed, LockMode::shared, pin)
                           : release_listed(*listed, LockMode::none, pin);
  return true;
}

}  // namespace bufmap::detail::pool
