#include "os/file_lock.hpp"

#include <sys/file.h>
#include <sys/mman.h>

#include <optional>

#include "os/errors.hpp"
#include "os/wait.hpp"

namespace bufmap::detail {
namespace {

struct flock one_byte(off_t byte, short type) {
  struct flock range {};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  return range;
}

}  // namespace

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

Status mark_in_use(const File& file, off_t byte) noexcept {
  struct flock range = one_byte(byte, F_RDLCK);
  return status_of_call(fcntl(file.fd(), F_OFD_SETLK, &range));
}

void unmark(const File& file, off_t byte) noexcept {
  const SavedErrno saved;
  struct flock range = one_byte(byte, F_UNLCK);
  fcntl(file.fd(), F_OFD_SETLK, &range);
}

Result<bool> is_in_use(const File& file, off_t byte) noexcept {
  struct flock range = one_byte(byte, F_WRLCK);
  if (fcntl(file.fd(), F_OFD_GETLK, &range) != 0) {
    return status_of(errno);
  }
  return range.l_type != F_UNLCK;
}

Result<ProcessMark> ProcessMark::make(File own) noexcept {
  if (const Status status = mark_in_use(own); status != Status::ok) {
    return status;
  }
  if (own.is_on_overlayfs()) {  // There a mapping refers to the file underneath, and keeps no lock.
    return ProcessMark(nullptr, std::move(own));
  }
  void* anchor = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, own.fd(), 0);
  if (anchor == MAP_FAILED) {
    return status_of(errno);
  }
  madvise(anchor, 1, MADV_DONTFORK);  // Without it the mark only lasts longer.
  return ProcessMark(anchor, File());
}

ProcessMark::~ProcessMark() {
  if (is_inherited()) {
    return;
  }
  const SavedErrno saved;
  if (anchor_ != nullptr) {
    munmap(anchor_, 1);
  } else if (file_.is_open()) {
    unmark(file_);
  }
}

}  // namespace bufmap::detail
