/* The pool from C, on a storage of your own: here, one fork in one file.
 *
 *   cc -std=c11 own_storage.c $(pkg-config --cflags --libs bufmap)
 */
#define _POSIX_C_SOURCE 200809L /* NOLINT(*-reserved-*) */

#include <bufmap/bufmap.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGE_BYTES = 8192, BUFFERS = 16, PAGES = 100 };

static const bufmap_tag the_fork = {.tablespace = 1, .database = 1, .relation = 1};

/* The storage's context is the file's descriptor. Clients may call these functions concurrently. */
static int file_of(void* context) { return *(const int*)context; }

static off_t offset_of(uint32_t block) { return (off_t)block * PAGE_BYTES; }

static int is_ours(const bufmap_tag* tag) {
  const bufmap_range whole = {.scope = BUFMAP_SCOPE_FORK, .first = the_fork};
  return bufmap_range_contains(&whole, tag) == 1;
}

static int read_page(void* context, const bufmap_tag* tag, void* page) {
  const ssize_t got =
      is_ours(tag) ? pread(file_of(context), page, PAGE_BYTES, offset_of(tag->block)) : 0;
  if (got <= 0) {
    return got == 0 ? BUFMAP_E_NO_SUCH_PAGE : BUFMAP_E_READ_FAILED;
  }
  return got == PAGE_BYTES ? BUFMAP_OK : BUFMAP_E_SHORT_READ;
}

static int write_page(void* context, const bufmap_tag* tag, const void* page) {
  if (!is_ours(tag)) {
    return BUFMAP_E_NO_SUCH_PAGE;
  }
  for (off_t done = 0; done < PAGE_BYTES;) {
    const ssize_t put = pwrite(file_of(context), (const char*)page + done,
                               (size_t)(PAGE_BYTES - done), offset_of(tag->block) + done);
    if (put < 0) {
      return errno == ENOSPC ? BUFMAP_E_NO_SPACE : BUFMAP_E_WRITE_FAILED;
    }
    done += put;
  }
  return BUFMAP_OK;
}

static int count_blocks(void* context, const bufmap_tag* fork, uint32_t* blocks) {
  struct stat file;
  if (fstat(file_of(context), &file) != 0) {
    return BUFMAP_E_SYSTEM;
  }
  *blocks = is_ours(fork) ? (uint32_t)(file.st_size / PAGE_BYTES) : 0;
  return BUFMAP_OK;
}

/* A dropped range always runs to the end of the fork. */
static int drop_pages(void* context, const bufmap_range* range) {
  bufmap_tag first = the_fork;
  first.block = range->scope == BUFMAP_SCOPE_BLOCKS ? range->first.block : 0;
  uint32_t blocks = 0;
  const int status = count_blocks(context, &first, &blocks);
  if (status != BUFMAP_OK || first.block >= blocks || bufmap_range_contains(range, &first) != 1) {
    return status;
  }
  return ftruncate(file_of(context), offset_of(first.block)) == 0 ? BUFMAP_OK
                                                                  : BUFMAP_E_WRITE_FAILED;
}

static int sync_file(void* context) {
  return fdatasync(file_of(context)) == 0 ? BUFMAP_OK : BUFMAP_E_SYNC_FAILED;
}

static void check(int status) {
  if (status < BUFMAP_NONE) {
    fprintf(stderr, "bufmap: %s\n", bufmap_strerror(status));
    exit(EXIT_FAILURE);
  }
}

int main(void) {
  FILE* const temporary = tmpfile();
  check(temporary != NULL ? BUFMAP_OK : BUFMAP_E_SYSTEM);
  int file = fileno(temporary);
  const bufmap_storage storage = {.context = &file,
                                  .page_size = PAGE_BYTES,
                                  .read = read_page,
                                  .write = write_page,
                                  .size = count_blocks,
                                  .drop = drop_pages,
                                  .sync = sync_file};

  const size_t bytes = bufmap_pool_bytes(BUFFERS, 1, NULL);
  void* memory = aligned_alloc(128, bytes);
  check(bufmap_pool_create(memory, bytes, BUFFERS, 1, NULL));
  bufmap_pool_client* client = NULL;
  check(bufmap_pool_attach(memory, bytes, &storage, &client));

  /* There are more pages than buffers, so most are written as they are evicted. */
  bufmap_tag tag = the_fork;
  bufmap_page page;
  for (int i = 0; i < PAGES; ++i) {
    check(bufmap_pool_extend(client, &tag, &page));
    memcpy(page.data, &tag.block, sizeof tag.block);
    check(bufmap_page_mark_dirty(client, &page));
    bufmap_page_release(client, &page);
  }
  check(bufmap_pool_flush(client));

  int right = 0;
  for (tag.block = 0; tag.block < PAGES; ++tag.block) {
    check(bufmap_pool_get(client, &tag, BUFMAP_LOCK_SHARED, &page));
    right += memcmp(page.data, &tag.block, sizeof tag.block) == 0;
    bufmap_page_release(client, &page);
  }
  printf("%d of %d pages came back through %d buffers\n", right, PAGES, BUFFERS);

  tag.block = PAGES / 2;
  const bufmap_range tail = {.scope = BUFMAP_SCOPE_BLOCKS, .first = tag, .last_block = UINT32_MAX};
  check(bufmap_pool_drop(client, &tail));
  const int dropped = bufmap_pool_get(client, &tag, BUFMAP_LOCK_SHARED, &page);

  bufmap_pool_detach(client);
  free(memory);
  fclose(temporary);
  return right == PAGES && dropped == BUFMAP_E_NO_SUCH_PAGE ? EXIT_SUCCESS : EXIT_FAILURE;
}
