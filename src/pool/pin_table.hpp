// A client's private list of its pins, by which it knows a true Pin from a stale copy or another
// client's. A count in a descriptor names nobody, so releasing such a Pin would take away another
// client's pin or lock, perhaps of another page.
//
// A Pin has a ticket, whose low bits are the index of its entry. The entry keeps the Pin's name:
// its buffer, its lock and its ticket, in one word. Each reuse of an entry advances the ticket by
// the table's size, and each client's tickets start at random. So a false Pin passes only if the
// client does hold that buffer, with that lock, and their 24-bit tickets are equal too.
//
// Each of the client's pin slots belongs to one entry. The other entries are for counted pins.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/pool.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "pool/hot_pins.hpp"

namespace bufmap::detail::pool {

using Pin = bufmap_page;

BUFMAP_INLINE LockMode lock_mode(const Pin& pin) noexcept {
  return static_cast<LockMode>(pin.lock);
}

struct HeldPin {
  bool is_in(const PinSlot& other) const noexcept {
    return slot != nullptr && PinSlot(*slot) == other;
  }

  std::uint64_t name;
  HeldPin* next_free;
  HazardSlots::Hazard* slot;  // It is null for a counted pin.
  bool reads_in_slot;         // Whether the slot holds the shared lock too.
};

class PinTable {
 public:
  // `slots` are the client's.
  explicit PinTable(HazardSlots::Hazard* slots) noexcept;
  PinTable(const PinTable&) = delete;

  std::size_t size() const noexcept { return size_; }
  // Whether `count` more pins fit. If they do not, grow() may make them.
  BUFMAP_INLINE bool has_room(std::size_t count) const noexcept {
    return count == 1 ? size_ < room_ : count <= room_ - size_;
  }
  // Fails with too_many_pins or out_of_memory. It moves the entries.
  Status grow(std::size_t count) noexcept;

  // The entry for the next pin in a slot. It is null if every slot is filled.
  BUFMAP_INLINE HeldPin* next_in_slot() const noexcept { return free_in_slot_; }

  // These fill in `pin`, but for its data.
  BUFMAP_INLINE void add_in_slot(HeldPin& held, BufferId buffer, LockMode mode, Pin& pin) noexcept {
    add(free_in_slot_, held, buffer, mode, pin);
  }
  BUFMAP_INLINE void add_counted(BufferId buffer, LockMode mode, Pin& pin) noexcept {
    add(free_counted_, *free_counted_, buffer, mode, pin);
  }
  BUFMAP_INLINE static void set_lock(HeldPin& held, LockMode mode, Pin& pin) noexcept {
    rename(held, (held.name & ~lock_bits(0xFF)) | lock_bits(static_cast<int>(mode)), pin);
  }

  // Aborts unless the client holds `pin`.
  BUFMAP_INLINE HeldPin& find(const Pin& pin) const noexcept {
    std::uint64_t name = 0;
    std::memcpy(&name, reinterpret_cast<const std::byte*>(&pin) + kNameOffset, sizeof name);
    HeldPin& held = entries_[name >> kTicketShift & mask_];
    if (held.name != name) [[unlikely]] {
      fatal(
          "the page is not one that this client holds: it was already released, is an outdated "
          "copy, or belongs to another client");
    }
    return held;
  }

  BUFMAP_INLINE void remove_in_slot(HeldPin& held) noexcept { remove(free_in_slot_, held); }
  BUFMAP_INLINE void remove_counted(HeldPin& held) noexcept { remove(free_counted_, held); }

  // Whether a lock of the buffer is counted in its descriptor. For speed it may miss one, in a
  // client that has ever held hundreds of pins.
  bool counts_lock(BufferId buffer) const noexcept;

 private:
  static constexpr std::size_t kFirstEntries = 2 * std::size_t{HazardSlots::kHazards};
  static constexpr std::size_t kNameOffset = offsetof(Pin, buffer);
  static constexpr int kTicketShift = 40;
  // A free entry has all these bits, and no Pin has.
  static constexpr std::uint64_t kFree = (std::uint64_t{1} << kTicketShift) - 1;

  static_assert(std::endian::native == std::endian::little &&
                offsetof(Pin, lock) == kNameOffset + 4 && sizeof(Pin) == kNameOffset + 8);

  static constexpr std::uint64_t lock_bits(int mode) noexcept {
    return static_cast<std::uint64_t>(mode) << 32;
  }

  // It is one store, since the next load of the whole name would wait for several to retire.
  BUFMAP_INLINE static void rename(HeldPin& held, std::uint64_t name, Pin& pin) noexcept {
    held.name = name;
    std::memcpy(reinterpret_cast<std::byte*>(&pin) + kNameOffset, &name, sizeof name);
  }
  BUFMAP_INLINE void add(HeldPin*& list, HeldPin& held, BufferId buffer, LockMode mode,
                         Pin& pin) noexcept {
    list = held.next_free;
    ++size_;
    const std::uint64_t ticket = held.name + step_ - kFree;
    rename(held, ticket + lock_bits(static_cast<int>(mode)) + static_cast<std::uint32_t>(buffer),
           pin);
  }
  BUFMAP_INLINE void remove(HeldPin*& list, HeldPin& held) noexcept {
    held.name |= kFree;
    held.next_free = list;
    list = &held;
    --size_;
  }
  void use(std::span<HeldPin> entries) noexcept;

  HeldPin* entries_ = nullptr;
  HeldPin* free_in_slot_ = nullptr;
  HeldPin* free_counted_ = nullptr;
  std::uint64_t mask_ = 0;
  std::uint64_t step_ = 0;  // The number of entries, in a ticket's place.
  std::uint32_t size_ = 0;
  std::uint32_t room_ = 0;  // How many pins fit, even if all are counted.
  HeldPin first_[kFirstEntries] = {};
  PrivateArray<HeldPin> grown_;
};

}  // namespace bufmap::detail::pool
