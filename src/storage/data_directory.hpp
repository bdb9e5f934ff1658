// A directory with its STATE, as one pool storage or one client of an SLRU has it open.
//
// STATE is read through a mapping, which needs no system call. It is changed only by writes under
// its flock, so a full disk is an error and no signal. Locks on its bytes say who lives: byte 0 for
// each process with a client, and its own number for each sync.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>
#include <bufmap/detail/os/origin.hpp>
#include <bufmap/detail/os/private_memory.hpp>

#include <atomic>
#include <bit>
#include <optional>

#include "os/file_lock.hpp"
#include "storage/state_file.hpp"

namespace bufmap::detail {

class StateLock;

class DataDirectory : public Directory {
 public:
  static constexpr const char* kState = "STATE";
  // Each ring that may write marks this byte of the directory, and outlives a killed process.
  static constexpr std::uint64_t kWritingRings = 1;

  // A directory that may not be written opens read-only, and nothing in it is then created.
  static Result<Private<DataDirectory>> open(const char* path,
                                             const DirectoryOptions& options) noexcept;
  explicit DataDirectory(Directory directory) noexcept : Directory(std::move(directory)) {}
  ~DataDirectory() {
    while (is_held()) {
      release();
    }
  }

  bool is_read_only() const noexcept { return state_.memory().empty(); }
  std::uint64_t identity() const noexcept { return state_identity_; }

  // As they are now, unless the directory is read-only. A value that is changing may be torn.
  const StateHeader& header() const noexcept {
    return *reinterpret_cast<const StateHeader*>(state_.memory().data());
  }
  std::span<const StateEntry> entries(std::size_t count) const noexcept {
    return {reinterpret_cast<const StateEntry*>(&header() + 1), count};
  }
  // Those where a lease on the file may be.
  std::span<const StateEntry> lease_places(const FileId& id) const noexcept;
  std::optional<StateEntry> lease_on(const FileId& id) const noexcept;
  // Fails with stale if a lease on the name is for a file that has lost it.
  Status check_lease(const FileId& id) const noexcept;
  std::uint64_t round() const noexcept {
    return is_read_only() ? ~std::uint64_t{0} : __atomic_load_n(&header().round, __ATOMIC_ACQUIRE);
  }

  // Fails with stale if STATE is no longer the file that was opened. A reader takes any that it can
  // read and understand, and otherwise gets not_found.
  Result<StateLock> lock(Timeout timeout) const noexcept;
  Result<StateLock> lock() const noexcept;

  // Marks STATE until release() has been called as often, or this object or its process ends. A
  // forked child has none of its parent's marks.
  Status hold(const StateLock& state) noexcept;
  // The same with no system call, if there is a mark already, for that holder and that token.
  bool hold_again(std::uint64_t holder, std::uint64_t token) noexcept;
  // Returns whether the mark has gone.
  bool release() noexcept;

  File spare;  // A descriptor that nothing needs, if the directory lists files.
  // The last in which this process has relied on a lease. A restored STATE must not repeat it.
  std::atomic<std::uint64_t> leased_round{0};

 private:
  Status join() noexcept;
  Status prepare_state(Result<File>& state) const noexcept;
  Status reset_state() const noexcept;
  bool lists_files() const noexcept { return options().open_files != 0; }
  bool is_held() const noexcept { return holds_ != 0 && !holder_.is_inherited(); }

  Mapping state_;
  std::uint64_t state_identity_ = 0;
  std::atomic<std::uint64_t> holds_lock_{0};
  std::size_t holds_ = 0;
  Origin holder_;
  void* anchor_ = nullptr;  // The mapping that keeps the mark, or else:
  File marked_;
};

// STATE on a description of its own, so that its locks exclude other threads too.
class StateLock {
 public:
  const DataDirectory& directory() const noexcept { return *directory_; }
  const File& file() const noexcept { return file_; }
  // Takes the lock and reads the header. Fails with busy once the time is up.
  Status lock(Timeout timeout) noexcept;
  void unlock() noexcept { lock_.reset(); }
  // Writes the header if it has changed.
  Status commit() noexcept;

