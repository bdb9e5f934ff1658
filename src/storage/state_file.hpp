// The file STATE, through which the processes of a data directory agree.
//
// It is read and written only by system calls, so a full disk is an error and no signal. Every
// change is made under its flock. Only the token ever has to be durable. Locks on its bytes say who
// lives: the first for each process with a client, and one of the next 64 for each sync.
#pragma once

#include <bufmap/detail/os/stamp.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "os/file_lock.hpp"
#include "storage/directory.hpp"

namespace bufmap::detail {

// The fork numbers that a directory has, which spare a drop from listing it.
struct ForkSet {
  static constexpr std::uint32_t kMaxOthers = 15;

  void add(std::int32_t fork) noexcept {
    if (fork >= 0 && fork < 64) {
      low |= std::uint64_t{1} << fork;
    } else if (is_whole() && std::find(others, others + count, fork) == others + count &&
               count++ < kMaxOthers) {
      others[count - 1] = fork;
    }
  }
  bool is_whole() const noexcept { return count <= kMaxOthers; }

  std::uint64_t low;  // A bit for each from 0 to 63.
  std::uint32_t count;
  std::int32_t others[kMaxOthers];
};

// Version 2. It lies in one sector, so no crash tears it.
struct StateHeader {
  static constexpr std::uint64_t kMagic = detail::magic("bufmapD2");
  static constexpr std::uint64_t kVersion1 = detail::magic("bufmapD1");
  static constexpr std::size_t kBytes = 512;  // The list of unsynced files follows.
  static constexpr unsigned kSyncs = 64;

  std::uint64_t magic;
  std::uint64_t directory;  // Its inode, which tells the file from a copy's or a hard link's.
  // As release 0.2.0 left them: its count of changes, and where that stood as each user left.
  std::uint64_t changes, owner, former_owners[16][2];

  // See binding.hpp.
  std::uint64_t token, first_token;
  std::uint64_t cache, holder;  // The id and the number of the last cache that had clients.

  // See unsynced_files.hpp.
  std::uint64_t round, durable;
  std::uint64_t entries, all_files;
  std::uint64_t syncing, syncs;
  std::uint64_t failures, reported, lost;
  std::int32_t last_errno;
  std::uint32_t has_failed;  // A sync has, since the files were last repaired.

  ForkSet forks;
};
static_assert(sizeof(StateHeader) == 472 && offsetof(StateHeader, token) == 288);

class StateFile {
 public:
  static constexpr const char* kName = "STATE";

  // Makes the file, or converts an older one or a copy's, and marks `directory` as in use. Returns
  // the file's inode. Fails with permission if the directory is read-only. `room` is for entries.
  static Result<ino_t> join(const Directory& directory, std::size_t room) noexcept;

  // On a description of its own, so that its locks exclude other threads too.
  static Result<StateFile> open(const Directory& directory, int flags) noexcept;

  const File& file() const noexcept { return file_; }
  // Takes the lock and reads the header. Fails with busy once the time is up.
  Status lock(Timeout timeout) noexcept;
  // Writes the header if it has changed.
  Status commit() noexcept;
  void unlock() noexcept { lock_.reset(); }

  // Counts a failed sync in the header.
  void count_failure(int cause) noexcept;
  // Counts as failed each of `syncs` whose process has died, and returns those still running.
  std::uint64_t count_dead(std::uint64_t syncs) noexcept;

  StateHeader header{};

 private:
  explicit StateFile(File file) noexcept : file_(std::move(file)) {}

  File file_;
  std::optional<FileLock> lock_;
  StateHeader stored_{};
};

}  // namespace bufmap::detail
