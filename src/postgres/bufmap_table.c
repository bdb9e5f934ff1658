/* The buffer-table functions of PostgreSQL 15 to 19, on bufmap. See docs/postgres.md.
 *
 * The table needs no lock. Its callers keep an entry and its buffer's tag in step, with a partition
 * lock or as bufmap_miss.h describes.
 *
 * A process attaches on first use and detaches in an on_shmem_exit callback. Those run in reverse
 * order, and the one that gives up the PGPROC was registered first. So:
 *  - clients never outnumber PGPROCs, and a slot is always free;
 *  - the client outlives the before_shmem_exit callbacks, which may read buffers. A later callback
 *    that does so attaches again, and its detach runs next.
 * A process that dies without its callbacks makes the postmaster rebuild shared memory, table and
 * all. The postmaster never attaches, so no child inherits a client.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/buf_internals.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shmem.h"

#include <bufmap/c/process.h>
#include <bufmap/c/table.h>

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 200000
#error "bufmap supports PostgreSQL 15 to 19"
#endif

#ifdef BUFMAP_EXTENSION
#include "extension/module.h"
#else
#define BUFMAP_SHMEM_NAME "bufmap buffer table" /* The name in pg_shmem_allocations. */
extern int BufTableLookupHint(const BufferTag* tag); /* bufmap_guess.h calls it. */
extern void BufTableAttach(void);                    /* The patched bufmgr.c calls it. */
#endif

#if PG_VERSION_NUM >= 190000
#include "storage/subsystems.h"
#endif

StaticAssertDecl(sizeof(BufferTag) == sizeof(bufmap_tag) &&
                     offsetof(BufferTag, forkNum) == offsetof(bufmap_tag, fork) &&
                     offsetof(BufferTag, blockNum) == offsetof(bufmap_tag, block),
                 "BufferTag does not have the layout of bufmap_tag");
StaticAssertDecl(PG_CACHE_LINE_SIZE % 128 == 0, "shared memory must be aligned to 128 bytes");
StaticAssertDecl(BUFMAP_NONE == -1, "callers take -1 to mean that there is no entry");

static void* table_memory;
static Size table_bytes;
static bufmap_client* table_client;

static size_t process_limit(void) { return (size_t)MaxBackends + NUM_AUXILIARY_PROCS; }

static void detach_from_table(int code, Datum unused) {
  (void)code;
  (void)unused;
  bufmap_detach(table_client);
  table_client = NULL;
}

static pg_noinline void attach_to_table(void) {
  int status;

  if (MyProc == NULL) {
    elog(ERROR, "a process without a PGPROC cannot use the buffer table");
  }
  status = bufmap_attach(table_memory, table_bytes, &table_client);
  if (status != BUFMAP_OK) {
    ereport(
        ERROR,
        errcode(status == BUFMAP_E_OUT_OF_MEMORY ? ERRCODE_OUT_OF_MEMORY : ERRCODE_INTERNAL_ERROR),
        errmsg("could not attach to the buffer table: %s", bufmap_strerror(status)));
  }
  on_shmem_exit(detach_from_table, 0);
}

static inline bufmap_client* attached_client(void) {
  if (unlikely(table_client == NULL)) {
    attach_to_table();
  }
  return table_client;
}

static inline const bufmap_tag* as_bufmap_tag(const BufferTag* tag) {
  return (const bufmap_tag*)tag;
}

static int describe_tag(const bufmap_tag* tag) {
  return errdetail("The page is block %u of fork %d of relation %u/%u/%u.", tag->block, tag->fork,
                   tag->tablespace, tag->database, tag->relation);
}

static Size bytes_for(int size) {
  const Size bytes = bufmap_table_bytes((size_t)size, process_limit(), NULL);

  if (bytes == 0) {
    ereport(
        ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
        errmsg("the buffer table cannot serve %d entries and %zu processes", size, process_limit()),
        errdetail("The limits are %zu entries and %zu processes.", BUFMAP_TABLE_MAX_CAPACITY,
                  BUFMAP_TABLE_MAX_CLIENTS),
        errhint("Reduce shared_buffers or max_connections."));
  }
  return bytes;
}

