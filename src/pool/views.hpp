// Optimistic reads, as in a sequence lock: note the page's version, read, and check that the
// version is the same. descriptor.hpp's invariant 5 makes that cover writers, evictions and moves.
// locator.hpp has the usual way to begin one.
//
// The reader holds nothing, so it is wait-free and its death needs no repair.
#pragma once

#include <cstring>

#include "pool/locks.hpp"
#include "pool/placement.hpp"

namespace bufmap::detail::pool {

using View = bufmap_page_view;

// Copies bytes of the page at `page`, and zeroes them unless its label still has `version`.
inline Status read_view(const Label& label, std::uint64_t version, std::span<const std::byte> page,
                        std::size_t offset, std::span<std::byte> bytes) noexcept {
  if (offset > page.size() || bytes.size() > page.size() - offset) [[unlikely]] {
    return Status::bad_range;
  }
  // ThreadSanitizer sees a call of memcpy even in a library that was built without it.
  if (tsan::running() || bytes.empty()) {
    bufmap_detail_copy_unseen(bytes.data(), page.data() + offset, bytes.size());
  } else {
    std::memcpy(bytes.data(), page.data() + offset, bytes.size());
  }
  if (!label.is_unchanged(version)) [[unlikely]] {
    std::ranges::fill(bytes, std::byte{0});
    return Status::page_changed;
  }
  return Status::ok;
}

template <class Design>
class Views {
 public:
  Views(Session<Design>& session, Pins<Design>& pins, Locks<Design>& locks,
        Placement<Design>& placement) noexcept
      : session_(session), pins_(pins), locks_(locks), placement_(placement) {
    pins_.locator.pool_number = static_cast<std::uint32_t>(session_.storage.pool_number());
  }

  // For a page that no guess found.
  Status look_up(const Tag& tag, View& view) noexcept;
  Status upgrade(const View& view, LockMode mode, Pin& pin) noexcept;
  // Whether a view that a caller gives is one of this pool's. The number is odd, so none is empty.
  BUFMAP_INLINE bool is_sound(const View& view) const noexcept {
    return view.pool == pins_.locator.pool_number && pool_.has(view.buffer);
  }

 private:
  bool try_lock_quickly(BufferId buffer, const Tag& tag, LockMode mode, Pin& pin) noexcept;

  Session<Design>& session_;
  Pins<Design>& pins_;
  Locks<Design>& locks_;
  Placement<Design>& placement_;
  const Shared<Design>& pool_ = session_.pool;
};

template <class Design>
[[gnu::noinline]] Status Views<Design>::look_up(const Tag& tag, View& view) noexcept {
  if (session_.is_inherited()) {
    return Status::inherited;
  }
  if (Atomic<std::uint8_t>& views = session_.record.views(); views.load(relaxed) == kHasNoViews) {
    views.store(kHasViews, relaxed);
    fence(seq_cst);  // Pairs with the fence in note_retired_views().
    pins_.locator.view_generation = pins_.locator.quick_generation;
    pins_.locator.small_view_generation = pins_.locator.small_generation;
  }
  const Key key = Key::of(tag);
  BufferId buffer = session_.lookup(tag);
  if (!pool_.has(buffer)) {
    return Status::not_cached;
  }
  buffer = placement_.note_lookup(buffer, key);
  if (Viewed found{}; pins_.locator.try_view(buffer, tag, found)) {
    view = found.view;
    tsan::after_writers(&pool_.descriptor(buffer));  // Under ThreadSanitizer every view comes here.
    return Status::ok;
  }
  return (pool_.descriptor(buffer).state() & kValid) != 0 ? Status::page_changed
                                                          : Status::not_cached;
}

// It never waits, so clients may upgrade the views of several pages in any order.
template <class Design>
Status Views<Design>::upgrade(const View& view, LockMode mode, Pin& pin) noexcept {
  if (const Status status = is_sound(view) ? pins_.may_pin() : Status::not_cached;
      status != Status::ok) {
    return status;
  }
  const Descriptor& descriptor = pool_.descriptor(view.buffer);
  const Key key = descriptor.key();
  if (!descriptor.is_unchanged(view.version)) {
    return Status::page_changed;
  }
  if (!try_lock_quickly(view.buffer, key.tag(), mode, pin)) [[unlikely]] {
    if (const Status status = locks_.pin_and_lock(view.buffer, key, mode, pin, kAtOnce);
        status != Status::ok) {
      return status == kLookAgain || status == Status::timed_out ? Status::page_changed : status;
    }
  }
  if (descriptor.version() != view.version + (mode == LockMode::exclusive ? 1 : 0)) {
    pins_.release(pin);
    return Status::page_changed;
  }
  return Status::ok;
}

template <class Design>
BUFMAP_INLINE bool Views<Design>::try_lock_quickly(BufferId buffer, const Tag& tag, LockMode mode,
                                                   Pin& pin) noexcept {
  if (!pins_.locator.is_quick() || mode == LockMode::none) {
    return false;
  }
  const Attempt attempt =
      mode == LockMode::shared
          ? pins_.template try_pin_quickly<LockMode::shared, false>(buffer, tag, pin)
          : pins_.template try_pin_quickly<LockMode::exclusive, false>(buffer, tag, pin);
  const bool is_locked = attempt == Attempt::pinned;
  if (!is_locked) [[unlikely]] {
    pins_.back_out(pin);
  }
  return is_locked;
}

}  // namespace bufmap::detail::pool
