// The file storage's insides, for its C functions and for the storage on io_uring.
#pragma once

#include <bufmap/storage.hpp>

#include <cstdint>
#include <span>
#include <utility>

#include "storage/data_directory.hpp"

namespace bufmap::detail {

// The context of a file storage. Version 1 of its files: each fork is the file
// <tablespace>_<database>_<relation>_<fork>, in decimal, which holds its pages in order.
class ForkFiles {
 public:
  // Null unless the storage's context, `read` and `write` are a file storage's.
  BUFMAP_API static ForkFiles* of(const Storage& storage) noexcept;

  explicit ForkFiles(Private<DataDirectory> directory) noexcept
      : directory_(std::move(directory)) {}

  std::size_t page_size() const noexcept { return directory_->page_size(); }
  BUFMAP_API Status read(const Tag& tag, std::span<std::byte> page) noexcept;
  BUFMAP_API Status write(const Tag& tag, std::span<const std::byte> page) noexcept;
  Result<std::uint32_t> size(const Tag& fork) noexcept;
  Status drop(const Range& range) noexcept;
  Status sync() noexcept { return directory_->sync(); }

  BUFMAP_API Status bind_pool(std::uint64_t pool) noexcept;
  BUFMAP_API void unbind_pool(std::uint64_t pool) noexcept;
  BUFMAP_API Status read_pages(const Tag& first, std::span<void* const> pages) noexcept;
  BUFMAP_API Status write_pages(const Tag& first, std::span<const void* const> pages) noexcept;
  BUFMAP_API Status grow_fork(const Tag& first, std::uint32_t count) noexcept;

  // Fails with no_such_page if the fork has no file.
  BUFMAP_API Result<OpenFile> open_for_reading(const Tag& tag) noexcept;
  std::uint64_t offset_of(const Tag& tag) const noexcept {
    return std::uint64_t{tag.block} * page_size();
  }
  int directory_descriptor() const noexcept { return directory_->descriptor(); }
  // False if direct I/O cannot use this memory. read_pages() takes any.
  bool can_transfer(const void* page) const noexcept { return directory_->can_transfer(page); }

 private:
  Private<DataDirectory> directory_;
};

Result<Storage> open_file_storage(const char* directory, std::size_t page_size,
                                  const FileStorageOptions& options) noexcept;
// Leaves `storage` zeroed. Accepts one that already is.
void close_file_storage(Storage& storage) noexcept;

}  // namespace bufmap::detail
