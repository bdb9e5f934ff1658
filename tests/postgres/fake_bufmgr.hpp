// A stand-in for what the patch uses of bufmgr.c: one buffer, seen by one backend. A test plays
// the other backends, in hooks that run where they could interleave. It has every version's
// functions, and each one checks that the version under test has it.
#pragma once

#include <gtest/gtest.h>

#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

namespace fake_bufmgr {

using uint32 = std::uint32_t;
using uint64 = std::uint64_t;
using Buffer = int;
using BufferTag = int;
using BufferAccessStrategy = const char*;

// Decimal fields, so that a state reads easily in a failure.
constexpr uint32 BUF_REFCOUNT_ONE = 1, BUF_USAGECOUNT_ONE = 100, BM_MAX_USAGE_COUNT = 5;
constexpr uint32 BM_VALID = 1U << 20, BM_LOCKED = 1U << 21;
constexpr uint64 kContentLock = uint64{1} << 40;  // Only 19 has it in the state.
constexpr int BLCKSZ = 8192, CurrentResourceOwner = 0, WAIT_EVENT_SPIN_DELAY = 1, kBufferId = 6;

struct BufferDesc {
  BufferTag tag;
  uint64 state;
};

struct PrivateRefCountEntry {
  int refcount;
};

struct World {
  int major = 0;
  BufferDesc desc{};
  int guess = kBufferId, wrong_guesses = 0;
  int entry = kBufferId;  // The table's exact answer.
  std::optional<PrivateRefCountEntry> own_pins;
  bool room_for_a_pin = false;  // A private entry is reserved.
  bool owner_enlarged = false;
  bool holds_header_lock = false;
  int pins_remembered = 0;
  int swaps = 0;  // The successful ones.
  int unpins = 0;
  int header_waits = 0;
  int searches = 0;  // Of the private entries.
  int spins = 0, sleeps = 0, wait_event = 0;
  std::function<void()> while_asleep;
  std::function<void()> after_new_entry;
  std::function<void()> before_swap;  // Runs once.
  std::function<void()> while_header_locked;
};

inline World world;

inline bool unlikely(bool condition) { return condition; }
inline void pg_read_barrier() {}
inline void VALGRIND_MAKE_MEM_DEFINED(const void*, int) {}
inline uint32 BUF_STATE_GET_REFCOUNT(uint64 state) { return state % BM_VALID % 100; }
inline uint32 BUF_STATE_GET_USAGECOUNT(uint64 state) { return state % BM_VALID / 100; }
inline int BufmapGuessBuffer(const BufferTag*) { return world.guess; }
inline void BufmapGuessedWrong(const BufferTag*) { ++world.wrong_guesses; }
inline Buffer BufferDescriptorGetBuffer(const BufferDesc*) { return kBufferId + 1; }
inline void pgstat_report_wait_start(int event) { world.wait_event = event; }
inline void pgstat_report_wait_end() { world.wait_event = 0; }

inline void outside_spinlock() {
  EXPECT_FALSE(world.holds_header_lock) << "this may raise an error, or take long";
}

inline int BufTableLookup(const BufferTag*, uint32) {
  outside_spinlock();
  return world.entry;
}

inline int BufTableInsert(const BufferTag*, uint32, int id) {
  outside_spinlock();
  return world.entry >= 0 ? world.entry : std::exchange(world.entry, id);
}

inline void pg_spin_delay() {
  outside_spinlock();
  ++world.spins;
}

inline void pg_usleep(long) {
  outside_spinlock();
  EXPECT_EQ(world.wait_event, WAIT_EVENT_SPIN_DELAY);
  ++world.sleeps;
  world.while_asleep();
}

inline void only_in(int first, int last) {
  EXPECT_TRUE(first <= world.major && world.major <= last)
      << world.major << " has no such function";
}

inline void ResourceOwnerEnlargeBuffers(int) {
  only_in(15, 16);
  outside_spinlock();
  world.owner_enlarged = true;
}

inline void ResourceOwnerEnlarge(int) {
  only_in(17, 19);
  outside_spinlock();
  world.owner_enlarged = true;
}

inline uint64 take_header_lock(BufferDesc* desc) {
  EXPECT_FALSE(std::exchange(world.holds_header_lock, true));
  return desc->state |= BM_LOCKED;
}

inline bool BUFFERTAGS_EQUAL(BufferTag a, BufferTag b) {
  only_in(15, 15);
  return a == b;
}

inline bool BufferTagsEqual(const BufferTag* a, const BufferTag* b) {
  only_in(16, 19);
  return *a == *b;
}

inline uint32 pg_atomic_read_u32(const uint64* word) {
  only_in(15, 18);
  return static_cast<uint32>(*word);
}

inline uint64 pg_atomic_read_u64(const uint64* word) {
  only_in(19, 19);
  return *word;
}

inline BufferDesc* GetBufferDescriptor(int id) {
  EXPECT_EQ(id, kBufferId);
  return &world.desc;
}

template <class State>
bool swap_state(uint64* word, State* expected, State desired) {
  EXPECT_EQ((*expected & BM_LOCKED) != 0, world.holds_header_lock)
      << "no pin may be added under another's header lock";
  EXPECT_TRUE(world.room_for_a_pin) << "reserving may fail, and would then leak this pin";
  if (world.before_swap) {
    std::exchange(world.before_swap, nullptr)();
  }
  if (*word != *expected) {
    *expected = static_cast<State>(*word);
    return false;
  }
  *word = desired;
  world.holds_header_lock = (desired & BM_LOCKED) != 0;
  ++world.swaps;
  return true;
}

constexpr auto pg_atomic_compare_exchange_u32 = swap_state<uint32>;
constexpr auto pg_atomic_compare_exchange_u64 = swap_state<uint64>;

inline uint64 wait_for_header(BufferDesc* desc) {
  ++world.header_waits;
  if (world.while_header_locked) {
    world.while_header_locked();
  }
  return desc->state &= ~uint64{BM_LOCKED};
}

inline PrivateRefCountEntry* GetPrivateRefCountEntry(Buffer buffer, bool move) {
  EXPECT_EQ(buffer, kBufferId + 1);
  ++world.searches;
  if (!world.own_pins) {
    return nullptr;
  }
  world.room_for_a_pin &= !move;
  return &*world.own_pins;
}

inline void ReservePrivateRefCountEntry() {
  outside_spinlock();
  world.room_for_a_pin = true;
}

inline PrivateRefCountEntry* NewPrivateRefCountEntry(Buffer) {
  EXPECT_TRUE(std::exchange(world.room_for_a_pin, false));
  EXPECT_FALSE(world.own_pins);
  return &world.own_pins.emplace();
}

inline void ResourceOwnerRememberBuffer(int, Buffer) {
  outside_spinlock();
  ++world.pins_remembered;
  if (world.after_new_entry) {
    world.after_new_entry();
  }
}

inline void TrackNewBufferPin(Buffer buffer) {
  only_in(19, 19);
  NewPrivateRefCountEntry(buffer)->refcount = 1;
  ResourceOwnerRememberBuffer(CurrentResourceOwner, buffer);
}

// The patch leaves only repeated pins to this.
inline void PinBuffer(BufferDesc*, BufferAccessStrategy, std::optional<bool> skip_if_invalid = {}) {
  EXPECT_EQ(skip_if_invalid.has_value(), world.major >= 19);
  EXPECT_TRUE(world.room_for_a_pin || world.major < 17);
  ++world.own_pins.value().refcount;
  ++world.pins_remembered;
}

inline void UnpinBuffer(BufferDesc* desc, std::optional<bool> tell_owner = {}) {
  EXPECT_EQ(tell_owner.has_value(), world.major == 15);
  ++world.unpins;
  world.pins_remembered -= tell_owner.value_or(true) ? 1 : 0;
  if (--world.own_pins.value().refcount == 0) {
    world.own_pins.reset();
    world.room_for_a_pin = true;
    desc->state -= BUF_REFCOUNT_ONE;
  }
}

#include "postgres/each_version.hpp"

constexpr BufferTag kWanted = 1, kOther = 2, kCleared = -1;

constexpr uint64 valid(uint64 pins, uint64 usage) {
  return BM_VALID + pins * BUF_REFCOUNT_ONE + usage * BUF_USAGECOUNT_ONE;
}

}  // namespace fake_bufmgr
