#include "os/file.hpp"

#include <endian.h>
#include <linux/fs.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>

#include "os/errors.hpp"

namespace bufmap::detail {

constinit FileCalls file_calls;

namespace {

// Moves all of `parts`, or fails with short_read or no_such_page once a call moves nothing. It
// calls `one` for a single part, since that is cheaper, and `many` for several.
template <class One, class Many>
Status transfer(One one, Many many, int fd, std::span<iovec> parts, std::uint64_t offset,
                Status failure) {
  for (std::size_t done = 0, count = 0;; done += count) {
    for (; !parts.empty() && count >= parts[0].iov_len; parts = parts.subspan(1)) {
      count -= parts[0].iov_len;
    }
    if (parts.empty()) {
      return Status::ok;
    }
    parts[0] = {static_cast<std::byte*>(parts[0].iov_base) + count, parts[0].iov_len - count};
    const auto at = static_cast<off_t>(offset + done);
    const ssize_t moved = uninterrupted([&] {
      return parts.size() == 1 ? one(fd, parts[0].iov_base, parts[0].iov_len, at)
                               : many(fd, parts.data(), static_cast<int>(parts.size()), at);
    });
    if (moved <= 0) {
      return moved < 0   ? status_of(errno, failure)
             : done != 0 ? Status::short_read
                         : Status::no_such_page;
    }
    count = static_cast<std::size_t>(moved);
  }
}

}  // namespace

File::~File() {
  if (is_open()) {
    const SavedErrno saved;
    file_calls.close(fd_);
  }
}

Status File::read_parts(std::span<iovec> parts, std::uint64_t offset) const noexcept {
  return transfer(file_calls.pread, file_calls.preadv, fd_, parts, offset, Status::read_failed);
}

// A device that takes nothing and gives no reason is full.
Status File::write_parts(std::span<iovec> parts, std::uint64_t offset) const noexcept {
  const Status status =
      transfer(file_calls.pwrite, file_calls.pwritev, fd_, parts, offset, Status::write_failed);
  return status == Status::short_read || status == Status::no_such_page ? status_of(ENOSPC)
                                                                        : status;
}

Status File::read(std::span<std::byte> page, std::uint64_t offset) const noexcept {
  iovec part{page.data(), page.size()};
  const Status status = read_parts({&part, 1}, offset);
  return status == Status::no_such_page ? Status::short_read : status;
}

Status File::write(std::span<const std::byte> page, std::uint64_t offset) const noexcept {
  iovec part{const_cast<std::byte*>(page.data()), page.size()};
  return write_parts({&part, 1}, offset);
}

Status File::write_zeros(std::uint64_t offset, std::uint64_t bytes) const noexcept {
  static std::byte zeros[64 << 10];  // Never written, so it takes no memory.
  for (std::uint64_t done = 0; done < bytes; done += sizeof zeros) {
    BUFMAP_TRY(write({zeros, std::min<std::size_t>(bytes - done, sizeof zeros)}, offset + done));
  }
  return Status::ok;
}

Status File::sync(bool only_data) const noexcept {
  const auto call = only_data ? file_calls.fdatasync : file_calls.fsync;
  return uninterrupted([&] { return call(fd_); }) == 0 ? Status::ok : status_of_failed_sync(errno);
}

// The kernel keeps one error for the whole file, so waiting for a range past its end finds it. On
// overlayfs that call never reaches the file underneath.
Status File::check_write_back() const noexcept {
  const auto wait = [&] {
    return file_calls.sync_file_range(fd_, off_t{1} << 62, 1, SYNC_FILE_RANGE_WAIT_BEFORE);
  };
  if (system() == OVERLAYFS_SUPER_MAGIC) {
    return sync();
  }
  if (uninterrupted(wait) == 0) {
    return Status::ok;
  }
  const bool is_denied = errno == ENOSYS || errno == EPERM || errno == EINVAL;
  return is_denied ? sync() : status_of_failed_sync(errno);
}

Status File::truncate(std::uint64_t bytes) const noexcept {
  const auto cut = [&] { return file_calls.ftruncate(fd_, static_cast<off_t>(bytes)); };
  return status_of_call(uninterrupted(cut), Status::write_failed);
}

// In steps, which shrink, because an older tmpfs undoes a whole call when a signal interrupts it.
Status File::reserve(std::uint64_t offset, std::uint64_t bytes) const noexcept {
  for (std::uint64_t done = 0, step = 4 << 20; done < bytes;) {
    const std::uint64_t count = std::min(bytes - done, step);
    if (file_calls.fallocate(fd_, FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset + done),
                             static_cast<off_t>(count)) == 0) {
      done += count;
    } else if (errno == EINTR) {
      step = std::max<std::uint64_t>(step / 2, 4096);
    } else {
      return status_of(errno, Status::write_failed);
    }
  }
  return Status::ok;
}

void File::prefer_writes_in_place() const noexcept {
  if (int flags = 0; syscall(SYS_ioctl, fd_, FS_IOC_GETFLAGS, &flags) == 0) {
    flags |= FS_NOCOW_FL;
    syscall(SYS_ioctl, fd_, FS_IOC_SETFLAGS, &flags);
  }
}

// Root gives the file away, and anybody else adds the owner to its access list. EINVAL means that
// this namespace has no such user.
Status File::admit_owner_of(const File& other) const noexcept {
  const FileInfo own = BUFMAP_TRY(info()), home = BUFMAP_TRY(other.info());
  if (home.st_uid == own.st_uid || home.st_uid == 0 || fchown(fd_, home.st_uid, home.st_gid) == 0 ||
      errno == EINVAL) {
    return Status::ok;
  }
  const auto entry = [&](std::uint16_t tag, bool allowed) -> posix_acl_xattr_entry {
    const auto rights = static_cast<std::uint16_t>(allowed ? own.st_mode >> 6 & 7 : 0);
    return {htole16(tag), htole16(rights), htole32(home.st_uid)};
  };
  const struct {
    posix_acl_xattr_header header;
    posix_acl_xattr_entry entries[5];
  } list{{htole32(POSIX_ACL_XATTR_VERSION)},
         {entry(ACL_USER_OBJ, true), entry(ACL_USER, true), entry(ACL_GROUP_OBJ, false),
          entry(ACL_MASK, true), entry(ACL_OTHER, false)}};
  return fsetxattr(fd_, "system.posix_acl_access", &list, sizeof list, 0) == 0
             ? Status::ok
             : status_of(errno == EOPNOTSUPP ? EPERM : errno);
}

std::uint32_t File::system() const noexcept {
  struct statfs found {};
  return fstatfs(fd_, &found) == 0 ? static_cast<std::uint32_t>(found.f_type)
                                   : OVERLAYFS_SUPER_MAGIC;
}

Result<FileInfo> File::info(const char* name) const noexcept {
  const int flags = *name == 0 ? AT_EMPTY_PATH : 0;
  FileInfo info{};
  const int result = uninterrupted([&] { return file_calls.fstatat(fd_, name, &info, flags); });
  return result == 0 ? Result<FileInfo>(info) : status_of(errno);
}

// No transfer uses the descriptor's position, and moving it is the cheapest way to ask.
Result<std::uint64_t> File::size() const noexcept {
  const off_t end = lseek(fd_, 0, SEEK_END);
  return end >= 0 ? Result<std::uint64_t>(static_cast<std::uint64_t>(end)) : status_of(errno);
}

}  // namespace bufmap::detail
