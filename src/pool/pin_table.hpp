// A client's private list of the pins whose names are not in its slots. It says where each is
// recorded, and tells a true Pin from a stale copy or another client's, whose release would take
// away some other pin or lock.
//
// A Pin has a ticket, whose low bits are the index of its entry, and the entry keeps the Pin's
// name. Each reuse of an entry advances the ticket by the table's size, and each client's tickets
// start at random. So a false Pin passes only if the client does hold that buffer, with that lock,
// and their tickets are equal too.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/pool.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

#include "pool/holders.hpp"

namespace bufmap::detail::pool {

// A ticket that an object at another address is unlikely to get.
std::uint64_t random_ticket(const void* object) noexcept;

struct HeldPin {
  PinName name;
  union {
    HeldPin* next_free = nullptr;
    Spot spot;
  };
};

class PinTable {
 public:
  static constexpr std::size_t kFirstEntries = 16;

  PinTable() noexcept;
  PinTable(const PinTable&) = delete;

  std::size_t size() const noexcept { return size_; }
  std::size_t locks() const noexcept { return locks_; }
  BUFMAP_INLINE bool has_room(std::size_t count) const noexcept {
    return count <= mask_ + 1 - size_;
  }
  // Whether it has room for one more pin, which is within the client's limit too.
  BUFMAP_INLINE bool has_spare() const noexcept { return size_ < spare_end_; }
  // Makes room for `count` more pins, or fails with out_of_memory. It moves the entries.
  Status grow(std::size_t count) noexcept;

  BUFMAP_INLINE PinName add(BufferId buffer, LockMode mode, Spot spot) noexcept {
    HeldPin& held = *free_;
    free_ = held.next_free;
    ++size_;
    locks_ += mode != LockMode::none ? 1U : 0U;
    held.spot = spot;
    return held.name = PinName::of(held.name.bits + (step_ - kFree), mode, buffer);
  }
  // It is null unless the table has the pin.
  BUFMAP_INLINE HeldPin* find(PinName name) const noexcept {
    HeldPin& held = entries_[name.bits >> kIndexShift & mask_];
    return held.name.bits == name.bits ? &held : nullptr;
  }
  BUFMAP_INLINE PinName change(HeldPin& held, LockMode old, LockMode mode) noexcept {
    locks_ += (mode != LockMode::none ? 1U : 0U) - (old != LockMode::none ? 1U : 0U);
    held.name.bits += PinName::kind(kNowhere, mode) - PinName::kind(kNowhere, old);
    return held.name;
  }
  BUFMAP_INLINE void remove(HeldPin& held, LockMode mode) noexcept {
    locks_ -= mode != LockMode::none ? 1U : 0U;
    held.name.bits |= kFree;
    held.next_free = free_;
    free_ = &held;
    --size_;
  }

  // `visit(HeldPin&)` may remove its pin.
  template <class Visit>
  void for_each(Visit visit) const noexcept {
    for (HeldPin& held : std::span(entries_, mask_ + 1)) {
      if (!is_free(held)) {
        visit(held);
      }
    }
  }

  // For speed it may miss one, in a client that has ever held hundreds of pins.
  bool has_lock_of(BufferId buffer) const noexcept;

 private:
  // A ticket with kInSlot would cost its release a failed compare-and-swap.
  static constexpr int kIndexShift = PinName::kTicketShift + 1;
  // A free entry has all these bits, and no Pin has.
  static constexpr std::uint64_t kFree = (std::uint64_t{1} << PinName::kTicketShift) - 1;

  static bool is_free(const HeldPin& held) noexcept { return (held.name.bits & kFree) == kFree; }
  void use(std::span<HeldPin> entries) noexcept;

  HeldPin* entries_ = nullptr;
  HeldPin* free_ = nullptr;
  std::uint64_t mask_ = 0;
  std::uint64_t step_ = 0;  // The number of entries, in a ticket's place.
  std::uint32_t size_ = 0, spare_end_ = 0, locks_ = 0;
  HeldPin first_[kFirstEntries] = {};
  PrivateArray<HeldPin> grown_;
};

}  // namespace bufmap::detail::pool
