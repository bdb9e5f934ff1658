#include "os/file_lock.hpp"

#include <sys/file.h>

#include <optional>

#include "os/errors.hpp"
#include "os/process/byte_lock.hpp"
#include "os/wait.hpp"

namespace bufmap::detail {

Result<FileLock> FileLock::take(const File& file, Timeout timeout) noexcept {
  std::optional<Backoff> backoff;
  while (flock(file.fd(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) {
      return status_of(errno);
    }
    if (!(backoff ? *backoff : backoff.emplace(timeout)).sleep()) {
      return Status::busy;
    }
  }
  return FileLock(file.fd());
}

FileLock::~FileLock() {
  if (fd_ >= 0) {
    const SavedErrno saved;
    flock(fd_, LOCK_UN);  // Closing is not enough: a mapping or a forked child may share the lock.
  }
}

Status mark_in_use(const File& file, std::uint64_t byte) noexcept {
  return status_of_call(byte_lock(file.fd(), F_OFD_SETLK, F_RDLCK, byte));
}

void unmark(const File& file, std::uint64_t byte) noexcept {
  const SavedErrno saved;
  byte_lock(file.fd(), F_OFD_SETLK, F_UNLCK, byte);
}

Result<bool> is_in_use(const File& file, std::uint64_t byte) noexcept {
  const int found = byte_lock(file.fd(), F_OFD_GETLK, F_WRLCK, byte);
  return found >= 0 ? Result<bool>(found != F_UNLCK) : status_of(errno);
}

}  // namespace bufmap::detail
