// Opening a file on a descriptor above 2.
//
// A daemon may have closed descriptors 0 to 2 and still print a warning, which would land in
// whichever file took their place. Moving the file afterwards leaves a window for another thread's
// warning, so the closed descriptors are filled with placeholders while a writable file is opened.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "os/errors.hpp"
#include "os/file.hpp"
#include "os/process_lock.hpp"

namespace bufmap::detail {
namespace {

constexpr int kStandardStreams = 3;
constexpr mode_t kNewFileMode = S_IRUSR | S_IWUSR;

// Once this is set, a standard descriptor that looks open may be another thread's placeholder.
constinit std::atomic<bool> placeholders_used{false};
constinit std::atomic<std::uint64_t> placeholder_lock{0};

bool standard_streams_are_open() {
  pollfd streams[kStandardStreams] = {{0, 0, 0}, {1, 0, 0}, {2, 0, 0}};
  const auto is_closed = [](const pollfd& stream) { return (stream.revents & POLLNVAL) != 0; };
  return poll(streams, kStandardStreams, 0) >= 0 && std::ranges::none_of(streams, is_closed);
}

template <class Open>
int open_behind_placeholders(Open open_file) {
  placeholders_used.store(true);
  const ProcessLock lock(placeholder_lock);
  // Reads and writes of an O_PATH descriptor fail with EBADF, as those of a closed one do.
  File placeholders[kStandardStreams];
  for (File& placeholder : placeholders) {
    File lowest(::open("/", O_PATH | O_CLOEXEC));
    if (lowest.fd() >= kStandardStreams) {
      break;
    }
    placeholder = std::move(lowest);
  }
  return uninterrupted(open_file);
}

template <class Open>
Result<File> open_above_streams(int flags, Open open_file) {
  const bool is_safe =
      ((flags & O_ACCMODE) == O_RDONLY || standard_streams_are_open()) && !placeholders_used;
  File file(is_safe ? uninterrupted(open_file) : open_behind_placeholders(open_file));
  if (file.is_open() && file.fd() < kStandardStreams) {
    placeholders_used = true;
    file = file.duplicate();
  }
  return file.is_open() ? Result<File>(std::move(file)) : status_of(errno);
}

}  // namespace

Result<File> File::open(const char* path, int flags, int directory) noexcept {
  return open_above_streams(
      flags, [&] { return file_calls.openat(directory, path, flags | O_CLOEXEC, kNewFileMode); });
}

Result<File> File::open_shared_memory(const char* name, int flags) noexcept {
  return open_above_streams(flags, [&] { return shm_open(name, flags | O_CLOEXEC, kNewFileMode); });
}

}  // namespace bufmap::detail
