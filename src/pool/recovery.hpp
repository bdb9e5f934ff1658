// Taking back what a dead client held. Every pin, claim, write and lock names its client, so the
// recoverer adopts the slot, and ends each in the dead client's name as that one would have.
//
//   a pin in any place, or kWriter with a stable version   is released
//   a write                                                has failed, so the page is dirty
//   a claim, on a buffer with a whole page                 is given up
//   a claim on any other buffer                            frees it, and ends its mapping
//   a committed move                                       is finished
//   a queued read                                          has failed, or leaves orphans
//
// reads.hpp explains orphans. Each repair can be repeated, so a recoverer may die too. A client
// that died with holds cannot be repaired: see client_record.hpp. Only its pins are released, and
// the pool is abandoned.
//
// It makes up to three passes over the descriptors for each dead client, and waits for nobody.
#pragma once

#include "pool/holders.hpp"
#include "pool/shared.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Repair {
 public:
  Repair(const Shared<Design>& pool, std::uint32_t slot) noexcept : pool_(pool), slot_(slot) {
    map_.repair();
  }
  Repair(const Repair&) = delete;
  ~Repair() { map_.leave(); }

  void release_pins() const noexcept;
  void undo_work() noexcept;

 private:
  void end_claim(BufferId buffer) noexcept;
  void end_resize() noexcept;

  const Shared<Design>& pool_;
  std::uint32_t slot_;
  Signature dead_{slot_};
  typename Design::MapClient map_{pool_.map, slot_};
  Replacement replacement_{pool_, pool_.records[slot_]};
};

template <class Design>
void Repair<Design>::release_pins() const noexcept {
  std::ranges::for_each(slots_of(pool_.clients, slot_), HazardSlots::clear);
  pool_.overflow.forget(slot_);
  fence(seq_cst);  // Pairs with the fence in Descriptor::sleep().
  for (BufferId buffer = 0; buffer < pool_.buffers; ++buffer) {
    Descriptor& descriptor = pool_.descriptor(buffer);
    if ((descriptor.state() & kUnwritten) != 0) {
      pool_.dirty.add(buffer);  // See dirty_set.hpp's invariant 3.
    }
    for (unsigned seat = 0; seat < kSeats; ++seat) {
      if (descriptor.seat(seat) >> 1 == dead_.id) {
        descriptor.set_seat(seat, 0);
      }
    }
    descriptor.wake_drainers();
  }
  pool_.records[slot_].cleanup_buffer.store(0, relaxed);
}

template <class Design>
void Repair<Design>::undo_work() noexcept {
  Control& control = *pool_.control;
  const bool moved = control.moves.lock.is_held_by(dead_);
  const bool reserved = control.reservation.is_held_by(dead_);
  if (moved) {
    control.moves.finish(pool_, map_);
  }
  bool has_orphans = false;
  for (BufferId buffer = 0; buffer < pool_.buffers; ++buffer) {
    Descriptor& descriptor = pool_.descriptor(buffer);
    if ((descriptor.state() & (kClaimer | kWriting)) == (dead_.claimer | kWriting)) {
      end_write(descriptor, pool_.io[buffer], false);
    }
    if ((descriptor.state() & (kExclusion | kValid | kQueued | kDirty)) == dead_.writer) {
      pool_.io[buffer].reader().store(0, relaxed);
    }
    const auto may_be_filled = [&] { return pool_.io[buffer].reader().load(relaxed) != 0; };
    if ((descriptor.state() & kExclusion) == dead_.writer && !may_be_filled()) {
      descriptor.claim_read_ahead(dead_);
    }
    if ((descriptor.state() & kClaimer) == dead_.claimer) {
      end_claim(buffer);
    }
    // The kernel may go on filling the buffers of a queued read, so they stay pinned, by nobody.
    if (const Word seen = descriptor.state(); (seen & kExclusion) == dead_.writer) {
      const Word filter = (seen & kSlotted) != 0 ? kFilter : 0;  // It may have taken a reader's.
      descriptor.change(~(kExclusion | kQueued),
                        (seen & kQueued) != 0 && may_be_filled() ? kWriter | kQueued : filter);
      replacement_.freed(buffer);
    }
    has_orphans |= is_orphan(descriptor.state());
    if (reserved) {
      descriptor.end_reservation();
    }
    if ((descriptor.state() & kStarving) != 0) {
      descriptor.change(~kStarving);
    }
  }
  if (has_orphans) {
    control.reading_ahead.count_orphans(pool_);
  }
  control.reading_ahead.forget(pool_, pool_.records[slot_]);
  if (moved) {
    control.moves.end();
  }
  if (control.resizing.is_held_by(dead_)) {
    end_resize();
  }
  for (SignedLock* lock : {&control.reservation, &control.resizing, &control.cleanups,
                           &control.io.ranges.mutex, &control.io.syncs.lock}) {
    if (lock->is_held_by(dead_)) {
      lock->unlock();
    }
  }
}

