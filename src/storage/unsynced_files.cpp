#include "storage/unsynced_files.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "os/mix.hpp"
#include "os/wait.hpp"

namespace bufmap::detail {
namespace {

// By a storage's contract, a shortage of descriptors loses nothing.
bool is_failed_sync(Status status) {
  return (status == Status::sync_failed || status == Status::no_space) && errno != EMFILE &&
         errno != ENFILE;
}

// A power failure may have left the file shorter than its header says.
Result<PrivateArray<UnsyncedEntry>> read_entries(const StateFile& state) {
  if (state.header.entries == 0) {
    return PrivateArray<UnsyncedEntry>();
  }
  PrivateArray<UnsyncedEntry> entries(state.header.entries);
  const Status status =
      entries ? state.file().read(std::as_writable_bytes(entries.span()), StateHeader::kBytes)
              : Status::out_of_memory;
  if (status != Status::ok && status != Status::short_read) {
    return status;
  }
  return entries;
}

// Entries only move towards the front, so a write that is cut short loses none.
template <class Covers>
Status strike_out(StateFile& state, Covers covers) {
  const Result<PrivateArray<UnsyncedEntry>> entries = read_entries(state);
  if (!entries) {
    return entries.status();
  }
  const std::span all = entries->span();
  const std::span kept(all.begin(), std::remove_if(all.begin(), all.end(), covers));
  const Status status = state.file().write(std::as_bytes(kept), StateHeader::kBytes);
  state.header.entries = status == Status::ok ? kept.size() : all.size();
  return status;
}

}  // namespace

Status UnsyncedFiles::record(const FileId& id, const File& file, Writes& writes) const noexcept {
  if (directory_.is_temporary(id)) {
    return Status::ok;
  }
  std::uint64_t now[2] = {};  // The round, and the last that is durable.
  const Status status =
      state_.read(std::as_writable_bytes(std::span(now)), offsetof(StateHeader, round));
  const std::uint64_t last = writes.round;
  if (status != Status::ok || last == now[0]) {
    return status == Status::short_read ? Status::stale : status;
  }
  if (last != 0 && last <= now[1]) {  // Later, nobody could tell which writes a failure concerns.
    Result<Sync> sync = Sync::begin(directory_, /*new_round=*/false);
    if (!sync) {
      return sync.status();
    }
    static_cast<void>(sync->ask(file, writes));
    sync->end(nullptr);
  }
  return add({0, 0, id, 0}, &writes);
}

std::uint64_t UnsyncedFiles::durable_round() const noexcept {
  std::uint64_t round = 0;
  const std::span word = std::as_writable_bytes(std::span(&round, 1));
  return state_.read(word, offsetof(StateHeader, durable)) == Status::ok ? round : 0;
}

Status UnsyncedFiles::record_name(const FileId& id, const char* name) const noexcept {
  std::uint64_t parent = 0;
  for (const char* end = std::strrchr(name, '/'); end != nullptr && name != end; ++name) {
    parent = mix(parent, static_cast<unsigned char>(*name));
  }
  return add({0, parent | 1, id, 0}, nullptr);
}

Status UnsyncedFiles::add(UnsyncedEntry entry, Writes* writes) const noexcept {
  Result<StateFile> state = directory_.lock();
  const Result<PrivateArray<UnsyncedEntry>> entries = state ? read_entries(*state) : state.status();
  if (!entries) {
    return entries.status();
  }
  StateHeader& header = state->header;
  std::size_t index = 0;
  while (index < entries->size() && !(*entries)[index].stands_for(entry)) {
    ++index;
  }
  entry.round = header.round;
  header.forks.add(entry.id.fork);
  if (directory_.is_temporary(entry.id)) {
    return state->commit();
  }
  header.entries = std::max(entries->size(), index + 1);
  Status status = state->file().write(std::as_bytes(std::span(&entry, 1)),
                                      StateHeader::kBytes + index * sizeof entry);
  if (status == Status::ok && (status = state->commit()) == Status::ok && writes != nullptr) {
    writes->failures = header.failures;
    writes->round = header.round;
  }
  return status;
}

// The name is checked once the round has begun, or the entry could be a newer file's.
void UnsyncedFiles::sync_to_close(const FileId& id, const File& file,
                                  Writes& writes) const noexcept {
  Result<Sync> sync = Sync::begin(directory_, /*new_round=*/true);
  if (!sync) {
    return;
  }
  const Result<FileName> name = directory_.name_of(id);
  const Result<FileInfo> named = name ? directory_.file().info(name->text) : name.status();
  const Result<FileInfo> own = named ? file.info() : named.status();
  const auto is_its = [&](const UnsyncedEntry& each) { return each.stands_for({0, 0, id, 0}); };
  Status status = Status::not_found;
  if (own ? is_same_file(*own, *named) : own.status() != Status::not_found) {
    status = std::ranges::any_of(sync->entries(), is_its) ? sync->sync(file, writes)
                                                          : sync->ask(file, writes);
  }
  sync->end(status == Status::ok && own ? &id : nullptr);
}

Status UnsyncedFiles::check_all_synced() const noexcept {
  const Result<StateFile> state = directory_.lock();
  if (state) {
    const StateHeader& header = state->header;
    const bool is_synced = (header.entries | header.all_files | header.syncing) == 0 &&
                           header.failures == header.reported;
    return is_synced ? Status::ok : status_of(EACCES);
  }
  const Result<bool> has_writers =
      state.status() == Status::not_found ? is_in_use(directory_.file()) : state.status();
  return !has_writers.ok() ? Status::read_failed : *has_writers ? status_of(EACCES) : Status::ok;
}

// The bits are used in turn, so that one who waits for a bit sees it clear.
auto UnsyncedFiles::Sync::begin(const DataDirectory& directory, bool new_round) noexcept
    -> Result<Sync> {
  const Timeout timeout = directory.options().timeout;
  Result<StateFile> state = directory.lock();
  for (Backoff backoff(timeout);
       state && ~state->header.syncing == 0 && ~state->count_dead(~std::uint64_t{0}) == 0;) {
    state->unlock();
    if (const Status status = backoff.sleep() ? state->lock(timeout) : Status::busy;
        status != Status::ok) {
      return status;
    }
  }
  Result<PrivateArray<UnsyncedEntry>> entries = state ? read_entries(*state) : state.status();
  if (!entries) {
    return entries.status();
  }
  Sync sync(std::move(*state), timeout);
  StateHeader& header = sync.state_.header;
  sync.began_ = header;
  sync.entries_ = std::move(*entries);
  do {
    sync.index_ = header.syncs++ % StateHeader::kSyncs;
  } while ((header.syncing >> sync.index_ & 1) != 0);
  header.syncing |= std::uint64_t{1} << sync.index_;
  header.round += new_round ? 1 : 0;
  Status status = mark_in_use(sync.state_.file(), 1 + sync.index_);
  if (status != Status::ok || (status = sync.state_.commit()) != Status::ok) {
    return status;
  }
  sync.state_.unlock();
  return sync;
}

Status UnsyncedFiles::Sync::note(Status status) noexcept {
  failure_ = is_failed_sync(status) ? errno : failure_;
  return status;
}

Status UnsyncedFiles::Sync::note(Status status, Writes& writes, std::uint64_t round) noexcept {
  has_lost_writes_ |= is_failed_sync(status) && round != 0 && round <= began_.durable &&
                      writes.failures == began_.failures;
  if (round <= began_.round) {
    writes.round.compare_exchange_strong(round, 0);
  }
  return note(status);
}

Status UnsyncedFiles::Sync::sync(const File& file, Writes& writes) noexcept {
  const std::uint64_t round = writes.round;
  return note(file.sync(), writes, round);
}

// After a failure that others have counted and made good, the descriptor would only repeat it.
Status UnsyncedFiles::Sync::ask(const File& file, Writes& writes) noexcept {
  const std::uint64_t round = writes.round;
  const bool is_repaired = round <= began_.durable && writes.failures != began_.failures;
  return note(is_repaired ? Status::ok : file.check_write_back(), writes, round);
}

// It leaves STATE locked. A bit that stays set becomes a failure, so an error is worth a retry.
template <class Covers>
Status UnsyncedFiles::Sync::finish(Covers covers, bool covers_all) noexcept {
  StateHeader& header = state_.header;
  Status status = Status::ok;
  for (int attempt = 0; attempt < 2 && (attempt == 0 || status != Status::ok); ++attempt) {
    state_.unlock();
    if (status = state_.lock(timeout_); status != Status::ok) {
      continue;
    }
    header.syncing &= ~(std::uint64_t{1} << index_);
    if (failure_ != 0) {
      state_.count_failure(failure_);
      header.lost = has_lost_writes_ ? header.failures : header.lost;
    }
    if (covers_all) {
      header.durable = std::max(header.durable, began_.round);
      header.all_files = 0;
    }
    static_cast<void>(strike_out(state_, [&](const UnsyncedEntry& entry) {
      return entry.round <= began_.round && covers(entry);
    }));
    status = state_.commit();
  }
  unmark(state_.file(), 1 + index_);
  return status;
}

void UnsyncedFiles::Sync::end(const FileId* synced) noexcept {
  const auto covers = [&](const UnsyncedEntry& entry) {
    return synced != nullptr && entry.stands_for({0, 0, *synced, 0});
  };
  static_cast<void>(finish(covers, /*covers_all=*/false));
  state_.unlock();
}

// Every failed sync is counted, so any other error has lost nothing, and must not look as if it
// had.
Status UnsyncedFiles::Sync::end_flush(Status status, const Range* range) noexcept {
  const int cause = errno;
  const bool succeeded = status == Status::ok;
  Status ended = finish([&](const UnsyncedEntry& entry) { return succeeded && entry.is_in(range); },
                        succeeded && range == nullptr);
  StateHeader& header = state_.header;
  Backoff backoff(timeout_);
  for (std::uint64_t others = header.syncing; ended == Status::ok &&
                                              (others = state_.count_dead(others)) != 0 &&
                                              header.failures == began_.reported;) {
    state_.unlock();
    ended = backoff.sleep() ? state_.lock(timeout_) : Status::busy;
  }
  if (ended == Status::ok && header.failures != began_.reported) {
    header.reported = header.failures;
    static_cast<void>(state_.commit());  // If this fails, the failure is only reported twice.
    errno = header.last_errno;
    return header.lost > began_.reported ? Status::writes_lost : status_of_failed_sync(errno);
  }
  errno = ended == Status::ok ? cause : errno;
  status = ended == Status::ok ? status : ended;
  return status == Status::ok || status == Status::busy ? status : Status::read_failed;
}

}  // namespace bufmap::detail
