// The steps that give a buffer a page, or take it away.
#pragma once

#include "pool/holders.hpp"
#include "pool/range_locks.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Frames {
 public:
  explicit Frames(Session<Design>& session) noexcept : session_(session) {}

  // Closes a buffer whose state is `seen`, with no writer, no write and no claim but the caller's.
  // It fails if the page is pinned or has one of `obstacles`, and then the caller has no claim.
  bool try_close(BufferId buffer, Word seen, Word obstacles) noexcept;

  // The rest is for the claimer of a closed buffer.
  Status map_tag(BufferId buffer, const Tag& tag, std::uint64_t hash) noexcept;
  Status try_map(BufferId buffer, const Tag& tag, std::uint64_t hash) noexcept;
  static void unmap(Session<Design>& session, const Descriptor& descriptor, BufferId buffer,
                    std::uint64_t hash) noexcept;
  void unmap(BufferId buffer) noexcept;
  void abandon_load(BufferId buffer) noexcept;
  void free_buffer(BufferId buffer) noexcept;
  // Opens the buffer if it has a page, and otherwise frees it.
  void end_claim(BufferId buffer) noexcept;

 private:
  bool finish_closing(BufferId buffer, Word obstacles) noexcept;

  Session<Design>& session_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
BUFMAP_INLINE bool Frames<Design>::try_close(BufferId buffer, Word seen, Word obstacles) noexcept {
  BUFMAP_ASSERT((seen & (kWriter | kWriting | obstacles)) == 0);
  Descriptor& descriptor = session_.pool.descriptor(buffer);
  const bool has_claim = (seen & kClaimed) != 0;
  while (!descriptor.replace(seen, (seen & ~kValid) | kClaimed | session_.self.claimer))
    [[unlikely]] {
      if (!has_claim) {
        return false;
      }
      if ((seen & (kWriter | obstacles)) != 0) {
        descriptor.give_up_claim();
        return false;
      }
    }
  // The state is read last, since a holder may have set a hint and left, or be leaving its lock.
  if ((seen & kValid) != 0 &&
      (descriptor.is_held() || (descriptor.state() & (obstacles | kWriter | kSlotted)) != 0))
      [[unlikely]] {
    return finish_closing(buffer, obstacles);
  }
  return true;
}

// For a page that may have holders. If it has none, no writer can come, so its field is the filter.
template <class Design>
[[gnu::noinline]] bool Frames<Design>::finish_closing(BufferId buffer, Word obstacles) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  if (!Holders(pool_, buffer).await_pins(kAtOnce) ||
      (descriptor.state() & (obstacles | kWriter)) != 0) {
    descriptor.give_up_claim();
    return false;
  }
  descriptor.clear(kSlotted | kFilter | kHot);
  return true;
}

// Maps the tag to the buffer, and otherwise frees that. kLookAgain means that another client mapped
// the tag first, or is dropping its relation. The caller then pins the buffer, which wakes those
// who wait for its last page.
template <class Design>
BUFMAP_INLINE Status Frames<Design>::map_tag(BufferId buffer, const Tag& tag,
                                             std::uint64_t hash) noexcept {
  const Status status = try_map(buffer, tag, hash);
  if (status == kLookAgain) [[unlikely]] {
    pool_.descriptor(buffer).make_free();
    session_.replacement.not_needed(buffer);
  } else if (status != Status::ok) [[unlikely]] {
    free_buffer(buffer);
  }
  return status;
}

// The same, but a failure leaves the buffer closed.
template <class Design>
BUFMAP_INLINE Status Frames<Design>::try_map(BufferId buffer, const Tag& tag,
                                             std::uint64_t hash) noexcept {
  Session<Design>& session = session_;
  Descriptor& descriptor = session.pool.descriptor(buffer);
  const Tag copy = tag;  // It stays in registers across the stores.
  const Key key = Key::load(tag);
  descriptor.set_key(key);
  descriptor.set_usage(Replacement::admitted());
  descriptor.set_reads(0);
  descriptor.set_hits_to_move(session.pool.move_after);
  const Position position(copy);
  Extent& extent = session.pool.extent(copy);
  if constexpr (Design::kHasHints) {
    session.pool.hints.add(position, buffer);
  }
  extent.cover(tag);
  if (const std::int32_t rival = session.map.insert(key, hash, buffer); rival != BUFMAP_NONE)
      [[unlikely]] {
    session.pool.hints.remove(Position(tag), buffer);
    return rival >= 0 ? kLookAgain : Status{rival};
  }
  if (const Status status = RangeLocks<Design>::admit(session, tag); status != Status::ok)
      [[unlikely]] {
    unmap(buffer);
    return status;
  }
  tsan::after_everyone(&descriptor);
  session.pool.clear_host_bytes(buffer);
  return Status::ok;
}

template <class Design>
BUFMAP_INLINE void Frames<Design>::unmap(Session<Design>& session, const Descriptor& descriptor,
                                         BufferId buffer, std::uint64_t hash) noexcept {
  const Key key = descriptor.key();
  if constexpr (Design::kHasHints) {
    session.pool.hints.remove(Position(key.tag()), buffer);
  }
  session.map.erase(key, hash);
}

template <class Design>
[[gnu::noinline]] void Frames<Design>::unmap(BufferId buffer) noexcept {
  const Descriptor& descriptor = pool_.descriptor(buffer);
  unmap(session_, descriptor, buffer, pool_.hash(descriptor.key()));
}

template <class Design>
[[gnu::noinline]] void Frames<Design>::abandon_load(BufferId buffer) noexcept {
  unmap(buffer);
  free_buffer(buffer);
}

// For a buffer with no mapping.
template <class Design>
[[gnu::noinline]] void Frames<Design>::free_buffer(BufferId buffer) noexcept {
  pool_.descriptor(buffer).make_free();
  session_.replacement.freed(buffer);
}

template <class Design>
void Frames<Design>::end_claim(BufferId buffer) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  Descriptor::is_stable(descriptor.version()) ? descriptor.give_up_claim() : free_buffer(buffer);
}

}  // namespace bufmap::detail::pool
