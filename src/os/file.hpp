// File I/O.
//
// Every call retries EINTR and finishes short transfers. After a failure errno holds the cause,
// and no destructor here changes it. A full disk or quota is Status::no_space from any call.
// Threads may share a File, and a forked child may use its parent's.
#pragma once

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <utility>

#include "os/mix.hpp"
#include "os/try.hpp"

namespace bufmap::detail {

// The system calls that tests replace to inject faults. Change them only while no I/O runs.
struct FileCalls {
  ssize_t (*pread)(int, void*, std::size_t, off_t) = ::pread;
  ssize_t (*pwrite)(int, const void*, std::size_t, off_t) = ::pwrite;
  int (*fsync)(int) = ::fsync;
  int (*ftruncate)(int, off_t) = ::ftruncate;
  ssize_t (*preadv)(int, const iovec*, int, off_t) = ::preadv;
  ssize_t (*pwritev)(int, const iovec*, int, off_t) = ::pwritev;
  int (*fdatasync)(int) = ::fdatasync;
  int (*fallocate)(int, int, off_t, off_t) = ::fallocate;
  int (*sync_file_range)(int, off_t, off_t, unsigned) = ::sync_file_range;
  int (*openat)(int, const char*, int, mode_t) = [](int at, const char* path, int flags,
                                                    mode_t mode) {
    return ::openat(at, path, flags, mode);
  };
  int (*close)(int) = ::close;
  int (*fstatat)(int, const char*, struct stat*, int) = ::fstatat;
  int (*mkdir)(const char*, mode_t) = ::mkdir;
  int (*unlinkat)(int, const char*, int) = ::unlinkat;
  int (*renameat)(int, const char*, int, const char*) = ::renameat;
};
extern FileCalls file_calls;

using FileInfo = struct stat;

inline bool is_same_file(const FileInfo& one, const FileInfo& other) noexcept {
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

// An odd hash of the device and the inode.
inline std::uint64_t identity_of(const FileInfo& file) noexcept {
  return mix(file.st_dev, file.st_ino) | 1;
}

class File {
 public:
  // These take the flags of open(2). The descriptor is above 2 and is closed on exec, and a new
  // file is private to its owner.
  BUFMAP_API static Result<File> open(const char* path, int flags,
                                      int directory = AT_FDCWD) noexcept;
  static Result<File> open_shared_memory(const char* name, int flags) noexcept;

  File() = default;
  explicit File(int fd) noexcept : fd_(fd) {}
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  BUFMAP_API ~File();

  bool is_open() const noexcept { return fd_ >= 0; }
  int fd() const noexcept { return fd_; }
  // It is closed after a failure.
  File duplicate() const noexcept { return File(fcntl(fd_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)); }
  // The caller takes over the descriptor.
  int release() noexcept { return std::exchange(fd_, -1); }

  // Fails with short_read if the file ends first, else with read_failed.
  Status read(std::span<std::byte> page, std::uint64_t offset) const noexcept;
  // After write_failed or no_space, any part of the page may have been written.
  Status write(std::span<const std::byte> page, std::uint64_t offset) const noexcept;
  // These two use up `parts`. A read that finds no byte at all fails with no_such_page.
  Status read_parts(std::span<iovec> parts, std::uint64_t offset) const noexcept;
  Status write_parts(std::span<iovec> parts, std::uint64_t offset) const noexcept;
  Status write_zeros(std::uint64_t offset, std::uint64_t bytes) const noexcept;
  // After a failure the kernel may have dropped the unsynced writes, and a second sync may then
  // succeed without them. They are safe only once they have been written again.
  Status sync(bool only_data = false) const noexcept;
  // Fails as sync() would for a write-back that has already failed, but usually starts none.
  Status check_write_back() const noexcept;
  // It does not wait, and so leaves any failure for the next sync.
  void start_write_back() const noexcept {
    file_calls.sync_file_range(fd_, 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  // Cuts the file, or extends it with a hole.
  Status truncate(std::uint64_t bytes) const noexcept;
  // Allocates the space, and keeps the file's size. A failure may do a part. Where the file system
  // has no such call, errno is EOPNOTSUPP.
  Status reserve(std::uint64_t offset, std::uint64_t bytes) const noexcept;
  // Asks a file system that copies on write not to, for a file that is still empty.
  void prefer_writes_in_place() const noexcept;
  // Lets the owner of `other` use this new file. Fails with permission if there is no way to.
  Status admit_owner_of(const File& other) const noexcept;
  // Its file system's magic number. One that cannot be told counts as overlayfs.
  std::uint32_t system() const noexcept;
  // Of the file itself, or of the entry `name` of a directory.
  Result<FileInfo> info(const char* name = "") const noexcept;
  Result<std::uint64_t> size() const noexcept;

 private:
  int fd_ = -1;
};

}  // namespace bufmap::detail
