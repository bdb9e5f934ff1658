// Opening a file storage, and the names that it gives its files unless the host has its own.
#include "storage/file_storage.hpp"

#include <charconv>
#include <cstdio>
#include <cstring>

#include "os/fork_watch.hpp"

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

// Some file systems refuse the flag, and some only a transfer that is smaller than their sectors.
Status check_direct_io(const Directory& directory, std::size_t page_size) {
  const Private<std::byte> page = allocate_for_direct_io(page_size, page_size);
  if (!page || !ForkWatch::start()) {
    return Status::out_of_memory;
  }
  const Result<File> marker = directory.open_file(Directory::kMarker, O_RDONLY | O_DIRECT);
  const auto read = [&] { return file_calls.pread(marker->fd(), page.get(), page_size, 0); };
  const Status status = marker ? status_of_call(uninterrupted(read), Status::read_failed)
                               : unless_missing(marker.status());
  return status != Status::ok && errno == EINVAL ? Status::no_direct_io : status;
}

constexpr StorageExtensions kFileExtensions = [] {
  StorageExtensions all = kExtensionsFor<ForkFiles>;
  // Each ring on io_uring marks the directory's byte at its process's id.
  all.has_queue = [](void* context, std::uint64_t process) noexcept {
    const Result<bool> marked =
        is_in_use(static_cast<ForkFiles*>(context)->directory().file(), process);
    return marked.ok() && !*marked ? 0 : 1;
  };
  return all;
}();

}  // namespace

const StorageExtensions& ForkFiles::extensions() noexcept { return kFileExtensions; }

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
  const DirectoryOptions chosen{.kind = kind,
                                .page_size = page_size,
                                .names = given != nullptr ? *given : usual,
                                .named_by_host = given != nullptr,
                                .read_only = options.read_only,
                                .open_files = options.open_files,
                                .is_temporary = options.is_temporary};
  Private<DataDirectory> directory = BUFMAP_TRY(DataDirectory::open(path, chosen));
  BUFMAP_TRY(options.direct_io ? check_direct_io(*directory, page_size) : Status::ok);
  auto files = make_private<ForkFiles>(std::move(directory), options);
  if (!files) {
    return Status::out_of_memory;
  }
  Storage storage = make_storage(*files.release());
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
  return FileStorage(BUFMAP_TRY(detail::open_file_storage(directory, page_size, options)));
}

FileStorage::~FileStorage() { detail::close_file_storage(storage_); }

}  // namespace bufmap
