#include "storage/data_directory.hpp"

#include <cstring>

#include "storage/leases.hpp"

namespace bufmap::detail {
namespace {

constexpr std::size_t state_bytes(std::uint64_t order) {
  return sizeof(StateHeader) + StateHeader::places(order) * sizeof(StateEntry);
}

// A file that is too short has an empty one.
Result<StateHeader> read_header(const File& file) {
  StateHeader header;
  const Status status = file.read(std::as_writable_bytes(std::span(&header, 1)), 0);
  if (status == Status::short_read) {
    return StateHeader{};
  }
  return status == Status::ok ? Result<StateHeader>(header) : status;
}

// `place` is in the mapping.
template <class T>
Status store(const StateLock& state, const T& place, const T& value) {
  const auto offset = reinterpret_cast<std::uintptr_t>(&place) -
                      reinterpret_cast<std::uintptr_t>(&state.directory.header());
  return state.file.write(std::as_bytes(std::span(&value, 1)), offset);
}

// Makes the file, or converts a copy's or one of version 1. Another directory's is removed and not
// emptied, since it may be a hard link.
Status prepare_state(const Directory& directory, Result<File>& state) {
  BUFMAP_TRY(unless_missing(state.status()));
  const StateHeader old = state ? BUFMAP_TRY(read_header(*state)) : StateHeader{};
  const std::uint64_t home = BUFMAP_TRY(directory.file().info()).st_ino;
  const bool lists = directory.options().open_files != 0;
  const std::uint64_t least = lists ? StateHeader::kLeastOrder : 0;
  const std::size_t reserved = state_bytes(lists ? StateHeader::kReservedOrder : 0);
  if (old.directory != home) {
    BUFMAP_TRY(directory.remove(Directory::kState));
    state = BUFMAP_TRY(directory.create_file(Directory::kState, O_RDWR));
    state->prefer_writes_in_place();  // So that a drop can still be recorded on a full Btrfs.
  } else if (old.magic == StateHeader::kMagic && old.order >= least &&
             old.order <= (lists ? StateHeader::kMostOrder : 0)) {
    // A power failure may have left the file shorter than its header says.
    const std::uint64_t size = BUFMAP_TRY(state->size());
    const std::size_t bytes = std::max(reserved, state_bytes(old.order));
    return size < bytes ? state->write_zeros(size, bytes - size) : Status::ok;
  }
  StateHeader header{};
  std::memcpy(&header, &old,
              old.magic == StateHeader::kMagic      ? offsetof(StateHeader, cache)
              : old.magic == StateHeader::kVersion1 ? offsetof(StateHeader, token)
                                                    : 0);
  header.magic = StateHeader::kMagic;
  header.directory = home;
  header.order = least;
  BUFMAP_TRY(state->write_zeros(sizeof header, reserved - sizeof header));
  BUFMAP_TRY(old.directory != home ? directory.file().sync() : Status::ok);
  return state->write(std::as_bytes(std::span(&header, 1)), 0);
}

// For the first to open the directory, which anything may have changed meanwhile.
Status survey(const DataDirectory& directory) {
  StateLock state = BUFMAP_TRY(StateLock::take(directory));
  StateHeader& header = state.header;
  header.forks = {4, {0, 1, 2, 3}};  // PostgreSQL's, even if they are copied in behind our back.
  const bool is_new = header.round == 0;
  header.round += is_new ? 1 : 0;
  BUFMAP_TRY(directory.for_each([&](const FileId& id, const char*) {
    header.forks.add(id.fork);
    if (is_new) {  // Nobody knows what a copy has left unsynced.
      header.all_files = header.changed = header.round;
    }
    return Status::ok;
  }));
  BUFMAP_TRY(state.commit());
  return reset_leases(state);
}

}  // namespace

Result<Private<DataDirectory>> DataDirectory::open(const char* path,
                                                   const DirectoryOptions& options) noexcept {
  auto opened = make_private<DataDirectory>(BUFMAP_TRY(Directory::open(path, options)));
  if (!opened) {
    return Status::out_of_memory;
  }
  if (const Status status = options.read_only ? Status::ok : opened->join(); status != Status::ok) {
    if (as_change(status) != Status::read_only) {
      return status;
    }
    opened->header_ = &kEmpty;
    opened->state_ = {};
  }
  return opened;
}

// Maps STATE, and marks the directory as in use. Those who have it open would never see a new file,
// so only one who finds no mark may make it.
Status DataDirectory::join() noexcept {
  const FileLock lock = BUFMAP_TRY(FileLock::take(file(), options().timeout));
  const bool is_first = !BUFMAP_TRY(is_in_use(file())), lists = options().open_files != 0;
  Result<File> state = open_file(kState, O_RDWR);
  BUFMAP_TRY(is_first ? prepare_state(*this, state) : unless_missing(state.status()));
  const FileInfo info = state ? BUFMAP_TRY(state->info()) : FileInfo{};
  if (std::cmp_less(info.st_size, state_bytes(0))) {
    return Status::in_use;
  }
  const std::size_t bytes = state_bytes(lists ? StateHeader::kMostOrder : 0);
  void* const mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, state->fd(), 0);
  if (mapped == MAP_FAILED) {
    return Status::out_of_memory;
  }
  state_ = Mapping({static_cast<std::byte*>(mapped), bytes});
  header_ = static_cast<const StateHeader*>(mapped);
  state_identity_ = identity_of(info);
  spare = lists ? std::move(*state) : File();
  if (header_->magic != StateHeader::kMagic) {
    return Status::in_use;
  }
  BUFMAP_TRY(is_first && lists ? survey(*this) : Status::ok);
  return mark_in_use(file());
}

