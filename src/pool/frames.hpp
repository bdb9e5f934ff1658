// The steps that give a buffer a page, or take it away. All are for the buffer's claimer.
#pragma once

#include "pool/range_locks.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Frames {
 public:
  explicit Frames(Session<Design>& session) noexcept : session_(session) {}

  Result<bool> map_tag(BufferId buffer, const Tag& tag) noexcept;
  Result<bool> try_map(BufferId buffer, const Tag& tag) noexcept;
  void abandon_load(BufferId buffer) noexcept;
  void free_buffer(BufferId buffer) noexcept;
  bool try_cool(BufferId buffer) noexcept;

 private:
  Session<Design>& session_;
  const Shared<Design>& pool_ = session_.pool;
};

// Maps the tag to a closed buffer, and gives that the loader's pin. Otherwise it frees the buffer:
// false means that another client mapped the tag first, or is dropping its relation.
template <class Design>
BUFMAP_INLINE Result<bool> Frames<Design>::map_tag(BufferId buffer, const Tag& tag) noexcept {
  const Result<bool> mapped = try_map(buffer, tag);
  if (!mapped.ok()) {
    free_buffer(buffer);
  } else if (!*mapped) {
    pool_.descriptor(buffer).make_free();
    session_.replacement.not_needed(buffer);
  }
  return mapped;
}

// The same, but a failure leaves the buffer closed.
template <class Design>
BUFMAP_INLINE Result<bool> Frames<Design>::try_map(BufferId buffer, const Tag& tag) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const Key key = Key::of(tag);
  descriptor.set_key(key);
  pool_.extent(tag).cover(tag);
  if (const auto rival = session_.map.insert(tag, buffer); !rival || rival->has_value()) {
    return rival ? Result<bool>(false) : rival.status();
  }
  if (const Result<bool> barred = RangeLocks(session_).bars(tag); !barred.ok() || *barred) {
    session_.map.erase(tag);
    return barred.ok() ? Result<bool>(false) : barred.status();
  }
  descriptor.set_reads(0);
  descriptor.advance_claim(kClaimed, kPin | Replacement::admitted());
  tsan::after_everyone(&descriptor);
  return true;
}

template <class Design>
void Frames<Design>::abandon_load(BufferId buffer) noexcept {
  session_.map.erase(pool_.descriptor(buffer).key().tag());
  free_buffer(buffer);
}

// For a closed buffer with no mapping.
template <class Design>
void Frames<Design>::free_buffer(BufferId buffer) noexcept {
  pool_.descriptor(buffer).make_free();
  session_.replacement.freed(buffer);
}

// Clears kSlotted, unless a slot pins the page.
template <class Design>
bool Frames<Design>::try_cool(BufferId buffer) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  if ((descriptor.state() & kSlotted) != 0) {
    if (is_pinned_in_slot(pool_.clients, buffer)) {
      return false;
    }
    descriptor.set_reads(0);
    descriptor.clear(kHot | kSlotted);
  }
  return true;
}

}  // namespace bufmap::detail::pool
