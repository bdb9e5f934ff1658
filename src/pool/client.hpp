// A client of a pool: its parts, and the operations that the C++ and C interfaces call. README.md
// has the map, and descriptor.hpp gives the states of a buffer.
//
// A get guesses the buffer, pins it, and checks its tag. The descriptor alone decides what a buffer
// holds, so a wrong guess costs only time.
//
// Progress. A hit is lock-free until it asks for the content lock. A miss waits only for a client
// that has claimed the same buffer or is dropping the same relation, unless no buffer is idle.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "pool/checkpoints.hpp"
#include "pool/drops.hpp"
#include "pool/extension.hpp"
#include "pool/loads.hpp"
#include "pool/locks.hpp"
#include "pool/read_ahead.hpp"
#include "pool/retired_memory.hpp"
#include "pool/views.hpp"

namespace bufmap::detail::pool {

inline constexpr std::size_t kBatch = 64;  // How many tags' cache misses overlap.

// Calls `Status call<kMode>()`.
template <class Call>
BUFMAP_INLINE Status with_mode(LockMode mode, Call call) noexcept {
  if (mode == LockMode::shared) {
    return call.template operator()<LockMode::shared>();
  }
  return mode == LockMode::none ? call.template operator()<LockMode::none>()
                                : call.template operator()<LockMode::exclusive>();
}

template <class Design>
class Client {
 public:
  using Pool = Shared<Design>;

  // A client's parts refer to one another, so it is built in place from the result.
  BUFMAP_INLINE static Result<Session<Design>> attach(const Pool& pool,
                                                      const Storage& storage) noexcept {
    return Session<Design>::attach(pool, storage);
  }
  explicit Client(Session<Design>&& session) noexcept : session_(std::move(session)) {}
  ~Client() {
    if (!is_inherited()) {
      Syncer(session_).sync_to_leave();
      end_views(session_);
    }
    session_.lifeline.cut();
  }

  BUFMAP_INLINE bool is_inherited() const noexcept { return session_.is_inherited(); }
  BUFMAP_INLINE std::size_t page_size() const noexcept { return session_.pool.config.page_size; }
  Status may_pin(std::size_t count) noexcept { return pins_.may_pin(count); }
  Status check_range(const Tag& first, std::size_t count) noexcept;

  // After an error these leave no page in their pins.
  template <LockMode kMode>
  Status get(const Tag& tag, Pin& pin) noexcept;
  Status get(const Tag& tag, LockMode mode, Pin& pin) noexcept;
  Status get_recent(const Tag& tag, BufferId buffer, LockMode mode, Pin& pin) noexcept;
  Status get_batch(std::span<const Tag> tags, std::span<Pin> pins) noexcept;
  Status get_range(Tag first, std::span<Pin> pins) noexcept;
  Status get_zeroed(const Tag& tag, Pin& pin) noexcept;
  Status try_get(const Tag& tag, Pin& pin) noexcept;
  Status extend(const Tag& fork, std::span<Pin> pins) noexcept;

  Tag tag(const Pin& pin) const noexcept {
    return session_.pool.descriptor(pin.buffer).key().tag();
  }
  std::span<std::byte> host_data(const Pin& pin) const noexcept {
    static_cast<void>(pins_.find(pin));
    return session_.pool.host_bytes(pin.buffer);
  }
  Status lock(Pin& pin, LockMode mode, Instant deadline = kNever) noexcept {
    return locks_.lock(pin, mode, deadline);
  }
  Status lock_for_cleanup(Pin& pin, Instant deadline) noexcept {
    return locks_.lock_for_cleanup(pin, deadline);
  }
  bool try_upgrade(Pin& pin) noexcept { return locks_.try_upgrade(pin); }
  void downgrade(Pin& pin) noexcept { locks_.downgrade(pin); }
  void unlock(Pin& pin) noexcept { pins_.unlock(pin); }
  void mark_dirty(const Pin& pin) noexcept { pins_.mark_dirty(pin); }
  BUFMAP_INLINE bool try_dirty_quickly(const Pin& pin) noexcept {
    return pins_.try_dirty_quickly(pin);
  }
  void set_log_position(const Pin& pin, std::uint64_t position) noexcept {
    pins_.set_log_position(pin, position);
  }
  BUFMAP_INLINE void release(Pin& pin) noexcept {
    if (!pins_.try_release_quickly(pin)) [[unlikely]] {
      release_slowly(pin);
    }
  }

