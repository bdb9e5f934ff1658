// Reading, writing, growing and dropping the forks of a file storage.
#include <bufmap/detail/table/hash.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include "memory/mapping.hpp"
#include "os/fork_watch.hpp"
#include "storage/file_storage.hpp"

namespace bufmap::detail {
namespace {

using FileAccess = FileCache::Access;
using FileUse = FileCache::Use;

constexpr std::size_t kMaxRun = BUFMAP_MAX_JOINED_PAGES;

// The parts of one system call: the pages themselves, or `copy` if that is not null.
struct Parts {
  Parts(std::span<const void* const> pages, std::size_t page_size, std::byte* copy) noexcept
      : count(copy != nullptr ? 1 : pages.size()) {
    all[0] = {copy, pages.size() * page_size};
    for (std::size_t i = 0; i < pages.size() && copy == nullptr; ++i) {
      all[i] = {const_cast<void*>(pages[i]), page_size};
    }
  }
  std::span<iovec> span() noexcept { return {all, count}; }

  std::size_t count;
  iovec all[kMaxRun];
};

}  // namespace

ForkFiles::ForkFiles(Private<DataDirectory> directory, const FileStorageOptions& options) noexcept
    : directory_(std::move(directory)),
      page_size_(directory_->options().page_size),
      file_blocks_(options.segment_blocks != 0 ? options.segment_blocks : kWholeFork),
      is_direct_(options.direct_io),
      cache_(*directory_, options.open_files, is_direct_ ? O_DIRECT : 0) {}

// Calls `Status transfer(const Place&, pages)` for as many pages at a time as one call can move.
template <class Transfer>
Status ForkFiles::in_runs(Tag first, std::span<const void* const> pages,
                          Transfer transfer) noexcept {
  Status status = Status::ok;
  while (!pages.empty() && status == Status::ok) {
    const Place place = place_of(first);
    const auto count = std::min<std::size_t>({pages.size(), kMaxRun, place.blocks});
    status = transfer(place, pages.first(count));
    first.block += static_cast<std::uint32_t>(count);
    pages = pages.subspan(count);
  }
  return status;
}

Status ForkFiles::read(const Tag& tag, std::span<std::byte> page) noexcept {
  const void* const one = page.data();
  return read_run(place_of(tag), {&one, 1});
}

Status ForkFiles::read_pages(const Tag& first, std::span<void* const> pages) noexcept {
  return in_runs(first, pages, [&](const Place& place, auto run) { return read_run(place, run); });
}

// open(2) forbids a fork during a direct read into private memory: the bytes could go to the child.
// Such a read is repeated into shared memory.
Status ForkFiles::read_run(const Place& place, std::span<const void* const> pages) noexcept {
  const Result<FileUse> use = cache_.open(place.file, FileAccess::read);
  if (!use) {
    return use.status() == Status::not_found ? Status::no_such_page : use.status();
  }
  const std::size_t bytes = pages.size() * page_size_;
  const auto read_through = [&](std::byte* copy) {
    const Status status =
        (*use)->file.read_parts(Parts(pages, page_size_, copy).span(), place.offset);
    for (std::size_t i = 0; i < pages.size() && copy != nullptr && status == Status::ok; ++i) {
      std::memcpy(const_cast<void*>(pages[i]), copy + i * page_size_, page_size_);
    }
    return status;
  };
  if (!is_direct_) {
    return read_through(nullptr);
  }
  const ForkWatch watch;
  Status status = Status::ok;
  if (can_transfer(pages)) {
    status = read_through(nullptr);
  } else {
    const Private<std::byte> copy = allocate_for_direct_io(bytes, page_size_);
    status = copy ? read_through(copy.get()) : Status::out_of_memory;
  }
  if (status != Status::ok || !watch.saw_fork()) {
    return status;
  }
  const Result<Mapping> shared = map_anonymous(bytes, {.first_touch = true});
  return shared ? read_through(shared->memory().data()) : Status::out_of_memory;
}

// The pool writes a lone page in place, while others may set hints in it. Under direct I/O that
// would break the checksums of a file system that keeps any.
Status ForkFiles::write(const Tag& tag, std::span<const std::byte> page) noexcept {
  const void* const one = page.data();
  return write_run(place_of(tag), {&one, 1}, /*copy=*/is_direct_);
}

Status ForkFiles::write_pages(const Tag& first, std::span<const void* const> pages) noexcept {
  return in_runs(first, pages, [&](const Place& place, auto run) {
    return write_run(place, run, !can_transfer(run));
  });
}

Status ForkFiles::write_run(const Place& place, std::span<const void* const> pages,
                            bool copy) noexcept {
  Private<std::byte> copies{nullptr, nullptr};
  if (copy && !(copies = allocate_for_direct_io(pages.size() * page_size_, page_size_))) {
    return Status::out_of_memory;
  }
  for (std::size_t i = 0; i < pages.size() && copy; ++i) {
    std::memcpy(copies.get() + i * page_size_, pages[i], page_size_);
  }
  const Result<FileUse> use = open_to_write(place, pages.size(), FileAccess::create);
  Status status = use ? list_contents(*directory_, **use) : use.status();
  if (status == Status::ok) {
    status = (*use)->file.write_parts(Parts(pages, page_size_, copies.get()).span(), place.offset);
  }
  return status == Status::ok ? list_contents(*directory_, **use) : status;
}

// Before a segment is filled, whatever a crash has left of the next goes for good.
Result<FileUse> ForkFiles::open_to_write(const Place& place, std::uint64_t blocks,
                                         FileAccess access) noexcept {
  Result<FileUse> use = cache_.open(place.file, access);
  if (!use || blocks < place.blocks) {
    return use;
  }
  const Result<std::uint64_t> size = (*use)->file.size();
  if (!size || *size >= file_blocks_ * page_size_) {
    return size ? std::move(use) : size.status();
  }
  FileId next = place.file;
  ++next.block;
  Status status = remove(next);
  if (const Result<FileName> name = directory_->name_of(next);
      status == Status::ok && name && !is_temporary(next)) {
    status = directory_->sync_name(name->text);
  }
  return status == Status::ok ? std::move(use) : status;
}

Status ForkFiles::grow_fork(const Tag& first, std::uint32_t count) noexcept {
  if (first.block != 0 && place_of(first).offset == 0) {
    if (const Result<std::uint32_t> blocks = size(first); !blocks || *blocks != first.block) {
      return blocks ? Status::bad_range : blocks.status();
    }
  }
  for (Tag next = first; count != 0;) {
    const Place place = place_of(next);
    const auto blocks = static_cast<std::uint32_t>(std::min<std::uint64_t>(count, place.blocks));
    if (const Status status = grow_file(place, blocks); status != Status::ok) {
      const SavedErrno saved;
      if (next.block != first.block) {
        static_cast<void>(drop(Range::blocks(first)));
      }
      return status;
    }
    next.block += blocks;
    count -= blocks;
  }
  return Status::ok;
}

// Only zeros that are written can cover a torn page.
Status ForkFiles::grow_file(const Place& place, std::uint64_t blocks) noexcept {
  const std::uint64_t start = place.offset, end = start + blocks * page_size_;
  const Result<FileUse> use =
      open_to_write(place, blocks, start == 0 ? FileAccess::create : FileAccess::write);
  const Result<std::uint64_t> size = use ? (*use)->file.size() : use.status();
  if (!size || *size / page_size_ != start / page_size_) {
    return unless_missing(size.status()) == Status::ok ? Status::bad_range : size.status();
  }
  const File& file = (*use)->file;
  Status status = list_contents(*directory_, **use);
  if (status != Status::ok) {
    return status;
  }
  if (status = *size > start ? Status::not_found : reserve(**use, start, end);
      status == Status::ok) {
    status = file.truncate(end);
  } else if (status == Status::not_found) {
    const Result<File> buffered =
        is_direct_ ? directory_->open_file(directory_->name_of(place.file)->text, O_WRONLY)
                   : File();
    status = buffered ? (is_direct_ ? *buffered : file).write_zeros(start, end - start)
                      : buffered.status();
  }
  if (status != Status::ok || (status = list_contents(*directory_, **use)) != Status::ok) {
    const SavedErrno saved;
    (*use)->reserved = 0;
    static_cast<void>(file.truncate(start));
    static_cast<void>(revoke_leases(Range::fork(place.file), kWholeFork));
  }
  return status;
}

// Moving a file's end into reserved space costs half of a buffered append, and under direct I/O an
// append would wait for the disk. So space is reserved past the end, up to an eighth of the file at
// a time. The result is not_found for a file that should get an append: a small buffered one, or
// one whose file system would stop compressing it, or cannot reserve.
Status ForkFiles::reserve(FileCache::Entry& data, std::uint64_t start,
                          std::uint64_t end) const noexcept {
  constexpr std::uint64_t kLeastStep = 256 << 10, kMostStep = 8 << 20, kAppends = 1;
  const std::uint64_t reserved = data.reserved;
  if (reserved == kAppends || (!is_direct_ && start < 8 * kLeastStep)) {
    return Status::not_found;
  }
  if (end <= reserved) {
    return Status::ok;
  }
  const std::uint32_t system = reserved == 0 && !is_direct_ ? data.file.system() : EXT4_SUPER_MAGIC;
  const std::uint64_t step = std::bit_floor(std::clamp(end / 8, kLeastStep, kMostStep));
  std::uint64_t goal = std::min(align_up(end, step), file_blocks_ * page_size_);
  Status status = system == EXT4_SUPER_MAGIC || system == XFS_SUPER_MAGIC
                      ? data.file.reserve(start, goal - start)
                      : status_of(EOPNOTSUPP);
  if (status == Status::no_space) {
    status = data.file.reserve(start, (goal = end) - start);
  }
  const bool appends = status != Status::ok && errno == EOPNOTSUPP;
  data.reserved = appends ? kAppends : status == Status::ok ? goal : 0;
  return appends ? Status::not_found : status;
}

// A cut frees the space that was reserved. In the round that this begins, everybody forgets that.
// Whole forks need it only for their leases, so a full disk does not keep the others.
Status ForkFiles::revoke_leases(const Range& range, std::uint64_t first_segment) const noexcept {
  Result<StateLock> state = directory_->is_read_only() ? Status::not_found : directory_->lock();
  const auto is_over = [&](const StateEntry& each) {
    return touches(&range, each.id) && each.id.block >= first_segment;
  };
  if (!state) {
    return unless_missing(state.status());
  }
  bool is_due = first_segment != 0;
  state->for_each_lease([&](const StateEntry& lease) { is_due |= is_over(lease); });
  return is_due ? state->revoke_leases(is_over) : Status::ok;
}

// A torn last page, which a failed extension leaves, does not count. The next one overwrites it.
// The search starts at the last segment that was full the last time, if that still is.
Result<std::uint32_t> ForkFiles::size(const Tag& fork) noexcept {
  FileId id = fork;
  id.block = 0;
  const std::uint64_t key = hash(id), own = key >> 32 << 32;
  std::atomic<std::uint64_t>& last = last_segments_[key % std::size(last_segments_)];
  const std::uint64_t hint = last.load(std::memory_order_relaxed) ^ own;
  const auto first = static_cast<std::uint32_t>(hint >> 32 == 0 && hint != 0 ? hint - 1 : 0);
  std::uint64_t blocks = 0;
  for (bool is_guess = (id.block = first) != 0;; is_guess = false) {
    const Result<FileInfo> info = directory_->info_of(id);
    if (unless_missing(info.status()) != Status::ok) {
      return info.status();
    }
    blocks = info ? static_cast<std::uint64_t>(info->st_size) / page_size_ : 0;
    if (blocks >= file_blocks_ && file_blocks_ != kWholeFork) {
      ++id.block;
    } else if (is_guess) {
      id.block = 0;
    } else {
      break;
    }
  }
  if (id.block != hint && file_blocks_ != kWholeFork) {
    last.store(own | id.block, std::memory_order_relaxed);
  }
  return static_cast<std::uint32_t>(std::min(id.block * file_blocks_ + blocks, kWholeFork - 1));
}

// A lease may outlast its file, if another program has removed that.
Status ForkFiles::drop(const Range& range) noexcept {
  if (directory_->is_read_only()) {
    return Status::read_only;
  }
  const Tag& first = range.fields().first;
  const bool truncates = range.fields().scope == BUFMAP_SCOPE_BLOCKS;
  const Status status = truncates       ? truncate(first)
                        : range.valid() ? remove_forks(range)
                                        : Status::bad_range;
  const std::uint64_t kept = truncates ? first.block / file_blocks_ + 1 : 0;
  return status == Status::ok ? revoke_leases(range, kept) : status;
}

Status ForkFiles::remove_forks(const Range& range) noexcept {
  FileId id = range.fields().first;
  id.block = 0;
  if (range.fields().scope == BUFMAP_SCOPE_FORK) {
    return remove_from(id);
  }
  const ForkSet forks = directory_->header().forks;
  if (range.fields().scope == BUFMAP_SCOPE_DATABASE || !forks.is_whole()) {
    return directory_->for_each([&](const FileId& each, const char*) {
      return range.contains(each) ? remove(each) : Status::ok;
    });
  }
  Status status = Status::ok;
  for (const std::int32_t fork : std::span(forks.forks, forks.count)) {
    id.fork = fork;
    status = status == Status::ok && directory_->name_of(id) ? remove_from(id) : status;
  }
  return status;
}

// It never makes a file longer.
Status ForkFiles::truncate(const Tag& first) noexcept {
  const Place place = place_of(first);
  FileId next = place.file;
  ++next.block;
  Status status = file_blocks_ != kWholeFork ? remove_from(next) : Status::ok;
  const Result<FileUse> use =
      status == Status::ok ? cache_.open(place.file, FileAccess::write) : status;
  if (!use || (status = list_contents(*directory_, **use)) != Status::ok) {
    return use ? status : unless_missing(use.status());
  }
  const Result<std::uint64_t> size = (*use)->file.size();
  (*use)->reserved = 0;
  status = size && *size > place.offset ? (*use)->file.truncate(place.offset) : size.status();
  return status == Status::ok ? list_contents(*directory_, **use) : status;
}

// From the last segment down, so that a failure leaves no gap.
Status ForkFiles::remove_from(FileId first) noexcept {
  FileId id = first;
  Status status = Status::ok;
  while (file_blocks_ != kWholeFork && status == Status::ok) {
    ++id.block;
    status = directory_->info_of(id).status();
  }
  id.block += file_blocks_ == kWholeFork ? 1 : 0;
  for (status = unless_missing(status); status == Status::ok && id.block-- != first.block;) {
    status = remove(id);
  }
  return status;
}

// Under STATE's lock, so that no sync or lease falls between the listing and the removal. A full
// disk may refuse a change to STATE, and must still let files go: drop() then revokes the lease.
Status ForkFiles::remove(const FileId& id) noexcept {
  const Result<FileUse> use = cache_.open(id, FileAccess::write);
  const Result<FileName> name = directory_->name_of(id);
  if (use.status() == Status::not_found || !name) {
    return name.status();
  }
  Result<StateLock> state = directory_->lock();
  if (!state) {
    return state.status();
  }
  static_cast<void>(state->revoke_leases([&](const StateEntry& each) { return each.id == id; }));
  const Status listed = list_name(*directory_, *state, id, name->text);
  if (const Status status = directory_->remove(name->text); status != Status::ok) {
    return status;
  }
  state->unlock();
  if (use) {
    (*use)->discard();
    // Other processes' descriptors would keep the space. A file with another name is a backup's.
    if (const Result<FileInfo> info = (*use)->file.info(); info && info->st_nlink == 0) {
      static_cast<void>((*use)->file.truncate(0));
    }
  }
  return listed == Status::ok ? listed : directory_->sync_name(name->text);
}

}  // namespace bufmap::detail