template <class Design>
void Repair<Design>::end_claim(BufferId buffer) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  // If the dead client closed a pinned page, its holder may be changing it, or have just done so.
  const std::uint64_t version = descriptor.version();
  const Word seen = descriptor.state();
  const bool has_other_writer =
      (seen & (kWriter | kQueued)) == kWriter && (seen & kExclusion) != dead_.writer;
  if ((seen & kValid) != 0 || Descriptor::is_stable(version) || has_other_writer ||
      descriptor.version() != version) {
    return descriptor.end_claim(~Word{0}, kValid);
  }
  // A tag that is half written is not mapped to this buffer.
  if (const Key key = descriptor.key(); map_.lookup(key, pool_.hash(key)) == buffer) {
    pool_.hints.remove(Position(key.tag()), buffer);
    map_.erase(key, pool_.hash(key));
  }
  forget_writes(pool_.io[buffer], pool_.control->io.syncs);
  if ((seen & kQueued) == 0) {  // A page that was being forgotten may have had a failed write.
    pool_.io[buffer].oldest_in_write.store(0, relaxed);
  }
  descriptor.end_claim(kExclusion | kQueued, 0);
  replacement_.freed(buffer);
}

// Buffers retire from the top down and return from the bottom up, so the size is where that ended.
template <class Design>
void Repair<Design>::end_resize() noexcept {
  const auto has_retired = [&](BufferId buffer) {
    return (pool_.descriptor(buffer).state() & (kValid | kInUse)) == kRetired;
  };
  BufferId active = pool_.buffers;
  while (active > pool_.active() && has_retired(active - 1)) {
    --active;
  }
  for (BufferId buffer = pool_.active(); buffer < active; ++buffer) {
    pool_.descriptor(buffer).change(~kRetired);
    replacement_.freed(buffer);
  }
  pool_.set_active(active);
}

// An exclusive lock is a hold too, and is counted only if no slot names it.
template <class Design>
bool has_holds(const Shared<Design>& pool, std::uint32_t slot) noexcept {
  std::uint64_t names = 0;
#pragma GCC unroll 16
  for (const Slot& pin : slots_of(pool.clients, slot)) {
    names |= HazardSlots::read(pin);
  }
  return (names & PinName::kind(kNowhere, LockMode::exclusive)) != 0 ||
         pool.records[slot].holds.get() != 0;
}

// Frees the slots of dead clients, and returns how many.
template <class Design>
std::size_t recover_clients(const Shared<Design>& pool) noexcept {
  const auto repair = [&](std::uint32_t slot) {
    Repair dead(pool, slot);
    dead.release_pins();
    // In an abandoned pool, an earlier holder of the slot may have signed a half-changed page.
    if (!pool.is_abandoned()) {
      dead.undo_work();
    }
    pool.records[slot].holds.reset();
  };
  // It is recorded ahead of the adoption: after that, a second recoverer would take the slot for a
  // live client's.
  const auto notice = [&](std::uint32_t slot, ProcessId dead) {
    if (has_holds(pool, slot) && pool.clients.owner(slot).holder() == dead) {
      pool.header->abandoned.store(1, relaxed);
      fence(release);  // Pairs with the acquires in Counter::get() and Owner::holder().
    }
  };
  return pool.clients.recover(repair, notice);
}

template <class Design>
Result<std::size_t> recover(const Shared<Design>& pool) noexcept {
  const std::size_t count = recover_clients(pool);
  return pool.is_abandoned() ? Result<std::size_t>(Status::client_died) : count;
}

// For a caller whom a pin has defeated with `failure`. The pin may be a dead client's, so if any is
// recovered the result is Status::ok, and the caller tries again.
template <class Design>
Status recover_after(const Shared<Design>& pool, Status failure) noexcept {
  const Result<std::size_t> recovered = recover(pool);
  return recovered && *recovered == 0 ? failure : recovered.status();
}

// The same for one that found every buffer pinned, or the overflow full. Hundreds may, so only the
// first in each period of the clock looks. Clocks that differ cost only more looks.
template <class Design>
Status recover_when_full(const Shared<Design>& pool, Status failure) noexcept {
  const auto period = static_cast<std::uint32_t>(os::now() / DeathWatch::kPeriod) + 1;
  if (pool.control->last_full_look.exchange(period, relaxed) != period) {
    return recover_after(pool, failure);
  }
  return pool.is_abandoned() ? Status::client_died : failure;
}

// Clients without holds cost it no system call.
template <class Design>
void recover_if_a_holder_died(const Shared<Design>& pool) noexcept {
  const ProcessId self = os::current_process(pool.header);
  for (std::uint32_t slot = 0; slot < pool.clients.count(); ++slot) {
    const ProcessId holder = has_holds(pool, slot) ? pool.clients.owner(slot).holder() : self;
    if (holder != self && holder != ProcessId::none && os::is_dead(holder, pool.header)) {
      static_cast<void>(recover(pool));
      return;
    }
  }
}

}  // namespace bufmap::detail::pool
