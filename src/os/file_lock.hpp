// Locks on files and directories. The kernel drops each at its holder's death, in any container.
#pragma once

#include <sys/file.h>
#include <sys/mman.h>

#include <atomic>
#include <optional>

#include "os/file.hpp"
#include "os/process/byte_lock.hpp"
#include "os/process_lock.hpp"
#include "os/wait.hpp"

namespace bufmap::detail {

// An exclusive flock for a scope. It excludes other descriptions, and so not the threads and forked
// children that share the File, which must outlive it.
class FileLock {
 public:
  // Fails with busy once the time is up, since the holder may be stopped.
  static Result<FileLock> take(const File& file, Timeout timeout) noexcept {
    for (std::optional<Backoff> backoff; flock(file.fd(), LOCK_EX | LOCK_NB) != 0;) {
      if (errno != EWOULDBLOCK && errno != EINTR) {
        return status_of(errno);
      }
      if (!(backoff ? *backoff : backoff.emplace(timeout)).sleep()) {
        return Status::busy;
      }
    }
    return FileLock(file.fd());
  }

  FileLock() = default;
  FileLock(FileLock&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  void operator=(FileLock other) noexcept { std::swap(fd_, other.fd_); }
  ~FileLock() {
    if (fd_ >= 0) {
      const SavedErrno saved;
      flock(fd_, LOCK_UN);  // Closing is not enough: a mapping or a forked child may share it.
    }
  }

 private:
  explicit FileLock(int fd) noexcept : fd_(fd) {}

  int fd_ = -1;
};

// Marks the file as in use until its description has gone, with every duplicate and mapping of it
// in this process and its children. The mark is a read lock on one byte, and never waits.
inline Status mark_in_use(const File& file, std::uint64_t byte = 0) noexcept {
  return status_of_call(byte_lock(file.fd(), F_OFD_SETLK, F_RDLCK, byte));
}

inline void unmark(const File& file, std::uint64_t byte = 0) noexcept {
  const SavedErrno saved;
  byte_lock(file.fd(), F_OFD_SETLK, F_UNLCK, byte);
}

// Whether another description has that mark.
inline Result<bool> is_in_use(const File& file, std::uint64_t byte = 0) noexcept {
  const int found = byte_lock(file.fd(), F_OFD_GETLK, F_WRLCK, byte);
  return found >= 0 ? Result<bool>(found != F_UNLCK) : status_of(errno);
}

// The same mark for one process alone, with a count of those who hold it there.
//
// Only a mapping keeps its description, and fork() does not copy that, so a child does not prolong
// it. On overlayfs a mapping is of the file underneath, and a descriptor has to do.
class ProcessMark {
 public:
  ~ProcessMark() {
    while (is_held()) {
      release();
    }
  }

  // `own` is a description that nobody else shares.
  Status hold(const File& own) noexcept {
    const ProcessLock lock(lock_);
    if (!is_held()) {
      BUFMAP_TRY(mark_in_use(own));
      const bool maps = own.system() != OVERLAYFS_SUPER_MAGIC;
      marked_ = maps ? File() : own.duplicate();
      anchor_ = maps ? mmap(nullptr, 1, PROT_NONE, MAP_SHARED, own.fd(), 0) : MAP_FAILED;
      if (anchor_ != MAP_FAILED) {
        madvise(anchor_, 1, MADV_DONTFORK);  // Without it the mark only lasts longer.
      } else if (!marked_.is_open()) {
        return status_of(errno);
      }
      holder_ = {};
      holds_ = 0;
    }
    ++holds_;
    return Status::ok;
  }

  // Holds it with no system call, if it is held already and meanwhile `bool is_wanted()`.
  template <class Wanted>
  bool hold_again(Wanted is_wanted) noexcept {
    const ProcessLock lock(lock_);
    const bool holds = is_held() && is_wanted();
    holds_ += holds ? 1 : 0;
    return holds;
  }

  // Returns whether the mark has gone.
  bool release() noexcept {
    const ProcessLock lock(lock_);
    const bool is_last = is_held() && --holds_ == 0;
    if (is_last && marked_.is_open()) {
      unmark(std::exchange(marked_, {}));
    } else if (is_last) {
      munmap(anchor_, 1);
    }
    return is_last;
  }

 private:
  bool is_held() const noexcept { return holds_ != 0 && !holder_.is_inherited(); }

  std::atomic<std::uint64_t> lock_{0};
  std::size_t holds_ = 0;
  Origin holder_;
  void* anchor_ = nullptr;
  File marked_;
};

}  // namespace bufmap::detail
