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

#include "pool/page_list.hpp"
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
  using QuickPins<Design>::descriptor, QuickPins<Design>::leave, QuickPins<Design>::locator;

  explicit Pins(Session<Design>& session) noexcept : QuickPins<Design>(session), session_(session) {
    session_.pool.clients.activate(session_.slot.index());
  }
  ~Pins() {
    if (session_.slot.is_ours() && count() != 0) {
      fatal("a pool's client was detached before its pages were released");
    }
  }

  template <LockMode kMode, bool kIsGet = true>
  BUFMAP_INLINE bool try_pin_quickly(BufferId buffer, const Tag& tag, Pin& pin) noexcept {
    if (kDebugChecks && kIsGet && kMode != LockMode::none && descriptor(buffer).holds(tag)) {
      will_wait_for_lock(buffer);
    }
    return QuickPins<Design>::template try_pin_quickly<kMode, kIsGet>(buffer, tag, pin);
  }
  // Undoes that call's failure, and returns its buffer.
  BufferId back_out(Pin& pin) noexcept;

  // Before a pin is taken any other way, one of these two must have made room for it.
  BUFMAP_INLINE Status may_pin(std::size_t count = 1) noexcept {
    return locator.is_quick() && count <= PinTable::kFirstEntries && table_.size() == 0
               ? Status::ok
               : make_room(count);
  }
  Status check_range(const Tag& first, std::size_t count) noexcept;

  // For a call that other clients' pins or locks can hold up.
  Status may_wait_for_pages() const noexcept;
  // Debug builds check the rule even when no wait turns out to be needed.
  BUFMAP_INLINE void will_wait_for_lock(BufferId buffer) const noexcept {
    const auto locks_it = [&](PinName name) {
      return name.buffer() == buffer && name.mode() != LockMode::none;
    };
    BUFMAP_DEBUG_CHECK(
        count_slots(locks_it) == 0 && (table_.locks() == 0 || !table_.has_lock_of(buffer)),
        "self-deadlock: the client already holds the lock that it waits for");
  }

  // It never takes the exclusive lock, and counts no hit. It gives timed_out if another client has
  // the lock, and kLookAgain if the buffer has another page, is closed, or takes no pins.
  Status try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  // For the claimer of an empty buffer. It gives kNowhere if no seat is free.
  Place enter_closed(BufferId buffer, LockMode mode) noexcept;
  // These three are for any place but a slot. A pin that is nowhere, or in the lock, may have to
  // take another `place`, and only that can fail.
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
  using Quick::note_in_slot, Quick::overflow_, Quick::seat_word, Quick::self_, Quick::slot_of,
      Quick::slots_, Quick::table_, Quick::try_sit;

  BUFMAP_INLINE static void set_slot(Slot& slot, PinName name) noexcept {
    slot.exchange(name.bits, seq_cst);  // Pairs with the acquire in HazardSlots::read().
    fence_after_modify();               // Pairs with the fence in find_slot().
  }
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
  bool find_free_slot(BufferId buffer, bool insists, PinName& name) noexcept;
  Place choose_place(BufferId buffer, Word seen, LockMode mode, PinName& name,
                     Word& flags) noexcept;
  static void begin_lock(Descriptor& held, LockMode mode) noexcept;
  void end_lock(Descriptor& held, LockMode mode, const PinRecord& record) noexcept;

  Session<Design>& session_;
  const std::uint32_t hot_after_ = session_.pool.hot_after;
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
    if (record.listed != nullptr) {
      table_.remove(*record.listed);
    } else if (record.place != kInSlot) {
      note_in_slot(*record.slot, {});
    } else {
      set_slot(*record.slot, {});
    }
    if (mode == LockMode::exclusive && record.place != kInLock) {
      held.end_exclusion(self_);
    }
    leave(pin.buffer, record.place, mode);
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
  // The spare room is for try_pin_listed(), which thus keeps within the limit.
  const std::size_t wanted = std::min(count + kSlots, BufferPool::kMaxPins - table_.size());
  return table_.has_room(wanted) ? Status::ok : table_.grow(wanted);
}

template <class Design>
Status Pins<Design>::check_range(const Tag& first, std::size_t count) noexcept {
  if (const Status status = may_pin(count); status != Status::ok) {
    return status;
  }
  if (!are_blocks(first, count)) {
    return Status::bad_range;
  }
  return count > static_cast<std::size_t>(session_.pool.active()) ? Status::all_pinned : Status::ok;
}

