// Locks on files and directories. The kernel drops each at its holder's death, in any container.
#pragma once

#include <bufmap/detail/os/deadline.hpp>

#include <utility>

#include "os/file.hpp"

namespace bufmap::detail {

// An exclusive flock for a scope. It excludes other descriptions, and so not the threads and forked
// children that share the File, which must outlive it.
class FileLock {
 public:
  // Fails with busy once the time is up, since the holder may be stopped.
  static Result<FileLock> take(const File& file, Timeout timeout) noexcept;

  FileLock(FileLock&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~FileLock();

 private:
  explicit FileLock(int fd) noexcept : fd_(fd) {}

  int fd_;
};

// Marks the file as in use until its description has gone, with every duplicate and mapping of it
// in this process and its children. The mark is a read lock on one byte, and never waits.
BUFMAP_API Status mark_in_use(const File& file, std::uint64_t byte = 0) noexcept;
void unmark(const File& file, std::uint64_t byte = 0) noexcept;
// Whether another description has that mark.
BUFMAP_API Result<bool> is_in_use(const File& file, std::uint64_t byte = 0) noexcept;

}  // namespace bufmap::detail
