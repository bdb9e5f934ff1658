// What a segment in a file knows of its past: whether it was closed cleanly, and where it was.
//
// The kernel writes a mapped file back in any order. So after a power failure, or in a copy that
// was made meanwhile, a segment that was in use may hold any mixture of its earlier pages.
//
//   clean -> in use   the first to open it syncs that to the file, before anything else changes
//   in use -> clean   the last to close it syncs the whole file, and then that
//
// Each writable mapping marks the file as in use, which forked children inherit with it. An opener
// that finds no mark, and a record of use in another boot or another file, counts a crash. So does
// whoever fails to sync a segment that was in use. A mark outranks the boot id, which some
// containers fake. The record changes only under the FileLock.
#pragma once

#include <bufmap/detail/memory/mapping.hpp>
#include <bufmap/detail/os/private_memory.hpp>

#include <climits>

#include "os/file_lock.hpp"
#include "os/process/shared_file.hpp"
#include "os/procfs.hpp"

namespace bufmap::detail {

// It lies in the segment's header. Release 0.1 left zeros there, which read as closed cleanly.
struct UseRecord {
  static constexpr std::size_t kOffset = 32;
  static constexpr std::uint64_t kClosed = 0;

  std::uint64_t boot;       // The one in which it is in use, or kClosed.
  std::uint64_t crashes;    // The times that it was found in use with no user left to vouch for it.
  std::uint64_t file;       // A hash of the file's device and inode.
  std::uint64_t directory;  // A hash of the path of the directory that holds the file.
};

// The record of the segment that contains `shared`, or null if that memory has none.
inline const UseRecord* use_record_of(const void* shared) noexcept {
  const std::byte* segment = shared_file_start(shared);
  const auto* record =
      segment ? reinterpret_cast<const UseRecord*>(segment + UseRecord::kOffset) : nullptr;
  return record != nullptr && record->file != 0 ? record : nullptr;
}

// One writable mapping of a segment's file.
class SegmentUse {
 public:
  // The caller holds the FileLock of `file`, through which `mapping` was made.
  static Result<Private<SegmentUse>> begin(const char* path, const File& file, Mapping mapping,
                                           Timeout timeout) noexcept {
    Private<SegmentUse> use = make_private<SegmentUse>();
    if (!use || realpath(path, use->path_) == nullptr) {
      return use ? status_of(errno) : Status::out_of_memory;
    }
    use->identity_ = identity_of(BUFMAP_TRY(file.info()));
    use->timeout_ = timeout;
    if (!BUFMAP_TRY(is_in_use(file))) {
      BUFMAP_TRY(use->record_opening(file));
    }
    BUFMAP_TRY(mark_in_use(file));
    use->mapping_ = std::move(mapping);
    return use;
  }

  ~SegmentUse() {
    if (!mapping_.memory().empty()) {
      const SavedErrno saved;
      mapping_ = {};
      static_cast<void>(record_closing());  // After a failure it stays in use, which is safe.
    }
  }

 private:
  static constexpr std::uint64_t kUnknownBoot = 1;

  static Result<std::uint64_t> this_boot() noexcept {
    errno = 0;
    if (const std::optional<std::uint32_t> boot = procfs::boot()) {
      return std::uint64_t{1} << 32 | *boot;
    }
    // A passing shortage must not make a sound segment stale.
    const bool passing = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    return passing ? status_of(errno) : Result<std::uint64_t>(kUnknownBoot);
  }

  static Result<UseRecord> read_record(const File& file) noexcept {
    UseRecord record{};
    BUFMAP_TRY(file.read(std::as_writable_bytes(std::span(&record, 1)), UseRecord::kOffset));
    return record;
  }
  static Status write_record(const File& file, const UseRecord& record) noexcept {
    return file.write(std::as_bytes(std::span(&record, 1)), UseRecord::kOffset);
  }

  // For a failed sync: the kernel may have dropped any page, and the next sync would not say so.
  static Status count_crash(const File& file) noexcept {
    UseRecord record = BUFMAP_TRY(read_record(file));
    ++record.crashes;
    return write_record(file, record);
  }

  Status record_opening(const File& file) const noexcept {
    const UseRecord found = BUFMAP_TRY(read_record(file));
    const std::uint64_t boot = BUFMAP_TRY(this_boot());
    UseRecord now{boot, found.crashes, identity_, hash_of_directory(path_)};
    const bool vouched = found.boot == now.boot && boot != kUnknownBoot && found.file == now.file;
    const bool was_closed = found.boot == UseRecord::kClosed;
    now.crashes += !was_closed && !vouched ? 1 : 0;
    // It is written even if it is the same, since the last opener may have died before its sync.
    BUFMAP_TRY(write_record(file, now));
    const Status status = file.sync();
    if (status != Status::ok) {  // After a clean close, only the record was unsynced.
      const SavedErrno saved;
      static_cast<void>(was_closed ? write_record(file, found) : count_crash(file));
    }
    return status;
  }

  Status record_closing() const noexcept {
    const File file = BUFMAP_TRY(File::open(path_, O_RDWR | O_NONBLOCK));
    if (identity_of(BUFMAP_TRY(file.info())) != identity_) {
      return Status::not_found;
    }
    const auto sync_if_unused = [&] {
      const Result<bool> shared = is_in_use(file);
      return shared.ok() && !*shared ? file.sync() : Status::in_use;
    };
    // The long sync comes ahead of the lock, so that no opener waits for it.
    Status status = sync_if_unused();
    const FileLock lock =
        BUFMAP_TRY(status != Status::in_use ? FileLock::take(file, timeout_) : status);
    if (status != Status::ok || (status = sync_if_unused()) != Status::ok) {
      return status != Status::in_use ? count_crash(file) : status;
    }
    BUFMAP_TRY(file.write(std::as_bytes(std::span(&UseRecord::kClosed, 1)), UseRecord::kOffset));
    return file.sync();
  }

  Mapping mapping_;
  Timeout timeout_{};
  std::uint64_t identity_ = 0;
  char path_[PATH_MAX] = {};  // Absolute. A descriptor would be shared with forked children.
};

}  // namespace bufmap::detail
