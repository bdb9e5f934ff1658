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

  Status try_load(const Tag& tag, std::uint64_t hash, LockMode mode, Pin& pin,
                  Contents contents) noexcept;
  Status finish_load(BufferId buffer, Place place, LockMode mode, Word flags, Pin& pin) noexcept;
  // The same, out of line. It also takes an exclusive lock that has a pin beside it.
  Status finish_elsewhere(BufferId buffer, Place place, LockMode mode, Word flags,
                          Pin& pin) noexcept;

 private:
  void open(Descriptor& descriptor, BufferId buffer, Word flags) noexcept;
  Status check_block(const Tag& tag) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  Frames<Design>& frames_;
  Evictor<Design>& evictor_;
  const Shared<Design>& pool_ = session_.pool;
};

// It gives kLookAgain if another client mapped the tag first, or was dropping its relation. A page
// whose contents are unwanted holds anything, and is dirty.
template <class Design>
BUFMAP_INLINE Status Loader<Design>::try_load(const Tag& tag, std::uint64_t hash, LockMode mode,
                                              Pin& pin, Contents contents) noexcept {
  const BufferId buffer = evictor_.claim_victim(tag, hash, Effort::any);
  if (buffer < 0) [[unlikely]] {
    // A rival may have taken the last buffer for this very page.
    return Status{buffer} == Status::all_pinned && session_.lookup(tag) >= 0 ? kLookAgain
                                                                             : Status{buffer};
  }
  if (const Status mapped = frames_.map_tag(buffer, tag, hash); mapped != Status::ok) [[unlikely]] {
    const Status status = mapped == kLookAgain ? RangeLocks(session_).await_drop(tag) : mapped;
    return status == Status::ok ? kLookAgain : status;
  }
  const Place place = pins_.enter_closed(buffer, mode);
  Status status = Status::ok;
  if (contents == Contents::wanted) [[likely]] {
    Session<Design>& session = session_;
    std::byte* const page = session.pool.page(buffer);
    session.record.reads.add();
    status = session.storage.read(tag, page);
    status = status == Status::ok ? session.hooks.verify(tag, page) : status;
  } else {
    status = check_block(tag);
  }
  if (status != Status::ok) [[unlikely]] {
    pins_.leave(buffer, place, mode);
    frames_.abandon_load(buffer);
    return status;
  }
  return finish_load(buffer, place, mode, contents == Contents::wanted ? 0 : kDirty, pin);
}

// Opens the buffer with `flags`. The loader keeps its lock, so nobody sees a page ahead of its
// maker. If the pin finds no place, it frees the buffer instead.
template <class Design>
BUFMAP_INLINE Status Loader<Design>::finish_load(BufferId buffer, Place place, LockMode mode,
                                                 Word flags, Pin& pin) noexcept {
  Pins<Design>& pins = pins_;
  Descriptor& descriptor = pins.descriptor(buffer);
  if (mode != LockMode::exclusive) {
    tsan::writer_publishes(&descriptor);
    descriptor.end_change();
  }
  if (!pins.try_keep(buffer, place, mode, pin)) [[unlikely]] {
    return finish_elsewhere(buffer, place, mode, flags, pin);
  }
  open(descriptor, buffer, flags);
  return Status::ok;
}

template <class Design>
[[gnu::noinline]] Status Loader<Design>::finish_elsewhere(BufferId buffer, Place place,
                                                          LockMode mode, Word flags,
                                                          Pin& pin) noexcept {
  Descriptor& descriptor = pins_.descriptor(buffer);
  Spot spot = place;
  const Status status = pins_.keep(buffer, spot, mode, pin);
  if (status == Status::ok) {
    open(descriptor, buffer, flags | pins_.flags_of(spot.place(), mode));
    return status;
  }
  if (Descriptor::is_stable(descriptor.version())) {
    descriptor.begin_change();
  }
  frames_.abandon_load(buffer);
  static_cast<void>(recover_when_full(pool_, status));  // For the caller's next try.
  return status;
}

template <class Design>
BUFMAP_INLINE void Loader<Design>::open(Descriptor& descriptor, BufferId buffer,
                                        Word flags) noexcept {
  descriptor.end_claim(kExclusion, kValid | flags);
  if ((flags & kDirty) != 0) {
    pool_.dirty.add(buffer);
  }
}

template <class Design>
[[gnu::noinline]] Status Loader<Design>::check_block(const Tag& tag) noexcept {
  const Result<std::uint32_t> blocks = session_.storage.size(tag);
  return blocks && tag.block >= *blocks ? Status::no_such_page : blocks.status();
}

}  // namespace bufmap::detail::pool
