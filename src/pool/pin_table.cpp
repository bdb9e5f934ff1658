#include "pool/pin_table.hpp"

#include <bufmap/detail/table/hash.hpp>

#include <utility>

namespace bufmap::detail::pool {

PinTable::PinTable(HazardSlots::Hazard* slots) noexcept {
  const std::uint64_t random = hash(Key{reinterpret_cast<std::uintptr_t>(this), 0, 0}, salt(0));
  const std::uint64_t start = (random >> kTicketShift) / kFirstEntries * kFirstEntries;
  for (std::size_t i = 0; i < kFirstEntries; ++i) {
    first_[i].name = (start + i) << kTicketShift | kFree;
    first_[i].slot = i < HazardSlots::kHazards ? &slots[i] : nullptr;
  }
  use(first_);
}

Status PinTable::grow(std::size_t count) noexcept {
  if (count > BufferPool::kMaxPins - size_) {
    return Status::too_many_pins;
  }
  const std::size_t old_size = mask_ + 1;
  const std::size_t new_size = std::bit_ceil(size_ + count + HazardSlots::kHazards);
  PrivateArray<HeldPin> entries(new_size);
  if (!entries) {
    return Status::out_of_memory;
  }
  // An entry keeps its ticket. New ones share out those that it would have had next.
  for (const HeldPin& old : std::span(entries_, old_size)) {
    for (std::uint64_t turn = 0; turn < new_size / old_size; ++turn) {
      const std::uint64_t name = old.name + turn * step_;
      entries[name >> kTicketShift & (new_size - 1)] =
          turn == 0 ? old : HeldPin{name | kFree, nullptr, nullptr, false};
    }
  }
  grown_ = std::move(entries);
  use(grown_.span());
  return Status::ok;
}

void PinTable::use(std::span<HeldPin> entries) noexcept {
  entries_ = entries.data();
  mask_ = entries.size() - 1;
  step_ = std::uint64_t{entries.size()} << kTicketShift;
  room_ = static_cast<std::uint32_t>(
      std::min(entries.size() - HazardSlots::kHazards, BufferPool::kMaxPins));
  free_in_slot_ = free_counted_ = nullptr;
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (HeldPin& held = entries[i]; (held.name & kFree) == kFree) {
      held.next_free = std::exchange(held.slot != nullptr ? free_in_slot_ : free_counted_, &held);
    }
  }
}

bool PinTable::counts_lock(BufferId buffer) const noexcept {
  constexpr std::uint64_t kMostSearched = 512;
  return std::any_of(entries_, entries_ + std::min(mask_ + 1, kMostSearched), [&](HeldPin& held) {
    return static_cast<BufferId>(held.name) == buffer && (held.name & lock_bits(0xFF)) != 0 &&
           !held.reads_in_slot;
  });
}

}  // namespace bufmap::detail::pool
