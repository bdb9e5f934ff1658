// A directory of data files: its marker, its files' names, and who owns them.
//
// Errors are those of os/file.hpp. Threads may share it, and a forked child may use its parent's.
#pragma once

#include <bufmap/detail/os/private_memory.hpp>
#include <bufmap/storage.hpp>

#include <dirent.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "os/file_lock.hpp"

namespace bufmap::detail {

// A fork, with the number of one of its segments in place of a block.
using FileId = Tag;

// Null stands for all forks.
inline bool touches(const Range* range, FileId id) noexcept {
  id.block = range != nullptr ? range->fields().first.block : 0;
  return range == nullptr || range->contains(id);
}

struct FileName {
  char text[BUFMAP_MAX_FILE_NAME + 1];
};

struct DirectoryOptions {
  const char* kind;  // What the files hold, such as "relations". FORMAT records it.
  std::size_t page_size;
  FileNames names;
  bool named_by_host = false;  // Files may then lie in subdirectories, and predate the marker.
  bool create = true;          // Make the directory (not its parents) and its marker if need be.
  bool read_only = false;
  Timeout timeout = std::chrono::seconds(10);  // The longest wait for another process.
  std::size_t open_files = 0;  // Unless it is zero, STATE lists the unsynced and the leased.
  int (*is_temporary)(const Tag* fork) = nullptr;
};

inline Status unless_missing(Status status) noexcept {
  return status == Status::not_found ? Status::ok : status;
}

inline Status as_change(Status status) noexcept {
  return status == Status::permission ? Status::read_only : status;
}

class Directory {
 public:
  static constexpr const char *kMarker = "FORMAT", *kMarkerDraft = "FORMAT.new", *kState = "STATE";

  // Fails with file_format if the marker differs, and with busy if another creator is stopped.
  static Result<Directory> open(const char* path, const DirectoryOptions& options) noexcept {
    const bool may_create = options.create && !options.read_only;
    Result<File> self =
        path != nullptr ? File::open(path, O_RDONLY | O_DIRECTORY) : Status::null_argument;
    if (self.status() == Status::not_found && may_create) {
      const bool is_made = uninterrupted([&] { return file_calls.mkdir(path, S_IRWXU); }) == 0;
      self =
          is_made || errno == EEXIST ? File::open(path, O_RDONLY | O_DIRECTORY) : status_of(errno);
    }
    Directory directory(BUFMAP_TRY(std::move(self)), options);
    char text[kMaxMarkerBytes];
    std::snprintf(text, sizeof text, "bufmap %s\nversion 1\npage size %zu\n", options.kind,
                  options.page_size);
    const std::span<const std::byte> marker = std::as_bytes(std::span(text, std::strlen(text)));
    Status status = directory.check_marker(marker);
    if (status == Status::not_found) {
      status = may_create ? directory.create_marker(marker) : status;
      const bool is_read = !may_create || status == Status::permission;
      status = options.named_by_host && is_read ? Status::ok : status;
    }
    return status == Status::ok ? Result<Directory>(std::move(directory)) : status;
  }

  const File& file() const noexcept { return self_; }
  const DirectoryOptions& options() const noexcept { return options_; }
  bool is_temporary(const FileId& id) const noexcept {
    return options_.is_temporary != nullptr && options_.is_temporary(&id) != 0;
  }

  Result<FileName> name_of(const FileId& id) const noexcept {
    FileName name;
    const int length =
        options_.names.format(options_.names.context, &id, id.block, name.text, sizeof name.text);
    const bool fits = length > 0 && length <= BUFMAP_MAX_FILE_NAME;
    return fits && (!options_.named_by_host || is_data_name(name.text)) ? Result<FileName>(name)
                                                                        : Status::bad_name;
  }

  Result<FileInfo> info_of(const FileId& id) const noexcept {
    const Result<FileName> name = name_of(id);
    return name ? self_.info(name->text) : name.status();
  }

