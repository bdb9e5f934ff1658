/** @file
 * The proc array: transaction ids, snapshots and the xmin horizon. See docs/procarray.md.
 *
 * Given a null pointer, a function that can return an error returns BUFMAP_E_NULL_ARGUMENT, one
 * that returns an xid returns BUFMAP_NO_XID, and the others do nothing.
 */
#ifndef BUFMAP_C_PROCARRAY_H
#define BUFMAP_C_PROCARRAY_H

#include <bufmap/c/segment.h>
#include <bufmap/c/status.h>
#include <bufmap/c/xid.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BUFMAP_PROCARRAY_MAX_CLIENTS (1UL << 18)
#define BUFMAP_PROCARRAY_MAX_CACHED_SUBXIDS 255
#define BUFMAP_PROCARRAY_MAX_XID_AGE ((1UL << 31) - 1024)

enum {
  /** A promise to write no rows and to do without those that others remove. The transaction is then
   * left out of snapshots and does not hold back bufmap_procarray_oldest_xmin(). */
  BUFMAP_PROCARRAY_VACUUM = 1
};

/** NULL, or a zero in any field, means the default. */
typedef struct bufmap_procarray_options {
  bufmap_xid first_xid; /**< The first to assign, below 2^62; all before have ended. Default 3. */
  /** How many subxids of one transaction a snapshot lists before it overflows. Default 64. */
  size_t cached_subxids;
  /** How far a new xid may lie ahead of the oldest in use. The default is the greatest. */
  uint64_t max_xid_age;
  uint64_t reserved[3]; /**< Must be zero. */
} bufmap_procarray_options;

/** A backend. One thread uses it at a time, in the process that joined. */
typedef struct bufmap_procarray_client bufmap_procarray_client;

/** Which transactions had ended at one instant; in a new one, none. It lives in private memory.
 * Keep it between transactions: it is brought up to date in constant time if none has ended. */
typedef struct bufmap_snapshot bufmap_snapshot;

typedef struct bufmap_snapshot_info {
  bufmap_xid xmin; /**< Every xid before it had ended. */
  bufmap_xid xmax; /**< No xid from it on had ended. */
  /** The low halves of the running xids between the two, in no order. They are valid until the
   * snapshot is next taken. */
  const uint32_t* xids;
  size_t count;
  int32_t overflowed; /**< whether `xids` lacks some subtransactions */
  int32_t reused;     /**< whether it was still up to date when it was last taken */
} bufmap_snapshot_info;

/** The bytes that a proc array needs, or 0 when the arguments are past the limits. */
BUFMAP_API size_t bufmap_procarray_bytes(size_t max_clients,
                                         const bufmap_procarray_options* options);

/** Builds a proc array. `memory` is 128-byte aligned and need not be zeroed. */
BUFMAP_API int bufmap_procarray_create(void* memory, size_t bytes, size_t max_clients,
                                       const bufmap_procarray_options* options);

/** Finds or builds one in a segment, and returns its memory. One that exists must have been built
 * with the same arguments. `bytes` may be NULL. */
BUFMAP_API int bufmap_procarray_place(bufmap_segment* segment, const char* name, size_t max_clients,
                                      const bufmap_procarray_options* options, void** memory,
                                      size_t* bytes);

/** Takes a slot. When none is free it first recovers those of dead processes. `parents` is the
 * memory of a subtransaction map, the same for all clients and new with the array. If it is NULL
 * the client can neither exceed cached_subxids nor see through an overflow. */
BUFMAP_API int bufmap_procarray_join(void* memory, size_t bytes, void* parents,
                                     size_t parents_bytes, bufmap_procarray_client** client);

/** Aborts the client's transaction, if any, and frees the handle and its slot. */
BUFMAP_API void bufmap_procarray_leave(bufmap_procarray_client* client);

/** The client's slot, below max_clients, or an error. */
BUFMAP_API int bufmap_procarray_index(const bufmap_procarray_client* client);

/** `flags` is 0 or BUFMAP_PROCARRAY_VACUUM. */
BUFMAP_API int bufmap_procarray_begin(bufmap_procarray_client* client, unsigned flags);

/** The xid of the innermost open (sub)transaction. It and its ancestors get one if they lack it. */
BUFMAP_API int bufmap_procarray_assign_xid(bufmap_procarray_client* client, bufmap_xid* xid);

/** Ends the transaction, its subtransactions and the protection of its snapshots. The array keeps
 * no outcome: record that in the commit log first. */
BUFMAP_API int bufmap_procarray_commit(bufmap_procarray_client* client);
BUFMAP_API int bufmap_procarray_abort(bufmap_procarray_client* client);

BUFMAP_API int bufmap_procarray_begin_sub(bufmap_procarray_client* client);
/** The subtransaction's xids go on running until its parent ends. */
BUFMAP_API int bufmap_procarray_commit_sub(bufmap_procarray_client* client);
/** The subtransaction's xids, its children's included, end now. */
BUFMAP_API int bufmap_procarray_abort_sub(bufmap_procarray_client* client);

BUFMAP_API int bufmap_snapshot_create(bufmap_snapshot** snapshot);
BUFMAP_API void bufmap_snapshot_destroy(bufmap_snapshot* snapshot);
BUFMAP_API int bufmap_snapshot_get_info(const bufmap_snapshot* snapshot,
                                        bufmap_snapshot_info* info);

/** Brings `snapshot` up to date. It is live, and the horizon stays at or before its xmin, until the
 * transaction ends or calls bufmap_procarray_release_snapshots(). */
BUFMAP_API int bufmap_procarray_take_snapshot(bufmap_procarray_client* client,
                                              bufmap_snapshot* snapshot);
/** Lets the horizon pass all snapshots that this transaction has taken so far. */
BUFMAP_API void bufmap_procarray_release_snapshots(bufmap_procarray_client* client);

/** 1 if `xid` had yet to end at `snapshot`, 0 if it had ended, or an error. In an overflowed
 * snapshot, an aborted subxid may count as running for as long as its top xid does. */
BUFMAP_API int bufmap_procarray_is_running(bufmap_procarray_client* client,
                                           const bufmap_snapshot* snapshot, bufmap_xid xid);

/** Computes the horizon: every xid before it has ended in every live or future snapshot. */
BUFMAP_API bufmap_xid bufmap_procarray_oldest_xmin(const bufmap_procarray_client* client);
/** The latest horizon that anyone computed: as safe, perhaps older, and one load. */
BUFMAP_API bufmap_xid bufmap_procarray_cached_oldest_xmin(const bufmap_procarray_client* client);
/** Like the horizon, but counts vacuums too. A subtransaction map may be truncated to it. */
BUFMAP_API bufmap_xid bufmap_procarray_oldest_xid_in_use(const bufmap_procarray_client* client);
/** The xid that will be assigned next. */
BUFMAP_API bufmap_xid bufmap_procarray_next_xid(const bufmap_procarray_client* client);

/** Ends the transactions of dead processes and frees their slots. Returns how many, or
 * BUFMAP_E_CLIENT_DIED if one has ever died holding a lock. */
BUFMAP_API int bufmap_procarray_recover(void* memory, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* BUFMAP_C_PROCARRAY_H */
