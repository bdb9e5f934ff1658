// The usual pin, lock and release, each as one straight path with one atomic step. Whatever else
// happens, they fail, and pins.hpp takes over.
//
// A client's pins take turns in its slots, so up to sixteen in a row never meet. Further ones take
// a seat or the overflow, and are listed in its PinTable, by paths that are only a little longer. A
// Pin has the name that is recorded for it, so whatever is given a false one changes nothing.
#pragma once

#include <utility>

#include "pool/pin_table.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

// An attempt is unseated if all was well but for the client's usual seat, or the count of reads.
enum class Attempt { pinned, unseated, failed };

template <class Design>
class QuickPins {
 public:
  using Descriptor = typename Design::Descriptor;

  QuickPins(const QuickPins&) = delete;

  BUFMAP_INLINE Descriptor& descriptor(BufferId buffer) const noexcept {
    return reinterpret_cast<Descriptor*>(locator.descriptors)[static_cast<std::uint32_t>(buffer)];
  }

  // `buffer` may have any page. After a failure the caller calls Pins::back_out(). Only a get
  // counts as a hit, and goes on to wait for the lock.
  template <LockMode kMode, bool kIsGet = true>
  Attempt try_pin_quickly(BufferId buffer, const Tag& tag, Pin& pin) noexcept;
  // These take any Pin. The first may fail with the lock recorded, which the caller then gives up.
  bool try_share_quickly(Pin& pin) noexcept;
  bool try_dirty_quickly(const Pin& pin) noexcept;
  bool try_release_quickly(Pin& pin) noexcept;

  // The same for pins that are listed. The first is for a `pin` that try_pin_quickly() has failed
  // and given `name`, and leaves it so if it fails too. It takes no exclusive lock.
  template <LockMode kMode>
  bool try_pin_listed(const Tag& tag, PinName name, Pin& pin) noexcept;
  bool try_share_listed(Pin& pin) noexcept;
  bool try_release_listed(Pin& pin) noexcept;

  // In a pool that is never hot, an unseated attempt goes on here. Its slot takes only the name.
  BUFMAP_INLINE bool is_cold(Attempt attempt) const noexcept {
    return attempt == Attempt::unseated && hot_after_ == BufferPool::kNeverHot;
  }
  template <LockMode kMode>
  bool try_pin_cold(const Tag& tag, PinName name, Pin& pin) noexcept;

  // Fills a place: a seat, or else one of so many slots, which `name` then names, or else the
  // overflow. Only that can fail.
  Status enter(Descriptor& held, BufferId buffer, LockMode mode, std::size_t slots, Spot& spot,
               PinName& name) noexcept;
  // For any place but a slot.
  void leave(BufferId buffer, Spot spot, LockMode mode) noexcept;

  Locator locator;

 protected:
  explicit QuickPins(Session<Design>& session) noexcept
      : locator(session.pool.locator(session.record, session.replacement.most_usage())),
        slots_(slots_of(session.pool.clients, session.slot.index())),
        self_(session.self),
        dirty_(session.pool.dirty),
        overflow_(session.pool.overflow, session.slot.index()),
        hot_after_(session.pool.hot_after),
        usual_seat_(session.slot.index() % kSeats),
        seated_reads_(has_seats() ? std::min(hot_after_, BufferPool::kMaxHotAfter) : 0) {}
  ~QuickPins() = default;

