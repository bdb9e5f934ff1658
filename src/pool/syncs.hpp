// Syncing, and what a failed sync means.
//
// A failed sync may discard any write since the last successful one, and the kernel tells only one
// caller. So syncs run one at a time, and are numbered. A written page remembers the first sync
// that will cover it, and an evictor hands that number to the pool as the page leaves.
//
// After a failure, the syncer makes every page dirty again that still awaits a sync, or is being
// written. If one has left the pool, no later success proves anything, and the pool says so from
// then on. An evictor closes only a clean page, and records its number before it clears kWritten.
// So the syncer keeps the page, or sees the number.
//
// A syncer that dies may have been told of a failure, so its pages are written again too. The file
// storage knows what it has told, and can often prove that the kernel told nothing. Until it can, a
// page that has left the pool gives writes_lost with EOWNERDEAD, which is not yet final.
#pragma once

#include <atomic>
#include <cerrno>

#include "pool/session.hpp"

namespace bufmap::detail::pool {

// These errors come before the kernel is asked to write anything back.
inline bool cannot_have_lost_writes(Status status, int cause) noexcept {
  return status == Status::out_of_memory || status == Status::read_failed ||
         status == Status::busy || status == Status::stale ||
         (status == Status::permission && cause != EROFS) || cause == EMFILE || cause == ENFILE;
}

// The first sync that is sure to cover the writes that the caller has made or seen.
inline std::uint64_t next_sync(const SyncState& syncs) noexcept {
  fence(seq_cst);  // Pairs with the fence in sync_storage().
  return syncs.begun.load(relaxed) + 1;
}

template <class Design>
class Syncer {
 public:
  explicit Syncer(Session<Design>& session) noexcept : session_(session) {}

  Status sync(std::uint64_t failures, bool wrote_all, const Range* files = nullptr) noexcept;
  // A pool that may outlast the boot needs its clean pages durable.
  void sync_to_leave() noexcept {
    if (session_.storage.owes_sync()) {
      // Pairs with the release in note_failure().
      static_cast<void>(sync(syncs_.failures.load(acquire), /*wrote_all=*/false));
    }
  }

 private:
  Status sync_storage(const Range* files) noexcept;
  void note_failure(Status status, int cause, bool may_be_real = true) noexcept;
  Status dirty_unsynced_pages() noexcept;

  Session<Design>& session_;
  const Shared<Design>& pool_ = session_.pool;
  SyncState& syncs_ = pool_.control->io.syncs;
};

// Makes a checkpoint's writes durable. `failures` is the count as it listed its pages. A sync of
// some `files` proves nothing of the others, though its failure may concern any.
template <class Design>
Status Syncer<Design>::sync(std::uint64_t failures, bool wrote_all, const Range* files) noexcept {
  const std::uint64_t needed = next_sync(syncs_);
  Status status = session_.await_lock(syncs_.lock);
  if (status != Status::ok) {
    return status;
  }
  if (syncs_.is_syncing) {  // The last holder may have been told of a failure before it died.
    note_failure(Status::sync_failed, EOWNERDEAD,
                 session_.storage.reported_failures() != syncs_.reported);
    syncs_.is_syncing = false;
  }
  if (syncs_.failures.load(relaxed) != failures) {
    status = syncs_.last_error;
    errno = syncs_.last_errno;
  } else if (syncs_.durable < needed) {  // Otherwise another client's sync has served.
    status = sync_storage(files);
  }
  if (status == Status::ok && wrote_all && files == nullptr) {
    syncs_.repaired.store(failures, release);  // Pairs with list_dirty_pages().
  }
  status = syncs_.writes_lost ? Status::writes_lost : status;  // No retry can cure it.
  syncs_.lock.unlock();
  return status;
}

// Under the sync lock.
template <class Design>
Status Syncer<Design>::sync_storage(const Range* files) noexcept {
  const std::uint64_t number = syncs_.begun.fetch_add(1, relaxed) + 1;
  fence(seq_cst);  // Pairs with the fence in next_sync().
  syncs_.reported = session_.storage.reported_failures().value_or(UINT64_MAX);
  std::atomic_signal_fence(seq_cst);
  syncs_.is_syncing = true;
  errno = 0;
  const bool keeps_doubt = syncs_.evicted.load(relaxed) > syncs_.durable;
  const Status status = session_.storage.sync(files, keeps_doubt);
  const int cause = errno;
  if (status != Status::ok) {
    note_failure(status, cause, status != Status::writes_lost || cause != EOWNERDEAD);
  } else if (files == nullptr) {
    syncs_.durable = number;
  }
  std::atomic_signal_fence(seq_cst);  // A process dies between two instructions.
  syncs_.is_syncing = false;
  return status;
}

template <class Design>
void Syncer<Design>::note_failure(Status status, int cause, bool may_be_real) noexcept {
  SignedLock& moves = pool_.control->moves.lock;  // The dirty set needs it too.
  Status dirtied = session_.await_lock(moves);
  if (dirtied == Status::ok) {
    dirtied = dirty_unsynced_pages();
    moves.unlock();
  }
  const bool kept_all = dirtied == Status::ok && syncs_.evicted.load(relaxed) <= syncs_.durable;
  if (!cannot_have_lost_writes(status, cause)) {
    syncs_.writes_lost |= may_be_real && (!kept_all || status == Status::writes_lost);
    syncs_.last_error = status;
    syncs_.last_errno = cause;
    syncs_.failures.fetch_add(1, release);  // Pairs with the acquire in list_dirty_pages().
  }
}

template <class Design>
Status Syncer<Design>::dirty_unsynced_pages() noexcept {
  const std::uint64_t durable = syncs_.durable;
  for (BufferId buffer = 0; buffer < pool_.buffers; ++buffer) {
    Descriptor& descriptor = pool_.descriptor(buffer);
    const auto is_at_stake = [&](Word seen) {
      // The load pairs with the release in BufferIo::clear().
      return (seen & kWriting) != 0 ||
             ((seen & kWritten) != 0 && pool_.io[buffer].awaited_sync.load(acquire) > durable);
    };
    // An evictor may be about to record a closed page, and a failed drop would open it again.
    const auto is_settled = [&](Word seen) {
      while (is_at_stake(seen)) {
        if ((seen & kValid) == 0) {
          return false;
        }
        if (descriptor.replace(seen, seen | kDirty)) {
          pool_.dirty.add(buffer);
          break;
        }
      }
      return true;
    };
    // A mere load might not see a write that began before the sync failed.
    if (is_settled(descriptor.set(0))) {
      continue;
    }
    const Status status =
        session_.wait(kNever, [&](Instant until) { return descriptor.await(until, is_settled); });
    if (status != Status::ok) {
      return status;
    }
  }
  return Status::ok;
}

}  // namespace bufmap::detail::pool
