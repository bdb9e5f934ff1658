// One process's open files in a data directory.
//
// A descriptor through which something was written is synced before it is closed, unless some
// process has synced the file since. Otherwise the kernel could drop the inode, and with it the
// only record of a failed write-back.
//
// Threads share the cache through a count of users in each entry, and nobody waits for an entry. So
// fork() is safe at any moment: the child only loses the entries that other threads were using.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <optional>

#include "os/file.hpp"
#include "storage/directory_state.hpp"
#include "storage/file_id.hpp"

namespace bufmap::detail {

struct DirectoryOptions {
  bool create = true;   // Make the directory and its marker if they are missing.
  bool durable = true;  // False for scratch data, which is never synced.
  bool read_only = false;
  bool direct_io = false;
  std::uint32_t open_files = 64;
  Timeout timeout = kFileTimeout;
};

class OpenFile;
using FileChange = UnsyncedFiles::Change;

class FileCache {
 public:
  // Every access but the first asks the kernel whether the descriptor's file still has the name.
  // The first asks only if one of our processes has created or removed a file since the last time.
  enum class Access { quick_read, read, write, create };

  // `state` is null if the directory is read-only. It and `directory` must outlive the cache.
  FileCache(const Directory& directory, const FileNaming& naming, DirectoryState* state,
            const DirectoryOptions& options) noexcept;
  FileCache(const FileCache&) = delete;
  FileCache& operator=(const FileCache&) = delete;
  ~FileCache();

  // Fails with not_found, or with read_only for a write.
  Result<OpenFile> open(const FileId& id, Access access) noexcept;

  // Calls `work`, which returns a Status or a Result. If descriptors have run out, it closes the
  // idle ones and calls it again.
  template <class Work>
  auto with_descriptors(Work work) noexcept {
    for (;;) {
      auto result = work();
      if (status_in(result) != Status::system || (errno != EMFILE && errno != ENFILE) ||
          !close_idle()) {
        return result;
      }
    }
  }

  // Returns whether it closed any.
  bool close_idle() noexcept;

  // Where changes are recorded, or null if none is ever synced.
  UnsyncedFiles* unsynced() const noexcept {
    return state_ != nullptr && options_.durable ? &state_->unsynced() : nullptr;
  }
  FileChange begin_name_change() const noexcept {
    return unsynced() != nullptr ? unsynced()->names().begin_change() : nullptr;
  }

 private:
  friend OpenFile;

  struct Descriptor {
    FileId id;
    File file;
    bool writable = false;
  };
  struct Entry : Descriptor {
    std::atomic<bool> written{false};
    std::atomic<std::uint32_t> users{0};        // With kChanging, the entry is one thread's.
    std::atomic<std::uint32_t> fingerprint{0};  // Of `id`, or zero if nobody is to find the entry.
    std::atomic<std::uint64_t> checked_at{0};   // DirectoryState::name_changes() at the last check.
    // The inode is zero until the first check, which a file that is used once never needs.
    std::atomic<dev_t> device{0};
    std::atomic<ino_t> inode{0};
  };

  static constexpr std::uint32_t kChanging = std::uint32_t{1} << 31;
  static constexpr std::size_t kMaxWays = 64;

  static Status status_in(Status status) noexcept { return status; }
  template <class T>
  static Status status_in(const Result<T>& result) noexcept {
    return result.status();
  }

  template <class Wanted>
  Entry* search(const FileId& id, std::size_t skip, Wanted wanted) noexcept;
  Entry* find(const FileId& id) noexcept;
  // If it asks the kernel, it also learns the file's `size`.
  Result<bool> has_its_name(Entry& entry, Access access,
                            std::optional<std::uint64_t>* size = nullptr) const noexcept;
  Result<Descriptor> open_anew(const FileId& id, Access access) noexcept;
  Result<File> open_named(const FileId& id, int flags) noexcept;
  Result<File> create(const FileId& id) noexcept;
  Entry* take_entry(const FileId& id, bool may_sync) noexcept;
  BUFMAP_API void release(Entry& entry) noexcept;
  static bool try_take(Entry& entry) noexcept;
  bool needs_sync(const Entry& entry) const noexcept;
  void close(Entry& entry) const noexcept;

  const Directory& directory_;
  FileNaming naming_;
  DirectoryState* state_;
  DirectoryOptions options_;
  std::span<Entry> entries_;  // Empty if memory is short, and then no file stays open.
  std::atomic<std::size_t> evictions_{0};
};

// One use of a file, which stays open meanwhile. Its cache must outlive it.
class OpenFile {
 public:
  OpenFile(OpenFile&& other) noexcept
      : cache_(other.cache_),
        entry_(std::exchange(other.entry_, nullptr)),
        fresh_(other.fresh_),
        size_(other.size_) {}
  ~OpenFile() {
    if (entry_ != nullptr) {
      cache_->release(*std::exchange(entry_, nullptr));
    }
  }

  const File& file() const noexcept { return entry_->file; }
  int fd() const noexcept { return entry_->file.fd(); }
  // Whether the file was opened by its name for this very use.
  bool is_fresh() const noexcept { return fresh_; }
  // The size before this use changes it. A check of the name has often told that already.
  Result<std::uint64_t> first_size() const noexcept { return size_ ? *size_ : file().size(); }
  void note_write() const noexcept { entry_->written = true; }
  // The descriptor is closed when its last use ends.
  void discard() const noexcept { entry_->fingerprint = 0; }

 private:
  friend FileCache;
  OpenFile(FileCache& cache, FileCache::Entry& entry, bool fresh) noexcept
      : cache_(&cache), entry_(&entry), fresh_(fresh) {}

  FileCache* cache_;
  FileCache::Entry* entry_;
  bool fresh_;
  std::optional<std::uint64_t> size_;
};

}  // namespace bufmap::detail
