// Compiles the patch of bufmgr.c once for each PostgreSQL version that it treats differently; 18 is
// as 17. A test includes this inside the namespace of its stand-in for bufmgr.c.
#pragma once

#define pg_noinline inline

// prefetch_test.cpp has what reads a page.
inline const void* BufferGetBlock(Buffer) { return nullptr; }
inline void BufmapPrefetchContents(const BufferTag*, Buffer) {}

namespace v15 {
#define PG_VERSION_NUM 150000
inline uint32 WaitBufHdrUnlocked(BufferDesc* desc) {
  return static_cast<uint32>(wait_for_header(desc));
}
#include "postgres/bufmap_pin.h"
#undef BUFMAP_PIN_H
#undef PG_VERSION_NUM
}  // namespace v15

namespace v16 {
#define PG_VERSION_NUM 160000
using v15::WaitBufHdrUnlocked;
inline uint32 LockBufHdr(BufferDesc* desc) { return static_cast<uint32>(take_header_lock(desc)); }
#include "postgres/bufmap_pin.h"
#undef BUFMAP_PIN_H
#include "postgres/bufmap_miss.h"
#undef BUFMAP_MISS_H
#undef PG_VERSION_NUM
}  // namespace v16

namespace v17 {
#define PG_VERSION_NUM 170000
using v15::WaitBufHdrUnlocked;
using v16::LockBufHdr;
#include "postgres/bufmap_pin.h"
#undef BUFMAP_PIN_H
#include "postgres/bufmap_miss.h"
#undef BUFMAP_MISS_H
#undef PG_VERSION_NUM
}  // namespace v17

namespace v19 {
#define PG_VERSION_NUM 190000
inline uint64 WaitBufHdrUnlocked(BufferDesc* desc) { return wait_for_header(desc); }
inline uint64 LockBufHdr(BufferDesc* desc) { return take_header_lock(desc); }
#include "postgres/bufmap_pin.h"
#undef BUFMAP_PIN_H
#include "postgres/bufmap_miss.h"
#undef BUFMAP_MISS_H
#undef PG_VERSION_NUM
}  // namespace v19

inline BufferDesc* pin_in_version(int major, const BufferTag* tag, BufferAccessStrategy strategy) {
  switch (major) {
    case 15:
      return v15::BufmapPinCachedPage(tag, strategy);
    case 16:
      return v16::BufmapPinCachedPage(tag, strategy);
    case 19:
      return v19::BufmapPinCachedPage(tag, strategy);
    default:
      return v17::BufmapPinCachedPage(tag, strategy);
  }
}

inline int lookup_and_pin_in_version(int major, BufferTag* tag, BufferAccessStrategy strategy) {
  switch (major) {
    case 16:
      return v16::BufmapLookupAndPin(tag, 0, strategy);
    case 19:
      return v19::BufmapLookupAndPin(tag, 0, strategy);
    default:
      return v17::BufmapLookupAndPin(tag, 0, strategy);
  }
}

inline int insert_or_pin_in_version(int major, BufferTag* tag, int victim) {
  switch (major) {
    case 16:
      return v16::BufmapInsertOrPin(tag, 0, victim, nullptr);
    case 19:
      return v19::BufmapInsertOrPin(tag, 0, victim, nullptr);
    default:
      return v17::BufmapInsertOrPin(tag, 0, victim, nullptr);
  }
}

inline bool is_valid_in_version(int major, BufferDesc* desc) {
  return major == 19 ? v19::BufmapIsValid(desc) : v17::BufmapIsValid(desc);
}
