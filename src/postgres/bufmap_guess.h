/* Guesses which buffer holds a page. This file is included by bufmap_pin.h, which checks each guess
 * against the buffer's descriptor, so a wrong one costs only time.
 *
 * The guess is the table's hint, unless the backend can predict it. A fork that was read in order,
 * as by pg_prewarm, lies in consecutive buffers, so each id is its block number plus one offset.
 * Once several hints in a row have had the same offset, the backend stops asking for them, and
 * saves a cache miss for each page. The first wrong prediction ends that.
 */
#ifndef BUFMAP_GUESS_H
#define BUFMAP_GUESS_H

#ifndef __cplusplus                                  /* The tests have their own. */
extern int BufTableLookupHint(const BufferTag* tag); /* This is in bufmap_table.c. */
#endif

/* A wrong prediction costs about what two right ones save. Where more than a third would be wrong,
 * a streak of this length is rare. */
enum { BUFMAP_TRUSTED_STREAK = 8, BUFMAP_PREDICTIONS = 64 };

struct BufmapPrediction {
  uint32 offset; /* The latest hint's id less its block number, modulo 2^32. */
  uint32 streak; /* The hints before it that agreed. */
};

/* Forks that share an entry only break each other's streaks. */
static struct BufmapPrediction BufmapPredictions[BUFMAP_PREDICTIONS];

static inline struct BufmapPrediction* BufmapPredictionFor(const BufferTag* tag) {
  enum { FORKS_APART = BUFMAP_PREDICTIONS / 4 };
#if PG_VERSION_NUM >= 160000
  const uint32 relation = BufTagGetRelNumber(tag);
#else
  const uint32 relation = tag->rnode.relNode;
#endif

  return &BufmapPredictions[(relation + (uint32)tag->forkNum * FORKS_APART) % BUFMAP_PREDICTIONS];
}

/* Returns a buffer's id, or a negative number if the page seems to have no buffer. */
static inline int BufmapGuessBuffer(const BufferTag* tag) {
  struct BufmapPrediction* prediction = BufmapPredictionFor(tag);
  const uint32 predicted = tag->blockNum + prediction->offset;
  int hint;

  if (prediction->streak >= BUFMAP_TRUSTED_STREAK && predicted < (uint32)NBuffers) {
    return (int)predicted;
  }
  hint = BufTableLookupHint(tag);
  prediction->streak = hint >= 0 && (uint32)hint == predicted ? prediction->streak + 1 : 0;
  prediction->offset = (uint32)hint - tag->blockNum;
  return hint;
}

static inline void BufmapGuessedWrong(const BufferTag* tag) {
  BufmapPredictionFor(tag)->streak = 0;
}

#endif /* BUFMAP_GUESS_H */
