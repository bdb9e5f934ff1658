/// @file
/// The reader-writer lock whose readers share no cache line. See docs/lwlock.md.
#pragma once

#include <bufmap/c/scalable_lwlock.h>
#include <bufmap/detail/os/client_slots.hpp>
#include <bufmap/detail/os/deadline.hpp>
#include <bufmap/detail/sync/annotations.hpp>
#include <bufmap/detail/sync/biased_lock.hpp>
#include <bufmap/detail/sync/holds.hpp>
#include <bufmap/memory.hpp>
#include <bufmap/status.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace bufmap {

/// A handle to a lock in the caller's memory, for the few locks that every client reads all the
/// time. It takes 128 bytes for each client, and is locked through a Client. Copies refer to the
/// same lock, and any thread may use them.
class ScalableLWLock {
 public:
  class Client;

  static constexpr std::size_t kMaxClients = BUFMAP_SCALABLE_LWLOCK_MAX_CLIENTS;

  struct Config {
    std::size_t max_clients = 0;  ///< The most clients that are attached at once.

    friend bool operator==(const Config&, const Config&) = default;
  };

  BUFMAP_API static Result<std::size_t> bytes(const Config& config) noexcept;
  BUFMAP_API static Result<ScalableLWLock> create(Memory memory, const Config& config) noexcept;
  BUFMAP_API static Result<ScalableLWLock> open(Memory memory) noexcept;

  Config config() const noexcept { return {clients_.count()}; }

  /// Takes a client slot. When none is free it first recovers those of dead processes.
  BUFMAP_API Result<Client> attach() const noexcept;

  /// Frees the slots of dead processes and ends their shared holds, as one who has waited long does
  /// by itself. Returns how many there were.
  BUFMAP_API std::size_t recover() const noexcept;

 private:
  ScalableLWLock(Memory memory, const Config& config) noexcept;

  detail::BiasedLock* lock_;
  detail::ClientSlots clients_;
};

/// An attachment to a lock. One thread uses it at a time, in the process that attached. It meets
/// the standard's SharedTimedMutex requirements, and starves nobody.
///
/// It has at most one hold. Taking a second, or releasing one that it lacks, aborts in every build.
/// A dead reader is recovered, but if a writer dies the lock stays held. In a forked child, a
/// release leaves the parent's hold alone, and taking the lock aborts.
class BUFMAP_ANALYSIS(capability("mutex")) ScalableLWLock::Client {
 public:
  Client(Client&& other) noexcept
      : state_(std::exchange(other.state_, {})), slot_(std::move(other.slot_)) {}
  Client& operator=(Client other) noexcept {
    std::swap(state_, other.state_);
    std::swap(slot_, other.slot_);
    return *this;
  }
  /// Releases any hold and frees the line, unless this is a forked child's copy.
  BUFMAP_API ~Client();

  /// While writers are rare, these two write nothing but the client's own line.
  BUFMAP_INLINE void lock_shared() noexcept BUFMAP_ACQUIRES_SHARED() {
    take(LockMode::shared, detail::kNever);
  }
  BUFMAP_INLINE void unlock_shared() noexcept BUFMAP_RELEASES_SHARED() {
    give_up(LockMode::shared);
  }

  /// After a spell without writers, it reads every client's line.
  BUFMAP_INLINE void lock() noexcept BUFMAP_ACQUIRES() {
    take(LockMode::exclusive, detail::kNever);
  }
  BUFMAP_INLINE void unlock() noexcept BUFMAP_RELEASES() { give_up(LockMode::exclusive); }

  /// Turns an exclusive hold into a shared one, with no writer in between.
  BUFMAP_API void downgrade() noexcept BUFMAP_DOWNGRADES;

