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
//   6. BufferIo::oldest is the first log position since a write began, and after a failed write the
//      first before that. So it is exact only while no other client holds kWriting.
#pragma once

#include <algorithm>
#include <span>

#include "pool/finder.hpp"
#include "pool/lock_wait.hpp"
#include "pool/syncs.hpp"

namespace bufmap::detail::pool {

// Whether the page at `index` lies that many blocks after the first.
inline bool continues_run(std::span<const ListedPage> pages, std::size_t index) noexcept {
  return index < pages.size() && Range::fork(pages[0].tag).contains(pages[index].tag) &&
         pages[index].tag.block == pages[0].tag.block + index;
}

// Other sharers may be setting hints, so each word is read atomically.
inline void copy_shared_page(std::byte* to, const std::byte* page, std::size_t bytes) noexcept {
  using PageWord [[gnu::may_alias]] = std::uint64_t;
  os::note_read(page, bytes);
  for (std::size_t at = 0; at < bytes; at += sizeof(PageWord)) {
    *reinterpret_cast<PageWord*>(to + at) =
        __atomic_load_n(reinterpret_cast<const PageWord*>(page + at), __ATOMIC_RELAXED);
  }
}

template <class Design>
class Writer {
 public:
  Writer(Session<Design>& session, Finder<Design>& finder) noexcept
      : session_(session), finder_(finder) {}

  Result<bool> await_begin_write(ListedPage& page) noexcept;
  Status write_run(std::span<const ListedPage> pages, Counter& counter,
                   std::size_t& count) noexcept;
  Status write_victim(BufferId buffer, Word claim) noexcept;
  Status clean(std::size_t budget, std::size_t& written) noexcept;
  Result<std::uint64_t> oldest_log_position() noexcept;

 private:
  // A page that a client is writing, with the log position of the last change in the write.
  struct PendingWrite {
    BufferId buffer;
    std::uint64_t newest;
  };

  bool try_begin_write(Descriptor& descriptor, Word claim) noexcept;
  bool try_begin_write(const ListedPage& page) noexcept;
  void cancel_write(BufferId buffer) noexcept;
  Status write_cold_run(std::span<const ListedPage> pages, Counter& counter,
                        std::size_t& count) noexcept;
  PendingWrite take_changes(BufferId buffer) noexcept;
  Status finish_writes(const Tag& first, std::span<const PendingWrite> writes, void* const* images,
                       Counter& counter) noexcept;

