#include "storage/file_cache.hpp"

#include <bufmap/detail/table/hash.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <memory>

namespace bufmap::detail {
namespace {

std::uint32_t fingerprint_of(const FileId& id) {
  return static_cast<std::uint32_t>(hash(id) >> 32) | 1;
}

// Half of the process's descriptors are left to the host.
std::size_t within_descriptor_limit(std::size_t wanted) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::min<rlim_t>(wanted, limit.rlim_cur / 2)
                                               : wanted;
}

}  // namespace

FileCache::FileCache(DataDirectory& directory, const UnsyncedFiles& unsynced,
                     std::size_t open_files, int flags) noexcept
    : directory_(directory), unsynced_(unsynced), flags_(flags) {
  const std::size_t count = within_descriptor_limit(open_files);
  if (auto* entries = static_cast<Entry*>(allocate_private(count * sizeof(Entry)))) {
    std::uninitialized_default_construct_n(entries, count);
    entries_ = {entries, count};
  }
  close_idle();  // It takes the spare.
  directory.on_shortage([](void* self) { return static_cast<FileCache*>(self)->close_idle(); },
                        this);
}

FileCache::~FileCache() {
  const SavedErrno saved;
  directory_.on_shortage(nullptr, nullptr);
  close_idle();
  const File spare(spare_);
  std::destroy(entries_.begin(), entries_.end());
  std::free(entries_.data());
}

// An empty file's creator may not yet have listed its name a second time, or may have died.
Result<OpenFile> FileCache::open(const FileId& id, Access access) noexcept {
  const Result<FileName> name = access != Access::read && directory_.is_read_only()
                                    ? Status::read_only
                                    : directory_.name_of(id);
  Result<OpenFile> use = name ? find_or_open(id, name->text, access) : name.status();
  const Status status = use && use->size == 0 && access == Access::create
                            ? unsynced_.record_name(id, name->text)
                            : Status::ok;
  return status == Status::ok ? std::move(use) : status;
}

Result<OpenFile> FileCache::find_or_open(const FileId& id, const char* name,
                                         Access access) noexcept {
  const std::uint32_t fingerprint = fingerprint_of(id);
  const auto use_if_same = [&](Entry& entry) {
    const bool used = entry.fingerprint == fingerprint && try_use(entry);
    const bool same = used && entry.fingerprint == fingerprint && entry.id == id;
    if (used && !same) {
      release(entry);
    }
    return same;
  };
  if (Entry* entry = search(id, 0, use_if_same)) {
    const Result<FileInfo> named = directory_.file().info(name);
    OpenFile cached(*this, *entry, named ? *named : FileInfo{});
    if (unless_missing(named.status()) != Status::ok) {
      return named.status();
    }
    if (named && named->st_dev == entry->device && named->st_ino == entry->inode &&
        (entry->writable || access == Access::read)) {
      return cached;
    }
    cached.discard();
  }

  bool writable = !directory_.is_read_only();
  Result<File> file = directory_.open_file(name, flags_ | (writable ? O_RDWR : O_RDONLY));
  if (file.status() == Status::not_found && access == Access::create) {
    const Status status = unsynced_.record_name(id, name);
    file = status == Status::ok ? directory_.create_file(name, flags_ | O_RDWR) : status;
  }
  if (file.status() == Status::permission && std::exchange(writable, false)) {
    file = access == Access::read ? directory_.open_file(name, flags_) : Status::read_only;
  }
  const Result<FileInfo> info = file ? file->info() : file.status();
  if (!info) {
    return info.status() == Status::system && errno == EINVAL && flags_ != 0 ? Status::no_direct_io
                                                                             : info.status();
  }
  Entry* entry = take_entry(id, access != Access::read);
  if (entry == nullptr) {
    return Status::out_of_memory;
  }
  close(*entry);
  entry->id = id;
  entry->file = std::move(*file);
  entry->writable = writable;
  entry->device = info->st_dev;
  entry->inode = info->st_ino;
  entry->fingerprint = fingerprint;
  entry->users -= kChanging - 1;
  return OpenFile(*this, *entry, *info);
}

// The first wanted one of the entries that may hold `id`, starting `skip` after the first of them.
template <class Wanted>
FileCache::Entry* FileCache::search(const FileId& id, std::size_t skip, Wanted wanted) noexcept {
  const std::size_t size = entries_.size(), ways = std::min(size, kMaxWays);
  if (size == 0) {
    return nullptr;
  }
  const std::size_t home = hash(id) % size;
  for (std::size_t i = 0, way = skip % ways; i < ways; ++i, way = way + 1 < ways ? way + 1 : 0) {
    Entry& entry = entries_[home + way < size ? home + way : home + way - size];
    if (wanted(entry)) {
      return &entry;
    }
  }
  return nullptr;
}

