// The one owner of a file storage's durability: what is unsynced, and whether a sync has failed.
//
// STATE lists each changed file and name with the round of its last change. A sync begins a new
// round, syncs what is listed, and then strikes out the entries of earlier rounds. A writer looks
// at the round before and after each change, and lists its file again whenever that has moved on.
// So from before a change begins until a later sync has succeeded, an entry stands for it.
//
// Linux reports a failed write-back to each descriptor that was open at the time, and to a later
// one only if nobody has yet been told. So a descriptor is a witness to the syncs that began after
// it was opened: whatever they were told, it is told too. Hence four rules:
//
//   1. A sync lists itself before it asks the kernel, and strikes that out once it has counted the
//      result. It asks only descriptors that its own process has opened.
//   2. A flush waits for every sync that overlapped it, and fails if any has.
//   3. A sync that has died leaves a doubt. While it is listed, only its witnesses strike out a
//      file. A flush with no others ends the doubt, and any other flush fails.
//   4. A descriptor that has written is asked before it is closed, even if another has synced its
//      file. Should it alone know of a failure, some flush has wrongly succeeded: writes are lost.
//
// Progress: a writer takes STATE's lock once for each file and round. Nobody holds it while a data
// file is synced, and every wait ends with busy after the directory's timeout.
#pragma once

#include <algorithm>
#include <atomic>

#include "storage/binding.hpp"
#include "storage/leases.hpp"

namespace bufmap::detail {

// A descriptor, and what has been written through it since it was last asked.
struct DataFile {
  FileId id{};
  File file;
  Origin opener;
  std::atomic<std::uint64_t> syncs{0};     // It is a witness to those with higher numbers.
  std::atomic<std::uint64_t> identity{0};  // Zero until it is needed. No other file can get it.
  std::atomic<std::uint64_t> written{0};   // The round of the last write, or zero if there is none.
  std::atomic<std::uint64_t> failures{0};  // STATE's count at that time.
};

// A sync is never dead on a doubt.
inline bool is_sync(const StateLock& state, const StateEntry& entry, bool lives) noexcept {
  const Result<bool> marked =
      entry.kind == StateEntry::Kind::sync ? is_in_use(state.file, entry.detail) : !lives;
  return (!marked.ok() || *marked) == lives;
}

// Counts the dead syncs as failed before it strikes them out, so that a second death hides none.
inline Status fail_dead_syncs(StateLock& state) noexcept {
  const auto is_dead = [&](const auto& each) { return is_sync(state, each, /*lives=*/false); };
  if (std::ranges::none_of(state.directory.entries(), is_dead)) {
    return Status::ok;
  }
  state.header.count_failure(EOWNERDEAD);
  BUFMAP_TRY(state.commit());
  return state.strike_out(is_dead);
}

// One listing and striking out, by rule 1.
class Sync {
 public:
  // Only the last two begin a round, and only a flush ends the leases.
  enum class Purpose { ask, close, flush };

  static Result<Sync> begin(const DataDirectory& directory, Purpose purpose) noexcept {
    Sync sync(BUFMAP_TRY(StateLock::take(directory)));
    StateLock& state = sync.state_;
    state.header.syncs = sync.number_;
    state.header.round += purpose == Purpose::close ? 1 : 0;
    if (purpose == Purpose::flush) {
      sync.oldest_live_ = std::min(sync.oldest(/*lives=*/true), sync.number_);
      BUFMAP_TRY(end_leases(state));
    }
    BUFMAP_TRY(mark_in_use(state.file, sync.number_));
    BUFMAP_TRY(state.list({0, sync.number_, {}, Kind::sync}));
    state.unlock();
    return sync;
  }

  // They include all that were listed at the beginning, and that no other sync has struck out.
  std::span<const StateEntry> entries() const noexcept { return state_.directory.entries(); }
  bool needs_all_files() const noexcept { return began_.all_files != 0; }
  Status sync_all() noexcept {
    unwitnessed_ = UINT64_MAX - 1;
    return note(state_.directory.sync_all(/*reread=*/false));
  }

  // Takes the result of a call that has synced something, or has failed to get at it. By a
  // storage's contract, a shortage of descriptors loses nothing.
  Status note(Status status) noexcept {
    if ((status == Status::sync_failed || status == Status::no_space) && errno != EMFILE &&
        errno != ENFILE) {
      failure_ = errno;
    }
    return status;
  }

