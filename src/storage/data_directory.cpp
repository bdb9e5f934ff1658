#include "storage/data_directory.hpp"

#include <bufmap/detail/os/atomic.hpp>
#include <bufmap/detail/table/hash.hpp>

#include <sys/mman.h>

#include <cstring>

#include "memory/cache_identity.hpp"
#include "os/process_lock.hpp"

namespace bufmap::detail {
namespace {

using Kind = StateEntry::Kind;

// The first few places are kept for syncs, which a full disk must not prevent.
constexpr std::size_t kSyncPlaces = 4;

constexpr std::size_t state_bytes(std::size_t entries) {
  return sizeof(StateHeader) + entries * sizeof(StateEntry);
}

// A sync is never dead on a doubt.
bool is_sync(const File& state, const StateEntry& entry, bool lives) {
  const Result<bool> marked = entry.kind == Kind::sync ? is_in_use(state, entry.detail) : !lives;
  return (!marked.ok() || *marked) == lives;
}

// A file that is too short has none.
Status read_header(const File& file, StateHeader& header) {
  const Status status = file.read(std::as_writable_bytes(std::span(&header, 1)), 0);
  header = status == Status::ok ? header : StateHeader{};
  return status == Status::short_read ? Status::ok : status;
}

}  // namespace

Result<Private<DataDirectory>> DataDirectory::open(const char* path,
                                                   const DirectoryOptions& options) noexcept {
  Result<Directory> directory = Directory::open(path, options);
  if (!directory) {
    return directory.status();
  }
  Private<DataDirectory> opened = make_private<DataDirectory>(std::move(*directory));
  const Status status = !opened             ? Status::out_of_memory
                        : options.read_only ? Status::ok
                                            : opened->join();
  if (status != Status::ok && as_change(status) != Status::read_only) {
    return status;
  }
  return opened;
}

// Maps STATE, and marks the directory as in use. Those who have it open would never see a new file,
// so only one who finds no mark may make it.
Status DataDirectory::join() noexcept {
  const Result<FileLock> lock = FileLock::take(file(), options().timeout);
  const Result<bool> shared = lock ? is_in_use(file()) : lock.status();
  if (!shared.ok()) {
    return shared.status();
  }
  Result<File> state = open_file(kState, O_RDWR);
  Status status = *shared ? state.status() : prepare_state(state);
  const Result<FileInfo> info = status == Status::ok ? state->info() : status;
  if (!info || std::cmp_less(info->st_size, state_bytes(0))) {
    return *shared && unless_missing(info.status()) == Status::ok ? Status::in_use : info.status();
  }
  const std::size_t bytes = state_bytes(lists_files() ? StateEntry::kMost : 0);
  void* const mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, state->fd(), 0);
  if (mapped == MAP_FAILED) {
    return Status::out_of_memory;
  }
  state_ = Mapping({static_cast<std::byte*>(mapped), bytes});
  state_identity_ = identity_of(*info);
  spare = lists_files() ? std::move(*state) : File();
  status = header().magic != StateHeader::kMagic ? Status::in_use
           : !*shared && lists_files()           ? reset_state()
                                                 : Status::ok;
  if (status != Status::ok || (status = mark_in_use(file())) != Status::ok) {
    state_ = {};
  }
  return status;
}

// Makes the file, or converts a copy's or one of version 1. Another directory's is removed and not
// emptied, since it may be a hard link.
Status DataDirectory::prepare_state(Result<File>& state) const noexcept {
  StateHeader old{}, header{};
  Status status = state ? read_header(*state, old) : unless_missing(state.status());
  const Result<FileInfo> home = status == Status::ok ? file().info() : status;
  if (!home) {
    return home.status();
  }
  const bool is_here = old.directory == home->st_ino;
  const std::size_t room = lists_files() ? StateEntry::kRoom : 0;
  if (is_here && old.magic == StateHeader::kMagic && old.entries >= room &&
      old.entries <= (room != 0 ? StateEntry::kMost : 0)) {
    // A power failure may have left the file shorter than its header says.
    const Result<std::uint64_t> size = state->size();
    const std::size_t bytes = state_bytes(old.entries);
    return size && *size < bytes ? state->write_zeros(*size, bytes - *size) : size.status();
  }
  if (!is_here) {
    status = remove(kState);
    if (state = status == Status::ok ? create_file(kState, O_RDWR) : status; !state) {
      return state.status();
    }
    state->prefer_writes_in_place();  // So that a drop can still be recorded on a full Btrfs.
  }
  std::memcpy(&header, &old,
              old.magic == StateHeader::kMagic      ? offsetof(StateHeader, cache)
              : old.magic == StateHeader::kVersion1 ? offsetof(StateHeader, token)
                                                    : 0);
  header.magic = StateHeader::kMagic;
  header.directory = home->st_ino;
  header.entries = room;
  status = state->write_zeros(sizeof header, header.entries * sizeof(StateEntry));
  status = status == Status::ok && !is_here ? file().sync() : status;
  return status == Status::ok ? state->write(std::as_bytes(std::span(&header, 1)), 0) : status;
}

