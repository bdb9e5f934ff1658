// A directory with its STATE, as one pool storage or one client of an SLRU has it open.
//
// STATE is read through a mapping, which needs no system call. It is changed only by writes under
// its flock, so a full disk is an error and no signal. Locks on its bytes say who lives: byte 0 for
// each process with a client, and its own number for each sync.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>

#include <bit>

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
  std::span<const StateEntry> entries() const noexcept {
    return {reinterpret_cast<const StateEntry*>(header_ + 1), StateHeader::places(header_->order)};
  }
  // The entry that matches `key`, or null.
  const StateEntry* find(const StateEntry& key) const noexcept {
    const std::span all = entries();
    const std::size_t place = key.probe(all, [&](const auto& each) { return key.matches(each); });
    return place < all.size() ? &all[place] : nullptr;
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
  Status begin_round() noexcept {
    ++header.round;
    return commit();
  }

  // Commits, and lists the entry for this round. One that matches only takes the round. Fails with
  // busy if it finds no place among the first `room`.
  Status list(StateEntry entry,
              std::size_t room = StateHeader::places(StateHeader::kMostOrder)) noexcept;
  Status free(const StateEntry* place) const noexcept;  // It is in the mapping, or null.
  // Frees each entry for which `bool is_done(const StateEntry&)`, shrinks the table, and commits.
  template <class Done>
  Status strike_out(Done is_done) noexcept {
    std::size_t end = StateHeader::places(StateHeader::kLeastOrder), count = 0;
    for (const StateEntry& entry : directory.entries()) {
      ++count;
      if (entry.kind != StateEntry::Kind::free && is_done(entry)) {
        BUFMAP_TRY(free(&entry));
      } else if (entry.kind != StateEntry::Kind::free) {
        end = std::max(end, count);
      }
    }
    header.order = static_cast<unsigned>(std::bit_width(end));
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