  // The identity of the file that has the name now, or zero if this process can reach none.
  Result<std::uint64_t> identify(const FileId& id) const noexcept {
    const Result<FileInfo> info = info_of(id);
    const Status status = info.status();
    const bool has_none =
        status == Status::not_found || status == Status::bad_name || status == Status::permission;
    return info || has_none ? Result<std::uint64_t>(info ? identity_of(*info) : 0) : status;
  }

  Result<File> open_file(const char* name, int flags) const noexcept {
    for (;;) {
      Result<File> file = File::open(name, flags, self_.fd());
      if (file || (errno != EMFILE && errno != ENFILE) || !close_some || !close_some(closer)) {
        return file;
      }
    }
  }

  // Creates the file and its subdirectories if need be, so that this directory's owner can use
  // them.
  Result<File> create_file(const char* name, int flags) const noexcept {
    BUFMAP_TRY(for_each_parent(name, &Directory::make_subdirectory));
    Result<File> file = open_file(name, flags | O_CREAT | O_EXCL);
    if (!file) {
      return errno == EEXIST ? open_file(name, flags) : file.status();
    }
    if (const Status status = file->admit_owner_of(self_); status != Status::ok) {
      const SavedErrno saved;
      static_cast<void>(remove(name));
      return status;
    }
    return file;
  }

  // A missing file is no error.
  Status remove(const char* name) const noexcept {
    const int result = uninterrupted([&] { return file_calls.unlinkat(self_.fd(), name, 0); });
    return as_change(unless_missing(status_of_call(result)));
  }

  // Makes a creation or a removal durable.
  Status sync_name(const char* name) const noexcept {
    BUFMAP_TRY(for_each_parent(name, &Directory::sync_subdirectory));
    return self_.sync();
  }

  // Calls `Status visit(const FileId&, const char* name)` for each data file, and stops at the
  // first error. The visitor may remove files. Symbolic links are followed, since tablespaces are
  // such. Only its own calls give a `path`, which ends in a slash, and a `depth`.
  template <class Visit>
  Status for_each(Visit visit, FileName path = {}, unsigned depth = 0) const noexcept {
    Result<File> file = open_file(depth == 0 ? "." : path.text, O_RDONLY | O_DIRECTORY);
    const Private<DIR> entries(file ? fdopendir(file->fd()) : nullptr, [](DIR* opened) {
      const SavedErrno saved;
      closedir(opened);
    });
    if (!entries) {
      const bool is_foreign =
          errno == ENOTDIR || errno == ENOENT || errno == ELOOP || errno == EACCES;
      return depth != 0 && is_foreign ? Status::ok : status_of(errno);
    }
    file->release();
    const std::size_t start = std::strlen(path.text);
    while (const dirent* const entry = (errno = 0, readdir(entries.get()))) {
      const std::string_view name = entry->d_name;
      const std::size_t end = start + name.size();
      if (name == "." || name == ".." || end > BUFMAP_MAX_FILE_NAME) {
        continue;
      }
      std::memcpy(&path.text[start], name.data(), name.size() + 1);
      if (FileId id{}; entry->d_type != DT_DIR && parse(path.text, id)) {
        BUFMAP_TRY(visit(id, path.text));
      } else if (options_.named_by_host && entry->d_type != DT_REG &&
                 depth + 1 < BUFMAP_MAX_FILE_DEPTH && end < BUFMAP_MAX_FILE_NAME) {
        std::memcpy(&path.text[end], "/", 2);
        BUFMAP_TRY(for_each(visit, path, depth + 1));
      }
    }
    return errno == 0 ? Status::ok : Status::system;
  }

  // Syncs every data file and its name. The kernel may keep a page as clean that it has failed to
  // write back, so `reread` drops what it has cached of them.
  Status sync_all(bool reread) const noexcept {
    const auto sync = [&](const FileId& id, const char* name) {
      const Result<File> file = is_temporary(id) ? Status::not_found : open_file(name, O_RDONLY);
      const Status synced = file ? file->sync() : unless_missing(file.status());
      if (file && reread) {
        posix_fadvise(file->fd(), 0, 0, POSIX_FADV_DONTNEED);
      }
      return synced == Status::ok ? for_each_parent(name, &Directory::sync_subdirectory) : synced;
    };
    BUFMAP_TRY(for_each(sync));
    return self_.sync();
  }

