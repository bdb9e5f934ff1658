// A directory of data files: its marker, its files' names, and who owns them.
//
// Errors are those of os/file.hpp. Threads may share it, and a forked child may use its parent's.
#pragma once

#include <bufmap/detail/os/deadline.hpp>
#include <bufmap/storage.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "os/errors.hpp"
#include "os/file.hpp"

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
  // Fails with file_format if the marker differs, and with busy if another creator is stopped.
  static Result<Directory> open(const char* path, const DirectoryOptions& options) noexcept;

  const File& file() const noexcept { return self_; }
  const DirectoryOptions& options() const noexcept { return options_; }
  // When descriptors run out, an open is repeated for as long as this returns true.
  void on_shortage(bool (*close_some)(void*), void* context) noexcept {
    close_some_ = close_some;
    context_ = context;
  }

  bool is_temporary(const FileId& id) const noexcept {
    return options_.is_temporary != nullptr && options_.is_temporary(&id) != 0;
  }
  Result<FileName> name_of(const FileId& id) const noexcept;
  Result<FileInfo> info_of(const FileId& id) const noexcept;
  // The identity of the file that has the name now, or zero if this process can reach none.
  Result<std::uint64_t> identify(const FileId& id) const noexcept;
  BUFMAP_API Result<File> open_file(const char* name, int flags) const noexcept;
  // Creates the file and its subdirectories if need be, so that this directory's owner can use
  // them.
  Result<File> create_file(const char* name, int flags) const noexcept;
  // A missing file is no error.
  Status remove(const char* name) const noexcept;
  // Makes a creation or a removal durable.
  Status sync_name(const char* name) const noexcept;
  // Fails with no_direct_io unless the file system takes O_DIRECT transfers of its pages.
  Status check_direct_io() const noexcept;

  // Calls `Status visit(const FileId&, const char* name)` for each data file, and stops at the
  // first error. The visitor may remove files.
  template <class Visit>
  Status for_each(Visit visit) const noexcept {
    const Visitor call = [](void* context, const FileId& id, const char* name) {
      return (*static_cast<Visit*>(context))(id, name);
    };
    FileName path{};
    return walk(path, 0, call, &visit);
  }

  // Syncs every data file and its name. The kernel may keep a page as clean that it has failed to
  // write back, so `reread` drops what it has cached of them.
  Status sync_all(bool reread) const noexcept;

 private:
  using Visitor = Status (*)(void* context, const FileId& id, const char* name);

  Directory(File self, const DirectoryOptions& options) noexcept
      : self_(std::move(self)), options_(options) {}

  std::optional<FileId> id_of(const char* name) const noexcept;
  Status walk(FileName& path, unsigned depth, Visitor visit, void* context) const noexcept;
  Status make_parents(const char* name) const noexcept;

  File self_;
  DirectoryOptions options_;
  bool (*close_some_)(void*) = nullptr;
  void* context_ = nullptr;
};

}  // namespace bufmap::detail
