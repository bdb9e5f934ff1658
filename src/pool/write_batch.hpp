// The I/O of the writes that a client has begun: see writes.hpp.
//
// A batch has copies of pages, in runs of consecutive blocks, and runs start in groups, each after
// one flush of the log. If the storage queues writes, one group is filled while three others are in
// flight. Otherwise a group is one run, which is written at once. Nothing is in flight once
// finish() has returned, so no client waits for another's next call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "pool/late_writes.hpp"
#include "pool/page_list.hpp"
#include "pool/syncs.hpp"

namespace bufmap::detail::pool {

inline bool follows(const Tag& before, const Tag& tag) noexcept {
  return before.block != kLastBlock && blocks_after(before, 1) == tag;
}

// Other sharers may be setting hints, so each word is read atomically.
inline void copy_shared_page(std::byte* to, const std::byte* page, std::size_t bytes) noexcept {
  using PageWord [[gnu::may_alias]] = std::uint64_t;
  os::note_read(page, bytes);
#pragma GCC unroll 8
  for (std::size_t at = 0; at < bytes; at += sizeof(PageWord)) {
    *reinterpret_cast<PageWord*>(to + at) =
        __atomic_load_n(reinterpret_cast<const PageWord*>(page + at), __ATOMIC_RELAXED);
  }
}

// What came of some writes.
struct WriteReport {
  void note(std::span<const ListedPage> run, Status status) noexcept {
    if (status == Status::ok) {
      written += run.size();
      counter.add(run.size());
    } else {
      error.note(status);
      failed = failed != nullptr ? std::ranges::copy(run, failed).out : nullptr;
    }
  }

  Counter& counter;
  ListedPage* failed = nullptr;  // Where to put the next page that could not be written, if at all.
  std::size_t written = 0;
  FirstError error{};
};

template <class Design>
class WriteBatch {
 public:
  explicit WriteBatch(Session<Design>& session) noexcept : session_(session) {}
  WriteBatch(const WriteBatch&) = delete;
  ~WriteBatch() {
    if (has_queue_ && !session_.is_inherited()) {
      storage_.extensions().close_queue(queue_);
    }
  }

  BUFMAP_INLINE bool queues_writes() const noexcept { return queues_writes_; }
  bool is_empty() const noexcept { return size_ == 0; }

  // It comes before the page's write begins, since it may wait for I/O.
  void make_room_for(const Tag& tag, WriteReport& report) noexcept;
  // These two take over the page's kWriting and kCopying.
  void add(const ListedPage& page, WriteReport& report) noexcept;
  // For a client with no checksum hook. The page stays locked, which spares the copy.
  Status write_in_place(const ListedPage& page) noexcept;

  void finish(WriteReport& report) noexcept;

 private:
  static constexpr std::uint32_t kGroups = 4, kRunsInGroup = 16, kDepth = kGroups * kRunsInGroup;

  struct Run {
    std::uint32_t first, count;
  };
  struct Room {
    ListedPage pages[kGroups * kMaxJoinedPages];
    void* copies[kGroups * kMaxJoinedPages];
    Run runs[kDepth];  // By ticket.
    Private<std::byte> memory{nullptr, nullptr};
  };

  std::size_t pages_in_group() const noexcept {
    return queues_writes_ ? kMaxJoinedPages : storage_.max_joined_writes();
  }
  Run& last_run() const noexcept { return room_->runs[group_ * kRunsInGroup + run_count_ - 1]; }
  bool joins(const Tag& tag) const noexcept {
    return size_ != 0 && last_run().count < storage_.max_joined_writes() &&
           follows(pages_of(last_run()).back().tag, tag);
  }
  std::span<const ListedPage> pages_of(Run run) const noexcept {
    return {room_->pages + run.first, run.count};
  }
  std::span<void* const> copies_of(Run run) const noexcept {
    return {room_->copies + run.first, run.count};
  }

  bool allocate() noexcept;
  bool open_queue() noexcept;
  static std::uint64_t take_changes(BufferIo& io) noexcept;
  void start_group(bool is_alone, WriteReport& report) noexcept;
  void complete(std::uint64_t awaited, WriteReport& report) noexcept;
  Status prepare(Run run) noexcept;
  void mark(Run run, std::uint64_t writer) noexcept;
  void write_now(Run run, WriteReport& report) noexcept;
  void end_run(Run run, Status status, WriteReport& report) noexcept;
  void end_writes(std::span<const ListedPage> run, Status status) noexcept;

