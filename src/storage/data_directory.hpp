// A directory with its STATE, as one pool storage or one client of an SLRU has it open.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>

#include <atomic>
#include <optional>

#include "storage/state_file.hpp"

namespace bufmap::detail {

class DataDirectory : public Directory {
 public:
  // A directory that may not be written opens read-only, and nothing in it is then created. STATE
  // gets `room` bytes for its list of unsynced files.
  static Result<Private<DataDirectory>> open(const char* path, const DirectoryOptions& options,
                                             std::size_t room) noexcept;

  // For open().
  DataDirectory(Directory directory, std::optional<ino_t> state) noexcept
      : Directory(std::move(directory)), state_(state) {}

  bool is_read_only() const noexcept { return !state_; }

  // STATE, locked. Fails with stale if it is no longer the file that was opened. A reader takes any
  // that it can read and understand, and otherwise gets not_found.
  Result<StateFile> lock(Timeout timeout) const noexcept;
  Result<StateFile> lock() const noexcept { return lock(options().timeout); }

  // Marks STATE until release() has been called as often, or this object or its process ends. A
  // forked child has none of its parent's marks. `own` is a new description of STATE.
  Status hold(File own) noexcept;
  // Returns whether the mark has gone.
  bool release() noexcept;

 private:
  std::optional<ino_t> state_;
  std::atomic<std::uint64_t> holds_lock_{0};
  std::size_t holds_ = 0;  // Meaningless if `mark_` is inherited.
  std::optional<ProcessMark> mark_;
};

}  // namespace bufmap::detail
