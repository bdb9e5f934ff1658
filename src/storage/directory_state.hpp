// What the processes that write in a data directory share, through its file STATE.
//
// Nothing in that file has to be durable. Each process marks the directory as in use while it has
// it open, and one that finds no such mark repairs the state, or makes it anew if it is missing,
// damaged or another directory's. Opening and claiming happen under the directory's FileLock.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>

#include <atomic>
#include <cstdint>

#include "os/file_lock.hpp"
#include "storage/file_id.hpp"
#include "storage/unsynced_files.hpp"

namespace bufmap::detail {

// Version 1 of the bytes of STATE.
class DirectoryState {
 public:
  // Maps the state, and marks `directory` as in use. Fails with permission if it is read-only.
  static Result<Mapping> join(const Directory& directory, const FileNaming& naming,
                              Timeout timeout) noexcept;

  // Makes `owner` the one user of the files, for as long as any process keeps a mark from here.
  // Fails with in_use while another owner has one. Fails with stale if `owner` has had the files,
  // and they have changed since it lost them.
  Result<ProcessMark> claim(const Directory& directory, std::uint64_t owner,
                            Timeout timeout) noexcept;
  std::uint64_t owner() const noexcept { return owner_; }

  void count_change() noexcept { ++changes_; }

  // It rises after a file is removed and before one is created.
  std::uint64_t name_changes() const noexcept { return name_changes_; }
  void count_name_change() noexcept { ++name_changes_; }

  // The values of FileId::fork in the directory, which spare a drop from listing it.
  void add_fork(std::uint32_t fork) noexcept;
  bool knows_all_forks() const noexcept { return forks_[kForks - 1] == 0; }
  // Calls `Status visit(std::uint32_t fork)`, and stops at the first error.
  template <class Visit>
  Status for_each_fork(Visit visit) const noexcept {
    Status status = Status::ok;
    for (std::size_t i = 0; i < kForks && forks_[i] != 0 && status == Status::ok; ++i) {
      status = visit(static_cast<std::uint32_t>(forks_[i] - 1));
    }
    return status;
  }

  UnsyncedFiles& unsynced() noexcept { return unsynced_; }

 private:
  static constexpr std::size_t kForks = 64, kFormerOwners = 16;

  struct FormerOwner {
    std::uint64_t owner;
    std::uint64_t changes;  // When it lost the files.
  };

  static Result<Mapping> map(const Directory& directory, std::uint64_t inode, bool shared) noexcept;
  static Result<Mapping> create(const Directory& directory, const FileInfo& info) noexcept;
  Status repair(const Directory& directory, const FileNaming& naming) noexcept;
  Status hand_over(std::uint64_t owner) noexcept;

  std::uint64_t magic_;      // Stored last.
  std::uint64_t directory_;  // Its inode, which tells the state from a copy's or a hard link's.
  std::atomic<std::uint64_t> changes_, owner_;
  FormerOwner former_owners_[kFormerOwners];  // The latest first.
  std::atomic<std::uint64_t> name_changes_;   // Readers poll it, so it is far from `changes_`.
  std::atomic<std::uint64_t> forks_[kForks];  // Each plus one, then zeros.
  UnsyncedFiles unsynced_;
};

}  // namespace bufmap::detail
