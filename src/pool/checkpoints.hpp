// Checkpoints. A flush is one that is taken with no pause.
//
//   unlisted -> writing -> durable
//
// A checkpoint lists the dirty pages, sees each of them written, by itself or by anybody, and then
// syncs. Its state is private, so any number may run at once, and one that is abandoned between
// steps leaves nothing behind.
//
// A failed sync, whoever made it, may have discarded pages that the checkpoint has passed. They are
// dirty again, so the checkpoint reports the error and becomes unlisted. Until some checkpoint has
// written those pages, each that syncs the whole storage covers the whole pool, whatever its range.
// So its success means that every write that ended before the beginning is durable. A sync that
// only may have failed, because its process died, has the same effect, but is no error.
#pragma once

#include <optional>

#include "pool/dirty_pages.hpp"
#include "pool/locks.hpp"
#include "pool/writes.hpp"

namespace bufmap::detail::pool {

using Sync = BufferPool::Sync;

template <class Design>
class Checkpoint {
 public:
  Checkpoint(Session<Design>& session, const Locks<Design>& locks, Finder<Design>& finder,
             Writer<Design>& writer) noexcept
      : session_(session), locks_(locks), finder_(finder), writer_(writer) {}

  // Before the first step. The whole pool has no range.
  Status begin(const std::optional<Range>& range, Sync sync) noexcept;
  Status step(std::size_t budget) noexcept;
  // The sync counts as a page once there is no other, so that zero means durable.
  std::size_t remaining() const noexcept {
    return stage_ == Stage::durable ? 0 : std::max<std::size_t>(set_.size() - next_ + failed_, 1);
  }

 private:
  enum class Stage { unlisted, writing, durable };

  Status list_dirty_pages() noexcept;

  Session<Design>& session_;
  const Locks<Design>& locks_;
  Finder<Design>& finder_;
  Writer<Design>& writer_;
  Lifeline lifeline_ = session_.lifeline;
  const SyncState& syncs_ = session_.pool.control->io.syncs;
  std::optional<Range> range_;
  Sync sync_ = Sync::all;
  Stage stage_ = Stage::unlisted;
  std::uint64_t failures_ = 0;  // The pool's count of failed syncs, as the set was listed.
  PageList set_;
  std::size_t next_ = 0;
  std::size_t failed_ = 0;  // The pages that could not be written gather at the front of the set.
};

template <class Design>
Status Checkpoint<Design>::begin(const std::optional<Range>& range, Sync sync) noexcept {
  if (session_.is_inherited() || (range && !range->valid())) {
    return session_.is_inherited() ? Status::inherited : Status::bad_range;
  }
  if (sync != Sync::all && sync != Sync::range && sync != Sync::none) {
    return Status::bad_option;
  }
  if (!range) {
    recover_if_a_holder_died(session_.pool);  // Its page may be changed, and not yet dirty.
  }
  if (session_.pool.is_abandoned()) {
    return Status::client_died;
  }
  range_ = range;
  sync_ = sync;
  return list_dirty_pages();
}

template <class Design>
Status Checkpoint<Design>::step(std::size_t budget) noexcept {
  lifeline_.require_client();
  if (const Status status = locks_.may_wait_for_pages();
      status != Status::ok || stage_ == Stage::durable) {
    return status;
  }
  if (stage_ == Stage::unlisted) {
    if (const Status status = list_dirty_pages(); status != Status::ok) {
      return status;
    }
  }

  const std::span set = set_.pages();
  WriteReport report{session_.record.checkpoint_writes, set.data() + failed_};
  FirstError& result = report.error;
  next_ += writer_.write_all(set.subspan(next_, std::min(budget, set.size() - next_)), report);
  failed_ = static_cast<std::size_t>(report.failed - set.data());
  if (next_ < set.size()) {
    if (report.written != 0) {
      session_.storage.start_write_back();  // Or the disk would get it all in the last step.
    }
    return result.report();
  }

  // It syncs after a failed write too, so that one bad page keeps no other from being durable.
  set_.keep_first(std::exchange(failed_, 0));
  next_ = 0;
  const Range* const files = sync_ == Sync::range && range_ ? &*range_ : nullptr;
  const Status synced =
      sync_ != Sync::none ? Syncer(session_).sync(failures_, set_.size() == 0, files) : Status::ok;
  result.note(synced == Status::sync_failed && errno == EOWNERDEAD ? Status::ok : synced);
  if (synced == Status::ok && set_.size() == 0) {
    stage_ = Stage::durable;
  } else if (syncs_.failures.load(relaxed) != failures_) {
    stage_ = Stage::unlisted;
  }
  const Status first = result.report();
  return synced == Status::writes_lost ? synced : first;
}

template <class Design>
Status Checkpoint<Design>::list_dirty_pages() noexcept {
  // These pair with the releases in sync_storage() and sync().
  failures_ = syncs_.failures.load(acquire);
  if (sync_ == Sync::all && failures_ != syncs_.repaired.load(acquire)) {
    range_.reset();
  }
  const Status status = DirtyPages(session_, finder_).list(range_, set_);
  if (status == Status::ok) {
    set_.sort_in_file_order();
    stage_ = Stage::writing;
  }
  return status;
}

}  // namespace bufmap::detail::pool
