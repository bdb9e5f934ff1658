// The pins and content locks that a client holds. holders.hpp says where they are recorded, and
// locks.hpp has the ways to wait for a lock.
//
// A pin takes three steps: enter a place, see that the buffer admits it, and keep it or leave. That
// is one compare-and-swap, with the lock, and the release is one more. Nothing here waits, or calls
// the table or the storage.
//
// The client keeps each pin's name in the buffer's usual slot or, if that is taken, in its
// PinTable. Whatever is given a Pin first finds that name, so a false Pin harms no other page.
#pragma once

#include <bufmap/detail/sync/annotations.hpp>

#include <algorithm>
#include <utility>

#include "pool/page_list.hpp"
#include "pool/pin_table.hpp"
#include "pool/session.hpp"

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
class Pins {
 public:
  explicit Pins(Session<Design>& session) noexcept
      : locator(session.pool.locator(session.record, session.replacement.most_usage())),
        session_(session) {
    session_.pool.clients.activate(session_.slot.index());
  }
  Pins(const Pins&) = delete;
  ~Pins() {
    if (session_.slot.is_ours() && count() != 0) {
      fatal("a pool's client was detached before its pages were released");
    }
  }

  BUFMAP_INLINE Descriptor& descriptor(BufferId buffer) const noexcept {
    return reinterpret_cast<typename Design::Descriptor*>(
        locator.descriptors)[static_cast<std::uint32_t>(buffer)];
  }

  // These take the usual case and no other. `buffer` may have any page, and if that call fails the
  // caller calls back_out(), which returns the buffer. The last two take any Pin.
  template <LockMode kMode>
  bool try_pin_quickly(BufferId buffer, const Tag& tag, Pin& pin) noexcept;
  BufferId back_out(Pin& pin) noexcept;
  bool try_dirty_quickly(const Pin& pin) noexcept;
  bool try_release_quickly(Pin& pin) noexcept;

  // Before any other pin is taken, one of these two must have made room for it.
  BUFMAP_INLINE Status may_pin(std::size_t count = 1) noexcept {
    return locator.is_quick() && count == 1 && table_.size() < kSurelyFits ? Status::ok
                                                                           : make_room(count);
  }
  Status check_range(const Tag& first, std::size_t count) noexcept;

  Status may_wait_for_pages() const noexcept;
  // Debug builds check the rule even when no wait turns out to be needed.
  BUFMAP_INLINE void will_wait_for_lock(BufferId buffer) const noexcept {
    const auto locks_it = [&](PinName name) {
      return name.buffer() == buffer && name.mode() != LockMode::none;
    };
    BUFMAP_DEBUG_CHECK(count_slots(locks_it) == 0 && (locks_ == 0 || !table_.has_lock_of(buffer)),
                       "self-deadlock: the client already holds the lock that it waits for");
  }

