#include "storage/directory.hpp"

#include <dirent.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string_view>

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
  const Result<File> draft = directory.create_file(kMarkerDraft, O_WRONLY | O_TRUNC);
  Status status = draft ? draft->write(text, 0) : draft.status();
  if (status != Status::ok || (status = draft->sync()) != Status::ok) {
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
  return status == Status::ok ? directory.file().sync() : status;
}

// Of two that race to write different markers, the second must see the first's.
Status create_marker(const Directory& directory, std::span<const std::byte> text) {
  const Result<FileLock> lock = FileLock::take(directory.file(), directory.options().timeout);
  const Status status = lock ? check_marker(directory, text) : lock.status();
  return status == Status::not_found ? write_marker(directory, text) : status;
}

// Calls `Status visit(const char*)` for each subdirectory on the way to `name`, outermost first.
template <class Visit>
Status for_each_parent(const char* name, Visit visit) {
  Status status = Status::ok;
  for (const char* end = name; status == Status::ok && (end = std::strchr(end + 1, '/'));) {
    FileName parent{};
    std::copy(name, end, parent.text);
    status = visit(parent.text);
  }
  return status;
}

// A path that walk() can find, and that is none of the library's own files.
bool is_data_name(std::string_view name) {
  std::size_t depth = 0;
  for (std::size_t start = 0, end = 0; end != name.npos; start = end + 1, ++depth) {
    end = name.find('/', start);
    const std::string_view part(name.data() + start, std::min(end, name.size()) - start);
    if (part.empty() || part == "." || part == "..") {
      return false;
    }
  }
  return depth <= BUFMAP_MAX_FILE_DEPTH && name != kMarker && name != kMarkerDraft &&
         name != "STATE";
}

}  // namespace

Result<Directory> Directory::open(const char* path, const DirectoryOptions& options) noexcept {
  if (path == nullptr) {
    return Status::null_argument;
  }
  const bool may_create = options.create && !options.read_only;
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
  Directory directory(std::move(*self), options);

  char marker[kMaxMarkerBytes];
  std::snprintf(marker, sizeof marker, "bufmap %s\nversion 1\npage size %zu\n", options.kind,
                options.page_size);
  const std::span<const std::byte> text = std::as_bytes(std::span(marker, std::strlen(marker)));
  Status status = check_marker(directory, text);
  if (status == Status::not_found) {
    status = may_create ? create_marker(directory, text) : status;
    const bool is_read = !may_create || status == Status::permission;
    status = options.named_by_host && is_read ? Status::ok : status;
  }
  return status == Status::ok ? Result<Directory>(std::move(directory)) : status;
}

Result<FileName> Directory::name_of(const FileId& id) const noexcept {
  FileName name;
  const int length =
      options_.names.format(options_.names.context, &id, id.block, name.text, sizeof name.text);
  const bool fits = length > 0 && length <= BUFMAP_MAX_FILE_NAME;
  return fits && (!options_.named_by_host || is_data_name(name.text)) ? Result<FileName>(name)
                                                                      : Status::bad_name;
}

Result<FileInfo> Directory::info_of(const FileId& id) const noexcept {
  const Result<FileName> name = name_of(id);
  return name ? self_.info(name->text) : name.status();
}

Result<std::uint64_t> Directory::identify(const FileId& id) const noexcept {
  const Result<FileInfo> info = info_of(id);
  const Status status = info.status();
  const bool has_none =
      status == Status::not_found || status == Status::bad_name || status == Status::permission;
  return info || has_none ? Result<std::uint64_t>(info ? identity_of(*info) : 0) : status;
}

// Nothing for a name that name_of() never gives, so that such a file is left alone.
std::optional<FileId> Directory::id_of(const char* name) const noexcept {
  FileId id{};
  std::uint32_t segment = 0;
  if (options_.names.parse(options_.names.context, name, &id, &segment) == 0) {
    return std::nullopt;
  }
  id.block = segment;
  const Result<FileName> again = name_of(id);
  return again && std::strcmp(again->text, name) == 0 ? std::optional(id) : std::nullopt;
}

Result<File> Directory::open_file(const char* name, int flags) const noexcept {
  for (;;) {
    Result<File> file = File::open(name, flags, self_.fd());
    if (file || (errno != EMFILE && errno != ENFILE) || !close_some_ || !close_some_(context_)) {
      return file;
    }
  }
}

