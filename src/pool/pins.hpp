// The pins and content locks that a client holds. holders.hpp says where they are recorded, and
// locks.hpp has the ways to wait for a lock.
//
// A pin takes three steps: enter a place, see that the buffer admits it, and keep it or leave.
// quick_pins.hpp has the usual cases, and this file all the others. Nothing here waits, or calls
// the table or the storage.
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
  Spot spot;
  Slot* slot = nullptr;
  HeldPin* listed = nullptr;
};

template <class Design>
class Pins : public QuickPins<Design> {
 public:
  using typename QuickPins<Design>::Descriptor;
  using QuickPins<Design>::descriptor, QuickPins<Design>::enter, QuickPins<Design>::locator;

  explicit Pins(Session<Design>& session) noexcept : QuickPins<Design>(session), session_(session) {
    session_.pool.clients.activate(session_.slot.index());
  }
  ~Pins() {
    if (session_.slot.is_ours() && count() != 0) {
      fatal("a pool's client was detached before its pages were released");
    }
  }

  BUFMAP_INLINE void leave(BufferId buffer, Spot spot, LockMode mode) noexcept {
    Places::leave(descriptor(buffer), buffer, spot, mode);
  }
  // Undoes a failed quick try, and returns its buffer. The next pin has that one's turn at the
  // slots, or a client that releases its pins in order would keep meeting full ones.
  BUFMAP_INLINE BufferId back_out(Pin& pin) noexcept {
    const PinName name = name_of(std::exchange(pin, {}));
    this->take_turn_again();
    if (name.place() != kNowhere) {
      leave_unkept(name);
    }
    return name.buffer();
  }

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
    return count == 1 ? this->has_free_slot() : count <= count_free_slots();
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
  // Names a pin that is in a seat or the lock, if the next slot is free.
  bool try_keep(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept;
  // Names a pin that is anywhere but in a slot. If it is nowhere, or in the lock with no slot free,
  // it first takes another `spot`, which can fail.
  Status keep(BufferId buffer, Spot& spot, LockMode mode, Pin& pin) noexcept;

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
  Holders others(const Pin& pin, const PinRecord& own, PinBits bit) const noexcept;
  // Records another lock in the pin's place. For the exclusive lock, the caller has kWriter and has
  // outwaited the readers. For the shared lock, it then checks the state unless it was the writer.
  void change_lock(Pin& pin, LockMode mode) noexcept;
  // The same inline, for a caller that knows both modes.
  void change_lock(Pin& pin, const PinRecord& record, LockMode old, LockMode mode) noexcept;
  void unlock(Pin& pin) noexcept;  // The pin has a lock.
  void mark_dirty(const Pin& pin) noexcept;
  void set_log_position(const Pin& pin, std::uint64_t position) noexcept;

 private:
  using Quick = QuickPins<Design>;
  using Quick::find_free_slot, Quick::note_in_slot, Quick::overflow_, Quick::seat_word,
      Quick::self_, Quick::set_slot, Quick::slot_of, Quick::slots_, Quick::table_, Quick::try_sit;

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

  BUFMAP_INLINE bool slot_has(PinName name) const noexcept {
    return (slot_of(name).load(relaxed) & ~PinName::kMarked) == name.bits &&
           __builtin_expect(name.bits != 0, true);
  }
  PinRecord find_listed(const Pin& pin) const noexcept;
  BUFMAP_INLINE void unlock(Pin& pin, const PinRecord& record) noexcept {
    lock_mode(pin) == LockMode::shared
        ? change_lock(pin, record, LockMode::shared, LockMode::none)
        : change_lock(pin, record, LockMode::exclusive, LockMode::none);
  }
  [[gnu::noinline]] void unlock_listed(Pin& pin) noexcept { unlock(pin, find_listed(pin)); }
  void leave_unkept(PinName name) noexcept;
  void release_any(Pin& pin) noexcept;
  Status make_room(std::size_t count) noexcept;
  static void begin_lock(Descriptor& held, LockMode mode) noexcept;
  void end_lock(Descriptor& held, LockMode mode, const PinRecord& record) noexcept;

  Session<Design>& session_;
};

template <class Design>
[[gnu::noinline]] void Pins<Design>::leave_unkept(PinName name) noexcept {
  if (name.has(kInSlot)) {
    set_slot(slot_of(name), {});
  }
  leave(name.buffer(), name.place(), name.mode());
}

template <class Design>
[[gnu::noinline]] void Pins<Design>::release_any(Pin& pin) noexcept {
  if (pin.data != nullptr && !session_.is_inherited()) {
    PinRecord record = find(pin);
    const LockMode mode = lock_mode(pin);
    Descriptor& held = descriptor(pin.buffer);
    end_lock(held, mode, record);
    if (record.listed != nullptr) {
      table_.remove(*record.listed, mode);
    } else if (record.spot.place() != kInSlot || mode == LockMode::exclusive) {
      note_in_slot(*record.slot, {});
    } else {
      set_slot(*record.slot, {});
    }
    leave(pin.buffer, record.spot, mode);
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

// A popular page's pin prefers a slot, and there makes the page hot.
template <class Design>
Status Pins<Design>::try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept {
  Descriptor& found = descriptor(buffer);
  for (Word seen = 0; found.is_open_with(key, seen) && (seen & kBarsPins) == 0;) {
    if ((seen & kWriter) != 0 && mode == LockMode::shared) {
      return Status::timed_out;
    }
    const bool is_popular = (seen & kWriter) == 0 &&
                            ((seen & kHot) != 0 || found.reads() + 1 >= session_.pool.hot_after);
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
    const bool heats = is_popular && place == kInSlot;
    const Word flags = heats ? kSlotted | kFilter | kHot : this->flags_of(place, mode);
    if (!found.admits(Quick::tested_by(heats ? LockMode::shared : mode), kValid, flags) ||
        !found.holds(key)) {
      leave_unkept(name_of(std::exchange(pin, {})));
      continue;
    }
    if (!heats) {  // No page becomes hot beside a writer.
      found.set_reads(
          (seen & kWriter) != 0 ? 0 : std::min(found.reads() + 1, BufferPool::kMaxHotAfter));
    }
    if (place != kInSlot) {
      return keep(buffer, spot, mode, pin);
    }
    pin.data = locator.page(buffer);
    return begin_lock(found, mode), Status::ok;
  }
  return kLookAgain;
}

template <class Design>
BUFMAP_INLINE Place Pins<Design>::enter_closed(BufferId buffer, LockMode mode) noexcept {
  Descriptor& closed = descriptor(buffer);
  if (mode == LockMode::exclusive) {
    BUFMAP_DEBUG_CHECK((closed.state() & kExclusion) == 0,
                       "an empty buffer has a writer or a filter");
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
[[gnu::noinline]] Status Pins<Design>::keep(BufferId buffer, Spot& spot, LockMode mode,
                                            Pin& pin) noexcept {
  Descriptor& held = descriptor(buffer);
  PinName name{};
  Place place = spot.place();
  const bool stays = place == kInLock && find_free_slot(buffer, kSlots, name);
  if (place == kNowhere || (place == kInLock && !stays)) {
    if (const Status status = enter(held, buffer, mode, place == kNowhere ? kSlots : 0, spot, name);
        status != Status::ok) {
      return status;
    }
    place = spot.place();
    if (!is_seat(place)) {
      held.set(kSlotted);
    }
  }
  pin.data = locator.page(buffer);
  if (place == kInSlot) {
    set_name(pin, name.with(place, mode));
  } else if (stays || (mode != LockMode::exclusive && is_seat(place) &&
                       find_free_slot(buffer, slots_worth_trying(), name))) {
    set_name(pin, name.with(place, mode));
    note_in_slot(slot_of(name), name_of(pin));
  } else {
    set_name(pin, table_.add(buffer, mode, spot));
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
  return slot_has(name) ? PinRecord{name.place(), &slot_of(name)} : find_listed(pin);
}

template <class Design>
BUFMAP_INLINE PinRecord Pins<Design>::find_listed(const Pin& pin) const noexcept {
  HeldPin* const listed = table_.find(name_of(pin));
  if (listed == nullptr) [[unlikely]] {
    fatal(
        "the page is not one that this client holds: it was already released, is an outdated "
        "copy, or belongs to another client");
  }
  return {listed->spot, nullptr, listed};
}

template <class Design>
BUFMAP_INLINE Holders Pins<Design>::others(const Pin& pin, const PinRecord& own,
                                           PinBits bit) const noexcept {
  const Place place = own.spot.place();
  const bool is_only = place == kInOverflow && (bits_of(lock_mode(pin)) & bit) != 0 &&
                       !overflow_.repeats(pin.buffer, bit);
  return {session_.pool,
          pin.buffer,
          {place, own.slot, is_only ? session_.slot.index() : Holders::kNobody}};
}

template <class Design>
[[gnu::noinline]] void Pins<Design>::change_lock(Pin& pin, LockMode mode) noexcept {
  change_lock(pin, find(pin), lock_mode(pin), mode);
}

// A listed pin has a function of its own, so that the others do not pay for its registers.
template <class Design>
void Pins<Design>::unlock(Pin& pin) noexcept {
  const PinName name = name_of(pin);
  slot_has(name) ? unlock(pin, {name.place(), &slot_of(name)}) : unlock_listed(pin);
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::change_lock(Pin& pin, const PinRecord& record, LockMode old,
                                             LockMode mode) noexcept {
  Descriptor& held = descriptor(pin.buffer);
  end_lock(held, old, record);
  const bool is_writer = old == LockMode::exclusive || mode == LockMode::exclusive;
  Place place = record.spot.place();
  if (is_seat(place) && (old == LockMode::shared || mode == LockMode::shared)) {
    is_writer ? held.note_in_seat(seat_of(place), seat_word(mode))
              : held.set_seat(seat_of(place), seat_word(mode));
  }
  if (record.listed != nullptr) {
    if (!is_seat(place) && mode == LockMode::shared) {
      overflow_.add_lock(pin.buffer, record.spot.hint());
    } else if (!is_seat(place) && old == LockMode::shared) {
      overflow_.remove(pin.buffer, kReadBit, record.spot.hint());
    }
    set_name(pin, table_.change(*record.listed, old, mode));
    if (mode == LockMode::exclusive) {
      session_.record.will_hold();
    }
  } else {
    if (old == LockMode::exclusive && place == kInLock &&
        (place = try_sit(held, mode)) == kNowhere) {
      if ((held.state() & kSlotted) == 0) {
        held.set(kSlotted);
      }
      place = kInSlot;
    }
    PinName name = name_of(pin).with(place, mode);
    set_name(pin, name);
    name.bits |= mode == LockMode::exclusive && place == kInSlot ? PinName::kMarked : 0;
    place == kInSlot && !is_writer ? set_slot(*record.slot, name)
                                   : note_in_slot(*record.slot, name);
  }
  if (old == LockMode::exclusive) {
    held.end_exclusion(self_, this->flags_of(place, mode) & kFilter);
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