  Status release_all() noexcept {
    if (is_inherited()) {
      return Status::inherited;
    }
    pins_.release_all();
    reads_.complete_all();
    return Status::ok;
  }

  BUFMAP_INLINE Status view(const Tag& tag, View& view) noexcept {
    if (Viewed found{}; locator().try_view(tag, found)) [[likely]] {
      view = found.view;
      return Status::ok;
    }
    return views_.look_up(tag, view);
  }
  BUFMAP_INLINE Locator& locator() noexcept { return pins_.locator; }
  BUFMAP_INLINE const Locator& locator() const noexcept { return pins_.locator; }
  BUFMAP_INLINE Views<Design>& views() noexcept { return views_; }
  BUFMAP_INLINE const Views<Design>& views() const noexcept { return views_; }

  Status prefetch(const Tag& first, std::size_t count) noexcept {
    return read_ahead_.prefetch(first, count);
  }
  Status clean(std::size_t budget, std::size_t& written, Instant deadline = kAtOnce) noexcept {
    return cleaner_.clean(budget, deadline, written);
  }
  Result<Checkpoint<Design>> begin_checkpoint(const std::optional<Range>& range = {},
                                              Sync sync = Sync::all) noexcept;
  Status flush(const std::optional<Range>& range = {}, Sync sync = Sync::all) noexcept;
  Result<std::uint64_t> oldest_log_position() noexcept {
    const Status status = locks_.may_wait_for_pages();
    return status == Status::ok ? DirtyPages(session_, finder_).oldest_log_position() : status;
  }
  Result<std::uint32_t> size(const Tag& fork) noexcept {
    return is_inherited() ? Status::inherited : session_.storage.size(fork);
  }
  Status drop(const Range& range) noexcept {
    return Dropper(session_, locks_, frames_, finder_).drop(range);
  }
  Status forget(const Range& range) noexcept {
    return Dropper(session_, locks_, frames_, finder_).forget(range);
  }

  Status set_ring(std::size_t buffers) noexcept {
    const Status status =
        is_inherited() ? Status::inherited : session_.replacement.set_ring(session_.pool, buffers);
    pins_.locator.most_usage = session_.replacement.most_usage();
    return status;
  }
  Status set_hooks(const PoolHooks& hooks) noexcept {
    return is_inherited() ? Status::inherited : session_.hooks.set(hooks);
  }

  // For what is built on a client: streams, resizing and the model checker.
  BUFMAP_INLINE Session<Design>& session() noexcept { return session_; }
  Reads<Design>& reads() noexcept { return reads_; }
  Placement<Design>& placement() noexcept { return placement_; }
  Evictor<Design>& evictor() noexcept { return evictor_; }
  ReadAhead<Design>& read_ahead() noexcept { return read_ahead_; }
  Status get_after_read_ahead(const Tag& tag, LockMode mode, Pin& pin) noexcept;