  Session<Design>& session_;
  Finder<Design>& finder_;
  const Shared<Design>& pool_ = session_.pool;
  Private<std::byte> copies_{nullptr, nullptr};  // Room for the pages of one write.
};

// It skips a page that is clean or locked exclusively. `claim` is kClaimed for the claimer.
template <class Design>
BUFMAP_INLINE bool Writer<Design>::try_begin_write(Descriptor& descriptor, Word claim) noexcept {
  constexpr Word kTested = kValid | kClaimed | kDirty | kWriting | kWriter;
  for (Word seen = descriptor.state(); (seen & kTested) == (kValid | kDirty | claim);) {
    if (descriptor.replace(seen, (seen & ~kDirty) | kWriting | kCopying | session_.self.claimer)) {
      tsan::after_writers(&descriptor);
      return true;
    }
  }
  return false;
}

// The same, for a page that may have left its buffer.
template <class Design>
bool Writer<Design>::try_begin_write(const ListedPage& page) noexcept {
  Descriptor& descriptor = pool_.descriptor(page.buffer);
  if (!descriptor.holds(page.tag) || !try_begin_write(descriptor, 0)) {
    return false;
  }
  const bool is_same_page = descriptor.holds(page.tag);
  if (!is_same_page) {
    cancel_write(page.buffer);
  }
  return is_same_page;
}

// False if every change made before the call has been written. It updates `page.buffer`.
template <class Design>
Result<bool> Writer<Design>::await_begin_write(ListedPage& page) noexcept {
  const Key key = Key::of(page.tag);
  for (bool begun = try_begin_write(page); !begun;) {
    Word seen = 0;
    const Result<BufferId> buffer = finder_.await_idle_page(page.tag, seen);
    if (!buffer || *buffer == BUFMAP_NONE || (seen & kDirty) == 0) {
      return buffer ? Result<bool>(false) : buffer.status();
    }
    page.buffer = *buffer;
    Descriptor& descriptor = pool_.descriptor(page.buffer);
    const auto attempt = [&](Word /*bars*/) {
      begun = try_begin_write(page);
      Word now = 0;
      return begun || !descriptor.is_open_with(key, now) ||
             (now & (kDirty | kClaimed | kWriting)) != kDirty;
    };
    if (const Status status =
            contend(session_, descriptor, key, LockMode::shared, kNever, false, attempt);
        status != Status::ok) {
      return status;
    }
  }
  return true;
}

template <class Design>
[[gnu::noinline]] void Writer<Design>::cancel_write(BufferId buffer) noexcept {
  end_write(pool_.descriptor(buffer), pool_.io[buffer], false);
}

// The caller has begun to write the first of `pages`. This joins those after it that are its
// neighbours and need no wait, and sets `count` to how many it tried to write.
template <class Design>
[[gnu::noinline]] Status Writer<Design>::write_run(std::span<const ListedPage> pages,
                                                   Counter& counter, std::size_t& count) noexcept {
  const std::size_t limit = session_.storage.max_joined_writes();
  count = 1;
  if (copies_ == nullptr) {
    copies_ = allocate_for_direct_io(limit * pool_.config.page_size, pool_.config.page_size);
  }
  std::byte* const copies = copies_.get();
  if (copies == nullptr) {
    cancel_write(pages[0].buffer);
    return Status::out_of_memory;
  }
  PendingWrite writes[kMaxJoinedPages];
  void* images[kMaxJoinedPages];
  count = 0;
  do {
    const BufferId buffer = pages[count].buffer;
    std::byte* const copy = copies + count * pool_.config.page_size;
    writes[count] = take_changes(buffer);
    images[count] = copy;
    copy_shared_page(copy, pool_.page(buffer), pool_.config.page_size);
    tsan::reader_leaves(&pool_.descriptor(buffer));
    pool_.descriptor(buffer).clear(kCopying);
    pool_.descriptor(buffer).wake_drainers();
    ++count;
  } while (count < limit && continues_run(pages, count) && try_begin_write(pages[count]));
  return finish_writes(pages[0].tag, {writes, count}, images, counter);
}

// As write_run(), for pages that are about to be evicted. Those are seldom wanted, so one that
// goes alone and needs no checksum keeps its lock, which spares the copy.
template <class Design>
BUFMAP_INLINE Status Writer<Design>::write_cold_run(std::span<const ListedPage> pages,
                                                    Counter& counter, std::size_t& count) noexcept {
  if (session_.hooks.has_checksum() ||
      (session_.storage.max_joined_writes() > 1 && continues_run(pages, 1))) {
    return write_run(pages, counter, count);
  }
  count = 1;
  const PendingWrite write = take_changes(pages[0].buffer);
  void* const image = pool_.page(write.buffer);
  return finish_writes(pages[0].tag, {&write, 1}, &image, counter);
}

// Writes the page if it is dirty. It skips a locked one, whose holder may be waiting for us.
template <class Design>
BUFMAP_INLINE Status Writer<Design>::write_victim(BufferId buffer, Word claim) noexcept {
  Descriptor& descriptor = session_.descriptor(buffer);
  if (!try_begin_write(descriptor, claim)) [[unlikely]] {
    return Status::ok;
  }
  const ListedPage page{descriptor.key().tag(), buffer};
  std::size_t count = 0;
  return write_cold_run({&page, 1}, session_.record.eviction_writes, count);
}

// After try_begin_write(): the page, as it now is, becomes this write's duty.
template <class Design>
auto Writer<Design>::take_changes(BufferId buffer) noexcept -> PendingWrite {
  BufferIo& io = pool_.io[buffer];
  io.oldest_in_write.store(io.oldest.load(relaxed), relaxed);
  io.oldest.store(0, release);  // A dead writer has left the position in one of the two.
  return {buffer, io.newest.load(relaxed)};
}

// Writes consecutive blocks from `first` on, and gives up their kWriting. The checksums go into
// `images`, so those are copies if there is such a hook.
template <class Design>
BUFMAP_INLINE Status Writer<Design>::finish_writes(const Tag& first,
                                                   std::span<const PendingWrite> writes,
                                                   void* const* images, Counter& counter) noexcept {
  Status status = Status::ok;
  std::uint64_t newest = 0;
  Tag tag = first;
  for (std::size_t i = 0; i < writes.size() && status == Status::ok; ++i, ++tag.block) {
    newest = std::max(newest, writes[i].newest);
    status = session_.hooks.checksum(tag, images[i]);
  }
  if (status == Status::ok) {
    status = session_.hooks.flush_log(newest);
  }
  if (status == Status::ok) {
    status = session_.storage.write_pages(first, {images, writes.size()});
  }
  const std::uint64_t sync = next_sync(pool_.control->io.syncs);
  for (const PendingWrite& write : writes) {
    Descriptor& descriptor = pool_.descriptor(write.buffer);
    BufferIo& io = pool_.io[write.buffer];
    if (status == Status::ok) {
      io.awaited_sync.store(sync, relaxed);
      counter.add();
    }
    tsan::reader_leaves(&descriptor);  // It may have been written in place.
    end_write(descriptor, io, status == Status::ok);
  }
  return status;
}

template <class Design>
Status Writer<Design>::clean(std::size_t budget, std::size_t& written) noexcept {
  written = 0;
  if (session_.is_inherited() || pool_.is_abandoned()) {
    return session_.is_inherited() ? Status::inherited : Status::client_died;
  }
  if (budget == 0) {
    return Status::ok;
  }
  FirstError result;
  PageList list;
  session_.replacement.for_each_next_victim(
      pool_,
      [&](BufferId buffer, Word seen) {
        if ((seen & (kDirty | kInUse)) == kDirty) {
          result.note(list.add(pool_.descriptor(buffer).key().tag(), buffer));
        }
        return list.size() < budget && !result.any();
      },
      budget);
  list.sort_in_file_order();
  for (std::span rest = list.pages(); !rest.empty();) {
    std::size_t count = 1;
    if (try_begin_write(rest[0])) {
      const Status status = write_cold_run(rest, session_.record.cleaner_writes, count);
      result.note(status);
      written += status == Status::ok ? count : 0;
    }
    rest = rest.subspan(count);
  }
  return result.report();
}

// It takes each dirty page as a write would. So it outwaits a write that may fail, and a holder of
// the exclusive lock that has logged a change and not yet given its position.
template <class Design>
Result<std::uint64_t> Writer<Design>::oldest_log_position() noexcept {
  PageList list;
  if (const Status status = finder_.list_pages({}, kDirty | kWriting, list); status != Status::ok) {
    return status;
  }
  std::uint64_t oldest = 0;
  for (ListedPage& page : list.pages()) {
    const Result<bool> is_dirty = await_begin_write(page);
    if (!is_dirty.ok()) {
      return is_dirty.status();
    }
    if (*is_dirty) {
      const std::uint64_t position = pool_.io[page.buffer].oldest.load(relaxed);
      oldest = position != 0 && (oldest == 0 || position < oldest) ? position : oldest;
      cancel_write(page.buffer);
    }
  }
  return oldest;
}

}  // namespace bufmap::detail::pool