// For the first to open the directory. No lease outlasts this, so their room may change, unless the
// disk is full. After a power failure the header may not tell where the entries are.
Status DataDirectory::reset_state() const noexcept {
  Result<StateLock> state = lock();
  if (!state) {
    return state.status();
  }
  StateHeader& header = state->header;
  const bool is_new = header.round == 0;
  header.round += is_new ? 1 : 0;
  if (const std::size_t room = 2 * options().open_files;
      room > header.entries &&
      state->file().write_zeros(state_bytes(header.entries),
                                (room - header.entries) * sizeof(StateEntry)) == Status::ok) {
    header.entries = room;
  }
  header.lease_room = header.entries;
  header.listed = header.leased = 0;
  for (const StateEntry& entry : entries(header.entries)) {
    state->count_in(entry, entry);
  }
  header.forks = {4, {0, 1, 2, 3}};  // PostgreSQL's, even if they are copied in behind our back.
  const Status status = for_each([&](const FileId& id, const char*) {
    header.forks.add(id.fork);
    if (is_new) {  // Nobody knows what a copy has left unsynced.
      header.all_files = header.changed = header.round;
    }
    return Status::ok;
  });
  return status == Status::ok ? state->reset_leases() : status;
}

Result<StateLock> DataDirectory::lock(Timeout timeout) const noexcept {
  const bool reads = is_read_only();
  const Status missing = reads ? Status::not_found : Status::stale;
  Result<File> own = open_file(kState, reads ? O_RDONLY : O_RDWR);
  const Result<FileInfo> info = own ? own->info() : own.status();
  if (!info) {
    return info.status() == Status::not_found || (reads && info.status() == Status::permission)
               ? missing
               : info.status();
  }
  if (!reads &&
      (identity_of(*info) != state_identity_ || std::cmp_less(info->st_size, state_bytes(0)))) {
    return missing;
  }
  StateLock state(*this, std::move(*own));
  if (const Status status = state.lock(timeout); status != Status::ok) {
    return status;
  }
  return state.header.magic == StateHeader::kMagic ? Result<StateLock>(std::move(state)) : missing;
}

std::span<const StateEntry> DataDirectory::lease_places(const FileId& id) const noexcept {
  constexpr std::size_t kWays = 16;
  const std::size_t room = is_read_only() ? 0 : header().lease_room;
  return room < StateEntry::kRoom
             ? std::span<const StateEntry>()
             : entries(room).subspan(kSyncPlaces + hash(id) % (room - kSyncPlaces - kWays), kWays);
}

// A place that is being reused may be read torn, but not twice in the same way.
std::optional<StateEntry> DataDirectory::lease_on(const FileId& id) const noexcept {
  for (const StateEntry& place : lease_places(id)) {
    if (place.kind == Kind::lease && place.id == id) {
      const StateEntry lease = place;
      fence(acquire);
      if (place.kind == Kind::lease && place.id == id && place.detail == lease.detail) {
        return lease;
      }
    }
  }
  return std::nullopt;
}

// Without the lock, a drop and a new lease may come between the two looks.
Status DataDirectory::check_lease(const FileId& id) const noexcept {
  const auto check = [&] {
    const std::optional<StateEntry> lease = lease_on(id);
    const Result<std::uint64_t> named = lease ? identify(id) : Result<std::uint64_t>(0);
    return lease && named && *named != lease->detail ? Status::stale : named.status();
  };
  const Status status = check();
  const Result<StateLock> state = status == Status::stale ? lock() : Status::not_found;
  return state ? check() : status;
}

// Only a mapping keeps the mark's description, and fork() does not copy that, so a child does not
// prolong it. On overlayfs a mapping is of the file underneath, and a descriptor has to do.
Status DataDirectory::hold(const StateLock& state) noexcept {
  const ProcessLock lock(holds_lock_);
  if (const File& own = state.file(); !is_held()) {
    const bool maps = own.system() != OVERLAYFS_SUPER_MAGIC;
    marked_ = maps ? File() : own.duplicate();
    if (mark_in_use(own) != Status::ok ||
        (maps ? (anchor_ = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, own.fd(), 0)) == MAP_FAILED
              : !marked_.is_open())) {
      return status_of(errno);
    }
    if (maps) {
      madvise(anchor_, 1, MADV_DONTFORK);  // Without it the mark only lasts longer.
    }
    holder_ = {};
    holds_ = 0;
  }
  ++holds_;
  return Status::ok;
}