  // Syncs the file, or only asks its descriptor if another has synced the writes. After a failure
  // that others have counted and made good, the descriptor would only repeat it.
  Status sync(DataFile& data, bool only_ask) noexcept {
    std::uint64_t round = data.written;
    const bool was_flushed = round != 0 && round <= began_.durable;
    const bool is_repaired = was_flushed && data.failures != began_.failures;
    const Status status = !only_ask     ? data.file.sync()
                          : is_repaired ? Status::ok
                                        : data.file.check_write_back();
    unwitnessed_ = only_ask ? unwitnessed_ : std::max(unwitnessed_, data.syncs.load());
    if (status != Status::ok) {  // If this sync cannot say so, nobody else will hear it from there.
      data.syncs = std::max(data.syncs.load(), number_);
      has_lost_writes_ |= was_flushed && !is_repaired;
    }
    if (round <= began_.round) {
      data.written.compare_exchange_strong(round, 0);
    }
    return note(status);
  }

  // Strikes out the contents of `synced`, unless that is null. A sync that lives may yet die, and
  // this one does not wait to see.
  void end(const FileId* synced) noexcept {
    const auto is_unwitnessed = [&](const StateEntry& each) {
      return each.kind == Kind::sync && each.detail <= unwitnessed_;
    };
    if (finish() == Status::ok && synced != nullptr &&
        std::ranges::none_of(entries(), is_unwitnessed)) {
      static_cast<void>(state_.strike_out([&](const StateEntry& each) {
        return each.kind == Kind::contents && each.id == *synced && each.round <= began_.round;
      }));
    }
    state_.unlock();
  }

  // Ends a sync of a range's entries, whose result was `status`, and gives the verdict. A doubt
  // becomes a failure, after which the caller writes its pages again. One who cannot `keeps_doubt`
  // for a witness to end, and gets writes_lost with EOWNERDEAD meanwhile.
  //
  // Every failed sync is counted, so any other error has lost nothing, and must not look as if it
  // had.
  Status end_flush(Status status, const Range* range, bool keeps_doubt = false) noexcept {
    const auto harmless = [](Status error) {
      return error == Status::ok || error == Status::busy ? error : Status::read_failed;
    };
    const int cause = errno;
    StateHeader& header = state_.header;
    BUFMAP_TRY(harmless(finish()));
    Backoff backoff(state_.directory.options().timeout);
    for (const std::uint64_t last = header.syncs;
         !has_failed() && oldest(/*lives=*/true) <= last;) {
      state_.unlock();
      BUFMAP_TRY(backoff.sleep() ? harmless(state_.lock()) : Status::busy);
    }
    if (status == Status::ok && oldest(/*lives=*/false) <= unwitnessed_) {
      if (keeps_doubt && !has_failed()) {
        return errno = EOWNERDEAD, Status::writes_lost;
      }
      BUFMAP_TRY(harmless(fail_dead_syncs(state_)));
    }
    BUFMAP_TRY(status == Status::ok ? harmless(strike_out_synced(range)) : Status::ok);
    header.reported = header.failures;
    static_cast<void>(state_.commit());  // If this fails, a failure is only reported twice.
    Binding::renew_for_caller(state_);
    if (header.lost > began_.reported) {
      return errno = header.last_errno != EOWNERDEAD ? header.last_errno : EIO, Status::writes_lost;
    }
    return has_failed() ? status_of_failed_sync(header.last_errno)
                        : (errno = cause, harmless(status));
  }

 private:
  using Kind = StateEntry::Kind;

  explicit Sync(StateLock state) noexcept : state_(std::move(state)) {}

  bool has_failed() const noexcept { return state_.header.failures != began_.reported; }

  // The least number of the listed syncs that live, or of those that have died; or else UINT64_MAX.
  std::uint64_t oldest(bool lives) const noexcept {
    std::uint64_t least = UINT64_MAX;
    for (const StateEntry& entry : entries()) {
      least = is_sync(state_, entry, lives) ? std::min(least, entry.detail) : least;
    }
    return least;
  }

  // It leaves STATE locked. An entry that stays becomes a doubt, so an error is worth a retry.
  Status finish() noexcept {
    const auto attempt = [&] {
      state_.unlock();
      BUFMAP_TRY(state_.lock());
      if (failure_ != 0) {
        state_.header.count_failure(failure_);
        state_.header.lost = has_lost_writes_ ? state_.header.failures : state_.header.lost;
        BUFMAP_TRY(state_.commit());
      }
      return state_.strike_out([&](const StateEntry& each) {
        return each.kind == Kind::sync && each.detail == number_;
      });
    };
    const Status status = attempt() == Status::ok ? Status::ok : attempt();
    unmark(state_.file, number_);
    return status;
  }

