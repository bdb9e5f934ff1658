/* Pins a cached page without its partition lock, in PostgreSQL 15 to 19. This file is included by
 * bufmgr.c and uses its static functions. docs/postgres.md has the full argument.
 *
 * It rests on three rules of the buffer manager:
 *  1. A tag changes only under the header lock, when no other process has a pin. Nobody adds a pin
 *     while another process holds that lock.
 *  2. The unlock that follows a change of tag leaves BM_VALID off, until the page has been read.
 *  3. Code that counts a BM_VALID buffer's pins allows for a brief one from a process that has no
 *     lock on its relation, since the background writer and the clock sweep take such pins.
 *
 * The buffer is only a guess. The pin is a compare-and-swap from a state that has BM_VALID and no
 * header lock, so it never lands on a free buffer, an emptied victim or a read in progress. The tag
 * is compared before it, which turns away nearly every wrong guess, and again after it, when rule 1
 * keeps the tag fixed. The two differ only if the buffer was evicted and filled again in between
 * and came back to the same state. That stray pin is of the kind in rule 3, and is dropped at once.
 * ReadRecentBuffer follows the same steps from PostgreSQL 19 on.
 *
 * Like PinBuffer, this waits only for a header lock. It takes no LWLock and handles no interrupt.
 */
#ifndef BUFMAP_PIN_H
#define BUFMAP_PIN_H

/* NOLINTBEGIN(modernize-use-nullptr,modernize-use-using): this is C, which tests compile as C++ */

#ifndef __cplusplus /* The tests have their own. */
#include <signal.h>

#include "bufmap_guess.h"
#include "bufmap_prefetch.h"
#endif

/* This text in a server's binary shows that it has more than the table. */
static const char BufmapPinMark[] __attribute__((used)) = "bufmap unlocked pin";

/* What differs between versions */

#if PG_VERSION_NUM >= 190000

typedef uint64 BufmapState;

static inline BufmapState BufmapReadState(BufferDesc* desc) {
  return pg_atomic_read_u64(&desc->state);
}

static inline bool BufmapSwapState(BufferDesc* desc, BufmapState* expected, BufmapState desired) {
  return pg_atomic_compare_exchange_u64(&desc->state, expected, desired);
}

static inline void BufmapTrackFirstPin(Buffer buffer) { TrackNewBufferPin(buffer); }

static inline void BufmapPinAgain(BufferDesc* desc) { PinBuffer(desc, NULL, false); }

#else

typedef uint32 BufmapState;

static inline BufmapState BufmapReadState(BufferDesc* desc) {
  return pg_atomic_read_u32(&desc->state);
}

static inline bool BufmapSwapState(BufferDesc* desc, BufmapState* expected, BufmapState desired) {
  return pg_atomic_compare_exchange_u32(&desc->state, expected, desired);
}

static inline void BufmapTrackFirstPin(Buffer buffer) {
  NewPrivateRefCountEntry(buffer)->refcount = 1;
  ResourceOwnerRememberBuffer(CurrentResourceOwner, buffer);
  VALGRIND_MAKE_MEM_DEFINED(BufferGetBlock(buffer), BLCKSZ);
}

static inline void BufmapPinAgain(BufferDesc* desc) { PinBuffer(desc, NULL); }

#endif

#if PG_VERSION_NUM >= 160000

static inline bool BufmapHasTag(const BufferDesc* desc, const BufferTag* tag) {
  return BufferTagsEqual(&desc->tag, tag);
}

static inline void BufmapUnpin(BufferDesc* desc) { UnpinBuffer(desc); }

#else

static inline bool BufmapHasTag(const BufferDesc* desc, const BufferTag* tag) {
  return BUFFERTAGS_EQUAL(desc->tag, *tag);
}

static inline void BufmapUnpin(BufferDesc* desc) { UnpinBuffer(desc, true); }

#endif

/* The pin */

/* Adds a pin to `state` and counts a use, as PinBuffer does. With a strategy, the usage count rises
 * no higher than 1. */
static inline BufmapState BufmapWithPin(BufmapState state, BufferAccessStrategy strategy) {
  const BufmapState usage_limit = strategy ? 1 : BM_MAX_USAGE_COUNT;

  if (BUF_STATE_GET_USAGECOUNT(state) < usage_limit) {
    state += BUF_USAGECOUNT_ONE;
  }
  return state + BUF_REFCOUNT_ONE;
}

