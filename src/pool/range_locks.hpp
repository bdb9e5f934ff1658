// Locks on ranges of pages. An extension locks its fork, and a drop locks what it drops. They are
// held during I/O, so they are exact: no client waits for one on another fork.
//
// Each client has one request, and those in use form a queue under a mutex that is never held
// during I/O. A request is granted once no earlier one shares a fork with it. A waiter sleeps on
// the last that does, so a release wakes only its successors, and nobody starves.
//
// A granted drop also bars its pages from being loaded. A loader maps its page, fences, and checks
// the barrier. The dropper raises the barrier, fences, and looks for pages. So the loader backs
// off, or the dropper finds the page. One word has a bit for each barred relation's hash, so that
// other loaders seldom take the mutex. An extension bars its new blocks in the same way, but only
// once a loader has got in its way.
#pragma once

#include <bufmap/detail/os/fatal.hpp>

#include <cstdint>
#include <optional>
#include <utility>

#include "os/wait.hpp"
#include "pool/io_state.hpp"
#include "pool/session.hpp"

namespace bufmap::detail::pool {

enum class RangeUse { extension, drop };

// One client's view. A wait fails if a client has died with holds.
template <class Design>
class RangeLocks {
 public:
  explicit RangeLocks(Session<Design>& session) noexcept
      : session_(session),
        queue_(session.pool.control->io.ranges),
        self_(session.slot.index() + 1) {}

  // Returns `Status work()`, which it calls under the lock. A range of blocks runs to the end of
  // its fork.
  template <class Work>
  Status with_lock(const Range& range, RangeUse use, Work work) noexcept {
    if (request(self_).state != State::idle) {
      return Status::client_died;  // A dead client's hold on the mutex left it in the queue.
    }
    const Result<bool> is_first = enqueue(range);
    if (!is_first.ok()) {
      return is_first.status();
    }
    Status status = *is_first ? Status::ok : await_turn();
    if (status == Status::ok && use == RangeUse::drop) {
      status = bar(range);
    }
    if (status == Status::ok) {
      status = work();
    }
    dequeue();
    return status;
  }

  // Under the lock. Until its release, no other client loads a page of `range`, which must share a
  // fork with no more requests than the locked range does.
  [[gnu::noinline]] Status bar(const Range& range) noexcept {
    const Status status = lock_mutex();
    if (status == Status::ok) {
      describe(range, State::dropping);
      update_barrier();
      queue_.mutex.unlock();
      fence(seq_cst);  // Pairs with the fence in admit().
    }
    return status;
  }

  // For a loader that has mapped `tag`. After kLookAgain, it unmaps that and calls await_drop().
  BUFMAP_INLINE static Status admit(Session<Design>& session, const Tag& tag) noexcept {
    fence_after_modify();  // The insert was one. Pairs with the fence in bar().
    // Pairs with the release in update_barrier().
    const std::uint64_t bits = session.pool.control->io.ranges.barred.load(acquire);
    return bits == 0 ? Status::ok : admit_beside_drops(session, bits, tag);
  }

  // Returns once no drop bars `tag`.
  [[gnu::noinline]] Status await_drop(const Tag& tag) const noexcept {
    if ((queue_.barred.load(relaxed) & barrier_bit(tag)) == 0) {
      return Status::ok;
    }
    return await_while([&] { return dropper_of(tag); });
  }

 private:
  using State = RangeRequest::State;

  static std::uint64_t barrier_bit(const Tag& tag) noexcept {
    return std::uint64_t{1} << (Position::of_relation(tag) >> 26);
  }
  [[gnu::noinline]] static Status admit_beside_drops(Session<Design>& session, std::uint64_t bits,
                                                     const Tag& tag) noexcept {
    if ((bits & barrier_bit(tag)) == 0) {
      return Status::ok;
    }
    const RangeLocks locks(session);
    if (const Status status = locks.lock_mutex(); status != Status::ok) {
      return status;
    }
    const bool barred = locks.dropper_of(tag) != nullptr;
    locks.queue_.mutex.unlock();
    return barred ? kLookAgain : Status::ok;
  }
  static bool share_a_fork(const RangeRequest& a, const RangeRequest& b) noexcept {
    const auto covers = [](const RangeRequest& wide, Tag tag) {
      tag.block = ~std::uint32_t{0};
      return wide.range().contains(tag);
    };
    return covers(a, b.first) || covers(b, a.first);
  }

