// Dropping and truncating.
//
// A dropper bars its range, closes the pages, has the storage drop them, and only then forgets
// them. So a failure loses no dirty page, and no late write brings a dropped one back.
//
// Progress: it waits only for I/O on the pages of its range, and for extensions and drops of its
// forks. It never waits for a pin or a content lock.
#pragma once

#include "pool/finder.hpp"
#include "pool/pins.hpp"
#include "pool/range_locks.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Dropper {
 public:
  Dropper(Session<Design>& session, Pins<Design>& pins, Frames<Design>& frames,
          Finder<Design>& finder) noexcept
      : session_(session), pins_(pins), frames_(frames), finder_(finder) {}

  Status drop(const Range& range) noexcept;

 private:
  Status drop_barred(const Range& range) noexcept;
  Result<BufferId> close_for_drop(const Tag& tag) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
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
  for (;;) {
    Status status = pins_.may_wait_for_pages();
    if (status == Status::ok) {
      const Holding holding(session_.record);
      status =
          RangeLocks(session_).with_lock(range, RangeUse::drop, [&] { return drop_barred(range); });
    }
    if (status != Status::page_pinned || !session_.after_refusal()) {
      return status;
    }
  }
}

template <class Design>
Status Dropper<Design>::drop_barred(const Range& range) noexcept {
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
  if (status == Status::ok) {
    status = session_.storage.drop(range);
  }
  for (const ListedPage& page : pages.first(closed)) {
    if (status == Status::ok) {
      pool_.io[page.buffer].clear();
      frames_.abandon_load(page.buffer);
    } else {
      pool_.descriptor(page.buffer).open(~Word{0});
    }
  }
  return status;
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
      descriptor.begin_change();
      return buffer;
    }
    if (is_same_page) {
      return Status::page_pinned;
    }
  }
}

}  // namespace bufmap::detail::pool
