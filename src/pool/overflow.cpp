#include "pool/overflow.hpp"

#include <bit>

namespace bufmap::detail::pool {

[[gnu::noinline]] Status OverflowPins::add(BufferId buffer, PinBits bits) noexcept {
  return try_repeat(repeats_.find(buffer), 1, bits) ? Status::ok : add_to_entry(buffer, bits);
}

[[gnu::noinline]] Status OverflowPins::add_to_entry(BufferId buffer, PinBits bits) noexcept {
  const auto [key, shift] = table_.cell_of(first_key_, buffer);
  const Overflow::Found found = table_.find(key, summary_);
  const std::uint64_t added = std::uint64_t{bits} << shift;
  if (found.entry == nullptr) {
    return claim(key, added);
  }
  const PinBits again = static_cast<PinBits>(found.value >> shift) & bits;
  if (again != 0) {
    Repeats::Counts* const counts = repeats_.insert(buffer);
    if (counts == nullptr) {
      return Status::out_of_memory;
    }
    count_repeats(*counts, 1, again);
  }
  again == bits ? summarize(1, bits) : static_cast<void>(try_set(found, added, bits));
  return Status::ok;
}

Status OverflowPins::claim(std::uint64_t key, std::uint64_t added) noexcept {
  for (std::uint32_t seen = table_.clients_->load(relaxed);
       seen <= client_ &&
       !table_.clients_->compare_exchange(seen, client_ + 1, relaxed, relaxed);) {
  }
  summary_ &= ~kIsNew;
  for (std::uint32_t turn = 0; turn < Overflow::kMostProbes; ++turn) {
    if (Overflow::Entry& entry = table_.probe(key, turn);
        entry.load(relaxed) == 0 && try_set({&entry, 0, turn}, key | added, kPinBit)) {
      return Status::ok;
    }
  }
  return Status::too_many_pins;
}

[[gnu::noinline]] void OverflowPins::remove(BufferId buffer, PinBits bits) noexcept {
  Repeats::Counts* const counts = repeats_.find(buffer);
  const PinBits again = repeated_bits(counts) & bits;
  if (again != 0) {
    count_repeats(*counts, -1, again);
  }
  again == bits ? summarize(-1, bits) : remove_from_entry(buffer, bits - again, bits);
}

[[gnu::noinline]] void OverflowPins::remove_from_entry(BufferId buffer, PinBits cleared,
                                                       PinBits bits) noexcept {
  const auto [key, shift] = table_.cell_of(first_key_, buffer);
  const Overflow::Found found = table_.find(key, summary_);
  if (found.entry == nullptr) {
    fatal("the pool's record of a pin is damaged");
  }
  clear(*found.entry, found.turn, std::uint64_t{cleared} << shift, bits);
}

}  // namespace bufmap::detail::pool
