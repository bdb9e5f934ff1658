// Opening a file storage, and the names that it gives its files unless the host has its own.
#include "storage/file_storage.hpp"

#include <charconv>
#include <cstdio>
#include <cstring>

#include "os/fork_watch.hpp"
#include "storage/binding.hpp"

namespace bufmap {
namespace detail {
namespace {

// Every transfer names its file, and snprintf would cost as much as the system call.
int format_fork_name(void*, const Tag* fork, std::uint32_t segment, char* name, std::size_t size) {
  char *next = name, *const end = name + size - 1;
  for (const std::uint32_t field : {fork->tablespace, fork->database, fork->relation}) {
    next = std::to_chars(next, end, field).ptr;
    *next++ = '_';
  }
  next = std::to_chars(next, end, fork->fork).ptr;
  if (segment != 0) {
    *next = '.';
    next = std::to_chars(next + 1, end, segment).ptr;
  }
  *next = 0;
  return static_cast<int>(next - name);
}

template <bool kHasSegments>
int parse_fork_name(void*, const char* name, Tag* fork, std::uint32_t* segment) {
  const char* const end = name + std::strlen(name);
  const auto parse = [&](auto& field) {
    name = std::from_chars(name, end, field).ptr;
    name += name != end;
  };
  parse(fork->tablespace);
  parse(fork->database);
  parse(fork->relation);
  parse(fork->fork);
  parse(*segment);
  return kHasSegments || *segment == 0;
}

}  // namespace

ForkFiles* ForkFiles::bound_by(const Storage& storage) noexcept {
  const bool is_ours = storage.extensions != nullptr && storage.extensions->bind_pool == bind;
  return is_ours ? static_cast<ForkFiles*>(storage.extensions_context) : nullptr;
}

ForkFiles* ForkFiles::of(const Storage& storage) noexcept {
  ForkFiles* const files = bound_by(storage);
  const bool is_whole = files != nullptr && files == storage.context &&
                        storage.read == storage.extensions->read &&
                        storage.write == storage.extensions->write;
  return is_whole ? files : nullptr;
}

int ForkFiles::bind(void* context, std::uint64_t pool) noexcept {
  return static_cast<int>(
      Binding::exclude_others(static_cast<ForkFiles*>(context)->directory(), pool));
}

void ForkFiles::unbind(void* context, std::uint64_t /*pool*/) noexcept {
  static_cast<ForkFiles*>(context)->directory().release();
}

int ForkFiles::sync_all(void* context) noexcept {
  return static_cast<int>(static_cast<ForkFiles*>(context)->sync());
}

Result<Storage> open_file_storage(const char* path, std::size_t page_size,
                                  const FileStorageOptions& options) noexcept {
  if (!is_page_size(page_size)) {
    return Status::bad_page_size;
  }
  const FileNames* const given = options.names;
  if (options.open_files == 0 || options.open_files > BUFMAP_FILE_STORAGE_MAX_OPEN_FILES ||
      (given != nullptr && (given->format == nullptr || given->parse == nullptr))) {
    return Status::bad_option;
  }
  const bool has_segments = options.segment_blocks != 0;
  char kind[64];
  std::snprintf(kind, sizeof kind, has_segments ? "%s in segments of %u" : "%s",
                given != nullptr ? "host's relations" : "relations", options.segment_blocks);
  const FileNames usual{nullptr, format_fork_name,
                        has_segments ? parse_fork_name<true> : parse_fork_name<false>};
  Result<Private<DataDirectory>> opened =
      DataDirectory::open(path, {.kind = kind,
                                 .page_size = page_size,
                                 .names = given != nullptr ? *given : usual,
                                 .named_by_host = given != nullptr,
                                 .read_only = options.read_only,
                                 .open_files = options.open_files,
                                 .is_temporary = options.is_temporary});
  Status status = opened.status();
  if (opened && options.direct_io) {
    status = ForkWatch::start() ? (*opened)->check_direct_io() : Status::out_of_memory;
  }
  if (status != Status::ok) {
    return status;
  }
  auto files = make_private<ForkFiles>(std::move(*opened), options);
  if (!files) {
    return Status::out_of_memory;
  }
  Storage storage = make_storage(*files.release());
  storage.read = kFileExtensions.read;
  storage.write = kFileExtensions.write;
  storage.sync = kFileExtensions.sync;
  storage.extensions = &kFileExtensions;
  return storage;
}

void close_file_storage(Storage& storage) noexcept {
  destroy_private(static_cast<ForkFiles*>(storage.context));
  storage = {};
}

}  // namespace detail

Result<FileStorage> FileStorage::open(const char* directory, std::size_t page_size,
                                      const FileStorageOptions& options) noexcept {
  const Result<Storage> storage = detail::open_file_storage(directory, page_size, options);
  return storage ? Result<FileStorage>(FileStorage(*storage)) : storage.status();
}

FileStorage::~FileStorage() { detail::close_file_storage(storage_); }

}  // namespace bufmap