  // When descriptors run out, an open is repeated for as long as this returns true.
  bool (*close_some)(void* closer) = nullptr;
  void* closer = nullptr;

 private:
  static constexpr std::size_t kMaxMarkerBytes = 128;

  Directory(File self, const DirectoryOptions& options) noexcept
      : self_(std::move(self)), options_(options) {}

  Status check_marker(std::span<const std::byte> text) const noexcept {
    std::byte found[kMaxMarkerBytes];
    const Status status = BUFMAP_TRY(open_file(kMarker, O_RDONLY)).read({found, text.size()}, 0);
    const bool differs =
        status == Status::short_read ||
        (status == Status::ok && std::memcmp(found, text.data(), text.size()) != 0);
    return differs ? Status::file_format : status;
  }

  // By way of a draft, so that a crash leaves the whole marker or none. Of two that race to write
  // different markers, the second must see the first's.
  Status create_marker(std::span<const std::byte> text) const noexcept {
    const FileLock lock = BUFMAP_TRY(FileLock::take(self_, options_.timeout));
    if (const Status status = check_marker(text); status != Status::not_found) {
      return status;
    }
    const File draft = BUFMAP_TRY(create_file(kMarkerDraft, O_WRONLY | O_TRUNC));
    BUFMAP_TRY(draft.write(text, 0));
    BUFMAP_TRY(draft.sync());
    if (const Result<File> parent = open_file("..", O_RDONLY | O_DIRECTORY);
        parent.status() != Status::permission) {  // An unreadable parent is its owner's to sync.
      BUFMAP_TRY(parent ? parent->sync() : parent.status());
    }
    const auto rename = [fd = self_.fd()] {
      return file_calls.renameat(fd, kMarkerDraft, fd, kMarker);
    };
    BUFMAP_TRY(status_of_call(uninterrupted(rename)));
    return self_.sync();
  }

  // False for a name that name_of() never gives, so that such a file is left alone.
  bool parse(const char* name, FileId& id) const noexcept {
    std::uint32_t segment = 0;
    const bool is_parsed = options_.names.parse(options_.names.context, name, &id, &segment) != 0;
    id.block = segment;
    const Result<FileName> again = is_parsed ? name_of(id) : Status::bad_name;
    return again && std::strcmp(again->text, name) == 0;
  }

  // A path that for_each() can find, and that is none of the library's own files.
  static bool is_data_name(std::string_view name) noexcept {
    std::size_t depth = 0;
    for (std::size_t start = 0, end = 0; end != name.npos; start = end + 1, ++depth) {
      end = name.find('/', start);
      const std::string_view part(name.data() + start, std::min(end, name.size()) - start);
      if (part.empty() || part == "." || part == "..") {
        return false;
      }
    }
    return depth <= BUFMAP_MAX_FILE_DEPTH && name != kMarker && name != kMarkerDraft &&
           name != kState;
  }

  // Visits each subdirectory on the way to `name`, outermost first.
  Status for_each_parent(const char* name,
                         Status (Directory::*visit)(const char*) const) const noexcept {
    for (const char* end = name; (end = std::strchr(end + 1, '/')) != nullptr;) {
      FileName parent{};
      std::copy(name, end, parent.text);
      BUFMAP_TRY((this->*visit)(parent.text));
    }
    return Status::ok;
  }

  Status make_subdirectory(const char* name) const noexcept {
    if (mkdirat(self_.fd(), name, S_IRWXU) != 0) {
      return errno == EEXIST ? Status::ok : status_of(errno);
    }
    return BUFMAP_TRY(open_file(name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)).admit_owner_of(self_);
  }

  Status sync_subdirectory(const char* name) const noexcept {
    const Result<File> file = open_file(name, O_RDONLY | O_DIRECTORY);
    return file ? file->sync() : unless_missing(file.status());
  }

  File self_;
  DirectoryOptions options_;
};

}  // namespace bufmap::detail
