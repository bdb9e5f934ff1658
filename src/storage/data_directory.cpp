#include "storage/data_directory.hpp"

#include <algorithm>
#include <cstring>

#include "os/errors.hpp"
#include "os/process_lock.hpp"

namespace bufmap::detail {
namespace {

using FileAccess = FileCache::Access;

constexpr std::size_t kMaxParts = 64;  // Of one system call.

std::size_t bytes_in(std::span<const iovec> parts) {
  std::size_t bytes = 0;
  for (const iovec& part : parts) {
    bytes += part.iov_len;
  }
  return bytes;
}

// Calls `Status transfer(std::uint64_t offset, std::span<iovec>)` until all pages are done.
template <class Transfer>
Status in_parts(std::uint64_t offset, std::span<const void* const> pages, std::size_t page_size,
                Transfer transfer) {
  Status status = Status::ok;
  while (!pages.empty() && status == Status::ok) {
    iovec parts[kMaxParts];
    const std::size_t count = std::min(pages.size(), kMaxParts);
    for (std::size_t i = 0; i < count; ++i) {
      parts[i] = {const_cast<void*>(pages[i]), page_size};
    }
    status = transfer(offset, std::span(parts, count));
    offset += count * page_size;
    pages = pages.subspan(count);
  }
  return status;
}

Status read_whole(const File& file, std::uint64_t offset, std::span<const iovec> parts) {
  iovec rest[kMaxParts];
  std::ranges::copy(parts, rest);
  const Result<std::size_t> bytes = file.read_parts({rest, parts.size()}, offset);
  if (!bytes || *bytes == bytes_in(parts)) {
    return bytes.status();
  }
  return *bytes == 0 ? Status::no_such_page : Status::short_read;
}

}  // namespace

Result<Private<DataDirectory>> DataDirectory::open(const char* path, const DataFormat& format,
                                                   const FileNaming& naming,
                                                   const DirectoryOptions& options) noexcept {
  using enum Directory::IfMissing;
  Result<Directory> directory = Directory::open(
      path, format, options.create && !options.read_only ? create : fail, options.timeout);
  const Status status = directory && options.direct_io
                            ? directory->check_direct_io(format.page_size)
                            : directory.status();
  if (status != Status::ok) {
    return status;
  }
  Result<Mapping> state = options.read_only
                              ? Status::permission
                              : DirectoryState::join(*directory, naming, options.timeout);
  if (!state && state.status() != Status::permission) {
    return state.status();
  }
  auto opened =
      make_private<DataDirectory>(std::move(*directory), state ? std::move(*state) : Mapping(),
                                  naming, format.page_size, options);
  return opened ? Result<Private<DataDirectory>>(std::move(opened)) : Status::out_of_memory;
}

DataDirectory::DataDirectory(Directory directory, Mapping state, const FileNaming& naming,
                             std::size_t page_size, const DirectoryOptions& options) noexcept
    : directory_(std::move(directory)),
      mapping_(std::move(state)),
      state_(reinterpret_cast<DirectoryState*>(mapping_.memory().data())),
      naming_(naming),
      page_size_(page_size),
      options_(options),
      cache_(directory_, naming, state_, options) {}

Status DataDirectory::claim(std::uint64_t owner) noexcept {
  BUFMAP_ASSERT(owner != 0);
  if (is_read_only()) {
    return Status::ok;
  }
  const ProcessLock lock(claims_lock_);
  if (!mark_ || mark_->is_inherited()) {
    Result<ProcessMark> mark =
        cache_.with_descriptors([&] { return state_->claim(directory_, owner, options_.timeout); });
    if (!mark) {
      return mark.status();
    }
    mark_.emplace(std::move(*mark));
    claims_ = 0;
  } else if (state_->owner() != owner) {
    return Status::in_use;
  }
  ++claims_;
  return Status::ok;
}

void DataDirectory::unclaim() noexcept {
  const ProcessLock lock(claims_lock_);
  if (mark_ && !mark_->is_inherited() && --claims_ == 0) {
    mark_.reset();
  }
}

Status DataDirectory::read(const FileId& id, std::uint64_t offset,
                           std::span<std::byte> bytes) noexcept {
  const iovec part{bytes.data(), bytes.size()};
  return read_parts(id, offset, {&part, 1});
}

Status DataDirectory::read_pages(const FileId& id, std::uint64_t offset,
                                 std::span<void* const> pages) noexcept {
  return in_parts(offset, pages, page_size_, [&](std::uint64_t at, std::span<iovec> parts) {
    return read_parts(id, at, parts);
  });
}

Status DataDirectory::read_parts(const FileId& id, std::uint64_t offset,
                                 std::span<const iovec> parts) noexcept {
  const auto read_into = [&](std::span<const iovec> target) {
    bool cached = false;
    const auto attempt = [&](FileAccess access) {
      const Result<OpenFile> use = cache_.open(id, access);
      cached = use && !use->is_fresh();
      return use ? read_whole(use->file(), offset, target) : use.status();
    };
    // A cached file that ends too soon may be one that another program has replaced.
    const Status status = attempt(FileAccess::quick_read);
    const bool ended = status == Status::no_such_page || status == Status::short_read;
    return as_missing_page(ended && cached ? attempt(FileAccess::read) : status);
  };
  if (!needs_copy(parts)) {
    return read_into(parts);
  }
  const Private<std::byte> copy = allocate_for_direct_io(bytes_in(parts), page_size_);
  const iovec whole{copy.get(), bytes_in(parts)};
  const Status status = copy ? read_into({&whole, 1}) : Status::out_of_memory;
  if (status == Status::ok) {
    for (const std::byte* next = copy.get(); const iovec& part : parts) {
      std::memcpy(part.iov_base, next, part.iov_len);
      next += part.iov_len;
    }
  }
  return status;
}

Result<OpenFile> DataDirectory::open_for_reading(const FileId& id) noexcept {
  Result<OpenFile> use = cache_.open(id, FileAccess::quick_read);
  return use ? std::move(use) : as_missing_page(use.status());
}

Status DataDirectory::write(const FileId& id, std::uint64_t offset,
                            std::span<const std::byte> bytes) noexcept {
  iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  return write_parts(id, offset, {&part, 1});
}

Status DataDirectory::write_pages(const FileId& id, std::uint64_t offset,
                                  std::span<const void* const> pages) noexcept {
  return in_parts(offset, pages, page_size_, [&](std::uint64_t at, std::span<iovec> parts) {
    return write_parts(id, at, parts);
  });
}

Status DataDirectory::write_parts(const FileId& id, std::uint64_t offset,
                                  std::span<iovec> parts) noexcept {
  const Result<OpenFile> use = cache_.open(id, FileAccess::create);
  if (!use) {
    return use.status();
  }
  const FileChange change = begin_change(id, *use);
  if (!needs_copy(parts)) {
    return use->file().write_parts(parts, offset);
  }
  const Private<std::byte> copy = allocate_for_direct_io(bytes_in(parts), page_size_);
  if (!copy) {
    return Status::out_of_memory;
  }
  for (std::byte* next = copy.get(); const iovec& part : parts) {
    next = std::copy_n(static_cast<const std::byte*>(part.iov_base), part.iov_len, next);
  }
  return use->file().write({copy.get(), bytes_in(parts)}, offset);
}

bool DataDirectory::needs_copy(std::span<const iovec> parts) const noexcept {
  return !std::ranges::all_of(parts,
                              [&](const iovec& part) { return can_transfer(part.iov_base); });
}

Status DataDirectory::grow(const FileId& id, std::uint64_t offset, std::uint64_t bytes) noexcept {
  const Result<OpenFile> use = cache_.open(id, FileAccess::create);
  const Result<std::uint64_t> size = use ? use->first_size() : use.status();
  if (!size || *size >= offset + page_size_) {
    return size ? Status::bad_range : size.status();
  }
  const FileChange change = begin_change(id, *use);
  Status status = *size > offset ? use->file().truncate(offset) : Status::ok;
  if (status == Status::ok && (status = use->file().allocate(offset, bytes)) != Status::ok) {
    const SavedErrno saved;
    static_cast<void>(use->file().truncate(std::min(*size, offset)));
  }
  return status;
}

Result<std::uint64_t> DataDirectory::size(const FileId& id) const noexcept {
  const Result<FileInfo> info = directory_.file().info(naming_.name_of(id).text);
  if (unless_missing(info.status()) != Status::ok) {
    return info.status();
  }
  return info ? static_cast<std::uint64_t>(info->st_size) : 0;
}

Status DataDirectory::truncate(const FileId& id, std::uint64_t bytes) noexcept {
  const Result<OpenFile> use = cache_.open(id, FileAccess::write);
  const Result<std::uint64_t> size = use ? use->first_size() : use.status();
  if (!size || *size <= bytes) {
    return unless_missing(size.status());
  }
  const FileChange change = begin_change(id, *use);
  return use->file().truncate(bytes);
}

Status DataDirectory::remove(const FileId& id) noexcept {
  if (is_read_only()) {
    return Status::read_only;
  }
  const Result<OpenFile> use = cache_.open(id, FileAccess::read);
  if (use.status() == Status::not_found) {
    return Status::ok;
  }
  const FileChange change = cache_.begin_name_change();
  state_->count_change();
  if (const Status status = directory_.remove(naming_.name_of(id).text); status != Status::ok) {
    return status == Status::permission ? Status::read_only : status;
  }
  state_->count_name_change();
  if (use) {
    use->discard();
    // Other processes' descriptors would keep the space. A file with another name is a backup's.
    if (const Result<FileInfo> info = use->file().info(); info && info->st_nlink == 0) {
      static_cast<void>(use->file().truncate(0));
    }
  }
  return Status::ok;
}

Status DataDirectory::remove_forks(FileId id) noexcept {
  if (is_read_only()) {
    return Status::read_only;
  }
  if (state_->knows_all_forks()) {
    return state_->for_each_fork([&](std::uint32_t fork) {
      id.fork = fork;
      return remove(id);
    });
  }
  return for_each([&](const FileId& each) {
    id.fork = each.fork;
    return each == id ? remove(id) : Status::ok;
  });
}

}  // namespace bufmap::detail
