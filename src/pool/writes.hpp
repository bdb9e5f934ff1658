// Writing pages, for evictors, cleaners and checkpoints alike.
//
// In one step a writer sets kWriting, clears kDirty, and sets kCopying, which is its shared content
// lock. It copies the page, gives the lock up and writes the copy, so the page may be used, and
// changed, during the I/O. Only a lone victim is written in place.
//
//   dirty -> writing -> clean, or dirty if the write failed or the page changed meanwhile
//
// Invariants
//   1. A page whose last change has not been written has kDirty or kWriting.
//   2. One client at a time holds kWriting, so an older copy never overwrites a newer one.
//   3. kWriting keeps the page in its buffer, but is no pin: it fails no drop and no cleanup lock.
//   4. Only the claimer begins to write a claimed buffer.
//   5. A holder of kWriting waits for nothing but the hooks and the storage.
//
// Progress. A client that must see a page written, and has lost its turn twice, sets kStarving.
// That holds back new exclusive locks and other clients' writes until it has had its turn.
#pragma once

#include <span>

#include "pool/finder.hpp"
#include "pool/write_batch.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Writer {
 public:
  Writer(Session<Design>& session, Finder<Design>& finder) noexcept
      : session_(session), finder_(finder) {}

  BUFMAP_INLINE bool queues_writes() const noexcept { return batch_.queues_writes(); }

  // These two take pages in file order. The first sees every earlier change of each written, by
  // anybody, or reports the page. It returns how many it dealt with: fewer only after an error.
  std::size_t write_all(std::span<ListedPage> pages, WriteReport& report) noexcept;
  // For pages that are about to be evicted. It skips those that would need a wait.
  void write_cold(std::span<const ListedPage> pages, WriteReport& report) noexcept;
  // The same for one page. `claim` is kClaimed for the claimer.
  Status write_victim(BufferId buffer, Word claim) noexcept;

 private:
  static constexpr unsigned kMostLosses = 2;

  bool try_begin_write(Descriptor& descriptor, Word claim, Word bars) noexcept;
  bool try_begin_write(const ListedPage& page, Word bars = kStarving) noexcept;
  bool is_written(const ListedPage& page) noexcept;
  Result<bool> await_begin_write(ListedPage& page) noexcept;
  Result<bool> contend_for_write(const ListedPage& page) noexcept;
  Status write_copy(const ListedPage& page) noexcept;

  Session<Design>& session_;
  Finder<Design>& finder_;
  const Shared<Design>& pool_ = session_.pool;
  WriteBatch<Design> batch_{session_};
};

// It skips a page that is clean, locked exclusively or has one of `bars`.
template <class Design>
BUFMAP_INLINE bool Writer<Design>::try_begin_write(Descriptor& descriptor, Word claim,
                                                   Word bars) noexcept {
  constexpr Word kTested = kValid | kClaimed | kDirty | kWriting | kWriter;
  for (Word seen = descriptor.state(); (seen & (kTested | bars)) == (kValid | kDirty | claim);) {
    if (descriptor.replace(seen, (seen & ~kDirty) | kWriting | kCopying | session_.self.claimer)) {
      tsan::after_writers(&descriptor);
      return true;
    }
  }
  return false;
}

// The same, for a page that may have left its buffer.
template <class Design>
bool Writer<Design>::try_begin_write(const ListedPage& page, Word bars) noexcept {
  Descriptor& descriptor = pool_.descriptor(page.buffer);
  if (!descriptor.holds(page.tag) || !try_begin_write(descriptor, 0, bars)) {
    return false;
  }
  const bool is_same_page = descriptor.holds(page.tag);
  if (!is_same_page) {
    end_write(descriptor, pool_.io[page.buffer], false);
  }
  return is_same_page;
}

// True only if every change made before the call has been written.
template <class Design>
bool Writer<Design>::is_written(const ListedPage& page) noexcept {
  const Descriptor& descriptor = pool_.descriptor(page.buffer);
  const std::uint64_t version = descriptor.version();
  if ((descriptor.state() & (kValid | kUnwritten)) == kValid && descriptor.holds(page.tag) &&
      descriptor.is_unchanged(version)) {
    return true;
  }
  return !descriptor.holds(page.tag) && session_.lookup(page.tag) == BUFMAP_NONE;
}

