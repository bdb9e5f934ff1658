/* Maps and unmaps pages with no partition lock, in PostgreSQL 16 to 19. This file is included by
 * bufmgr.c after bufmap_pin.h. docs/postgres.md has the full argument.
 *
 * The server's own steps keep their order, and none of the table's runs under a header lock:
 *
 *   absent --insert--> arriving --set the tag--> mapped
 *   mapped --clear the tag--> leaving --erase--> absent
 *
 * Invariants
 *  1. A buffer has a tag only while the table maps that tag to it, so no page is in two buffers.
 *     Only the process whose insert won sets the tag, and only the one that cleared the tag erases
 *     the entry.
 *  2. An entry proves nothing, since it may be arriving, leaving or already gone. Whoever finds one
 *     pins its buffer only after comparing the tag under the header lock. So nobody else pins an
 *     emptied victim, and rule 1 of bufmap_pin.h holds the tag from then on.
 *  3. The table has room. An entry that is arriving or leaving has a buffer to itself, which its
 *     owner has pinned. InvalidateBuffer has no pin, but it keeps its partition lock, and the table
 *     has a spare entry for each partition.
 *
 * Progress: a process waits for another only if they want the same page, and it is arriving or
 * leaving. Between its two steps the owner waits for at most a header lock, handles no interrupt
 * and raises no error. If it dies there, the postmaster ends every process.
 */
#ifndef BUFMAP_MISS_H
#define BUFMAP_MISS_H

extern void BufTableAttach(void); /* This is in bufmap_table.c. */

/* Pins the buffer if it has `tag`, whether or not its page has been read. The guess finds nearly
 * every page that has a buffer, so this stays out of a miss's way. */
static pg_noinline bool BufmapPinIfTagged(BufferDesc* desc, const BufferTag* tag,
                                          BufferAccessStrategy strategy) {
  const Buffer buffer = BufferDescriptorGetBuffer(desc);
  BufmapState state, unlocked;
  bool tagged;

  /* These may raise an error, so they come before the lock. The caller may have spent its own
   * reservations on a victim. */
#if PG_VERSION_NUM >= 170000
  ResourceOwnerEnlarge(CurrentResourceOwner);
#else
  ResourceOwnerEnlargeBuffers(CurrentResourceOwner);
#endif
  ReservePrivateRefCountEntry();

  if (GetPrivateRefCountEntry(buffer, false)) {
    /* This backend has a pin already, so the tag cannot change. */
    tagged = BufmapHasTag(desc, tag);
    if (tagged) {
      BufmapPinAgain(desc);
    }
    return tagged;
  }

  state = LockBufHdr(desc);
  tagged = BufmapHasTag(desc, tag);
  /* One swap pins and unlocks. It can fail only in 19, where it is UnlockBufHdrExt's loop. */
  do {
    unlocked = (tagged ? BufmapWithPin(state, strategy) : state) - BM_LOCKED;
  } while (!BufmapSwapState(desc, &state, unlocked));
  if (tagged) {
    BufmapTrackFirstPin(buffer);
  }
  return tagged;
}

/* Gives the owner of an arriving or leaving entry time for its second step. That takes long only if
 * the owner is off its processor. Like a wait for the partition lock, this never gives up. */
static pg_noinline void BufmapWaitForOwner(uint64 waits) {
  enum { SPINS = 16, SLEEP_MICROSECONDS = 100 };

  if (waits < SPINS) {
    pg_spin_delay();
    return;
  }
  pgstat_report_wait_start(WAIT_EVENT_SPIN_DELAY);
  pg_usleep(SLEEP_MICROSECONDS);
  pgstat_report_wait_end();
}

/* Like BufTableLookup, but it also pins the buffer that it returns. */
static inline int BufmapLookupAndPin(BufferTag* tag, uint32 hash, BufferAccessStrategy strategy) {
  for (uint64 waits = 0;; ++waits) {
    const int found = BufTableLookup(tag, hash);

    if (found < 0 || BufmapPinIfTagged(GetBufferDescriptor(found), tag, strategy)) {
      return found;
    }
    BufmapWaitForOwner(waits);
  }
}

/* Like BufTableInsert, but if the page has a buffer already, it pins that one. After -1 the entry
 * is arriving, and the caller must tag its victim at once. */
static inline int BufmapInsertOrPin(BufferTag* tag, uint32 hash, int victim,
                                    BufferAccessStrategy strategy) {
  while (BufTableInsert(tag, hash, victim) >= 0) {
    const int rival = BufmapLookupAndPin(tag, hash, strategy);

    if (rival >= 0) {
      return rival;
    }
  }
  return -1;
}

#endif /* BUFMAP_MISS_H */
