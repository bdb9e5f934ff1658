// Reads that nobody waits for yet: several pages in one call, and several calls in flight.
//
// A queued read outlasts the call that started it, and its owner may then wait for a lock, or never
// call again. So its buffers are not closed, which would make others wait, but in one of two states
// that have kQueued, the owner's kWriter as its pin, and no page:
//   ahead    kReadAhead     the tag maps to the buffer
//   revoked  no other flag  another client wanted the tag, and erased the mapping
//
//   closed -> ahead -> closed by the owner -> open, or free if the read failed
//                   -> closed by another   -> revoked -> free
//
// The kernel may go on reading after the owner has died, so recovery leaves the pin, in nobody's
// name. Any client adopts such an orphan, and ends its read as failed, once the storage says that
// the dead process's queues are gone. A storage that cannot say so never reads into the pool: see
// read_queue.hpp.
//
// Invariants
//   1. One compare-and-swap turns kReadAhead into the claim, so the owner opens the page or another
//      client revokes it, never both.
//   2. Whoever loads, adds or drops a block first ends the mapping of its tag. So if the owner
//      wins, the block has not changed on storage since before the read began.
//   3. The pin lasts until the storage has finished with the buffer, so nobody reuses it earlier.
//   4. At most a quarter of the buffers are ahead or revoked.
//
// Progress. Nobody waits for another client's queued read: revoking takes no I/O and no wait. A
// client that gathers buffers for a read holds several claims, and waits for none meanwhile.
#pragma once

#include <bufmap/process.hpp>

#include <span>

#include "pool/frames.hpp"
#include "pool/read_queue.hpp"

namespace bufmap::detail::pool {

template <class Design>
class Reads {
 public:
  Reads(Session<Design>& session, Frames<Design>& frames) noexcept
      : session_(session), frames_(frames) {
    if (budget_.orphans() != 0) {  // The call would cost a forked child a page fault.
      free_orphans();
    }
  }
  Reads(const Reads&) = delete;
  ~Reads() {
    if (queue_.is_open() && !session_.is_inherited()) {
      complete_all();
      queue_.close(session_.storage.extensions());
    }
  }

  Status open_queue() noexcept {
    return session_.is_inherited()
               ? Status::inherited
               : queue_.open(session_.storage.extensions(), pool_.config.page_size);
  }
  bool has_queue() const noexcept { return queue_.is_open(); }

  // Reserves room in the queue for a read of up to `most` blocks. try_queue() must follow.
  bool try_reserve(std::uint32_t most) noexcept;
  // These two are for a read whose blocks are mapped to closed buffers.
  bool try_queue(const JoinedRead& read, std::uint32_t reserved) noexcept;
  void read_now(const JoinedRead& read) noexcept;

  // These open the pages of queued reads. The last two wait for them.
  void complete_ended() noexcept;
  void complete_reads_of(const Tag& tag) noexcept;
  void complete_all() noexcept;
  Result<BufferPool::PendingReads> poll() noexcept;

  void end_read_ahead(BufferId buffer, const Key& key) noexcept;

 private:
  void end_read(BufferId buffer, bool succeeded) noexcept;
  void complete(ReadQueue::Ticket ticket) noexcept;
  void end_queued(BufferId buffer, bool succeeded) noexcept;
  void unmark(BufferId buffer) noexcept;
  void free_orphans() noexcept;

  Session<Design>& session_;
  Frames<Design>& frames_;
  const Shared<Design>& pool_ = session_.pool;
  ReadBudget& budget_ = pool_.control->reading_ahead;
  ReadQueue queue_;
  Instant next_orphans_ = kAtOnce;  // When to ask again about those that had to stay.
};

template <class Design>
bool Reads<Design>::try_reserve(std::uint32_t most) noexcept {
  free_orphans();
  return queue_.is_open() && !queue_.is_full() &&
         budget_.try_take(session_.record, most, static_cast<std::uint32_t>(pool_.active()) / 4);
}

template <class Design>
bool Reads<Design>::try_queue(const JoinedRead& read, std::uint32_t reserved) noexcept {
  const UsableExtensions& storage = session_.storage.extensions();
  const std::uint64_t reader = storage.has_queue != nullptr ? process_id() : 0;
  for (const BufferId buffer : std::span(read.buffers, read.count)) {
    pool_.io[buffer].reader().store(reader, relaxed);
    pool_.descriptor(buffer).set(kQueued);  // Should this client die, the read may have started.
  }
  const bool queued = read.count != 0 && queue_.start(storage, read);
  if (const std::uint32_t used = queued ? read.count : 0; used != reserved) {
    budget_.give_back(session_.record, reserved - used);
  }
  for (const BufferId buffer : std::span(read.buffers, read.count)) {
    queued ? pool_.descriptor(buffer).end_claim(~Word{0}, kReadAhead) : unmark(buffer);
  }
  return queued;
}

// For the claimer of a buffer that no read can fill any more.
template <class Design>
void Reads<Design>::unmark(BufferId buffer) noexcept {
  pool_.io[buffer].reader().store(0, relaxed);
  pool_.descriptor(buffer).clear(kQueued);
}

// The buffers lose their pins first, so that a miss which finds no other waits for them.
template <class Design>
void Reads<Design>::read_now(const JoinedRead& read) noexcept {
  for (const BufferId buffer : std::span(read.buffers, read.count)) {
    pool_.descriptor(buffer).change(~kExclusion);
  }
  const UsableExtensions& extensions = session_.storage.extensions();
  const bool joins = read.count > 1 && extensions.read_pages != nullptr;
  const bool all_read = joins && extensions.read_pages(extensions.context, &read.first, read.pages,
                                                       read.count) == BUFMAP_OK;
  for (std::uint32_t i = 0; i < read.count; ++i) {
    end_read(read.buffers[i],
             joins ? all_read : session_.storage.read(read.tag(i), read.pages[i]) == Status::ok);
  }
}

// For the claimer: opens the buffer with no pin, or frees it.
template <class Design>
void Reads<Design>::end_read(BufferId buffer, bool succeeded) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  const bool is_sound =
      succeeded && session_.hooks.verify(descriptor.key().tag(), pool_.page(buffer)) == Status::ok;
  tsan::writer_publishes(&descriptor);
  if (is_sound) {
    descriptor.set_usage(Replacement::admitted(true));
    descriptor.open();
  } else {
    frames_.abandon_load(buffer);
  }
}

