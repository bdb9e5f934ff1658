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
// written those pages, each covers the whole pool, whatever its range. So success always means that
// every write that ended before the beginning is durable. A sync that only may have failed, because
// its process died, has the same effect, but is no error.
#pragma once

#include <optional>

#include "pool/pins.hpp"
#include "pool/writes.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Checkpoint {
 public:
  Checkpoint(Session<Design>& session, Pins<Design>& pins, Finder<Design>& finder,
             Writer<Design>& writer) noexcept
      : session_(session), pins_(pins), finder_(finder), writer_(writer) {}

  // Before the first step. The whole pool has no range.
  Status begin(const std::optional<Range>& range) noexcept;
  Status step(std::size_t budget) noexcept;
  // The sync counts as a page once there is no other, so that zero means durable.
  std::size_t remaining() const noexcept {
    return stage_ == Stage::durable ? 0 : std::max<std::size_t>(set_.size() - next_ + failed_, 1);
  }

 private:
  enum class Stage { unlisted, writing, durable };

  Status list_dirty_pages() noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  Finder<Design>& finder_;
  Writer<Design>& writer_;
  Lifeline lifeline_ = session_.lifeline;
  const SyncState& syncs_ = session_.pool.control->io.syncs;
  std::optional<Range> range_;
  Stage stage_ = Stage::unlisted;
  std::uint64_t failures_ = 0;  // The pool's count of failed syncs, as the set was listed.
  PageList set_;
  std::size_t next_ = 0;
  std::size_t failed_ = 0;  // The pages that could not be written gather at the front of the set.
};

template <class Design>
Status Checkpoint<Design>::begin(const std::optional<Range>& range) noexcept {
  if (session_.is_inherited() || (range && !range->valid())) {
    return session_.is_inherited() ? Status::inherited : Status::bad_range;
  }
  if (!range) {
    recover_if_a_holder_died(session_.pool);  // It costs little beside the scan.
  }
  if (session_.pool.is_abandoned()) {
    return Status::client_died;
  }
  range_ = range;
  return list_dirty_pages();
}

template <class Design>
Status Checkpoint<Design>::step(std::size_t budget) noexcept {
  lifeline_.require_client();
  if (const Status status = pins_.may_wait_for_pages();
      status != Status::ok || stage_ == Stage::durable) {
    return status;
  }
  if (stage_ == Stage::unlisted) {
    if (const Status status = list_dirty_pages(); status != Status::ok) {
      return status;
    }
  }

  FirstError result;
  const std::span set = set_.pages();
  const std::size_t end = next_ + std::min(budget, set.size() - next_);
  while (next_ < end) {
    const std::span rest = set.subspan(next_, end - next_);
    const Result<bool> is_dirty = writer_.await_begin_write(rest[0]);
    if (!is_dirty.ok()) {
      return is_dirty.status();
    }
    std::size_t count = 1;
    const Status status =
        *is_dirty ? writer_.write_run(rest, session_.record.checkpoint_writes, count) : Status::ok;
    result.note(status);
    for (std::size_t i = 0; i < count && status != Status::ok; ++i) {
      set[failed_++] = rest[i];
    }
    next_ += count;
  }
  if (next_ < set.size()) {
    return result.report();
  }

  // It syncs after a failed write too, so that one bad page keeps no other from being durable.
  set_.keep_first(std::exchange(failed_, 0));
  next_ = 0;
  const Status synced = Syncer(session_, finder_).sync(failures_, set_.size() == 0);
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
  if (failures_ != syncs_.repaired.load(acquire)) {
    range_.reset();
  }
  const Status status = finder_.list_pages(range_, kDirty | kWriting, set_);
  if (status == Status::ok) {
    set_.sort_in_file_order();
    stage_ = Stage::writing;
  }
  return status;
}

}  // namespace bufmap::detail::pool
