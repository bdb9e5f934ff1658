// The pins and content locks that a client holds. holders.hpp says where they are recorded, and
// locks.hpp has the ways to wait for a lock.
//
// A pin takes three steps: enter a place, see that the buffer admits it, and keep it or leave.
// quick_pins.hpp has the usual case, and this file all the others. Nothing here waits, or calls the
// table or the storage.
//
// The client keeps each pin's name in a slot or else in its PinTable. Whatever is given a Pin first
// finds that name, so a false Pin harms no other page.
#pragma once

#include <bufmap/detail/sync/annotations.hpp>

#include <algorithm>
#include <utility>

#include "pool/quick_pins.hpp"

namespace bufmap::detail::pool {

// A pin's place, and where its name is: one of the two is null.
struct PinRecord {
  Place place;
  Slot* slot = nullptr;
  HeldPin* listed = nullptr;
};

template <class Design>
class Pins : public QuickPins<Design> {
 public:
  using typename QuickPins<Design>::Descriptor;
  using QuickPins<Design>::descriptor, QuickPins<Design>::enter, QuickPins<Design>::leave,
      QuickPins<Design>::locator;

  explicit Pins(Session<Design>& session) noexcept : QuickPins<Design>(session), session_(session) {
    session_.pool.clients.activate(session_.slot.index());
  }
  ~Pins() {
    if (session_.slot.is_ours() && count() != 0) {
      fatal("a pool's client was detached before its pages were released");
    }
  }

  // Undoes the failure of try_pin_quickly(), and returns its buffer.
  BufferId back_out(Pin& pin) noexcept;

  // Before a pin is taken any other way, this must have made room for it.
  BUFMAP_INLINE Status may_pin(std::size_t count = 1) noexcept {
    return locator.is_quick() && count <= PinTable::kFirstEntries && table_.size() == 0
               ? Status::ok
               : make_room(count);
  }

  std::size_t count_free_slots() const noexcept {
    return count_slots([](PinName name) { return name.bits == 0; });
  }
  BUFMAP_INLINE bool has_free_slots(std::size_t count) const noexcept {
    return (count == 1 && slots_[0].equals(0)) || count <= count_free_slots();
  }
  bool has_locks() const noexcept {
    return table_.locks() != 0 ||
           count_slots([](PinName name) { return name.mode() != LockMode::none; }) != 0;
  }
  bool has_lock_of(BufferId buffer) const noexcept {
    const auto locks_it = [&](PinName name) {
      return name.buffer() == buffer && name.mode() != LockMode::none;
    };
    return count_slots(locks_it) != 0 || (table_.locks() != 0 && table_.has_lock_of(buffer));
  }

