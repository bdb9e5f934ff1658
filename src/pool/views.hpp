// Optimistic reads, as in a sequence lock: note the page's version, copy bytes, and check that the
// version is the same. descriptor.hpp's invariant 5 makes that cover writers, evictions and moves.
//
// The reader holds nothing, so it is wait-free and its death needs no repair.
#pragma once

#include <cstring>

#include "pool/placement.hpp"

namespace bufmap::detail::pool {

using View = bufmap_page_view;

// The copy may race with a writer, and is then discarded. So it is hidden from ThreadSanitizer,
// which would see a call of memcpy even in a library that was built without it.
__attribute__((no_sanitize("thread"))) inline void copy_racily(std::span<std::byte> to,
                                                               const std::byte* from) noexcept {
  using Chunk [[gnu::may_alias]] = std::uint64_t;
  for (std::size_t at = 0; at < to.size();) {
    if (to.size() - at >= sizeof(Chunk) &&
        reinterpret_cast<std::uintptr_t>(from + at) % sizeof(Chunk) == 0) {
      const Chunk chunk = *reinterpret_cast<const volatile Chunk*>(from + at);
      std::memcpy(&to[at], &chunk, sizeof chunk);
      at += sizeof chunk;
    } else {
      to[at] = *static_cast<const volatile std::byte*>(from + at);
      ++at;
    }
  }
}

template <class Design>
class Views {
 public:
  Views(Session<Design>& session, Placement<Design>& placement) noexcept
      : session_(session), placement_(placement) {}

  Status view(const Tag& tag, View& view) noexcept;
  Status read(const View& view, std::size_t offset, std::span<std::byte> bytes) const noexcept;

 private:
  bool try_view(BufferId buffer, const Key& key, View& view) noexcept;

  Session<Design>& session_;
  Placement<Design>& placement_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
BUFMAP_INLINE Status Views<Design>::view(const Tag& tag, View& view) noexcept {
  if (session_.is_inherited()) [[unlikely]] {
    return Status::inherited;
  }
  const Key key = Key::of(tag);
  BufferId buffer = BUFMAP_NONE;
  if (Word seen = 0; placement_.guess(tag, key, buffer, seen) && try_view(buffer, key, view))
      [[likely]] {
    return Status::ok;
  }
  buffer = session_.lookup(tag);
  if (pool_.has(buffer) && try_view(buffer, key, view)) {
    return Status::ok;
  }
  return pool_.has(buffer) && (pool_.descriptor(buffer).state() & kValid) != 0
             ? Status::page_changed
             : Status::not_cached;
}

template <class Design>
BUFMAP_INLINE bool Views<Design>::try_view(BufferId buffer, const Key& key, View& view) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const std::uint64_t version = descriptor.version();
  Word seen = descriptor.state();
  // The tag may be a mixture of two, but then the version has changed, and every read will fail.
  if (!Descriptor::is_stable(version) || !descriptor.holds(key)) [[unlikely]] {
    return false;
  }
  // Without this, a page that is only ever viewed would be the first to be evicted.
  if (const Word next = session_.replacement.on_hit(seen); next != seen && (seen & kValid) != 0)
      [[unlikely]] {
    descriptor.replace(seen, next);
  }
  session_.record.hits.add();
  view.version = version;
  view.buffer = buffer;
  return true;
}

template <class Design>
BUFMAP_INLINE Status Views<Design>::read(const View& view, std::size_t offset,
                                         std::span<std::byte> bytes) const noexcept {
  if (!pool_.has(view.buffer) || !Descriptor::is_stable(view.version)) [[unlikely]] {
    return Status::not_cached;
  }
  if (offset > pool_.config.page_size || bytes.size() > pool_.config.page_size - offset)
      [[unlikely]] {
    return Status::bad_range;
  }
  Descriptor& descriptor = pool_.descriptor(view.buffer);
  copy_racily(bytes, pool_.page(view.buffer) + offset);
  if (!descriptor.is_unchanged(view.version)) [[unlikely]] {
    std::ranges::fill(bytes, std::byte{0});
    return Status::page_changed;
  }
  tsan::after_writers(&descriptor);
  return Status::ok;
}

}  // namespace bufmap::detail::pool
