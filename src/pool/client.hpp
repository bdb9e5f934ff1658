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
#include "pool/views.hpp"

namespace bufmap::detail::pool {

inline constexpr std::size_t kBatch = 64;  // How many tags' cache misses overlap.

template <class Design>
class Client {
 public:
  using Pool = Shared<Design>;

  // A client's parts refer to one another, so it is built in place from the result.
  static Result<Session<Design>> attach(const Pool& pool, const Storage& storage) noexcept {
    return Session<Design>::attach(pool, storage);
  }
  explicit Client(Session<Design>&& session) noexcept : session_(std::move(session)) {}
  ~Client() { session_.lifeline.cut(); }

  BUFMAP_INLINE bool is_inherited() const noexcept { return session_.is_inherited(); }
  BUFMAP_INLINE std::size_t page_size() const noexcept { return session_.pool.config.page_size; }
  Status may_pin(std::size_t count) noexcept { return pins_.may_pin(count); }
  Status check_range(const Tag& first, std::size_t count) noexcept {
    return pins_.check_range(first, count);
  }

  // These set their pins only on success.
  template <LockMode kMode>
  Status get(const Tag& tag, Pin& pin) noexcept;
  BUFMAP_INLINE Status get(const Tag& tag, LockMode mode, Pin& pin) noexcept {
    if (mode == LockMode::shared) {
      return get<LockMode::shared>(tag, pin);
    }
    return mode == LockMode::none ? get<LockMode::none>(tag, pin)
                                  : get<LockMode::exclusive>(tag, pin);
  }
  Status get_recent(const Tag& tag, BufferId buffer, LockMode mode, Pin& pin) noexcept;
  Status get_batch(std::span<const Tag> tags, std::span<Pin> pins) noexcept;
  Status get_range(Tag first, std::span<Pin> pins) noexcept;
  Status get_zeroed(const Tag& tag, Pin& pin) noexcept;
  Status try_get(const Tag& tag, Pin& pin) noexcept;
  Status extend(const Tag& fork, std::span<Pin> pins) noexcept {
    return Extender(session_, pins_, frames_, finder_, evictor_, loader_).extend(fork, pins);
  }