  // It never takes the exclusive lock, and counts no hit.
  Attempt try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  // For the claimer of an empty buffer. It cannot fail.
  Place enter_closed(BufferId buffer, LockMode mode) noexcept;
  // These two are for any place but a slot.
  void keep(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept;
  void leave(BufferId buffer, Place place, LockMode mode) noexcept;

  void release(Pin& pin) noexcept;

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

  Locator locator;

 private:
  static constexpr std::size_t kSurelyFits = PinTable::kFirstEntries;
  static constexpr std::uint64_t kMostInCrowd = 2 * BufferPool::kMaxPins;

  static std::uint64_t crowd_counts(LockMode mode) noexcept {
    return kCrowdPin + (mode == LockMode::shared ? kCrowdReader : 0);
  }
  static bool has_no_seat(const Descriptor& page) noexcept {
    return page.seat(0) != 0 && page.seat(1) != 0 && page.seat(2) != 0 && page.seat(3) != 0;
  }
  BUFMAP_INLINE std::uint32_t seat_word(LockMode mode) const noexcept {
    return self_.seat + (mode == LockMode::shared ? 1 : 0);
  }
  BUFMAP_INLINE Slot& usual_slot(BufferId buffer) const noexcept {
    return slots_[static_cast<std::uint32_t>(buffer) % kSlots];
  }
  BUFMAP_INLINE static void set_slot(Slot& slot, PinName name) noexcept {
    slot.exchange(name.bits, seq_cst);  // Pairs with the acquire in HazardSlots::read().
    fence_after_modify();               // Pairs with the fence in find_slot().
  }
  // For the name of a pin that is elsewhere. Recovery looks here for an exclusive lock.
  BUFMAP_INLINE static void note_in_slot(Slot& slot, PinName name) noexcept {
    std::atomic_signal_fence(seq_cst);
    slot.store(name.bits, detail::release);
    std::atomic_signal_fence(seq_cst);
  }
  std::uint64_t kind(Place place, LockMode mode) const noexcept {
    return PinName::of(PinName::ticket_of(serial_, place), mode, 0).bits;
  }
  BUFMAP_INLINE PinName next_name(BufferId buffer, Place place, LockMode mode) noexcept {
    return PinName::of(PinName::ticket_of(--serial_, place), mode, buffer);
  }
  template <class Counts>
  std::size_t count_slots(Counts counts) const noexcept {
    return static_cast<std::size_t>(std::ranges::count_if(
        slots_, [&](const Slot& slot) { return counts(PinName{slot.load(relaxed)}); }));
  }
  std::size_t count() const noexcept {
    return table_.size() + count_slots([](PinName name) { return name.bits != 0; });
  }

  Status make_room(std::size_t count) noexcept;
  Place enter_seat_or_crowd(Descriptor& descriptor, LockMode mode) noexcept;
  Slot* choose_slot(BufferId buffer, Word seen, LockMode mode, Word& flags) noexcept;
  void keep_in_table(BufferId buffer, Place place, LockMode mode, Pin& pin) noexcept;
  static void begin_lock(Descriptor& descriptor, LockMode mode) noexcept;
  void end_lock(Descriptor& descriptor, LockMode mode, const PinRecord& record) noexcept;

  Session<Design>& session_;
  const std::span<Slot, kSlots> slots_ = slots_of(session_.pool.clients, session_.slot.index());
  const Signature self_ = session_.self;
  const std::size_t usual_seat_ = session_.slot.index() % kSeats;
  const std::uint32_t hot_after_ = session_.pool.hot_after;
  PinTable table_;
  std::uint32_t locks_ = 0;  // Of the pins in the table.
  // Serial numbers start at random. The quick ones go up from there, and the others down.
  std::uint64_t serial_ = table_.random_ticket() >> PinName::kSerialShift;
  // The last name of each kind that try_pin_quickly() gave, but for its buffer.
  std::uint64_t in_slot_[2] = {kind(kInSlot, LockMode::none), kind(kInSlot, LockMode::shared)};
  std::uint64_t in_seat_[2] = {kind(kFirstSeat + Place(usual_seat_), LockMode::none),
                               kind(kFirstSeat + Place(usual_seat_), LockMode::shared)};
  std::uint64_t in_lock_ = kind(kInLock, LockMode::exclusive);
  std::uint64_t serial_step_ =
      PinName::ticket_of(1, kNowhere);  // As a constant it costs a register.
};

// A stray pin could make another page's drop fail, so the block is compared first, which a wrong
// hint almost never passes. The name goes into `pin` as soon as a place has been entered, for
// back_out().
template <class Design>
template <LockMode kMode>
BUFMAP_INLINE bool Pins<Design>::try_pin_quickly(BufferId buffer, const Tag& tag,
                                                 Pin& pin) noexcept {
  constexpr bool kReads = kMode == LockMode::shared;
  constexpr Word kTested = kValid | kHot | kWriter | kBarsPins |
                           (kMode == LockMode::exclusive ? kStarving | kCopying : 0);
  Descriptor& found = descriptor(buffer);
  Slot& slot = usual_slot(buffer);
  if (kDebugChecks && kMode != LockMode::none && found.holds(tag)) {
    will_wait_for_lock(buffer);
  }
  pin.data = locator.page(buffer);
  const auto name_as = [&](std::uint64_t& kind) {
    const PinName name{(kind += serial_step_) + static_cast<std::uint32_t>(buffer)};
    set_name(pin, name);
    return name;
  };
  const auto stay_out = [&] {
    return set_name(pin, PinName::of(0, LockMode::none, buffer)), false;
  };
  if (found.block() != tag.block) [[unlikely]] {
    return stay_out();
  }
  Word seen = found.state();
  if (kMode != LockMode::exclusive && (seen & kTested) == (kValid | kHot)) [[likely]] {
    const PinName name = name_as(in_slot_[kReads]);
    if (std::uint64_t empty = 0; !slot.compare_exchange(empty, name.bits, seq_cst, relaxed))
        [[unlikely]] {
      return pin.opaque[0] = kNowhere, false;
    }
    fence_after_modify();  // Pairs with the fence in find_slot().
    if ((found.state() & kTested) != (kValid | kHot) || !found.holds(tag)) [[unlikely]] {
      return false;
    }
  } else if ((seen & kTested) != kValid || slot.load(relaxed) != 0) [[unlikely]] {
    return stay_out();
  } else if constexpr (kMode == LockMode::exclusive) {
    if (!found.replace(seen, seen + self_.writer)) [[unlikely]] {
      return stay_out();
    }
    const PinName name = name_as(in_lock_);
    if (found.is_held() || !found.holds(tag)) [[unlikely]] {
      return false;
    }
    note_in_slot(slot, name);
    found.set_reads(0);
    found.begin_change();
  } else {
    PinName name{};
    if constexpr (Design::kNamesHolders) {
      const std::uint32_t reads = found.reads() + 1;
      if (reads >= hot_after_) [[unlikely]] {
        return stay_out();
      }
      found.set_reads(reads);
      if (!found.try_sit(usual_seat_, seat_word(kMode))) [[unlikely]] {
        return stay_out();
      }
      name = name_as(in_seat_[kReads]);
    } else {
      set_name(pin, name = next_name(buffer, enter_seat_or_crowd(found, kMode), kMode));
    }
    if ((found.state() & kTested) != kValid || !found.holds(tag)) [[unlikely]] {
      return false;
    }
    slot.store(name.bits, relaxed);
  }
  locator.count_hit(found);
  return true;
}

template <class Design>
BufferId Pins<Design>::back_out(Pin& pin) noexcept {
  const PinName name = name_of(std::exchange(pin, {}));
  if (name.has(kInSlot)) {
    set_slot(usual_slot(name.buffer()), {});
  }
  if (name.place() != kNowhere) {
    leave(name.buffer(), name.place(), name.mode());
  }
  return name.buffer();
}

template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_dirty_quickly(const Pin& pin) noexcept {
  const PinName name = name_of(pin);
  if (lock_mode(pin) != LockMode::exclusive || !locator.is_quick() ||
      usual_slot(name.buffer()).load(relaxed) != name.bits) [[unlikely]] {
    return false;
  }
  if (Descriptor& held = descriptor(name.buffer()); (held.state() & kDirty) == 0) {
    held.set(kDirty);
  }
  return true;
}

// An empty Pin has the name of an empty slot, and no place.
template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_release_quickly(Pin& pin) noexcept {
  const PinName name = name_of(pin);
  Slot& slot = usual_slot(name.buffer());
  if (!locator.is_quick()) [[unlikely]] {
    return false;
  }
  if ((pin.opaque[0] & kInSlot) != 0) {
    // It checks the name too. It pairs with the acquire in HazardSlots::read().
    if (std::uint64_t seen = name.bits; !slot.compare_exchange(seen, 0, detail::release, relaxed))
        [[unlikely]] {
      return false;
    }
    pin = {};
    return true;
  }
  const Place place = pin.opaque[0];
  if (slot.load(relaxed) != name.bits) [[unlikely]] {
    return false;
  }
  Descriptor& held = descriptor(name.buffer());
  if ((place & kInLock) != 0) {
    pin = {};
    held.end_change();
    note_in_slot(slot, {});
    held.end_exclusion(self_);
  } else if (is_seat(place)) [[likely]] {
    pin = {};
    slot.store(0, relaxed);
    held.set_seat(place % kSeats, 0);
    held.wake_drainers();
  } else {
    return false;
  }
  return true;
}

template <class Design>
void Pins<Design>::release(Pin& pin) noexcept {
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
  if (locks_ + count_slots([](PinName name) { return name.mode() != LockMode::none; }) != 0) {
    return Status::lock_state;
  }
  return session_.pool.is_abandoned() ? Status::client_died : Status::ok;
}

template <class Design>
BUFMAP_INLINE Place Pins<Design>::enter_seat_or_crowd(Descriptor& descriptor,
                                                      LockMode mode) noexcept {
  for (Place seat = 0; Design::kNamesHolders && seat < kSeats; ++seat) {
    if (descriptor.try_sit(seat, seat_word(mode))) [[likely]] {
      return kFirstSeat + seat;
    }
  }
  session_.record.will_hold();
  descriptor.add_to_crowd(crowd_counts(mode));
  return kInCrowd;
}

// A free slot if the page is popular or has no seat left, and the flags that it needs. Otherwise
// null.
template <class Design>
BUFMAP_INLINE Slot* Pins<Design>::choose_slot(BufferId buffer, Word seen, LockMode mode,
                                              Word& flags) noexcept {
  const Descriptor& found = descriptor(buffer);
  const bool is_popular = (seen & kHot) != 0 || found.reads() + 1 >= hot_after_;
  const bool heats = (seen & kWriter) == 0 && (is_popular || mode == LockMode::shared);
  if (!Design::kNamesHolders || !(has_no_seat(found) || (is_popular && heats)) ||
      (heats && hot_after_ == BufferPool::kNeverHot)) {
    return nullptr;
  }
  flags = kSlotted | (heats ? kHot : 0);
  for (BufferId step = 0; step < BufferId{kSlots}; ++step) {
    if (Slot& slot = usual_slot(buffer + step); slot.load(relaxed) == 0) {
      return &slot;
    }
  }
  return nullptr;
}

template <class Design>
Attempt Pins<Design>::try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept {
  Descriptor& found = descriptor(buffer);
  const Word bars = kBarsPins | (mode == LockMode::shared ? kWriter : 0);
  const auto admits = [&](Word flags) {
    return (found.state() & (kValid | flags | bars)) == (kValid | flags) && found.holds(key);
  };
  for (Word seen = 0, flags = 0; found.is_open_with(key, seen) && (seen & kBarsPins) == 0;) {
    if ((seen & bars) != 0) {
      return Attempt::locked;
    }
    if (Slot* const slot = choose_slot(buffer, seen, mode, flags)) {
      if ((seen & flags) != flags && !found.replace(seen, seen | flags)) {
        continue;
      }
      const PinName name = next_name(buffer, kInSlot, mode);
      set_slot(*slot, name);
      if (admits(flags)) {
        pin.data = locator.page(buffer);
        set_name(pin, name);
        begin_lock(found, mode);
        return Attempt::pinned;
      }
      set_slot(*slot, {});
      found.wake_drainers();
    } else if (found.crowd() % kCrowdReader >= kMostInCrowd) {
      return Attempt::full;
    } else if (const Place place = enter_seat_or_crowd(found, mode); admits(0)) {
      found.set_reads(std::min(found.reads() + 1, BufferPool::kMaxHotAfter));
      keep(buffer, place, mode, pin);
      return Attempt::pinned;
    } else {
      leave(buffer, place, mode);
    }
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
  const Place place = enter_seat_or_crowd(closed, mode);
  closed.wake_if_awaited(closed.state());
  return place;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::keep(BufferId buffer, Place place, LockMode mode,
                                      Pin& pin) noexcept {
  pin.data = locator.page(buffer);
  if (Slot& slot = usual_slot(buffer); slot.load(relaxed) == 0) [[likely]] {
    const PinName name = next_name(buffer, place, mode);
    set_name(pin, name);
    note_in_slot(slot, name);
  } else {
    keep_in_table(buffer, place, mode, pin);
  }
  begin_lock(descriptor(buffer), mode);
}

// An exclusive holder may leave the page half changed, so if no slot shows it, it counts a hold.
template <class Design>
[[gnu::noinline]] void Pins<Design>::keep_in_table(BufferId buffer, Place place, LockMode mode,
                                                   Pin& pin) noexcept {
  set_name(pin, table_.add(buffer, mode, place));
  locks_ += mode != LockMode::none ? 1 : 0;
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
    held.add_to_crowd(-crowd_counts(mode));
    session_.record.let_go();
  }
  held.wake_drainers();
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::begin_lock(Descriptor& descriptor, LockMode mode) noexcept {
  if (mode == LockMode::exclusive) {
    descriptor.set_reads(0);
    if (Descriptor::is_stable(descriptor.version())) {  // A loader's is not.
      descriptor.begin_change();
    }
    tsan::after_everyone(&descriptor);
  } else if (mode == LockMode::shared) {
    tsan::after_writers(&descriptor);
  }
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::end_lock(Descriptor& descriptor, LockMode mode,
                                          const PinRecord& record) noexcept {
  if (mode == LockMode::exclusive) {
    tsan::writer_publishes(&descriptor);
    descriptor.end_change();
  } else if (mode == LockMode::shared) {
    tsan::reader_leaves(&descriptor);
  }
  if (record.listed != nullptr && mode != LockMode::none) {
    --locks_;
    if (mode == LockMode::exclusive) {
      session_.record.let_go();
    }
  }
}

template <class Design>
BUFMAP_INLINE PinRecord Pins<Design>::find(const Pin& pin) const noexcept {
  const PinName name = name_of(pin);
  const auto has_name = [&](const Slot& slot) {
    return (slot.load(relaxed) & ~PinName::kMarked) == name.bits;
  };
  if (Slot& slot = usual_slot(name.buffer()); has_name(slot) && name.bits != 0) {
    return {name.place(), &slot};
  }
  if (HeldPin* const listed = table_.find(name)) {
    return {listed->place, nullptr, listed};
  }
  const auto slot = std::ranges::find_if(slots_, has_name);
  if (slot == slots_.end() || name.bits == 0) [[unlikely]] {
    fatal(
        "the page is not one that this client holds: it was already released, is an outdated "
        "copy, or belongs to another client");
  }
  return {name.place(), &*slot};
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
  const bool is_in_lock = old == LockMode::exclusive && place == kInLock;
  if (is_in_lock && record.slot != nullptr && has_no_seat(held)) {
    held.set(kSlotted);
    place = kInSlot;
  } else if (is_in_lock) {
    place = enter_seat_or_crowd(held, mode);
  } else if (place == kInCrowd) {
    held.add_to_crowd(crowd_counts(mode) - crowd_counts(old));
  } else if (is_seat(place) && (old == LockMode::shared || mode == LockMode::shared)) {
    held.set_seat(place % kSeats, seat_word(mode));
  }
  const std::uint64_t bits = name_of(pin).bits;
  if (record.listed != nullptr) {
    const std::uint64_t ticket = bits >> PinName::kTicketShift << PinName::kTicketShift;
    *record.listed = {PinName::of(ticket, mode, pin.buffer), {place}};
    set_name(pin, record.listed->name);
    locks_ += mode != LockMode::none ? 1 : 0;
    if (mode == LockMode::exclusive) {
      session_.record.will_hold();
    }
  } else {
    PinName name =
        PinName::of(PinName::ticket_of(bits >> PinName::kSerialShift, place), mode, pin.buffer);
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
}

template <class Design>
void Pins<Design>::set_log_position(const Pin& pin, std::uint64_t position) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::exclusive);
  if (!try_dirty_quickly(pin)) {
    mark_dirty(pin);
  }
  BufferIo& io = session_.pool.io[pin.buffer];
  io.newest.store(std::max(io.newest.load(relaxed), position), relaxed);
  lower_position(io.oldest, position);
}

}  // namespace bufmap::detail::pool
