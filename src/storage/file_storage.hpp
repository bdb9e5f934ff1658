// The file storage's insides, for its C functions and for the storage on io_uring.
#pragma once

#include <bufmap/storage.hpp>

#include <atomic>
#include <cstdint>
#include <span>

#include "storage/file_cache.hpp"
#include "storage/page_size.hpp"

namespace bufmap::detail {

// The context of a file storage. A fork's pages lie in order in one file, or in segments: then it
// ends in the first that is not full, and any after that one are what a crash has left.
class ForkFiles {
 public:
  // Where a block lies.
  struct Place {
    FileId file;
    std::uint64_t offset;
    std::uint64_t blocks;  // From there to the end of a full file.
  };

  // The file storage that a client of `storage` binds, or null.
  static ForkFiles* bound_by(const Storage& storage) noexcept;
  // Null unless the storage's context, `read` and `write` are a file storage's too.
  BUFMAP_API static ForkFiles* of(const Storage& storage) noexcept;
  // The `bind_pool` of every file storage, for a host's that passes the call on.
  BUFMAP_API static int bind(void* context, std::uint64_t pool) noexcept;
  BUFMAP_API static void unbind(void* context, std::uint64_t pool) noexcept;
  // Its `sync`, at one address in every library.
  BUFMAP_API static int sync_all(void* context) noexcept;

  ForkFiles(Private<DataDirectory> directory, const FileStorageOptions& options) noexcept;

  std::size_t page_size() const noexcept { return page_size_; }
  BUFMAP_API Status read(const Tag& tag, std::span<std::byte> page) noexcept;
  BUFMAP_API Status write(const Tag& tag, std::span<const std::byte> page) noexcept;
  Result<std::uint32_t> size(const Tag& fork) noexcept;
  Status drop(const Range& range) noexcept;
  Status sync() noexcept { return cache_.sync(nullptr); }

  BUFMAP_API Status read_pages(const Tag& first, std::span<void* const> pages) noexcept;
  BUFMAP_API Status write_pages(const Tag& first, std::span<const void* const> pages) noexcept;
  // The zeros take the place of a torn last page. Fails with bad_range unless the fork ends at
  // `first`.
  BUFMAP_API Status grow_fork(const Tag& first, std::uint32_t count) noexcept;
  Status sync_range(const Range* range, bool wait) noexcept {
    return wait ? cache_.sync(range) : cache_.start_write_back(range);
  }
  Status forget(const Range& range) noexcept { return revoke_leases(range, 0); }
  bool is_temporary(const Tag& fork) const noexcept { return directory_->is_temporary(fork); }

  DataDirectory& directory() const noexcept { return *directory_; }
  FileCache& cache() noexcept { return cache_; }
  Place place_of(Tag tag) const noexcept {
    const std::uint64_t block = tag.block % file_blocks_;
    tag.block = static_cast<std::uint32_t>(tag.block / file_blocks_);
    return {tag, block * page_size_, file_blocks_ - block};
  }
  bool is_direct() const noexcept { return is_direct_; }
  // False if direct I/O cannot use this memory. The calls here then go through a copy.
  bool can_transfer(std::span<const void* const> pages) const noexcept {
    return !is_direct_ || std::ranges::all_of(pages, [&](const void* page) {
      return reinterpret_cast<std::uintptr_t>(page) % direct_io_alignment(page_size_) == 0;
    });
  }

 private:
  static constexpr std::uint64_t kWholeFork = std::uint64_t{1} << 32;

  template <class Transfer>
  Status in_runs(Tag first, std::span<const void* const> pages, Transfer transfer) noexcept;
  Status read_run(const Place& place, std::span<const void* const> pages) noexcept;
  Status write_run(const Place& place, std::span<const void* const> pages, bool copy) noexcept;
  Status grow_file(const Place& place, std::uint64_t blocks) noexcept;
  Status reserve(FileCache::Entry& data, std::uint64_t start, std::uint64_t end) const noexcept;
  BUFMAP_API Status revoke_leases(const Range& range, std::uint64_t first_segment) const noexcept;
  Result<FileCache::Use> open_to_write(const Place& place, std::uint64_t blocks,
                                       FileCache::Access access) noexcept;
  Status truncate(const Tag& first) noexcept;
  Status remove_forks(const Range& range) noexcept;
  Status remove_from(FileId first) noexcept;
  Status remove(const FileId& id) noexcept;

  Private<DataDirectory> directory_;
  std::size_t page_size_;
  std::uint64_t file_blocks_;
  bool is_direct_;
  FileCache cache_;
  // Half of a fork's hash, and the segment in which it last ended.
  std::atomic<std::uint64_t> last_segments_[64] = {};
};

inline constexpr StorageExtensions kFileExtensions = [] {
  StorageExtensions all = extensions_for<ForkFiles>();
  all.sync = ForkFiles::sync_all;
  all.bind_pool = ForkFiles::bind;
  all.unbind_pool = ForkFiles::unbind;
  // Each ring on io_uring marks the directory's byte at its process's id.
  all.has_queue = [](void* context, std::uint64_t process) noexcept {
    const Result<bool> marked =
        is_in_use(static_cast<ForkFiles*>(context)->directory().file(), process);
    return marked.ok() && !*marked ? 0 : 1;
  };
  return all;
}();

Result<Storage> open_file_storage(const char* path, std::size_t page_size,
                                  const FileStorageOptions& options) noexcept;
// Leaves `storage` zeroed. Accepts one that already is.
void close_file_storage(Storage& storage) noexcept;

}  // namespace bufmap::detail