  Tag tag(const Pin& pin) const noexcept {
    return session_.pool.descriptor(pin.buffer).key().tag();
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
  BUFMAP_INLINE void mark_dirty(const Pin& pin) noexcept { pins_.mark_dirty(pin); }
  void set_log_position(const Pin& pin, std::uint64_t position) noexcept {
    pins_.set_log_position(pin, position);
  }
  BUFMAP_INLINE void release(Pin& pin) noexcept { pins_.release(pin); }

  BUFMAP_INLINE Status view(const Tag& tag, View& view) noexcept { return views_.view(tag, view); }
  BUFMAP_INLINE Status read(const View& view, std::size_t offset,
                            std::span<std::byte> bytes) const noexcept {
    return views_.read(view, offset, bytes);
  }

  Status prefetch(const Tag& first, std::size_t count) noexcept {
    return read_ahead_.prefetch(first, count);
  }
  Status clean(std::size_t budget, std::size_t& written) noexcept {
    return writer_.clean(budget, written);
  }
  Result<Checkpoint<Design>> begin_checkpoint(const std::optional<Range>& range = {}) noexcept;
  Status flush(const std::optional<Range>& range = {}) noexcept;
  Result<std::uint64_t> oldest_log_position() noexcept {
    const Status status = pins_.may_wait_for_pages();
    return status == Status::ok ? writer_.oldest_log_position() : status;
  }
  Result<std::uint32_t> size(const Tag& fork) noexcept {
    return is_inherited() ? Status::inherited : session_.storage.size(fork);
  }
  Status drop(const Range& range) noexcept {
    return Dropper(session_, pins_, frames_, finder_).drop(range);
  }

  Status set_ring(std::size_t buffers) noexcept {
    return is_inherited() ? Status::inherited
                          : session_.replacement.set_ring(session_.pool, buffers);
  }
  Status set_hooks(const PoolHooks& hooks) noexcept {
    return is_inherited() ? Status::inherited : session_.hooks.set(hooks);
  }

  // For what is built on a client: streams, resizing and the model checker.
  BUFMAP_INLINE Session<Design>& session() noexcept { return session_; }
  Reads<Design>& reads() noexcept { return reads_; }
  Evictor<Design>& evictor() noexcept { return evictor_; }
  ReadAhead<Design>& read_ahead() noexcept { return read_ahead_; }
  Status get_after_read_ahead(const Tag& tag, LockMode mode, Pin& pin) noexcept;

 private:
  bool try_pin_seen(BufferId buffer, Word seen, const Key& key, LockMode mode, Pin& pin) noexcept;
  bool try_pin(BufferId buffer, const Key& key, LockMode mode, Pin& pin) noexcept;
  Status fetch(const Tag& tag, LockMode mode, Pin& pin,
               Contents contents = Contents::wanted) noexcept;

  // Each part can call only those above it.
  Session<Design> session_;
  Pins<Design> pins_{session_};
  Locks<Design> locks_{session_, pins_};
  Frames<Design> frames_{session_};
  Placement<Design> placement_{session_, frames_};
  Views<Design> views_{session_, placement_};
  Reads<Design> reads_{session_, frames_};
  Finder<Design> finder_{session_, reads_};
  Writer<Design> writer_{session_, finder_};
  Evictor<Design> evictor_{session_, frames_, reads_, writer_, placement_};
  Loader<Design> loader_{session_, pins_, frames_, evictor_};
  ReadAhead<Design> read_ahead_{session_, frames_, reads_, evictor_};
};

// Each mode has a function of its own, in which a hit is one straight path.
template <class Design>
template <LockMode kMode>
[[gnu::noinline]] Status Client<Design>::get(const Tag& tag, Pin& pin) noexcept {
  if (const Status status = pins_.may_pin(); status != Status::ok) [[unlikely]] {
    return status;
  }
  const Key key = Key::of(tag);
  BufferId buffer = BUFMAP_NONE;
  Word seen = 0;
  if (!placement_.guess(tag, key, buffer, seen) || !try_pin_seen(buffer, seen, key, kMode, pin))
      [[unlikely]] {
    return fetch(tag, kMode, pin);
  }
  return lock_mode(pin) == kMode ? Status::ok : locks_.lock_or_release(pin, kMode);
}

// `buffer` may be any number. The lock is taken too, if it is free.
template <class Design>
BUFMAP_INLINE bool Client<Design>::try_pin(BufferId buffer, const Key& key, LockMode mode,
                                           Pin& pin) noexcept {
  const Pool& pool = session_.pool;
  if (!pool.has(buffer)) [[unlikely]] {
    return false;
  }
  prefetch_for_read(pool.page(buffer));  // Its header's miss overlaps the descriptor's.
  Word seen = 0;
  return pool.descriptor(buffer).is_open_with(key, seen) &&
         try_pin_seen(buffer, seen, key, mode, pin);
}

// The same, for a buffer that was just seen to hold `key`, in the state `seen`.
template <class Design>
BUFMAP_INLINE bool Client<Design>::try_pin_seen(BufferId buffer, Word seen, const Key& key,
                                                LockMode mode, Pin& pin) noexcept {
  const Pool& pool = session_.pool;
  if (admits_hot_pin(seen) && mode != LockMode::exclusive &&
      pins_.try_pin_in_slot(buffer, key, mode, pin)) {
    return true;
  }
  if (placement_.may_move(pool.descriptor(buffer), seen)) [[unlikely]] {
    buffer = placement_.try_move_home(buffer, key);
    if (!pool.descriptor(buffer).is_open_with(key, seen)) {
      return false;
    }
  }
  return pins_.try_count_pin(buffer, seen, key, mode, pin);
}

// All that a hint could not do, by the exact lookup.
template <class Design>
[[gnu::noinline]] Status Client<Design>::fetch(const Tag& tag, LockMode mode, Pin& pin,
                                               Contents contents) noexcept {
  const Key key = Key::of(tag);
  for (;; session_.record.retries.add()) {
    const BufferId buffer = session_.lookup(tag);
    Result<bool> pinned = false;
    if (buffer < 0) {
      pinned = loader_.try_load(tag, mode, pin, contents);
    } else if (try_pin(buffer, key, mode, pin)) {
      pinned = true;
    } else if (const Status status = finder_.await_pinnable(buffer, key); status != Status::ok) {
      return status;
    }
    if (!pinned.ok()) {
      return pinned.status();
    }
    if (*pinned) {
      return lock_mode(pin) == mode ? Status::ok : locks_.lock_or_release(pin, mode);
    }
  }
}

template <class Design>
Status Client<Design>::get_recent(const Tag& tag, BufferId buffer, LockMode mode,
                                  Pin& pin) noexcept {
  if (pins_.may_pin() != Status::ok || !try_pin(buffer, Key::of(tag), mode, pin)) [[unlikely]] {
    return get(tag, mode, pin);
  }
  return lock_mode(pin) == mode ? Status::ok : locks_.lock_or_release(pin, mode);
}

template <class Design>
Status Client<Design>::get_batch(std::span<const Tag> tags, std::span<Pin> pins) noexcept {
  BUFMAP_ASSERT(tags.size() == pins.size());
  Status status = pins_.may_pin(pins.size());
  std::ranges::fill(pins, Pin{});
  // Hits come first, so that a miss cannot evict a later page of the batch.
  for (std::size_t done = 0; done < pins.size() && status == Status::ok; done += kBatch) {
    const std::size_t count = std::min(kBatch, pins.size() - done);
    BufferId buffers[kBatch];
    status = session_.map.lookup_hint_batch(tags.subspan(done, count), {buffers, count});
    for (const BufferId buffer : std::span(buffers, count)) {
      if (session_.pool.has(buffer)) {
        prefetch_in_bulk(&session_.pool.descriptor(buffer));
        prefetch_in_bulk(session_.pool.page(buffer));
      }
    }
    for (std::size_t i = 0; i < count; ++i) {
      try_pin(buffers[i], Key::of(tags[done + i]), LockMode::none, pins[done + i]);
    }
  }
  for (std::size_t i = 0; i < pins.size() && status == Status::ok; ++i) {
    if (pins[i].data == nullptr) {
      status = fetch(tags[i], LockMode::none, pins[i]);
    }
  }
  if (status != Status::ok) {
    std::ranges::for_each(pins, [this](Pin& pin) { pins_.release(pin); });
  }
  return status;
}

template <class Design>
Status Client<Design>::get_range(Tag first, std::span<Pin> pins) noexcept {
  Status status = pins_.check_range(first, pins.size());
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
    std::ranges::for_each(pins, [this](Pin& pin) { pins_.release(pin); });
  }
  return status;
}

template <class Design>
Status Client<Design>::get_zeroed(const Tag& tag, Pin& pin) noexcept {
  Status status = pins_.may_pin();
  if (status == Status::ok) {
    status = fetch(tag, LockMode::exclusive, pin, Contents::unwanted);
  }
  if (status == Status::ok) {
    pins_.mark_dirty(pin);
    os::note_write(pin.data, session_.pool.config.page_size);
    std::memset(pin.data, 0, session_.pool.config.page_size);
  }
  return status;
}

template <class Design>
Status Client<Design>::try_get(const Tag& tag, Pin& pin) noexcept {
  if (const Status status = pins_.may_pin(); status != Status::ok) {
    return status;
  }
  reads_.complete_ended();
  return try_pin(session_.lookup(tag), Key::of(tag), LockMode::none, pin) ? Status::ok
                                                                          : Status::not_cached;
}

// As get(), for a page that ReadAhead has counted as a miss, so that it is not also counted as a
// hit. The caller has checked may_pin().
template <class Design>
Status Client<Design>::get_after_read_ahead(const Tag& tag, LockMode mode, Pin& pin) noexcept {
  const Key key = Key::of(tag);
  reads_.complete_reads_of(tag);
  if (const BufferId buffer = session_.lookup(tag); session_.pool.has(buffer)) {
    Descriptor& descriptor = session_.pool.descriptor(buffer);
    session_.record.will_hold();
    Word seen = descriptor.state();
    if ((seen & (kValid | kBarsPins | kPinsFull)) == kValid && descriptor.holds(key) &&
        descriptor.replace(seen, session_.replacement.on_hit(seen) + kPin)) {
      if (descriptor.holds(key)) {
        pins_.took_pin(pin, buffer, LockMode::none);
        return mode == LockMode::none ? Status::ok : locks_.lock_or_release(pin, mode);
      }
      descriptor.leave(kPin);
    }
    session_.record.let_go();
  }
  return get(tag, mode, pin);
}

template <class Design>
Result<Checkpoint<Design>> Client<Design>::begin_checkpoint(
    const std::optional<Range>& range) noexcept {
  Checkpoint<Design> checkpoint(session_, pins_, finder_, writer_);
  const Status status = checkpoint.begin(range);
  return status == Status::ok ? Result<Checkpoint<Design>>(std::move(checkpoint)) : status;
}

template <class Design>
Status Client<Design>::flush(const std::optional<Range>& range) noexcept {
  if (const Status status = pins_.may_wait_for_pages(); status != Status::ok) {
    return status;
  }
  auto checkpoint = begin_checkpoint(range);
  return checkpoint ? checkpoint->step(checkpoint->remaining()) : checkpoint.status();
}

}  // namespace bufmap::detail::pool