// A flush or a drop waits for other clients, who may be waiting for the caller's content locks.
template <class Design>
Status Pins<Design>::may_wait_for_pages() const noexcept {
  if (session_.is_inherited()) {
    return Status::inherited;
  }
  if (table_.locks() + count_slots([](PinName name) { return name.mode() != LockMode::none; }) !=
      0) {
    return Status::lock_state;
  }
  return session_.pool.is_abandoned() ? Status::client_died : Status::ok;
}

// A client that uses its table probably has no slot free, so it tries only one unless it `insists`.
template <class Design>
BUFMAP_INLINE bool Pins<Design>::find_free_slot(BufferId buffer, bool insists,
                                                PinName& name) noexcept {
  for (std::size_t tries = insists || table_.size() == 0 ? kSlots : 1; tries != 0; --tries) {
    if (slot_of(name = this->next_name(buffer)).load(relaxed) == 0) {
      return true;
    }
  }
  return false;
}

// It takes a seat, unless the page is popular. A slot it only names. The page then needs `flags`.
template <class Design>
BUFMAP_INLINE Place Pins<Design>::choose_place(BufferId buffer, Word seen, LockMode mode,
                                               PinName& name, Word& flags) noexcept {
  Descriptor& found = descriptor(buffer);
  const bool is_popular = (seen & kHot) != 0 || found.reads() + 1 >= hot_after_;
  const bool heats = (seen & kWriter) == 0 && (is_popular || mode == LockMode::shared);
  const auto finds_slot = [&](bool insists) {
    return hot_after_ != BufferPool::kNeverHot && find_free_slot(buffer, insists, name);
  };
  Place place = is_popular && heats && finds_slot(false) ? kInSlot : try_sit(found, mode);
  if (place == kNowhere) {
    place = finds_slot(true) ? kInSlot : kInOverflow;
  }
  flags = flags_of(place, place == kInSlot && heats ? LockMode::shared : mode);
  return place;
}

template <class Design>
Status Pins<Design>::try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept {
  Descriptor& found = descriptor(buffer);
  const Word bars = kBarsPins | (mode == LockMode::shared ? kWriter : 0);
  for (Word seen = 0, flags = 0; found.is_open_with(key, seen) && (seen & kBarsPins) == 0;) {
    if ((seen & bars) != 0) {
      return Status::timed_out;
    }
    PinName name = PinName::of(0, mode, buffer);
    const Place place = choose_place(buffer, seen, mode, name, flags);
    if ((seen & flags) != flags && !found.replace(seen, seen | flags)) {
      continue;
    }
    name = name.with(place, mode);
    if (place == kInSlot) {
      set_slot(slot_of(name), name);
    } else if (place == kInOverflow) {
      if (const Status status = overflow_.add(buffer, bits_of(mode)); status != Status::ok) {
        return status;
      }
    }
    set_name(pin, name);
    if ((found.state() & (kValid | flags | bars)) != (kValid | flags) || !found.holds(key)) {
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
  bool has_slot = find_free_slot(buffer, false, name);
  if (const Place old = place; (old == kNowhere || (old == kInLock && !has_slot)) &&
                               (place = try_sit(held, mode)) == kNowhere) {
    has_slot = has_slot || find_free_slot(buffer, true, name);
    place = has_slot && old == kInLock                        ? kInLock
            : has_slot && hot_after_ != BufferPool::kNeverHot ? kInSlot
                                                              : kInOverflow;
    if (place == kInOverflow) {
      held.set(flags_of(place, mode));
      if (const Status status = overflow_.add(buffer, bits_of(mode)); status != Status::ok) {
        return status;
      }
    }
  }
  pin.data = locator.page(buffer);
  set_name(pin, has_slot ? name.with(place, mode) : table_.add(buffer, mode, place));
  if (has_slot) {
    note_in_slot(slot_of(name), name_of(pin));
  } else if (mode == LockMode::exclusive) {
    session_.record.will_hold();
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
  return {listed->place, nullptr, listed};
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
    held.set_seat(place % kSeats, seat_word(mode));
  } else if (place == kInOverflow && mode == LockMode::shared) {
    static_cast<void>(overflow_.add(pin.buffer, kReadBit));
  } else if (place == kInOverflow && old == LockMode::shared) {
    overflow_.remove(pin.buffer, kReadBit);
  }
  if (record.listed != nullptr) {
    set_name(pin, table_.change(*record.listed, mode, place));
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
