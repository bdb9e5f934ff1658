// Reading, writing, growing and dropping the forks of a file storage.
#include <algorithm>
#include <cstring>

#include "memory/mapping.hpp"
#include "os/fork_watch.hpp"
#include "storage/file_storage.hpp"

namespace bufmap::detail {
namespace {

using FileAccess = FileCache::Access;
using FileUse = FileCache::Use;
using FilePlace = ForkFiles::Place;
using PageRun = std::span<const void* const>;

FileId next_segment(FileId id) {
  ++id.block;
  return id;
}

// Revokes the leases of the range's files, from a segment on.
Status revoke_range(const DataDirectory& directory, const Range& range, std::uint64_t segment,
                    bool begins_round) {
  StateLock state = BUFMAP_TRY(StateLock::take(directory));
  BUFMAP_TRY(begins_round ? state.begin_round() : Status::ok);
  return revoke_leases(state, [&](const StateEntry& each) {
    return touches(&range, each.id) && each.id.block >= segment;
  });
}

// A cut frees the space that was reserved, and in a new round everybody forgets that.
Status forget_reserved_space(const DataDirectory& directory) {
  return BUFMAP_TRY(StateLock::take(directory)).begin_round();
}

// Under STATE's lock, so that no sync or lease falls between the listing and the removal. A full
// disk may refuse a change to STATE, and must still let files go: drop() then revokes the lease.
Status remove_file(ForkFiles& files, const FileId& id) {
  const DataDirectory& directory = files.directory();
  const FileName name = BUFMAP_TRY(directory.name_of(id));
  const Result<FileUse> use = files.cache().open(id, FileAccess::write);
  if (use.status() == Status::not_found) {
    return Status::ok;
  }
  StateLock state = BUFMAP_TRY(StateLock::take(directory));
  if (const StateEntry* lease = directory.find({0, 0, id, StateEntry::Kind::lease})) {
    static_cast<void>(state.begin_round() == Status::ok && state.free(lease) == Status::ok);
  }
  const Status listed = list_name(state, id, name.text);
  BUFMAP_TRY(directory.remove(name.text));
  if (use) {
    (*use)->discard();
    // A file with another name is a backup's, and may come back to a writer that has listed it.
    if (const Result<FileInfo> info = (*use)->file.info(); info && info->st_nlink == 0) {
      static_cast<void>(state.free(directory.find({0, 0, id, StateEntry::Kind::contents})));
      state.unlock();
      static_cast<void>((*use)->file.truncate(0));  // Others' descriptors would keep the space.
    }
  }
  state.unlock();
  return listed == Status::ok ? listed : directory.sync_name(name.text);
}

// From the last segment down, so that a failure leaves no gap.
Status remove_from(ForkFiles& files, const FileId& first) {
  FileId id = next_segment(first);
  Status status = Status::ok;
  while (files.has_segments() && (status = files.directory().info_of(id).status()) == Status::ok) {
    ++id.block;
  }
  BUFMAP_TRY(unless_missing(status));
  while (id.block-- != first.block) {
    BUFMAP_TRY(remove_file(files, id));
  }
  return Status::ok;
}

Status remove_forks(ForkFiles& files, const Range& range) {
  FileId id = range.fields().first;
  id.block = 0;
  if (range.fields().scope == BUFMAP_SCOPE_FORK) {
    return remove_from(files, id);
  }
  const ForkSet forks = files.directory().header().forks;
  if (range.fields().scope == BUFMAP_SCOPE_DATABASE || !forks.is_whole()) {
    return files.directory().for_each([&](const FileId& each, const char*) {
      return range.contains(each) ? remove_file(files, each) : Status::ok;
    });
  }
  for (const std::int32_t fork : std::span(forks.forks, forks.count)) {
    id.fork = fork;
    BUFMAP_TRY(files.directory().name_of(id) ? remove_from(files, id) : Status::ok);
  }
  return Status::ok;
}

// It never makes a file longer.
Status cut_fork(ForkFiles& files, const FilePlace& place) {
  BUFMAP_TRY(files.has_segments() ? remove_from(files, next_segment(place.file)) : Status::ok);
  const Result<FileUse> use = files.cache().open(place.file, FileAccess::write);
  if (!use) {
    return unless_missing(use.status());
  }
  FileCache::Entry& data = **use;
  BUFMAP_TRY(forget_reserved_space(files.directory()));  // This process may die after the cut.
  BUFMAP_TRY(files.cache().note_change(data));
  data.reserved = 0;
  if (BUFMAP_TRY(data.file.size()) > place.offset) {
    BUFMAP_TRY(data.file.truncate(place.offset));
  }
  return files.cache().note_change(data);
}

// Before a segment is filled, whatever a crash has left of the next goes for good.
Result<FileUse> open_to_write(ForkFiles& files, const FilePlace& place, std::uint64_t blocks,
                              FileAccess access) {
  FileUse use = BUFMAP_TRY(files.cache().open(place.file, access));
  if (blocks >= place.blocks &&
      BUFMAP_TRY(use->file.size()) < files.file_blocks * files.page_size()) {
    const FileId next = next_segment(place.file);
    BUFMAP_TRY(remove_file(files, next));
    const FileName name = BUFMAP_TRY(files.directory().name_of(next));
    BUFMAP_TRY(files.is_temporary(next) ? Status::ok : files.directory().sync_name(name.text));
  }
  return use;
}

// The parts of one system call: the pages themselves, or `copy` if that is not null.
struct Parts {
  Parts(PageRun pages, std::size_t page_size, std::byte* copy)
      : span(all, copy != nullptr ? 1 : pages.size()) {
    all[0] = {copy, pages.size() * page_size};
    for (std::size_t i = 0; i < pages.size() && copy == nullptr; ++i) {
      all[i] = {const_cast<void*>(pages[i]), page_size};
    }
  }

