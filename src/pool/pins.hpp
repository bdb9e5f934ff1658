// The pins and content locks that a client holds. locks.hpp has the ways to wait for a lock.
//
// A pin of an ordinary page is one compare-and-swap, which also takes the shared lock, and its
// release is one subtraction. A pin of a hot page writes only the client's own lines. Nothing here
// waits, or calls the table or the storage. Whatever is given a Pin first checks it, in
// pin_table.hpp.
#pragma once

#include <bufmap/detail/sync/annotations.hpp>

#include <algorithm>
#include <utility>

#include "pool/page_list.hpp"
#include "pool/pin_table.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Pins {
 public:
  explicit Pins(Session<Design>& session) noexcept : session_(session) {}
  Pins(const Pins&) = delete;
  ~Pins() {
    if (table_.size() != 0 && session_.slot.is_ours()) {
      fatal("a pool's client was detached before its pages were released");
    }
  }

  // Before any pin is taken, one of these two must have made room for it.
  BUFMAP_INLINE Status may_pin(std::size_t count = 1) noexcept {
    if (session_.is_inherited()) [[unlikely]] {
      return Status::inherited;
    }
    return table_.has_room(count) ? Status::ok : table_.grow(count);
  }
  Status check_range(const Tag& first, std::size_t count) noexcept;

  Status may_wait_for_pages() const noexcept;
  // Debug builds check the rule even when no wait turns out to be needed.
  BUFMAP_INLINE void will_wait_for_lock(BufferId buffer) const noexcept {
    BUFMAP_DEBUG_CHECK(locks_ == 0 || !table_.counts_lock(buffer),
                       "self-deadlock: the client already holds the lock that it waits for");
  }

  // These two are for a buffer that was just seen to hold `key`, since a stray pin could make
  // another page's drop fail. They pin it if it still does, and take the lock too if it is free.
  // `seen` is the buffer's state.
  bool try_pin_in_slot(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  bool try_count_pin(BufferId buffer, Word seen, const Key& key, LockMode mode, Pin& pin) noexcept;
  void release(Pin& pin) noexcept;
  void unlock(Pin& pin) noexcept;

  // For a caller that has itself counted a pin and its hold, or taken a lock.
  void took_pin(Pin& pin, BufferId buffer, LockMode mode) noexcept;
  void took_lock(Pin& pin, LockMode mode) noexcept;

  void mark_dirty(const Pin& pin) noexcept;
  void set_log_position(const Pin& pin, std::uint64_t position) noexcept;

  // These abort unless the client holds `pin`.
  BUFMAP_INLINE void check(const Pin& pin) const noexcept { table_.find(pin); }
  BUFMAP_INLINE HeldPin& held(const Pin& pin) const noexcept { return table_.find(pin); }

 private:
  using Entry = typename Design::Descriptor;

  static bool try_exclude_cold(Entry& descriptor) noexcept;
  void count_lock(Entry& descriptor, LockMode mode) noexcept;
  void release_counted(Pin& pin, HeldPin& entry) noexcept;
  void unlock_and_empty_slot(Pin& pin, HeldPin& entry) noexcept;
  void empty_slot(Pin& pin, HeldPin& entry) noexcept;
  void give_up_lock(Entry& descriptor, LockMode mode, Word counted_pin) noexcept;

  Session<Design>& session_;
  const Shared<Design>& pool_ = session_.pool;
  ClientRecord& record_ = session_.record;
  std::uint32_t locks_ = 0;
  bool slots_are_active_ = false;
  PinTable table_{&pool_.clients.hazard(session_.slot.index(), 0)};
};

template <class Design>
Status Pins<Design>::check_range(const Tag& first, std::size_t count) noexcept {
  if (const Status status = may_pin(count); status != Status::ok) {
    return status;
  }
  if (!are_blocks(first, count)) {
    return Status::bad_range;
  }
  return count > static_cast<std::size_t>(pool_.active()) ? Status::all_pinned : Status::ok;
}

