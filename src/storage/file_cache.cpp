#include "storage/file_cache.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "os/errors.hpp"

namespace bufmap::detail {
namespace {

std::uint32_t fingerprint_of(const FileId& id) {
  return static_cast<std::uint32_t>(id.hash() >> 32) | 1;
}

// Half of the process's descriptors are left to the host.
std::size_t within_descriptor_limit(std::size_t wanted) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::min<rlim_t>(wanted, limit.rlim_cur / 2)
                                               : wanted;
}

}  // namespace

FileCache::FileCache(const Directory& directory, const FileNaming& naming, DirectoryState* state,
                     const DirectoryOptions& options) noexcept
    : directory_(directory), naming_(naming), state_(state), options_(options) {
  const std::size_t count = within_descriptor_limit(options.open_files);
  if (auto* entries = static_cast<Entry*>(allocate_private(count * sizeof(Entry)))) {
    std::uninitialized_default_construct_n(entries, count);
    entries_ = {entries, count};
  }
}

FileCache::~FileCache() {
  const SavedErrno saved;
  close_idle();
  std::destroy(entries_.begin(), entries_.end());
  std::free(entries_.data());
}

Result<OpenFile> FileCache::open(const FileId& id, Access access) noexcept {
  const bool writing = access >= Access::write;
  if (writing && state_ == nullptr) {
    return Status::read_only;
  }
  if (Entry* found = find(id)) {
    OpenFile cached(*this, *found, /*fresh=*/false);
    if (const Result<bool> named = has_its_name(*found, access, &cached.size_);
        named.ok() && *named && (found->writable || !writing)) {
      return cached;
    }
    cached.discard();
  }

  const std::uint64_t name_changes = state_ != nullptr ? state_->name_changes() : 0;
  Result<Descriptor> opened = open_anew(id, access);
  if (!opened) {
    return opened.status();
  }
  Entry* entry = take_entry(id, writing);
  if (entry == nullptr) {
    return Status::out_of_memory;
  }
  close(*entry);
  static_cast<Descriptor&>(*entry) = std::move(*opened);
  entry->inode = 0;
  entry->checked_at = name_changes;
  entry->fingerprint = fingerprint_of(id);
  entry->users -= kChanging - 1;
  return OpenFile(*this, *entry, /*fresh=*/true);
}

// The first wanted one of the entries that may hold `id`, starting `skip` after the first of them.
template <class Wanted>
FileCache::Entry* FileCache::search(const FileId& id, std::size_t skip, Wanted wanted) noexcept {
  const std::size_t size = entries_.size(), ways = std::min(size, kMaxWays);
  if (size == 0) {
    return nullptr;
  }
  const std::size_t home = id.hash() % size;
  for (std::size_t i = 0, way = skip % ways; i < ways; ++i, way = way + 1 < ways ? way + 1 : 0) {
    Entry& entry = entries_[home + way < size ? home + way : home + way - size];
    if (wanted(entry)) {
      return &entry;
    }
  }
  return nullptr;
}

FileCache::Entry* FileCache::find(const FileId& id) noexcept {
  const std::uint32_t fingerprint = fingerprint_of(id);
  return search(id, 0, [&](Entry& entry) {
    if (entry.fingerprint != fingerprint) {
      return false;
    }
    if ((entry.users++ & kChanging) == 0 && entry.fingerprint == fingerprint && entry.id == id) {
      return true;
    }
    --entry.users;
    return false;
  });
}

// While the descriptor is open, no other file can have its inode.
Result<bool> FileCache::has_its_name(Entry& entry, Access access,
                                     std::optional<std::uint64_t>* size) const noexcept {
  const std::uint64_t name_changes = state_ != nullptr ? state_->name_changes() : 0;
  if (access == Access::quick_read && state_ != nullptr && entry.checked_at == name_changes) {
    return true;
  }
  const Result<FileInfo> named = directory_.file().info(naming_.name_of(entry.id).text);
  if (!named) {
    return named.status() == Status::not_found ? Result<bool>(false) : named.status();
  }
  if (entry.inode == 0) {  // Threads that race here store the same values.
    const Result<FileInfo> own = entry.file.info();
    if (!own) {
      return own.status();
    }
    entry.device = own->st_dev;
    entry.inode = own->st_ino;
  }
  const bool same = named->st_dev == entry.device && named->st_ino == entry.inode;
  if (same) {
    entry.checked_at = name_changes;
  }
  if (size != nullptr) {
    *size = static_cast<std::uint64_t>(named->st_size);
  }
  return same;
}