  RangeRequest& request(std::uint32_t link) const noexcept {
    return session_.pool.records[link - 1].range_request;
  }
  Status lock_mutex() const noexcept { return session_.await_lock(queue_.mutex); }

  // The link that has the value `target`.
  std::uint32_t& link_to(std::uint32_t target) const noexcept {
    std::uint32_t* link = &queue_.head;
    while (*link != target) {
      BUFMAP_ASSERT(*link != 0);
      link = &request(*link).next;
    }
    return *link;
  }

  void describe(const Range& range, State state) const noexcept {
    RangeRequest& mine = request(self_);
    mine.first = range.fields().first;
    mine.scope = static_cast<std::uint8_t>(range.fields().scope);
    mine.state = state;
  }

  // Returns whether the queue was empty.
  Result<bool> enqueue(const Range& range) noexcept {
    if (const Status status = lock_mutex(); status != Status::ok) {
      return status;
    }
    const bool is_first = queue_.head == 0;
    describe(range, State::queued);
    request(self_).next = 0;
    link_to(0) = self_;
    queue_.mutex.unlock();
    return is_first;
  }

  [[gnu::noinline]] Status await_turn() noexcept {
    return await_while([&] {
      RangeRequest* last = nullptr;
      for (std::uint32_t link = queue_.head; link != self_; link = request(link).next) {
        last = share_a_fork(request(link), request(self_)) ? &request(link) : last;
      }
      return last;
    });
  }

  void dequeue() noexcept {
    if (lock_mutex() != Status::ok) {
      return;
    }
    RangeRequest& mine = request(self_);
    link_to(self_) = mine.next;
    if (std::exchange(mine.state, State::idle) == State::dropping) {
      update_barrier();
    }
    const bool awaited = std::exchange(mine.awaited, false);
    mine.releases.store(mine.releases.load(relaxed) + 1, relaxed);
    queue_.mutex.unlock();
    if (awaited) {
      os::futex_wake(&mine.releases, kAllSleepers, kAnyWaiter);
    }
  }

  // Calls `RangeRequest* obstacle()` under the mutex, and waits for that request's release, until
  // the result is null.
  template <class Obstacle>
  Status await_while(Obstacle obstacle) const noexcept {
    Status status = Status::ok;
    while (status == Status::ok && (status = lock_mutex()) == Status::ok) {
      RangeRequest* other = obstacle();
      if (other == nullptr) {
        queue_.mutex.unlock();
        break;
      }
      other->awaited = true;
      const std::uint32_t seen = other->releases.load(relaxed);
      queue_.mutex.unlock();
      const auto released = [&] { return other->releases.load(relaxed) != seen; };
      const auto announce = [&] { return std::optional(seen); };
      status = session_.wait(kNever, [&](Instant until) {
        while (!released() && spin_then_sleep(&other->releases, until, released, announce)) {
        }
        return released();
      });
    }
    return status;
  }

  RangeRequest* dropper_of(const Tag& tag) const noexcept {
    for (std::uint32_t link = queue_.head; link != 0; link = request(link).next) {
      if (link != self_ && request(link).state == State::dropping &&
          request(link).range().contains(tag)) {
        return &request(link);
      }
    }
    return nullptr;
  }

  void update_barrier() noexcept {
    std::uint64_t barred = 0;
    for (std::uint32_t link = queue_.head; link != 0; link = request(link).next) {
      if (const RangeRequest& other = request(link); other.state == State::dropping) {
        barred |=
            other.scope == BUFMAP_SCOPE_DATABASE ? ~std::uint64_t{0} : barrier_bit(other.first);
      }
    }
    queue_.barred.store(barred, release);
  }

  Session<Design>& session_;
  RangeQueue& queue_;
  std::uint32_t self_;  // This client's link.
};

}  // namespace bufmap::detail::pool
