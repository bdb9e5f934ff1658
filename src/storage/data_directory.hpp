// The files under a pool or an SLRU, as all of its processes see them.
//
// It gives each process the file that the directory names now, keeps other pools and SLRUs out, and
// syncs what any process has changed and no more. Threads may share it, and a forked child may use
// its parent's. Errors are those of file.hpp, and read_only for any change to read-only files.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "storage/file_cache.hpp"
#include "storage/page_size.hpp"

namespace bufmap::detail {

class DataDirectory {
 public:
  // A directory that may not be written opens read-only, and nothing in it is then created.
  static Result<Private<DataDirectory>> open(const char* path, const DataFormat& format,
                                             const FileNaming& naming,
                                             const DirectoryOptions& options = {}) noexcept;

  // For open(). `state` is empty if the directory is read-only.
  DataDirectory(Directory directory, Mapping state, const FileNaming& naming, std::size_t page_size,
                const DirectoryOptions& options) noexcept;

  bool is_read_only() const noexcept { return state_ == nullptr; }
  std::size_t page_size() const noexcept { return page_size_; }
  int descriptor() const noexcept { return directory_.file().fd(); }

  // Keeps other owners out until unclaim() has been called as often, or this object or its process
  // ends. A forked child has none of its parent's claims, and a read-only directory needs none.
  // `owner` is not zero. See DirectoryState::claim() for the errors.
  Status claim(std::uint64_t owner) noexcept;
  void unclaim() noexcept;

  // These fail with no_such_page if the file is missing or ends at or before `offset`, and with
  // short_read if it ends later but too soon.
  Status read(const FileId& id, std::uint64_t offset, std::span<std::byte> bytes) noexcept;
  Status read_pages(const FileId& id, std::uint64_t offset, std::span<void* const> pages) noexcept;
  // The file that those would read.
  Result<OpenFile> open_for_reading(const FileId& id) noexcept;
  // False if direct I/O cannot use this memory. The calls here then go through a copy.
  bool can_transfer(const void* page) const noexcept {
    return !options_.direct_io ||
           reinterpret_cast<std::uintptr_t>(page) % direct_io_alignment(page_size_) == 0;
  }

  // These three create a missing file.
  Status write(const FileId& id, std::uint64_t offset, std::span<const std::byte> bytes) noexcept;
  Status write_pages(const FileId& id, std::uint64_t offset,
                     std::span<const void* const> pages) noexcept;
  // Adds zeros at `offset`, in place of a torn last page, and reserves their space. Fails with
  // bad_range if a whole page is there. After a failure the file has no more pages than before.
  Status grow(const FileId& id, std::uint64_t offset, std::uint64_t bytes) noexcept;

  // For these four, a missing file is empty.
  Result<std::uint64_t> size(const FileId& id) const noexcept;
  // It never makes a file longer.
  Status truncate(const FileId& id, std::uint64_t bytes) noexcept;
  Status remove(const FileId& id) noexcept;
  // Removes every file whose id differs from `id` in its fork at most.
  Status remove_forks(FileId id) noexcept;

  // Calls `Status visit(const FileId&)` for each file, and stops at the first error. The visitor
  // may remove files, and may see a file again if descriptors run out.
  template <class Visit>
  Status for_each(Visit visit) noexcept {
    return cache_.with_descriptors([&] {
      return directory_.for_each([&](const char* name) {
        const std::optional<FileId> id = naming_.id_of(name);
        return id ? visit(*id) : Status::ok;
      });
    });
  }

  // Makes every finished change durable, whichever process made it. It fails if any process's sync
  // has failed and no call here has said so yet. Writes may be lost only after sync_failed or
  // no_space. A read-only directory fails with permission while a writer has it open.
  Status sync() noexcept;
  // The same for one file and the names. It fails if any sync has failed after `since`, which the
  // caller took from failures() before it wrote.
  Status sync(const FileId& id, SyncFailures since) noexcept;
  SyncFailures failures() const noexcept;
  // Makes creations and removals durable.
  Status sync_names() noexcept;

  // Syncs those of them that need it.
  void close_idle_files() noexcept { cache_.close_idle(); }

 private:
  static Status as_missing_page(Status status) noexcept {
    return status == Status::not_found ? Status::no_such_page : status;
  }
  static Status unless_missing(Status status) noexcept {
    return status == Status::not_found ? Status::ok : status;
  }

  Status read_parts(const FileId& id, std::uint64_t offset, std::span<const iovec> parts) noexcept;
  Status write_parts(const FileId& id, std::uint64_t offset, std::span<iovec> parts) noexcept;
  bool needs_copy(std::span<const iovec> parts) const noexcept;
  FileChange begin_change(const FileId& id, const OpenFile& use) noexcept;
  Status sync_file(const UnsyncedFiles::Dirty& dirty) noexcept;
  Status sync_all_files() noexcept;
  Status sync_entries(std::span<UnsyncedFiles::Entry> entries, const FileId* only) noexcept;
  Status finish_sync(Status status, SyncFailures since) noexcept;

  Directory directory_;
  Mapping mapping_;
  DirectoryState* state_;
  FileNaming naming_;
  std::size_t page_size_;
  DirectoryOptions options_;

  std::atomic<std::uint64_t> claims_lock_{0};  // The generation of the process that holds it.
  std::size_t claims_ = 0;                     // Meaningless if `mark_` is inherited.
  std::optional<ProcessMark> mark_;

  FileCache cache_;
};

}  // namespace bufmap::detail
