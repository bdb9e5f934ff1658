// Exchanging the pages of two buffers, in steps that another client can finish if the mover dies.
//
//   idle -> both buffers closed -> committed -> copying, a piece at a time -> relabelled -> idle
//
// One move runs at a time, under the journal's lock. Until it is committed, the pages are whole and
// their versions stable, so recovery only opens them again. The same holds once it is relabelled.
// In between, the journal has all that the descriptors had, and each step can be repeated.
//
// A scan of the descriptors could miss a page that moves. So it checks that the journal's count is
// even and the same afterwards, and otherwise scans again under the lock.
//
// Progress: a mover waits for nothing, and gives up if the lock is taken.
#pragma once

#include <bufmap/c/pool.h>
#include <bufmap/detail/sync/annotations.hpp>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include "pool/io_state.hpp"
#include "pool/signed_lock.hpp"

namespace bufmap::detail::pool {

class MoveJournal {
 public:
  // Whether no move has been under way since count() returned `seen`.
  std::uint64_t count() const noexcept { return count_.load(acquire); }  // Pairs with end().
  bool is_unchanged(std::uint64_t seen) const noexcept {
    fence(acquire);  // Pairs with the releases by which a mover changes descriptors.
    return seen % 2 == 0 && count_.load(relaxed) == seen;
  }

  // The rest is for the holder of `lock`.
  void begin() noexcept { count_.store(count_.load(relaxed) | 1, relaxed); }
  void end() noexcept {
    count_.store((count_.load(relaxed) + 1) & ~std::uint64_t{1}, release);
    lock.unlock();
  }

  // For a mover that has closed both buffers and found no pin. `to` may be empty.
  template <class Pool>
  void commit(const Pool& pool, BufferId from, BufferId to) noexcept {
    for (const int side : {0, 1}) {
      const BufferId buffer = side == 0 ? from : to;
      Descriptor& descriptor = pool.descriptor(buffer);
      const BufferIo& io = pool.io[buffer];
      pages_[side] = {descriptor.key(),
                      descriptor.state() & kCarried,
                      io.newest.load(relaxed),
                      io.first_unwritten(),
                      io.awaited_sync.load(relaxed),
                      buffer,
                      descriptor.usage(),
                      Descriptor::is_stable(descriptor.version())};
      tsan::after_everyone(&descriptor);
      std::ranges::copy(pool.host_bytes(buffer), host_bytes_[side]);
    }
    advance(1);
  }

  // Does what is left of a committed move. The buffers stay closed.
  template <class Pool, class MapClient>
  void finish(const Pool& pool, MapClient& map) noexcept {
    if (step_.load(relaxed) == 0) {
      return;
    }
    for (const Page& page : pages_) {
      if (Descriptor::is_stable(pool.descriptor(page.buffer).version())) {
        pool.descriptor(page.buffer).begin_change();
      }
      tsan::after_everyone(&pool.descriptor(page.buffer));
      os::note_write(pool.page(page.buffer), pool.config.page_size);
    }
    copy(pool.page(pages_[0].buffer), pool.page(pages_[1].buffer), pool.config.page_size);
    for (const int side : {0, 1}) {
      const std::span to = pool.host_bytes(pages_[1 - side].buffer);
      std::copy_n(host_bytes_[side], to.size(), to.begin());
    }
    relabel(pool, map, pages_[0], pages_[1].buffer, 0);
    relabel(pool, map, pages_[1], pages_[0].buffer, pool.move_after);
    advance(0);
  }

  SignedLock lock;

 private:
  static constexpr Word kCarried = kDirty | kWritten;

  // What a buffer had when the move was committed.
  struct Page {
    Key key;
    Word flags;
    std::uint64_t newest, oldest, awaited_sync;
    BufferId buffer;
    std::uint8_t usage;
    bool exists;
  };

  // A process dies between two instructions, so only the compiler must keep the steps apart.
  void advance(std::uint32_t step) noexcept {
    std::atomic_signal_fence(seq_cst);
    step_.store(step, relaxed);
    std::atomic_signal_fence(seq_cst);
  }

  void copy(std::byte* from, std::byte* to, std::size_t bytes) noexcept {
    if (!pages_[1].exists) {
      std::memcpy(to, from, bytes);
      return;
    }
    for (std::size_t at = 0; at < bytes; at += 64) {  // The steps would take the misses in turn.
      prefetch_for_write(from + at);
      prefetch_for_write(to + at);
    }
    for (std::uint32_t step = step_.load(relaxed); step <= bytes / sizeof spare_ * 3;
         advance(++step)) {
      const std::size_t at = (step - 1) / 3 * sizeof spare_;
      std::byte* const round[] = {spare_, to + at, from + at, spare_};
      std::memcpy(round[(step - 1) % 3], round[(step - 1) % 3 + 1], sizeof spare_);
    }
  }

  template <class Pool, class MapClient>
  static void relabel(const Pool& pool, MapClient& map, const Page& page, BufferId home,
                      unsigned hits_to_move) noexcept {
    Descriptor& descriptor = pool.descriptor(home);
    BufferIo& io = pool.io[home];
    io.newest.store(page.newest, relaxed);
    io.oldest.store(page.oldest, relaxed);
    io.oldest_in_write.store(0, relaxed);
    io.awaited_sync.store(page.awaited_sync, relaxed);
    descriptor.change(~kCarried, page.flags);
    if ((page.flags & kDirty) != 0) {
      pool.dirty.add(home);
    }
    tsan::writer_publishes(&descriptor);
    if (page.exists) {
      descriptor.set_key(page.key);
      descriptor.set_usage(page.usage);
      descriptor.set_reads(0);
      descriptor.set_hits_to_move(hits_to_move);
      map.replace(page.key, page.buffer, home);
      pool.hints.mend(Position(page.key.tag()), home, 1);
      descriptor.end_change();
    }
  }

  Atomic<std::uint32_t> step_;  // Zero unless a move is committed.
  Atomic<std::uint64_t> count_;
  Page pages_[2];
  alignas(kLineBytes) std::byte spare_[256];
  std::byte host_bytes_[2][BUFMAP_POOL_MAX_HOST_BYTES];
};

}  // namespace bufmap::detail::pool
