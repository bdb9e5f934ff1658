// The pins and content locks that a client holds. locks.hpp has the ways to wait for a lock.
//
// A pin of an ordinary page is one compare-and-swap, which also takes the shared lock, and its
// release is one subtraction. A pin of a hot page writes only the client's own lines. Nothing here
// waits, or calls the table or the storage.
#pragma once

#include <bufmap/detail/sync/holds.hpp>

#include <algorithm>
#include <bit>
#include <utility>

#include "pool/page_list.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

using Pin = bufmap_page;

BUFMAP_INLINE LockMode lock_mode(const Pin& pin) noexcept {
  return static_cast<LockMode>(pin.lock);
}

enum PinField { kSlotNumber, kReadsInSlot };  // Indexes of Pin::opaque. Slots count from 1.

template <class Design>
class Pins {
 public:
  explicit Pins(Session<Design>& session) noexcept : session_(session) {}
  Pins(const Pins&) = delete;
  ~Pins() {
    if (pins_ != 0 && session_.slot.is_ours()) {
      fatal("a pool's client was detached before its pages were released");
    }
  }

  Status may_pin(std::size_t count = 1) const noexcept {
    if (session_.is_inherited()) [[unlikely]] {
      return Status::inherited;
    }
    return count <= BufferPool::kMaxPins - pins_ ? Status::ok : Status::too_many_pins;
  }
  Status check_range(const Tag& first, std::size_t count) const noexcept;
  Status may_wait_for_pages() const noexcept;

