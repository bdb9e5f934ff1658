// Hot pages: a pin and a shared content lock that write only the client's own line.
//
// A client names the buffer in one of its pin slots, as it would a hazard pointer, instead of
// counting itself in the descriptor. Two bits of the descriptor govern that:
//   kHot      a pin slot may hold the shared lock, and clients may take new ones
//   kSlotted  a pin slot may hold a pin; it is set whenever kHot is
//
// A reader fills its slot, fences, and checks that the word has kHot and nothing that bars it. A
// writer sets kWriter, or an evictor kClaimed, and then fences and reads the slots. The fences are
// totally ordered, so one of the two sees the other.
//
// Invariants
//   1. Any client with a counted pin may set the two bits.
//   2. Only a writer that found no reader in the slots clears kHot alone. Only a claimer that found
//      no pin there clears both.
//
// A scan reads a line for each client. A page becomes hot only after about as many reads in a row,
// so scans cost no more than those reads did. Filling and emptying a slot are wait-free.
//
// Emptying a slot is a plain store, since a fence would keep the reader's next cache miss from
// overlapping this one. It can therefore miss a waiter that has only just set its flag, so a waiter
// looks again after kLongestSleep.
#pragma once

#include <bufmap/detail/sync/hazard_slots.hpp>
#include <bufmap/tag.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "os/wait.hpp"
#include "pool/descriptor.hpp"

namespace bufmap::detail::pool {

BUFMAP_INLINE bool admits_hot_pin(Word seen) noexcept {
  return (seen & (kHot | kWriter | kClaimed | kCleanupWaiter | kBarsPins)) == kHot;
}
// For a client whose slot already holds a pin.
inline bool admits_hot_reader(Word seen) noexcept { return (seen & (kHot | kWriter)) == kHot; }

class PinSlot {
 public:
  explicit PinSlot(HazardSlots::Hazard& word) noexcept : word_(word) {}

  // After these two the caller checks the descriptor. Nobody waits for an empty slot.
  BUFMAP_INLINE void fill(BufferId buffer, bool reading) noexcept {
    publish(name(buffer) | (reading ? kReading : 0));
  }
  void start_reading(BufferId buffer) noexcept {
    wake_if_awaited(publish(name(buffer) | kReading));
  }
  void stop_reading(BufferId buffer) noexcept { leave(name(buffer)); }
  BUFMAP_INLINE void empty() noexcept { leave(0); }

  bool is_filled() const noexcept { return HazardSlots::read(word_) != 0; }
  // It is BUFMAP_NONE if the slot is empty.
  BufferId buffer() const noexcept {
    return static_cast<BufferId>(HazardSlots::read(word_) >> 2) - 1;
  }
  bool reads(BufferId buffer) const noexcept {
    return (HazardSlots::read(word_) & ~kAwaited) == (name(buffer) | kReading);
  }
  bool operator==(const PinSlot& other) const noexcept { return &word_ == &other.word_; }

  // Waits until done(), which looks only at this slot. False at the deadline.
  template <class Done>
  bool await(Instant deadline, Done done) noexcept {
    const auto announce = [&]() -> std::optional<std::uint32_t> {
      std::uint64_t seen = word_.load(relaxed);
      if (!word_.compare_exchange(seen, seen | (seen != 0 ? kAwaited : 0), relaxed, relaxed) ||
          seen == 0 || done()) {
        return std::nullopt;
      }
      return static_cast<std::uint32_t>(seen | kAwaited);
    };
    while (!done()) {
      if (deadline == kAtOnce || has_passed(deadline)) {
        return false;
      }
      spin_then_sleep(&word_, std::min(deadline, os::now() + kLongestSleep), done, announce);
    }
    return true;
  }

 private:
  static constexpr std::chrono::milliseconds kLongestSleep{1};
  static constexpr std::uint64_t kReading = 1;
  static constexpr std::uint64_t kAwaited = 2;

  // It fits in the low half, which is the futex.
  static std::uint64_t name(BufferId buffer) noexcept {
    return (static_cast<std::uint64_t>(buffer) + 1) << 2;
  }

  BUFMAP_INLINE std::uint64_t publish(std::uint64_t next) noexcept {
    const std::uint64_t before = word_.exchange(next, seq_cst);
    fence_after_modify();  // Pairs with the fence in find_slot().
    return before;
  }
  BUFMAP_INLINE void leave(std::uint64_t next) noexcept {
    const std::uint64_t before = word_.load(relaxed);
    word_.store(next, release);  // Pairs with the acquire in HazardSlots::read().
    wake_if_awaited(before);
  }
  BUFMAP_INLINE void wake_if_awaited(std::uint64_t before) noexcept {
    if ((before & kAwaited) != 0) [[unlikely]] {
      os::futex_wake(&word_, kAllSleepers, kAnyWaiter);
    }
  }

  HazardSlots::Hazard& word_;
};

// Calls `bool found(PinSlot)` for each slot that may be filled, until one is found.
template <class Found>
bool find_slot(const HazardSlots& clients, Found found) noexcept {
  HazardSlots::begin_scan();
  bool any = false;
  clients.for_each_active([&](std::uint32_t client) {
    for (unsigned i = 0; i < HazardSlots::kHazards && !any; ++i) {
      any = found(PinSlot(clients.hazard(client, i)));
    }
  });
  return any;
}

// The caller has barred new pins.
inline bool is_pinned_in_slot(const HazardSlots& clients, BufferId buffer) noexcept {
  return find_slot(clients, [buffer](PinSlot slot) { return slot.buffer() == buffer; });
}

}  // namespace bufmap::detail::pool