  // A flush of all files also ends the doubts that are older than it.
  Status strike_out_synced(const Range* range) noexcept {
    BUFMAP_TRY(state_.strike_out([&](const StateEntry& each) {
      const bool is_covered =
          each.kind == Kind::name || (each.kind == Kind::contents && touches(range, each.id));
      return each.kind == Kind::sync ? range == nullptr && each.detail < oldest_live_
                                     : is_covered && each.round <= began_.round;
    }));
    if (StateHeader& header = state_.header; range == nullptr) {
      header.durable = std::max(header.durable, began_.round);
      header.all_files = header.all_files > began_.round ? header.all_files : 0;
    }
    return Status::ok;
  }

  StateLock state_;
  StateHeader began_ = state_.header;
  std::uint64_t number_ = began_.syncs + 1;
  std::uint64_t oldest_live_ = 0;  // The listed syncs before it were dead as this one began.
  std::uint64_t unwitnessed_ = 0;  // It has used a descriptor that is no witness to those up to it.
  int failure_ = 0;                // The errno of a failed sync.
  bool has_lost_writes_ = false;
};

// If the table is full, the next flush syncs every file.
inline Status list_change(StateLock& state, const StateEntry& entry) noexcept {
  Binding::renew_for_caller(state);
  state.header.changed = state.header.round;
  const Status status = state.list(entry);
  state.header.all_files = status == Status::busy ? state.header.round : state.header.all_files;
  return status == Status::busy ? state.commit() : status;
}

// Lists the file as unsynced. It comes both before and after a change.
inline Status list_contents(const DataDirectory& directory, DataFile& data) noexcept {
  fence(seq_cst);  // Pairs with the system calls of a round's beginning.
  const std::uint64_t last = data.written;
  if (last == directory.round() || directory.is_temporary(data.id)) {
    return Status::ok;
  }
  // Later, nobody could tell which writes a failure concerns.
  if (last != 0 && last <= directory.header().durable) {
    Sync sync = BUFMAP_TRY(Sync::begin(directory, Sync::Purpose::ask));
    static_cast<void>(sync.sync(data, /*only_ask=*/true));
    sync.end(nullptr);
  }
  StateLock state = BUFMAP_TRY(StateLock::take(directory));
  BUFMAP_TRY(list_change(state, {0, 0, data.id, StateEntry::Kind::contents}));
  data.failures = state.header.failures;
  data.written = state.header.round;
  return Status::ok;
}

// It comes after a creation, or before a removal that is made under the same lock.
inline Status list_name(StateLock& state, const FileId& id, const char* name) noexcept {
  state.header.forks.add(id.fork);
  return state.directory.is_temporary(id)
             ? state.commit()
             : list_change(state, {0, hash_of_directory(name), id, StateEntry::Kind::name});
}

// Applies rule 4 to a descriptor that is about to be closed. If STATE cannot be had, the kernel is
// asked nothing, and the file stays listed. The name is checked once the round has begun, or the
// entry could be a newer file's.
inline void sync_to_close(const DataDirectory& directory, DataFile& data) noexcept {
  if (Result<Sync> sync = Sync::begin(directory, Sync::Purpose::close)) {
    const Result<std::uint64_t> named = directory.identify(data.id);
    const bool is_listed = directory.find({0, 0, data.id, StateEntry::Kind::contents}) != nullptr;
    const bool is_synced =
        (!named || *named == data.identity) && sync->sync(data, !is_listed) == Status::ok;
    sync->end(is_synced && is_listed && named ? &data.id : nullptr);
  }
}

// For a read-only directory, which can sync nothing. Fails with permission unless none is needed.
inline Status check_all_synced(const DataDirectory& directory) noexcept {
  const Result<StateLock> state = StateLock::take(directory);
  const Result<bool> is_needed = state ? state->header.changed > state->header.durable ||
                                             state->header.failures != state->header.reported
                                 : state.status() == Status::not_found ? is_in_use(directory.file())
                                                                       : state.status();
  return !is_needed.ok() ? Status::read_failed : *is_needed ? status_of(EACCES) : Status::ok;
}

}  // namespace bufmap::detail
