// A model of what PostgreSQL's buffer manager does to two buffers, for the model checker.
//
// There are three protocols:
//   15        BufferAlloc renames its victim in one step, from the old tag to the new.
//   16 to 18  The victim's tag is cleared, and is set later under a second header lock.
//   19        Unpins and content locks change the state even under the header lock, whose holder
//             so unlocks by compare-and-swap. The clock sweep pins its victim without that lock.
#pragma once

#include <bufmap/detail/os/atomic.hpp>

#include <csignal>
#include <cstdint>

#include "model/checker.hpp"

namespace bufmap::test::model_bufmgr {

using namespace detail;
using uint32 = std::uint32_t;
using uint64 = std::uint64_t;
using Buffer = int;
using BufferTag = Atomic<uint32>;  // Relaxed, since the pin's first comparison races by design.
using BufferAccessStrategy = const void*;

constexpr uint32 BUF_REFCOUNT_ONE = 0x1, BUF_USAGECOUNT_ONE = 0x10, BM_MAX_USAGE_COUNT = 5;
constexpr uint32 BM_VALID = 0x100, BM_LOCKED = 0x200, kCleanupWaiter = 0x400;
constexpr uint32 kPinMask = 0xF, kUsageMask = 0xF0;
constexpr uint64 kContentLock = uint64{1} << 40;
constexpr uint32 kNoPage = 0, kWanted = 1, kOther = 2, kPages = 3;
constexpr uint32 kIdle = BM_VALID + BUF_USAGECOUNT_ONE;
constexpr int BLCKSZ = 8192, CurrentResourceOwner = 0, WAIT_EVENT_SPIN_DELAY = 0;

struct PrivateRefCountEntry {
  int refcount = 0;
};

struct BufferDesc {
  BufferDesc(uint64 first_state, uint32 first_page)
      : state(first_state), tag(first_page), page(first_page) {}

