// Client slots and their hazard pointers: the part of reclamation that the table, the pool and
// HazardDomain share. Each of them decides what is retired and where it waits.
//
// A protector publishes a hazard, fences, and then checks that the object is still reachable. A
// reclaimer makes the object unreachable, fences, and then reads the hazards. The two seq_cst
// fences are totally ordered, so the protector sees the object gone or the reclaimer sees the
// hazard. In the table, both swap one word in place of the fences.
//
// A scan reads only active slots, those that have ever been used, so a spare slot costs it one bit.
// Publishing and scanning are wait-free.
#pragma once

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/os/client_slots.hpp>
#include <bufmap/detail/os/cpu.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>

namespace bufmap::detail {

// A view of memory laid out as [hazards, a line a slot][owners][active bits]. It starts as zeros.
class HazardSlots : public ClientSlots {
 public:
  using Hazard = Atomic<std::uint64_t>;  // Zero names nothing.

  static constexpr std::size_t kMaxSlots = std::size_t{1} << 18;
  static constexpr unsigned kHazards = 8;

  static constexpr std::size_t bytes(std::size_t count) noexcept {
    return active_offset(count) + align_up(words(count) * sizeof(Bits), kLineBytes);
  }

  HazardSlots() = default;
  HazardSlots(Hint& hint, std::byte* memory, std::uint32_t count) noexcept
      : ClientSlots(hint, reinterpret_cast<Owner*>(memory + count * sizeof(Line)), count),
        lines_(reinterpret_cast<Line*>(memory)),
        active_(reinterpret_cast<Bits*>(memory + active_offset(count))) {}

  Hazard& hazard(std::uint32_t slot, unsigned index) const noexcept {
    return lines_[slot].hazards[index];
  }

  // This must precede the slot's first hazard, whose fence then covers this bit too.
  void activate(std::uint32_t slot) const noexcept {
    active_[slot / 64].fetch_or(std::uint64_t{1} << slot % 64, seq_cst);
  }

  template <class Visit>
  void for_each_active(Visit visit) const noexcept {
    for (std::uint32_t word = 0; word < words(count()); ++word) {
      all_active(word, ~std::uint64_t{0}, [&](std::uint32_t slot) { return visit(slot), true; });
    }
  }
  // Whether `holds(slot)` for the active slots `among` the 64 of one word. The bits are read anew
  // after each call, which may have learnt of a slot that is newer.
  template <class Holds>
  bool all_active(std::uint32_t word, std::uint64_t among, Holds holds) const noexcept {
    // Pairs with the fetch_or in activate().
    while (const std::uint64_t bits = active_[word].load(acquire) & among) {
      const std::uint32_t slot = word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits));
      if (slot < count() && !holds(slot)) {  // Only damaged memory has a bit past the end.
        return false;
      }
      among &= bits ^ -bits;
    }
    return true;
  }

  // The release ends the protection of what the hazard named before: see clear().
  static void publish(Hazard& hazard, std::uint64_t object) noexcept {
    hazard.store(object, release);
    fence(seq_cst);  // Pairs with the fence in begin_scan().
  }

  static void clear(Hazard& hazard) noexcept { hazard.store(0, release); }

  // Call it after making objects unreachable and before reading hazards.
  static void begin_scan() noexcept { fence(seq_cst); }

  static std::uint64_t read(const Hazard& hazard) noexcept {
    return hazard.load(acquire);  // Pairs with the releases in publish() and clear().
  }

 private:
  using Bits = Atomic<std::uint64_t>;
  struct alignas(kLineBytes) Line {
    Hazard hazards[kHazards];
  };

  static constexpr std::size_t words(std::size_t count) noexcept { return (count + 63) / 64; }
  static constexpr std::size_t active_offset(std::size_t count) noexcept {
    return count * sizeof(Line) + align_up(count * sizeof(Owner), kLineBytes);
  }

  Line* lines_ = nullptr;
  Bits* active_ = nullptr;
};

}  // namespace bufmap::detail
