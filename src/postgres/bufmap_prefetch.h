/* Starts loading what the reader of a page touches first, which would otherwise miss the cache one
 * line at a time. This file is included by bufmap_pin.h.
 *
 * The caller has a pin but no content lock, so the page may say anything. What it says only chooses
 * what to prefetch, and every load stays inside the page.
 */
#ifndef BUFMAP_PREFETCH_H
#define BUFMAP_PREFETCH_H

static inline void BufmapPrefetchContents(const char* page) {
  enum { CACHE_LINE = 64, MOST_BYTES = BLCKSZ / 4, SEARCH_TUPLES = 4 };
  const volatile PageHeaderData* header = (const volatile PageHeaderData*)page;
  const volatile ItemIdData* items = (const volatile ItemIdData*)(page + SizeOfPageHeaderData);
  const int lower = header->pd_lower, special = header->pd_special;
  const int end = lower < MOST_BYTES ? lower : MOST_BYTES;
  const int count = (end - (int)SizeOfPageHeaderData) / (int)sizeof(ItemIdData);

  for (int offset = CACHE_LINE; offset < end; offset += CACHE_LINE) {
    __builtin_prefetch(page + offset);
  }
  if (special >= BLCKSZ || count <= 0) {
    return; /* A heap page's reader wants one tuple, and we do not know which. */
  }
  __builtin_prefetch(page + special);

  /* In a B-tree these are the high key, and the first two steps of the binary search. */
  for (int part = 0; part < SEARCH_TUPLES; ++part) {
    __builtin_prefetch(page + items[part * count / SEARCH_TUPLES].lp_off % BLCKSZ);
  }
}

#endif /* BUFMAP_PREFETCH_H */