// A flush or a drop waits for other clients, who may be waiting for the caller's content locks.
template <class Design>
Status Pins<Design>::may_wait_for_pages() const noexcept {
  if (session_.is_inherited()) {
    return Status::inherited;
  }
  if (locks_ != 0) {
    return Status::lock_state;
  }
  return pool_.is_abandoned() ? Status::client_died : Status::ok;
}

template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_pin_in_slot(BufferId buffer, const Key& key, LockMode mode,
                                                 Pin& pin) noexcept {
  Entry& descriptor = pool_.descriptor(buffer);
  HeldPin* const held = table_.next_in_slot();
  if (held == nullptr) [[unlikely]] {
    return false;
  }
  if (!slots_are_active_) [[unlikely]] {
    pool_.clients.activate(session_.slot.index());
    slots_are_active_ = true;
  }
  const bool reading = mode == LockMode::shared;
  PinSlot slot(*held->slot);
  slot.fill(buffer, reading);
  Word seen = descriptor.state();
  if (!admits_hot_pin(seen) || !descriptor.holds(key)) [[unlikely]] {
    slot.empty();
    return false;
  }
  if (const Word next = session_.replacement.on_hit(seen); next != seen) [[unlikely]] {
    descriptor.replace(seen, next);
  }
  record_.hits.add();
  pin.data = pool_.page(buffer);
  held->reads_in_slot = reading;
  table_.add_in_slot(*held, buffer, mode, pin);
  if (reading) {
    ++locks_;
    tsan::after_writers(&descriptor);
  }
  return true;
}

template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_count_pin(BufferId buffer, Word seen, const Key& key,
                                               LockMode mode, Pin& pin) noexcept {
  Entry& descriptor = pool_.descriptor(buffer);
  const std::uint32_t reads = std::min(descriptor.reads() + 1, BufferPool::kMaxHotAfter);
  const Word heat = reads >= pool_.hot_after && mode != LockMode::exclusive ? kHot | kSlotted : 0;
  const Word wanted = Entry::kLockInWord && mode == LockMode::shared ? kSharer : 0;
  record_.will_hold();
  while ((seen & (kValid | kBarsPins | kPinsFull)) == kValid)
    [[likely]] {
      const Word sharer = (seen & (kWriter | kSharersFull)) == 0 ? wanted : 0;
      if (!descriptor.replace(seen, (session_.replacement.on_hit(seen) | heat) + kPin + sharer))
          [[unlikely]] {
        if (descriptor.holds(key)) {
          continue;
        }
        break;
      }
      if (!descriptor.holds(key)) [[unlikely]] {  // Another page came, and left the word the same.
        descriptor.leave(kPin + sharer);
        break;
      }
      record_.hits.add();
      if (mode != LockMode::none) {
        will_wait_for_lock(buffer);
      }
      if (mode == LockMode::exclusive && (seen & kHot) == 0 && try_exclude_cold(descriptor)) {
        took_pin(pin, buffer, LockMode::exclusive);
        return true;
      }
      descriptor.set_reads(reads);
      took_pin(pin, buffer, sharer != 0 ? LockMode::shared : LockMode::none);
      return true;
    }
  record_.let_go();
  return false;
}