Result<StateLock> StateLock::take(const DataDirectory& directory, bool waits) noexcept {
  const bool reads = directory.is_read_only();
  const Status missing = reads ? Status::not_found : Status::stale;
  Result<File> own = directory.open_file(Directory::kState, reads ? O_RDONLY : O_RDWR);
  if (own.status() == Status::not_found || (reads && own.status() == Status::permission)) {
    return missing;
  }
  StateLock state(directory, BUFMAP_TRY(std::move(own)));
  if (!reads) {
    const FileInfo info = BUFMAP_TRY(state.file.info());
    if (identity_of(info) != directory.identity() || std::cmp_less(info.st_size, state_bytes(0))) {
      return missing;
    }
  }
  BUFMAP_TRY(state.lock(waits));
  return state.header.magic == StateHeader::kMagic ? Result<StateLock>(std::move(state)) : missing;
}

Status StateLock::lock(bool waits) noexcept {
  lock_ = BUFMAP_TRY(FileLock::take(file, waits ? directory.options().timeout : Timeout()));
  header = directory.is_read_only() ? BUFMAP_TRY(read_header(file)) : directory.header();
  return Status::ok;
}

Status StateLock::commit() noexcept {
  const StateHeader& stored = directory.header();
  const bool has_changed = std::memcmp(&header, &stored, sizeof header) != 0;
  return has_changed ? store(*this, stored, header) : Status::ok;
}

Status StateLock::free(const StateEntry* place) const noexcept {
  return place != nullptr ? store(*this, place->kind, StateEntry::Kind::free) : Status::ok;
}

// New places are zeroed before the header counts them. So the file is never too short for a reader,
// and nothing that a power failure has left there comes back.
Status StateLock::list(StateEntry entry, std::size_t room) noexcept {
  entry.round = header.round;
  BUFMAP_TRY(commit());
  if (const StateEntry* const listed = directory.find(entry)) {
    return store(*this, listed->round, entry.round);
  }
  const auto is_free = [](const StateEntry& each) { return each.kind == StateEntry::Kind::free; };
  const std::size_t place = entry.probe(directory.entries(), is_free);
  if (place >= room) {
    return Status::busy;
  }
  if (const auto order = static_cast<unsigned>(std::bit_width(place + 1)); order > header.order) {
    const std::size_t end = state_bytes(header.order);
    BUFMAP_TRY(file.write_zeros(end, state_bytes(order) - end));
    header.order = order;
    BUFMAP_TRY(commit());
  }
  return store(*this, directory.entries()[place], entry);
}

}  // namespace bufmap::detail
