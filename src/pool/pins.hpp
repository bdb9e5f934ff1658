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

enum class Attempt {
  pinned,
  locked,  // Another client has the lock.
  gone,    // The buffer has another page, is closed, or takes no pins.
  full,    // The page has as many pins as it may.
};

template <class Design>
class Pins : public QuickPins<Design> {
 public:
  using QuickPins<Design>::descriptor, QuickPins<Design>::locator;

  explicit Pins(Session<Design>& session) noexcept : QuickPins<Design>(session), session_(session) {
    session_.pool.clients.activate(session_.slot.index());
    session_.crowds = &crowds_;
  }
  ~Pins() {
    if (session_.slot.is_ours() && count() != 0) {
      fatal("a pool's client was detached before its pages were released");
    }
    session_.crowds = nullptr;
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

  // It never takes the exclusive lock, and counts no hit.
  Attempt try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  // For the claimer of an empty buffer. It cannot fail.
  Place enter_closed(BufferId buffer, LockMode mode) noexcept;
  // These two are for any place but a slot.
  void keep(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept;
  void leave(BufferId buffer, Place place, LockMode mode) noexcept;

  BUFMAP_INLINE void release(Pin& pin) noexcept {
    if (!this->try_release_listed(pin)) {
      release_any(pin);
    }
  }
  // Releases every pin and lock, between two calls of the client. Each Pin is then a false one.
  void release_all() noexcept;

  // These abort unless the client holds `pin`.
  PinRecord find(const Pin& pin) const noexcept;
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
  using Quick::note_in_slot, Quick::seat_word, Quick::self_, Quick::slot_of, Quick::slots_,
      Quick::table_;

  static constexpr std::uint32_t kMostInCrowd = 2 * BufferPool::kMaxPins;
  static_assert(kMostInCrowd + HazardSlots::kMaxSlots <= crowd_mask(0));

  static bool needs_table(Place place) noexcept {
    return Design::kNamesHolders && place == kInCrowd;
  }
  bool has_no_seat(const Descriptor& page) const noexcept {
    return !this->has_seats() ||
           (page.seat(0) != 0 && page.seat(1) != 0 && page.seat(2) != 0 && page.seat(3) != 0);
  }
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
  Place try_sit(Descriptor& held, LockMode mode) noexcept;
  Place enter_crowd(BufferId buffer, LockMode mode) noexcept;
  void count_in_crowd(BufferId buffer, Crowd kind, bool enters) noexcept;
  bool find_free_slot(BufferId buffer, bool insists, PinName& name) noexcept;
  Word choose_slot(BufferId buffer, Word seen, LockMode mode, PinName& name) noexcept;
  void keep_elsewhere(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept;
  static void begin_lock(Descriptor& held, LockMode mode) noexcept;
  void end_lock(Descriptor& held, LockMode mode, const PinRecord& record) noexcept;

  Session<Design>& session_;
  const std::uint32_t hot_after_ = session_.pool.hot_after;
  CrowdMember<Shared<Design>> crowds_{session_.pool, session_.slot.index(), table_};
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
  crowds_.recount();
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
  session_.crowds->recount();
  if (table_.locks() + count_slots([](PinName name) { return name.mode() != LockMode::none; }) !=
      0) {
    return Status::lock_state;
  }
  return session_.pool.is_abandoned() ? Status::client_died : Status::ok;
}

// It gives kNowhere if no seat is free.
template <class Design>
BUFMAP_INLINE Place Pins<Design>::try_sit(Descriptor& held, LockMode mode) noexcept {
  for (Place seat = 0; this->has_seats() && seat < kSeats; ++seat) {
    if (held.try_sit(seat, seat_word(mode))) [[likely]] {
      return kFirstSeat + seat;
    }
  }
  return kNowhere;
}

template <class Design>
[[gnu::noinline]] Place Pins<Design>::enter_crowd(BufferId buffer, LockMode mode) noexcept {
  count_in_crowd(buffer, kPinCrowd, true);
  if (mode == LockMode::shared) {
    count_in_crowd(buffer, kReaderCrowd, true);
  }
  return kInCrowd;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::count_in_crowd(BufferId buffer, Crowd kind, bool enters) noexcept {
  if constexpr (Design::kNamesHolders) {
    enters ? crowds_.enter(buffer, kind) : crowds_.leave(buffer, kind);
  } else {
    descriptor(buffer).add_to_crowd(kind, enters ? 1 : ~std::uint64_t{0});
  }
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

// Names a free slot if the page is popular or has no seat left, and returns the flags that the page
// then needs. Otherwise it returns zero.
template <class Design>
BUFMAP_INLINE Word Pins<Design>::choose_slot(BufferId buffer, Word seen, LockMode mode,
                                             PinName& name) noexcept {
  const Descriptor& found = descriptor(buffer);
  const bool is_popular = (seen & kHot) != 0 || found.reads() + 1 >= hot_after_;
  const bool heats = (seen & kWriter) == 0 && (is_popular || mode == LockMode::shared);
  const bool is_full = has_no_seat(found);
  if (!Design::kNamesHolders || !(is_full || (is_popular && heats)) ||
      (heats && hot_after_ == BufferPool::kNeverHot) || !find_free_slot(buffer, is_full, name)) {
    return 0;
  }
  return kSlotted | (heats ? kHot : 0);
}

template <class Design>
Attempt Pins<Design>::try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept {
  Descriptor& found = descriptor(buffer);
  const Word bars = kBarsPins | (mode == LockMode::shared ? kWriter : 0);
  const auto admits = [&](Word flags) {
    return (found.state() & (kValid | flags | bars)) == (kValid | flags) && found.holds(key);
  };
  for (Word seen = 0; found.is_open_with(key, seen) && (seen & kBarsPins) == 0;) {
    if ((seen & bars) != 0) {
      return Attempt::locked;
    }
    PinName name{};
    if (const Word flags = choose_slot(buffer, seen, mode, name)) {
      if ((seen & flags) != flags && !found.replace(seen, seen | flags)) {
        continue;
      }
      set_slot(slot_of(name), name.with(kInSlot, mode));
      if (admits(flags)) {
        pin.data = locator.page(buffer);
        set_name(pin, name.with(kInSlot, mode));
        begin_lock(found, mode);
        return Attempt::pinned;
      }
      set_slot(slot_of(name), {});
      found.wake_drainers();
      continue;
    }
    Place place = try_sit(found, mode);
    if (place == kNowhere && found.crowd(kPinCrowd) >= kMostInCrowd) {
      return Attempt::full;
    }
    place = place != kNowhere ? place : enter_crowd(buffer, mode);
    if (admits(0)) {
      found.set_reads(std::min(found.reads() + 1, BufferPool::kMaxHotAfter));
      keep(buffer, place, mode, pin);
      return Attempt::pinned;
    }
    leave(buffer, place, mode);
  }
  return Attempt::gone;
}

template <class Design>
BUFMAP_INLINE Place Pins<Design>::enter_closed(BufferId buffer, LockMode mode) noexcept {
  Descriptor& closed = descriptor(buffer);
  if (mode == LockMode::exclusive) {
    closed.wake_if_awaited(closed.add(self_.writer));
    return kInLock;
  }
  Place place = try_sit(closed, mode);
  if (place == kNowhere) [[unlikely]] {
    place = enter_crowd(buffer, mode);
  }
  closed.wake_if_awaited(closed.state());
  return place;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::keep(BufferId buffer, Place place, LockMode mode,
                                      Pin& pin) noexcept {
  pin.data = locator.page(buffer);
  const PinName name{this->next_name(buffer).bits + PinName::kind(place, mode)};
  if (Slot& slot = slot_of(name); slot.load(relaxed) == 0 && !needs_table(place)) [[likely]] {
    set_name(pin, name);
    note_in_slot(slot, name);
  } else {
    keep_elsewhere(buffer, place, mode, pin);
  }
  begin_lock(descriptor(buffer), mode);
}

// An exclusive holder may leave the page half changed, so if no slot shows it, it counts a hold.
template <class Design>
[[gnu::noinline]] void Pins<Design>::keep_elsewhere(BufferId buffer, Place place, LockMode mode,
                                                    Pin& pin) noexcept {
  if (PinName name{}; !needs_table(place) && find_free_slot(buffer, false, name)) {
    set_name(pin, name.with(place, mode));
    return note_in_slot(slot_of(name), name_of(pin));
  }
  set_name(pin, table_.add(buffer, mode, place));
  if (mode == LockMode::exclusive) {
    session_.record.will_hold();
  }
}

template <class Design>
void Pins<Design>::leave(BufferId buffer, Place place, LockMode mode) noexcept {
  Descriptor& held = descriptor(buffer);
  if (is_seat(place)) {
    held.set_seat(place % kSeats, 0);
  } else if (place == kInLock) {
    held.end_exclusion(self_);
  } else if (place == kInCrowd) {
    if (mode == LockMode::shared) {
      count_in_crowd(buffer, kReaderCrowd, false);
    }
    count_in_crowd(buffer, kPinCrowd, false);
  }
  held.wake_drainers();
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
    place = try_sit(held, mode);
    if (place == kNowhere && Design::kNamesHolders && record.slot != nullptr) {
      held.set(kSlotted);
      place = kInSlot;
    } else if (place == kNowhere) {
      place = enter_crowd(pin.buffer, mode);
    }
  } else if (place == kInCrowd && (old == LockMode::shared || mode == LockMode::shared)) {
    count_in_crowd(pin.buffer, kReaderCrowd, mode == LockMode::shared);
  } else if (is_seat(place) && (old == LockMode::shared || mode == LockMode::shared)) {
    held.set_seat(place % kSeats, seat_word(mode));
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
    if (place == kInSlot && mode == LockMode::shared) {
      held.set(kHot);  // The next writer must look in the slots.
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
