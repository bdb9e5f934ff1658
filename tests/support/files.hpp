// Scratch directories, and faults in the library's file I/O.
#pragma once

#include "harness/temp_directory.hpp"
#include "os/file.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <string>

namespace bufmap::test {

using bench::TempDirectory;

// The last part of the path that `fd` was opened by.
inline std::string name_behind(int fd) {
  std::error_code closed;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), closed).filename();
}

// Stands between the library and the kernel for a scope, but for calls on a directory's STATE. Make
// it before any thread that does I/O; its fields may change at any time.
class FileFaults {
 public:
  struct Call {
    std::atomic<int> error{0};  // While not 0, every call fails with this errno.
    std::atomic<int> count{0};  // Calls so far, failed ones included.
  };
  Call read, write, sync, truncate;

  // While set, every other call fails with EINTR and a transfer moves at most 100 bytes.
  std::atomic<bool> choppy{false};

  FileFaults() : real_(detail::file_calls) {
    active = this;
    detail::file_calls = {
        [](int fd, void* data, std::size_t size, off_t at) {
          return active->fails(active->read, fd) ? -1 : pread(fd, data, active->limit(size), at);
        },
        [](int fd, const void* data, std::size_t size, off_t at) {
          return active->fails(active->write, fd) ? -1 : pwrite(fd, data, active->limit(size), at);
        },
        [](int fd) { return active->fails(active->sync, fd) ? -1 : fsync(fd); },
        [](int fd, off_t size) {
          return active->fails(active->truncate, fd) ? -1 : ftruncate(fd, size);
        },
        [](int fd, const iovec* parts, int count, off_t at) {
          return active->choppy ? detail::file_calls.pread(fd, parts->iov_base, parts->iov_len, at)
                 : active->fails(active->read, fd) ? -1
                                                   : preadv(fd, parts, count, at);
        },
        [](int fd, const iovec* parts, int count, off_t at) {
          return active->choppy ? detail::file_calls.pwrite(fd, parts->iov_base, parts->iov_len, at)
                 : active->fails(active->write, fd) ? -1
                                                    : pwritev(fd, parts, count, at);
        }};
  }
  FileFaults(const FileFaults&) = delete;
  FileFaults& operator=(const FileFaults&) = delete;
  ~FileFaults() {
    detail::file_calls = real_;
    active = nullptr;
  }

 private:
  bool fails(Call& call, int fd) const {
    if (name_behind(fd) == "STATE") {
      return false;
    }
    const bool interrupted = call.count++ % 2 == 0 && choppy;
    const int error = interrupted ? EINTR : call.error.load();
    if (error != 0) {
      errno = error;
    }
    return error != 0;
  }
  std::size_t limit(std::size_t size) const { return choppy && size > 100 ? 100 : size; }

  static inline FileFaults* active = nullptr;
  detail::FileCalls real_;
};

}  // namespace bufmap::test
