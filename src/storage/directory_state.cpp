#include "storage/directory_state.hpp"

#include <bufmap/detail/os/stamp.hpp>

#include <sys/mman.h>

#include <algorithm>

#include "os/errors.hpp"

namespace bufmap::detail {
namespace {

constexpr const char* kStateFile = "STATE";
constexpr std::uint64_t kStateMagic = magic("bufmapD1");

// Those of PostgreSQL. A drop tries them even if they were copied in behind our back.
constexpr std::uint32_t kUsualForks = 4;

static_assert(sizeof(DirectoryState) == 33656);

DirectoryState& state_in(const Mapping& mapping) {
  return *reinterpret_cast<DirectoryState*>(mapping.memory().data());
}

// Without the space, a store on a full disk would raise SIGBUS. But some file systems refuse to
// allocate on a full disk even what a file already has, and a server must be able to restart there.
Status reserve_state(const File& file) {
  constexpr auto kBytes = static_cast<off_t>(sizeof(DirectoryState));
  const Result<FileInfo> info = file.info();
  if (!info || (info->st_size >= kBytes && info->st_blocks * 512 >= kBytes)) {
    return info.status();
  }
  return file.allocate(0, sizeof(DirectoryState));
}

Result<Mapping> map_state(const File& file, bool shared) {
  if (const Status status = shared ? Status::ok : reserve_state(file); status != Status::ok) {
    return status;
  }
  void* data =
      mmap(nullptr, sizeof(DirectoryState), PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0);
  if (data == MAP_FAILED) {
    return status_of(errno);
  }
  return Mapping({static_cast<std::byte*>(data), sizeof(DirectoryState)});
}

}  // namespace

Result<Mapping> DirectoryState::join(const Directory& directory, const FileNaming& naming,
                                     Timeout timeout) noexcept {
  const Result<FileInfo> info = directory.file().info();
  if (!info) {
    return info.status();
  }
  const Result<FileLock> lock = FileLock::take(directory.file(), timeout);
  const Result<bool> shared = lock ? is_in_use(directory.file()) : lock.status();
  if (!shared.ok()) {
    return shared.status();
  }
  Result<Mapping> mapping = map(directory, info->st_ino, *shared);
  if (mapping.status() == Status::not_found) {
    // Those who have the directory open would never see a new state.
    mapping = *shared ? Status::in_use : create(directory, *info);
  }
  Status status = mapping.status();
  if (status == Status::ok && !*shared) {
    status = state_in(*mapping).repair(directory, naming);
  }
  if (status == Status::ok) {
    status = mark_in_use(directory.file());
  }
  return status == Status::ok ? std::move(mapping) : status;
}

// Fails with not_found unless the file holds the finished state of this very directory.
Result<Mapping> DirectoryState::map(const Directory& directory, std::uint64_t inode,
                                    bool shared) noexcept {
  const Result<File> file = directory.open_file(kStateFile, O_RDWR);
  if (!file) {
    return file.status();
  }
  std::uint64_t start[2] = {};
  const Status status = file->read(std::as_writable_bytes(std::span(start)), 0);
  if (status != Status::ok && status != Status::short_read) {
    return status;
  }
  return start[0] == kStateMagic && start[1] == inode ? map_state(*file, shared)
                                                      : Status::not_found;
}

// The old file is removed and not emptied, since it may be a hard link to another directory's.
Result<Mapping> DirectoryState::create(const Directory& directory, const FileInfo& info) noexcept {
  const Status removed = directory.remove(kStateFile);
  const Result<File> file =
      removed == Status::ok ? directory.open_file(kStateFile, O_RDWR | O_CREAT | O_EXCL) : removed;
  if (!file) {
    return file.status();
  }
  if (geteuid() == 0) {  // An administrator's visit must not lock the directory's owner out.
    [[maybe_unused]] const int ignored = fchown(file->fd(), info.st_uid, info.st_gid);
  }
  Result<Mapping> mapping = map_state(*file, false);
  if (mapping) {
    state_in(*mapping).directory_ = info.st_ino;
  }
  return mapping;
}

Status DirectoryState::repair(const Directory& directory, const FileNaming& naming) noexcept {
  unsynced_.reset();
  for (std::size_t i = 0; i < kForks; ++i) {
    forks_[i] = i < kUsualForks ? i + 1 : 0;
  }
  bool has_files = false;
  const Status status = directory.for_each([&](const char* name) {
    if (const std::optional<FileId> id = naming.id_of(name)) {
      add_fork(id->fork);
      has_files = true;
    }
    return Status::ok;
  });
  if (status == Status::ok && magic_ != kStateMagic) {
    // Nobody knows what a copy, or a release without this state, has left unsynced.
    if (has_files) {
      unsynced_.all_files().begin_change().reset();
    }
    unsynced_.names().begin_change().reset();
    magic_ = kStateMagic;
  }
  return status;
}

Result<ProcessMark> DirectoryState::claim(const Directory& directory, std::uint64_t owner,
                                          Timeout timeout) noexcept {
  const Result<File> own = directory.reopen();
  if (!own) {
    return own.status();
  }
  const Result<FileLock> lock = FileLock::take(*own, timeout);
  Result<File> file = lock ? directory.open_file(kStateFile, O_RDONLY) : lock.status();
  if (!file) {
    return file.status();
  }
  if (owner != owner_) {
    const Result<bool> taken = is_in_use(*file);
    const Status status = !taken.ok() ? taken.status() : *taken ? Status::in_use : hand_over(owner);
    if (status != Status::ok) {
      return status;
    }
  }
  return ProcessMark::make(std::move(*file));
}

Status DirectoryState::hand_over(std::uint64_t owner) noexcept {
  // Its own record makes room, or else the oldest.
  FormerOwner* const record = std::ranges::find(former_owners_, &former_owners_[kFormerOwners - 1],
                                                owner, &FormerOwner::owner);
  if (record->owner == owner && record->changes != changes_) {
    return Status::stale;
  }
  std::copy_backward(former_owners_, record, record + 1);
  former_owners_[0] = {owner_, changes_};
  owner_ = owner;
  return Status::ok;
}

void DirectoryState::add_fork(std::uint32_t fork) noexcept {
  const std::uint64_t wanted = std::uint64_t{fork} + 1;
  for (std::atomic<std::uint64_t>& known : forks_) {
    if (std::uint64_t seen = known;
        (seen == 0 && known.compare_exchange_strong(seen, wanted)) || seen == wanted) {
      return;
    }
  }
}

}  // namespace bufmap::detail