  // These two pin `buffer` if it holds `key`. They take the shared lock too, if `mode` asks for it
  // and it is free. `seen` is the buffer's state.
  bool try_pin_in_slot(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  bool try_count_pin(BufferId buffer, Word seen, const Key& key, LockMode mode, Pin& pin) noexcept;
  void release(Pin& pin) noexcept;
  void unlock(Pin& pin) noexcept;

  // For a caller that has itself counted a pin and its hold, or taken a lock.
  void took_pin(Pin& pin, BufferId buffer) noexcept;
  void took_lock(Pin& pin, LockMode mode) noexcept;

  void mark_dirty(const Pin& pin) noexcept;
  void set_log_position(const Pin& pin, std::uint64_t position) noexcept;

  BUFMAP_INLINE PinSlot slot_of(const Pin& pin) const noexcept {
    return PinSlot(pin_slots_[pin.opaque[kSlotNumber] - 1]);
  }

 private:
  void give_up_lock(const Pin& pin, Word counted_pin) noexcept;

  Session<Design>& session_;
  const Shared<Design>& pool_ = session_.pool;
  HazardSlots::Hazard* pin_slots_ = &pool_.clients.hazard(session_.slot.index(), 0);
  std::uint32_t pins_ = 0;
  std::uint32_t locks_ = 0;
  unsigned free_pin_slots_ = (1U << HazardSlots::kHazards) - 1;
  bool pin_slots_active_ = false;
};

template <class Design>
Status Pins<Design>::check_range(const Tag& first, std::size_t count) const noexcept {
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
  Descriptor& descriptor = pool_.descriptor(buffer);
  if (free_pin_slots_ == 0 || !descriptor.holds(key)) [[unlikely]] {
    return false;
  }
  if (!pin_slots_active_) [[unlikely]] {
    pool_.clients.activate(session_.slot.index());
    pin_slots_active_ = true;
  }
  const int index = std::countr_zero(free_pin_slots_);
  const bool reading = mode == LockMode::shared;
  PinSlot slot(pin_slots_[index]);
  slot.fill(buffer, reading);
  Word seen = descriptor.state();
  if (!admits_hot_pin(seen) || !descriptor.holds(key)) [[unlikely]] {
    slot.empty();
    return false;
  }
  if (const Word next = session_.replacement.on_hit(seen); next != seen) [[unlikely]] {
    descriptor.replace(seen, next);
  }
  free_pin_slots_ &= free_pin_slots_ - 1;
  session_.record.hits.add();
  took_pin(pin, buffer);
  pin.opaque[kSlotNumber] = static_cast<std::uint8_t>(index + 1);
  if (reading) {
    pin.opaque[kReadsInSlot] = 1;
    took_lock(pin, mode);
  }
  return true;
}

// The tag is compared after the pin, which decides, and also before it, since a stray pin could
// make another page's drop fail.
template <class Design>
BUFMAP_INLINE bool Pins<Design>::try_count_pin(BufferId buffer, Word seen, const Key& key,
                                               LockMode mode, Pin& pin) noexcept {
  auto& descriptor = pool_.descriptor(buffer);
  const std::uint32_t reads = std::min(descriptor.reads() + 1, BufferPool::kMaxHotAfter);
  const Word heat = reads >= pool_.hot_after && mode != LockMode::exclusive ? kHot | kSlotted : 0;
  const Word wanted = Design::Descriptor::kLockInWord && mode == LockMode::shared ? kSharer : 0;
  session_.record.will_hold();
  while ((seen & (kValid | kBarsPins | kPinsFull)) == kValid && descriptor.holds(key))
    [[likely]] {
      const Word sharer = (seen & (kWriter | kSharersFull)) == 0 ? wanted : 0;
      if (!descriptor.replace(seen, (session_.replacement.on_hit(seen) | heat) + kPin + sharer))
          [[unlikely]] {
        continue;
      }
      if (!descriptor.holds(key)) [[unlikely]] {  // Another page came, and left the word the same.
        descriptor.leave(kPin + sharer);
        break;
      }
      descriptor.set_reads(reads);
      session_.record.hits.add();
      took_pin(pin, buffer);
      if (sharer != 0) {
        before_waiting(&descriptor);  // Debug builds check the rule even when no wait was needed.
        took_lock(pin, LockMode::shared);
      }
      return true;
    }
  session_.record.let_go();
  return false;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::took_pin(Pin& pin, BufferId buffer) noexcept {
  ++pins_;
  // Field by field: GCC would build a whole Pin on the stack, and stall on copying it.
  pin.data = pool_.page(buffer);
  pin.buffer = buffer;
  pin.lock = BUFMAP_LOCK_NONE;
  pin.opaque[kSlotNumber] = pin.opaque[kReadsInSlot] = 0;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::took_lock(Pin& pin, LockMode mode) noexcept {
  ++locks_;
  pin.lock = static_cast<std::uint8_t>(mode);
  if (pin.opaque[kReadsInSlot] != 0) {
    tsan::after_writers(&pool_.descriptor(pin.buffer));
    return;
  }
  if (pin.opaque[kSlotNumber] != 0) {
    session_.record.will_hold();
  }
  after_taking(&pool_.descriptor(pin.buffer), mode);
}

// A counted pin is one hold, whatever its lock. Under a pin in a slot, a counted lock is one.
template <class Design>
BUFMAP_INLINE void Pins<Design>::release(Pin& pin) noexcept {
  if (pin.data != nullptr && !session_.is_inherited()) [[likely]] {
    if (pin.opaque[kSlotNumber] == 0) {
      if (lock_mode(pin) != LockMode::none) {
        give_up_lock(pin, kPin);
      } else {
        pool_.descriptor(pin.buffer).leave(kPin);
      }
      session_.record.let_go();
    } else {
      if (pin.opaque[kReadsInSlot] != 0) [[likely]] {  // Emptying the slot unlocks it too.
        tsan::reader_leaves(&pool_.descriptor(pin.buffer));
        --locks_;
      } else if (lock_mode(pin) != LockMode::none) {
        unlock(pin);
      }
      slot_of(pin).empty();
      free_pin_slots_ |= 1U << (pin.opaque[kSlotNumber] - 1);
    }
    --pins_;
  }
  pin = {};
}

// For a lock that is not in a slot. `counted_pin` is kPin if the pin goes in the same step.
template <class Design>
BUFMAP_INLINE void Pins<Design>::give_up_lock(const Pin& pin, Word counted_pin) noexcept {
  auto& descriptor = pool_.descriptor(pin.buffer);
  const LockMode mode = lock_mode(pin);
  --locks_;
  before_releasing(&descriptor, mode);
  if (mode == LockMode::shared) {
    descriptor.unshare(counted_pin);
  } else {
    descriptor.end_change();
    descriptor.end_exclusion(counted_pin);
  }
}

template <class Design>
void Pins<Design>::unlock(Pin& pin) noexcept {
  BUFMAP_ASSERT(lock_mode(pin) != LockMode::none && !session_.is_inherited());
  if (std::exchange(pin.opaque[kReadsInSlot], 0) != 0) {
    tsan::reader_leaves(&pool_.descriptor(pin.buffer));
    slot_of(pin).stop_reading(pin.buffer);
    --locks_;
  } else {
    give_up_lock(pin, 0);
    if (pin.opaque[kSlotNumber] != 0) {
      session_.record.let_go();
    }
  }
  pin.lock = BUFMAP_LOCK_NONE;
}

template <class Design>
BUFMAP_INLINE void Pins<Design>::mark_dirty(const Pin& pin) noexcept {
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