  // All but the leases, and perhaps some of those.
  std::span<const StateEntry> entries() const noexcept {
    return directory_->entries(header.listed);
  }
  // Calls `void visit(const StateEntry&)` for each.
  template <class Visit>
  void for_each_lease(Visit visit) const noexcept {
    const std::span room = directory_->entries(header.lease_room);
    for (std::uint64_t left = header.leased; left != 0; left &= left - 1) {
      const std::size_t first = static_cast<std::size_t>(std::countr_zero(left)) * part_size();
      for (std::size_t i = first; i < std::min(first + part_size(), room.size()); ++i) {
        if (room[i].kind == StateEntry::Kind::lease) {
          visit(room[i]);
        }
      }
    }
  }
  // Lists the entry for this round, in place of any equal one, and commits. Fails with busy if
  // there is no place for it.
  Status add(StateEntry entry) noexcept;
  // Frees each entry for which `bool is_done(const StateEntry&)`, and commits.
  template <class Done>
  Status strike_out(Done is_done) noexcept {
    Status status = Status::ok;
    for (const StateEntry& entry : entries()) {
      if (status == Status::ok && entry.is_listed() && is_done(entry)) {
        status = store(entry.kind, StateEntry::Kind::free);
      }
    }
    while (header.listed != 0 && !entries().back().is_listed()) {
      --header.listed;
    }
    return status == Status::ok ? commit() : status;
  }

  // Begins a round, and ends each lease for which `bool is_over(const StateEntry&)`.
  template <class Over>
  Status revoke_leases(Over is_over) noexcept {
    ++header.round;
    Status status = commit();
    std::uint64_t kept = 0;
    for_each_lease([&](const StateEntry& lease) {
      if (status != Status::ok || !is_over(lease) ||
          (status = store(lease.kind, StateEntry::Kind::free)) != Status::ok) {
        kept |= bit_of(lease);
      }
    });
    header.leased = kept;
    return status == Status::ok ? commit() : status;
  }
  // Revokes those whose files still have their names. Fails with stale if another is left.
  Status end_leases() noexcept;
  // For when no cache has clients. It ends them all, and where end_leases() fails, every cache
  // becomes stale.
  Status reset_leases() noexcept;

  void count_failure(int cause) noexcept;
  // The least number of the listed syncs that live, or of those that have died; or else UINT64_MAX.
  std::uint64_t oldest_sync(bool lives) const noexcept;
  // Counts each dead sync as failed, and strikes it out.
  Status fail_dead_syncs() noexcept;

  StateHeader header{};

 private:
  friend DataDirectory;
  StateLock(const DataDirectory& directory, File file) noexcept
      : directory_(&directory), file_(std::move(file)) {}

  std::size_t part_size() const noexcept { return header.lease_room / 64 + 1; }
  // For all these, `place` is in the mapping.
  std::size_t index_of(const StateEntry& place) const noexcept {
    return static_cast<std::size_t>(&place - entries().data());
  }
  std::uint64_t bit_of(const StateEntry& place) const noexcept {
    return std::uint64_t{1} << index_of(place) / part_size();
  }
  void count_in(const StateEntry& place, const StateEntry& entry) noexcept;
  template <class T>
  Status store(const T& place, const T& value) const noexcept {
    const auto offset = reinterpret_cast<std::uintptr_t>(&place) -
                        reinterpret_cast<std::uintptr_t>(&directory_->header());
    return file_.write(std::as_bytes(std::span(&value, 1)), offset);
  }

  const DataDirectory* directory_;
  File file_;
  std::optional<FileLock> lock_;
};

inline Result<StateLock> DataDirectory::lock() const noexcept { return lock(options().timeout); }

}  // namespace bufmap::detail
