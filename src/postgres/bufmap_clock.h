/* Moves the clock hand by a run of positions at a time, in PostgreSQL 15 to 19. This file is
 * included by freelist.c in place of its ClockSweepTick.
 *
 * A backend takes a run with one atomic addition, and sweeps it in private. A run reserves no
 * buffer, so the next pass visits its positions whether or not the backend has.
 *
 * Invariants
 *  1. Each position of each pass goes to exactly one backend.
 *  2. Under the strategy's spinlock, completePasses * NBuffers + nextVictimBuffer is the number of
 *     positions taken, as StrategySyncStart expects. Each run that ends a pass moves that one pass
 *     from the hand to the count.
 *  3. A run is one position, or at most an eighth of the backend's streak: what it has swept while
 *     keeping up with the hand. So a backend that exits or goes idle leaves little unswept.
 *  4. A backend that falls an eighth of a pass behind halves its streak. So with few buffers or
 *     many backends the runs shrink to one position, and the sweep keeps the server's own order.
 *  5. The background writer has been told of all but a run's length of a backend's allocations,
 *     and of all of them once it exits.
 *
 * Progress: wait-free, but for the spinlock once in a pass.
 */
#ifndef BUFMAP_CLOCK_H
#define BUFMAP_CLOCK_H

enum { BUFMAP_LONGEST_RUN = 64, BUFMAP_STREAK_PER_POSITION = 8, BUFMAP_LAGS_PER_PASS = 8 };

/* One backend's part in the sweep. It starts as zeros. */
struct BufmapSweep {
  uint32 next, left; /* What remains of the run. */
  uint32 length;     /* The run's whole length. */
  uint32 taken_at;   /* The positions taken by all before this run, modulo 2^32. */
  uint32 streak;
  uint32 unreported; /* Allocations. */
  bool reports_at_exit;
};

#ifndef __cplusplus /* The tests have their own. */
#include "storage/ipc.h"

static struct BufmapSweep BufmapOwnSweep;
#endif

static inline void BufmapReportAllocations(struct BufmapSweep* sweep) {
  if (sweep->unreported > 0) {
    pg_atomic_fetch_add_u32(&StrategyControl->numBufferAllocs, (int32)sweep->unreported);
    sweep->unreported = 0;
  }
}

static void BufmapReportAtExit(int code, Datum sweep) {
  (void)code;
  BufmapReportAllocations((struct BufmapSweep*)DatumGetPointer(sweep));
}

/* The count shares the hand's cache line, so it is written with each run. Buffers from the free
 * list use up no run, and need this limit. */
static inline void BufmapCountAllocation(struct BufmapSweep* sweep) {
  if (++sweep->unreported >= sweep->length) {
    BufmapReportAllocations(sweep);
  }
}

static pg_noinline void BufmapTakeRun(struct BufmapSweep* sweep) {
  const uint32 buffers = (uint32)NBuffers;
  const uint32 length = Max(sweep->streak / BUFMAP_STREAK_PER_POSITION, 1U);
  uint32 hand, taken_at;

  Assert(length <= buffers); /* Invariant 4 stops the streak well short of that. */
  if (length > 1 && !sweep->reports_at_exit) {
    on_shmem_exit(BufmapReportAtExit, PointerGetDatum(sweep));
    sweep->reports_at_exit = true;
  }
  BufmapReportAllocations(sweep);
  hand = pg_atomic_fetch_add_u32(&StrategyControl->nextVictimBuffer, (int32)length);
  sweep->next = hand % buffers;
  sweep->left = sweep->length = length;

  /* Without the spinlock this may be a pass out, which only shortens the next run. */
  taken_at = (uint32)INT_ACCESS_ONCE(StrategyControl->completePasses) * buffers + hand;
  if (taken_at - sweep->taken_at > buffers / BUFMAP_LAGS_PER_PASS) {
    sweep->streak /= 2;
  } else {
    sweep->streak =
        Min(sweep->streak + length, (uint32)BUFMAP_LONGEST_RUN * BUFMAP_STREAK_PER_POSITION);
  }
  sweep->taken_at = taken_at;

  if (sweep->next + length >= buffers) {
    SpinLockAcquire(&StrategyControl->buffer_strategy_lock);
    pg_atomic_fetch_sub_u32(&StrategyControl->nextVictimBuffer, NBuffers);
    StrategyControl->completePasses++;
    SpinLockRelease(&StrategyControl->buffer_strategy_lock);
  }
}

/* Returns the next buffer that this backend is to consider. */
static inline uint32 BufmapSweepTick(struct BufmapSweep* sweep) {
  uint32 position;

  if (sweep->left == 0) {
    BufmapTakeRun(sweep);
  }
  position = sweep->next;
  sweep->next = position + 1 < (uint32)NBuffers ? position + 1 : 0;
  sweep->left--;
  return position;
}

/* How many pinned buffers in a row prove that all are pinned. The rest of an old run may repeat
 * some of the pass that follows it. */
static inline int BufmapSweepLimit(const struct BufmapSweep* sweep) {
  return NBuffers + (int)sweep->left;
}

#endif /* BUFMAP_CLOCK_H */
