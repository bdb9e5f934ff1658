// The word that names a pin, in a slot, a PinTable and the caller's bufmap_page. holders.hpp
// explains the places.
#pragma once

#include <bufmap/c/pool.h>
#include <bufmap/lock_mode.hpp>
#include <bufmap/tag.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "pool/descriptor.hpp"

namespace bufmap::detail::pool {

// Each is one bit, for a quick test. A seat's index uses kInOverflow's, so seats are tested first.
// kInSlot is the lowest, which a PinTable's tickets leave clear.
using Place = std::uint32_t;
inline constexpr Place kNowhere = 0, kInSlot = 1, kInOverflow = 2, kInSeat = 8, kInLock = 16;
constexpr Place in_seat(unsigned index) noexcept { return kInSeat + 2 * index; }
BUFMAP_INLINE bool is_seat(Place place) noexcept { return (place & kInSeat) != 0; }
BUFMAP_INLINE std::size_t seat_of(std::size_t place) noexcept { return place % kInSeat / 2; }

// A pin's buffer, its lock and its ticket, as a bufmap_page has them. In a slot, the ticket is the
// pin's place, a serial number and the slot's index, so no name there is zero. A slot that has
// kMarked too cannot be released the quick way: it has a waiter, or both a pin and its exclusive
// lock.
struct PinName {
  static constexpr int kLockShift = 32, kTicketShift = 40, kSerialShift = 45, kSlotShift = 60;
  static constexpr std::uint64_t kMarked = std::uint64_t{1} << 39;
  static constexpr std::uint64_t kNextTicket = 1ULL << kSerialShift | 1ULL << kSlotShift;

  BUFMAP_INLINE static PinName of(std::uint64_t ticket, LockMode mode, BufferId buffer) noexcept {
    return {ticket + kind(kNowhere, mode) + static_cast<std::uint32_t>(buffer)};
  }
  static constexpr std::uint64_t kind(Place place, LockMode mode) noexcept {
    return std::uint64_t{place} << kTicketShift | static_cast<std::uint64_t>(mode) << kLockShift;
  }
  // For a name in a slot.
  BUFMAP_INLINE PinName with(Place place, LockMode mode) const noexcept {
    return {(bits & ~((1ULL << kSerialShift) - (1ULL << kLockShift))) | kind(place, mode)};
  }
  std::size_t slot() const noexcept { return bits >> kSlotShift; }
  BufferId buffer() const noexcept { return static_cast<BufferId>(bits); }
  LockMode mode() const noexcept { return static_cast<LockMode>(bits >> kLockShift & 3); }
  Place place() const noexcept { return bits >> kTicketShift & (2 * kInLock - 1); }
  bool has(Place bit) const noexcept { return (place() & bit) != 0; }

  std::uint64_t bits;
};

using Pin = bufmap_page;

static_assert(std::endian::native == std::endian::little && offsetof(Pin, buffer) == 8 &&
              offsetof(Pin, lock) == 12 && sizeof(Pin) == 16);

BUFMAP_INLINE LockMode lock_mode(const Pin& pin) noexcept {
  return static_cast<LockMode>(pin.lock);
}
BUFMAP_INLINE PinName name_of(const Pin& pin) noexcept {
  PinName name{};
  std::memcpy(&name, reinterpret_cast<const std::byte*>(&pin) + offsetof(Pin, buffer), sizeof name);
  return name;
}
// It is one store, since the next load of the whole name would wait for several to retire.
BUFMAP_INLINE void set_name(Pin& pin, PinName name) noexcept {
  std::memcpy(reinterpret_cast<std::byte*>(&pin) + offsetof(Pin, buffer), &name, sizeof name);
}

// These three use the byte that has the place, which saves a shift.
BUFMAP_INLINE bool is_in(const Pin& pin, Place bit) noexcept { return (pin.opaque[0] & bit) != 0; }
BUFMAP_INLINE std::size_t seat_of(const Pin& pin) noexcept { return seat_of(pin.opaque[0]); }
BUFMAP_INLINE void forget_place(Pin& pin) noexcept { pin.opaque[0] = kNowhere; }
static_assert(offsetof(Pin, opaque) - offsetof(Pin, buffer) == PinName::kTicketShift / 8);

}  // namespace bufmap::detail::pool
