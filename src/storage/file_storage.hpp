// The file storage's insides, for its C functions and for the storage on io_uring.
#pragma once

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

  static constexpr std::uint64_t kWholeFork = std::uint64_t{1} << 32;

  // Those of every file storage. Their functions have one address in every library.
  BUFMAP_API static const StorageExtensions& extensions() noexcept;
  // The file storage that a client of `storage` binds, or null.
  static ForkFiles* bound_by(const Storage& storage) noexcept {
    const bool is_ours =
        storage.extensions && storage.extensions->bind_pool == extensions().bind_pool;
    return is_ours ? static_cast<ForkFiles*>(storage.extensions_context) : nullptr;
  }
  // Null unless the storage's context, `read` and `write` are a file storage's too.
  static ForkFiles* of(const Storage& storage) noexcept {
    ForkFiles* const files = bound_by(storage);
    const bool is_whole = files != nullptr && files == storage.context &&
                          storage.read == storage.extensions->read &&
                          storage.write == storage.extensions->write;
    return is_whole ? files : nullptr;
  }

  ForkFiles(Private<DataDirectory> directory, const FileStorageOptions& options) noexcept
      : file_blocks(options.segment_blocks != 0 ? options.segment_blocks : kWholeFork),
        is_direct(options.direct_io),
        directory_(std::move(directory)),
        cache_(*directory_, options.open_files, is_direct ? O_DIRECT : 0) {}

  std::size_t page_size() const noexcept { return directory_->options().page_size; }
  Status read(const Tag& tag, std::span<std::byte> page) noexcept;
  Status write(const Tag& tag, std::span<const std::byte> page) noexcept;
  Result<std::uint32_t> size(const Tag& fork) noexcept;
  Status drop(const Range& range) noexcept;
  Status sync() noexcept { return cache_.sync(nullptr); }

  // For a host's storage that passes these two on.
  Status bind_pool(std::uint64_t pool) noexcept {
    return Binding::exclude_others(*directory_, pool);
  }
  void unbind_pool(std::uint64_t /*pool*/) noexcept { directory_->clients.release(); }
  Status read_pages(const Tag& first, std::span<void* const> pages) noexcept;
  Status write_pages(const Tag& first, std::span<const void* const> pages) noexcept;
  // The zeros take the place of a torn last page. Fails with bad_range unless the fork ends at
  // `first`.
  Status grow_fork(const Tag& first, std::uint32_t count) noexcept;
  Status sync_range(const Range* range, bool wait) noexcept {
    return wait ? cache_.sync(range) : cache_.start_write_back(range);
  }
  Status forget(const Range& range) noexcept;
  bool is_temporary(const Tag& fork) const noexcept { return directory_->is_temporary(fork); }

  DataDirectory& directory() const noexcept { return *directory_; }
  FileCache& cache() noexcept { return cache_; }
  Place place_of(Tag tag) const noexcept {
    const std::uint64_t block = tag.block % file_blocks;
    tag.block = static_cast<std::uint32_t>(tag.block / file_blocks);
    return {tag, block * page_size(), file_blocks - block};
  }
  bool has_segments() const noexcept { return file_blocks != kWholeFork; }
  // False if direct I/O cannot use this memory. The calls here then go through a copy.
  bool can_transfer(std::span<const void* const> pages) const noexcept {
    return !is_direct || std::ranges::all_of(pages, [&](const void* page) {
      return reinterpret_cast<std::uintptr_t>(page) % direct_io_alignment(page_size()) == 0;
    });
  }

  const std::uint64_t file_blocks;
  const bool is_direct;

 private:
  Private<DataDirectory> directory_;
  FileCache cache_;
  // Half of a fork's hash, and the segment in which it last ended.
  std::atomic<std::uint64_t> last_segments_[64] = {};
};

Result<Storage> open_file_storage(const char* path, std::size_t page_size,
                                  const FileStorageOptions& options) noexcept;
// Leaves `storage` zeroed. Accepts one that already is.
void close_file_storage(Storage& storage) noexcept;

}  // namespace bufmap::detail