Result<FileCache::Descriptor> FileCache::open_anew(const FileId& id, Access access) noexcept {
  bool writable = state_ != nullptr;
  Result<File> file = open_named(id, writable ? O_RDWR : O_RDONLY);
  if (file.status() == Status::not_found && access == Access::create) {
    file = create(id);
  }
  if (file.status() == Status::permission && writable) {
    writable = false;
    file = access >= Access::write ? Status::read_only : open_named(id, O_RDONLY);
  }
  if (!file) {
    return file.status();
  }
  return Descriptor{id, std::move(*file), writable};
}

Result<File> FileCache::open_named(const FileId& id, int flags) noexcept {
  const FileName name = naming_.name_of(id);
  flags |= options_.direct_io ? O_DIRECT : 0;
  Result<File> file = with_descriptors([&] { return directory_.open_file(name.text, flags); });
  return !file && errno == EINVAL && options_.direct_io ? Status::no_direct_io : std::move(file);
}

Result<File> FileCache::create(const FileId& id) noexcept {
  const FileChange change = begin_name_change();
  state_->add_fork(id.fork);
  state_->count_name_change();  // Whoever removed the last file of this name may have died first.
  return open_named(id, O_RDWR | O_CREAT);
}

// An empty entry, or one that needs no sync, or for a writer any idle one. Failing those it makes
// an entry outside the cache, for one use.
FileCache::Entry* FileCache::take_entry(const FileId& id, bool may_sync) noexcept {
  const auto take_empty = [](Entry& each) { return each.fingerprint == 0 && try_take(each); };
  const auto take_synced = [&](Entry& each) {
    const bool taken = try_take(each), synced = taken && !needs_sync(each);
    if (taken && !synced) {
      each.users -= kChanging;
    }
    return synced;
  };
  Entry* entry = search(id, 0, take_empty);
  if (entry == nullptr) {
    entry = search(id, evictions_++, take_synced);
  }
  if (entry == nullptr && may_sync) {
    entry = search(id, evictions_, try_take);
  }
  if (entry == nullptr && (entry = make_private<Entry>().release()) != nullptr) {
    entry->users = kChanging;
  }
  return entry;
}

void FileCache::release(Entry& entry) noexcept {
  const std::less before;
  if (before(&entry, entries_.data()) || !before(&entry, entries_.data() + entries_.size())) {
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

bool FileCache::needs_sync(const Entry& entry) const noexcept {
  UnsyncedFiles* files = unsynced();
  return entry.written && files != nullptr && (files->find(entry.id) || files->all_files().look());
}

// A failure is counted in UnsyncedFiles, and the next sync of the directory reports it.
void FileCache::close(Entry& entry) const noexcept {
  const SavedErrno saved;
  entry.fingerprint = 0;
  if (needs_sync(entry)) {
    // The name is checked second, or the entry could stand for a newer file of that name.
    const std::optional<UnsyncedFiles::Dirty> dirty = unsynced()->find(entry.id);
    const Result<bool> named = has_its_name(entry, Access::read);
    if (!dirty || !named.ok()) {
      static_cast<void>(unsynced()->sync(entry.file));
    } else if (*named) {
      static_cast<void>(unsynced()->sync(*dirty, entry.file, options_.timeout));
    }
  }
  entry.written = false;
  entry.file = File();
}

bool FileCache::close_idle() noexcept {
  bool closed = false;
  for (Entry& entry : entries_) {
    if (try_take(entry)) {
      closed |= entry.file.is_open();
      close(entry);
      entry.users -= kChanging;
    }
  }
  return closed;
}

}  // namespace bufmap::detail
