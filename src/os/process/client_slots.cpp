#include <bufmap/detail/os/client_slots.hpp>

#include "os/wait.hpp"

namespace bufmap::detail {

std::uint32_t ClientSlots::held() const noexcept {
  std::uint32_t held = 0;
  for (std::uint32_t slot = 0; slot < count_; ++slot) {
    held += owner(slot).state().is_free() ? 0U : 1U;
  }
  return held;
}

// Looks at each slot once. It fails with busy if one of them was being recovered.
Result<ClientSlot> ClientSlots::try_claim(ProcessId self) const noexcept {
  std::uint32_t hint = hint_->load(relaxed);
  Status status = Status::too_many_clients;
  for (std::uint32_t step = 0, slot = hint; step < count_; ++step, ++slot) {
    slot = slot < count_ ? slot : 0;
    const Owner::State seen = owner(slot).state();
    if (seen.is_free() && owner(slot).try_claim(self)) {
      hint_->compare_exchange(hint, slot + 1, relaxed, relaxed);
      return ClientSlot(*this, slot);
    }
    status = seen.is_adopted() ? Status::busy : status;
  }
  return status;
}

Result<ClientSlot> ClientSlots::claim(Result<std::size_t> (*recover_dead)(void*),
                                      void* context) const noexcept {
  const ProcessId self = os::current_process(owners_);
  Result<ClientSlot> slot = try_claim(self);
  Instant next_look = kAtOnce;  // If rivals take all the slots that we free, we look again at once.
  for (Backoff backoff(std::chrono::seconds(2)); !slot; slot = try_claim(self)) {
    if (has_passed(next_look)) {
      const Result<std::size_t> recovered = recover_dead(context);
      if (!recovered) {
        return recovered.status();
      }
      next_look = *recovered != 0 ? kAtOnce : os::now() + DeathWatch::kPeriod;
    } else if (slot.status() != Status::busy || !backoff.sleep()) {
      break;
    }
  }
  return slot;
}

void ClientSlots::give_up(std::uint32_t slot) const noexcept {
  BUFMAP_ASSERT(slot < count_);
  if (slot < hint_->load(relaxed)) {
    hint_->store(slot, relaxed);
  }
  owner(slot).give_up();
}

}  // namespace bufmap::detail
