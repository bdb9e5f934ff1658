/* Starts loading what a page's reader touches next, which would otherwise miss the cache one line
 * at a time. This file is included by bufmap_pin.h, after bufmap_guess.h.
 *
 * It reads pages with no content lock, and some with no pin, so they may say anything. What they
 * say only chooses what to prefetch, and every load stays inside a shared buffer.
 */
#ifndef BUFMAP_PREFETCH_H
#define BUFMAP_PREFETCH_H

#ifndef __cplusplus /* The tests have their own. */
#include "storage/itemptr.h"

#define BufmapPrefetch(address) __builtin_prefetch(address)
#endif

enum { BUFMAP_LINE = 64, BUFMAP_RECENT_PAGES = 256 };

/* The index pages that this backend has lately prefetched, and so probably has in its cache. */
static Buffer BufmapRecentPages[BUFMAP_RECENT_PAGES];

/* The latest of them, which may be a leaf whose heap pages a scan is reading in its order. */
static struct {
  const char* page;
  int next, count;   /* The items from `next` on have not been passed. */
  int heap_pages;    /* How many were pinned since. */
  const char* ahead; /* The heap page for item `next`, or NULL. */
  int ahead_item;
} BufmapLeaf;

static inline const volatile ItemIdData* BufmapLinePointer(const char* page, int item) {
  return (const volatile ItemIdData*)(page + SizeOfPageHeaderData) + item;
}

static inline const char* BufmapTuple(const char* page, int item) {
  return page + (BufmapLinePointer(page, item)->lp_off & (BLCKSZ - 8));
}

/* An index tuple starts with the address of its heap tuple. */
static inline const volatile ItemPointerData* BufmapLeafTid(int item) {
  return (const volatile ItemPointerData*)BufmapTuple(BufmapLeaf.page, item);
}

static inline BlockNumber BufmapLeafBlock(int item) {
  const volatile ItemPointerData* tid = BufmapLeafTid(item);

  return (BlockNumber)tid->ip_blkid.bi_hi << 16 | tid->ip_blkid.bi_lo;
}

/* An index scan waits for three lines in turn at each row: the guess, the heap page's header and
 * the tuple. If the leaf names the heap page of `tag`, this fetches the header of the page after
 * next, and the tuple of the next. Each call searches a few more items, and so overtakes a scan
 * that began in the middle. */
static pg_noinline bool BufmapFollowLeaf(const BufferTag* tag) {
  enum { SEARCHED_ITEMS = 16 };
  const int end = Min(BufmapLeaf.next + SEARCHED_ITEMS, BufmapLeaf.count);
  BufferTag later = *tag;
  int guess;

  do {
    if (BufmapLeaf.next == end) {
      return false;
    }
  } while (BufmapLeafBlock(BufmapLeaf.next++) != tag->blockNum);

  if (BufmapLeaf.ahead) {
    const char* tuple = BufmapTuple(BufmapLeaf.ahead, BufmapLeaf.ahead_item);

    BufmapPrefetch(tuple);
    BufmapPrefetch(tuple + BUFMAP_LINE);
    BufmapLeaf.ahead = NULL; /* NOLINT(modernize-use-nullptr): tests compile this as C++ */
  }
  if (BufmapLeaf.next + 1 < BufmapLeaf.count) {
    later.blockNum = BufmapLeafBlock(BufmapLeaf.next + 1);
    guess = BufmapGuessBuffer(&later);
    if (guess >= 0) {
      BufmapLeaf.ahead = (const char*)BufferGetBlock(guess + 1);
      BufmapLeaf.ahead_item = (BufmapLeafTid(BufmapLeaf.next + 1)->ip_posid - 1) & (BLCKSZ / 8 - 1);
      BufmapPrefetch(GetBufferDescriptor(guess));
      BufmapPrefetch(BufmapLeaf.ahead);
      BufmapPrefetch((const void*)BufmapLinePointer(BufmapLeaf.ahead, BufmapLeaf.ahead_item));
    }
  }
  return true;
}

static inline void BufmapPrefetchLinePointers(const char* page, int end) {
  for (int offset = BUFMAP_LINE; offset < end; offset += BUFMAP_LINE) {
    BufmapPrefetch(page + offset);
  }
}

/* The caller has just pinned the buffer, which holds `tag`. */
static inline void BufmapPrefetchContents(const BufferTag* tag, Buffer buffer) {
  enum { MOST_BYTES = BLCKSZ / 4, SEARCH_TUPLES = 4, SHORT_SCAN = 3 };
  const char* page = (const char*)BufferGetBlock(buffer);
  const volatile PageHeaderData* header = (const volatile PageHeaderData*)page;
  Buffer* recent = &BufmapRecentPages[(uint32)buffer % BUFMAP_RECENT_PAGES];
  int lower, special, end, count;

  if (*recent == buffer) { /* The heap pages that it names are probably in the cache too. */
    BufmapLeaf.count = 0;
    return;
  }
  lower = header->pd_lower;
  special = header->pd_special;
  end = Min(lower, (int)MOST_BYTES);
  count = (end - (int)SizeOfPageHeaderData) / (int)sizeof(ItemIdData);

  /* A heap page's reader wants one tuple, and only a leaf can say which. A probe for a few rows
   * would not repay the search. */
  if (special >= BLCKSZ || count <= 0) {
    const bool scanning =
        BufmapLeaf.next < BufmapLeaf.count && ++BufmapLeaf.heap_pages > SHORT_SCAN;

    if (!scanning || !BufmapFollowLeaf(tag)) {
      BufmapPrefetchLinePointers(page, end);
    }
    return;
  }

  BufmapPrefetchLinePointers(page, end);
  BufmapPrefetch(page + special);
  /* In a B-tree these are the high key, and the first two steps of the binary search. */
  for (int part = 0; part < SEARCH_TUPLES; ++part) {
    BufmapPrefetch(BufmapTuple(page, part * count / SEARCH_TUPLES));
  }
  *recent = buffer;
#ifndef USE_VALGRIND /* It would report each load from a page that has no pin. */
  BufmapLeaf.page = page;
  BufmapLeaf.count = count;
  BufmapLeaf.next = BufmapLeaf.heap_pages = 0;
#endif
}

#endif /* BUFMAP_PREFETCH_H */
