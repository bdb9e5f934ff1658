#include "storage/state_file.hpp"

#include <cstring>

namespace bufmap::detail {
namespace {

// What a new header keeps of one that is a copy's or of version 1.
StateHeader carried_over(const StateHeader& old) {
  StateHeader header{};
  std::memcpy(&header, &old,
              old.magic == StateHeader::kMagic      ? offsetof(StateHeader, cache)
              : old.magic == StateHeader::kVersion1 ? offsetof(StateHeader, token)
                                                    : 0);
  header.magic = StateHeader::kMagic;
  header.round = 1;
  return header;
}

// The old file is removed and not emptied, since it may be a hard link to another directory's.
Result<File> replace_state(const Directory& directory) {
  const Status status = directory.remove(StateFile::kName);
  Result<File> file =
      status == Status::ok ? directory.create_file(StateFile::kName, O_RDWR) : status;
  if (file) {
    file->prefer_writes_in_place();  // So that a drop can still be recorded on a full Btrfs.
  }
  return file;
}

}  // namespace

Result<StateFile> StateFile::open(const Directory& directory, int flags) noexcept {
  Result<File> file = directory.open_file(kName, flags);
  return file ? Result<StateFile>(StateFile(std::move(*file))) : file.status();
}

Result<ino_t> StateFile::join(const Directory& directory, std::size_t room) noexcept {
  const Timeout timeout = directory.options().timeout;
  const Result<FileLock> lock = FileLock::take(directory.file(), timeout);
  const Result<FileInfo> home = lock ? directory.file().info() : lock.status();
  const Result<bool> shared = home ? is_in_use(directory.file()) : home.status();
  if (!shared.ok()) {
    return shared.status();
  }
  Result<StateFile> found = open(directory, O_RDWR);
  Status status = found ? found->lock(timeout) : unless_missing(found.status());
  if (status != Status::ok) {
    return status;
  }
  StateFile state = found ? std::move(*found) : StateFile(File());
  StateHeader& header = state.header;
  const bool is_here = header.directory == home->st_ino;
  const bool is_new = !is_here || header.magic != StateHeader::kMagic;
  if (is_new && *shared) {
    return Status::in_use;  // Those who have the directory open would never see a new file.
  }
  if (!is_here) {
    state.unlock();
    Result<File> file = replace_state(directory);
    if (!file) {
      return file.status();
    }
    state.file_ = std::move(*file);
  }
  if (is_new) {
    header = carried_over(header);
    header.directory = home->st_ino;
    status = state.file_.write_zeros(StateHeader::kBytes, room);  // A full disk will need it.
  }
  if (status == Status::ok && !*shared && room != 0) {
    header.forks = {
        0xF, 0, {}};  // Those of PostgreSQL, even if they are copied in behind our back.
    status = directory.for_each([&](const FileId& id, const char*) {
      header.forks.add(id.fork);
      header.all_files |= is_new ? 1 : 0;  // Nobody knows what a copy has left unsynced.
      return Status::ok;
    });
  }
  status = status == Status::ok && !is_here ? directory.file().sync() : status;
  status = status == Status::ok ? state.commit() : status;
  status = status == Status::ok ? mark_in_use(directory.file()) : status;
  const Result<FileInfo> info = status == Status::ok ? state.file_.info() : status;
  return info ? Result<ino_t>(info->st_ino) : info.status();
}

Status StateFile::lock(Timeout timeout) noexcept {
  Result<FileLock> lock = FileLock::take(file_, timeout);
  header = {};
  const Status status =
      lock ? file_.read(std::as_writable_bytes(std::span(&header, 1)), 0) : lock.status();
  if (status != Status::ok && status != Status::short_read) {
    return status;
  }
  lock_.emplace(std::move(*lock));
  stored_ = header = status == Status::ok ? header : StateHeader{};
  return Status::ok;
}

Status StateFile::commit() noexcept {
  const Status status = std::memcmp(&header, &stored_, sizeof header) != 0
                            ? file_.write(std::as_bytes(std::span(&header, 1)), 0)
                            : Status::ok;
  stored_ = status == Status::ok ? header : stored_;
  return status;
}

void StateFile::count_failure(int cause) noexcept {
  ++header.failures;
  header.last_errno = cause;
  header.has_failed = 1;
}

std::uint64_t StateFile::count_dead(std::uint64_t syncs) noexcept {
  for (unsigned sync = 0; sync < StateHeader::kSyncs; ++sync) {
    if (const std::uint64_t bit = std::uint64_t{1} << sync; (syncs & header.syncing & bit) != 0) {
      if (const Result<bool> lives = is_in_use(file_, 1 + sync); lives.ok() && !*lives) {
        header.syncing &= ~bit;
        count_failure(EOWNERDEAD);
      }
    }
  }
  return syncs & header.syncing;
}

}  // namespace bufmap::detail