bool DataDirectory::hold_again(std::uint64_t holder, std::uint64_t token) noexcept {
  const ProcessLock lock(holds_lock_);
  const bool holds = is_held() && header().holder == holder && header().token == token;
  holds_ += holds ? 1 : 0;
  return holds;
}

bool DataDirectory::release() noexcept {
  const ProcessLock lock(holds_lock_);
  const bool is_last = is_held() && --holds_ == 0;
  if (is_last && marked_.is_open()) {
    unmark(std::exchange(marked_, {}));
  } else if (is_last) {
    munmap(anchor_, 1);
  }
  return is_last;
}

Status StateLock::lock(Timeout timeout) noexcept {
  Result<FileLock> lock = FileLock::take(file_, timeout);
  if (!lock) {
    return lock.status();
  }
  lock_.emplace(std::move(*lock));
  if (directory_->is_read_only()) {
    return read_header(file_, header);
  }
  header = directory_->header();
  return Status::ok;
}

Status StateLock::commit() noexcept {
  const StateHeader& stored = directory_->header();
  return std::memcmp(&header, &stored, sizeof header) != 0 ? store(stored, header) : Status::ok;
}

void StateLock::count_in(const StateEntry& place, const StateEntry& entry) noexcept {
  header.leased |= entry.kind == Kind::lease ? bit_of(place) : 0;
  header.listed =
      std::max<std::uint64_t>(header.listed, entry.is_listed() ? index_of(place) + 1 : 0);
}

// The file grows before the header counts the new place, and the header counts an entry before it
// is stored, so that no death leaves the file short or an entry unseen.
Status StateLock::add(StateEntry entry) noexcept {
  const bool is_lease = entry.kind == Kind::lease;
  const std::span places =
      is_lease
          ? directory_->lease_places(entry.id)
          : directory_->entries(header.entries).subspan(entry.kind == Kind::sync ? 0 : kSyncPlaces);
  const std::span peers = is_lease ? places : entries();
  const auto equal = std::ranges::find_if(peers, [&](const StateEntry& each) {
    return each.kind == entry.kind && each.detail == entry.detail &&
           (entry.kind == Kind::name || each.id == entry.id);
  });
  const StateEntry* const place = std::to_address(
      equal != peers.end() ? equal : std::ranges::find(places, Kind::free, &StateEntry::kind));
  if (place == std::to_address(places.end())) {
    const bool grows = !is_lease && header.entries < StateEntry::kMost;
    if (const Status status = grows ? store(*place, {}) : Status::busy; status != Status::ok) {
      return status;
    }
    ++header.entries;
  }
  count_in(*place, entry);
  entry.round = header.round;
  const Status status = commit();
  return status != Status::ok   ? status
         : equal != peers.end() ? store(place->round, entry.round)
                                : store(*place, entry);
}

Status StateLock::end_leases() noexcept {
  Status kept = Status::ok;
  const Status status = revoke_leases([&](const StateEntry& lease) {
    const Result<std::uint64_t> named = directory_->identify(lease.id);
    kept = !named ? named.status() : *named != lease.detail ? Status::stale : kept;
    return named && *named == lease.detail;
  });
  return status == Status::ok ? kept : status;
}

Status StateLock::reset_leases() noexcept {
  if (const Status status = header.leased != 0 ? end_leases() : commit(); status != Status::stale) {
    return status;
  }
  header.token = header.token != 0 ? draw_random() : 0;
  return revoke_leases([](const StateEntry&) { return true; });
}

void StateLock::count_failure(int cause) noexcept {
  ++header.failures;
  header.last_errno = cause;
  header.has_failed = 1;
}

std::uint64_t StateLock::oldest_sync(bool lives) const noexcept {
  std::uint64_t oldest = UINT64_MAX;
  for (const StateEntry& entry : entries()) {
    oldest = is_sync(file_, entry, lives) ? std::min(oldest, entry.detail) : oldest;
  }
  return oldest;
}

// The failure is committed first, so that a second death cannot hide it.
Status StateLock::fail_dead_syncs() noexcept {
  return strike_out([&](const StateEntry& each) {
    return is_sync(file_, each, /*lives=*/false) &&
           (count_failure(EOWNERDEAD), commit() == Status::ok);
  });
}

}  // namespace bufmap::detail