  // It never takes the exclusive lock, and counts no hit. It gives timed_out if another client has
  // the lock, and kLookAgain if the buffer has another page, is closed, or takes no pins.
  Status try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  // For the claimer of an empty buffer. It gives kNowhere if no seat is free.
  Place enter_closed(BufferId buffer, LockMode mode) noexcept;
  // These three are for any place but a slot. A pin that is nowhere, or in the lock, may have to
  // take another `place`, and only that can fail. One in the lock stays there if a slot is free.
  BUFMAP_INLINE Status keep(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept {
    return try_keep(buffer, place, mode, pin) ? Status::ok
                                              : keep_elsewhere(buffer, place, mode, pin);
  }
  bool try_keep(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept;
  Status keep_elsewhere(BufferId buffer, Place& place, LockMode mode, Pin& pin) noexcept;

  BUFMAP_INLINE void release(Pin& pin) noexcept {
    if (!this->try_release_listed(pin)) {
      release_any(pin);
    }
  }
  // Releases every pin and lock, between two calls of the client. Each Pin is then a false one.
  void release_all() noexcept;

  // These abort unless the client holds `pin`.
  PinRecord find(const Pin& pin) const noexcept;
  // The other holders, for a wait for those with that bit.
  Holders others(const Pin& pin, PinBits bit) const noexcept;
  // Records another lock in the pin's place. For the exclusive lock, the caller has kWriter and has
  // outwaited the readers. For the shared lock, it then checks the state unless it was the writer.
  void change_lock(Pin& pin, LockMode mode) noexcept;
  // The same inline, for a caller that knows both modes.
  void change_lock(Pin& pin, const PinRecord& record, LockMode old, LockMode mode) noexcept;
  void unlock(Pin& pin) noexcept;
  void mark_dirty(const Pin& pin) noexcept;
  void set_log_position(const Pin& pin, std::uint64_t position) noexcept;

 private:
  using Quick = QuickPins<Design>;
  using Quick::find_free_slot, Quick::hot_after_, Quick::note_in_slot, Quick::overflow_,
      Quick::seat_word, Quick::self_, Quick::set_slot, Quick::slot_of, Quick::slots_, Quick::table_,
      Quick::try_sit;

  // A client that uses its table probably has no slot free.
  std::size_t slots_worth_trying() const noexcept { return table_.size() == 0 ? kSlots : 1; }
  template <class Counts>
  std::size_t count_slots(Counts counts) const noexcept {
    return static_cast<std::size_t>(std::ranges::count_if(
        slots_, [&](const Slot& slot) { return counts(PinName{slot.load(relaxed)}); }));
  }
  std::size_t count() const noexcept {
    return table_.size() + count_slots([](PinName name) { return name.bits != 0; });
  }

  void release_any(Pin& pin) noexcept;
  Status make_room(std::size_t count) noexcept;
  static void begin_lock(Descriptor& held, LockMode mode) noexcept;
  void end_lock(Descriptor& held, LockMode mode, const PinRecord& record) noexcept;

  Session<Design>& session_;
};

template <class Design>
BufferId Pins<Design>::back_out(Pin& pin) noexcept {
  const PinName name = name_of(std::exchange(pin, {}));
  if (name.has(kInSlot)) {
    set_slot(slot_of(name), {});
  }
  if (name.place() != kNowhere) {
    leave(name.buffer(), name.place(), name.mode());
  }
  return name.buffer();
}

template <class Design>
[[gnu::noinline]] void Pins<Design>::release_any(Pin& pin) noexcept {
  if (pin.data != nullptr && !session_.is_inherited()) {
    const PinRecord record = find(pin);
    const LockMode mode = lock_mode(pin);
    Descriptor& held = descriptor(pin.buffer);
    end_lock(held, mode, record);
    Spot spot = record.place;
    if (record.listed != nullptr) {
      spot = record.listed->spot;
      table_.remove(*record.listed, mode);
    } else if (record.place != kInSlot) {
      if (record.place == kInOverflow) {
        this->hints_[name_of(pin).slot()] = 0;
      }
      note_in_slot(*record.slot, {});
    } else {
      set_slot(*record.slot, {});
    }
    if (mode == LockMode::exclusive && record.place != kInLock) {
      held.end_exclusion(self_);
    }
    leave(pin.buffer, spot, mode);
  }
  pin = {};
}

template <class Design>
void Pins<Design>::release_all() noexcept {
  const auto release_named = [&](PinName name) {
    Pin pin{};
    pin.data = locator.page(name.buffer());
    set_name(pin, name);
    release_any(pin);
  };
  for (const Slot& slot : slots_) {
    if (const std::uint64_t bits = slot.load(relaxed); bits != 0) {
      release_named({bits & ~PinName::kMarked});
    }
  }
  table_.for_each([&](const HeldPin& held) { release_named(held.name); });
}

template <class Design>
[[gnu::noinline]] Status Pins<Design>::make_room(std::size_t count) noexcept {
  if (session_.is_inherited()) {
    return Status::inherited;
  }
  // Only a client that is near the limit counts its slots.
  const auto room_beside = [](std::size_t held) {
    return BufferPool::kMaxPins - std::min(held, BufferPool::kMaxPins);
  };
  if (count > room_beside(table_.size() + kSlots) && count > room_beside(this->count())) {
    return Status::too_many_pins;
  }
  return table_.has_room(count) ? Status::ok : table_.grow(count);
}

// A popular page's pin prefers a slot, and there makes the page hot, as a shared lock does.
template <class Design>
Status Pins<Design>::try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept {
  Descriptor& found = descriptor(buffer);
  for (Word seen = 0; found.is_open_with(key, seen) && (seen & kBarsPins) == 0;) {
    if ((seen & kWriter) != 0 && mode == LockMode::shared) {
      return Status::timed_out;
    }
    const bool is_popular =
        (seen & kWriter) == 0 && ((seen & kHot) != 0 || found.reads() + 1 >= hot_after_);
    PinName name = PinName::of(0, mode, buffer);
    Spot spot = kInSlot;
    if (!is_popular || !this->try_slot(buffer, mode, slots_worth_trying(), name)) {
      if (const Status status = enter(found, buffer, mode, kSlots, spot, name);
          status != Status::ok) {
        return status;
      }
    }
    const Place place = spot.place();
    set_name(pin, name.with(place, mode));
    if (!Quick::admits(found, place, is_popular && place == kInSlot ? LockMode::shared : mode) ||
        !found.holds(key)) {
      back_out(pin);
    } else if (place == kInSlot) {
      pin.data = locator.page(buffer);
      return begin_lock(found, mode), Status::ok;
    } else {
      found.set_reads(std::min(found.reads() + 1, BufferPool::kMaxHotAfter));
      return keep(buffer, place, mode, pin);
    }
  }
  return kLookAgain;
}

template <class Design>
BUFMAP_INLINE Place Pins<Design>::enter_closed(BufferId buffer, LockMode mode) noexcept {
  Descriptor& closed = descriptor(buffer);
  if (mode == LockMode::exclusive) {
    closed.wake_if_awaited(closed.add(self_.writer));
    return kInLock;
  }
  const Place place = this->template try_sit<false>(closed, mode);
  closed.wake_if_awaited(closed.state());
  return place;
}

template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_keep(BufferId buffer, Place place, LockMode mode,
                                          Pin& pin) noexcept {
  const PinName name{this->next_name(buffer).bits + PinName::kind(place, mode)};
  Slot& slot = slot_of(name);
  if (slot.load(relaxed) != 0 || place == kNowhere) [[unlikely]] {
    return false;
  }
  pin.data = locator.page(buffer);
  set_name(pin, name);
  note_in_slot(slot, name);
  begin_lock(descriptor(buffer), mode);
  return true;
}

// An exclusive holder may leave the page half changed, so if no slot shows it, it counts a hold.
template <class Design>
[[gnu::noinline]] Status Pins<Design>::keep_elsewhere(BufferId buffer, Place& place, LockMode mode,
                                                      Pin& pin) noexcept {
  Descriptor& held = descriptor(buffer);
  PinName name{};
  const bool stays = place == kInLock && find_free_slot(buffer, kSlots, name);
  if (place == kNowhere || (place == kInLock && !stays)) {
    Spot spot;
    if (const Status status = enter(held, buffer, mode, place == kNowhere ? kSlots : 0, spot, name);
        status != Status::ok) {
      return status;
    }
    place = spot.place();
    if (!is_seat(place)) {
      held.set(flags_of(place, mode));
    }
  }
  pin.data = locator.page(buffer);
  if (place == kInSlot) {
    set_name(pin, name.with(place, mode));
  } else if (mode == LockMode::exclusive ? stays
                                         : find_free_slot(buffer, slots_worth_trying(), name)) {
    set_name(pin, name.with(place, mode));
    note_in_slot(slot_of(name), name_of(pin));
  } else {
    set_name(pin, table_.add(buffer, mode, place));
    if (mode == LockMode::exclusive) {
      session_.record.will_hold();
    }
  }
  begin_lock(held, mode);
  return Status::ok;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::begin_lock(Descriptor& held, LockMode mode) noexcept {
  if (mode == LockMode::exclusive) {
    held.set_reads(0);
    if (Descriptor::is_stable(held.version())) {  // A loader's is not.
      held.begin_change();
    }
    tsan::after_everyone(&held);
  } else if (mode == LockMode::shared) {
    tsan::after_writers(&held);
  }
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::end_lock(Descriptor& held, LockMode mode,
                                          const PinRecord& record) noexcept {
  if (mode == LockMode::exclusive) {
    tsan::writer_publishes(&held);
    held.end_change();
    if (record.listed != nullptr) {
      session_.record.let_go();
    }
  } else if (mode == LockMode::shared) {
    tsan::reader_leaves(&held);
  }
}

template <class Design>
BUFMAP_INLINE PinRecord Pins<Design>::find(const Pin& pin) const noexcept {
  const PinName name = name_of(pin);
  if (Slot& slot = slot_of(name);
      (slot.load(relaxed) & ~PinName::kMarked) == name.bits && name.bits != 0) {
    return {name.place(), &slot};
  }
  HeldPin* const listed = table_.find(name);
  if (listed == nullptr) [[unlikely]] {
    fatal(
        "the page is not one that this client holds: it was already released, is an outdated "
        "copy, or belongs to another client");
  }
  return {listed->spot.place(), nullptr, listed};
}

template <class Design>
Holders Pins<Design>::others(const Pin& pin, PinBits bit) const noexcept {
  const PinRecord own = find(pin);
  const bool is_only = own.place == kInOverflow && (bits_of(lock_mode(pin)) & bit) != 0 &&
                       !overflow_.repeats(pin.buffer, bit);
  return {session_.pool,
          pin.buffer,
          {own.place, own.slot, is_only ? session_.slot.index() : Holders::kNobody}};
}

template <class Design>
[[gnu::noinline]] void Pins<Design>::change_lock(Pin& pin, LockMode mode) noexcept {
  change_lock(pin, find(pin), lock_mode(pin), mode);
}

template <class Design>
void Pins<Design>::unlock(Pin& pin) noexcept {
  lock_mode(pin) == LockMode::shared ? change_lock(pin, find(pin), LockMode::shared, LockMode::none)
                                     : change_lock(pin, LockMode::none);
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::change_lock(Pin& pin, const PinRecord& record, LockMode old,
                                             LockMode mode) noexcept {
  Descriptor& held = descriptor(pin.buffer);
  end_lock(held, old, record);
  Place place = record.place;
  if (old == LockMode::exclusive && place == kInLock) {
    if ((place = try_sit(held, mode)) == kNowhere) {
      held.set(kSlotted);
      place = kInSlot;
    }
  } else if (is_seat(place) && (old == LockMode::shared || mode == LockMode::shared)) {
    held.set_seat(seat_of(place), seat_word(mode));
  } else if (place == kInOverflow && mode == LockMode::shared) {
    static_cast<void>(overflow_.add(pin.buffer, kReadBit));
  } else if (place == kInOverflow && old == LockMode::shared) {
    overflow_.remove(pin.buffer, kReadBit);
  }
  if (record.listed != nullptr) {
    set_name(pin, table_.change(*record.listed, mode));
    if (mode == LockMode::exclusive) {
      session_.record.will_hold();
    }
  } else {
    PinName name = name_of(pin).with(place, mode);
    set_name(pin, name);
    name.bits |= mode == LockMode::exclusive ? PinName::kMarked : 0;
    place == kInSlot ? set_slot(*record.slot, name) : note_in_slot(*record.slot, name);
  }
  if (old == LockMode::exclusive) {
    if (mode == LockMode::shared && !is_seat(place)) {
      held.set(flags_of(place, mode));  // The next writer must look there.
    }
    held.end_exclusion(self_);
  }
  // A slot has lost any waiter's mark, so that waiter must look again whatever the change.
  held.wake_drainers();
  if (mode == LockMode::exclusive) {
    begin_lock(held, mode);
  }
}

template <class Design>
void Pins<Design>::mark_dirty(const Pin& pin) noexcept {
  static_cast<void>(find(pin));
  Descriptor& held = descriptor(pin.buffer);
  // A hint races with writes: the copy has it, or this comes after the clearing of kDirty.
  if (lock_mode(pin) != LockMode::exclusive || (held.state() & kDirty) == 0) {
    held.set(kDirty);
  }
  this->dirty_.add(pin.buffer);
}

template <class Design>
void Pins<Design>::set_log_position(const Pin& pin, std::uint64_t position) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::exclusive);
  if (!this->try_dirty_quickly(pin)) {
    mark_dirty(pin);
  }
  BufferIo& io = session_.pool.io[pin.buffer];
  io.newest.store(std::max(io.newest.load(relaxed), position), relaxed);
  lower_position(io.oldest, position);
}

}  // namespace bufmap::detail::pool