  iovec all[BUFMAP_MAX_JOINED_PAGES];
  std::span<iovec> span;
};

// open(2) forbids a fork during a direct read into private memory: the bytes could go to the child.
// Such a read is repeated into shared memory.
Status read_run(ForkFiles& files, const FilePlace& place, PageRun pages) {
  const Result<FileUse> use = files.cache().open(place.file, FileAccess::read);
  BUFMAP_TRY(use.status() == Status::not_found ? Status::no_such_page : use.status());
  const std::size_t size = files.page_size(), bytes = pages.size() * size;
  const auto read_through = [&](std::byte* copy) {
    BUFMAP_TRY((*use)->file.read_parts(Parts(pages, size, copy).span, place.offset));
    for (std::size_t i = 0; i < pages.size() && copy != nullptr; ++i) {
      std::memcpy(const_cast<void*>(pages[i]), copy + i * size, size);
    }
    return Status::ok;
  };
  const ForkWatch watch;
  if (files.can_transfer(pages)) {
    BUFMAP_TRY(read_through(nullptr));
  } else {
    const Private<std::byte> copy = allocate_for_direct_io(bytes, size);
    BUFMAP_TRY(copy ? read_through(copy.get()) : Status::out_of_memory);
  }
  if (!files.is_direct || !watch.saw_fork()) {
    return Status::ok;
  }
  const Result<Mapping> shared = map_anonymous(bytes, {.first_touch = true});
  return shared ? read_through(shared->memory().data()) : Status::out_of_memory;
}

// The pool writes a lone page in place, while others may set hints in it. Under direct I/O that
// would break the checksums of a file system that keeps any, so it is copied.
Status write_run(ForkFiles& files, const FilePlace& place, PageRun pages) {
  const std::size_t size = files.page_size();
  Private<std::byte> copy{nullptr, nullptr};
  if (files.is_direct && (pages.size() == 1 || !files.can_transfer(pages))) {
    copy = allocate_for_direct_io(pages.size() * size, size);
    if (!copy) {
      return Status::out_of_memory;
    }
    for (std::size_t i = 0; i < pages.size(); ++i) {
      std::memcpy(copy.get() + i * size, pages[i], size);
    }
  }
  const FileUse use = BUFMAP_TRY(open_to_write(files, place, pages.size(), FileAccess::create));
  BUFMAP_TRY(files.cache().note_change(*use));
  BUFMAP_TRY(use->file.write_parts(Parts(pages, size, copy.get()).span, place.offset));
  return files.cache().note_change(*use);
}

// Transfers as many pages at a time as one call can move.
Status in_runs(ForkFiles& files, Tag first, PageRun pages, decltype(read_run) transfer) {
  while (!pages.empty()) {
    const FilePlace place = files.place_of(first);
    const auto count = std::min<std::size_t>({pages.size(), BUFMAP_MAX_JOINED_PAGES, place.blocks});
    BUFMAP_TRY(transfer(files, place, pages.first(count)));
    first.block += static_cast<std::uint32_t>(count);
    pages = pages.subspan(count);
  }
  return Status::ok;
}

bool never_compresses(std::uint32_t system) {
  return system == EXT4_SUPER_MAGIC || system == XFS_SUPER_MAGIC || system == TMPFS_MAGIC;
}

// Moving a file's end into reserved space costs less than a buffered append, and under direct I/O
// an append would wait for the disk. So space is reserved past the end, up to an eighth of the file
// at a time. The result is false for a file that should get an append: a small buffered one, or one
// whose file system would stop compressing it, or cannot reserve.
Result<bool> reserve_ahead(const ForkFiles& files, FileCache::Entry& data, std::uint64_t start,
                           std::uint64_t end) {
  constexpr std::uint64_t kLeastStep = 256 << 10, kMostStep = 8 << 20, kAppends = 1;
  const std::uint64_t reserved = data.reserved;
  if (reserved == kAppends || (!files.is_direct && start < 8 * kLeastStep)) {
    return false;
  }
  if (end <= reserved) {
    return true;
  }
  const bool may_reserve = reserved != 0 || files.is_direct || never_compresses(data.file.system());
  const std::uint64_t step = std::bit_floor(std::clamp(end / 8, kLeastStep, kMostStep));
  std::uint64_t goal = std::min(align_up(end, step), files.file_blocks * files.page_size());
  Status status = may_reserve ? data.file.reserve(start, goal - start) : status_of(EOPNOTSUPP);
  if (status == Status::no_space) {
    status = data.file.reserve(start, (goal = end) - start);
  }
  const bool appends = status != Status::ok && errno == EOPNOTSUPP;
  data.reserved = appends ? kAppends : status == Status::ok ? goal : 0;
  return appends || status == Status::ok ? Result<bool>(!appends) : status;
}

// Only zeros that are written can cover a torn page.
Status add_zeros(const ForkFiles& files, FileCache::Entry& data, std::uint64_t start,
                 std::uint64_t end, bool is_torn) {
  if (!is_torn && BUFMAP_TRY(reserve_ahead(files, data, start, end))) {
    return data.file.truncate(end);
  }
  if (!files.is_direct) {
    return data.file.write_zeros(start, end - start);
  }
  const FileName name = BUFMAP_TRY(files.directory().name_of(data.id));
  const File buffered = BUFMAP_TRY(files.directory().open_file(name.text, O_WRONLY));
  return buffered.write_zeros(start, end - start);
}

Status grow_file(ForkFiles& files, const FilePlace& place, std::uint64_t blocks) {
  const std::uint64_t start = place.offset, end = start + blocks * files.page_size();
  const Result<FileUse> use =
      open_to_write(files, place, blocks, start == 0 ? FileAccess::create : FileAccess::write);
  BUFMAP_TRY(use.status() == Status::not_found ? Status::bad_range : use.status());
  FileCache::Entry& data = **use;
  const std::uint64_t size = BUFMAP_TRY(data.file.size());
  if (size < start || size >= start + files.page_size()) {
    return Status::bad_range;
  }
  BUFMAP_TRY(files.cache().note_change(data));
  Status status = add_zeros(files, data, start, end, /*is_torn=*/size != start);
  if (status != Status::ok || (status = files.cache().note_change(data)) != Status::ok) {
    const SavedErrno saved;
    data.reserved = 0;
    static_cast<void>(data.file.truncate(start));
    static_cast<void>(forget_reserved_space(files.directory()));
  }
  return status;
}

}  // namespace

Status ForkFiles::read(const Tag& tag, std::span<std::byte> page) noexcept {
  const void* const one = page.data();
  return read_run(*this, place_of(tag), {&one, 1});
}

Status ForkFiles::write(const Tag& tag, std::span<const std::byte> page) noexcept {
  const void* const one = page.data();
  return write_run(*this, place_of(tag), {&one, 1});
}

Status ForkFiles::read_pages(const Tag& first, std::span<void* const> pages) noexcept {
  return in_runs(*this, first, pages, read_run);
}

Status ForkFiles::write_pages(const Tag& first, PageRun pages) noexcept {
  return in_runs(*this, first, pages, write_run);
}

Status ForkFiles::grow_fork(const Tag& first, std::uint32_t count) noexcept {
  if (first.block != 0 && place_of(first).offset == 0 && BUFMAP_TRY(size(first)) != first.block) {
    return Status::bad_range;
  }
  for (Tag next = first; count != 0;) {
    const Place place = place_of(next);
    const auto blocks = static_cast<std::uint32_t>(std::min<std::uint64_t>(count, place.blocks));
    if (const Status status = grow_file(*this, place, blocks); status != Status::ok) {
      const SavedErrno saved;
      static_cast<void>(next.block != first.block ? drop(Range::blocks(first)) : Status::ok);
      return status;
    }
    next.block += blocks;
    count -= blocks;
  }
  return Status::ok;
}

// A torn last page, which a failed extension leaves, does not count. The next one overwrites it.
// The search starts at the last segment that was full the last time, if that still is.
Result<std::uint32_t> ForkFiles::size(const Tag& fork) noexcept {
  FileId id = fork;
  id.block = 0;
  const std::uint64_t key = hash(id), own = key >> 32 << 32;
  std::atomic<std::uint64_t>& last = last_segments_[key % std::size(last_segments_)];
  const std::uint64_t hint = last.load(std::memory_order_relaxed) ^ own;
  id.block = static_cast<std::uint32_t>(hint >> 32 == 0 && hint != 0 ? hint - 1 : 0);
  for (bool is_guess = id.block != 0;; is_guess = false) {
    const Result<FileInfo> info = directory_->info_of(id);
    BUFMAP_TRY(unless_missing(info.status()));
    const std::uint64_t blocks = info ? static_cast<std::uint64_t>(info->st_size) / page_size() : 0;
    if (has_segments() && (blocks >= file_blocks || is_guess)) {
      id.block = blocks >= file_blocks ? id.block + 1 : 0;
      continue;
    }
    if (has_segments() && id.block != hint) {
      last.store(own | id.block, std::memory_order_relaxed);
    }
    return static_cast<std::uint32_t>(std::min(id.block * file_blocks + blocks, kWholeFork - 1));
  }
}

// A lease may outlast its file, if another program has removed that.
Status ForkFiles::drop(const Range& range) noexcept {
  if (directory_->is_read_only()) {
    return Status::read_only;
  }
  if (range.fields().scope == BUFMAP_SCOPE_BLOCKS) {
    const Place place = place_of(range.fields().first);
    BUFMAP_TRY(cut_fork(*this, place));
    return revoke_range(*directory_, range, std::uint64_t{place.file.block} + 1,
                        /*begins_round=*/true);
  }
  BUFMAP_TRY(range.valid() ? remove_forks(*this, range) : Status::bad_range);
  return revoke_range(*directory_, range, 0, /*begins_round=*/false);
}

// Another program may have cut the files too.
Status ForkFiles::forget(const Range& range) noexcept {
  return directory_->is_read_only() ? Status::ok
                                    : revoke_range(*directory_, range, 0, /*begins_round=*/true);
}

}  // namespace bufmap::detail