 private:
  template <LockMode kMode>
  Status get_in_large_pool(const Tag& tag, Pin& pin) noexcept;
  template <LockMode kMode>
  Status get_in(const Tag& tag, BufferId buffer, Pin& pin) noexcept;
  template <LockMode kMode, Attempt kAttempt>
  Status get_by_detour(const Tag& tag, PinName name, Pin& pin) noexcept;
  template <LockMode kMode>
  Status get_anywhere(const Tag& tag, Pin& pin) noexcept;
  Status lock_or_release(Pin& pin) noexcept;
  Status try_hit(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  template <LockMode kMode, Contents kContents = Contents::wanted>
  Status fetch(const Tag& tag, Pin& pin) noexcept;
  Status get_mapped(BufferId buffer, const Tag& tag, LockMode mode, Pin& pin) noexcept;
  [[gnu::noinline]] void release_slowly(Pin& pin) noexcept { pins_.release(pin); }
  void pin_hits(std::span<const Tag> tags, std::span<Pin> pins) noexcept;

  // Each part can call only those above it.
  Session<Design> session_;
  Pins<Design> pins_{session_};
  Locks<Design> locks_{session_, pins_};
  Frames<Design> frames_{session_};
  Placement<Design> placement_{session_, frames_, pins_.locator};
  Views<Design> views_{session_, pins_, locks_, placement_};
  Reads<Design> reads_{session_, frames_};
  Finder<Design> finder_{session_, reads_};
  Writer<Design> writer_{session_, finder_};
  Cleaner<Design> cleaner_{session_, writer_};
  Evictor<Design> evictor_{session_, frames_, reads_, writer_, cleaner_, placement_};
  Loader<Design> loader_{session_, pins_, frames_, evictor_};
  ReadAhead<Design> read_ahead_{session_, frames_, reads_, evictor_};
  ForkEnds fork_ends_;
};

// A hit is one straight path for each mode. Whatever else happens is a tail call.
template <class Design>
template <LockMode kMode>
BUFMAP_INLINE Status Client<Design>::get(const Tag& tag, Pin& pin) noexcept {
  BufferId buffer = BUFMAP_NONE;
  if constexpr (!Design::kHasHints) {
    return locator().is_quick() && session_.pool.has(buffer = session_.lookup(tag))
               ? get_in<kMode>(tag, buffer, pin)
               : fetch<kMode>(tag, pin);
  }
  if (!locator().is_quick_and_small()) {
    return get_in_large_pool<kMode>(tag, pin);
  }
  return locator().guess_in_small_pool(tag, buffer) ? get_in<kMode>(tag, buffer, pin)
                                                    : fetch<kMode>(tag, pin);
}

template <class Design>
template <LockMode kMode>
[[gnu::noinline]] Status Client<Design>::get_in_large_pool(const Tag& tag, Pin& pin) noexcept {
  BufferId buffer = BUFMAP_NONE;
  return locator().is_quick() && locator().guess_in_large_pool(tag, buffer)
             ? get_in<kMode>(tag, buffer, pin)
             : fetch<kMode>(tag, pin);
}

template <class Design>
template <LockMode kMode>
BUFMAP_INLINE Status Client<Design>::get_in(const Tag& tag, BufferId buffer, Pin& pin) noexcept {
  if (kDebugChecks && kMode != LockMode::none && pins_.descriptor(buffer).holds(tag)) {
    locks_.will_wait_for_lock(buffer);
  }
  const Attempt attempt = pins_.template try_pin_quickly<kMode>(buffer, tag, pin);
  if (attempt == Attempt::pinned) [[likely]] {
    return Status::ok;
  }
  if (attempt == Attempt::seat_taken) {
    return get_by_detour<kMode, Attempt::seat_taken>(tag, name_of(pin), pin);
  }
  return attempt == Attempt::slot_taken
             ? get_by_detour<kMode, Attempt::slot_taken>(tag, name_of(pin), pin)
             : get_anywhere<kMode>(tag, pin);
}

// The pin's name comes in a register, since everything else waits for it.
template <class Design>
template <LockMode kMode, Attempt kAttempt>
[[gnu::noinline]] Status Client<Design>::get_by_detour(const Tag& tag, PinName name,
                                                       Pin& pin) noexcept {
  if (pins_.try_detour(kAttempt, tag, name, kMode, pin)) [[likely]] {
    return kMode == LockMode::exclusive ? lock_or_release(pin) : Status::ok;
  }
  return get_anywhere<kMode>(tag, pin);
}

// For a get that every quick way has failed.
template <class Design>
template <LockMode kMode>
[[gnu::noinline]] Status Client<Design>::get_anywhere(const Tag& tag, Pin& pin) noexcept {
  const BufferId buffer = pins_.back_out(pin);
  Status status = pins_.may_pin();
  if (status == Status::ok) {
    status = try_hit(buffer, Key::load(tag), kMode, pin);
  }
  return status != kLookAgain ? status : fetch<kMode>(tag, pin);
}

template <class Design>
[[gnu::noinline]] Status Client<Design>::lock_or_release(Pin& pin) noexcept {
  const Status status = locks_.lock(pin, LockMode::exclusive);
  if (status != Status::ok) {
    release_slowly(pin);
  }
  return status;
}

// `buffer` may be any number. It waits for the lock.
template <class Design>
BUFMAP_INLINE Status Client<Design>::try_hit(BufferId buffer, const Key& key, LockMode mode,
                                             Pin& pin) noexcept {
  const Status status =
      session_.pool.has(buffer) ? locks_.pin_and_lock(buffer, key, mode, pin) : kLookAgain;
  if (status == Status::ok) {
    locator().count_hit(session_.pool.descriptor(buffer));
  }
  return status;
}

// All that a guess could not do, by the exact lookup. A miss is one straight path too.
template <class Design>
template <LockMode kMode, Contents kContents>
[[gnu::noinline, gnu::flatten]] Status Client<Design>::fetch(const Tag& tag, Pin& pin) noexcept {
  pin = {};
  Status status = pins_.may_pin();
  if (status != Status::ok) [[unlikely]] {
    return status;
  }
  for (;; session_.record.retries.add()) {
    const Key key = Key::load(tag);
    const std::uint64_t hash = session_.pool.hash(key);
    session_.pool.prefetch_bucket(hash);  // If the lookup shared it, an insert would wait again.
    const BufferId buffer = session_.map.lookup(key, hash);
    status = buffer < 0 ? loader_.try_load(tag, hash, kMode, pin, kContents)
                        : get_mapped(buffer, tag, kMode, pin);
    if (status != kLookAgain) [[likely]] {
      return status;
    }
  }
}

template <class Design>
[[gnu::noinline]] Status Client<Design>::get_mapped(BufferId buffer, const Tag& tag, LockMode mode,
                                                    Pin& pin) noexcept {
  if (!session_.pool.has(buffer)) {
    return Status::corrupt;
  }
  const Key key = Key::load(tag);
  if constexpr (Design::kHasHints) {
    prefetch_for_read(session_.pool.page(buffer));
    buffer = placement_.note_lookup(buffer, key);
  }
  Status status = try_hit(buffer, key, mode, pin);
  if (status == kLookAgain && (status = finder_.await_pinnable(buffer, key)) == Status::ok) {
    return kLookAgain;
  }
  return status;
}

template <class Design>
Status Client<Design>::get(const Tag& tag, LockMode mode, Pin& pin) noexcept {
  return with_mode(mode, [&]<LockMode kMode> { return get<kMode>(tag, pin); });
}

template <class Design>
Status Client<Design>::get_recent(const Tag& tag, BufferId buffer, LockMode mode,
                                  Pin& pin) noexcept {
  if (!locator().is_quick() || !session_.pool.has(buffer) ||
      !session_.pool.descriptor(buffer).holds(tag)) [[unlikely]] {
    return get(tag, mode, pin);
  }
  return with_mode(mode, [&]<LockMode kMode> { return get_in<kMode>(tag, buffer, pin); });
}

template <class Design>
Status Client<Design>::get_batch(std::span<const Tag> tags, std::span<Pin> pins) noexcept {
  BUFMAP_ASSERT(tags.size() == pins.size());
  Status status = pins_.may_pin(pins.size());
  std::ranges::fill(pins, Pin{});
  // Hits come first, so that a miss cannot evict a later page of the batch.
  for (std::size_t done = 0; done < pins.size() && status == Status::ok; done += kBatch) {
    const std::size_t count = std::min(kBatch, pins.size() - done);
    pin_hits(tags.subspan(done, count), pins.subspan(done, count));
  }
  for (std::size_t i = 0; i < pins.size() && status == Status::ok; ++i) {
    if (pins[i].data == nullptr) {
      status = fetch<LockMode::none>(tags[i], pins[i]);
    }
  }
  if (status != Status::ok) {
    std::ranges::for_each(pins, [this](Pin& pin) { release(pin); });
  }
  return status;
}

// Pins those of a batch that it can without a wait. Each pass asks for the lines of the next.
template <class Design>
void Client<Design>::pin_hits(std::span<const Tag> tags, std::span<Pin> pins) noexcept {
  const Hints& hints = pins_.locator.hints;
  Position positions[kBatch];
  for (std::size_t i = 0; i < tags.size(); ++i) {
    prefetch_in_bulk(&hints.set_of(positions[i] = Position(tags[i])));
  }
  BufferId buffers[kBatch];
  for (std::size_t i = 0; i < tags.size(); ++i) {
    if (!hints.find(positions[i], buffers[i])) {
      buffers[i] = session_.lookup(tags[i]);
    }
    if (session_.pool.has(buffers[i])) {
      prefetch_in_bulk(&session_.pool.descriptor(buffers[i]));
      prefetch_in_bulk(session_.pool.page(buffers[i]));
    }
  }
  for (std::size_t i = 0; i < tags.size(); ++i) {
    if (!session_.pool.has(buffers[i])) {
      continue;
    }
    if (locator().is_quick()) {
      Pin& pin = pins[i];
      const Attempt attempt =
          pins_.template try_pin_quickly<LockMode::none>(buffers[i], tags[i], pin);
      if (attempt == Attempt::pinned ||
          pins_.try_detour(attempt, tags[i], name_of(pin), LockMode::none, pin)) {
        continue;
      }
      pins_.back_out(pin);
    }
    if (pins_.try_pin(buffers[i], Key::load(tags[i]), LockMode::none, pins[i]) == Status::ok) {
      pins_.locator.count_hit(session_.pool.descriptor(buffers[i]));
    }
  }
}

template <class Design>
BUFMAP_INLINE Status Client<Design>::check_range(const Tag& first, std::size_t count) noexcept {
  if (const Status status = may_pin(count); status != Status::ok) {
    return status;
  }
  if (!are_blocks(first, count)) {
    return Status::bad_range;
  }
  return count > static_cast<std::size_t>(session_.pool.active()) ? Status::all_pinned : Status::ok;
}

template <class Design>
Status Client<Design>::get_range(Tag first, std::span<Pin> pins) noexcept {
  Status status = check_range(first, pins.size());
  std::ranges::fill(pins, Pin{});
  for (std::size_t done = 0; done < pins.size() && status == Status::ok; done += kBatch) {
    const std::size_t count = std::min(kBatch, pins.size() - done);
    Tag tags[kBatch];
    for (std::size_t i = 0; i < count; ++i, ++first.block) {
      tags[i] = first;
    }
    status = get_batch({tags, count}, pins.subspan(done, count));
  }
  if (status != Status::ok) {
    std::ranges::for_each(pins, [this](Pin& pin) { release(pin); });
  }
  return status;
}

template <class Design>
BUFMAP_INLINE Status Client<Design>::extend(const Tag& fork, std::span<Pin> pins) noexcept {
  const Status status = check_range({}, pins.size());
  std::ranges::fill(pins, Pin{});
  if (status != Status::ok || pins.empty()) {
    return status;
  }
  return Extender(session_, pins_, frames_, finder_, evictor_, loader_, fork_ends_)
      .extend(fork, pins);
}

template <class Design>
Status Client<Design>::get_zeroed(const Tag& tag, Pin& pin) noexcept {
  const Status status = fetch<LockMode::exclusive, Contents::unwanted>(tag, pin);
  if (status == Status::ok) {
    pins_.mark_dirty(pin);
    os::note_write(pin.data, session_.pool.config.page_size);
    std::memset(pin.data, 0, session_.pool.config.page_size);
    session_.pool.clear_host_bytes(pin.buffer);
  }
  return status;
}

template <class Design>
Status Client<Design>::try_get(const Tag& tag, Pin& pin) noexcept {
  if (const Status status = pins_.may_pin(); status != Status::ok) {
    return status;
  }
  reads_.complete_ended();
  const Status status = try_hit(session_.lookup(tag), Key::of(tag), LockMode::none, pin);
  return status != kLookAgain ? status : Status::not_cached;
}

// As get(), for a page that ReadAhead has counted as a miss, so that it is not also counted as a
// hit. The caller has checked may_pin().
template <class Design>
Status Client<Design>::get_after_read_ahead(const Tag& tag, LockMode mode, Pin& pin) noexcept {
  reads_.complete_reads_of(tag);
  const BufferId buffer = session_.lookup(tag);
  const Status status =
      session_.pool.has(buffer) ? locks_.pin_and_lock(buffer, Key::of(tag), mode, pin) : kLookAgain;
  if (status == Status::ok) {
    pins_.locator.count_use(session_.pool.descriptor(buffer));
  }
  return status != kLookAgain ? status : get(tag, mode, pin);
}

template <class Design>
Result<Checkpoint<Design>> Client<Design>::begin_checkpoint(const std::optional<Range>& range,
                                                            Sync sync) noexcept {
  Checkpoint<Design> checkpoint(session_, locks_, finder_, writer_);
  const Status status = checkpoint.begin(range, sync);
  return status == Status::ok ? Result<Checkpoint<Design>>(std::move(checkpoint)) : status;
}

template <class Design>
Status Client<Design>::flush(const std::optional<Range>& range, Sync sync) noexcept {
  if (const Status status = locks_.may_wait_for_pages(); status != Status::ok) {
    return status;
  }
  auto checkpoint = begin_checkpoint(range, sync);
  Status status = checkpoint.status();
  while (status == Status::ok && checkpoint->remaining() != 0) {
    status = checkpoint->step(SIZE_MAX);
  }
  return status;
}

}  // namespace bufmap::detail::pool
