// Loading a page for a miss: claim a buffer, map the tag to it, and read the page.
//
// Of the clients that miss on one page, the one whose insert succeeds reads it. The others find its
// closed buffer, sleep until the claim ends, and look the tag up again. If the read failed the tag
// is gone by then, so each of them tries the storage itself and gets an error of its own.
#pragma once

#include "pool/eviction.hpp"
#include "pool/pins.hpp"
#include "pool/range_locks.hpp"

namespace bufmap::detail::pool {

// Whether a miss reads its page.
enum class Contents { wanted, unwanted };

template <class Design>
class Loader {
 public:
  Loader(Session<Design>& session, Pins<Design>& pins, Frames<Design>& frames,
         Evictor<Design>& evictor) noexcept
      : session_(session), pins_(pins), frames_(frames), evictor_(evictor) {}

  Result<bool> try_load(const Tag& tag, LockMode mode, Pin& pin, Contents contents) noexcept;
  Status finish_load_locked(BufferId buffer, Word flags, Pin& pin) noexcept;

 private:
  void finish_load(BufferId buffer, LockMode mode, Pin& pin) noexcept;
  Status finish_load_unread(BufferId buffer, const Tag& tag, Pin& pin) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  Frames<Design>& frames_;
  Evictor<Design>& evictor_;
  const Shared<Design>& pool_ = session_.pool;
};

// False if another client mapped the tag first, or was dropping its relation.
template <class Design>
Result<bool> Loader<Design>::try_load(const Tag& tag, LockMode mode, Pin& pin,
                                      Contents contents) noexcept {
  const Holding holding(session_.record);
  const Result<BufferId> victim = evictor_.claim_victim(Key::of(tag), Effort::any);
  if (!victim) {
    // A rival may have taken the last buffer for this very page.
    return victim.status() == Status::all_pinned && session_.lookup(tag) >= 0 ? Result<bool>(false)
                                                                              : victim.status();
  }
  if (const Result<bool> mapped = frames_.map_tag(*victim, tag); !mapped.ok() || !*mapped) {
    const Status status = mapped.ok() ? RangeLocks(session_).await_drop(tag) : mapped.status();
    return status == Status::ok ? Result<bool>(false) : status;
  }
  if (contents == Contents::unwanted) {
    const Status status = finish_load_unread(*victim, tag, pin);
    return status == Status::ok ? Result<bool>(true) : status;
  }
  session_.record.reads.add();
  Status status = session_.storage.read(tag, pool_.page(*victim));
  if (status == Status::ok) {
    status = session_.hooks.verify(tag, pool_.page(*victim));
  }
  if (status != Status::ok) {
    frames_.abandon_load(*victim);
    return status;
  }
  if (mode == LockMode::exclusive) {
    status = finish_load_locked(*victim, 0, pin);
    return status == Status::ok ? Result<bool>(true) : status;
  }
  finish_load(*victim, mode, pin);
  return true;
}

// Opens the buffer, and hands the loader's pin to `pin`. The shared lock can come in the same step,
// since a writer would need a pin of its own.
template <class Design>
BUFMAP_INLINE void Loader<Design>::finish_load(BufferId buffer, LockMode mode, Pin& pin) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  session_.record.will_hold();
  const bool shares = Design::Descriptor::kLockInWord && mode == LockMode::shared;
  tsan::writer_publishes(&descriptor);
  descriptor.open(~Word{0}, shares ? kSharer : 0);
  pins_.took_pin(pin, buffer, shares ? LockMode::shared : LockMode::none);
}

// The same with the exclusive lock, so that nobody sees the page ahead of its maker. The state
// gains `flags`. After an error the load has been abandoned.
template <class Design>
Status Loader<Design>::finish_load_locked(BufferId buffer, Word flags, Pin& pin) noexcept {
  auto& descriptor = pool_.descriptor(buffer);
  // Only a client on its way out of the last page's lock can be in the way.
  const auto exclude = [&](Instant until) { return descriptor.exclude(until); };
  if (const Status status = exclude(kAtOnce) ? Status::ok : session_.wait(kNever, exclude);
      status != Status::ok) {
    frames_.abandon_load(buffer);
    return status;
  }
  session_.record.will_hold();
  pins_.took_pin(pin, buffer, LockMode::exclusive);
  descriptor.end_claim(~Word{0}, kValid | flags);  // The version stays even.
  return Status::ok;
}

// Ends a load without reading. The page is locked exclusively, and holds anything.
template <class Design>
Status Loader<Design>::finish_load_unread(BufferId buffer, const Tag& tag, Pin& pin) noexcept {
  const Result<std::uint32_t> blocks = session_.storage.size(tag);
  if (!blocks || tag.block >= *blocks) {
    frames_.abandon_load(buffer);
    return blocks ? Status::no_such_page : blocks.status();
  }
  return finish_load_locked(buffer, kDirty, pin);
}

}  // namespace bufmap::detail::pool