// Waits for a queued read, and opens the pages that were not revoked.
template <class Design>
void Reads<Design>::complete(ReadQueue::Ticket ticket) noexcept {
  const bool succeeded = queue_.await(session_.storage.extensions(), ticket);
  const JoinedRead& read = queue_.release(ticket);
  for (const BufferId buffer : std::span(read.buffers, read.count)) {
    end_queued(buffer, succeeded);
  }
  budget_.give_back(session_.record, read.count);
}

// For the owner of a buffer whose read has ended.
template <class Design>
void Reads<Design>::end_queued(BufferId buffer, bool succeeded) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  if (descriptor.claim_read_ahead(session_.self)) {
    unmark(buffer);
    session_.replacement.arrived(buffer);
    end_read(buffer, succeeded);
  } else {
    tsan::writer_publishes(&descriptor);
    pool_.io[buffer].reader().store(0, relaxed);
    // In one step: beside a dead revoker's claim, kWriter alone would pass for a page's lock.
    descriptor.change(~(kExclusion | kQueued));
    session_.replacement.freed(buffer);
  }
}

// An orphan is adopted first, so that its reader's name cannot change during the question.
template <class Design>
void Reads<Design>::free_orphans() noexcept {
  const UsableExtensions& storage = session_.storage.extensions();
  if (budget_.orphans() == 0 || storage.has_queue == nullptr || session_.is_inherited() ||
      !has_passed(next_orphans_)) [[likely]] {
    return;
  }
  const Word name = session_.self.writer - kWriter;
  for (BufferId buffer = 0; buffer < pool_.buffers; ++buffer) {
    Descriptor& descriptor = pool_.descriptor(buffer);
    if (Word seen = descriptor.state(); is_orphan(seen) && descriptor.replace(seen, seen + name)) {
      const std::uint64_t reader = pool_.io[buffer].reader().load(relaxed);
      if (storage.has_queue(storage.context, reader) == 0) {
        end_queued(buffer, false);
      } else {
        descriptor.change(~name);
      }
    }
  }
  budget_.count_orphans(pool_);
  next_orphans_ = budget_.orphans() != 0 ? os::now() + DeathWatch::kPeriod : kAtOnce;
}

template <class Design>
void Reads<Design>::complete_ended() noexcept {
  while (const auto ticket = queue_.any_ended(session_.storage.extensions())) {
    complete(*ticket);
  }
}

template <class Design>
void Reads<Design>::complete_reads_of(const Tag& tag) noexcept {
  while (const auto ticket = queue_.any_reading(tag)) {
    complete(*ticket);
  }
}

template <class Design>
void Reads<Design>::complete_all() noexcept {
  free_orphans();
  while (const auto ticket = queue_.any()) {
    complete(*ticket);
  }
}

// A wait for one read may have taken others off the storage's queue, and then its descriptor no
// longer shows them. So only those that are left after this can be polled for.
template <class Design>
Result<BufferPool::PendingReads> Reads<Design>::poll() noexcept {
  if (const Status status = open_queue(); status != Status::ok) {
    return status;
  }
  complete_ended();
  return BufferPool::PendingReads{queue_.in_flight(),
                                  queue_.descriptor(session_.storage.extensions())};
}

// For a client that wants the tag which a lookup found at `buffer`, and will look again. If the
// buffer is ahead, it waits for the read if that is its own, and otherwise revokes it.
template <class Design>
void Reads<Design>::end_read_ahead(BufferId buffer, const Key& key) noexcept {
  Descriptor& descriptor = pool_.descriptor(buffer);
  if ((descriptor.state() & kReadAhead) == 0 || !descriptor.holds(key)) {
    return;
  }
  complete_reads_of(key.tag());
  if (descriptor.claim_read_ahead(session_.self)) {
    frames_.unmap(buffer);
    descriptor.end_claim(kExclusion | kQueued, 0);
    session_.replacement.freed(buffer);  // The owner may have left meanwhile.
  }
}

}  // namespace bufmap::detail::pool
