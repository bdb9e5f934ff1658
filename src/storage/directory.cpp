// A directory, and the marker that says what its files hold.
#include <cstdio>
#include <cstring>

#include "os/errors.hpp"
#include "os/file.hpp"
#include "os/file_lock.hpp"
#include "storage/page_size.hpp"

namespace bufmap::detail {
namespace {

constexpr const char* kMarker = "FORMAT";
constexpr const char* kMarkerDraft = "FORMAT.new";
constexpr std::size_t kMaxMarkerBytes = 128;

Status check_marker(const Directory& directory, std::span<const std::byte> text) {
  const Result<File> marker = directory.open_file(kMarker, O_RDONLY);
  std::byte found[kMaxMarkerBytes];
  const Status status = marker ? marker->read({found, text.size()}, 0) : marker.status();
  const bool differs = status == Status::short_read ||
                       (status == Status::ok && std::memcmp(found, text.data(), text.size()) != 0);
  return differs ? Status::file_format : status;
}

// By way of a draft, so that a crash leaves the whole marker or none.
Status write_marker(const Directory& directory, std::span<const std::byte> text) {
  const Result<File> draft = directory.open_file(kMarkerDraft, O_WRONLY | O_CREAT | O_TRUNC);
  Status status = draft ? draft->write(text, 0) : draft.status();
  if (status == Status::ok) {
    status = draft->sync();
  }
  if (status != Status::ok) {
    return status;
  }
  if (const Result<File> parent = directory.open_file("..", O_RDONLY | O_DIRECTORY);
      parent.status() != Status::permission) {  // An unreadable parent is its owner's to sync.
    status = parent ? parent->sync() : parent.status();
  }
  if (const int fd = directory.file().fd(); status == Status::ok) {
    status = status_of_call(
        uninterrupted([&] { return file_calls.renameat(fd, kMarkerDraft, fd, kMarker); }));
  }
  return status == Status::ok ? directory.sync() : status;
}

// Of two that race to write different markers, the second must see the first's.
Status create_marker(const Directory& directory, std::span<const std::byte> text, Timeout timeout) {
  const Result<FileLock> lock = FileLock::take(directory.file(), timeout);
  if (!lock) {
    return lock.status();
  }
  const Status status = check_marker(directory, text);
  return status == Status::not_found ? write_marker(directory, text) : status;
}

}  // namespace

Result<Directory> Directory::open(const char* path, const DataFormat& format, IfMissing if_missing,
                                  Timeout timeout) noexcept {
  if (path == nullptr) {
    return Status::null_argument;
  }
  const bool may_create = if_missing == IfMissing::create;
  Result<File> self = File::open(path, O_RDONLY | O_DIRECTORY);
  if (self.status() == Status::not_found && may_create) {
    if (uninterrupted([&] { return file_calls.mkdir(path, S_IRWXU); }) != 0 && errno != EEXIST) {
      return status_of(errno);
    }
    self = File::open(path, O_RDONLY | O_DIRECTORY);
  }
  if (!self) {
    return self.status();
  }
  Directory directory(std::move(*self));

  char marker[kMaxMarkerBytes];
  std::snprintf(marker, sizeof marker, "bufmap %s\nversion %u\npage size %zu\n", format.kind,
                format.version, format.page_size);
  const std::span<const std::byte> text = std::as_bytes(std::span(marker, std::strlen(marker)));
  Status status = check_marker(directory, text);
  if (status == Status::not_found && may_create) {
    status = create_marker(directory, text, timeout);
  }
  return status == Status::ok ? Result<Directory>(std::move(directory)) : status;
}

// Some file systems refuse the flag, and some only a transfer that is smaller than their sectors.
Status Directory::check_direct_io(std::size_t page_size) const noexcept {
  const Private<std::byte> page = allocate_for_direct_io(page_size, page_size);
  if (!page) {
    return Status::out_of_memory;
  }
  const Result<File> marker = open_file(kMarker, O_RDONLY | O_DIRECT);
  const auto read = [&] { return file_calls.pread(marker->fd(), page.get(), page_size, 0); };
  const Status status =
      marker ? status_of_call(uninterrupted(read), Status::read_failed) : marker.status();
  return status != Status::ok && errno == EINVAL ? Status::no_direct_io : status;
}

Status Directory::remove(const char* name) const noexcept {
  const int result = uninterrupted([&] { return file_calls.unlinkat(self_.fd(), name, 0); });
  return result == 0 || errno == ENOENT ? Status::ok : status_of(errno);
}

Result<DIR*> Directory::list() const noexcept {
  Result<File> file = reopen();
  DIR* entries = file ? fdopendir(file->fd()) : nullptr;
  if (entries == nullptr) {
    return status_of(errno);
  }
  file->release();
  return entries;
}

}  // namespace bufmap::detail