  bool has_seats() const noexcept { return self_.id <= kMostSeated; }
  BUFMAP_INLINE Seat seat_word(LockMode mode) const noexcept {
    return seat_words_[mode == LockMode::shared];
  }
  // It gives kNowhere if no seat is free. A look first saves a failed swap, where that is likely.
  template <bool kLooksFirst = true>
  BUFMAP_INLINE Place try_sit(Descriptor& held, LockMode mode) const noexcept {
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
  // A name for the next slot in turn, with no place and no lock.
  BUFMAP_INLINE PinName next_name(BufferId buffer) noexcept {
    return PinName::of(ticket_ += ticket_step_, LockMode::none, buffer);
  }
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
    if (tries == 0 || hot_after_ == BufferPool::kNeverHot || !find_free_slot(buffer, tries, name)) {
      return false;
    }
    return set_slot(slot_of(name), name.with(kInSlot, mode)), true;
  }
  BUFMAP_INLINE static void set_slot(Slot& slot, PinName name) noexcept {
    slot.exchange(name.bits, seq_cst);  // Pairs with the acquire in HazardSlots::read().
    fence_after_modify();               // Pairs with the fence in find_slot().
  }
  // Whether the buffer's state admits a pin that has entered `place`. It sets that place's flags.
  BUFMAP_INLINE static bool admits(Descriptor& found, Place place, LockMode mode) noexcept {
    const Word tested = kValid | kBarsPins | (mode == LockMode::shared ? kWriter : 0);
    const Word flags = flags_of(place, mode);
    for (Word seen = found.state(); (seen & (tested | flags)) != (kValid | flags);)
      [[unlikely]] {
        if ((seen & tested) != kValid) {
          return false;
        }
        if (found.replace(seen, seen | flags)) {
          break;
        }
      }
    return true;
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
  // For a pin in the overflow whose name is in a slot. Its release zeroes it.
  OverflowPins::Hint hints_[kSlots] = {};
  const std::uint32_t hot_after_;

 private:
  bool try_place(Descriptor& found, const Tag& tag, PinName name, LockMode mode, Spot& spot,
                 Pin& pin) noexcept;
  void release_from_overflow(Pin& pin) noexcept;

  BUFMAP_INLINE void prefer_seat(std::size_t seat) noexcept {
    usual_seat_ = seat;
    in_seat_[0] = PinName::kind(in_seat(unsigned(seat)), LockMode::none);
    in_seat_[1] = PinName::kind(in_seat(unsigned(seat)), LockMode::shared);
  }

  std::size_t usual_seat_;
  const std::uint32_t seated_reads_;  // A page with so many reads goes another way.
  const Seat seat_words_[2] = {static_cast<Seat>(self_.seat), static_cast<Seat>(self_.seat + 1)};
  // The serial number starts at random, in the lower half. So every run takes the same slots.
  std::uint64_t ticket_ = random_ticket(this) % (1ULL << (PinName::kSlotShift - 1)) >>
                          PinName::kSerialShift << PinName::kSerialShift;
  // As constants, these would each cost a register and an instruction.
  std::uint64_t ticket_step_ = PinName::kNextTicket;
  std::uint64_t in_slot_[2] = {PinName::kind(kInSlot, LockMode::none),
                               PinName::kind(kInSlot, LockMode::shared)};
  std::uint64_t in_seat_[2] = {PinName::kind(in_seat(unsigned(usual_seat_)), LockMode::none),
                               PinName::kind(in_seat(unsigned(usual_seat_)), LockMode::shared)};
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
  constexpr Word kTested =
      kValid | kHot | kWriter | kBarsPins |
      (kMode == LockMode::exclusive ? kStarving | kCopying | kOverflowRead : 0);
  Descriptor& found = descriptor(buffer);
  pin.data = locator.page(buffer);
  PinName name = next_name(buffer);
  Slot& slot = slot_of(name);
  const auto stay_out = [&](Attempt why = Attempt::failed) { return set_name(pin, name), why; };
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
      return forget_place(pin), Attempt::failed;
    }
    fence_after_modify();  // Pairs with the fence in find_slot().
    if ((found.state() & kTested) != (kValid | kHot) || !found.holds(tag)) [[unlikely]] {
      return Attempt::failed;
    }
  } else if ((seen & kTested) != kValid || (!kSlotFirst && !slot.equals(0))) [[unlikely]] {
    return stay_out();
  } else if constexpr (kMode == LockMode::exclusive) {
    if (!found.replace(seen, seen + self_.writer)) [[unlikely]] {
      return stay_out();
    }
    set_name(pin, name = {name.bits + in_lock_});
    if (found.is_read(reader_bits_) || !found.holds(tag)) [[unlikely]] {
      return Attempt::failed;
    }
    note_in_slot(slot, name);
    found.set_reads(0);
    found.begin_change();
  } else {
    const std::uint32_t reads = found.reads() + 1;
    if (reads >= seated_reads_) [[unlikely]] {
      return stay_out(Attempt::unseated);
    }
    found.set_reads(reads);
    if (!found.try_sit(usual_seat_, seat_word(kMode))) [[unlikely]] {
      return stay_out(Attempt::unseated);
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
  if (is_in(pin, kInLock)) {
    pin = {};
    held.end_change();
    note_in_slot(slot, {});
    held.end_exclusion(self_);
  } else if (is_in(pin, kInSeat)) [[likely]] {
    const std::size_t seat = seat_of(pin);
    pin = {};
    slot.store(0, relaxed);
    held.leave_seat(seat);
    held.wake_drainers();
  } else if (is_in(pin, kInOverflow)) {
    release_from_overflow(pin);
  } else {
    return false;  // An empty Pin comes here too, since it matches an empty slot.
  }
  return true;
}

template <class Design>
[[gnu::noinline]] void QuickPins<Design>::release_from_overflow(Pin& pin) noexcept {
  PinName name = name_of(pin);
  const OverflowPins::Hint hint = std::exchange(hints_[name.slot()], 0);
  const LockMode mode = lock_mode(pin);
  pin = {};
  slot_of(name).store(0, relaxed);
  leave(name.buffer(), {kInOverflow, hint}, mode);
}

// A free slot is better, and a client with nothing listed probably has one.
template <class Design>
template <LockMode kMode>
BUFMAP_INLINE bool QuickPins<Design>::try_pin_listed(const Tag& tag, PinName name,
                                                     Pin& pin) noexcept {
  constexpr LockMode kTaken = kMode == LockMode::shared ? kMode : LockMode::none;
  Descriptor& found = descriptor(name.buffer());
  Spot spot;
  if (table_.size() == 0 || slot_of(name).equals(0) || name.place() != kNowhere ||
      !table_.has_spare() || found.block() != tag.block ||
      (found.state() & (kValid | kWriter | kBarsPins)) != kValid ||
      !try_place(found, tag, name, kTaken, spot, pin)) [[unlikely]] {
    return false;
  }
  set_name(pin, table_.add(name.buffer(), kTaken, spot));
  locator.count_hit(found);
  return true;
}

// The client moves to the seat that it finds. If there is none, the count of reads keeps
// try_pin_quickly() from a swap that would fail.
template <class Design>
template <LockMode kMode>
BUFMAP_INLINE bool QuickPins<Design>::try_pin_cold(const Tag& tag, PinName name,
                                                   Pin& pin) noexcept {
  Descriptor& found = descriptor(name.buffer());
  Spot spot;
  if (!try_place(found, tag, name, kMode, spot, pin)) [[unlikely]] {
    return false;
  }
  if (is_seat(spot.place())) {
    found.set_reads(0);
    prefer_seat(seat_of(spot.place()));
  } else {
    found.set_reads(BufferPool::kMaxHotAfter);
    hints_[name.slot()] = spot.hint();
  }
  set_name(pin, name = {name.bits + PinName::kind(spot.place(), kMode)});
  slot_of(name).store(name.bits, relaxed);
  locator.count_hit(found);
  return true;
}

// Takes a seat or the overflow. After a failure, `pin` says which to leave.
template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_place(Descriptor& found, const Tag& tag, PinName name,
                                                LockMode mode, Spot& spot, Pin& pin) noexcept {
  if (enter(found, name.buffer(), mode, 0, spot, name) != Status::ok) [[unlikely]] {
    return false;
  }
  const bool is_in =
      is_seat(spot.place()) ? admits(found, kInSeat, mode) : admits(found, kInOverflow, mode);
  if (!is_in || !found.holds(tag)) [[unlikely]] {
    return set_name(pin, name_of(pin).with(spot.place(), mode)), false;
  }
  return true;
}

template <class Design>
BUFMAP_INLINE bool QuickPins<Design>::try_share_listed(Pin& pin) noexcept {
  HeldPin* const listed = table_.find(name_of(pin));
  if (listed == nullptr || !is_seat(listed->spot.place()) || !locator.is_quick()) {
    return false;
  }
  Descriptor& held = descriptor(pin.buffer);
  if ((held.state() & kWriter) != 0) [[unlikely]] {
    return false;
  }
  held.set_seat(seat_of(listed->spot.place()), seat_word(LockMode::shared));
  set_name(pin, table_.change(*listed, LockMode::shared));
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
  Spot spot = listed->spot;
  table_.remove(*listed, mode);
  pin = {};
  leave(buffer, spot, mode);
  return true;
}

template <class Design>
BUFMAP_INLINE Status QuickPins<Design>::enter(Descriptor& held, BufferId buffer, LockMode mode,
                                              std::size_t slots, Spot& spot,
                                              PinName& name) noexcept {
  if (const Place seat = try_sit(held, mode); seat != kNowhere) {
    return spot = seat, Status::ok;
  }
  if (try_slot(buffer, mode, slots, name)) {
    return spot = kInSlot, Status::ok;
  }
  OverflowPins::Hint hint = 0;
  const Status status = overflow_.add(buffer, bits_of(mode), hint);
  spot = {kInOverflow, hint};
  return status;
}

template <class Design>
BUFMAP_INLINE void QuickPins<Design>::leave(BufferId buffer, Spot spot, LockMode mode) noexcept {
  Descriptor& held = descriptor(buffer);
  if (is_seat(spot.place())) [[likely]] {
    held.leave_seat(seat_of(spot.place()));
  } else if (spot.place() == kInOverflow) {
    overflow_.remove(buffer, bits_of(mode), spot.hint());
  } else if (spot.place() == kInLock) {
    held.end_exclusion(self_);
  }
  held.wake_drainers();
}

}  // namespace bufmap::detail::pool