  /// The try and timed forms are those of LWLock.
  [[nodiscard]] bool try_lock_shared() noexcept BUFMAP_TRIES_SHARED {
    return take(LockMode::shared, detail::kAtOnce);
  }
  [[nodiscard]] bool try_lock() noexcept BUFMAP_TRIES {
    return take(LockMode::exclusive, detail::kAtOnce);
  }
  [[nodiscard]] bool try_lock_shared_for(std::chrono::duration<double, std::nano> timeout) noexcept
      BUFMAP_TRIES_SHARED {
    return try_lock_shared() || take(LockMode::shared, detail::deadline_after(timeout));
  }
  [[nodiscard]] bool try_lock_for(std::chrono::duration<double, std::nano> timeout) noexcept
      BUFMAP_TRIES {
    return take(LockMode::exclusive, detail::deadline_after(timeout));
  }
  template <class Clock, class Duration>
  [[nodiscard]] bool try_lock_shared_until(std::chrono::time_point<Clock, Duration> time)
      BUFMAP_TRIES_SHARED {
    return detail::try_until(time, [this](auto left) { return try_lock_shared_for(left); });
  }
  template <class Clock, class Duration>
  [[nodiscard]] bool try_lock_until(std::chrono::time_point<Clock, Duration> time) BUFMAP_TRIES {
    return detail::try_until(time, [this](auto left) { return try_lock_for(left); });
  }

  /// How this client holds the lock: PostgreSQL's LWLockHeldByMe.
  LockMode mode() const noexcept { return static_cast<LockMode>(state_.key & kModeBits); }

  /// Releases whatever hold there is, for error recovery.
  BUFMAP_API void release() noexcept;

 private:
  friend class ScalableLWLock;

  static constexpr std::uint64_t kModeBits = 3;
  static constexpr std::uint64_t kWatched = 4;  // By ThreadSanitizer or the debug checks.
  static_assert((kModeBits | kWatched) < detail::ProcessState::kGenerationStep);

  struct State {
    detail::BiasedLock* lock = nullptr;  // Null once moved from.
    detail::ReaderLine* line = nullptr;
    // The sum of the attacher's generation, the mode and any kWatched. One comparison thus rules
    // out misuse, a fork and a watcher, which are all left to the slow ways.
    std::uint64_t key = 0;
  };

  Client(const State& state, detail::ClientSlot slot) noexcept
      : state_(state), slot_(std::move(slot)) {}

  static std::uint64_t bits_of(LockMode mode) noexcept { return static_cast<std::uint64_t>(mode); }

  BUFMAP_INLINE bool take(LockMode wanted, detail::Instant deadline) noexcept {
    const std::uint64_t generation = slot_.origin().present_generation();
    if (state_.key != generation) [[unlikely]] {
      return take_slowly(wanted, deadline);
    }
    if (!enter(wanted, deadline)) {
      return false;
    }
    state_.key = generation + bits_of(wanted);
    return true;
  }
  BUFMAP_INLINE void give_up(LockMode held) noexcept {
    const std::uint64_t generation = slot_.origin().present_generation();
    if (state_.key - bits_of(held) != generation) [[unlikely]] {
      return give_up_slowly(held);
    }
    if (held == LockMode::shared) {
      state_.key = generation;
      leave(held);
    } else {  // The store would lengthen the hold.
      state_.lock->unlock_and_store(state_.key, generation);
    }
  }

  BUFMAP_INLINE bool enter(LockMode wanted, detail::Instant deadline) noexcept {
    const bool is_in = wanted == LockMode::shared ? state_.lock->lock_shared(*state_.line, deadline)
                                                  : state_.lock->lock(deadline);
    return is_in || deadline == detail::kNever;  // That lets the compiler drop the failure.
  }
  BUFMAP_INLINE void leave(LockMode held) noexcept {
    held == LockMode::shared ? state_.lock->unlock_shared(*state_.line) : state_.lock->unlock();
  }

  BUFMAP_API bool take_slowly(LockMode wanted, detail::Instant deadline) noexcept;
  BUFMAP_API void give_up_slowly(LockMode held) noexcept;
  // False in a forked child, which has nothing to release.
  bool end_hold(LockMode held) noexcept;

  State state_;
  detail::ClientSlot slot_;
};

}  // namespace bufmap
