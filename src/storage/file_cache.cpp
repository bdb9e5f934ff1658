#include "storage/file_cache.hpp"

#include <sys/resource.h>

namespace bufmap::detail {
namespace {

std::uint32_t fingerprint_of(std::uint64_t key) {
  return static_cast<std::uint32_t>(key >> 32) | 1;
}

}  // namespace

// Half of the process's descriptors are left to the host.
FileCache::FileCache(DataDirectory& directory, std::size_t open_files, int flags) noexcept
    : directory_(directory), flags_(flags), spare_(directory.spare.release()) {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    open_files = std::min<rlim_t>(open_files, limit.rlim_cur / 2);
  }
  if (auto* entries = static_cast<Entry*>(allocate_private(open_files * sizeof(Entry)))) {
    std::uninitialized_default_construct_n(entries, open_files);
    entries_ = {entries, open_files};
  }
  directory.close_some = [](void* self) { return static_cast<FileCache*>(self)->close_idle(); };
  directory.closer = this;
}

FileCache::~FileCache() {
  const SavedErrno saved;
  directory_.close_some = nullptr;
  static_cast<void>(File(spare_));
  for (Entry& entry : entries_) {
    if (entry.try_take()) {  // In a forked child, another thread may have left it half changed.
      close(entry);
    }
  }
  std::destroy(entries_.begin(), entries_.end());
  std::free(entries_.data());
}

auto FileCache::open(const FileId& id, Access access) noexcept -> Result<Use> {
  const std::uint64_t round = directory_.round(), key = hash(id);
  Use use;
  const auto use_if_same = [&, fingerprint = fingerprint_of(key)](Entry& entry) {
    return entry.fingerprint == fingerprint && (use = try_use(entry)) &&
           entry.fingerprint == fingerprint && entry.id == id;
  };
  if (search(key, 0, use_if_same) != nullptr) {
    const bool serves = (use->writable || access == Access::read) && !use->opener.is_inherited();
    const Status status = !serves                ? Status::not_found
                          : use->leased == round ? Status::ok
                                                 : check_name(*use, round);
    if (status != Status::not_found) {
      return status == Status::ok ? Result<Use>(std::move(use)) : status;
    }
    use->discard();
  }
  use.reset();
  return open_anew(id, access, round);
}

// Fails with not_found if the name, or a lease on it, is another file's. A lease costs as much as
// several checks, and nobody waits for one.
Status FileCache::check_name(Entry& entry, std::uint64_t round) const noexcept {
  constexpr std::uint64_t kChecksBeforeLease = 4;
  if (entry.round != round) {
    entry.checks = entry.reserved = 0;
    entry.round = round;
  }
  if (entry.identity == 0) {
    entry.identity = identity_of(BUFMAP_TRY(entry.file.info()));
  }
  const std::uint64_t checks = ++entry.checks;
  const bool wants_lease =
      checks >= kChecksBeforeLease && std::has_single_bit(checks) && !directory_.is_read_only();
  Result<StateLock> state =
      wants_lease ? StateLock::take(directory_, /*waits=*/false) : Status::busy;
  const std::uint64_t named = BUFMAP_TRY(directory_.identify(entry.id));
  const std::optional<StateEntry> lease = lease_on(directory_, entry.id);
  if (named != entry.identity || (lease && lease->detail != named)) {
    return Status::not_found;
  }
  if ((lease && lease->round == round) || (state && try_lease(*state, entry.id, named))) {
    entry.leased = directory_.leased_round = round;
  }
  return Status::ok;
}

// An empty file's creator may not yet have listed its name, or may have died, so each writer that
// opens one lists it.
auto FileCache::open_anew(const FileId& id, Access access, std::uint64_t round) noexcept
    -> Result<Use> {
  const bool writes = access != Access::read;
  const FileName name =
      BUFMAP_TRY(writes && directory_.is_read_only() ? Status::read_only : directory_.name_of(id));
  Result<File> file = directory_.open_file(name.text, flags_ | (writes ? O_RDWR : O_RDONLY));
  if (file || file.status() == Status::not_found) {
    BUFMAP_TRY(check_lease(directory_, id));
  }
  if (file.status() == Status::not_found && access == Access::create) {
    file = directory_.create_file(name.text, flags_ | O_RDWR);
  }
  if (!file) {
    const bool is_refused = file.status() == Status::system && errno == EINVAL && flags_ != 0;
    return is_refused ? Status::no_direct_io : writes ? as_change(file.status()) : file.status();
  }
  const std::uint64_t syncs = directory_.header().syncs;
  const FileInfo info = writes ? BUFMAP_TRY(file->info()) : FileInfo{};
  if (writes && info.st_size == 0) {
    StateLock state = BUFMAP_TRY(StateLock::take(directory_));
    BUFMAP_TRY(list_name(state, id, name.text));
  }
  Entry* const entry = take_entry(id, writes);
  if (entry == nullptr) {
    return Status::out_of_memory;
  }
  close(*entry);
  entry->id = id;
  entry->file = std::move(*file);
  entry->opener = {};
  entry->syncs = syncs;
  entry->identity = writes ? identity_of(info) : 0;
  entry->writable = writes;
  entry->leased = kNoLease;
  entry->checks = entry->reserved = 0;
  entry->round = round;
  entry->fingerprint = fingerprint_of(hash(id));
  entry->users -= kChanging - 1;
  return Use(entry, {this});
}

