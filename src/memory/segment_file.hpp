// The file or POSIX object behind a named segment.
//
// A creator holds an exclusive flock, which the kernel drops if it dies, and marks the file as
// unfinished before it does anything slow. So an unfinished file that can be locked is a dead
// creator's, and a file that is somebody else's is never taken for one.
#pragma once

#include <bufmap/segment.hpp>

#include <utility>

#include "memory/mapping.hpp"
#include "os/file.hpp"

namespace bufmap::detail {

// How to map a segment of `bytes`, which is `in_memory` unless its file is on a disk or hugetlbfs.
MapOptions map_options(const SegmentOptions& options, std::size_t bytes, bool in_memory);

class SegmentFile {
 public:
  enum class Access { read, write, create };
  enum class Contents { removed, empty, unfinished, segment, foreign };

  static Result<SegmentFile> open(SegmentName name, Access access);

  SegmentFile(SegmentFile&&) noexcept = default;
  ~SegmentFile();

  const File& file() const { return file_; }
  // False for a POSIX object and on hugetlbfs, where no stale image can come back.
  bool outlives_the_boot() const;

  // Held until destruction. False if a conflicting lock is held.
  Result<bool> try_lock(bool exclusive) const;
  Result<Contents> contents() const;
  Result<Mapping> map(const SegmentOptions& options) const;
  // Needs the exclusive lock. Sizes, reserves and maps the file; on failure it removes the name.
  Result<Mapping> prepare(std::size_t bytes, const SegmentOptions& options) const;
  Status remove() const;

 private:
  SegmentFile(SegmentName name, File file) : name_(name), file_(std::move(file)) {}

  Status reserve(std::size_t bytes, const SegmentOptions& options) const;
  void allocate_transparent_huge_pages(std::size_t bytes) const;
  Result<Mapping> allocate_huge_pages(std::size_t bytes) const;
  Status mark_unfinished(std::size_t huge_page) const;

  SegmentName name_;
  File file_;
};

}  // namespace bufmap::detail