static void create_table(int size) {
  /* Users choose which pages are cached, so they must not know which ones collide. */
  const bufmap_table_options options = {.seed = pg_prng_uint64(&pg_global_prng_state)};
  /* Shared memory is a fresh mapping, also after a crash, and no part is handed out twice. */
  const int status = bufmap_table_create_in_zeros(table_memory, table_bytes, (size_t)size,
                                                  process_limit(), &options);

  /* After any crash the postmaster builds the table anew, so no backend is ever judged. */
  bufmap_supervise_children();
  Assert(table_client == NULL);
  if (status != BUFMAP_OK) {
    ereport(ERROR, errmsg("could not create the buffer table: %s", bufmap_strerror(status)));
  }
}

/* From 19 on, the server sizes its table through callbacks. The extension chooses its own
 * size, so it keeps to the older pair of functions. */
#if PG_VERSION_NUM >= 190000 && !defined(BUFMAP_EXTENSION)

/* The server gives its own table this many entries. */
static int table_size(void) { return NBuffers + NUM_BUFFER_PARTITIONS; }

/* An EXEC_BACKEND child runs this too, and then finds the table built. */
static void request_table(void* unused) {
  (void)unused;
  table_bytes = bytes_for(table_size());
  ShmemRequestStruct(.name = BUFMAP_SHMEM_NAME, .size = (ssize_t)table_bytes, .ptr = &table_memory);
}

static void initialize_table(void* unused) {
  (void)unused;
  create_table(table_size());
}

const ShmemCallbacks BufTableShmemCallbacks = {.request_fn = request_table,
                                               .init_fn = initialize_table};

#else

Size BufTableShmemSize(int size) { return bytes_for(size); }

void InitBufTable(int size) {
  bool exists;

  table_bytes = bytes_for(size);
  table_memory = ShmemInitStruct(BUFMAP_SHMEM_NAME, table_bytes, &exists);
  if (!exists) { /* An EXEC_BACKEND child finds the table built. */
    create_table(size);
  }
}

#endif

#ifdef BUFMAP_EXTENSION
void* bufmap_scratch_table(void) { return table_memory; }
#else
/* Attaching may raise an error, which must not come between clearing a tag and its erase. */
void BufTableAttach(void) { (void)attached_client(); }
#endif

/* The server uses this hash only to pick a partition lock. The table has a hash of its own. */
uint32 BufTableHashCode(BufferTag* tagPtr) {
  const uint64 odd = UINT64CONST(0x9E3779B97F4A7C15);
  bufmap_tag tag;
  uint64 mixed;

  /* We attach here because every change under a partition lock calls this first, before an error
   * could leave the change half done. */
  (void)attached_client();

  memcpy(&tag, tagPtr, sizeof tag);
  mixed = (((uint64)tag.tablespace << 32 | tag.database) * odd) ^ (uint32)tag.fork;
  mixed = (mixed * odd + ((uint64)tag.relation << 32 | tag.block)) * odd;
  return (uint32)(((mixed ^ mixed >> 32) * odd) >> 32);
}

int BufTableLookup(BufferTag* tagPtr, uint32 hashcode) {
  (void)hashcode;
  return bufmap_lookup(attached_client(), as_bufmap_tag(tagPtr));
}

/* The answer is negative, or a buffer that some page has been mapped to. */
int BufTableLookupHint(const BufferTag* tag) {
  /* Until this process has attached, the answer is an error, and so negative. */
  return bufmap_lookup_hint(table_client, as_bufmap_tag(tag));
}

int BufTableInsert(BufferTag* tagPtr, uint32 hashcode, int buf_id) {
  const int32 result = bufmap_insert(attached_client(), as_bufmap_tag(tagPtr), buf_id);

  (void)hashcode;
  if (unlikely(result < BUFMAP_NONE)) {
    ereport(ERROR,
            errcode(result == BUFMAP_E_TABLE_FULL ? ERRCODE_OUT_OF_MEMORY : ERRCODE_INTERNAL_ERROR),
            errmsg("could not insert into the buffer table: %s", bufmap_strerror(result)),
            describe_tag(as_bufmap_tag(tagPtr)));
  }
  return result;
}

void BufTableDelete(BufferTag* tagPtr, uint32 hashcode) {
  (void)hashcode;
  if (unlikely(bufmap_erase(attached_client(), as_bufmap_tag(tagPtr)) < 0)) {
    ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
            errmsg("the buffer table lacks an entry that is to be deleted"),
            describe_tag(as_bufmap_tag(tagPtr)));
  }
}
