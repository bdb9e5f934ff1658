#include "pool/pin_table.hpp"

#include <bufmap/detail/table/hash.hpp>

#include <algorithm>
#include <bit>
#include <utility>

namespace bufmap::detail::pool {

std::uint64_t random_ticket(const void* object) noexcept {
  return hash(Key{reinterpret_cast<std::uintptr_t>(object), 0, 0}, salt(0));
}

PinTable::PinTable() noexcept {
  const std::uint64_t start = (random_ticket(this) >> kIndexShift) & ~(kFirstEntries - 1);
  for (std::size_t i = 0; i < kFirstEntries; ++i) {
    first_[i].name.bits = (start + i) << kIndexShift | kFree;
  }
  use(first_);
}

Status PinTable::grow(std::size_t count) noexcept {
  const std::size_t old_size = mask_ + 1;
  const std::size_t new_size = std::bit_ceil(size_ + count);
  PrivateArray<HeldPin> entries(new_size);
  if (!entries) {
    return Status::out_of_memory;
  }
  // An entry keeps its ticket. New ones share out those that it would have had next.
  for (const HeldPin& old : std::span(entries_, old_size)) {
    for (std::uint64_t turn = 0; turn < new_size / old_size; ++turn) {
      const std::uint64_t name = old.name.bits + turn * step_;
      entries[name >> kIndexShift & (new_size - 1)] = turn == 0 ? old : HeldPin{{name | kFree}, {}};
    }
  }
  grown_ = std::move(entries);
  use(grown_.span());
  return Status::ok;
}

void PinTable::use(std::span<HeldPin> entries) noexcept {
  entries_ = entries.data();
  mask_ = entries.size() - 1;
  step_ = std::uint64_t{entries.size()} << kIndexShift;
  spare_end_ = static_cast<std::uint32_t>(std::min(entries.size(), BufferPool::kMaxPins - kSlots));
  free_ = nullptr;
  for (std::size_t i = entries.size(); i-- != 0;) {
    if (HeldPin& held = entries[i]; is_free(held)) {
      held.next_free = std::exchange(free_, &held);
    }
  }
}

bool PinTable::has_lock_of(BufferId buffer) const noexcept {
  constexpr std::uint64_t kMostSearched = 512;
  return std::any_of(entries_, entries_ + std::min(mask_ + 1, kMostSearched), [&](HeldPin& held) {
    return held.name.buffer() == buffer && held.name.mode() != LockMode::none;
  });
}

}  // namespace bufmap::detail::pool