// Takes the exclusive lock of a pinned page, if it is free and no slot can hold a reader.
template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_exclude_cold(Entry& descriptor) noexcept {
  if (!descriptor.exclude(kAtOnce)) [[unlikely]] {
    return false;
  }
  if ((descriptor.state() & kHot) != 0) [[unlikely]] {
    descriptor.end_exclusion();
    return false;
  }
  descriptor.set_reads(0);
  descriptor.begin_change();
  return true;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::took_pin(Pin& pin, BufferId buffer, LockMode mode) noexcept {
  pin.data = pool_.page(buffer);
  table_.add_counted(buffer, mode, pin);
  if (mode != LockMode::none) {
    count_lock(pool_.descriptor(buffer), mode);
  }
}

// A counted pin is one hold, whatever its lock. Under a pin in a slot, a counted lock is one.
template <class Design>
BUFMAP_INLINE void Pins<Design>::took_lock(Pin& pin, LockMode mode) noexcept {
  HeldPin& entry = held(pin);
  if (entry.slot != nullptr && !entry.reads_in_slot) {
    record_.will_hold();
  }
  PinTable::set_lock(entry, mode, pin);
  count_lock(pool_.descriptor(pin.buffer), mode);
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::count_lock(Entry& descriptor, LockMode mode) noexcept {
  ++locks_;
  mode == LockMode::shared ? tsan::after_writers(&descriptor) : tsan::after_everyone(&descriptor);
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::release(Pin& pin) noexcept {
  if (pin.data == nullptr || session_.is_inherited()) [[unlikely]] {
    pin = {};
    return;
  }
  HeldPin& entry = held(pin);
  if (entry.slot == nullptr) {
    return release_counted(pin, entry);
  }
  if (entry.reads_in_slot && !tsan::running()) [[likely]] {
    --locks_;  // Emptying the slot unlocks it too.
    return empty_slot(pin, entry);
  }
  unlock_and_empty_slot(pin, entry);
}

template <class Design>
[[gnu::noinline]] void Pins<Design>::release_counted(Pin& pin, HeldPin& entry) noexcept {
  Entry& descriptor = pool_.descriptor(pin.buffer);
  const LockMode mode = lock_mode(pin);
  pin = {};
  table_.remove_counted(entry);
  if (mode != LockMode::none) {
    give_up_lock(descriptor, mode, kPin);
  } else {
    descriptor.leave(kPin);
  }
  record_.let_go();
}

template <class Design>
[[gnu::noinline]] void Pins<Design>::unlock_and_empty_slot(Pin& pin, HeldPin& entry) noexcept {
  if (lock_mode(pin) != LockMode::none) {
    unlock(pin);
  }
  empty_slot(pin, entry);
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::empty_slot(Pin& pin, HeldPin& entry) noexcept {
  pin = {};
  table_.remove_in_slot(entry);
  PinSlot(*entry.slot).empty();
}

// For a lock that is not in a slot. `counted_pin` is kPin if the pin goes in the same step.
template <class Design>
BUFMAP_INLINE void Pins<Design>::give_up_lock(Entry& descriptor, LockMode mode,
                                              Word counted_pin) noexcept {
  --locks_;
  if (mode == LockMode::shared) {
    tsan::reader_leaves(&descriptor);
    descriptor.unshare(counted_pin);
  } else {
    tsan::writer_publishes(&descriptor);
    descriptor.end_change();
    descriptor.end_exclusion(counted_pin);
  }
}

template <class Design>
void Pins<Design>::unlock(Pin& pin) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) != LockMode::none && !session_.is_inherited());
  HeldPin& entry = held(pin);
  if (std::exchange(entry.reads_in_slot, false)) {
    tsan::reader_leaves(&pool_.descriptor(pin.buffer));
    PinSlot(*entry.slot).stop_reading(pin.buffer);
    --locks_;
  } else {
    give_up_lock(pool_.descriptor(pin.buffer), lock_mode(pin), 0);
    if (entry.slot != nullptr) {
      record_.let_go();
    }
  }
  PinTable::set_lock(entry, LockMode::none, pin);
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::mark_dirty(const Pin& pin) noexcept {
  check(pin);
  Descriptor& descriptor = pool_.descriptor(pin.buffer);
  // A hint races with writes: the copy has it, or this comes after the clearing of kDirty.
  if (lock_mode(pin) == LockMode::shared || (descriptor.state() & kDirty) == 0) {
    descriptor.set(kDirty);
  }
}

template <class Design>
void Pins<Design>::set_log_position(const Pin& pin, std::uint64_t position) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) == LockMode::exclusive);
  mark_dirty(pin);
  BufferIo& io = pool_.io[pin.buffer];
  io.newest.store(std::max(io.newest.load(relaxed), position), relaxed);
  lower_position(io.oldest, position);
}

}  // namespace bufmap::detail::pool
