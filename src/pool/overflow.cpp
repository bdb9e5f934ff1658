#include "pool/overflow.hpp"

namespace bufmap::detail::pool {

[[gnu::noinline]] OverflowPins::Hint OverflowPins::look_up(BufferId buffer) const noexcept {
  const auto [key, shift] = table_.cell_of(first_key_, buffer);
  const Overflow::Found found = table_.find(key, summary_);
  if (found.entry == nullptr) {
    fatal("the pool's record of a pin is damaged");
  }
  return hint_of({found.entry, shift, found.level});
}

[[gnu::noinline]] OverflowPins::Added OverflowPins::add_elsewhere(BufferId buffer,
                                                                  PinBits bits) noexcept {
  const auto [key, shift] = table_.cell_of(first_key_, buffer);
  if (const Overflow::Found found = table_.find(key, summary_); found.entry != nullptr) {
    const Bits at{found.entry, shift, found.level};
    return {add_to_entry(at, found.value, buffer, bits), hint_of(at)};
  }
  for (std::uint32_t seen = table_.clients_->load(relaxed);
       seen <= client_ &&
       !table_.clients_->compare_exchange(seen, client_ + 1, relaxed, relaxed);) {
  }
  summary_ &= ~kIsNew;
  for (std::uint32_t turn = 0; turn < Overflow::kMostProbes; ++turn) {
    Overflow::Entry& entry = table_.probe(key, turn);
    if (entry.load(relaxed) != 0) {
      continue;
    }
    // An earlier turn may have met the same entry while it was taken, and a search will end there.
    std::uint32_t first = 0;
    while (&table_.probe(key, first) != &entry) {
      ++first;
    }
    if (const Bits at{&entry, shift, Overflow::level_of(first)}; try_claim(at, key, bits)) {
      return {Status::ok, hint_of(at)};
    }
  }
  return {Status::too_many_pins, 0};
}

}  // namespace bufmap::detail::pool
