#include "pool/overflow.hpp"

#include <bit>

namespace bufmap::detail::pool {
namespace {

void change_entry(Overflow::Entry& entry, std::uint64_t value) {
  entry.exchange(value, seq_cst);
  fence_after_modify();  // Pairs with the fences in Descriptor::replace() and Descriptor::sleep().
}

}  // namespace

BUFMAP_INLINE void OverflowPins::summarize(int pins, int entries, std::uint32_t turn) noexcept {
  summary_ += static_cast<std::uint64_t>(pins) * Overflow::kPinUnit;
  if (entries != 0) {
    const auto level = std::bit_width(turn);
    const std::uint64_t bit = std::uint64_t{1} << level;
    summary_ = (entries_[level] += entries) != 0 ? summary_ | bit : summary_ & ~bit;
  }
  table_.summary(client_).store(summary_, release);
}

Status OverflowPins::add(BufferId buffer, PinBits bits) noexcept {
  const auto [key, shift] = table_.cell_of(client_, buffer);
  const auto [entry, value, turn] = table_.find(key, summary_);
  const std::uint64_t added = std::uint64_t{bits} << shift;
  if (entry == nullptr) {
    return claim(key, key << 2 * table_.group_ | added);
  }
  if (const PinBits again = static_cast<PinBits>(value >> shift) & bits; again != 0) {
    Repeats::Counts* const counts = repeats_.insert(buffer);
    if (counts == nullptr) {
      return Status::out_of_memory;
    }
    counts->pins += again & kPinBit;
    counts->readers += again / kReadBit;
  }
  summarize((bits & kPinBit) != 0 ? 1 : 0);
  if ((value & added) != added) {
    change_entry(*entry, value | added);
  }
  return Status::ok;
}

Status OverflowPins::claim(std::uint64_t key, std::uint64_t value) noexcept {
  for (std::uint32_t seen = table_.clients_->load(relaxed);
       seen <= client_ &&
       !table_.clients_->compare_exchange(seen, client_ + 1, relaxed, relaxed);) {
  }
  for (std::uint32_t turn = 0; turn < Overflow::kMostProbes; ++turn) {
    if (Overflow::Entry& entry = table_.probe(key, turn); entry.load(relaxed) == 0) {
      summarize(1, 1, turn);
      if (std::uint64_t empty = 0; entry.compare_exchange(empty, value, seq_cst, relaxed)) {
        fence_after_modify();  // Pairs with the fence in Descriptor::replace().
        return Status::ok;
      }
      summarize(-1, -1, turn);
    }
  }
  return Status::too_many_pins;
}

void OverflowPins::remove(BufferId buffer, PinBits bits) noexcept {
  PinBits cleared = bits;
  if (Repeats::Counts* const counts = repeats_.find(buffer)) {
    const PinBits again =
        bits & ((counts->pins != 0 ? kPinBit : 0) | (counts->readers != 0 ? kReadBit : 0));
    counts->pins -= again & kPinBit;
    counts->readers -= again / kReadBit;
    cleared -= again;
  }
  const int pins = (bits & kPinBit) != 0 ? -1 : 0;
  if (cleared == 0) {
    return summarize(pins);
  }
  const auto [key, shift] = table_.cell_of(client_, buffer);
  const auto [entry, value, turn] = table_.find(key, summary_);
  if (entry == nullptr) {
    fatal("the pool's record of a pin is damaged");
  }
  const std::uint64_t rest = value & ~(std::uint64_t{cleared} << shift);
  const bool is_last = rest == key << 2 * table_.group_;
  change_entry(*entry, is_last ? 0 : rest);
  summarize(pins, is_last ? -1 : 0, turn);
}

}  // namespace bufmap::detail::pool