// An empty entry, or one that has not written, or for a writer any idle one. Failing those it makes
// an entry outside the cache, for one use.
FileCache::Entry* FileCache::take_entry(const FileId& id, bool may_sync) noexcept {
  Entry* entry = search(id, 0, [](Entry& each) { return each.fingerprint == 0 && try_take(each); });
  if (entry == nullptr) {
    entry = search(id, evictions_++,
                   [](Entry& each) { return each.writes.round == 0 && try_take(each); });
  }
  if (entry == nullptr) {
    const std::uint64_t durable = may_sync ? ~std::uint64_t{0} : unsynced_.durable_round();
    entry = search(id, evictions_,
                   [&](Entry& each) { return each.writes.round <= durable && try_take(each); });
  }
  if (entry == nullptr && (entry = make_private<Entry>().release()) != nullptr) {
    entry->users = kChanging;
  }
  return entry;
}

void FileCache::release(Entry& entry) noexcept {
  if (!has(entry)) {
    const SavedErrno saved;
    close(entry);
    destroy_private(&entry);
  } else if (--entry.users == 0 && entry.fingerprint == 0 && try_take(entry)) {
    if (entry.fingerprint == 0) {
      close(entry);
    }
    entry.users -= kChanging;
  }
}

bool FileCache::try_take(Entry& entry) noexcept {
  std::uint32_t none = 0;
  return entry.users.compare_exchange_strong(none, kChanging);
}

bool FileCache::try_use(Entry& entry) noexcept {
  const bool used = (entry.users++ & kChanging) == 0;
  entry.users -= used ? 0 : 1;
  return used;
}

void FileCache::close(Entry& entry) const noexcept {
  const SavedErrno saved;
  entry.fingerprint = 0;
  if (entry.writes.round != 0) {
    unsynced_.sync_to_close(entry.id, entry.file, entry.writes);
  }
  entry.writes.round = 0;
  entry.file = File();
}

// Returns whether it closed any. While it runs, it is not begun again.
bool FileCache::close_idle() noexcept {
  constexpr int kRunning = -2;
  const SavedErrno saved;
  const int spare = spare_.exchange(kRunning);
  if (spare == kRunning) {
    return false;
  }
  static_cast<void>(File(spare));
  bool closed = false;
  for (Entry& entry : entries_) {
    if (try_take(entry)) {
      closed |= entry.file.is_open();
      close(entry);
      entry.users -= kChanging;
    }
  }
  spare_ = fcntl(directory_.file().fd(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  return closed;
}

// The file is opened after the round has begun, so it is no older than the changes to be synced.
Status FileCache::sync_entry(UnsyncedFiles::Sync& sync, const UnsyncedEntry& entry) noexcept {
  if (entry.parent != 0) {
    const Result<FileName> name = directory_.name_of(entry.id);
    return name ? sync.note(directory_.sync_name(name->text)) : Status::ok;
  }
  const Result<OpenFile> use = open(entry.id, Access::read);
  if (use.status() == Status::not_found || use.status() == Status::bad_name) {
    return Status::ok;
  }
  return use ? sync.sync(use->file(), use->entry_->writes) : use.status();
}

template <class Visit>
Status FileCache::for_each_written(const Range* range, Visit visit) noexcept {
  Status status = Status::ok;
  for (Entry& entry : entries_) {
    if (status == Status::ok && entry.writes.round != 0 && try_use(entry)) {
      status = entry.file.is_open() && touches(range, entry.id) ? visit(entry) : status;
      release(entry);
    }
  }
  return status;
}

Status FileCache::start_write_back(const Range* range) noexcept {
  return for_each_written(range, [](const Entry& entry) {
    entry.file.start_write_back();
    return Status::ok;
  });
}

Status FileCache::sync(const Range* range) noexcept {
  if (directory_.is_read_only()) {
    return unsynced_.check_all_synced();
  }
  Result<UnsyncedFiles::Sync> sync = UnsyncedFiles::Sync::begin(directory_, /*new_round=*/true);
  if (!sync) {
    return sync.status() == Status::busy ? Status::busy : Status::read_failed;
  }
  Status status = Status::ok;
  if (sync->needs_all_files()) {
    range = nullptr;
    status = sync->note(directory_.sync_all(/*reread=*/false));
  }
  for (const UnsyncedEntry& entry : sync->entries()) {
    status = status == Status::ok && entry.is_in(range) ? sync_entry(*sync, entry) : status;
  }
  if (status == Status::ok) {
    status =
        for_each_written(range, [&](Entry& each) { return sync->ask(each.file, each.writes); });
  }
  return sync->end_flush(status, range);
}

}  // namespace bufmap::detail
