// What a segment in a file knows of its past: whether it was closed cleanly, and where it was.
//
// The kernel writes a mapped file back in any order. So after a power failure, or in a copy that
// was made meanwhile, a segment that was in use may hold any mixture of its earlier pages.
//
//   clean -> in use   the first to open it syncs that to the file, before anything else changes
//   in use -> clean   the last to close it syncs the whole file, and then that
//
// Each writable mapping marks the file as in use, which forked children inherit with it. An opener
// that finds no mark, and a record of use in another boot or another file, counts a crash. So does
// whoever fails to sync a segment that was in use. A mark outranks the boot id, which some
// containers fake. The record changes only under the FileLock.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>
#include <bufmap/detail/os/deadline.hpp>
#include <bufmap/detail/os/private_memory.hpp>

#include <climits>
#include <cstdint>

#include "os/file.hpp"

namespace bufmap::detail {

// It lies in the segment's header. Release 0.1 left zeros there, which read as closed cleanly.
struct UseRecord {
  static constexpr std::size_t kOffset = 32;
  static constexpr std::uint64_t kClosed = 0;

  bool operator==(const UseRecord&) const = default;

  std::uint64_t boot;       // The one in which it is in use, or kClosed.
  std::uint64_t crashes;    // The times that it was found in use with no user left to vouch for it.
  std::uint64_t file;       // A hash of the file's device and inode.
  std::uint64_t directory;  // A hash of the path of the directory that holds the file.
};

// The record of the segment that contains `shared`, or null if that memory has none.
const UseRecord* use_record_of(const void* shared) noexcept;

// One writable mapping of a segment's file.
class SegmentUse {
 public:
  // The caller holds the FileLock of `file`, through which `mapping` was made.
  static Result<Private<SegmentUse>> begin(const char* path, const File& file, Mapping mapping,
                                           Timeout timeout) noexcept;

  SegmentUse() = default;
  SegmentUse(const SegmentUse&) = delete;
  SegmentUse& operator=(const SegmentUse&) = delete;
  ~SegmentUse();

 private:
  Status record_opening(const File& file) const noexcept;
  Status record_closing() const noexcept;

  Mapping mapping_;
  Timeout timeout_{};
  std::uint64_t identity_ = 0;
  char path_[PATH_MAX] = {};  // Absolute. A descriptor would be shared with forked children.
};

}  // namespace bufmap::detail