// The first wanted one of the entries that may hold a file of that hash. It starts at the
// likeliest, or else `skip` places into them.
template <class Wanted>
FileCache::Entry* FileCache::search(std::uint64_t hash, std::size_t skip, Wanted wanted) noexcept {
  const std::size_t size = entries_.size(), ways = std::min<std::size_t>(size, 64);
  const std::size_t home = (hash & UINT32_MAX) * size >> 32, first = std::min(home, size - ways);
  const std::span set = entries_.subspan(first, ways);
  const std::size_t start = skip == 0 || ways == 0 ? home - first : skip % ways;
  for (const std::span part : {set.subspan(start), set.first(start)}) {
    if (const auto found = std::find_if(part.begin(), part.end(), wanted); found != part.end()) {
      return &*found;
    }
  }
  return nullptr;
}

// An empty entry, or one that has not written, or for a writer any idle one. Failing those it makes
// an entry outside the cache, for one use.
FileCache::Entry* FileCache::take_entry(const FileId& id, bool may_sync) noexcept {
  const auto take_written_by = [&](std::uint64_t round) {
    return search(hash(id), evictions_++,
                  [&](Entry& each) { return each.written <= round && each.try_take(); });
  };
  Entry* entry =
      search(hash(id), 0, [](Entry& each) { return each.fingerprint == 0 && each.try_take(); });
  entry = entry != nullptr ? entry : take_written_by(0);
  if (entry == nullptr) {
    entry = take_written_by(may_sync ? ~std::uint64_t{0} : directory_.header().durable);
  }
  if (entry == nullptr && (entry = make_private<Entry>().release()) != nullptr) {
    entry->is_cached = false;
    entry->users = kChanging;
  }
  return entry;
}

void FileCache::Release::operator()(Entry* entry) const noexcept {
  if (!entry->is_cached) {
    const SavedErrno saved;
    cache->close(*entry);
    destroy_private(entry);
  } else if (--entry->users == 0 && entry->fingerprint == 0 && entry->try_take()) {
    if (entry->fingerprint == 0) {
      cache->close(*entry);
    }
    entry->users -= kChanging;
  }
}

auto FileCache::try_use(Entry& entry) noexcept -> Use {
  if ((entry.users++ & kChanging) == 0) {
    return Use(&entry, {this});
  }
  --entry.users;
  return nullptr;
}

void FileCache::close(Entry& entry) const noexcept {
  const SavedErrno saved;
  entry.fingerprint = 0;
  if (entry.owes_sync()) {
    sync_to_close(directory_, entry);
  }
  entry.written = 0;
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
    if (entry.try_take()) {
      closed |= entry.file.is_open();
      close(entry);
      entry.users -= kChanging;
    }
  }
  spare_ = directory_.file().duplicate().release();
  return closed;
}

template <class Visit>
Status FileCache::for_each_written(const Range* range, Visit visit) noexcept {
  for (Entry& entry : entries_) {
    const Use use = entry.written != 0 ? try_use(entry) : nullptr;
    BUFMAP_TRY(use && entry.owes_sync() && touches(range, entry.id) ? visit(entry) : Status::ok);
  }
  return Status::ok;
}

Status FileCache::start_write_back(const Range* range) noexcept {
  return for_each_written(range, [](const Entry& entry) {
    entry.file.start_write_back();
    return Status::ok;
  });
}

Status FileCache::note_change(Entry& entry) const noexcept {
  return list_contents(directory_, entry);
}

// Each file is opened after the round has begun, so it is no older than the changes to be synced.
Status FileCache::sync_files(Sync& sync, const Range* range) noexcept {
  BUFMAP_TRY(sync.needs_all_files() ? sync.sync_all() : Status::ok);
  for (const StateEntry entry : sync.entries()) {
    const bool is_due = entry.kind == StateEntry::Kind::contents && touches(range, entry.id);
    if (entry.kind == StateEntry::Kind::name) {
      const Result<FileName> name = directory_.name_of(entry.id);
      BUFMAP_TRY(name ? sync.note(directory_.sync_name(name->text)) : Status::ok);
    } else if (const Result<Use> use = is_due ? open(entry.id, Access::read) : Status::not_found;
               use.status() != Status::not_found && use.status() != Status::bad_name) {
      BUFMAP_TRY(use ? sync.sync(**use, /*only_ask=*/false) : use.status());
    }
  }
  return for_each_written(range, [&](Entry& each) { return sync.sync(each, /*only_ask=*/true); });
}

Status FileCache::sync(const Range* range, bool keeps_doubt) noexcept {
  if (directory_.is_read_only()) {
    return check_all_synced(directory_);
  }
  Result<Sync> sync = Sync::begin(directory_, Sync::Purpose::flush);
  if (Status status = sync.status(); !sync) {
    return status == Status::busy || status == Status::stale ? status : Status::read_failed;
  }
  range = sync->needs_all_files() ? nullptr : range;
  return sync->end_flush(sync_files(*sync, range), range, keeps_doubt);
}

}  // namespace bufmap::detail
