// A stand-in for what bufmap_clock.h uses of freelist.c. It also runs under the model checker.
#pragma once

#include <bufmap/detail/os/atomic.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>

namespace bufmap::test::fake_freelist {

using namespace detail;
using uint32 = std::uint32_t;
using int32 = std::int32_t;
using Datum = void*;

// A backend reads this without the spinlock.
struct Passes {
  void operator++(int) { count.store(count.load(relaxed) + 1, relaxed); }
  Atomic<uint32> count{0};
};

struct Strategy {
  Atomic<uint32> buffer_strategy_lock{0}, nextVictimBuffer{0}, numBufferAllocs{0};
  Passes completePasses;
  std::uint64_t writes = 0;  // Of the hand and of the allocations, which share a line.
  std::map<Datum, void (*)(int, Datum)> at_exit;
};

inline int NBuffers;
inline Strategy* StrategyControl;

inline void Assert(bool holds) { EXPECT_TRUE(holds); }
inline uint32 Min(uint32 a, uint32 b) { return std::min(a, b); }
inline uint32 Max(uint32 a, uint32 b) { return std::max(a, b); }
inline Datum PointerGetDatum(void* pointer) { return pointer; }
inline void* DatumGetPointer(Datum datum) { return datum; }
inline uint32 INT_ACCESS_ONCE(const Passes& passes) { return passes.count.load(relaxed); }
inline void SpinLockRelease(Atomic<uint32>* lock) { lock->store(0, release); }

inline void SpinLockAcquire(Atomic<uint32>* lock) {
  while (lock->exchange(1, acquire) != 0) {
    os::pause();
  }
}

inline void on_shmem_exit(void (*callback)(int, Datum), Datum argument) {
  EXPECT_TRUE(StrategyControl->at_exit.emplace(argument, callback).second) << "it has few slots";
}

inline uint32 pg_atomic_fetch_add_u32(Atomic<uint32>* word, int32 amount) {
  ++StrategyControl->writes;
  return word->fetch_add(static_cast<uint32>(amount), seq_cst);
}

inline void pg_atomic_fetch_sub_u32(Atomic<uint32>* word, int32 amount) {
  pg_atomic_fetch_add_u32(word, -amount);
}

#define pg_noinline inline
#include "postgres/bufmap_clock.h"

// What the background writer works out from StrategySyncStart.
inline uint32 positions_taken() {
  SpinLockAcquire(&StrategyControl->buffer_strategy_lock);
  const uint32 hand = StrategyControl->nextVictimBuffer.load(relaxed);
  const uint32 passes = StrategyControl->completePasses.count.load(relaxed);
  SpinLockRelease(&StrategyControl->buffer_strategy_lock);
  return passes * static_cast<uint32>(NBuffers) + hand;
}

}  // namespace bufmap::test::fake_freelist