  Session<Design>& session_;
  const Shared<Design>& pool_ = session_.pool;
  const BoundStorage& storage_ = session_.storage;
  // Without has_queue, nobody could tell when a dead client's writes had ended.
  const bool queues_writes_ =
      storage_.queues_writes() && storage_.extensions().has_queue != nullptr;
  bool has_queue_ = false;
  void* queue_ = nullptr;
  std::uint64_t in_flight_ = 0;  // A bit for each ticket.
  Private<Room> room_{nullptr, nullptr};
  LateWrites late_;
  // The group that is being filled: its pages, its runs, and the position of its last change.
  std::uint32_t group_ = 0, size_ = 0, run_count_ = 0;
  std::uint64_t newest_ = 0;
};

template <class Design>
bool WriteBatch<Design>::allocate() noexcept {
  if (room_ == nullptr && (room_ = make_private<Room>()) == nullptr) {
    return false;
  }
  if (const std::size_t page_size = pool_.config.page_size; room_->memory == nullptr) {
    const std::size_t pages = (queues_writes_ ? kGroups : 1) * pages_in_group();
    room_->memory = allocate_for_direct_io(pages * page_size, page_size);
  }
  return room_->memory != nullptr;
}

template <class Design>
bool WriteBatch<Design>::open_queue() noexcept {
  const UsableExtensions& storage = storage_.extensions();
  has_queue_ = has_queue_ || storage.open_queue(storage.context, kDepth, &queue_) == BUFMAP_OK;
  return has_queue_;
}

// The page, as it now is, becomes this write's duty. Returns the position of its last change.
template <class Design>
BUFMAP_INLINE std::uint64_t WriteBatch<Design>::take_changes(BufferIo& io) noexcept {
  const std::uint64_t newest = io.newest.load(relaxed);
  if (newest != 0) {
    io.oldest_in_write.store(io.first_unwritten(), relaxed);
    io.oldest.store(0, release);  // Pairs with the acquire in first_unwritten().
  }
  return newest;
}

template <class Design>
void WriteBatch<Design>::make_room_for(const Tag& tag, WriteReport& report) noexcept {
  if (size_ < pages_in_group() &&
      (run_count_ < (queues_writes_ ? kRunsInGroup : 1) || joins(tag))) {
    return;
  }
  start_group(!queues_writes_, report);
  if (in_flight_ != 0) {
    group_ = (group_ + 1) % kGroups;
    complete(((std::uint64_t{1} << kRunsInGroup) - 1) << group_ * kRunsInGroup, report);
  }
}

template <class Design>
void WriteBatch<Design>::add(const ListedPage& page, WriteReport& report) noexcept {
  if (!allocate()) {
    end_writes({&page, 1}, Status::out_of_memory);
    return report.note({&page, 1}, Status::out_of_memory);
  }
  const std::uint32_t at = group_ * std::uint32_t{kMaxJoinedPages} + size_;
  if (!joins(page.tag)) {
    ++run_count_;
    last_run() = {at, 0};
  }
  ++last_run().count;
  ++size_;
  std::byte* const copy = room_->memory.get() + std::size_t{at} * pool_.config.page_size;
  room_->pages[at] = page;
  room_->copies[at] = copy;
  newest_ = std::max(newest_, take_changes(pool_.io[page.buffer]));
  copy_shared_page(copy, pool_.page(page.buffer), pool_.config.page_size);
  Descriptor& descriptor = pool_.descriptor(page.buffer);
  tsan::reader_leaves(&descriptor);
  descriptor.clear(kCopying);
  descriptor.wake_drainers();
}

template <class Design>
BUFMAP_INLINE Status WriteBatch<Design>::write_in_place(const ListedPage& page) noexcept {
  Session<Design>& session = session_;
  void* const bytes = session.pool.page(page.buffer);
  BufferIo& io = session.pool.io[page.buffer];
  const std::uint64_t newest = take_changes(io);
  Status status = late_.outwait(session.storage, io);
  if (status == Status::ok && (status = session.hooks.checksum(page.tag, bytes)) == Status::ok &&
      (status = session.hooks.flush_log(newest)) == Status::ok) [[likely]] {
    status = session.storage.write(page.tag, bytes);
  }
  end_writes({&page, 1}, status);
  return status;
}

template <class Design>
[[gnu::noinline]] void WriteBatch<Design>::finish(WriteReport& report) noexcept {
  start_group(run_count_ == 1 && in_flight_ == 0, report);
  complete(in_flight_, report);
  group_ = 0;
}

// A run that `is_alone` gains nothing from the queue.
template <class Design>
void WriteBatch<Design>::start_group(bool is_alone, WriteReport& report) noexcept {
  if (std::exchange(size_, 0) == 0) {
    return;
  }
  const Status logged = session_.hooks.flush_log(std::exchange(newest_, 0));
  const bool queues = logged == Status::ok && !is_alone && open_queue();
  const std::uint64_t writer = queues ? LateWrites::own_mark() : 0;
  for (std::uint32_t ticket = group_ * kRunsInGroup; run_count_ != 0; --run_count_, ++ticket) {
    const Run run = room_->runs[ticket];
    if (const Status status = logged == Status::ok ? prepare(run) : logged; status != Status::ok) {
      end_run(run, status, report);
      continue;
    }
    if (queues) {
      mark(run, writer);
    }
    if (queues &&
        storage_.start_write(queue_, ticket, pages_of(run)[0].tag, copies_of(run)) == Status::ok) {
      in_flight_ |= std::uint64_t{1} << ticket;
    } else {
      write_now(run, report);
    }
  }
}

// Submits what has been started, waits for the `awaited` tickets, and ends each write that is over.
template <class Design>
void WriteBatch<Design>::complete(std::uint64_t awaited, WriteReport& report) noexcept {
  while (in_flight_ != 0) {
    const bool waits = (in_flight_ & awaited) != 0;
    std::uint32_t ticket = kDepth;
    if (const std::optional<Status> status = storage_.finish_write(queue_, waits, ticket)) {
      if (ticket >= kDepth || (in_flight_ >> ticket & 1) == 0) {
        fatal("a storage's queue named a write that is not in flight");
      }
      in_flight_ &= ~(std::uint64_t{1} << ticket);
      const Run run = room_->runs[ticket];
      // Only a plain write names the cause of a failure.
      *status == Status::ok ? end_run(run, Status::ok, report) : write_now(run, report);
    } else if (!waits) {
      return;
    }
  }
}

template <class Design>
Status WriteBatch<Design>::prepare(Run run) noexcept {
  Status status = Status::ok;
  for (std::uint32_t i = run.first; i < run.first + run.count && status == Status::ok; ++i) {
    const ListedPage& page = room_->pages[i];
    status = late_.outwait(storage_, pool_.io[page.buffer]);
    status = status == Status::ok ? session_.hooks.checksum(page.tag, room_->copies[i]) : status;
  }
  return status;
}

template <class Design>
void WriteBatch<Design>::mark(Run run, std::uint64_t writer) noexcept {
  for (const ListedPage& page : pages_of(run)) {
    pool_.io[page.buffer].awaited_sync.store(writer, relaxed);
  }
}

template <class Design>
void WriteBatch<Design>::write_now(Run run, WriteReport& report) noexcept {
  if (has_queue_) {
    mark(run, 0);
  }
  end_run(run, storage_.write_pages(pages_of(run)[0].tag, copies_of(run)), report);
}

template <class Design>
void WriteBatch<Design>::end_run(Run run, Status status, WriteReport& report) noexcept {
  report.note(pages_of(run), status);
  end_writes(pages_of(run), status);
}

// A temporary page awaits no sync, so none that fails can have lost it.
template <class Design>
BUFMAP_INLINE void WriteBatch<Design>::end_writes(std::span<const ListedPage> run,
                                                  Status status) noexcept {
  Session<Design>& session = session_;
  const bool succeeded = status == Status::ok;
  const std::uint64_t sync = succeeded && !session.storage.is_temporary(run[0].tag)
                                 ? next_sync(session.pool.control->io.syncs)
                                 : 0;
  for (const ListedPage& page : run) {
    Descriptor& descriptor = session.pool.descriptor(page.buffer);
    BufferIo& io = session.pool.io[page.buffer];
    if (succeeded) [[likely]] {
      io.awaited_sync.store(sync, relaxed);
    }
    tsan::reader_leaves(&descriptor);  // It may have been written in place.
    end_write(descriptor, io, succeeded);
  }
}

}  // namespace bufmap::detail::pool
