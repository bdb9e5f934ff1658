// Dead clients of the proc array. locks.hpp has the protocol.
#include "os/wait.hpp"
#include "procarray/locks.hpp"

namespace bufmap::detail {
namespace {

// A dead client's mark counts until its slot is repaired. The owner is read again, since the mark
// may be that of the slot's next client.
template <class IsMarked>
bool has_dead_mark(const ClientSlots& clients, IsMarked is_marked) {
  for (std::uint32_t slot = 0; slot < clients.count(); ++slot) {
    const Owner& owner = clients.owner(slot);
    const Owner::State seen = owner.state();
    if (seen.is_free() || !(seen.is_adopted() || is_marked(slot))) {
      continue;
    }
    const bool dead = os::is_dead(seen.holder(), &owner);
    const bool found = seen.is_adopted() ? dead || is_marked(slot) : dead && is_marked(slot);
    if (found && owner.state() == seen) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool SharedProcArray::wait_for(LWLock& lock, LockMode mode,
                               Waiter waiter) const noexcept BUFMAP_NO_ANALYSIS {
  // A try after the watch's readings of the clock would mostly win, and skip the lock's back-off.
  Spin(Spin::kBackOff).pause();
  DeathWatch watch(header_.looks);
  if (waiter == Waiter::holding_xid_lock) {
    watch.bar_others();
  }
  while (check() == Status::ok) {
    const Instant patience = watch.deadline() - os::now();
    if (mode == LockMode::shared ? lock.try_lock_shared_for(patience)
                                 : lock.try_lock_for(patience)) {
      return true;
    }
    if ((watch.is_my_turn() || waiter == Waiter::recoverer) &&
        (has_dead_mark(clients(), [&](Slot slot) { return xmin(slot).is_marked(); }) ||
         has_dead_mark(visitors(), [](Slot) { return true; }))) {
      header_.abandoned.store(1, relaxed);
    }
  }
  return false;
}

// Taking both locks proves that no dead process holds either.
template <class Repair>
void SharedProcArray::under_both_locks(Repair repair) const noexcept {
  if (const ExclusiveArrayLock assigning{*this, header_.xid_lock, Waiter::recoverer}) {
    if (const ExclusiveArrayLock changing{*this, header_.lock, Waiter::recoverer}) {
      repair();
    }
  }
}

// A slot that cannot be repaired is freed all the same: nobody joins an abandoned array.
std::size_t SharedProcArray::recover() const noexcept {
  recover_visitors();
  bool was_adopted = false;
  const auto notice = [&](Slot slot, ProcessId /*dead*/) {
    was_adopted = clients().owner(slot).state().is_adopted();
  };
  const auto repair = [&](Slot slot) {
    if (was_adopted) {
      xmin(slot).mark();  // The slot no longer names the dead recoverer, which may hold a lock.
    }
    under_both_locks([&] {
      if (end_group()) {  // The dead client may be in it, and others linked behind.
        wake_group();
      }
      list_before(header_.next_xid.load(relaxed));
      if (entry_numbers_[slot] != 0) {
        unlist(slot);
      }
      next_generation();
      xmin(slot).withdraw();
    });
  };
  return clients().recover(repair, notice);
}

std::size_t SharedProcArray::recover_visitors() const noexcept {
  return visitors().recover([&](Slot) { under_both_locks([] {}); });
}

// Behind a stalled lock every visitor's slot is taken, and those who come later sleep. They have
// looks of their own, because they look for something else than the lock's waiters do.
Result<SharedProcArray::Horizons> SharedProcArray::horizons_for_visitor() const noexcept {
  DeathWatch watch(header_.visitor_looks);
  for (Backoff backoff(Timeout::max()); check() == Status::ok; backoff.sleep()) {
    if (const Result<ClientSlot> visit = visitors().claim([] { return std::size_t{0}; })) {
      return horizons();
    }
    if (watch.is_my_turn()) {
      recover_visitors();
    }
  }
  return Status::client_died;
}

}  // namespace bufmap::detail
