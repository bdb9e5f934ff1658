#include "storage/file_storage.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <optional>

#include "storage/extensions.hpp"
#include "storage/page_size.hpp"

namespace bufmap {
namespace detail {
namespace {

constexpr std::uint32_t kFilesVersion = 1;

FileId file_of(const Tag& tag) {
  return {.number = std::uint64_t{tag.database} << 32 | tag.relation,
          .group = tag.tablespace,
          .fork = static_cast<std::uint32_t>(tag.fork)};
}

Tag fork_in(const FileId& id) {
  return {id.group, static_cast<std::uint32_t>(id.number >> 32),
          static_cast<std::uint32_t>(id.number), static_cast<std::int32_t>(id.fork), 0};
}

// Every write names its file, and snprintf would cost as much as the system call.
FileName name_of_fork(const FileId& id) {
  const Tag fork = fork_in(id);
  FileName name{};
  char* next = name.text;
  for (const std::int64_t field :
       {std::int64_t{fork.tablespace}, std::int64_t{fork.database}, std::int64_t{fork.relation}}) {
    next = std::to_chars(next, std::end(name.text) - 1, field).ptr;
    *next++ = '_';
  }
  std::to_chars(next, std::end(name.text), fork.fork);
  return name;
}

std::optional<FileId> fork_named(const char* name) {
  const char* const end = name + std::strlen(name);
  const char* next = name;
  const auto parse = [&](auto& field) {
    next = std::from_chars(next, end, field).ptr;
    next += next != end;
  };
  Tag fork{};
  parse(fork.tablespace);
  parse(fork.database);
  parse(fork.relation);
  parse(fork.fork);
  const FileId id = file_of(fork);
  return std::strcmp(name_of_fork(id).text, name) == 0 ? std::optional(id) : std::nullopt;
}

}  // namespace

ForkFiles* ForkFiles::of(const Storage& storage) noexcept {
  const StorageExtensions& own = kExtensionsFor<ForkFiles>;
  const Result<UsableExtensions> usable = usable_extensions(storage);
  const bool same = usable && usable->context == storage.context && storage.read == own.read &&
                    storage.write == own.write;
  return same ? static_cast<ForkFiles*>(storage.context) : nullptr;
}

Status ForkFiles::read(const Tag& tag, std::span<std::byte> page) noexcept {
  return directory_->read(file_of(tag), offset_of(tag), page);
}

Status ForkFiles::write(const Tag& tag, std::span<const std::byte> page) noexcept {
  return directory_->write(file_of(tag), offset_of(tag), page);
}

// A torn last page, which a failed extension leaves, does not count. The next one overwrites it.
Result<std::uint32_t> ForkFiles::size(const Tag& fork) noexcept {
  const Result<std::uint64_t> bytes = directory_->size(file_of(fork));
  if (!bytes) {
    return bytes.status();
  }
  constexpr std::uint64_t kMostBlocks = std::numeric_limits<std::uint32_t>::max();
  return static_cast<std::uint32_t>(std::min(*bytes / page_size(), kMostBlocks));
}

Status ForkFiles::drop(const Range& range) noexcept {
  const Tag& first = range.fields().first;
  switch (range.fields().scope) {
    case BUFMAP_SCOPE_BLOCKS:
      return directory_->truncate(file_of(first), offset_of(first));
    case BUFMAP_SCOPE_FORK:
      return directory_->remove(file_of(first));
    case BUFMAP_SCOPE_RELATION:
      return directory_->remove_forks(file_of(first));
    case BUFMAP_SCOPE_DATABASE:
      return directory_->for_each([&](const FileId& id) {
        return range.contains(fork_in(id)) ? directory_->remove(id) : Status::ok;
      });
    default:
      return Status::bad_range;
  }
}

Status ForkFiles::bind_pool(std::uint64_t pool) noexcept { return directory_->claim(pool); }

void ForkFiles::unbind_pool(std::uint64_t /*pool*/) noexcept { directory_->unclaim(); }

Status ForkFiles::read_pages(const Tag& first, std::span<void* const> pages) noexcept {
  return directory_->read_pages(file_of(first), offset_of(first), pages);
}

Status ForkFiles::write_pages(const Tag& first, std::span<const void* const> pages) noexcept {
  return directory_->write_pages(file_of(first), offset_of(first), pages);
}

Status ForkFiles::grow_fork(const Tag& first, std::uint32_t count) noexcept {
  return directory_->grow(file_of(first), offset_of(first), std::uint64_t{count} * page_size());
}

Result<OpenFile> ForkFiles::open_for_reading(const Tag& tag) noexcept {
  return directory_->open_for_reading(file_of(tag));
}

Result<Storage> open_file_storage(const char* directory, std::size_t page_size,
                                  const FileStorageOptions& options) noexcept {
  if (!is_page_size(page_size)) {
    return Status::bad_page_size;
  }
  if (options.open_files == 0 || options.open_files > BUFMAP_FILE_STORAGE_MAX_OPEN_FILES) {
    return Status::bad_option;
  }
  Result<Private<DataDirectory>> opened = DataDirectory::open(
      directory, {"relations", kFilesVersion, page_size}, {name_of_fork, fork_named},
      {.read_only = options.read_only,
       .direct_io = options.direct_io,
       .open_files = options.open_files});
  if (!opened) {
    return opened.status();
  }
  Private<ForkFiles> files = make_private<ForkFiles>(std::move(*opened));
  return files ? Result<Storage>(make_storage(*files.release())) : Status::out_of_memory;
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
