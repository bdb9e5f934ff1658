// Dropping, truncating and forgetting.
//
// A dropper bars its range, closes the pages, has the storage drop them, and only then forgets
// them. So a failure loses no dirty page, and no late write brings a dropped one back.
//
// To forget pages alone needs no bar, since a load that it does not find reads the storage later.
// So that holds nothing which recovery could not undo. Clients close pages in file order.
//
// Progress: it waits only for I/O on the pages of its range, and for extensions and drops of its
// forks. It never waits for a pin or a content lock.
#pragma once

#include "pool/finder.hpp"
#include "pool/late_writes.hpp"
#include "pool/locks.hpp"
#include "pool/range_locks.hpp"
#include "pool/syncs.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Dropper {
 public:
  Dropper(Session<Design>& session, const Locks<Design>& locks, Frames<Design>& frames,
          Finder<Design>& finder) noexcept
      : session_(session), locks_(locks), frames_(frames), finder_(finder) {}

  Status drop(const Range& range) noexcept;
  Status forget(const Range& range) noexcept;

 private:
  template <class Attempt>
  Status retry_past_the_dead(Attempt attempt) noexcept;
  Status remove_pages(const Range& range, bool drops) noexcept;
  Result<BufferId> close_for_drop(const Tag& tag) noexcept;
  void forget_page(const ListedPage& page) noexcept;

  Session<Design>& session_;
  const Locks<Design>& locks_;
  Frames<Design>& frames_;
  Finder<Design>& finder_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
Status Dropper<Design>::drop(const Range& range) noexcept {
  const bufmap_range& fields = range.fields();
  if (!range.valid() || (fields.scope == BUFMAP_SCOPE_BLOCKS && fields.last_block != kLastBlock)) {
    return Status::bad_range;
  }
  return retry_past_the_dead([&] {
    const Holding holding(session_.record);
    return RangeLocks(session_).with_lock(range, RangeUse::drop,
                                          [&] { return remove_pages(range, true); });
  });
}

// The storage is told first, or a load could still bring a page of a file that has been replaced.
template <class Design>
Status Dropper<Design>::forget(const Range& range) noexcept {
  if (!range.valid()) {
    return Status::bad_range;
  }
  return retry_past_the_dead([&] {
    const Status status = session_.storage.forget(range);
    fence(seq_cst);  // Pairs with the fence in RangeLocks::admit().
    return status == Status::ok ? remove_pages(range, false) : status;
  });
}

// The pin that defeats `Status attempt()` may be a dead client's.
template <class Design>
template <class Attempt>
Status Dropper<Design>::retry_past_the_dead(Attempt attempt) noexcept {
  for (;;) {
    Status status = locks_.may_wait_for_pages();
    status = status == Status::ok ? attempt() : status;
    if (status != Status::page_pinned || !session_.after_refusal()) {
      return status;
    }
  }
}

template <class Design>
Status Dropper<Design>::remove_pages(const Range& range, bool drops) noexcept {
  PageList list;
  Status status = finder_.list_pages(range, kValid | kClaimed | kWriter, list);
  // A buffer keeps its last tag until it gets another, so a scan may name a page twice.
  list.sort_in_file_order();
  const std::span pages = list.pages();
  std::size_t closed = 0;
  for (std::size_t i = 0; i < pages.size() && status == Status::ok; ++i) {
    if (closed != 0 && pages[i].tag == pages[closed - 1].tag) {
      continue;
    }
    const Result<BufferId> buffer = close_for_drop(pages[i].tag);
    status = buffer.status();
    if (buffer && *buffer != BUFMAP_NONE) {
      pages[closed++] = {pages[i].tag, *buffer};
    }
  }
  LateWrites late;
  for (const ListedPage& page : pages.first(closed)) {
    status = status == Status::ok ? late.outwait(session_.storage, pool_.io[page.buffer]) : status;
  }
  if (status == Status::ok && drops) {
    for (const ListedPage& page : pages.first(closed)) {
      pool_.descriptor(page.buffer).begin_change();  // No view outlasts its page on storage.
    }
    status = session_.storage.drop(range);
  }
  for (const ListedPage& page : pages.first(closed)) {
    if (status != Status::ok) {
      pool_.descriptor(page.buffer).open(~Word{0});
      continue;
    }
    BufferIo& io = pool_.io[page.buffer];
    drops ? io.clear() : forget_page(page);
    io.oldest_in_write.store(0, relaxed);
    frames_.abandon_load(page.buffer);
  }
  return status;
}

// The storage keeps what was written of the page, so a failed sync can still lose that.
template <class Design>
void Dropper<Design>::forget_page(const ListedPage& page) noexcept {
  Descriptor& descriptor = pool_.descriptor(page.buffer);
  BufferIo& io = pool_.io[page.buffer];
  SyncState& syncs = pool_.control->io.syncs;
  // The mark of a queued write that failed has erased the number of the last good one.
  if ((descriptor.state() & kWritten) != 0 && io.awaited_sync.load(relaxed) == 0 &&
      !session_.storage.is_temporary(page.tag)) {
    io.awaited_sync.store(next_sync(syncs), relaxed);
  }
  descriptor.begin_change();  // From here on, recovery frees the buffer.
  forget_writes(io, syncs);
}

// Returns the page's buffer, closed, or BUFMAP_NONE if the pool does not have the page.
template <class Design>
Result<BufferId> Dropper<Design>::close_for_drop(const Tag& tag) noexcept {
  for (;;) {
    Word seen = 0;
    const Result<BufferId> buffer = finder_.await_idle_page(tag, seen);
    if (!buffer || *buffer == BUFMAP_NONE) {
      return buffer;
    }
    Descriptor& descriptor = pool_.descriptor(*buffer);
    if (!descriptor.replace(seen, seen | kClaimed | session_.self.claimer)) {
      continue;
    }
    seen = descriptor.state();
    const bool is_same_page = descriptor.holds(Key::of(tag));
    if (!is_same_page || (seen & kWriter) != 0) {
      descriptor.give_up_claim();
    } else if (frames_.try_close(*buffer, seen, 0)) {
      return buffer;
    }
    if (is_same_page) {
      return Status::page_pinned;
    }
  }
}

}  // namespace bufmap::detail::pool