/* Whether a buffer that this backend has pinned holds its page. */
static inline bool BufmapIsValid(BufferDesc* desc) {
  const bool valid = (BufmapReadState(desc) & BM_VALID) != 0;

  /* Pairs with the release of the header lock that set BM_VALID, perhaps in another process. */
  pg_read_barrier();
  return valid;
}

/* Adds a shared pin if the buffer is valid and seems to hold `tag`. Returns the new state, or 0. */
static inline BufmapState BufmapTryFirstPin(BufferDesc* desc, const BufferTag* tag,
                                            BufferAccessStrategy strategy) {
  BufmapState state = BufmapReadState(desc);
  BufmapState pinned;

  do {
    if (unlikely(state & BM_LOCKED)) {
      state = WaitBufHdrUnlocked(desc);
    }
    if (!(state & BM_VALID) || !BufmapHasTag(desc, tag)) {
      return 0;
    }
    pinned = BufmapWithPin(state, strategy);
    /* A full barrier. It pairs with the release of the header lock that set BM_VALID. */
  } while (!BufmapSwapState(desc, &state, pinned));
  return pinned;
}

/* UnpinBuffer wakes a waiter for the cleanup lock, but needs a private entry for the pin. On a
 * standby, the SIGUSR1 handler of 15 and 16 cancels the query if it finds such an entry for the
 * buffer that replay waits for. So the entry exists only while that signal is blocked. */
static pg_noinline void BufmapDropStrayPin(BufferDesc* desc, Buffer buffer) {
  sigset_t conflict, before;

  sigemptyset(&conflict);
  sigaddset(&conflict, SIGUSR1);
  sigprocmask(SIG_BLOCK, &conflict, &before);
  BufmapTrackFirstPin(buffer);
  BufmapUnpin(desc); /* This restores the caller's reservations. */
  sigprocmask(SIG_SETMASK, &before, NULL);
}

/* Pins the buffer if it is valid and holds `tag`. */
static inline bool BufmapPinIfValid(Buffer buffer, const BufferTag* tag,
                                    BufferAccessStrategy strategy) {
  BufferDesc* desc = GetBufferDescriptor(buffer - 1);
  BufmapState state;

  /* The cache misses on the descriptor and on the page's header overlap. */
  __builtin_prefetch(BufferGetBlock(buffer));

  /* If nobody has a pin, our private entries need no search. We leave one where it is, since a
   * move would use the caller's reserved entry. */
  if (BUF_STATE_GET_REFCOUNT(BufmapReadState(desc)) > 0 && GetPrivateRefCountEntry(buffer, false)) {
    /* This backend has a pin already, so the tag cannot change. */
    if (!BufmapHasTag(desc, tag) || !BufmapIsValid(desc)) {
      return false;
    }
    BufmapPinAgain(desc);
    return true;
  }

#if PG_VERSION_NUM < 170000
  ReservePrivateRefCountEntry(); /* This may raise an error, so it comes before the pin. */
#endif
  state = BufmapTryFirstPin(desc, tag, strategy);
  if (state == 0) {
    return false;
  }
  if (unlikely(!BufmapHasTag(desc, tag))) {
    BufmapDropStrayPin(desc, buffer);
    return false;
  }
  BufmapTrackFirstPin(buffer);

  /* Another pin's holder may be writing the page, and a prefetch would take its lines away. */
  if (BUF_STATE_GET_REFCOUNT(state) == 1) {
    BufmapPrefetchContents(tag, buffer);
  }
  return true;
}

/* Returns the valid buffer that holds `tag`, pinned; or NULL, and then the caller makes an exact
 * lookup. The caller has enlarged its resource owner and, from 17 on, has reserved a private entry,
 * as for PinBuffer. After NULL, both reservations still stand. */
static inline BufferDesc* BufmapPinCachedPage(const BufferTag* tag, BufferAccessStrategy strategy) {
  const int guess = BufmapGuessBuffer(tag);

  if (guess < 0) {
    return NULL;
  }
  if (BufmapPinIfValid(guess + 1, tag, strategy)) {
    return GetBufferDescriptor(guess);
  }
  BufmapGuessedWrong(tag);
  return NULL;
}

/* NOLINTEND(modernize-use-nullptr,modernize-use-using) */

#endif /* BUFMAP_PIN_H */
