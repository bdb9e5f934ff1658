#include "storage/unsynced_files.hpp"

#include <bufmap/detail/os/atomic.hpp>

#include <algorithm>

#include "os/mix.hpp"
#include "os/wait.hpp"
#include "storage/binding.hpp"

namespace bufmap::detail {
namespace {

using Kind = StateEntry::Kind;

bool is_contents_of(const StateEntry& entry, const FileId& id) {
  return entry.kind == Kind::contents && entry.id == id;
}

// If the list is full, the next flush syncs every file.
Status list_change(StateLock& state, const StateEntry& entry) {
  Binding::renew_for_caller(state);
  state.header.changed = state.header.round;
  const Status status = state.add(entry);
  state.header.all_files = status == Status::busy ? state.header.round : state.header.all_files;
  return status == Status::busy ? state.commit() : status;
}

}  // namespace

Status list_contents(const DataDirectory& directory, DataFile& data) noexcept {
  fence(seq_cst);  // Pairs with the system calls of a round's beginning.
  const std::uint64_t last = data.written;
  if (last == directory.round() || directory.is_temporary(data.id)) {
    return Status::ok;
  }
  // Later, nobody could tell which writes a failure concerns.
  if (last != 0 && last <= directory.header().durable) {
    Result<Sync> sync = Sync::begin(directory, Sync::Purpose::ask);
    if (!sync) {
      return sync.status();
    }
    static_cast<void>(sync->sync(data, /*only_ask=*/true));
    sync->end(nullptr);
  }
  Result<StateLock> state = directory.lock();
  const Status status =
      state ? list_change(*state, {0, 0, data.id, Kind::contents}) : state.status();
  if (status == Status::ok) {
    data.failures = state->header.failures;
    data.written = state->header.round;
  }
  return status;
}

Status list_name(const Directory& directory, StateLock& state, const FileId& id,
                 const char* name) noexcept {
  state.header.forks.add(id.fork);
  return directory.is_temporary(id)
             ? state.commit()
             : list_change(state, {0, hash_of_directory(name), id, Kind::name});
}

// The name is checked once the round has begun, or the entry could be a newer file's.
void sync_to_close(const DataDirectory& directory, DataFile& data) noexcept {
  Result<Sync> sync = Sync::begin(directory, Sync::Purpose::close);
  if (!sync) {
    return;
  }
  const Result<std::uint64_t> named = directory.identify(data.id);
  const bool is_listed = std::ranges::any_of(
      sync->entries(), [&](const StateEntry& each) { return is_contents_of(each, data.id); });
  const bool is_synced =
      (!named || *named == data.identity) && sync->sync(data, !is_listed) == Status::ok;
  sync->end(is_synced && is_listed && named ? &data.id : nullptr);
}

Status check_all_synced(const DataDirectory& directory) noexcept {
  const Result<StateLock> state = directory.lock();
  if (state) {
    const StateHeader& header = state->header;
    const bool is_synced = header.changed <= header.durable && header.failures == header.reported;
    return is_synced ? Status::ok : status_of(EACCES);
  }
  const Result<bool> has_writers =
      state.status() == Status::not_found ? is_in_use(directory.file()) : state.status();
  return !has_writers.ok() ? Status::read_failed : *has_writers ? status_of(EACCES) : Status::ok;
}

Result<Sync> Sync::begin(const DataDirectory& directory, Purpose purpose) noexcept {
  Result<StateLock> locked = directory.lock();
  if (!locked) {
    return locked.status();
  }
  Sync sync(std::move(*locked), directory.options().timeout);
  StateLock& state = sync.state_;
  const std::uint64_t number = ++state.header.syncs;
  sync.oldest_live_ = purpose == Purpose::flush ? std::min(state.oldest_sync(true), number) : 0;
  state.header.round += purpose == Purpose::close ? 1 : 0;
  Status status = purpose == Purpose::flush ? state.end_leases() : state.commit();
  status = status == Status::ok ? mark_in_use(state.file(), number) : status;
  status = status == Status::ok ? state.add({0, number, {}, Kind::sync}) : status;
  state.unlock();
  return status == Status::ok ? Result<Sync>(std::move(sync)) : status;
}

// By a storage's contract, a shortage of descriptors loses nothing.
Status Sync::note(Status status) noexcept {
  if ((status == Status::sync_failed || status == Status::no_space) && errno != EMFILE &&
      errno != ENFILE) {
    failure_ = errno;
  }
  return status;
}

// After a failure that others have counted and made good, the descriptor would only repeat it.
Status Sync::sync(DataFile& data, bool only_ask) noexcept {
  std::uint64_t round = data.written;
  const bool was_flushed = round != 0 && round <= began_.durable;
  const bool is_repaired = was_flushed && data.failures != began_.failures;
  const Status status = !only_ask     ? data.file.sync()
                        : is_repaired ? Status::ok
                                      : data.file.check_write_back();
  unwitnessed_ = only_ask ? unwitnessed_ : std::max(unwitnessed_, data.syncs.load());
  if (status != Status::ok) {  // If this sync cannot say so, nobody else will hear it from there.
    data.syncs = std::max(data.syncs.load(), began_.syncs + 1);
  }
  has_lost_writes_ |= status != Status::ok && was_flushed && !is_repaired;
  if (round <= began_.round) {
    data.written.compare_exchange_strong(round, 0);
  }
  return note(status);
}

// It leaves STATE locked. An entry that stays becomes a doubt, so an error is worth a retry.
Status Sync::finish() noexcept {
  const std::uint64_t number = began_.syncs + 1;
  const auto is_own = [&](const StateEntry& each) {
    return each.kind == Kind::sync && each.detail == number;
  };
  Status status = Status::busy;
  for (int attempt = 0; attempt < 2 && status != Status::ok; ++attempt) {
    state_.unlock();
    if ((status = state_.lock(timeout_)) == Status::ok && failure_ != 0) {
      state_.count_failure(failure_);
      state_.header.lost = has_lost_writes_ ? state_.header.failures : state_.header.lost;
      status = state_.commit();
    }
    status = status == Status::ok ? state_.strike_out(is_own) : status;
  }
  unmark(state_.file(), number);
  return status;
}

// A sync that lives may yet die, and this one does not wait to see.
void Sync::end(const FileId* synced) noexcept {
  const auto is_unwitnessed = [&](const StateEntry& each) {
    return each.kind == Kind::sync && each.detail <= unwitnessed_;
  };
  if (finish() == Status::ok && synced != nullptr &&
      std::ranges::none_of(entries(), is_unwitnessed)) {
    static_cast<void>(state_.strike_out([&](const StateEntry& each) {
      return is_contents_of(each, *synced) && each.round <= began_.round;
    }));
  }
  state_.unlock();
}

// Every failed sync is counted, so any other error has lost nothing, and must not look as if it
// had.
Status Sync::end_flush(Status status, const Range* range, bool keeps_doubt) noexcept {
  const int cause = errno;
  StateHeader& header = state_.header;
  const auto has_failed = [&] { return header.failures != began_.reported; };
  Status ended = finish();
  Backoff backoff(timeout_);
  for (const std::uint64_t last = header.syncs;
       ended == Status::ok && !has_failed() && state_.oldest_sync(true) <= last;) {
    state_.unlock();
    ended = backoff.sleep() ? state_.lock(timeout_) : Status::busy;
  }
  if (ended == Status::ok && status == Status::ok && state_.oldest_sync(false) <= unwitnessed_) {
    if (keeps_doubt && !has_failed()) {
      return errno = EOWNERDEAD, Status::writes_lost;
    }
    ended = state_.fail_dead_syncs();
  }
  if (ended == Status::ok && status == Status::ok) {
    ended = state_.strike_out([&](const StateEntry& each) {
      const bool is_synced =
          each.kind == Kind::name || (each.kind == Kind::contents && touches(range, each.id));
      return each.kind == Kind::sync ? range == nullptr && each.detail < oldest_live_
                                     : is_synced && each.round <= began_.round;
    });
  }
  if (ended != Status::ok) {
    return ended == Status::busy ? ended : Status::read_failed;
  }
  if (status == Status::ok && range == nullptr) {
    header.durable = std::max(header.durable, began_.round);
    header.all_files = header.all_files > began_.round ? header.all_files : 0;
  }
  header.reported = header.failures;
  static_cast<void>(state_.commit());  // If this fails, a failure is only reported twice.
  Binding::renew_for_caller(state_);
  if (header.lost > began_.reported) {
    return errno = header.last_errno != EOWNERDEAD ? header.last_errno : EIO, Status::writes_lost;
  }
  if (has_failed()) {
    return status_of_failed_sync(header.last_errno);
  }
  errno = cause;
  return status == Status::ok || status == Status::busy ? status : Status::read_failed;
}

}  // namespace bufmap::detail
