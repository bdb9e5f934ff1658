#include "memory/segment_use.hpp"

#include <cstdlib>
#include <optional>
#include <span>

#include "os/errors.hpp"
#include "os/file_lock.hpp"
#include "os/mix.hpp"
#include "os/process/shared_file.hpp"
#include "os/procfs.hpp"

namespace bufmap::detail {
namespace {

constexpr std::uint64_t kUnknownBoot = 1;

Result<std::uint64_t> this_boot() {
  errno = 0;
  if (const std::optional<std::uint32_t> boot = procfs::boot()) {
    return std::uint64_t{1} << 32 | *boot;
  }
  // A passing shortage must not make a sound segment stale.
  const bool passing = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
  return passing ? status_of(errno) : Result<std::uint64_t>(kUnknownBoot);
}

Status read_record(const File& file, UseRecord& record) {
  return file.read(std::as_writable_bytes(std::span(&record, 1)), UseRecord::kOffset);
}

Status write_record(const File& file, const UseRecord& record) {
  return file.write(std::as_bytes(std::span(&record, 1)), UseRecord::kOffset);
}

// For a failed sync: the kernel may have dropped any page, and the next sync would not say so.
void count_crash(const File& file) {
  if (UseRecord record{}; read_record(file, record) == Status::ok) {
    ++record.crashes;
    static_cast<void>(write_record(file, record));
  }
}

}  // namespace

const UseRecord* use_record_of(const void* shared) noexcept {
  const std::byte* segment = shared_file_start(shared);
  if (segment == nullptr) {
    return nullptr;
  }
  const auto* record = reinterpret_cast<const UseRecord*>(segment + UseRecord::kOffset);
  return record->file != 0 ? record : nullptr;
}

Result<Private<SegmentUse>> SegmentUse::begin(const char* path, const File& file, Mapping mapping,
                                              Timeout timeout) noexcept {
  Private<SegmentUse> use = make_private<SegmentUse>();
  if (!use) {
    return Status::out_of_memory;
  }
  const Result<FileInfo> info = file.info();
  if (!info || realpath(path, use->path_) == nullptr) {
    return status_of(errno);
  }
  use->identity_ = identity_of(*info);
  use->timeout_ = timeout;
  const Result<bool> shared = is_in_use(file);
  Status status = shared.ok() && !*shared ? use->record_opening(file) : shared.status();
  if (status == Status::ok) {
    status = mark_in_use(file);
  }
  if (status != Status::ok) {
    return status;
  }
  use->mapping_ = std::move(mapping);
  return use;
}

Status SegmentUse::record_opening(const File& file) const noexcept {
  UseRecord found{};
  const Status read = read_record(file, found);
  const Result<std::uint64_t> boot = read == Status::ok ? this_boot() : read;
  if (!boot) {
    return boot.status();
  }
  UseRecord now{*boot, found.crashes, identity_, hash_of_directory(path_)};
  const bool vouched = found.boot == now.boot && now.boot != kUnknownBoot && found.file == now.file;
  now.crashes += found.boot != UseRecord::kClosed && !vouched ? 1 : 0;
  // It is written even if it is the same, since the last opener may have died before its sync.
  Status status = write_record(file, now);
  if (status == Status::ok && (status = file.sync()) != Status::ok) {
    const SavedErrno saved;
    if (found.boot == UseRecord::kClosed) {  // Only the record was unsynced.
      static_cast<void>(write_record(file, found));
    } else {
      count_crash(file);
    }
  }
  return status;
}

SegmentUse::~SegmentUse() {
  if (!mapping_.memory().empty()) {
    const SavedErrno saved;
    mapping_ = {};
    static_cast<void>(record_closing());  // After a failure it stays in use, which is safe.
  }
}

Status SegmentUse::record_closing() const noexcept {
  const Result<File> file = File::open(path_, O_RDWR | O_NONBLOCK);
  const Result<FileInfo> info = file ? file->info() : file.status();
  if (!info || identity_of(*info) != identity_) {
    return info ? Status::not_found : info.status();
  }
  const auto sync_if_unused = [&] {
    const Result<bool> shared = is_in_use(*file);
    return shared.ok() && !*shared ? file->sync() : Status::in_use;
  };
  // The long sync comes ahead of the lock, so that no opener waits for it.
  Status status = sync_if_unused();
  const Result<FileLock> lock = status != Status::in_use ? FileLock::take(*file, timeout_) : status;
  if (!lock) {
    return lock.status();
  }
  status = status == Status::ok ? sync_if_unused() : status;
  if (status != Status::ok && status != Status::in_use) {
    count_crash(*file);
  }
  if (status == Status::ok) {
    status = file->write(std::as_bytes(std::span(&UseRecord::kClosed, 1)), UseRecord::kOffset);
  }
  return status == Status::ok ? file->sync() : status;
}

}  // namespace bufmap::detail