  Atomic<uint64> state;
  BufferTag tag;
  model::Plain<uint32> page;
  Atomic<uint32> waiter_woken{0};
};

// The table is linearizable, which its own models check. So an entry is one word: its id plus one.
struct Shared {
  BufferDesc buffers[2];
  Atomic<uint32> entries[kPages] = {};
};

inline int major_version;
inline Shared* shared;
inline bool has_own_pin;  // Every backend has a pin already, on whichever buffer it asks about.
inline uint64 stray_pins, waits_for_owner;

inline uint64 pins_in(uint64 state) { return state & kPinMask; }

// What the patch calls

inline bool unlikely(bool condition) { return condition; }
inline void VALGRIND_MAKE_MEM_DEFINED(const void*, int) {}
inline void ReservePrivateRefCountEntry() {}
inline void ResourceOwnerRememberBuffer(int, Buffer) {}
inline uint64 BUF_STATE_GET_REFCOUNT(uint64 state) { return pins_in(state); }
inline void ResourceOwnerEnlarge(int) {}
inline void ResourceOwnerEnlargeBuffers(int) {}
inline void pgstat_report_wait_start(int) {}
inline void pgstat_report_wait_end() {}
inline BufferDesc* GetBufferDescriptor(int id) { return &shared->buffers[id]; }
inline uint32 BUF_STATE_GET_USAGECOUNT(uint64 state) {
  return (state & kUsageMask) / BUF_USAGECOUNT_ONE;
}
inline void PinBuffer(BufferDesc*, BufferAccessStrategy, bool = false) {}
inline void TrackNewBufferPin(Buffer) {}
inline void pg_read_barrier() { fence(acquire); }
inline uint64 pg_atomic_read_u64(const Atomic<uint64>* word) { return word->load(relaxed); }

inline uint32 pg_atomic_read_u32(const Atomic<uint64>* word) {
  return static_cast<uint32>(word->load(relaxed));
}

inline bool pg_atomic_compare_exchange_u64(Atomic<uint64>* word, uint64* expected, uint64 desired) {
  return word->compare_exchange(*expected, desired, seq_cst, seq_cst);
}

inline bool pg_atomic_compare_exchange_u32(Atomic<uint64>* word, uint32* expected, uint32 desired) {
  uint64 seen = *expected;
  const bool swapped = pg_atomic_compare_exchange_u64(word, &seen, desired);
  *expected = static_cast<uint32>(seen);
  return swapped;
}

inline bool BUFFERTAGS_EQUAL(const BufferTag& a, const BufferTag& b) {
  return a.load(relaxed) == b.load(relaxed);
}

inline bool BufferTagsEqual(const BufferTag* a, const BufferTag* b) {
  return BUFFERTAGS_EQUAL(*a, *b);
}

inline Buffer BufferDescriptorGetBuffer(const BufferDesc* desc) {
  return static_cast<Buffer>(desc - shared->buffers) + 1;
}

inline PrivateRefCountEntry* NewPrivateRefCountEntry(Buffer) {
  static PrivateRefCountEntry entry;
  return &entry;
}

inline PrivateRefCountEntry* GetPrivateRefCountEntry(Buffer buffer, bool) {
  return has_own_pin ? NewPrivateRefCountEntry(buffer) : nullptr;
}

// The tag that the table is given is the caller's own, so nothing races with this load.
inline Atomic<uint32>& entry_of(const BufferTag* tag) {
  return shared->entries[tag->load(relaxed)];
}

inline int BufmapGuessBuffer(const BufferTag* tag) {
  return static_cast<int>(entry_of(tag).load(relaxed)) - 1;
}

inline void BufmapGuessedWrong(const BufferTag*) {}

inline int BufTableLookup(const BufferTag* tag, uint32) {
  return static_cast<int>(entry_of(tag).load(acquire)) - 1;
}

inline int BufTableInsert(const BufferTag* tag, uint32, int id) {
  uint32 seen = 0;
  entry_of(tag).compare_exchange(seen, static_cast<uint32>(id) + 1, acq_rel, acquire);
  return static_cast<int>(seen) - 1;
}

inline void BufTableDelete(const BufferTag* tag, uint32) {
  model::require(entry_of(tag).exchange(0, acq_rel) != 0, "an entry was erased twice");
}

inline void pg_spin_delay() {
  ++waits_for_owner;
  os::pause();
}

inline void pg_usleep(long) { os::pause(); }

inline uint64 wait_for_header(BufferDesc* desc) {
  uint64 state = 0;
  while (((state = desc->state.load(relaxed)) & BM_LOCKED) != 0) {
    os::pause();
  }
  return state;
}

// Returns the state that it replaced.
template <class Change>
uint64 update_unlocked(BufferDesc& desc, Change change) {
  uint64 state = 0;
  do {
    state = wait_for_header(&desc);
  } while (!pg_atomic_compare_exchange_u64(&desc.state, &state, change(state)));
  return state;
}

inline void drop_pin(BufferDesc& desc) {
  const uint64 before = major_version >= 19
                            ? desc.state.fetch_sub(BUF_REFCOUNT_ONE, seq_cst)
                            : update_unlocked(desc, [](uint64 state) { return state - 1; });
  if ((before & kCleanupWaiter) != 0) {
    desc.waiter_woken.store(1, release);
  }
}

inline void UnpinBuffer(BufferDesc* desc, bool = true) {
  ++stray_pins;
  drop_pin(*desc);
}

inline uint64 lock_header(BufferDesc& desc) {
  return update_unlocked(desc, [](uint64 state) { return state | BM_LOCKED; });
}

inline uint64 take_header_lock(BufferDesc* desc) { return lock_header(*desc) | BM_LOCKED; }

#include "postgres/each_version.hpp"

// The server's own steps

// `state` is what lock_header returned. Returns the state that it replaced.
inline uint64 unlock_header(BufferDesc& desc, uint64 state, uint64 set = 0, uint64 clear = 0) {
  if (major_version < 19) {  // A plain store, which would wipe out a swap made under the lock.
    desc.state.store((state & ~clear) | set, release);
    return state;
  }
  uint64 seen = state | BM_LOCKED;
  while (!pg_atomic_compare_exchange_u64(&desc.state, &seen, (seen & ~(clear | BM_LOCKED)) | set)) {
  }
  model::require(pins_in(seen) <= pins_in(state), "a pin was added under the header lock");
  return seen;
}

// Gives the buffer a new tag, or none, if it has just `own_pins`.
inline bool try_to_retag(BufferDesc& desc, uint64 own_pins, uint32 page) {
  const uint64 state = lock_header(desc);
  if (pins_in(state) != own_pins) {
    unlock_header(desc, state);
    return false;
  }
  desc.tag.store(page, relaxed);
  unlock_header(desc, state, page == kNoPage ? 0 : BUF_USAGECOUNT_ONE, BM_VALID | kUsageMask);
  return true;
}

inline void finish_read(BufferDesc& desc, uint32 page) {
  desc.page.write(page);
  unlock_header(desc, lock_header(desc), BM_VALID);
}

}  // namespace bufmap::test::model_bufmgr
