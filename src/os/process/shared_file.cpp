#include "os/process/shared_file.hpp"

#include <bufmap/detail/os/private_memory.hpp>

#include <sys/mman.h>

#include <cstdio>

#include "os/errors.hpp"
#include "os/file.hpp"
#include "os/process/byte_lock.hpp"

namespace bufmap::detail {
namespace {

// The entries form a list that only grows, and are reused. It needs no lock, so fork() is safe at
// any moment. Whoever asks about an address keeps its mapping, and so its entry, from changing.
struct SharedFile {
  bool contains(const void* address) const {
    const std::byte* first = begin.load();
    return first != nullptr && address >= first && address < end.load() && first == begin.load();
  }

  // The host may have closed it, and another file may have its number by now. It is then -1.
  int checked_descriptor() const {
    FileInfo now{};
    return fstat(descriptor, &now) == 0 && is_same_file(now, info) ? descriptor : -1;
  }

  // On hugetlbfs, a mapping is at least one block long.
  std::size_t anchor_bytes() const { return static_cast<std::size_t>(info.st_blksize); }

  SharedFile* next = nullptr;
  std::atomic<bool> taken{true};
  std::atomic<const std::byte*> begin{nullptr}, end{nullptr};
  int descriptor = -1;
  FileInfo info{};
  std::atomic<std::uint64_t> locked_in{0};  // The generation of the process that holds `anchor`.
  std::atomic<void*> anchor{nullptr};       // The mapping that keeps the lock.
};

constinit std::atomic<SharedFile*> shared_files{nullptr};

template <class Wanted>
SharedFile* find_file(Wanted wanted) {
  SharedFile* file = shared_files.load();
  while (file != nullptr && !wanted(*file)) {
    file = file->next;
  }
  return file;
}

SharedFile* file_behind(const void* address) {
  return find_file([&](const SharedFile& file) { return file.contains(address); });
}

// Returns the anchor, or MAP_FAILED.
void* take_lock(const SharedFile& file, std::uint64_t byte) {
  char path[48];  // The file is opened anew, since a duplicate would share its description.
  std::snprintf(path, sizeof path, "/proc/thread-self/fd/%d", file.checked_descriptor());
  const Result<File> own = File::open(path, O_RDONLY);
  const bool locks = own && byte_lock(own->fd(), F_OFD_SETLK, F_RDLCK, byte) >= 0;
  constexpr int kFlags = MAP_SHARED | MAP_NORESERVE;
  return locks ? mmap(nullptr, file.anchor_bytes(), PROT_NONE, kFlags, own->fd(), 0) : MAP_FAILED;
}

}  // namespace

void register_shared_file(Memory memory, int descriptor) noexcept {
  SharedFile* file = find_file([](SharedFile& entry) { return !entry.taken.exchange(true); });
  if (file == nullptr) {
    if (file = make_private<SharedFile>().release(); file == nullptr) {
      return;
    }
    while (!shared_files.compare_exchange_weak(file->next, file)) {
    }
  }
  file->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  fstat(descriptor, &file->info);
  file->end = memory.data() + memory.size();
  file->begin = memory.data();
}

void unregister_shared_file(Memory memory) noexcept {
  const SavedErrno saved;
  if (SharedFile* file = file_behind(memory.data())) {
    file->begin = nullptr;
    if (file->locked_in.exchange(0) == process_state().generation.load()) {
      munmap(file->anchor, file->anchor_bytes());
    }
    close(file->checked_descriptor());
    file->taken = false;
  }
}

const std::byte* shared_file_start(const void* shared) noexcept {
  const SharedFile* file = file_behind(shared);
  return file != nullptr ? file->begin.load() : nullptr;
}

int shared_file_descriptor(const void* shared) noexcept {
  const SharedFile* file = file_behind(shared);
  return file != nullptr ? file->checked_descriptor() : -1;
}

bool lock_shared_file(const void* shared, std::uint64_t name) noexcept {
  SharedFile* file = file_behind(shared);
  const std::uint64_t generation = process_state().generation;
  std::uint64_t seen = file != nullptr ? file->locked_in.load() : generation;
  if (seen == generation) {
    return file != nullptr;
  }
  const SavedErrno saved;
  if (void* anchor = take_lock(*file, name); anchor != MAP_FAILED) {
    // The lock is tested because on overlayfs a mapping does not keep it.
    if (madvise(anchor, file->anchor_bytes(), MADV_DONTFORK) == 0 &&
        test_byte_lock(file->descriptor, name) == Liveness::alive &&
        file->locked_in.compare_exchange_strong(seen, generation)) {
      file->anchor = anchor;
    } else {
      munmap(anchor, file->anchor_bytes());
    }
  }
  return file->locked_in == generation;
}

}  // namespace bufmap::detail
