// A directory with its STATE, as one pool storage or one client of an SLRU has it open.
//
// STATE is read through a mapping, which needs no system call. It is changed only by writes under
// its flock, so a full disk is an error and no signal. Locks on its bytes say who lives: byte 0 for
// each process with a client, and its own number for each sync.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>

#include "storage/state_file.hpp"

namespace bufmap::detail {

class DataDirectory : public Directory {
 public:
  // Each ring that may write marks this byte of the directory, and outlives a killed process.
  static constexpr std::uint64_t kWritingRings = 1;

  // A directory that may not be written opens read-only, and nothing in it is then created.
  static Result<Private<DataDirectory>> open(const char* path,
                                             const DirectoryOptions& options) noexcept;
  explicit DataDirectory(Directory directory) noexcept : Directory(std::move(directory)) {}

  bool is_read_only() const noexcept { return state_.memory().empty(); }
  std::uint64_t identity() const noexcept { return state_identity_; }

  // As they are now. A value that is changing may be torn. A reader sees an empty STATE.
  const StateHeader& header() const noexcept { return *header_; }
  std::span<const StateEntry> places(std::size_t count) const noexcept {
    return {reinterpret_cast<const StateEntry*>(header_ + 1), count};
  }
  std::uint64_t round() const noexcept {
    return __atomic_load_n(&header_->round, __ATOMIC_ACQUIRE);
  }

  ProcessMark clients;  // On STATE, for this process's clients.
  File spare;           // A descriptor that nothing needs, if the directory lists files.
  // The last in which this process has relied on a lease. A restored STATE must not repeat it.
  std::atomic<std::uint64_t> leased_round{0};

 private:
  static constexpr StateHeader kEmpty{};

  Status join() noexcept;

  Mapping state_;
  const StateHeader* header_ = &kEmpty;
  std::uint64_t state_identity_ = 0;
};

// STATE on a description of its own, so that its locks exclude other threads too.
class StateLock {
 public:
  // Fails with stale if STATE is no longer the file that was opened. A reader takes any that it can
  // read and understand, and otherwise gets not_found. Unless it `waits`, it is busy at once.
  static Result<StateLock> take(const DataDirectory& directory, bool waits = true) noexcept;

  // Takes the lock again and reads the header. Fails with busy once the time is up.
  Status lock(bool waits = true) noexcept;
  void unlock() noexcept { lock_ = {}; }
  // Writes the header if it has changed.
  Status commit() noexcept;

  // For these two, `place` is in the mapping. put() stores the entry for this round, and commits.
  Status put(const StateEntry& place, StateEntry entry) noexcept;
  Status free(const StateEntry& place) const noexcept;

  // All but the leases, and perhaps some of those. A reader has none.
  std::span<const StateEntry> entries() const noexcept {
    return directory.places(directory.is_read_only() ? 0 : header.listed);
  }
  // Lists the entry in place of any equal one. Fails with busy if there is no place for it.
  Status list(const StateEntry& entry) noexcept;
  // Frees each entry but a lease for which `bool is_done(const StateEntry&)`, and commits.
  template <class Done>
  Status strike_out(Done is_done) noexcept {
    for (const StateEntry& entry : entries()) {
      BUFMAP_TRY(entry.is_listed() && is_done(entry) ? free(entry) : Status::ok);
    }
    while (header.listed != 0 && !entries().back().is_listed()) {
      --header.listed;
    }
    return commit();
  }

  const DataDirectory& directory;
  File file;
  StateHeader header{};

 private:
  StateLock(const DataDirectory& home, File own) noexcept : directory(home), file(std::move(own)) {}

  FileLock lock_;
};

}  // namespace bufmap::detail
