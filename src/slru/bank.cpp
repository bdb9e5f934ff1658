// A bank's changes of state. The header has the invariants that their order keeps.
#include "slru/bank.hpp"

#include <cstddef>
#include <cstring>

namespace bufmap::detail {

void SlruBank::initialize() noexcept {
  for (Atomic<std::uint64_t>& number : pages_) {
    number.store(kNoPage, relaxed);
  }
}

void SlruBank::convert(std::uint32_t valid_ways, std::uint32_t dirty_ways) noexcept {
  static_assert(offsetof(SlruBank, lock_) == 16 && offsetof(SlruBank, pages_) == 128 &&
                offsetof(SlruBank, buffers_) == 192 && offsetof(SlruBank, version_) == 320);
  std::memset(static_cast<void*>(&lock_), 0, sizeof lock_);
  for (std::size_t way = 0; way < kWays; ++way) {
    const State held = (dirty_ways >> way & 1) != 0 ? kValid | kDirty : kValid;
    states_[way].store((valid_ways >> way & 1) != 0 ? held : kEmpty, relaxed);
  }
}

std::size_t SlruBank::victim() const noexcept {
  const std::uint32_t now = clock_.load(relaxed);
  const auto fitness = [&](std::size_t way) -> std::int64_t {
    constexpr std::int64_t kClass = std::int64_t{1} << 32;
    const State seen = state(way);
    // The age is signed, since the clock wraps and a race can set it back.
    const auto age = static_cast<std::int32_t>(now - last_use_[way].load(relaxed));
    return seen == kEmpty        ? kClass
           : (seen & kInIo) != 0 ? age - kClass
           : (seen & kTorn) != 0 ? -2 * kClass
                                 : age;
  };
  std::size_t best = 0;
  std::int64_t best_fitness = fitness(0);
  for (std::size_t way = 1; way < kWays; ++way) {
    if (const std::int64_t each = fitness(way); each > best_fitness) {
      best = way;
      best_fitness = each;
    }
  }
  return best;
}

void SlruBank::set_state(std::size_t way, State to) noexcept {
  states_[way].store(to, release);
  if (const auto bit = static_cast<WaySet>(1U << way); (awaited_ & bit) != 0) {
    awaited_ ^= bit;
    due_ |= bit;
    io_round_.store(io_round_.load(relaxed) + 1, relaxed);
  }
}

void SlruBank::reserve(std::size_t way, ProcessId self) noexcept {
  BUFMAP_ASSERT(state(way) == kEmpty || state(way) == kValid);
  buffers_[way] = {.lsn = 0, .io_owner = self};
  set_state(way, kReading);
  pages_[way].store(kNoPage, release);
}

void SlruBank::assign(std::size_t way, std::uint64_t number) noexcept {
  BUFMAP_ASSERT(is_changing() && state(way) == kReading);
  if (const std::size_t former = find(number); former != kAbsent) {
    BUFMAP_ASSERT(state(former) == kEmpty);
    pages_[former].store(kNoPage, relaxed);
  }
  pages_[way].store(number, release);
  date(way, 1);
}

void SlruBank::begin_write(std::size_t way, ProcessId self) noexcept {
  BUFMAP_ASSERT(state(way) == (kValid | kDirty));
  buffers_[way].io_owner = self;
  set_state(way, kValid | kWriting);
}

void SlruBank::end_write(std::size_t way, bool durable) noexcept {
  BUFMAP_ASSERT((state(way) & (kWriting | kSyncing)) != 0);
  set_state(way, static_cast<State>((state(way) & ~kInIo) | (durable ? 0 : kDirty)));
}

void SlruBank::abandon_io(std::size_t way) noexcept {
  if (state(way) == kReading) {
    set_state(way, kEmpty);
  } else {
    end_write(way, /*durable=*/false);
  }
}

void SlruBank::repair_edit() noexcept {
  if (const std::uint8_t edit = edit_.load(relaxed); edit != 0) {
    const std::size_t way = edit % kWays;
    const auto torn = static_cast<State>((state(way) & kSyncing) | kTorn);
    set_state(way, (edit & kUndoable) != 0 ? kEmpty : torn);
  }
  end_changes();
}

// The mutex orders all stores to io_round_. The futex only closes the gap after the unlock.
void SlruBank::wait_for_io(std::size_t way, ProcessId self) noexcept {
  const State awaited = state(way);
  BUFMAP_ASSERT((awaited & kInIo) != 0);
  const std::uint64_t number = page(way);
  const auto bit = static_cast<WaySet>(1U << way);
  for (DeathWatch watch(io_looks_); state(way) == awaited && page(way) == number;) {
    const std::uint32_t round = io_round_.load(relaxed);
    awaited_ |= bit;
    unlock();
    sleep_on(&io_round_, round, watch.deadline(), bit);
    lock(self);
    if (state(way) == awaited && watch.is_my_turn()) {
      recover_io(self);
    }
  }
}

bool SlruBank::recover_io(ProcessId self) noexcept {
  const auto owner_of = [this](std::size_t way) {
    return (state(way) & kInIo) != 0 ? buffers_[way].io_owner : ProcessId::none;
  };
  bool whole = true;
  for (std::size_t way = 0; way < kWays; ++way) {
    if (const ProcessId owner = owner_of(way); owner != ProcessId::none && owner != self) {
      unlock();
      const bool dead = os::is_dead(owner, this);
      lock(self);
      if (dead && owner_of(way) == owner) {
        abandon_io(way);
      }
    }
  }
  for (std::size_t way = 0; way < kWays; ++way) {
    whole = whole && (state(way) & kTorn) == 0;
  }
  return whole;
}

}  // namespace bufmap::detail