Result<File> Directory::create_file(const char* name, int flags) const noexcept {
  Status status = make_parents(name);
  Result<File> file = status == Status::ok ? open_file(name, flags | O_CREAT | O_EXCL) : status;
  if (!file) {
    return errno == EEXIST ? open_file(name, flags) : file.status();
  }
  if (status = file->admit_owner_of(self_); status != Status::ok) {
    const SavedErrno saved;
    static_cast<void>(remove(name));
    return status;
  }
  return file;
}

Status Directory::make_parents(const char* name) const noexcept {
  return for_each_parent(name, [&](const char* parent) {
    if (mkdirat(self_.fd(), parent, S_IRWXU) != 0) {
      return errno == EEXIST ? Status::ok : status_of(errno);
    }
    const Result<File> made = open_file(parent, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    return made ? made->admit_owner_of(self_) : made.status();
  });
}

Status Directory::remove(const char* name) const noexcept {
  const int result = uninterrupted([&] { return file_calls.unlinkat(self_.fd(), name, 0); });
  return as_change(unless_missing(status_of_call(result)));
}

Status Directory::sync_name(const char* name) const noexcept {
  const Status status = for_each_parent(name, [&](const char* parent) {
    const Result<File> file = open_file(parent, O_RDONLY | O_DIRECTORY);
    return file ? file->sync() : unless_missing(file.status());
  });
  return status == Status::ok ? self_.sync() : status;
}

// Some file systems refuse the flag, and some only a transfer that is smaller than their sectors.
Status Directory::check_direct_io() const noexcept {
  const std::size_t bytes = options_.page_size;
  const Private<std::byte> page = allocate_for_direct_io(bytes, bytes);
  if (!page) {
    return Status::out_of_memory;
  }
  const Result<File> marker = open_file(kMarker, O_RDONLY | O_DIRECT);
  const auto read = [&] { return file_calls.pread(marker->fd(), page.get(), bytes, 0); };
  const Status status = marker ? status_of_call(uninterrupted(read), Status::read_failed)
                               : unless_missing(marker.status());
  return status != Status::ok && errno == EINVAL ? Status::no_direct_io : status;
}

// `path` is empty or ends in a slash. Symbolic links are followed, since tablespaces are such.
Status Directory::walk(FileName& path, unsigned depth, Visitor visit,
                       void* context) const noexcept {
  Result<File> file = open_file(depth == 0 ? "." : path.text, O_RDONLY | O_DIRECTORY);
  DIR* const entries = file ? fdopendir(file->fd()) : nullptr;
  if (entries == nullptr) {
    const bool is_foreign =
        errno == ENOTDIR || errno == ENOENT || errno == ELOOP || errno == EACCES;
    return depth != 0 && is_foreign ? Status::ok : status_of(errno);
  }
  file->release();
  const std::size_t start = std::strlen(path.text);
  Status status = Status::ok;
  while (status == Status::ok) {
    errno = 0;
    const dirent* entry = readdir(entries);
    if (entry == nullptr) {
      status = errno == 0 ? Status::ok : Status::system;
      break;
    }
    const std::string_view name = entry->d_name;
    const std::size_t end = start + name.size();
    if (name == "." || name == ".." || end > BUFMAP_MAX_FILE_NAME) {
      continue;
    }
    std::memcpy(&path.text[start], name.data(), name.size() + 1);
    if (const std::optional<FileId> id =
            entry->d_type != DT_DIR ? id_of(path.text) : std::nullopt) {
      status = visit(context, *id, path.text);
    } else if (options_.named_by_host && entry->d_type != DT_REG &&
               depth + 1 < BUFMAP_MAX_FILE_DEPTH && end < BUFMAP_MAX_FILE_NAME) {
      std::memcpy(&path.text[end], "/", 2);
      status = walk(path, depth + 1, visit, context);
    }
  }
  const SavedErrno saved;
  closedir(entries);
  return status;
}

Status Directory::sync_all(bool reread) const noexcept {
  const Status status = for_each([&](const FileId& id, const char* name) {
    const Result<File> file = is_temporary(id) ? Status::not_found : open_file(name, O_RDONLY);
    const Status synced = file ? file->sync() : unless_missing(file.status());
    if (file && reread) {
      posix_fadvise(file->fd(), 0, 0, POSIX_FADV_DONTNEED);
    }
    return synced == Status::ok && std::strchr(name, '/') != nullptr ? sync_name(name) : synced;
  });
  return status == Status::ok ? self_.sync() : status;
}

}  // namespace bufmap::detail