// False if every change made before the call has been written. It updates `page.buffer`.
template <class Design>
Result<bool> Writer<Design>::await_begin_write(ListedPage& page) noexcept {
  for (;;) {
    const Result<bool> begun = contend_for_write(page);
    if (!begun.ok() || *begun || is_written(page)) {
      return begun;
    }
    // The page has moved, or is claimed. Only then may rivals overtake this client.
    if (Word seen = 0; !pool_.descriptor(page.buffer).is_open_with(Key::of(page.tag), seen) ||
                       (seen & kClaimed) != 0) {
      const Result<BufferId> buffer = finder_.await_idle_page(page.tag, seen);
      if (!buffer || *buffer == BUFMAP_NONE) {
        return buffer ? Result<bool>(false) : buffer.status();
      }
      page.buffer = *buffer;
    }
  }
}

// Begins the write, unless the page is written, or is no longer open and unclaimed in its buffer.
template <class Design>
Result<bool> Writer<Design>::contend_for_write(const ListedPage& page) noexcept {
  Descriptor& descriptor = pool_.descriptor(page.buffer);
  unsigned losses = 0;
  bool begun = false;
  const auto bars = [&] { return losses < kMostLosses ? kStarving : 0; };
  const auto is_over = [&](Word seen) {
    return (seen & (kValid | kClaimed)) != kValid || (seen & kUnwritten) == 0 ||
           !descriptor.holds(page.tag);
  };
  const auto may_retry = [&](Word seen) {
    return (seen & (kWriting | kWriter | bars())) == 0 || is_over(seen);
  };
  const Status status = session_.wait(kNever, [&](Instant until) {
    for (; !(begun = try_begin_write(page, bars())) && !is_over(descriptor.state()); ++losses) {
      if (losses == 0) {
        session_.record.io_waits.add();
      } else if (losses >= kMostLosses) {
        descriptor.set(kStarving);
      }
      if (!descriptor.spin(may_retry) && !descriptor.sleep(until, kSleepers, may_retry)) {
        losses = kMostLosses;  // Whoever has set kStarving may be stopped.
        return false;
      }
    }
    return true;
  });
  if (losses >= kMostLosses) {
    descriptor.wake_after_unlock(descriptor.clear(kStarving));
  }
  return status == Status::ok ? Result<bool>(begun) : status;
}

template <class Design>
std::size_t Writer<Design>::write_all(std::span<ListedPage> pages, WriteReport& report) noexcept {
  for (std::size_t done = 0; done < pages.size(); ++done) {
    ListedPage page = pages[done];
    batch_.make_room_for(page.tag, report);
    Result<bool> begun = try_begin_write(page);
    if (!*begun && !is_written(page)) {
      batch_.finish(report);  // Invariant 5.
      if (!(begun = await_begin_write(page)).ok()) {
        report.error.note(begun.status());
        return done;
      }
    }
    if (*begun) {
      batch_.add(page, report);
    }
  }
  batch_.finish(report);
  return pages.size();
}

// Such pages are seldom wanted, so one that goes alone and needs no checksum is written in place.
template <class Design>
void Writer<Design>::write_cold(std::span<const ListedPage> pages, WriteReport& report) noexcept {
  const auto starts_run = [&](std::size_t i) {
    return session_.storage.max_joined_writes() > 1 && i + 1 < pages.size() &&
           follows(pages[i].tag, pages[i + 1].tag);
  };
  for (std::size_t i = 0; i < pages.size(); ++i) {
    const ListedPage& page = pages[i];
    batch_.make_room_for(page.tag, report);
    if (!try_begin_write(page)) {
      continue;
    }
    if (batch_.is_empty() && !queues_writes() && !starts_run(i) && !session_.hooks.has_checksum()) {
      report.note({&page, 1}, batch_.write_in_place(page));
    } else {
      batch_.add(page, report);
    }
  }
  batch_.finish(report);
}

// A locked page's holder may be waiting for this client.
template <class Design>
BUFMAP_INLINE Status Writer<Design>::write_victim(BufferId buffer, Word claim) noexcept {
  Session<Design>& session = session_;
  Descriptor& descriptor = session.pool.descriptor(buffer);
  if (!try_begin_write(descriptor, claim, 0)) [[unlikely]] {
    return Status::ok;
  }
  const ListedPage page{descriptor.key().tag(), buffer};
  if (session.hooks.has_checksum()) {
    return write_copy(page);
  }
  const Status status = batch_.write_in_place(page);
  if (status == Status::ok) [[likely]] {
    session.record.eviction_writes.add();
  }
  return status;
}

template <class Design>
[[gnu::noinline]] Status Writer<Design>::write_copy(const ListedPage& page) noexcept {
  WriteReport report{session_.record.eviction_writes};
  batch_.add(page, report);
  batch_.finish(report);
  return report.error.report();
}

}  // namespace bufmap::detail::pool
